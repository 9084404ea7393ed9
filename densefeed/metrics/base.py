"""The base class of the benchmark scores, and helpers for their figures."""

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

_LENGTHS = struct.Struct("<qq")  # An entry starts with the lengths of its id and of its numbers.
_CHUNK_BYTES = 1 << 18


class Scores(Metric):
    """A benchmark's figures. `update(id, prediction, **truth)` takes one sample.

    A subclass's `update` stores a few numbers for the sample with `keep`, and its `compute` gets
    them back with `kept`. They come sorted by id, so the figures do not depend on the number of
    ranks or on the order of the updates. `compute`, `table` and `worst` gather the samples of all
    ranks, so every rank must call them.

    Attributes:
        headline: The name of the figure that a run reports by default.
        sample_figure: The name of the figure that `sample_figures` returns.
        worst_is_lowest: Whether a low `sample_figure` is bad.
    """

    full_state_update = False
    headline: str
    sample_figure: ClassVar[str] = ""
    worst_is_lowest: ClassVar[bool] = False
    entries: list[Tensor]

    def __init__(self, **metric_options: Any) -> None:
        super().__init__(**metric_options)
        # Bytes can hold the id too, and a Trainer's 16-bit precision does not convert them.
        self.add_state("entries", [], dist_reduce_fx="cat")

    def compute(self) -> dict[str, float]:
        raise NotImplementedError

    def table(self) -> list[list[str]]:
        """The benchmark's usual table as text, with its header as the first row."""
        rows = [[name, formatted(figure, 3)] for name, figure in self.compute().items()]
        return [["figure", "value"], *rows]

    def worst(self, count: int | None = 10) -> list[tuple[str, float]]:
        """Ids with their `sample_figure`, worst first. Unlabelled samples are left out."""
        with self._pooled():
            ids, entries = self.kept()
        figures = zip(ids, map(float, self.sample_figures(entries)), strict=True)
        known = [(id, figure) for id, figure in figures if not math.isnan(figure)]
        return sorted(known, key=lambda pair: pair[1], reverse=not self.worst_is_lowest)[:count]

    def sync(self, *args: Any, **kwargs: Any) -> None:
        if not len(self.entries):  # otherwise torchmetrics gathers floats from this rank
            self.entries.append(torch.empty(0, dtype=torch.uint8, device=self.device))
        super().sync(*args, **kwargs)

    def sample_figures(self, entries: list[Array]) -> Sequence[float] | Array:
        """The `sample_figure` for each entry of `kept`. `worst` skips a sample with NaN."""
        return [math.nan] * len(entries)

    def _pooled(self) -> AbstractContextManager[Any]:
        return self.sync_context(self.dist_sync_fn, should_sync=self.sync_on_compute)

    def keep(self, id: str, *parts: Any) -> None:
        """Store the numbers and arrays in `parts` as this sample's entry: a flat float64 array."""
        name = id.encode(errors="surrogatepass")
        numbers = np.concatenate(parts, axis=None, dtype=np.float64).tobytes()
        data = bytearray(_LENGTHS.pack(len(name), len(numbers)) + name + numbers)
        extend(self.entries, torch.frombuffer(data, dtype=torch.uint8).to(self.device))

    def kept(self) -> tuple[list[str], list[Array]]:
        """The ids of the samples in sorted order, and the entry that `keep` stored for each."""
        data = dim_zero_cat(self.entries).cpu().numpy().tobytes() if len(self.entries) else b""
        found, end = [], 0
        while end < len(data):
            id_bytes, number_bytes = _LENGTHS.unpack_from(data, end)
            start = end + _LENGTHS.size
            end = start + id_bytes + number_bytes
            found.append((data[start : start + id_bytes], data[start + id_bytes : end]))
        found.sort()
        ids = [name.decode(errors="surrogatepass") for name, _ in found]
        return ids, [np.frombuffer(numbers) for _, numbers in found]


def extend(chunks: list[Tensor], values: Tensor) -> None:
    """Add flat `values` to a metric's list state, which is kept in a few large tensors.

    One small tensor per sample would fragment the memory that the sample's large arrays have just
    freed, and the process would grow by megabytes with every sample.
    """
    if chunks and chunks[-1].nbytes < _CHUNK_BYTES:
        values = torch.cat([chunks.pop(), values])
    chunks.append(values)


def known_mean(figures: Array) -> float:
    """The mean of the figures that are not NaN, or NaN if there are none."""
    return float(ratio(np.nansum(figures), np.isfinite(figures).sum()))


def by_class(figure: str, names: Sequence[str], values: Array) -> dict[str, float]:
    """Each class's value under the name `<figure>/<class>`."""
    return {f"{figure}/{name}": float(value) for name, value in zip(names, values, strict=True)}


def ratio(part: Any, whole: Any) -> Any:
    """`part / whole`, which is NaN with no warning where both are 0."""
    with np.errstate(invalid="ignore"):
        return np.divide(part, whole)


def formatted(figure: float, decimals: int = 2) -> str:
    return "-" if math.isnan(figure) else f"{figure:.{decimals}f}"


def as_array(values: Tensor | Array) -> Array:
    if isinstance(values, Tensor):  # NumPy has no bfloat16
        values = (values.float() if values.dtype.itemsize == 2 else values).numpy(force=True)
    return np.asarray(values)


def as_float64(values: Any) -> Array:
    """A tensor on any device, an array or a list as a contiguous float64 array."""
    return np.asarray(torch.as_tensor(values).detach().cpu().double().contiguous())
