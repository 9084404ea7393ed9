"""Finds images that come out white or black because `value_range` is wrong."""

import posixpath
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from densefeed.errors import DataError, override, warn
from densefeed.formats.levels import Bands, Raster, ValueRange, example_range, to_picture
from densefeed.formats.rasters import decode_bands, decode_raster
from densefeed.loading.files import Files
from densefeed.samples import Array
from densefeed.storage.store import Store

_DIMMEST = 64  # 14-bit values in a 16-bit file come out below this level
_OUTLIERS = 0.1  # the share of an image that clouds or hot pixels may take
_FEWEST_LEVELS = 16  # a usable image has at least this many grey levels
_NEIGHBOURS = 16  # how many other files of the folder are checked


class ExposureCheck:
    """Checks that images are neither nearly white nor nearly black.

    One such image may show a cloud or a night, so others in its folder are read too. If most of
    them are ruined, that is an error. Otherwise it is a warning.
    """

    def __init__(self) -> None:
        self._errors: dict[str, str | None] = {}  # for each folder that has been checked
        self._warned = False

    def __call__(self, image: Array, files: Files, role: str) -> None:
        """`image` is [H,W,C], decoded from `role`. Only a suspicious file is read again."""
        declared = files.roles[role]
        if declared.decode is not decode_bands or not declared.arguments[1]:
            return
        mapping = _Mapping(*declared.arguments)
        if not mapping.looks_odd(image):
            return
        store, path = files.store, files.record.files[role]
        if (folder := store.name(posixpath.dirname(path))) not in self._errors:
            raster = mapping.read(store, path)
            if _is_blank(raster):
                return
            problem = mapping.problem(raster, store.name(path))
            if problem and problem.ruinous and _most_are_ruined(store, path, raster, mapping):
                self._errors[folder] = problem.message
            else:
                self._errors[folder] = None
                if problem and not self._warned:
                    self._warned = True
                    warn(problem.message)
        if error := self._errors[folder]:
            raise DataError(error)


class _Problem(NamedTuple):
    message: str
    ruinous: bool  # false for an image that is only dim


class _Mapping(NamedTuple):
    """The settings that turn a file's values into an image."""

    bands: Bands | None
    value_range: ValueRange

    def read(self, store: Store, path: str) -> Raster:
        name = store.name(path)
        return decode_raster(store.read(path), name).select(self.bands, name)

    def looks_odd(self, image: Array) -> bool:
        image = image[:: 1 + len(image) // 16, :: 1 + image.shape[1] // 16]
        if self.value_range == "full":
            return bool(np.count_nonzero(image >= _DIMMEST) <= _OUTLIERS * image.size)
        white, black = np.count_nonzero(image == 255), np.count_nonzero(image <= 1)
        between = image.size - white - black
        mostly_white = white > black and between <= _OUTLIERS * image.size
        return bool(mostly_white or black == image.size)

    def problem(self, raster: Raster, name: str) -> _Problem | None:
        """What is wrong with a file's image, and the fix. The file must not be blank."""
        if self.value_range == "full" and raster.bits <= 8:
            return None
        image = np.nan_to_num(to_picture(raster, name, "all", self.value_range)).round()
        if not self.looks_odd(image):
            return None
        low, high = raster.extremes()
        bright = float(np.quantile(raster.values[raster.known()].astype(float), 1 - _OUTLIERS))
        # A few outliers must not set the range, or the image would be dark.
        white = min(high, 2 * bright) if bright > 0 else high
        fix = (
            "Say which values are black and white in all the images, as in"
            f" {override('dataset.value_range', example_range(low, white))}."
        )
        found = f"its values run from {low:g} to {high:g}"
        if self.value_range == "full":
            whole = override("dataset.value_range", f"[0,{2**raster.bits - 1}]")
            message = (
                f"{name} comes out nearly black: {found}, and only their top 8 bits are read."
                f" {fix} If they are meant to be dark, set {whole}."
            )
            levels = np.ptp(np.quantile(image[raster.known()], (_OUTLIERS, 1 - _OUTLIERS)))
            return _Problem(message, ruinous=bool(levels < _FEWEST_LEVELS))
        start, end = self.value_range
        flat = np.ptp(image) <= 1
        if not flat and bright - start <= 2 * (end - start):  # such as text on white paper
            return None
        shade = "black" if image.max() <= 1 else "white"
        message = (
            f"{name} comes out nearly {shade}: {found}, but dataset.value_range is"
            f" [{start:g},{end:g}]. {fix}"
        )
        return _Problem(message, ruinous=True)


def _is_blank(raster: Raster) -> bool:
    """An image of one value, as at a scene's edge, says nothing about the others."""
    low, high = raster.extremes()
    return low == high


def _most_are_ruined(store: Store, path: str, ruined: Raster, mapping: _Mapping) -> bool:
    """Check a few other files in the folder of `path` that have the same suffix and dtype."""
    folder, suffix = posixpath.dirname(path), posixpath.splitext(path)[1]
    paths = (posixpath.join(folder, name) for name in sorted(store.names(folder)))
    others = [other for other in paths if other.endswith(suffix) and other != path]
    verdicts = [True]
    for other in others[:: 1 + len(others) // _NEIGHBOURS]:
        with suppress(DataError):  # a damaged file is reported with its own sample
            raster = mapping.read(store, other)
            if raster.values.dtype == ruined.values.dtype and not _is_blank(raster):
                problem = mapping.problem(raster, other)
                verdicts.append(problem is not None and problem.ruinous)
    return 2 * sum(verdicts) > len(verdicts)
