_target_: densefeed.commands.check.Check
exclude_file: null  # add the faulty samples to this list, for dataset.exclude
