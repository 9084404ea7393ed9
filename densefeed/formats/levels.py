"""Converts the bands and values that a file stores to an 8-bit RGB image."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from densefeed.errors import DataError, override
from densefeed.samples import Array
from densefeed.storage.store import PathLike


class Raster(NamedTuple):
    """A file's `values` [H,W,bands] as stored, each of which has `bits` bits.

    Attributes:
        no_data: The value that marks a pixel with no measurement. It may be NaN.
        colors: The bands that are red, green and blue. If it is empty, the first bands are used.
            If it is None, the user must choose.
        inverted: Whether the lowest value shows as white.
    """

    values: Array
    bits: int
    no_data: float | None = None
    colors: Sequence[int] | None = ()
    inverted: bool = False

    def known(self) -> Array:
        """bool [H,W,bands]: the values that are finite, and not `no_data`."""
        known = np.isfinite(self.values)
        return known if self.no_data is None else known & (self.values != self.no_data)

    def extremes(self) -> tuple[float, float]:
        values = self.values[self.known()]
        return (values.min().item(), values.max().item()) if values.size else (0, 0)

    def select(self, bands: Sequence[int] | None, path: PathLike) -> "Raster":
        """Keep three bands: `bands`, or the file's colours. A single band is repeated."""
        count = self.values.shape[2]
        if bands is None and self.colors is None:
            message = (
                f"{path} has {count} bands, and does not say which are red, green and blue. Choose"
                " them, counting from 0, as in 'dataset.bands=[2,1,0]'."
            )
            if self.bits > 8:
                message += " Its values run from {:g} to {:g}.".format(*self.extremes())
            raise DataError(message)
        if bands and max(bands) >= count:
            raise DataError(
                f"{path} has {'one band' if count == 1 else f'{count} bands'}, and dataset.bands"
                f" asks for number {max(bands)}. They count from 0."
            )
        bands = bands or self.colors or ((0, 1, 2) if count >= 3 else (0,))
        return self._replace(values=self.values.take([*bands] * (3 // len(bands)), axis=2))


def to_image(
    raster: Raster,
    path: PathLike,
    bands: Sequence[int] | None = None,
    value_range: tuple[float, float] | None = None,
) -> Array:
    """uint8 [H,W,3]. Scales `value_range` to 0..255 with no-data black, or keeps the top 8 bits."""
    raster = raster.select(bands, path)
    values, bits = raster.values, raster.bits
    if value_range:
        low, high = value_range
        levels: Array = values.astype(np.float32 if values.itemsize < 4 else np.float64)
        with np.errstate(over="ignore", invalid="ignore"):
            levels = ((levels - low) * (255 / (high - low))).clip(0, 255)
        if raster.inverted:
            levels = 255 - levels
        if values.dtype.kind == "f" or raster.no_data is not None:
            levels[~raster.known()] = 0
        return np.asarray(cv2.convertScaleAbs(levels))
    if values.dtype.kind == "f" or bits > 16 or values.min() < 0:
        low, high = raster.extremes()
        what = "floats" if values.dtype.kind == "f" else "values"
        gaps = "" if raster.known().all() else ", and pixels with no data"
        example = override("dataset.value_range", example_range(low, high))
        raise DataError(
            f"{path} holds {what} from {low:g} to {high:g}{gaps}. Say which values are black and"
            f" white in all the images, as in {example}."
        )
    values = values >> (bits - 8) if bits >= 8 else values * (255 // (2**bits - 1))
    return np.ascontiguousarray(~values if raster.inverted else values, np.uint8)


def example_range(low: float, high: float) -> str:
    low = min(low, 0)
    return f"[{low:g},{high if high > low else low + 1:g}]"
