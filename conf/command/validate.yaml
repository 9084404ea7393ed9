_target_: densefeed.commands.train.Validate
