_target_: densefeed.commands.fit.Fit
checkpoint_every: null  # optimiser steps; null saves after each epoch
source_scores: null   # log val/source/...: null where the model allows, true or else fail, or false
