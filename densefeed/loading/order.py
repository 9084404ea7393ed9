"""Which sample stands at which position, and which rank takes it."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from densefeed.samples import Array


class Key(NamedTuple):
    """One sample to make: a record of a source, at a place in an epoch."""

    source: int
    record: int
    position: int
    epoch: int | None = None  # None outside training, where nothing is random
    filler: bool = False
    step: int = 0
    wanted: tuple[int, int] | None = None  # a class, and the pixels of it that a crop should exceed


Chooser: TypeAlias = Callable[[np.random.Generator, int], Array]
"""Draws so many samples: int64 [N,3], each a record and then its key's `wanted`. One that has a
length makes a pass that long."""


class Rhythm(NamedTuple):
    """The first `labelled` of every `period` positions go to the sources `marked` as labelled."""

    labelled: int
    period: int
    marked: Sequence[bool]


@dataclass(frozen=True)
class Series:
    """Each record gives `length` items, its steps. They follow each other if `contiguous`."""

    length: int = 1
    contiguous: bool = False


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
    # Small sets make a longer pass, or rounding would bend the shares.
    length = max(sum(sizes), 1) * math.ceil(1000 / max(sum(sizes), 1))
    return [max(1, round(share * length)) for share in shares]


class TrainingOrder:
    """An endless stream of shuffled passes, cut into epochs.

    A pass holds `counts[i]` samples of source i. Each source deals from its own shuffled deck,
    and reshuffles only when the deck is used up, so no sample is favoured; or else its chooser
    draws them. With a `rhythm`, the counts must fill whole periods.
    """

    def __init__(
        self,
        sizes: Sequence[int],
        counts: Sequence[int],
        seed: int,
        shard: Shard,
        steps_per_epoch: int | None = None,
        series: Series | None = None,
        rhythm: Rhythm | None = None,
        choosers: Sequence[Chooser | None] = (),
    ) -> None:
        self._rhythm, self._choosers = rhythm, dict(enumerate(choosers))
        # A record's steps are one card of the deck if they stay together, and else one card each.
        series = series or Series()
        self._run = series.length if series.contiguous else 1
        self._cards = series.length // self._run
        self._sizes, self._counts = ([n * self._cards for n in ns] for ns in (sizes, counts))
        self._seed, self.shard = seed, shard
        self._continuous = steps_per_epoch is not None
        self.pass_length = sum(counts) * series.length
        self.steps = steps_per_epoch or max(1, self.pass_length // shard.global_batch)
        self.epoch_length = self.steps * shard.global_batch
        self._latest: tuple[int, Array, Array] | None = None

    def key(self, epoch: int, position: int) -> Key:
        if self._continuous:
            number, offset = divmod(epoch * self.epoch_length + position, self.pass_length)
        else:
            number, offset = epoch, position % self.pass_length
        latest = self._latest
        if latest is None or latest[0] != number:
            latest = self._latest = (number, *self._shuffled_pass(number))
        place, step = divmod(offset, self._run)
        dealt, label, pixels = latest[2][place].tolist()
        record, card = divmod(dealt, self._cards)
        wanted = (label, pixels) if label >= 0 else None
        return Key(int(latest[1][place]), record, position, epoch, step=step + card, wanted=wanted)

    def batches(self, epoch: int, consumed: int = 0) -> Iterator[list[Key]]:
        size = self.shard.batch_size
        for start in range(consumed, self.epoch_length, self.shard.global_batch):
            first = start + self.shard.rank * size
            yield [self.key(epoch, position) for position in range(first, first + size)]

    def _shuffled_pass(self, number: int) -> tuple[Array, Array]:
        records = []
        for source, (size, count) in enumerate(zip(self._sizes, self._counts, strict=True)):
            if chooser := self._choosers.get(source):
                rng = np.random.default_rng([2, source, number, self._seed])
                drawn = chooser(rng, count // self._cards).repeat(self._cards, 0)
                drawn[:, 0] = drawn[:, 0] * self._cards + np.arange(count) % self._cards
                records.append(drawn)
            elif count:
                first_deck, dealt = divmod(number * count, size)
                decks = range(first_deck, first_deck + math.ceil((dealt + count) / size))
                cards = np.concatenate([self._permutation(size, 1, source, d) for d in decks])
                unwanted = np.full((count, 2), -1)
                records.append(np.column_stack([cards[dealt : dealt + count], unwanted]))
        order = self._permutation(sum(self._counts), 0, 0, number)
        sources = np.repeat(np.arange(len(self._sizes)), self._counts)
        if rhythm := self._rhythm:
            slots = np.arange(len(order)) % rhythm.period < rhythm.labelled
            labelled = np.array(rhythm.marked)[sources[order]]
            order[slots], order[~slots] = order[labelled], order[~labelled]
        return sources[order], np.concatenate(records)[order]

    def _permutation(self, length: int, *stream: int) -> Array:
        return np.random.default_rng([*stream, self._seed]).permutation(length)


def evaluation_batches(size: int, shard: Shard, epoch: int | None = None) -> Iterator[list[Key]]:
    """Each sample once, in order. Fillers even out the ranks' slices of the last batch."""
    for start in range(0, size, shard.global_batch):
        rows = min(shard.batch_size, math.ceil((size - start) / shard.world_size))
        positions = range(start + shard.rank * rows, start + (shard.rank + 1) * rows)
        yield [Key(0, min(p, size - 1), p, epoch, filler=p >= size) for p in positions]


def series_batches(size: int, series: Series, shard: Shard) -> Iterator[list[Key]]:
    """Each step of `size` records once: step by step, or if contiguous, record by record.

    In the second case a record's steps stay on one rank, so that they can share their work.
    """
    if not series.contiguous:
        for keys in evaluation_batches(size * series.length, shard):
            yield [k._replace(record=k.record % size, step=k.record // size) for k in keys]
        return
    records = range(shard.rank, size + -size % shard.world_size, shard.world_size)
    items = (
        Key(0, min(r, size - 1), r * series.length + step, filler=r >= size, step=step)
        for r in records
        for step in range(series.length)
    )
    while keys := list(itertools.islice(items, shard.batch_size)):
        yield keys
