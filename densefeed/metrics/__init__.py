"""torchmetrics metrics that pool over a whole split, and give no weight to fillers."""

from densefeed.metrics.box_scores import BoxScores
from densefeed.metrics.flow import EndPointError, FlAll, OnePixelAccuracy, OnePixelOutliers
from densefeed.metrics.flow_scores import FlowScores
from densefeed.metrics.kitti_scores import KittiScores
from densefeed.metrics.lidar import UnofficialBevAP
from densefeed.metrics.segmentation import MeanIoU
from densefeed.metrics.segmentation_scores import SegmentationScores

__all__ = [
    "BoxScores",
    "EndPointError",
    "FlAll",
    "FlowScores",
    "KittiScores",
    "MeanIoU",
    "OnePixelAccuracy",
    "OnePixelOutliers",
    "SegmentationScores",
    "UnofficialBevAP",
]
