"""Keeps a model's buffers equal on all ranks, for data that the model guides (light curtains)."""

from collections import defaultdict
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel

from densefeed.datamodules.lightning.packages import Callback


class SyncBuffers(Callback):
    """Sends the first rank's buffers to the others after each training step.

    DDP does so too, but only once the next batch has been made. That batch would depend on each
    rank's own BatchNorm statistics, which no checkpoint holds.
    """

    def on_train_batch_end(self, trainer: Any, *_: Any, **__: Any) -> None:
        wrapper = trainer.strategy.model
        if not (isinstance(wrapper, DistributedDataParallel) and wrapper.broadcast_buffers):
            return
        by_dtype = defaultdict(list)
        for buffer in wrapper.modules_buffers:
            by_dtype[buffer.dtype].append(buffer)
        for buffers in by_dtype.values():
            flat = torch.cat([buffer.detach().flatten() for buffer in buffers])
            torch.distributed.broadcast(flat, 0, wrapper.process_group)
            for buffer, part in zip(buffers, flat.split([b.numel() for b in buffers]), strict=True):
                buffer.detach().copy_(part.view_as(buffer))
