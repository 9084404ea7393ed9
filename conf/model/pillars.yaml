_target_: densefeed.models.pillars.PillarProbe
lr: null
