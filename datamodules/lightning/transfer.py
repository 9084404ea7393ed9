"""Moves our batches to the device in a Trainer, also when it was given loaders and no DataModule.

A batch is normalised on the device, but Lightning has a hook for that only with `datamodule=`. It
also rounds every float tensor, even labels, to the training precision. So two methods of a running
Trainer's plugins are wrapped. Other data passes through them as before.
"""

import functools
from collections.abc import Mapping
from typing import Any

import torch
from lightning_utilities import apply_to_collection
from torch.utils.weak import WeakIdKeyDictionary

from densefeed.datamodules.lightning import private_api
from densefeed.loading.loop_state import Finish
from densefeed.samples import Batch

# The keys are tensors, since a hook may copy a batch's dict, nest it or add to it.
_finishers = WeakIdKeyDictionary()


def watch(trainer: Any) -> None:
    strategy, precision = trainer.strategy, trainer.precision_plugin
    strategy.batch_to_device = functools.partial(_batch_to_device, strategy)
    precision.convert_input = functools.partial(_convert_input, precision)


def mark(batch: Batch, finish: Finish) -> None:
    """Make a watched Trainer keep the batch's float types, and call `finish` on the device."""
    for value in batch.values():
        if isinstance(value, dict):
            mark(value, lambda inner, _: inner)
        elif isinstance(value, torch.Tensor):
            _finishers[value] = finish


def input_dtype(precision: Any) -> torch.dtype:
    """The float type that a precision plugin gives to a model's inputs."""
    dtype: torch.dtype = type(precision).convert_input(precision, torch.empty(0)).dtype
    return dtype


class _Hidden:
    """Wraps a tensor, so that a precision plugin does not convert it."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor = tensor


def _convert_input(precision: Any, data: Any) -> Any:
    convert = functools.partial(type(precision).convert_input, precision)
    if input_dtype(precision) == torch.float32:
        return convert(data)
    hidden = apply_to_collection(data, torch.Tensor, lambda t: _Hidden(t) if t in _finishers else t)
    return apply_to_collection(convert(hidden), _Hidden, lambda each: each.tensor)


def _batch_to_device(
    strategy: Any, batch: Any, device: torch.device | None = None, dataloader_idx: int = 0
) -> Any:
    model, device = strategy.lightning_module, device or strategy.root_device
    if model is None or not (finishers := _find(batch)):
        return type(strategy).batch_to_device(strategy, batch, device, dataloader_idx)
    moved = private_api.call_batch_hook(
        model, "transfer_batch_to_device", batch, device, dataloader_idx
    )
    moved = _finished(moved, finishers, input_dtype(strategy.precision_plugin))
    return private_api.call_batch_hook(model, "on_after_batch_transfer", moved, dataloader_idx)


def _members(data: Any) -> list[tuple[Any, Any]]:
    if isinstance(data, Mapping):
        return list(data.items())
    return list(enumerate(data)) if isinstance(data, list | tuple) else []


def _find(data: Any) -> Any:
    """The `Finish` function of a marked batch. For a collection, a dict of these by member."""
    if isinstance(data, dict):
        for value in data.values():
            if isinstance(value, torch.Tensor) and value in _finishers:
                return _finishers[value]
    return {key: found for key, member in _members(data) if (found := _find(member))}


def _finished(data: Any, finishers: Any, dtype: torch.dtype) -> Any:
    if callable(finishers):
        return finishers(data, dtype) if isinstance(data, dict) else data
    if not finishers or not (members := _members(data)):
        return data
    done = {key: _finished(member, finishers.get(key), dtype) for key, member in members}
    if isinstance(data, Mapping):
        return done
    return getattr(data, "_make", type(data))(done.values())  # a named tuple has `_make`
