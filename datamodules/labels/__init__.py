"""Classes and class weights, which segmentation and LiDAR share."""
