"""The path from a model's prediction to the source data, to a file, and to a score."""
