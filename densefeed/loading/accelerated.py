"""Makes a loader serve accelerate, and so Hugging Face's Trainer, without importing either.

accelerate would rebuild a loader in order to shard it, which would lose our workers and our order.
A loader therefore says that it is already prepared, and does the rest of that job itself.
"""

import functools
import importlib
import inspect
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import Any

import torch

from densefeed.errors import ConfigError
from densefeed.loading.process_group import require_equal_settings
from densefeed.loading.streams import BatchStream
from densefeed.samples import Batch


def calling_accelerator() -> Any:
    """The Accelerator that has called us, or that of a calling Hugging Face Trainer, or None."""
    caller = _calling_object("accelerate.accelerator", "transformers.trainer")
    return caller if hasattr(caller, "gradient_state") else getattr(caller, "accelerator", None)


def _calling_object(*modules: str) -> Any:
    """The `self` of the nearest method on the call stack that is from one of `modules`."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_globals.get("__name__") in modules and "self" in frame.f_locals:
            return frame.f_locals["self"]
    return None


class Accelerated:
    """One loader under one Accelerator. It is also that loader's `batch_sampler`.

    Attributes:
        end_of_dataloader: Whether the last batch has been yielded. accelerate then ends its
            gradient accumulation.
        remainder: The rows of the last batch, over all ranks, that `gather_for_metrics` keeps.
            With 0 it keeps all.
    """

    def __init__(self, stream: BatchStream, accelerator: Any, counted_early: bool) -> None:
        self._stream, self.accelerator = stream, accelerator
        self._counted_early, self._compared = counted_early, False
        self.end_of_dataloader, self.remainder = False, 0
        self._check_ranks()

    def _check_ranks(self) -> None:
        accelerator, loaders = self.accelerator, self._stream.loaders
        ranks = self._stream.shard().world_size
        shares_batches = getattr(accelerator.parallelism_config, "non_data_parallel_size", 1) > 1
        if accelerator.num_processes != ranks or shares_batches:
            raise ConfigError(
                "densefeed gives each process of torch's process group samples of its own, which"
                " does not suit XLA or tensor and context parallelism. Use DDP or FSDP."
            )
        is_global = loaders.global_batch_size and not loaders.batch_size
        if accelerator.split_batches and ranks > 1 and not is_global:
            raise ConfigError(
                "split_batches is true, but densefeed's batch_size is for each process. Give"
                " global_batch_size in its place."
            )

    def _check_schedulers(self) -> None:
        accelerator = self.accelerator
        steps_for_each = accelerator.step_scheduler_with_optimizer and not accelerator.split_batches
        count = accelerator.num_processes
        if self._counted_early and count > 1 and steps_for_each and accelerator._schedulers:
            raise ConfigError(
                "len(loader) was read before prepare. It already counts one process's batches, but"
                f" a prepared scheduler takes {count} steps for each, so it would end early. Read"
                " the length after prepare and multiply it by accelerator.num_processes, or leave"
                " the scheduler out of prepare."
            )

    def batches(self, first: int | None = None) -> Generator[Batch, None, None]:
        """One pass, on the device and normalised. `first` is as for `BatchStream.stream`."""
        accelerator, stream = self.accelerator, self._stream
        self._check_schedulers()
        utils = importlib.import_module("accelerate.utils")
        # One process may evaluate alone, so only a training pass waits for the others.
        if stream.trains and accelerator.num_processes > 1 and not self._compared:
            settings = stream.loaders.describe()
            require_equal_settings(settings, lambda numbers: utils.gather_object([numbers]))
            self._compared = True
        self.end_of_dataloader, self.remainder = False, stream.last_rows()
        accelerator.gradient_state._add_dataloader(self)
        try:
            with closing(stream.stream(first)) as batches:
                for batch in batches:
                    self.end_of_dataloader = stream.at_last_batch
                    if accelerator.device_placement:
                        device, non_blocking = accelerator.device, accelerator.non_blocking
                        batch = utils.send_to_device(batch, device, non_blocking)
                    yield stream.loaders.host.finish_batch(batch, torch.float32)
        finally:
            accelerator.gradient_state._remove_dataloader(self)

    # `skip_first_batches` builds a plain DataLoader from the dataset and the batch sampler, and
    # drops the sampler's first items. Each item is a function that the dataset calls for a batch.

    def __iter__(self) -> Iterator[Callable[[], Batch]]:
        batches: Generator[Batch, None, None] | None = None

        def take(step: int) -> Batch:
            nonlocal batches
            if batches is None:
                # After a resume, transformers 5.0 sets the epoch only on that plain DataLoader.
                if trainer := _calling_object("transformers.trainer"):
                    self.set_epoch(int(trainer.state.epoch))
                batches = self.batches(step)
            return next(batches)

        try:
            for step in range(len(self)):
                yield functools.partial(take, step)
        finally:
            if batches:
                batches.close()

    def __len__(self) -> int:
        return self._stream.steps()

    def set_epoch(self, epoch: int) -> None:
        self._stream.set_epoch(epoch)

    def loader_attributes(self) -> dict[str, Any]:
        """What accelerate reads from the loader."""
        return {
            "batch_sampler": self,
            "collate_fn": lambda batch: batch,
            "num_workers": 0,  # of the plain DataLoader; our own workers still make the batches
            "persistent_workers": False,
            "generator": torch.Generator(),  # so that it does not draw from the model's generator
        }
