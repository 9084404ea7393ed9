"""Makes 8-bit RGB from frames of any depth and bands, for pictures and for checks."""

from collections.abc import Sequence

import numpy as np

from densefeed.errors import ConfigError, counted
from densefeed.samples import Array, is_rgb8

_PERCENTILES = (2, 98)
_SAMPLED_SIDE = 256


class Stretch:
    """Spreads the 2nd to the 98th percentile of each shown band of `frames` over 0 to 255.

    `bands` are the one or three channels to show. By default they are the first three, or the
    first alone if there are fewer. 8-bit RGB frames keep their values.
    """

    def __init__(self, frames: Sequence[Array], bands: Sequence[int] | None = None) -> None:
        height, width, count = frames[0].shape
        if bands and max(bands) >= count:
            raise ConfigError(
                f"The preview's bands ask for number {max(bands)}, but the images have"
                f" {counted(count, 'channel')}. They count from 0."
            )
        bands = list(bands or ((0, 1, 2) if count >= 3 else (0,)))
        self.bands = bands if len(bands) == 3 else bands * 3
        self.low, self.high = np.zeros(3), np.full(3, 255.0)
        if is_rgb8(frames[0]):
            return
        grid = np.s_[:: 1 + height // _SAMPLED_SIDE, :: 1 + width // _SAMPLED_SIDE]
        values = np.concatenate([frame[grid].reshape(-1, count) for frame in frames])[:, self.bands]
        if len(values := values[np.isfinite(values).all(1)].astype(float)):
            low, high = np.percentile(values, _PERCENTILES, axis=0)
            # A small object on a flat background lies beyond the percentiles.
            self.low = np.where(low < high, low, values.min(0))
            self.high = np.where(low < high, high, values.max(0))

    def __call__(self, frame: Array) -> Array:
        """[...,C] to uint8 [...,3]. A pixel with no data is black."""
        if frame.dtype == np.uint8 and frame.shape[-1] == 3 and self.bands == [0, 1, 2]:
            return frame
        extent = np.where(self.high > self.low, self.high - self.low, 1)
        levels = (frame[..., self.bands] - self.low) * (255 / extent)
        return np.ascontiguousarray(np.nan_to_num(levels).clip(0, 255).round(), np.uint8)


def stretched(frames: Sequence[Array]) -> tuple[Array, ...]:
    """The frames as uint8 RGB, all on one scale."""
    return tuple(map(Stretch(frames), frames))
