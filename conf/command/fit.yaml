_target_: densefeed.commands.fit.Fit
checkpoint_every: null  # optimiser steps; null saves after each epoch
keep: null  # best or last: the epoch to report; null is best where a callback monitors a metric
source_scores: null   # log val/source/...: null where the model allows, true or else fail, or false
skip_mismatched: null   # true lets init_from leave out a head of another shape
