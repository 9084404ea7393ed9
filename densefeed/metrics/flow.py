"""Flow metrics for batches, and the figures of the Sintel, KITTI and Spring benchmarks.

The batch metrics' `update` takes the prediction and the truth as [B,2,H,W], and `valid` [B,H,W].
Clips have a further axis after B.
"""

from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric

from densefeed.errors import ConfigError
from densefeed.metrics.base import Scores, as_array, ratio
from densefeed.metrics.grids import enlarged_flow, is_coarser
from densefeed.samples import UNKNOWN_FLOW, Array

# Sums are whole numbers of this unit, so that they do not depend on how samples are sharded.
_UNIT = 2.0**-16
_LARGEST_ERROR = 1e5
_SPEEDS = ("s0-10", "s10-40", "s40+")
_MEASURES = ("epe", "fl", "1px", "3px", "wauc")
# The shape of a sample's sums. The axes are speed, occlusion and foreground, and the last axis
# holds the pixel count followed by each measure.
_SUMS = (len(_SPEEDS), 2, 2, 1 + len(_MEASURES))
_WAUC_LIMITS = np.arange(1, 101) / 20
# A pixel's WAUC, indexed by the number of limits that its error exceeds. The weights of the limits
# run from 100 down to 1.
_WAUC_EARNED = 100 * np.arange(101).cumsum()[::-1] / 5050

_Pixels = TypeVar("_Pixels", Tensor, Array)


def is_outlier(error: _Pixels, length: _Pixels) -> _Pixels:
    """KITTI 2015's outlier rule. `error` and the true vector's `length` are in pixels."""
    return (error > 3) & (error > 0.05 * length)


class _PixelMean(Metric):
    """The mean of a function of the error over all known pixels.

    It is NaN if the prediction is not finite at one of these pixels.
    """

    full_state_update = False
    higher_is_better: bool | None = False
    total: Tensor
    count: Tensor
    broken: Tensor

    def __init__(self, **metric_options: Any) -> None:
        super().__init__(**metric_options)
        for name in ("total", "count", "broken"):
            self.add_state(name, torch.tensor(0), dist_reduce_fx="sum")

    def _value(self, error: Tensor, length: Tensor) -> Tensor:
        raise NotImplementedError

    def _terms(self, values: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
        """What a batch adds to `total` and to `count`."""
        return (values / _UNIT).round().long().sum(), valid.sum()

    def update(self, prediction: Tensor, flow: Tensor, valid: Tensor) -> None:
        if flow.ndim == 5 and prediction.shape[:2] == flow.shape[:2] == valid.shape[:2]:
            prediction, flow, valid = (each.flatten(0, 1) for each in (prediction, flow, valid))
        prediction = enlarged_flow(prediction, flow.shape[2:])
        expected = (len(valid), 2, *valid.shape[1:]) if valid.ndim == 3 else None
        if not prediction.shape == flow.shape == expected:
            raise ConfigError(
                f"The prediction is {list(prediction.shape)}, the flow {list(flow.shape)} and valid"
                f" {list(valid.shape)}, but they must be [B,2,H,W], [B,2,H,W] and [B,H,W]."
            )
        valid, flow = valid.bool(), flow.float()
        error = torch.hypot(*(prediction.detach().float() - flow).unbind(1))
        values = self._value(error.clamp(max=_LARGEST_ERROR), torch.hypot(*flow.unbind(1)))
        total, count = self._terms(torch.where(valid & error.isfinite(), values.float(), 0), valid)
        self.total += total
        self.count += count
        self.broken += (valid & ~error.isfinite()).sum()

    def compute(self) -> Tensor:
        return torch.where(self.broken > 0, torch.nan, self.total / self.count * _UNIT)


class EndPointError(_PixelMean):
    """EPE in pixels. `per_image` averages each image's mean, as RAFT does on KITTI."""

    def __init__(self, per_image: bool = False, **metric_options: Any) -> None:
        super().__init__(**metric_options)
        self.per_image = per_image

    def _value(self, error: Tensor, length: Tensor) -> Tensor:
        return error

    def _terms(self, values: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
        if not self.per_image:
            return super()._terms(values, valid)
        known = valid.sum((1, 2))
        return super()._terms(values.sum((1, 2)) / known.clamp(min=1), known > 0)


class FlAll(_PixelMean):
    """KITTI 2015's percentage of pixels that are off by over 3 pixels and over 5%."""

    def _value(self, error: Tensor, length: Tensor) -> Tensor:
        return 100 * is_outlier(error, length)


class OnePixelOutliers(_PixelMean):
    """Spring's 1px: the percentage of pixels that are off by more than one pixel.

    It can exceed the benchmark's figure, which takes the nearest of four true vectors.
    """

    def _value(self, error: Tensor, length: Tensor) -> Tensor:
        return 100 * (error > 1)


class OnePixelAccuracy(_PixelMean):
    """RAFT's and torchvision's 1px: the share of pixels that are off by less than one pixel."""

    higher_is_better: bool | None = True

    def _value(self, error: Tensor, length: Tensor) -> Tensor:
        return error < 1


class FlowScores(Scores):
    """Figures pooled over all known pixels: `epe` in pixels, the others in percent.

    Always: `epe`, `fl_all`, `1px`, `3px`, `wauc`, and `epe` and `1px` for `/s0-10`, `/s10-40` and
    `/s40+`. If every sample has `occluded`: `epe` and `1px` for `/matched` and `/unmatched`,
    `fl_all/noc` and `3px/noc`. If every sample has `foreground`: `fl_bg` and `fl_fg`. If every
    sample has both masks: `fl_bg/noc` and `fl_fg/noc`. A figure is NaN if it covers no pixel, or if
    the prediction is unknown at one of its pixels.

    Only `epe_per_image` is not pooled. It is the mean of the images' EPEs, as in RAFT on KITTI.
    `wauc` averages the shares of errors up to i/20 pixels, for i from 1 to 100, with weights
    101 - i. A true length of exactly 10 or 40 pixels belongs to the faster bin.
    """

    headline = "epe"
    sample_figure = "epe"

    def update(
        self,
        id: str,
        prediction: Tensor | Array,
        flow: Tensor | Array,
        valid: Tensor | Array | None = None,
        *,
        occluded: Tensor | Array | None = None,
        foreground: Tensor | Array | None = None,
        four_truths: bool = False,
    ) -> None:
        """`prediction` and `flow` are [2,H,W] in pixels; the masks are [H,W], true where not 0.

        A true vector counts unless it is marked as unknown, or `valid` is false. With
        `four_truths`, `flow` is [2,2H,2W] as Spring stores it, and the nearest of four counts.
        Fl then uses the longest of the four, speed is their mean length, and a pixel with any
        unknown vector is left out.
        """
        guess, truth = as_array(prediction), as_array(flow)
        side = 2 if four_truths else 1
        full = [length // side for length in truth.shape[1:]]
        # A prediction at half size is not enlarged: the caller probably forgot `four_truths`.
        if is_coarser(guess.shape[1:], full) and [2 * n for n in guess.shape[1:]] != full:
            guess = enlarged_flow(torch.tensor(guess), full).numpy()
        given = {"valid": valid, "occluded": occluded, "foreground": foreground}
        masks = {name: as_array(mask) != 0 for name, mask in given.items() if mask is not None}
        size = guess.shape[1:]
        if (
            guess.shape[:-2] != (2,)
            or truth.shape != (2, *(side * length for length in size))
            or any(mask.shape != size for mask in masks.values())
        ):
            others = "".join(f", {name} {list(mask.shape)}" for name, mask in masks.items())
            raise ConfigError(
                f"The prediction is {list(guess.shape)}, the flow {list(truth.shape)}{others}. They"
                f" must be [2,H,W] and {'[2,2H,2W]' if four_truths else '[2,H,W]'}, masks [H,W]."
            )
        truths = [truth[:, y::side, x::side] for y, x in np.ndindex(side, side)]
        sums = _sums(guess, truths, masks)
        self.keep(id, occluded is not None, foreground is not None, sums)

    def compute(self) -> dict[str, float]:
        entries = np.reshape(self.kept()[1], (-1, 2 + np.prod(_SUMS)))
        occlusions, objects = (len(given) > 0 and given.all() for given in entries.T[:2])
        sums = entries[:, 2:].sum(0).reshape(_SUMS)
        visible = sums[:, 0]
        wanted = {"epe": sums, "fl_all": sums, "1px": sums, "3px": sums, "wauc": sums}
        regions = dict(zip(_SPEEDS, sums, strict=True))
        if occlusions:
            regions |= {"matched": visible, "unmatched": sums[:, 1]}
        wanted |= {f"{m}/{name}": part for m in ("epe", "1px") for name, part in regions.items()}
        if objects:
            wanted |= {"fl_bg": sums[:, :, 0], "fl_fg": sums[:, :, 1]}
        if occlusions:
            wanted |= {"fl_all/noc": visible, "3px/noc": visible}
        if occlusions and objects:
            wanted |= {"fl_bg/noc": visible[:, 0], "fl_fg/noc": visible[:, 1]}
        pixel_counts = np.s_[:: _SUMS[-1]]
        labelled = [part for part in entries[:, 2:] if part[pixel_counts].any()]
        per_image = ratio(sum(_mean("epe", part) for part in labelled), len(labelled))
        pooled = {key: _mean(key, part) for key, part in wanted.items()}
        return {"epe": pooled["epe"], "epe_per_image": float(per_image)} | pooled

    def sample_figures(self, entries: list[Array]) -> list[float]:
        """A prediction that is unknown somewhere ranks as infinitely wrong."""
        return [np.inf if np.isnan(part).any() else _mean("epe", part[2:]) for part in entries]


def _sums(guess: Array, truths: list[Array], masks: dict[str, Array]) -> Array:
    """One sample's `_SUMS`, as float64 [12,6]. `guess` and each of `truths` are [2,H,W]."""
    known = np.logical_and.reduce([*map(_known, truths)]) & masks.get("valid", True)
    guess = np.stack([part[known] for part in guess], dtype=np.float64)
    vectors = np.array([[part[known] for part in one] for one in truths], np.float64)
    error, lengths = _length(vectors - guess).min(0), _length(vectors)
    cell = np.digitize(lengths.mean(0), (10, 40))  # each pixel's flat index into the first 3 axes
    for name in ("occluded", "foreground"):
        cell = 2 * cell + (masks[name][known] if name in masks else 0)
    outliers = (is_outlier(error, lengths.max(0)), error > 1, error > 3)
    earned = _WAUC_EARNED[np.searchsorted(_WAUC_LIMITS, error)]
    # With the weights None, `bincount` gives the number of pixels.
    measures = (None, error, *(100.0 * outlier for outlier in outliers), earned)
    sums = np.stack([np.bincount(cell, m, 12) for m in measures], 1, dtype=np.float64)
    sums[cell[~_known(guess)], 1:] = np.nan
    return sums


def _mean(key: str, sums: Array) -> float:
    """The measure that `key` starts with, over all the cells of `sums`."""
    pixels, *totals = sums.reshape(-1, _SUMS[-1]).sum(0)
    total = next(t for name, t in zip(_MEASURES, totals, strict=True) if key.startswith(name))
    return float(ratio(total, pixels))


def _known(flow: Array) -> Any:
    return (np.abs(flow) <= np.float32(UNKNOWN_FLOW)).all(0)


def _length(vectors: Array) -> Any:
    return np.sqrt(np.square(vectors).sum(1))
