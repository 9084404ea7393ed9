"""The state of the loop that takes a loader's batches."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import torch

from densefeed.loading.process_group import in_process_group
from densefeed.samples import Batch

Finish: TypeAlias = Callable[[Batch, torch.dtype], Batch]
"""Finishes a batch on its device, given the float type of the model's inputs."""


class Ranks(NamedTuple):
    rank: int
    world_size: int
    on_this_node: int


@dataclass(frozen=True)
class LoopState:
    """What a loader knows about the loop that iterates over it.

    The defaults describe a plain loop, alone or in a process group. A subclass describes a Trainer.

    Attributes:
        fetching: Whether the Trainer itself is asking for its next batch.
        peeking: Whether a hook, or other code that the Trainer has called, is asking for a batch.
        running: Whether the Trainer is in the middle of a run.
        trains: False while the Trainer only validates, tests or predicts.
        overfits: Whether every epoch is to have the same batches.
        epoch_ended: Whether the Trainer's epoch is over. With `limit_train_batches`, that happens
            before the loader's epoch ends.
        overruns: Whether the Trainer is asking for a batch of an epoch that it has finished.
        rebuilds_at: The epoch that is beginning, if the Trainer reloads its loaders between epochs.
        resumed_at: In a resumed run, the number of training batches done so far, and the number of
            batches in an epoch.
    """

    trainer: Any = None
    fetching: bool = False
    peeking: bool = False
    running: bool = False
    trains: bool = True
    overfits: bool = False
    tunes_batch_size: bool = False
    epoch_ended: bool = False
    overruns: bool = False
    rebuilds_at: int = 0
    resumed_at: tuple[int, int] | None = None

    def ranks(self) -> Ranks:
        if in_process_group():
            rank, world_size = torch.distributed.get_rank(), torch.distributed.get_world_size()
        elif "TORCHELASTIC_RUN_ID" in os.environ:  # torchrun, before the process group is up
            rank, world_size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        else:
            rank, world_size = 0, 1
        local = os.environ.get("LOCAL_WORLD_SIZE", torch.cuda.device_count() or world_size)
        return Ranks(rank, world_size, min(int(local), world_size))

    def cuda_device(self) -> int | None:
        """The CUDA device that batches are bound for, if any."""
        return torch.cuda.current_device() if torch.cuda.is_initialized() else None

    def restore_loaders(self) -> None:
        """Make sure that the training loaders have received their states from the checkpoint."""

    def gather(self, numbers: list[int]) -> list[list[int]]:
        """Each rank's `numbers`, in the order of the ranks. Every rank must call it."""
        return [numbers]

    def require_equal_ranks(self, settings: str) -> None:
        """Refuse a run whose ranks differ in `settings`. Every rank must call it."""

    def hand_over(self, batch: Batch, finish: Finish) -> None:
        """Called with each batch, just before it is yielded."""
