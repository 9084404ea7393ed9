"""Small baseline models, which show that the data can be learned. This is not a model zoo."""

from densefeed.models.baseline import BaselineModel

__all__ = ["BaselineModel"]
