"""How far training has come through the data."""

import dataclasses
import weakref
from dataclasses import dataclass
from typing import Any

from densefeed.loading.loop_state import LoopState


@dataclass
class Progress:
    """The epoch, and how many of its samples all ranks together have received.

    Attributes:
        resuming: Whether the next iterator carries on from here, as after a restore.
    """

    epoch: int = 0
    consumed: int = 0
    resuming: bool = False

    def next_start(self, epoch_length: int) -> "Progress":
        """Where a new iterator starts."""
        resumes_mid_epoch = self.resuming and self.consumed < epoch_length
        if self.consumed and not resumes_mid_epoch:
            return Progress(self.epoch + 1)
        return Progress(self.epoch, self.consumed)


class ProgressTracker:
    """Keeps the `progress` that all of a DataModule's training loaders share.

    Every iterator advances the progress, unless a Trainer's hook has made the iterator only to look
    at a batch. If such a hook runs before its Trainer is attached, its iterator does advance the
    progress, and `attach` undoes that.
    """

    def __init__(self) -> None:
        self.seed: int | None = None  # the seed that training began with
        self.progress, self.restored = Progress(), False
        self._attached: weakref.WeakSet[Any] = weakref.WeakSet()
        self._before_peeks: weakref.WeakKeyDictionary[Any, Progress] = weakref.WeakKeyDictionary()
        self._moved_by: weakref.ref[Any] | None = None

    def attach(self, trainer: Any) -> None:
        """Note that `trainer` trains on this data."""
        self.progress = self._before_peeks.pop(trainer, self.progress)
        self._attached.add(trainer)

    def is_attached(self, trainer: Any) -> bool:
        return trainer in self._attached

    def begin(self, state: LoopState, epoch_length: int) -> Progress:
        """The `Progress` in which a new iterator counts its batches."""
        if state.peeking:
            if state.trainer in self._attached:
                return Progress(self.progress.epoch)
            self._before_peeks.setdefault(state.trainer, dataclasses.replace(self.progress))
        self._moved_by = weakref.ref(state.trainer) if state.fetching else None
        self.progress = self.progress.next_start(epoch_length)
        return self.progress

    def upcoming(self, state: LoopState, epoch_length: int) -> Progress:
        """The position of the training loop's next batch."""
        if self._moved_by and self._moved_by() is state.trainer:
            goes_on = not state.epoch_ended
        else:  # a Trainer that has yet to take a batch will make an iterator of its own
            goes_on = not (state.running and state.trainer in self._attached)
        resuming = goes_on or self.progress.resuming
        return dataclasses.replace(self.progress, resuming=resuming).next_start(epoch_length)

    def restore(self, progress: Progress) -> None:
        vars(self.progress).update(vars(progress))  # in place, as a live iterator counts in it
        self._before_peeks.clear()
        self.restored = True

    def __getstate__(self) -> tuple[Progress, bool, int | None]:
        return self.progress, self.restored, self.seed

    def __setstate__(self, state: tuple[Progress, bool, int | None]) -> None:
        ProgressTracker.__init__(self)
        self.progress, self.restored, self.seed = state
