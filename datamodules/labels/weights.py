"""Class weights from the pixel or point counts of a training set."""

from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias

import numpy as np
import torch

from densefeed.errors import warn
from densefeed.samples import Array, SegmentationSample, read_only
from densefeed.settings import SettingError
from densefeed.transforms.affine import Affine
from densefeed.transforms.render import count_labels

WeightRule: TypeAlias = Literal["rarity", "median_frequency", "enet"]


def count_classes(sample: SegmentationSample) -> Array:
    """The pixel count of each class, as int64 [255], or [65535] with over 255 classes."""
    if sample.label is None:
        return np.zeros(sample.ignore, np.int64)
    label = sample.label
    if (gaps := sample.gaps()) is not None:
        label = read_only(np.where(gaps, label.dtype.type(sample.ignore), label))
    return count_labels(label, Affine(), sample.size)[: sample.ignore]


def class_totals(sample: SegmentationSample) -> Array:
    """int64 [2,classes]: each class's pixel count, and the image's area if the class occurs."""
    return totals_of(count_classes(sample), sample.size[0] * sample.size[1])


def totals_of(counts: Array, size: int) -> Array:
    """`class_totals` for a sample of `size` pixels or points."""
    return np.stack([counts, (counts > 0) * size])


def check_weight_count(weighting: WeightRule | Sequence[float] | None, classes: int) -> None:
    if isinstance(weighting, tuple) and len(weighting) != classes:
        problem = f"has {len(weighting)} weights, but there are {classes} classes."
        raise SettingError("", "class_weighting", problem)


def chosen_weights(
    weighting: WeightRule | Sequence[float] | None,
    rarity_threshold: float,
    names: Sequence[str],
    count: Callable[[], Array],
) -> torch.Tensor:
    """The class weights, as float32 [classes].

    `count` sums `class_totals` over the training set. It is called only if `weighting` is a rule.
    """
    check_weight_count(weighting, len(names))
    if not isinstance(weighting, str):
        return torch.tensor(weighting or [1.0] * len(names))
    totals = count()[:, : len(names)]
    if absent := [name for name, n in zip(names, totals[0], strict=True) if not n]:
        warn(f"These classes never occur in training, and get weight 0: {', '.join(absent)}.")
    return torch.from_numpy(class_weights(weighting, totals, rarity_threshold))


def class_weights(rule: WeightRule, totals: Array, rarity_threshold: float) -> Array:
    """float32 [classes], from the sum of `class_totals`. A class that never occurs gets 0."""
    occurs = totals[0] > 0
    pixels, areas = totals[:, occurs]
    share = pixels / pixels.sum()
    weights = np.zeros(totals.shape[1], np.float32)
    if rule == "rarity":
        weights[occurs] = 2 ** np.maximum(0, np.ceil(np.log10(rarity_threshold / share)))
    elif rule == "median_frequency":
        weights[occurs] = np.median(pixels / areas) / (pixels / areas)
    else:
        weights[occurs] = 1 / np.log(1.02 + share)
    return weights
