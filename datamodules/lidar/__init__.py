"""LiDAR: the task, and one file for each dataset."""

from densefeed.datamodules.lidar.builder import build

__all__ = ["build"]
