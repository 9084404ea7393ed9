"""A confusion matrix as a picture."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from densefeed.errors import ConfigError
from densefeed.metrics.base import formatted
from densefeed.metrics.segmentation import class_figures
from densefeed.pictures.sheet import FAINT, GAP, INK, PAPER, text_width, write_text
from densefeed.samples import Array

_RIGHT, _WRONG, _ABSENT, _RULE = (20, 70, 150), (190, 40, 20), (232, 232, 230), (214, 214, 216)
_MOST_SHOWN_IN_FULL, _COMMONEST = 255, 100
_LONGEST_NAME, _LEAST_CELL_WITH_TEXT = 24, 24
_LEGEND = (
    "Rows are true classes, and columns predictions.",
    "A cell is its share of the row, in percent. Grey rows have no labels.",
)


def draw_confusion(counts: Array, class_names: Sequence[str]) -> Image.Image:
    """`counts` is [C,C] with true classes in rows, or [C,C+1] with a last column for no class.

    With over 255 classes, it shows only the 100 that are most often true or predicted.
    """
    classes = len(class_names)
    if counts.shape not in ((classes, classes), (classes, classes + 1)):
        raise ConfigError(
            f"The counts are {list(counts.shape)}, but {classes} classes need {[classes] * 2}."
        )
    shown, legend = np.arange(classes), _LEGEND
    if classes > _MOST_SHOWN_IN_FULL:
        uses = counts.sum(1) + counts.sum(0)[:classes]
        shown = np.sort(np.argsort(-uses, kind="stable")[:_COMMONEST])
        legend = (f"{_LEGEND[0]} These are the {_COMMONEST} commonest of {classes}.", _LEGEND[1])
    columns = shown.tolist()
    if counts[:, classes:].any():
        columns.append(classes)
    names = [_caption(class_names[n], n) if n < classes else "(no class)" for n in columns]
    ious = class_figures(counts)[0][shown]
    totals = counts.sum(1, keepdims=True)[shown]
    counts = counts[np.ix_(shown, np.array(columns))]
    cell = int(np.clip(900 // len(shown), 14, 56))
    font_size = min(13, cell - 3)
    margin = max(text_width(name, font_size) for name in names) + 2 * GAP
    top, inset = margin + 48, (cell - font_size - 4) // 2
    right, bottom = margin + cell * len(names), top + cell * len(shown)
    width = max(right + 56, text_width(_LEGEND[1], 13) + 2 * GAP)
    picture = Image.new("RGB", (width, bottom + GAP), PAPER)
    for number, line in enumerate(legend):
        write_text(picture, (GAP, GAP + 18 * number), line, 13, FAINT)

    header = Image.new("RGB", (margin, right - margin), PAPER)
    for number, name in enumerate(names):
        write_text(header, (6, number * cell + inset), name, font_size, INK)
    picture.paste(header.transpose(Image.Transpose.ROTATE_90), (margin, top - margin))
    write_text(picture, (right + 8, top - 20), "IoU %", font_size, FAINT)
    for number, iou in enumerate(ious):
        name, y = names[number], top + number * cell + inset
        write_text(picture, (margin - 6 - text_width(name, font_size), y), name, font_size, INK)
        write_text(picture, (right + 8, y), formatted(100 * iou, 1), font_size, INK)
    picture.paste(_cells(counts, totals, cell, font_size), (margin, top))
    return picture


def _cells(counts: Array, totals: Array, cell: int, font_size: int) -> Image.Image:
    shares = counts / np.maximum(totals, 1)
    ink = np.where(np.eye(len(counts), counts.shape[1])[..., None], _RIGHT, _WRONG)
    colors = 255 + (ink - 255) * np.sqrt(shares)[..., None]  # the root keeps small shares visible
    colors[totals[:, 0] == 0] = _ABSENT
    pixels = colors.round().astype(np.uint8).repeat(cell, 0).repeat(cell, 1)
    numbered = cell >= _LEAST_CELL_WITH_TEXT
    step = cell if numbered else 5 * cell
    pixels[::step] = pixels[:, ::step] = pixels[-1] = pixels[:, -1] = _RULE
    picture = Image.fromarray(pixels)
    if not numbered:
        return picture
    for row, column in np.argwhere(shares >= 0.005):
        text = f"{max(1, 100 * shares[row, column]):.0f}"
        x = int(column) * cell + (cell - text_width(text, font_size)) // 2 + 1
        y = int(row) * cell + (cell - font_size - 3) // 2
        write_text(picture, (x, y), text, font_size, PAPER if shares[row, column] > 0.45 else INK)
    return picture


def _caption(name: str, number: int) -> str:
    name = " ".join(name.split())
    name = name if name.isascii() else f"{number} {name}"  # the font may lack its letters
    return name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 3] + "..."
