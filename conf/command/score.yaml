_target_: densefeed.commands.score.Score
worst: 10   # how many of the worst samples to list
