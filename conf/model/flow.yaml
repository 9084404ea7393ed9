_target_: densefeed.models.flow.FlowProbe
lr: null
