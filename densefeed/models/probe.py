from densefeed.models.baseline import BaselineModel as Probe  # noqa: F401
