"""Turns the `normalize` setting into a mean and a deviation for each channel of the images."""

from collections.abc import Callable
from typing import Any

import cv2
import numpy as np

from densefeed.datamodules.base import DataModule
from densefeed.datamodules.depth import Depth, first_images
from densefeed.datamodules.item_store import ItemStore
from densefeed.datamodules.statistics import training_sum
from densefeed.errors import ConfigError, DataError, counted, warn
from densefeed.formats.rasters import decode_bands
from densefeed.loading.pipeline import Source
from densefeed.samples import Array, ImageSample
from densefeed.transforms.normalize import Normalize

# The usual range of an input's standard deviation. bfloat16 has steps of 0.004 near 1.
_USUAL_SPREAD = (0.01, 10)
_FAR_BELOW_BLACK = -0.5  # resampling and sensor noise give smaller negative values


def for_named_option(name: str, numbers: Normalize, depth: Depth, dm: DataModule) -> Normalize:
    """Scale the `numbers` of an option such as imagenet, which are for 8 bits, to `depth`."""
    if numbers.mean is None or depth.example is None:
        return numbers
    if depth.white == 1:
        for source in dm.catalog.listed(dm.splits[0]):
            # `unit` leaves floats as they are. That suits files, but items may have been through
            # a dataset's own transforms, which a deployed model's inputs would then lack.
            if name != "unit" or isinstance(source.index.store, ItemStore):
                _refuse_negative_values(name, source)
    values = depth.example[::4, ::4]
    values = values[np.isfinite(values)]
    spread = float(values.std(dtype=float)) / depth.white if values.size else 0
    if spread and not _USUAL_SPREAD[0] < spread < _USUAL_SPREAD[1]:
        warn(
            f"The first image's values run from {values.min():g} to {values.max():g}, and"
            f" normalize={name} takes {depth.white:g} as white. A model learns better with"
            " normalize=dataset."
        )
    mean, std = np.array([numbers.mean, numbers.std]) * depth.white / 255
    return Normalize(tuple(mean), tuple(std))


def _refuse_negative_values(name: str, source: Source) -> None:
    for record, image in first_images(source):
        if (lowest := np.min(image, where=np.isfinite(image), initial=0)) < _FAR_BELOW_BLACK:
            raise ConfigError(
                f"Sample {source.label(record.id)} has values down to {lowest:g}, but"
                f" normalize={name} takes 0 as black and 1 as white. If the images are normalised"
                " already, remove that from your dataset, or set normalize=uint8 to leave any"
                " values as they are. For measurements such as decibels or heights, set"
                " normalize=dataset or dataset.value_range."
            )


def resolved(chosen: Normalize, depth: Depth, dm: DataModule) -> Normalize:
    """`chosen` with a number for each channel. Missing ones come from `dm`'s training set."""
    mean = chosen.mean
    std = None if isinstance(chosen.std, str) else chosen.std
    if mean is None and std is not None and depth.example is None:
        *totals, pixels = _training_sum(dm, "rgb-sum", _channel_sums).tolist()
        mean = tuple(total / pixels for total in totals)
    elif mean is None or std is None:
        sums, squares, counts = _training_sum(dm, "band-moments", _moments)
        if not counts.all():
            raise DataError("No training pixel has data. Check the files' no-data value.")
        deviations = np.sqrt(np.maximum(squares / counts - (sums / counts) ** 2, 0))
        constant = deviations <= 1e-6 * abs(sums / counts)  # such a band must not be magnified
        mean = mean or tuple(sums / counts)
        std = std or tuple(np.where(constant, 1, deviations))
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


def _training_sum(dm: DataModule, name: str, measure: Callable[[ImageSample], Array]) -> Array:
    """`training_sum`, with `bands` and `value_range` in its cache key if any dataset sets them."""
    roles = [role for s in dm.catalog.training_sources() for role in s.pipeline.roles.values()]
    choices = [role.arguments if role.decode is decode_bands else () for role in roles]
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
