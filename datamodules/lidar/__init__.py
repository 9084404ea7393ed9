"""LiDAR: the task, and one file for each dataset."""

from densefeed.datamodules.lidar.builder import build
from densefeed.datamodules.lidar.openpcdet import openpcdet_dataset

__all__ = ["build", "openpcdet_dataset"]
