"""LiDAR: the base DataModule, its pipeline and reader, and the datasets."""

from densefeed.datamodules.lidar.builder import build
from densefeed.datamodules.lidar.openpcdet import openpcdet_dataset

__all__ = ["build", "openpcdet_dataset"]
