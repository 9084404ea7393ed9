"""The segmentation datasets, one in each file."""
