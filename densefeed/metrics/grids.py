"""Enlarges predictions that are on a coarser grid than their labels."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

_COARSEST = 64


def is_coarser(shape: Sequence[int], size: Sequence[int]) -> bool:
    """Whether `shape` is `size` divided by one stride for both sides, rounded up or down.

    Any other shape probably means that the padding was cut off, so it must not be enlarged.
    """
    if len(shape) != 2 or len(size) != 2 or tuple(shape) == tuple(size) or min(shape) < 2:
        return False
    return any(
        all(abs(few * stride - many) < stride for few, many in zip(shape, size, strict=True))
        for stride in range(2, _COARSEST + 1)
    )


def enlarged(values: Tensor, size: Sequence[int]) -> Tensor:
    """Enlarge a coarser [...,h,w] to `size`: floats bilinearly, integers by the nearest pixel."""
    shape = values.shape[-2:]
    if not is_coarser(shape, size):
        return values
    mode = "bilinear" if values.is_floating_point() else "nearest-exact"
    maps = functional.interpolate(values.reshape(1, -1, *shape).float(), tuple(size), mode=mode)
    maps = maps.reshape(*values.shape[:-2], *size)
    return maps if values.is_floating_point() else maps.to(values.dtype)


def enlarged_flow(flow: Tensor, size: Sequence[int]) -> Tensor:
    """Enlarge a coarser flow [...,2,h,w] to `size`, and scale its vectors to match."""
    shape = flow.shape[-2:]
    if flow.shape[-3:-2] != (2,) or not is_coarser(shape, size):
        return flow
    ratios = torch.tensor([size[1] / shape[1], size[0] / shape[0]], device=flow.device)
    return enlarged(flow.float(), size) * ratios.view(2, 1, 1)
