"""A model's predictions beside the inputs and the truth."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from PIL import Image, ImageOps

from densefeed.samples import Array

_SIDE, _GAP = 224, 4
WHITE = (255, 255, 255)


@dataclass(frozen=True)
class Example:
    """A model's prediction for one sample, as a study's report shows it.

    Attributes:
        panels: The input, the label and the prediction, each uint8 RGB [H,W,3].
        legend: The colours used in the panels, by name.
    """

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
