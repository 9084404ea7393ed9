"""Semantic segmentation: the task, its pipeline and its datasets."""
