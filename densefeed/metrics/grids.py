"""Predictions that come on a coarser grid than their labels."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

_COARSEST = 64


def is_coarser(own: Sequence[int], size: Sequence[int]) -> bool:
    """Whether a network with one stride for both sides makes `own` of `size`, however it rounds.

    Any other size is more likely a prediction that has lost its padding.
    """
    if len(own) != 2 or len(size) != 2 or tuple(own) == tuple(size) or min(own) < 2:
        return False
    return any(
        all(abs(few * stride - many) < stride for few, many in zip(own, size, strict=True))
        for stride in range(2, _COARSEST + 1)
    )


def enlarged(values: Tensor, size: Sequence[int]) -> Tensor:
    """[...,h,w] as [...,*size] if it is coarser: scores bilinearly, and classes by the nearest."""
    if not is_coarser(own := values.shape[-2:], size):
        return values
    mode = "bilinear" if values.is_floating_point() else "nearest-exact"
    maps = functional.interpolate(values.reshape(1, -1, *own).float(), tuple(size), mode=mode)
    maps = maps.reshape(*values.shape[:-2], *size)
    return maps if values.is_floating_point() else maps.to(values.dtype)


def enlarged_flow(flow: Tensor, size: Sequence[int]) -> Tensor:
    """Likewise for [...,2,h,w], whose vectors are in the pixels of the grid that they are on."""
    if flow.shape[-3:-2] != (2,) or not is_coarser(own := flow.shape[-2:], size):
        return flow
    ratios = torch.tensor([size[1] / own[1], size[0] / own[0]], device=flow.device)
    return enlarged(flow.float(), size) * ratios.view(2, 1, 1)
