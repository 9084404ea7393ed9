"""Class weights from the pixel counts of a training set."""

from typing import Literal, TypeAlias

import numpy as np

from densefeed.samples import IGNORE, Array, SegmentationSample
from densefeed.transforms.affine import Affine
from densefeed.transforms.render import count_labels

WeightRule: TypeAlias = Literal["rarity", "median_frequency", "enet"]


def count_classes(sample: SegmentationSample) -> Array:
    """int64 [255]: the pixels of each class."""
    if sample.label is None:
        return np.zeros(IGNORE, np.int64)
    return count_labels(sample.label, Affine(), sample.size)[:IGNORE]


def class_totals(sample: SegmentationSample) -> Array:
    """int64 [2,255]: each class's pixels, and the image's pixels where the class occurs in it."""
    counts = count_classes(sample)
    return np.stack([counts, (counts > 0) * sample.size[0] * sample.size[1]])


def class_weights(rule: WeightRule, totals: Array, rarity_threshold: float) -> Array:
    """float32 [classes], from the sum of `class_totals`. A class that never occurs gets 0."""
    occurs = totals[0] > 0
    pixels, around = totals[:, occurs]
    share = pixels / pixels.sum()
    weights = np.zeros(totals.shape[1], np.float32)
    if rule == "rarity":
        weights[occurs] = 2 ** np.maximum(0, np.ceil(np.log10(rarity_threshold / share)))
    elif rule == "median_frequency":
        weights[occurs] = np.median(pixels / around) / (pixels / around)
    else:
        weights[occurs] = 1 / np.log(1.02 + share)
    return weights
