"""Converts a batch's images to the input that a published network expects."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


class FitInput(nn.Module):
    """Undoes the batch's normalisation, and applies the network's.

    `mean` and `std` are for 8-bit RGB, on the scale of 0 to 1. Other images keep the normalisation
    of the run that trained the weights. The right and bottom edges are repeated until each side is
    a multiple of `multiple`, and has at least `least` pixels.
    """

    had_mean: Tensor
    had_std: Tensor
    wanted: Tensor

    def __init__(
        self, dm: Any, mean: Sequence[float], std: Sequence[float], multiple: int, least: int = 0
    ) -> None:
        super().__init__()
        ours = dm.normalization
        numbers = (ours.mean, ours.std) if ours else ([0] * dm.channels, [1] * dm.channels)
        had = torch.tensor(numbers, dtype=torch.float32).view(2, -1, 1, 1)
        for name, value in zip(("had_mean", "had_std"), had, strict=True):
            self.register_buffer(name, value.clone(), persistent=False)
        # This buffer is saved with the weights, since they were trained for this normalisation.
        wanted = 255 * torch.tensor((mean, std)).view(2, 3, 1, 1) if dm.is_rgb8 else had
        self.register_buffer("wanted", wanted)
        self.multiple, self.least = multiple, least

    def forward(self, images: Tensor) -> Tensor:
        """Convert images [B,C,H,W]. Padding may make the result larger."""
        rows, columns = (
            max(-side % self.multiple, self.least - side) for side in images.shape[-2:]
        )
        images = (images * self.had_std + self.had_mean - self.wanted[0]) / self.wanted[1]
        return functional.pad(images, (0, columns, 0, rows), "replicate")
