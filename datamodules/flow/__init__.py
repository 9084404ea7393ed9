"""Optical flow: the base DataModule, its pipeline and reader, and the datasets."""
