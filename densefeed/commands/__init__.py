"""The values of `command=`, with one dataclass for each."""
