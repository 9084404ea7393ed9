"""Adapts the weights from `init_from` to a model with other wrappers or another head."""

from pathlib import Path
from typing import Any

import torch

from densefeed.errors import ConfigError, counted, warn

# DataParallel, DDP and torch.compile add these to the names, at any depth.
_WRAPPERS = ("module", "_orig_mod")


def with_names_of(own: dict[str, Any], weights: dict[str, Any]) -> dict[str, Any]:
    """Rename `weights` to match the model's state dict `own`, if only their prefixes differ."""
    if weights.keys() == own.keys():
        return weights
    ours, theirs = _by_bare_name(own), _by_bare_name(weights)
    # The counts guard against two tensors that have one bare name.
    if ours.keys() != theirs.keys() or not len(ours) == len(own) == len(weights):
        return weights
    return {name: weights[theirs[bare]] for bare, name in ours.items()}


def _by_bare_name(weights: dict[str, Any]) -> dict[str, str]:
    """The names, each keyed by what remains without wrappers and without the common prefix."""
    paths = [[part for part in str(name).split(".") if part not in _WRAPPERS] for name in weights]
    while paths and all(len(path) > 1 and path[0] == paths[0][0] for path in paths):
        paths = [path[1:] for path in paths]
    return {".".join(path): name for path, name in zip(paths, weights, strict=True)}


def mismatched(own: dict[str, Any], weights: dict[str, Any]) -> list[str]:
    """The names of the tensors that have another shape in `weights` than in `own`."""
    return [
        name
        for name, tensor in own.items()
        if torch.is_tensor(tensor)
        and torch.is_tensor(weights.get(name))
        and not torch.nn.parameter.is_lazy(tensor)
        and tensor.shape != weights[name].shape
    ]


def without_mismatched(own: dict[str, Any], weights: dict[str, Any], path: Path) -> dict[str, Any]:
    """`weights`, with the model's `own` values in place of the tensors of another shape."""
    if not (names := mismatched(own, weights)):
        return weights
    if len(names) > len(own) / 2:
        raise ConfigError(
            f"init_from is {path}, but {len(names)} of the model's {len(own)} tensors have another"
            " shape there, which is more than a head. Use the model settings of the run that saved"
            " it."
        )
    lines = [f"\n  {n}: {list(weights[n].shape)} saved, {list(own[n].shape)} here" for n in names]
    warn(f"init_from skipped {counted(len(names), 'tensor')} of another shape:{''.join(lines)}")
    return weights | {name: own[name] for name in names}
