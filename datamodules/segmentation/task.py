"""The task object."""

from densefeed.datamodules.task import SegmentationTask

__all__ = ["SegmentationTask"]
