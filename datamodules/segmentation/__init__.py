"""Semantic segmentation: the task, and one file for each dataset."""
