"""A model's predictions beside the inputs and the truth."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps

from densefeed.samples import Array

_SIDE, _GAP = 224, 4
WHITE = (255, 255, 255)


@dataclass(frozen=True)
class Example:
    """One sample. Its `panels` are the input, the truth and the prediction: uint8 RGB [H,W,3]."""

    panels: Sequence[Array]
    legend: Mapping[str, Sequence[int]] = field(default_factory=dict)
    note: str = ""


def compose_examples(examples: Sequence[Example]) -> Image.Image:
    """A column for each example, in three rows of equal height."""
    tallest = max(each.panels[0].shape[0] / each.panels[0].shape[1] for each in examples)
    size = (_SIDE, max(1, round(_SIDE * min(tallest, 1))))
    sheet = Image.new("RGB", (len(examples) * (_SIDE + _GAP) - _GAP, 3 * size[1]), WHITE)
    for column, example in enumerate(examples):
        for row, panel in enumerate(example.panels):
            tile = ImageOps.pad(Image.fromarray(panel), size, Image.Resampling.BOX, WHITE)
            sheet.paste(tile, (column * (_SIDE + _GAP), row * size[1]))
    return sheet


def as_array(value: Any) -> Array:
    return np.asarray(torch.as_tensor(value).detach().cpu().double())


DRAW: dict[str, Any] = {}
