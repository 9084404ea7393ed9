"""A peer's recipe in a `DataLoader`, at its best settings."""

from collections.abc import Callable, Sequence
from typing import Any

import cv2
from torch.utils.data import DataLoader, Dataset, RandomSampler

from benchmarks.race import WORKERS


class _Samples(Dataset[Any]):
    def __init__(self, items: Sequence[Any], make: Callable[[Any], Any]) -> None:
        self._items, self._make = items, make

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: int) -> Any:
        return self._make(self._items[index])


def torch_loader(
    items: Sequence[Any], make: Callable[[Any], Any], batch_size: int, collate: Any = None
) -> DataLoader[Any]:
    """One endless epoch, so that the peer never pays for restarting its workers."""
    samples = _Samples(items, make)
    return DataLoader(
        samples,
        batch_size,
        sampler=RandomSampler(samples, num_samples=10**7),
        collate_fn=collate,
        num_workers=WORKERS,
        worker_init_fn=lambda _: cv2.setNumThreads(0),
        multiprocessing_context="fork",
    )
