"""Turns the `normalize` setting into a mean and a deviation for each channel of the images."""

from typing import Any

import cv2
import numpy as np

from densefeed.datamodules.base import DataModule
from densefeed.datamodules.depth import Depth
from densefeed.datamodules.statistics import training_sum
from densefeed.errors import ConfigError, DataError, counted, warn
from densefeed.formats.rasters import decode_bands
from densefeed.samples import Array, ImageSample
from densefeed.transforms.normalize import Normalize

_USUAL_SPREAD = (0.01, 10)  # of a model's input; bfloat16 has steps of 0.004 near 1


def for_named_option(name: str, numbers: Normalize, depth: Depth) -> Normalize:
    """Scale the `numbers` of an option such as imagenet, which are for 8 bits, to `depth`."""
    if numbers.mean is None or depth.example is None:
        return numbers
    mean, std = np.array([numbers.mean, numbers.std]) * depth.white / 255
    values = depth.example[::4, ::4]
    values = values[np.isfinite(values)]
    spread = float(values.std(dtype=float)) / depth.white if values.size else 0
    if spread and not _USUAL_SPREAD[0] < spread < _USUAL_SPREAD[1]:
        warn(
            f"The first image's values run from {values.min():g} to {values.max():g}, and"
            f" normalize={name} takes {depth.white:g} as white. A model learns better with"
            " normalize=dataset."
        )
    elif spread and name != "unit" and depth.white == 1 and values.min() < -0.5:
        warn(
            f"The first image's values run from {values.min():g} to {values.max():g}, but"
            f" normalize={name} expects 0 to 1. If they are normalised already, set normalize=unit."
        )
    return Normalize(tuple(mean), tuple(std))


def resolved(chosen: Normalize, depth: Depth, dm: DataModule) -> Normalize:
    """`chosen` with a number for each channel. Missing ones come from `dm`'s training set."""
    mean, std = chosen.mean, None if isinstance(chosen.std, str) else chosen.std
    if mean is None and std is not None and depth.example is None:
        *totals, pixels = _training_sum(dm, "rgb-sum").tolist()
        mean = tuple(total / pixels for total in totals)
    elif mean is None or std is None:
        sums, squares, counts = _training_sum(dm, "band-moments")
        if not counts.all():
            raise DataError("No training pixel has data. Check the files' no-data value.")
        deviations = np.sqrt(np.maximum(squares / counts - (sums / counts) ** 2, 0))
        constant = deviations <= 1e-6 * abs(sums / counts)  # such a band must not be magnified
        mean, std = mean or tuple(sums / counts), std or tuple(np.where(constant, 1, deviations))
    assert mean and std
    return Normalize(_for_each(mean, "mean", depth), _for_each(std, "std", depth))


def _for_each(numbers: tuple[float, ...], name: str, depth: Depth) -> tuple[float, ...]:
    if len(set(numbers)) == 1:
        return numbers[:1] * depth.channels
    if len(numbers) != depth.channels:
        raise ConfigError(
            f"normalize has a {name} for {len(numbers)} channels, but the images have"
            f" {counted(depth.channels, 'channel')}. Set normalize=dataset, and optionally give"
            " normalize.mean and normalize.std a number for each."
        )
    return numbers


def _training_sum(dm: DataModule, name: str) -> Array:
    roles = [role for s in dm.catalog.training_sources() for role in s.pipeline.roles.values()]
    choices = [role.arguments if role.decode is decode_bands else () for role in roles]
    measure = _channel_sums if name == "rgb-sum" else _moments
    return training_sum(dm, name, measure, choices if any(choices) else ())


def _channel_sums(sample: ImageSample) -> Array:
    """int64 [4]: the sums of red, green and blue, and the number of pixels with data."""
    totals = np.zeros(4, np.int64)
    for number, frame in enumerate(sample.frames):
        gaps = sample.gaps(number)
        known = frame if gaps is None else frame[~gaps][None]
        if known.size:
            totals += np.array([*cv2.sumElems(known)[:3], known[..., 0].size], np.int64)
    return totals


def _moments(sample: ImageSample) -> Array:
    """float64 [3,C]: each band's sum, sum of squares and number of pixels with data."""
    totals = np.zeros((3, sample.frames[0].shape[2]))
    for number, frame in enumerate(sample.frames):
        gaps = sample.gaps(number)
        known: Any = None if gaps is None else (~gaps).view(np.uint8)
        count = frame[..., 0].size if known is None else cv2.countNonZero(known)
        for band in range(frame.shape[2]):
            mean, std = (each.item() for each in cv2.meanStdDev(frame[..., band], mask=known))
            totals[:, band] += count * mean, count * (std**2 + mean**2), count
    return totals
