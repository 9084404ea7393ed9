"""What `fit`, `validate` and `predict` share: the Trainer, checkpoints, ranks and loggers."""
