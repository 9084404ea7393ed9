"""Converts the bands and values that a file stores to a sample's frame."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

import cv2
import numpy as np

from densefeed.errors import DataError, override
from densefeed.samples import Array, is_rgb8
from densefeed.storage.store import PathLike

Bands: TypeAlias = Literal["all"] | Sequence[int]
ValueRange: TypeAlias = Literal["full"] | tuple[float, float]


class Raster(NamedTuple):
    """A file's `values` [H,W,bands] as stored, each of which has `bits` bits.

    Attributes:
        no_data: The value that marks a pixel with no measurement. It may be NaN.
        colors: The bands that are red, green and blue. If it is empty, the first bands are used.
            If it is None, the user must choose.
        inverted: Whether the lowest value shows as white.
        alpha: Whether the last band is tagged as transparency.
    """

    values: Array
    bits: int
    no_data: float | None = None
    colors: Sequence[int] | None = ()
    inverted: bool = False
    alpha: bool = False

    def known(self) -> Array:
        """bool [H,W,bands]: the values that are finite, and not `no_data`."""
        known = np.isfinite(self.values)
        return known if self.no_data is None else known & (self.values != self.no_data)

    def extremes(self) -> tuple[float, float]:
        values = self.values[self.known()]
        return (values.min().item(), values.max().item()) if values.size else (0, 0)

    def select(self, bands: Bands | None, path: PathLike) -> "Raster":
        """Keep `bands`, or the file's colours. A single band is repeated, except under "all"."""
        count = self.values.shape[2]
        if bands is None and self.colors is None:
            raise self._needs_bands(path, "does not say which are red, green and blue")
        if bands == "all":
            return self
        if bands and max(bands) >= count:
            raise DataError(
                f"{path} has {'one band' if count == 1 else f'{count} bands'}, and dataset.bands"
                f" asks for number {max(bands)}. They count from 0."
            )
        chosen = list(bands or self._colors())
        if len(chosen) == 1:
            chosen *= 3
        if chosen == list(range(count)):
            return self
        return self._replace(values=self.values.take(chosen, axis=2))

    def require_no_further_bands(self, path: PathLike) -> None:
        """Refuse a file that has data beyond its colours, which the default `bands` would drop."""
        further = self.values.shape[2] - len(self._colors())
        if self.colors is None or not further:
            return
        if further > 1 or not self.alpha:
            raise self._needs_bands(path, "not all of them are colours or transparency")
        # GDAL tags a fourth band as alpha by default, even if it is infrared.
        last = self.values[::4, ::4, -1]
        opaque = 1 if last.dtype.kind == "f" else 2**self.bits - 1
        between = last[(last != 0) & (last != opaque)]
        if 2 * between.size > last.size and between.min() < between.max():
            raise self._needs_bands(path, "the last is tagged as transparency but looks like data")

    def _colors(self) -> Sequence[int]:
        return self.colors or ((0, 1, 2) if self.values.shape[2] >= 3 else (0,))

    def _needs_bands(self, path: PathLike, problem: str) -> DataError:
        return DataError(
            f"{path} has {self.values.shape[2]} bands, and {problem}. Set dataset.bands=all, or"
            " choose some, counting from 0, as in 'dataset.bands=[0,1,2]'."
        )


def to_picture(
    raster: Raster, path: PathLike, bands: Bands | None, value_range: ValueRange | None
) -> Array:
    """A sample's frame [H,W,C], by the settings `bands` and `value_range`.

    With one or three bands, 8-bit files and any `value_range` give uint8 RGB. Otherwise the values
    stay as stored, or run from 0 to 255 under a `value_range`. They become float32 if they have
    over 16 bits, or if a pixel has no data, which is then NaN in every band.
    """
    if bands is None:
        raster.require_no_further_bands(path)
    as_rgb = bands is None or (bands != "all" and len(bands) in (1, 3))
    if as_rgb and (value_range or raster.values.dtype == np.uint8):
        return to_image(raster, path, bands, None if value_range == "full" else value_range)
    raster = raster.select(bands, path)
    values = raster.values
    if value_range == "full":
        values = _spread(raster, (0, _highest_level(raster, path)))
    elif value_range:
        values = _spread(raster, value_range)
    # 8-bit RGB with a no-data tag becomes float32 even if no pixel has that value, so that all
    # tiles of a scene are rendered alike.
    gaps = raster.no_data is not None and (is_rgb8(values) or (values == raster.no_data).any())
    if values.dtype.kind in "iu" and values.itemsize <= 2 and not gaps:
        return values.astype(values.dtype.newbyteorder("="), copy=False)
    with np.errstate(over="ignore"):
        picture = values.astype(np.float32)
    if gaps or not np.isfinite(picture).all():
        picture[without_data(raster, picture)] = np.nan
    return picture


def without_data(raster: Raster, picture: Array) -> Array:
    """bool [H,W]: the pixels with no data.

    If the no-data value could also be a measurement, as 0 can, every band must hold it.
    """
    missing = ~np.isfinite(picture).all(2)
    if raster.no_data is None:
        return np.asarray(missing)
    marked = raster.values == raster.no_data
    could_be_measured = raster.no_data == 0 or raster.values.dtype.kind == "u"
    return np.asarray(missing | (marked.all(2) if could_be_measured else marked.any(2)))


def to_image(
    raster: Raster,
    path: PathLike,
    bands: Bands | None = None,
    value_range: tuple[float, float] | None = None,
) -> Array:
    """uint8 [H,W,3]. `value_range` is scaled to 0..255, and values with no data become black.

    Without a `value_range`, the top 8 bits of each value are kept.
    """
    raster = raster.select(bands, path)
    values, bits = raster.values, raster.bits
    if value_range:
        levels = _spread(raster, value_range)
        if values.dtype.kind == "f" or raster.no_data is not None:
            levels[~raster.known()] = 0
        return np.asarray(cv2.convertScaleAbs(levels))
    highest = _highest_level(raster, path)
    values = values >> (bits - 8) if bits >= 8 else values * (255 // highest)
    return np.ascontiguousarray(~values if raster.inverted else values, np.uint8)


def _spread(raster: Raster, value_range: tuple[float, float]) -> Array:
    """The values as floats, with `value_range` scaled to 0..255. Values beyond it are clipped."""
    low, high = value_range
    levels: Array = raster.values.astype(np.float32 if raster.values.itemsize < 4 else np.float64)
    with np.errstate(over="ignore", invalid="ignore"):
        levels = ((levels - low) * (255 / (high - low))).clip(0, 255)
    return 255 - levels if raster.inverted else levels


def _highest_level(raster: Raster, path: PathLike) -> int:
    """The value for white in a file of up to 16 bits. Floats and negative values are refused."""
    values = raster.values
    if values.dtype.kind != "f" and raster.bits <= 16 and values.min() >= 0:
        return (1 << raster.bits) - 1
    low, high = raster.extremes()
    what = "floats" if values.dtype.kind == "f" else "values"
    gaps = "" if raster.known().all() else ", and pixels with no data"
    example = override("dataset.value_range", example_range(low, high))
    raise DataError(
        f"{path} holds {what} from {low:g} to {high:g}{gaps}. Say which values are black and"
        f" white in all the images, as in {example}."
    )


def example_range(low: float, high: float) -> str:
    low = min(low, 0)
    return f"[{low:g},{high if high > low else low + 1:g}]"
