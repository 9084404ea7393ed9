"""The sampler: which sample is at each position of an epoch, and which rank takes it."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from densefeed.samples import Array

_BATCHES_AT_ONCE = 16


class Key(NamedTuple):
    """One sample to make: a record of a source, at a position in an epoch."""

    source: int
    record: int
    position: int
    epoch: int | None = None  # None outside training, where nothing is random
    filler: bool = False
    step: int = 0
    wanted: tuple[int, int] | None = None  # a class, and a pixel count that the crop should exceed


Chooser: TypeAlias = Callable[[np.random.Generator, int], Array]
"""A weighted sampler. Given a generator and N, it returns int64 [N,3]: each sample's record number,
then the two values of its key's `wanted`. If it has a length, that is the length of a pass."""


class LabelledPattern(NamedTuple):
    """Of every `period` positions, the first `labelled` go to the sources that are `marked`."""

    labelled: int
    period: int
    marked: Sequence[bool]


@dataclass(frozen=True)
class Rollout:
    """Each record gives `length` samples that depend on the model, as light curtains do.

    If it is `contiguous`, a record's samples follow each other in the order.
    """

    length: int = 1
    contiguous: bool = False

    def __repr__(self) -> str:
        """Checkpoints store this text, so it must not change."""
        return f"Series(length={self.length}, contiguous={self.contiguous})"


@dataclass(frozen=True)
class Shard:
    """This rank's slice of each global batch."""

    global_batch: int
    rank: int = 0
    world_size: int = 1

    @property
    def batch_size(self) -> int:
        return self.global_batch // self.world_size


def pass_counts(
    sizes: Sequence[int], repeats: Sequence[int], weights: Sequence[float | None]
) -> list[int]:
    """How many samples each source gives to one training pass."""
    if all(weight is None for weight in weights):
        return [size * repeat for size, repeat in zip(sizes, repeats, strict=True)]
    shares = np.array(weights, float) / np.sum(weights)  # type: ignore[arg-type]
    # A pass has at least 1,000 samples, because rounding would distort the shares in a short one.
    length = max(sum(sizes), 1) * math.ceil(1000 / max(sum(sizes), 1))
    return [max(1, round(share * length)) for share in shares]


class TrainingOrder:
    """An endless stream of shuffled passes, cut into epochs.

    A pass holds `counts[i]` samples of source i. A source that has a weighted sampler in `choosers`
    draws them with it. Any other source goes through a permutation of its samples, and is shuffled
    again only when that is used up, so that no sample is favoured. With a `pattern`, the counts
    must fill whole periods.
    """

    def __init__(
        self,
        sizes: Sequence[int],
        counts: Sequence[int],
        seed: int,
        shard: Shard,
        steps_per_epoch: int | None = None,
        rollout: Rollout | None = None,
        pattern: LabelledPattern | None = None,
        choosers: Sequence[Chooser | None] = (),
    ) -> None:
        self._pattern, self._choosers = pattern, dict(enumerate(choosers))
        # A contiguous rollout is shuffled as one unit. Otherwise each of its samples is a unit.
        rollout = rollout or Rollout()
        self._unit_length = rollout.length if rollout.contiguous else 1
        self._units = rollout.length // self._unit_length
        self._sizes, self._counts = ([n * self._units for n in ns] for ns in (sizes, counts))
        self._seed, self.shard = seed, shard
        self._continuous = steps_per_epoch is not None
        self.pass_length = sum(counts) * rollout.length
        self.steps = steps_per_epoch or max(1, self.pass_length // shard.global_batch)
        self.epoch_length = self.steps * shard.global_batch
        self._latest: tuple[int, Array] | None = None

    def key(self, epoch: int, position: int) -> Key:
        return self._keys(epoch, position, 1)[0]

    def batches(self, epoch: int, consumed: int = 0) -> Iterator[list[Key]]:
        size, offset = self.shard.batch_size, self.shard.rank * self.shard.batch_size
        firsts = range(consumed + offset, self.epoch_length + offset, self.shard.global_batch)
        # A training step evicts this code from the CPU's caches, so it is faster to make the keys
        # of several batches at once.
        for number in range(0, len(firsts), _BATCHES_AT_ONCE):
            burst = firsts[number : number + _BATCHES_AT_ONCE]
            yield from [self._keys(epoch, first, size) for first in burst]

    def _keys(self, epoch: int, first: int, count: int) -> list[Key]:
        keys, length = [], self._unit_length
        for position in range(first, first + count):
            if self._continuous:
                number, offset = divmod(epoch * self.epoch_length + position, self.pass_length)
            else:
                number, offset = epoch, position % self.pass_length
            latest = self._latest
            if latest is None or latest[0] != number:
                latest = self._latest = (number, self._shuffled_pass(number))
            source, chosen, label, pixels = latest[1][offset // length].tolist()
            record, unit = divmod(chosen, self._units)
            step = unit + offset % length
            wanted = (label, pixels) if label >= 0 else None
            keys.append(Key(source, record, position, epoch, False, step, wanted))
        return keys

    def _shuffled_pass(self, number: int) -> Array:
        """int64 [N,4]: each unit's source, its number there, and the two values of `wanted`."""
        table, start = np.full((sum(self._counts), 4), -1, np.int64), 0
        for source, (size, count) in enumerate(zip(self._sizes, self._counts, strict=True)):
            rows = table[start : start + count]
            rows[:, 0] = source
            start += count
            if chooser := self._choosers.get(source):
                drawn = chooser(self._generator(2, source, number), count // self._units)
                rows[:, 1:] = drawn.repeat(self._units, 0)
                rows[:, 1] = rows[:, 1] * self._units + np.arange(count) % self._units
            elif count:
                first, used = divmod(number * count, size)
                shuffles = range(first, first + math.ceil((used + count) / size))
                units = [self._generator(1, source, n).permutation(size) for n in shuffles]
                rows[:, 1] = np.concatenate(units)[used : used + count]
        order = self._generator(0, 0, number).permutation(len(table))
        if pattern := self._pattern:
            slots = np.arange(len(order)) % pattern.period < pattern.labelled
            labelled = np.array(pattern.marked)[table[order, 0]]
            order[slots], order[~slots] = order[labelled], order[~labelled]
        return table.take(order, 0)

    def _generator(self, *stream: int) -> np.random.Generator:
        numbers = [*stream, self._seed]
        if max(numbers) < 1 << 32:  # This gives the same generator as the list, in half the time.
            return np.random.default_rng(np.array(numbers, np.uint32))
        return np.random.default_rng(numbers)


def evaluation_batches(size: int, shard: Shard, epoch: int | None = None) -> Iterator[list[Key]]:
    """Each sample once, in order. Fillers even out the ranks' slices of the last batch."""
    for start in range(0, size, shard.global_batch):
        rows = min(shard.batch_size, math.ceil((size - start) / shard.world_size))
        positions = range(start + shard.rank * rows, start + (shard.rank + 1) * rows)
        yield [Key(0, min(p, size - 1), p, epoch, filler=p >= size) for p in positions]


def rollout_batches(size: int, rollout: Rollout, shard: Shard) -> Iterator[list[Key]]:
    """Every sample of the rollouts of `size` records, once.

    A contiguous rollout goes record by record, and a record's samples stay on one rank so that
    they can share their work. Otherwise all records' first samples come first, and so on.
    """
    if not rollout.contiguous:
        for keys in evaluation_batches(size * rollout.length, shard):
            yield [k._replace(record=k.record % size, step=k.record // size) for k in keys]
        return
    records = range(shard.rank, size + -size % shard.world_size, shard.world_size)
    items = (
        Key(0, min(r, size - 1), r * rollout.length + step, filler=r >= size, step=step)
        for r in records
        for step in range(rollout.length)
    )
    while keys := list(itertools.islice(items, shard.batch_size)):
        yield keys
