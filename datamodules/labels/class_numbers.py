"""Class numbers: the check on those that a user's own decoder gives, and their type in a batch."""

import numpy as np

from densefeed.errors import ConfigError, DataError
from densefeed.samples import IGNORE, Array, ignore_for


def require_classes(labels: Array, count: int, path: str) -> None:
    ignore = ignore_for(count)
    if labels.dtype != (kind := np.min_scalar_type(ignore)):
        raise ConfigError(f"The decoder of {path} gives {labels.dtype}, but labels must be {kind}.")
    if (strange := (labels >= count) & (labels != ignore)).any():
        raise DataError(
            f"{path} decodes to the class {labels[strange][0]}, but there are {count} classes. Have"
            f" its decoder give 0 to {count - 1}, and {ignore} for none."
        )


def tensor_dtype(ignore: int) -> type:
    """For labels up to `ignore`. torch can do almost nothing with uint16."""
    return np.uint8 if ignore == IGNORE else np.int32
