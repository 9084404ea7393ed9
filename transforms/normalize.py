"""Converts uint8 images into the model's input, on the model's device."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import torch

from densefeed.settings import Positive, check_fields


@dataclass
class Normalize:
    """(pixel - mean) / std for each of R, G and B, with all three on the scale of 0 to 255.

    A `mean` of None stands for the mean of the training set.
    """

    mean: tuple[float, float, float] | None = None
    std: tuple[Positive, Positive, Positive] = (1.0, 1.0, 1.0)

    def __post_init__(self) -> None:
        check_fields(self)

    def __call__(self, images: torch.Tensor) -> torch.Tensor:
        """uint8 [...,3,H,W] to float32."""
        numbers = torch.tensor([self.mean, self.std], dtype=torch.float32).view(2, 3, 1, 1)
        mean, std = numbers.to(images.device, non_blocking=images.is_cuda)
        return images.to(torch.float32).sub_(mean).div_(std)


NormalizeName: TypeAlias = Literal["unit", "uint8", "float255", "signed", "imagenet", "mean"]

NORMALIZATIONS: dict[NormalizeName, Normalize | None] = {
    "unit": Normalize((0, 0, 0), (255, 255, 255)),
    "uint8": None,
    "float255": Normalize((0, 0, 0)),
    "signed": Normalize((127.5, 127.5, 127.5), (127.5, 127.5, 127.5)),
    "imagenet": Normalize((123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
    "mean": Normalize(),
}
