"""Checks on class numbers."""

from densefeed.datamodules.labels.classes import require_classes

__all__ = ["require_classes"]
