_target_: densefeed.models.points.PointProbe
lr: null
