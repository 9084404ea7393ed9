_target_: densefeed.commands.train.Fit
checkpoint_every: null  # optimiser steps; null saves after each epoch
