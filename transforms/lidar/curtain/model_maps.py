"""Gets uncertainty maps from the running model, without changing its state."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from densefeed.errors import ConfigError, counted
from densefeed.samples import Array
from densefeed.transforms.lidar.curtain.uncertainty import Extent, Uncertainty

_METHOD = "curtain_confidence"


def unwrapped(model: Any) -> Any:
    """Unwrap the `CurtainNet`. Calling a wrapper such as DDP would involve all ranks."""
    if isinstance(model, type):
        name = model.__name__
        raise ConfigError(f"curtain.net is the class {name}. Give a model: {name}(...).")
    while not hasattr(type(model), _METHOD) and isinstance(getattr(model, "module", 0), nn.Module):
        model = model.module
    if not hasattr(model, _METHOD):
        raise ConfigError(
            f"curtain.lc_policy follows the model, but {type(model).__name__} has no method"
            f" {_METHOD}(clouds). Add one, as docs/light-curtains.md shows, or choose a policy that"
            " needs no model, such as curtain.lc_policy=RandomParallel."
        )
    return model


def ask(net: Any, clouds: Sequence[Array]) -> list[Uncertainty]:
    """Run the model once on all float32 [N,4] clouds, in evaluation mode without gradients."""
    device = next((tensor.device for tensor in _tensors(net)), None)
    modes = {part: part.training for part in (net.modules() if isinstance(net, nn.Module) else ())}
    try:
        if modes:
            net.eval()
        with torch.no_grad():
            answer = net.curtain_confidence([torch.tensor(c, device=device) for c in clouds])
    finally:
        if modes:
            net.train(modes[net])  # A module's `train` may do more than set its flag.
        for part, training in modes.items():  # Some submodules may have been frozen.
            part.training = training
    scores, extent = _checked(answer, len(clouds), f"{type(net).__name__}.{_METHOD}")
    return [Uncertainty.of_scores(one, extent) for one in scores]


def weights_stamp(net: Any) -> object:
    """A value that changes with the weights. It includes sums, to notice edits through `.data`."""
    tensors = _tensors(net)
    edits = [0 if tensor.is_inference() else tensor._version for tensor in tensors]
    sums = [tensor.detach().sum(dtype=torch.float32).to(tensors[0].device) for tensor in tensors]
    return id(net), edits, torch.stack(sums).tolist() if sums else None


def _tensors(net: Any) -> list[Tensor]:
    if not isinstance(net, nn.Module):
        return []
    return list(itertools.chain(net.parameters(), net.buffers()))


def _checked(answer: Any, count: int, method: str) -> tuple[Array, Extent]:
    try:
        scores, ends = answer
        near, right, far, left = extent = tuple(map(float, ends))
        scores = scores.detach().float().cpu().numpy()
    except (TypeError, ValueError, AttributeError, RuntimeError):
        raise ConfigError(
            f"{method} must return a tensor of probabilities [B,K,Y,X], and the map's extent as"
            " (x from, y from, x to, y to)."
        ) from None
    if scores.ndim != 4 or len(scores) != count or not scores.size:
        raise ConfigError(
            f"{method} returned the shape {list(scores.shape)} for {counted(count, 'cloud')}, but"
            f" must return [{count},K,Y,X]."
        )
    if not (scores.min() >= 0 and scores.max() <= 1):
        raise ConfigError(
            f"{method} returned values from {scores.min():g} to {scores.max():g}, but must return"
            " probabilities. Apply a sigmoid to logits; NaN means that training has diverged."
        )
    if not (all(map(math.isfinite, extent)) and max(near, 5) < far and right < left):
        raise ConfigError(
            f"{method} returned the extent {extent}, but must return (x from, y from, x to, y to)"
            " in metres, reaching beyond x = 5."
        )
    return scores, (near, right, far, left)
