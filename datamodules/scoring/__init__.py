"""The path from a model's prediction to a file and to a score.

`writing` maps predictions to the source and saves them, and `reading` finds saved ones. A task's
`Scorer` pairs each prediction with its labels, and the `Scoreboard` passes both to the metrics.
`callbacks` does this under a Trainer.
"""
