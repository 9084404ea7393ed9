_target_: densefeed.commands.predict.Predict
submission: false  # write the benchmark's own layout
