_target_: densefeed.commands.train.Predict
submission: false  # write the benchmark's own layout
