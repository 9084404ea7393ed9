"""The LiDAR datasets, one in each file."""
