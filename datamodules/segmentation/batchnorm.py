"""Re-estimating a trained model's BatchNorm statistics on other images."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn.modules.batchnorm import _BatchNorm

from densefeed.errors import ConfigError
from densefeed.loading.process_group import in_process_group
from densefeed.samples import Batch
from densefeed.settings import Location


@torch.no_grad()
def reestimate_batchnorm(
    model: torch.nn.Module,
    dm: Any,
    images: Location = "val",
    forward: Callable[[Batch], Any] | None = None,
) -> int:
    """Replace the running statistics by their mean over one pass of `dm.unlabelled_dataloader`.

    No weight changes, and every module is left in the mode that it was in. In a process group,
    every rank must call this, and all end with the same statistics.

    Args:
        images: A folder, or "val" or "test" for that split's images.
        forward: Runs the model on a batch; by default the model is called on its images.

    Returns:
        The number of rows that this process ran the model on.
    """
    layers = [m for m in model.modules() if isinstance(m, _BatchNorm) and m.track_running_stats]
    if not layers:
        raise ConfigError("The model has no BatchNorm layer with running statistics.")
    loader = dm.unlabelled_dataloader(images)
    statistic = next(layers[0].buffers())
    dtype = next(model.parameters(), statistic).dtype
    modes = {module: module.training for module in model.modules()}
    saved = {layer: (layer.momentum, [b.clone() for b in layer.buffers()]) for layer in layers}
    model.eval()
    seen = 0
    try:
        for layer in layers:
            layer.reset_running_stats()
            layer.train()
        for batch in loader:
            batch = dm.to_device(batch, statistic.device)
            seen += len(batch["id"])
            for layer in layers:  # a running mean, in which each batch counts by its size
                layer.momentum = len(batch["id"]) / seen
            if forward:
                forward(batch)
            else:
                keys = ("image", "input", "data", "pixel_values")
                pixels = next(batch[key] for key in keys if key in batch)
                model(pixels.to(dtype) if pixels.is_floating_point() else pixels)
        if in_process_group():
            _average_over_ranks(layers)
    except BaseException:
        for layer, (_, buffers) in saved.items():
            for buffer, old in zip(layer.buffers(), buffers, strict=True):
                buffer.copy_(old)
        raise
    finally:
        for layer, (momentum, _) in saved.items():
            layer.momentum = momentum
        for module, training in modes.items():
            module.training = training
    return seen


def _average_over_ranks(layers: list[_BatchNorm]) -> None:
    for layer in layers:
        for moment in (layer.running_mean, layer.running_var):
            assert moment is not None
            torch.distributed.all_reduce(moment)
            moment.div_(torch.distributed.get_world_size())
