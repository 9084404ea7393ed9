"""The optical flow datasets, one in each file."""
