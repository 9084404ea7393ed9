"""Optical flow: the task, and one file for each dataset."""
