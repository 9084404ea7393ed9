"""Makes batches from keys: the work that runs on the workers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from densefeed.errors import Naming
from densefeed.loading.cache import Cache
from densefeed.loading.order import Key
from densefeed.loading.pipeline import Moment, Plan, Source
from densefeed.loading.rows import Memory, Rows
from densefeed.samples import Batch, Draws


@dataclass(frozen=True)
class BatchMaker:
    """Turns keys into rows, `views` adjacent rows for each, and the rows into a batch."""

    sources: Sequence[Source]
    cache: Cache
    seed: int = 0
    views: int = 1
    model: Callable[[], Any] | None = None  # finds the live model, for `finish`

    def rows(self, keys: Sequence[Key], memory: Memory) -> Rows:
        return Rows(len(keys) * self.views, memory)

    def fill(self, key: Key, rows: Rows, slot: int) -> list[Plan]:
        """Render the sample's views into the rows of the `slot`-th key."""
        source = self.sources[key.source]
        record = source.index[key.record]
        with naming(source.label(record.id), source.where):
            sample = source.pipeline.read(record, self.cache)
            if key.filler:
                sample = source.pipeline.unlabel(sample)
            if source.series:
                rows[slot].part = sample
                return []
            return self._render(key, sample, rows, slot)

    def _render(self, key: Key, sample: Any, rows: Rows, slot: int) -> list[Plan]:
        pipeline, plans = self.sources[key.source].pipeline, []
        for view in range(self.views):
            draws = None if key.epoch is None else Draws(self.seed, key.epoch, key.position, view)
            plans.append(pipeline.draw(sample, draws))
            pipeline.render(sample, plans[-1], rows[slot * self.views + view])
        return plans

    def collate(self, keys: Sequence[Key], rows: Rows) -> dict[str, Any]:
        """The batch as arrays, or for a series, what `finish` makes it from."""
        if self.sources[0].series:
            ids = [self.sources[k.source].index[k.record].id for k in keys]
            return {"id": ids, "keys": keys, "samples": rows.parts()[: len(keys)]}
        return self._join(keys, rows)

    def _join(self, keys: Sequence[Key], rows: Rows) -> dict[str, Any]:
        keys = [key for key in keys for _ in range(self.views)]
        records = [self.sources[key.source].index[key.record] for key in keys]
        return {
            # First, because Lightning takes the batch size from the first tensor that it finds.
            "position": np.array([key.position for key in keys], np.int64),
            "epoch": np.array([key.epoch or 0 for key in keys], np.int64),
            "id": [self.sources[k.source].label(r.id) for k, r in zip(keys, records, strict=True)],
            "is_filler": np.array([key.filler for key in keys]),
            "is_test": np.array([record.split == "test" for record in records]),
            **self.sources[0].pipeline.collate(rows),
        }

    def arrays(
        self, keys: Sequence[Key], memory: Memory, before: Callable[[Key], None] | None = None
    ) -> dict[str, Any]:
        """A whole batch, made on this thread. `before` is called ahead of each sample."""
        rows = self.rows(keys, memory)
        for slot, key in enumerate(keys):
            if before:
                before(key)
            self.fill(key, rows, slot)
        return self.collate(keys, rows)

    def alone(self, key: Key) -> tuple[list[Plan], Batch]:
        """One sample's plans, and a finished batch of that sample alone."""
        rows = self.rows([key], memory := Memory())
        plans = self.fill(key, rows, 0)
        batch = as_tensors(self.collate([key], rows), memory)
        return (
            self._finish_series(batch, memory, None) if self.sources[0].series else (plans, batch)
        )

    def finish(
        self, batch: Batch, memory: Memory | None = None, kept: dict[str, Any] | None = None
    ) -> Batch:
        """The work that must wait for the caller's thread. `kept` lasts for one pass."""
        if not self.sources[0].series:
            return batch
        return self._finish_series(batch, memory or Memory(), kept)[1]

    def _finish_series(
        self, unfinished: Batch, memory: Memory, kept: dict[str, Any] | None
    ) -> tuple[list[Plan], Batch]:
        keys, moment = unfinished["keys"], Moment(self.seed, self.model and self.model(), kept)
        samples = self.sources[0].pipeline.finish(keys, unfinished["samples"], moment)
        rows, plans = self.rows(keys, memory), []
        for slot, (key, sample) in enumerate(zip(keys, samples, strict=True)):
            with naming(self.sources[key.source].label(unfinished["id"][slot])):
                plans += self._render(key, sample, rows, slot)
        steps = np.repeat(np.array([key.step for key in keys], np.int64), self.views)
        return plans, as_tensors(self._join(keys, rows) | {"step": steps}, memory)


def as_tensors(arrays: dict[str, Any], memory: Memory) -> Batch:
    def convert(value: Any) -> Any:
        if isinstance(value, dict):
            return as_tensors(value, memory)
        return memory.tensor(value) if isinstance(value, np.ndarray) else value

    return {key: convert(value) for key, value in arrays.items()}


def naming(sample_id: str, where: str = "dataset") -> Naming:
    """Put the sample's id into any error that is raised while it is being made."""
    return Naming(where, sample_id)
