"""Converts a batch's images to the input that a published network expects."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


class FitInput(nn.Module):
    """Undoes the batch's normalisation, and applies the network's.

    `mean` and `std` are on the scale of 0 to 1. The right and bottom edges are repeated until each
    side is a `multiple`, and has at least `least` pixels.
    """

    had_mean: Tensor
    had_std: Tensor
    wanted: Tensor

    def __init__(
        self, dm: Any, mean: Sequence[float], std: Sequence[float], multiple: int, least: int = 0
    ) -> None:
        super().__init__()
        ours = dm.normalization
        had_mean, had_std = torch.tensor((ours.mean, ours.std) if ours else ([0] * 3, [1] * 3))
        for name, value in (("had_mean", had_mean), ("had_std", had_std)):
            self.register_buffer(name, value.float().view(3, 1, 1), persistent=False)
        # This buffer is saved with the weights, since they were trained for this normalisation.
        self.register_buffer("wanted", 255 * torch.tensor((mean, std)).view(2, 3, 1, 1))
        self.multiple, self.least = multiple, least

    def forward(self, images: Tensor) -> Tensor:
        """Convert images [B,3,H,W]. Padding may make the result larger."""
        rows, columns = (
            max(-side % self.multiple, self.least - side) for side in images.shape[-2:]
        )
        images = (images * self.had_std + self.had_mean - self.wanted[0]) / self.wanted[1]
        return functional.pad(images, (0, columns, 0, rows), "replicate")
