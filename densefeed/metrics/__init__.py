"""torchmetrics metrics that pool over a whole split, and give no weight to fillers."""

from densefeed.metrics.base import Scores
from densefeed.metrics.boxes import BoxScores, UnofficialBevAP
from densefeed.metrics.flow import (
    EndPointError,
    FlAll,
    FlowScores,
    OnePixelAccuracy,
    OnePixelOutliers,
)
from densefeed.metrics.kitti import KittiScores
from densefeed.metrics.segmentation import MeanIoU, SegmentationScores

__all__ = [
    "BoxScores",
    "EndPointError",
    "FlAll",
    "FlowScores",
    "KittiScores",
    "MeanIoU",
    "OnePixelAccuracy",
    "OnePixelOutliers",
    "Scores",
    "SegmentationScores",
    "UnofficialBevAP",
]
