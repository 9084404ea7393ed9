"""What the benchmarks' scores have in common."""

import math
import struct
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from densefeed.samples import Array

_LENGTHS = struct.Struct("<qq")
_CHUNK_BYTES = 1 << 18


class Scores(Metric):
    """A benchmark's figures. `update(id, prediction, truth)` takes one sample.

    Each sample leaves a record, and the records of all ranks are read in the order of their ids.
    So no bit of a figure depends on the ranks, or on the order of the updates. `compute`, `table`
    and `worst` each pool the ranks, so all ranks must call them.

    Attributes:
        headline: The name of the figure that a run reports by default.
        sample_figure: The name of the figure by which `worst` ranks the samples.
    """

    full_state_update = False
    headline: str
    sample_figure: ClassVar[str]
    _worst_is_lowest: ClassVar[bool] = False
    records: list[Tensor]

    def __init__(self, **metric_options: Any) -> None:
        super().__init__(**metric_options)
        # Bytes, which hold the id too, and which a Trainer's 16-bit precision leaves alone.
        self.add_state("records", [], dist_reduce_fx="cat")

    def compute(self) -> dict[str, float]:
        raise NotImplementedError

    def table(self) -> list[list[str]]:
        """The benchmark's usual table as text, with its header as the first row."""
        raise NotImplementedError

    def worst(self, count: int | None = 10) -> list[tuple[str, float]]:
        """Ids with their `sample_figure`, the worst first. A sample with no labels has none."""
        with self._pooled():
            ids, records = self._read()
        figures = zip(ids, map(float, self._sample_figures(records)), strict=True)
        known = [(id, figure) for id, figure in figures if not math.isnan(figure)]
        return sorted(known, key=lambda pair: pair[1], reverse=not self._worst_is_lowest)[:count]

    def sync(self, *args: Any, **kwargs: Any) -> None:
        if not len(self.records):  # torchmetrics would have this rank gather floats
            self.records.append(torch.empty(0, dtype=torch.uint8, device=self.device))
        super().sync(*args, **kwargs)

    def _sample_figures(self, records: list[Array]) -> Sequence[float] | Array:
        raise NotImplementedError

    def _pooled(self) -> AbstractContextManager[Any]:
        return self.sync_context(self.dist_sync_fn, should_sync=self.sync_on_compute)

    def _keep(self, id: str, *parts: Any) -> None:
        """Record the numbers in `parts`, as one flat float64 array."""
        name = id.encode(errors="surrogatepass")
        numbers = np.concatenate(parts, axis=None, dtype=np.float64).tobytes()
        data = bytearray(_LENGTHS.pack(len(name), len(numbers)) + name + numbers)
        extend(self.records, torch.frombuffer(data, dtype=torch.uint8).to(self.device))

    def _read(self) -> tuple[list[str], list[Array]]:
        data = dim_zero_cat(self.records).cpu().numpy().tobytes() if len(self.records) else b""
        found, end = [], 0
        while end < len(data):
            name, numbers = _LENGTHS.unpack_from(data, end)
            start = end + _LENGTHS.size
            end = start + name + numbers
            found.append((data[start : start + name], data[start + name : end]))
        found.sort()
        ids = [name.decode(errors="surrogatepass") for name, _ in found]
        return ids, [np.frombuffer(numbers) for _, numbers in found]


def extend(chunks: list[Tensor], values: Tensor) -> None:
    """Add flat `values` to a metric's list state, in few and large tensors.

    A small tensor for each sample would split the blocks that the sample's large arrays have just
    freed. The allocator could not reuse those, and the process would grow by megabytes a sample.
    """
    if chunks and chunks[-1].nbytes < _CHUNK_BYTES:
        values = torch.cat([chunks.pop(), values])
    chunks.append(values)


def known_mean(figures: Array) -> float:
    """The mean of the figures that are not NaN, or NaN if there are none."""
    return float(ratio(np.nansum(figures), np.isfinite(figures).sum()))


def ratio(part: Any, whole: Any) -> Any:
    """NaN where both are 0."""
    with np.errstate(invalid="ignore"):
        return np.divide(part, whole)


def shown(figure: float, decimals: int = 2) -> str:
    return "-" if math.isnan(figure) else f"{figure:.{decimals}f}"
