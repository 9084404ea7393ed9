"""The figures of Sintel's, KITTI's and Spring's flow benchmarks."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from densefeed.errors import ConfigError
from densefeed.metrics.flow import is_outlier
from densefeed.metrics.grids import enlarged_flow, is_coarser
from densefeed.metrics.scores import Scores, ratio, shown
from densefeed.samples import UNKNOWN_FLOW, Array

_SPEEDS = ("s0-10", "s10-40", "s40+")
_MEASURES = ("epe", "fl", "1px", "3px", "wauc")
# A sample's sums: by speed, occlusion and foreground; then the pixels, and each measure.
_SUMS = (len(_SPEEDS), 2, 2, 1 + len(_MEASURES))
_WAUC_LIMITS = np.arange(1, 101) / 20
# What an error earns, by how many of those limits it exceeds. Their weights fall from 100 to 1.
_WAUC_EARNED = 100 * np.arange(101).cumsum()[::-1] / 5050


class FlowScores(Scores):
    """Figures pooled over all known pixels: `epe` in pixels, the others in percent.

    Always: `epe`, `fl_all`, `1px`, `3px`, `wauc`, and `epe` and `1px` for `/s0-10`, `/s10-40` and
    `/s40+`. If every sample has `occluded`: `epe` and `1px` for `/matched` and `/unmatched`,
    `fl_all/noc` and `3px/noc`. If every sample has `foreground`: `fl_bg` and `fl_fg`, and with both
    their `/noc`. A figure is NaN if it has no pixel, or the prediction is unknown at one.

    `epe_per_image` alone is not pooled: it is the mean of each image's EPE, as RAFT gives on KITTI.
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
        """
        guess, truth, side = _array(prediction), _array(flow), 1 + four_truths
        full = [length // side for length in truth.shape[1:]]
        # Half the size is more likely Spring's truth with `four_truths` forgotten.
        if is_coarser(guess.shape[1:], full) and [2 * n for n in guess.shape[1:]] != full:
            guess = enlarged_flow(torch.tensor(guess), full).numpy()
        given = {"valid": valid, "occluded": occluded, "foreground": foreground}
        masks = {name: _array(mask) != 0 for name, mask in given.items() if mask is not None}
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
        known = np.logical_and.reduce([*map(_known, truths)]) & masks.get("valid", True)
        guess = np.stack([part[known] for part in guess], dtype=np.float64)
        vectors = np.array([[part[known] for part in one] for one in truths], np.float64)
        error, lengths = _length(vectors - guess).min(0), _length(vectors)
        cell = np.digitize(lengths.mean(0), (10, 40))
        for name in ("occluded", "foreground"):
            cell = 2 * cell + (masks[name][known] if name in masks else 0)
        outliers = (is_outlier(error, lengths.max(0)), error > 1, error > 3)
        earned = _WAUC_EARNED[np.searchsorted(_WAUC_LIMITS, error)]
        measures = (None, error, *(100.0 * outlier for outlier in outliers), earned)
        sums = np.stack([np.bincount(cell, own, 12) for own in measures], 1, dtype=np.float64)
        sums[cell[~_known(guess)], 1:] = np.nan
        self._keep(id, occluded is not None, foreground is not None, sums)

    def compute(self) -> dict[str, float]:
        records = np.reshape(self._read()[1], (-1, 2 + np.prod(_SUMS)))
        occlusions, objects = (len(own) > 0 and own.all() for own in records.T[:2])
        sums = records[:, 2:].sum(0).reshape(_SUMS)
        visible = sums[:, 0]
        wanted = {"epe": sums, "fl_all": sums, "1px": sums, "3px": sums, "wauc": sums}
        regions = dict(zip(_SPEEDS, sums, strict=True))
        if occlusions:
            regions |= {"matched": visible, "unmatched": sums[:, 1]}
        wanted |= {f"{m}/{name}": own for m in ("epe", "1px") for name, own in regions.items()}
        if objects:
            wanted |= {"fl_bg": sums[:, :, 0], "fl_fg": sums[:, :, 1]}
        if occlusions:
            wanted |= {"fl_all/noc": visible, "3px/noc": visible}
        if occlusions and objects:
            wanted |= {"fl_bg/noc": visible[:, 0], "fl_fg/noc": visible[:, 1]}
        labelled = [own for own in records[:, 2:] if own[:: _SUMS[-1]].any()]
        per_image = ratio(sum(_mean("epe", own) for own in labelled), len(labelled))
        pooled = {key: _mean(key, own) for key, own in wanted.items()}
        return {"epe": pooled["epe"], "epe_per_image": float(per_image)} | pooled

    def table(self) -> list[list[str]]:
        rows = [[key, shown(figure, 3)] for key, figure in self.compute().items()]
        return [["figure", "value"], *rows]

    def _sample_figures(self, records: list[Array]) -> list[float]:
        """A prediction that is unknown somewhere ranks as infinitely wrong."""
        return [np.inf if np.isnan(own).any() else _mean("epe", own[2:]) for own in records]


def _mean(key: str, sums: Array) -> float:
    """The measure that `key` starts with, over all the cells of `sums`."""
    pixels, *totals = sums.reshape(-1, _SUMS[-1]).sum(0)
    total = next(own for name, own in zip(_MEASURES, totals, strict=True) if key.startswith(name))
    return float(ratio(total, pixels))


def _array(values: Tensor | Array) -> Array:
    if isinstance(values, Tensor):  # NumPy has no bfloat16
        values = (values.float() if values.dtype.itemsize == 2 else values).numpy(force=True)
    return np.asarray(values)


def _known(flow: Array) -> Any:
    return (np.abs(flow) <= np.float32(UNKNOWN_FLOW)).all(0)


def _length(vectors: Array) -> Any:
    return np.sqrt(np.square(vectors).sum(1))
