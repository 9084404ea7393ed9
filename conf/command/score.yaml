_target_: densefeed.commands.score.Score
worst: 10   # how many of the worst samples to list
numbering: null   # how the files number their classes: dataset, from_0 or from_1; null works it out
