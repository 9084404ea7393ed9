"""The task object."""

from densefeed.datamodules.task import FlowTask

__all__ = ["FlowTask"]
