"""Folders as labelling tools and other libraries write them; see docs/segmentation.md."""
