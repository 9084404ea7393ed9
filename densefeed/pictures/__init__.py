"""Previews of samples, examples of predictions, and confusion matrices."""

from densefeed.pictures.examples import Example
from densefeed.pictures.sheet import Shot, Strip

__all__ = ["Example", "Shot", "Strip"]
