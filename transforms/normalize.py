"""Converts a batch's images into the model's input, on the model's device."""

from dataclasses import dataclass
from typing import Annotated, Literal, TypeAlias

import torch

from densefeed.settings import Expect, Positive, check_fields


@dataclass
class Normalize:
    """(pixel - mean) / std for each channel, in stored units: 0 to 255 for 8-bit images.

    With `mean=None` or `std="dataset"`, that statistic is computed from the training set, without
    its no-data pixels. A list whose numbers are all equal suits any number of channels.
    """

    mean: Annotated[tuple[float, ...], Expect("a number for each channel", bool)] | None = None
    std: (
        Annotated[tuple[Positive, ...], Expect("a number above 0 for each channel", bool)]
        | Literal["dataset"]
    ) = (1.0, 1.0, 1.0)

    def __post_init__(self) -> None:
        check_fields(self)

    def __call__(self, images: torch.Tensor) -> torch.Tensor:
        """[...,C,H,W] to a new tensor of float32."""
        numbers = torch.tensor([self.mean, self.std], dtype=torch.float32).view(2, -1, 1, 1)
        mean, std = numbers.to(images.device, non_blocking=images.is_cuda)
        return images.to(torch.float32, copy=True).sub_(mean).div_(std)


NormalizeName: TypeAlias = Literal[
    "unit", "uint8", "float255", "signed", "imagenet", "mean", "dataset"
]

NORMALIZATIONS: dict[NormalizeName, Normalize | None] = {
    "unit": Normalize((0, 0, 0), (255, 255, 255)),
    "uint8": None,
    "float255": Normalize((0, 0, 0)),
    "signed": Normalize((127.5, 127.5, 127.5), (127.5, 127.5, 127.5)),
    "imagenet": Normalize((123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
    "mean": Normalize(),
    "dataset": Normalize(std="dataset"),
}
"""The numbers are for 8-bit images. For images with more bits, they are scaled so that 255 becomes
the value of white."""
