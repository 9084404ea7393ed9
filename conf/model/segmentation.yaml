_target_: densefeed.models.segmentation.SegmentationProbe
lr: null
