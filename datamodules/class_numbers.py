"""The check on the class numbers that a user's own decoder gives."""

import numpy as np

from densefeed.errors import ConfigError, DataError
from densefeed.samples import IGNORE, Array


def require_classes(labels: Array, count: int, path: str) -> None:
    if labels.dtype != np.uint8:
        raise ConfigError(f"The decoder of {path} gives {labels.dtype}, but labels must be uint8.")
    if (strange := (labels >= count) & (labels != IGNORE)).any():
        raise DataError(
            f"{path} decodes to the class {labels[strange][0]}, but there are {count} classes. Have"
            f" its decoder give 0 to {count - 1}, and {IGNORE} for none."
        )
