"""The task object."""

from densefeed.datamodules.task import LidarTask

__all__ = ["LidarTask"]
