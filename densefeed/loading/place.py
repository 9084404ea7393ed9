"""How far training has come through the data, and who may move that."""

import dataclasses
import weakref
from dataclasses import dataclass
from typing import Any

from densefeed.loading.consumer import Consumer


@dataclass
class Progress:
    """The epoch, and the samples that all ranks together have been handed from it.

    Attributes:
        resuming: Whether the next iterator carries on from here, as after a restore.
    """

    epoch: int = 0
    consumed: int = 0
    resuming: bool = False

    def next_start(self, epoch_length: int) -> "Progress":
        """Where a new iterator starts."""
        if self.consumed and not (self.resuming and self.consumed < epoch_length):
            return Progress(self.epoch + 1)
        return Progress(self.epoch, self.consumed)


class Place:
    """The `progress` that all of a DataModule's training loaders share.

    Every iterator moves it, but for one that a hook makes in the Trainer that we feed. A hook may
    run before that Trainer first asks for our loader; what it moved is then taken back.
    """

    def __init__(self) -> None:
        self.seed: int | None = None  # the seed that training began with
        self.progress, self.restored = Progress(), False
        self._fed: weakref.WeakSet[Any] = weakref.WeakSet()
        self._before_peeks: weakref.WeakKeyDictionary[Any, Progress] = weakref.WeakKeyDictionary()
        self._moved_by: weakref.ref[Any] | None = None

    def feed(self, trainer: Any) -> None:
        """Note that `trainer` takes its batches from here."""
        self.progress = self._before_peeks.pop(trainer, self.progress)
        self._fed.add(trainer)

    def begin(self, consumer: Consumer, epoch_length: int) -> Progress:
        """The progress for a new iterator to count its batches in."""
        if consumer.peeking:
            if consumer.trainer in self._fed:
                return Progress(self.progress.epoch)
            self._before_peeks.setdefault(consumer.trainer, dataclasses.replace(self.progress))
        self._moved_by = weakref.ref(consumer.trainer) if consumer.fetching else None
        self.progress = self.progress.next_start(epoch_length)
        return self.progress

    def upcoming(self, consumer: Consumer, epoch_length: int) -> Progress:
        """Where the consumer's next batch comes from."""
        if self._moved_by and self._moved_by() is consumer.trainer:
            goes_on = not consumer.epoch_ended
        else:  # a Trainer that has yet to take a batch will make an iterator of its own
            goes_on = not (consumer.running and consumer.trainer in self._fed)
        resuming = goes_on or self.progress.resuming
        return dataclasses.replace(self.progress, resuming=resuming).next_start(epoch_length)

    def restore(self, progress: Progress) -> None:
        vars(self.progress).update(vars(progress))  # in place, as a live iterator counts in it
        self._before_peeks.clear()
        self.restored = True

    def __getstate__(self) -> tuple[Progress, bool, int | None]:
        return self.progress, self.restored, self.seed

    def __setstate__(self, state: tuple[Progress, bool, int | None]) -> None:
        Place.__init__(self)
        self.progress, self.restored, self.seed = state
