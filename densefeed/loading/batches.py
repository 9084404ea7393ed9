"""Makes batches from keys: the work that runs on the workers."""

import functools
import itertools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from densefeed.errors import Naming
from densefeed.loading.cache import Cache, StoringCache
from densefeed.loading.order import Key
from densefeed.loading.pipeline import FinishContext, Source
from densefeed.loading.rows import Memory, Rows
from densefeed.samples import Batch, Draws, Record

_SECONDS_OF_READING_PER_GROUP = 0.002
_LARGEST_GROUP = 16


@dataclass(frozen=True)
class BatchMaker:
    """Makes a batch from the sampler's keys. Each key fills `views` adjacent rows of the batch."""

    sources: Sequence[Source]
    cache: Cache
    seed: int = 0
    views: int = 1
    model: Callable[[], Any] | None = None  # finds the live model, for `finish`
    marks_labelled: bool = False  # whether batches have `is_labelled`

    @property
    def remote(self) -> bool:
        return any(source.index.store.remote for source in self.sources)

    def refresh(self) -> None:
        """Call it before a pass, so that the cache notices files that have changed."""
        if isinstance(self.cache, StoringCache):
            for store in {id(s.index.store): s.index.store for s in self.sources}.values():
                store.refresh()

    def read(self, key: Key) -> Any:
        return self._read(key)[1]

    def _read(self, key: Key) -> tuple[Record, Any]:
        """The sample's record, and the sample. A filler's labels are marked as unknown."""
        source = self.sources[key.source]
        with source.naming((record := source.index[key.record]).id):
            sample = source.read(record, self.cache)
            return record, source.pipeline.unlabel(sample) if key.filler else sample

    def fill(self, key: Key, rows: Rows, slot: int, sample: Any = None) -> list[Any]:
        """Render the views of the batch's `slot`-th sample. It reads `sample` if that is None."""
        source = self.sources[key.source]
        if sample is None:
            record, sample = self._read(key)
        else:
            record = source.index[key.record]
        if source.rollout:
            rows[slot].part = sample
            return []
        plans = self._draw(key, record, sample)
        self._render(key, record, plans, rows, slot)
        return plans

    def _draw(self, key: Key, record: Record, sample: Any) -> list[Any]:
        """A plan for each view."""
        source = self.sources[key.source]
        with source.naming(record.id):
            return [source.pipeline.draw(sample, each) for each in self._draws(key, record)]

    def _draws(self, key: Key, record: Record) -> list[Draws | None]:
        """The random numbers of each view."""
        if key.epoch is None:
            return [None] * self.views
        source = self.sources[key.source]
        views: list[Draws | None] = []
        for view in range(self.views):
            draws = Draws(self.seed, key.epoch, key.position, view)
            draws.sample_id, draws.wanted = source.label(record.id), key.wanted
            draws.partner = functools.partial(self._partner, source)
            views.append(draws)
        return views

    def _draw_together(self, group: Sequence[tuple[Key, Record, Any]]) -> list[list[Any]]:
        """What `_draw` gives for each of several samples of one source."""
        source = self.sources[group[0][0].source]
        samples = [sample for _, _, sample in group for _ in range(self.views)]
        draws = [each for key, record, _ in group for each in self._draws(key, record)]
        try:
            with Naming(source.where):
                plans = source.pipeline.draw_together(samples, draws)
        except Exception:
            for each in group:  # Drawing each sample alone raises an error that names it.
                self._draw(*each)
            raise
        return [plans[start : start + self.views] for start in range(0, len(plans), self.views)]

    def _render(self, key: Key, record: Record, plans: list[Any], rows: Rows, slot: int) -> None:
        source = self.sources[key.source]
        with source.naming(record.id):
            for view, plan in enumerate(plans):
                row = rows[slot * self.views + view]
                row.record = record
                source.pipeline.render(plan, row)

    def _partner(self, source: Source, asker: Draws, rng: np.random.Generator) -> Any:
        """The plan of a random other sample, for a step that mixes two samples."""
        count = len(source.index)
        record = source.index[number := int(rng.integers(count))]
        if count > 1 and source.label(record.id) == asker.sample_id:
            record = source.index[(number + int(rng.integers(1, count))) % count]
        draws = asker.for_partner(source.label(record.id), rng)
        with source.naming(record.id):
            return source.pipeline.draw(source.read(record, self.cache), draws)

    def collate(self, keys: Sequence[Key], rows: Rows) -> dict[str, Any]:
        """The batch as arrays. For a rollout, it is the samples that `finish` needs."""
        if self.sources[0].rollout:
            ids = [self.sources[k.source].index[k.record].id for k in keys]
            return {"id": ids, "keys": keys, "samples": rows.parts()[: len(keys)]}
        return self._join(keys, rows)

    def _join(self, keys: Sequence[Key], rows: Rows) -> dict[str, Any]:
        keys = [key for key in keys for _ in range(self.views)]
        records = [rows[number].record for number in range(len(keys))]
        labelled = [self.sources[key.source].labelled for key in keys]
        return {
            # First, because Lightning takes the batch size from the first tensor that it finds.
            "position": np.array([key.position for key in keys], np.int64),
            "epoch": np.array([key.epoch or 0 for key in keys], np.int64),
            "id": [self.sources[k.source].label(r.id) for k, r in zip(keys, records, strict=True)],
            "is_filler": np.array([key.filler for key in keys]),
            "is_test": np.array([record.split == "test" for record in records]),
            **({"is_labelled": np.array(labelled)} if self.marks_labelled else {}),
            **self.sources[0].pipeline.collate(rows),
        }

    def arrays(
        self,
        keys: Sequence[Key],
        memory: Memory,
        before: Callable[[Key], None] | None = None,
        samples: Sequence[Any] | None = None,
    ) -> dict[str, Any]:
        """A whole batch, made on this thread. `before` is called ahead of each sample."""
        rows = Rows(len(keys) * self.views, memory)
        for slot, key in enumerate(keys):
            if before:
                before(key)
            self.fill(key, rows, slot, samples and samples[slot])
        return self.collate(keys, rows)

    def arrays_in_groups(self, keys: Sequence[Key], memory: Memory) -> dict[str, Any]:
        """The same batch as `arrays` gives, but several samples are drawn before any is rendered.

        Rendering evicts the interpreter from the CPU's caches, so it is faster to run the Python
        code of several samples together. A group ends once reading it has taken a while, so that
        its pixels are still in those caches when it is rendered. Use this method only for sources
        that run no user code.
        """
        if self.sources[0].rollout:
            return self.arrays(keys, memory)
        rows, slot = Rows(len(keys) * self.views, memory), 0
        while slot < len(keys):
            deadline = time.perf_counter() + _SECONDS_OF_READING_PER_GROUP
            group = []
            for key in keys[slot : slot + _LARGEST_GROUP]:
                group.append((key, *self._read(key)))
                if time.perf_counter() > deadline:
                    break
            drawn = []
            for _, alike in itertools.groupby(group, lambda each: each[0].source):
                drawn += self._draw_together(list(alike))
            for (key, record, _), plans in zip(group, drawn, strict=True):
                self._render(key, record, plans, rows, slot)
                slot += 1
        return self.collate(keys, rows)

    def alone(self, key: Key) -> tuple[list[Any], Batch]:
        """One sample's plans, and a finished batch of that sample alone."""
        rows = Rows(self.views, memory := Memory())
        plans = self.fill(key, rows, 0)
        batch = as_tensors(self.collate([key], rows), memory)
        if self.sources[0].rollout:
            return self._finish_rollout(batch, memory, None)
        return plans, batch

    def finish(
        self, batch: Batch, memory: Memory | None = None, kept: dict[str, Any] | None = None
    ) -> Batch:
        """Run the stages that need the model, on this thread.

        The pipeline may store state in `kept`, which all the batches of one pass share.
        """
        if not self.sources[0].rollout:
            return batch
        return self._finish_rollout(batch, memory or Memory(), kept)[1]

    def _finish_rollout(
        self, unfinished: Batch, memory: Memory, kept: dict[str, Any] | None
    ) -> tuple[list[Any], Batch]:
        keys = unfinished["keys"]
        context = FinishContext(self.seed, self.model and self.model(), kept)
        samples = self.sources[0].pipeline.finish(keys, unfinished["samples"], context)
        rows, plans = Rows(len(keys) * self.views, memory), []
        for slot, (key, sample) in enumerate(zip(keys, samples, strict=True)):
            record = self.sources[key.source].index[key.record]
            drawn = self._draw(key, record, sample)
            self._render(key, record, drawn, rows, slot)
            plans += drawn
        steps = np.repeat(np.array([key.step for key in keys], np.int64), self.views)
        return plans, as_tensors(self._join(keys, rows) | {"step": steps}, memory)


def as_tensors(arrays: dict[str, Any], memory: Memory) -> Batch:
    batch = dict(arrays)
    for key, value in arrays.items():
        if isinstance(value, np.ndarray):
            batch[key] = memory.tensor(value)
        elif isinstance(value, dict):
            batch[key] = as_tensors(value, memory)
    return batch
