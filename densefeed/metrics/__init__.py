"""torchmetrics metrics that pool over a whole split, and give no weight to fillers."""

from densefeed.metrics.flow import EndPointError, FlAll, OnePixelAccuracy, OnePixelOutliers
from densefeed.metrics.lidar import UnofficialBevAP
from densefeed.metrics.segmentation import MeanIoU

__all__ = [
    "EndPointError",
    "FlAll",
    "MeanIoU",
    "OnePixelAccuracy",
    "OnePixelOutliers",
    "UnofficialBevAP",
]
