"""A confusion matrix as a picture."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from densefeed.errors import ConfigError
from densefeed.metrics.segmentation_scores import class_figures
from densefeed.pictures.sheet import _FAINT, _GAP, _INK, _PAPER, _length, _write
from densefeed.samples import Array

_RIGHT, _WRONG, _ABSENT, _RULE = (20, 70, 150), (190, 40, 20), (232, 232, 230), (214, 214, 216)
_MOST_WHOLE, _COMMONEST = 255, 100
_LONGEST_NAME, _LEAST_CELL_WITH_TEXT = 24, 24
_LEGEND = (
    "Rows are true classes, and columns predictions.",
    "A cell is its share of the row, in percent. Grey rows have no labels.",
)


def draw_confusion(counts: Array, class_names: Sequence[str]) -> Image.Image:
    """`counts` is [C,C] with true classes in rows, or [C,C+1] with a last column for no class.

    Of over 255 classes, it shows the 100 that are most often true or predicted.
    """
    classes = len(class_names)
    if counts.shape not in ((classes, classes), (classes, classes + 1)):
        raise ConfigError(
            f"The counts are {list(counts.shape)}, but {classes} classes need {[classes] * 2}."
        )
    shown, legend = np.arange(classes), _LEGEND
    if classes > _MOST_WHOLE:
        uses = counts.sum(1) + counts.sum(0)[:classes]
        shown = np.sort(np.argsort(-uses, kind="stable")[:_COMMONEST])
        legend = (f"{_LEGEND[0]} These are the {_COMMONEST} commonest of {classes}.", _LEGEND[1])
    columns = shown.tolist() + [classes] * bool(counts[:, classes:].any())
    names = [_caption(class_names[n], n) if n < classes else "(no class)" for n in columns]
    ious, totals = class_figures(counts)[0][shown], counts.sum(1, keepdims=True)[shown]
    counts, classes = counts[np.ix_(shown, np.array(columns))], len(shown)
    cell = int(np.clip(900 // classes, 14, 56))
    letters = min(13, cell - 3)
    margin = max(_length(name, letters) for name in names) + 2 * _GAP
    top, inset = margin + 48, (cell - letters - 4) // 2
    right, bottom = margin + cell * len(names), top + cell * classes
    width = max(right + 56, _length(_LEGEND[1], 13) + 2 * _GAP)
    picture = Image.new("RGB", (width, bottom + _GAP), _PAPER)
    for number, line in enumerate(legend):
        _write(picture, (_GAP, _GAP + 18 * number), line, 13, _FAINT)

    header = Image.new("RGB", (margin, right - margin), _PAPER)
    for number, name in enumerate(names):
        _write(header, (6, number * cell + inset), name, letters, _INK)
    picture.paste(header.transpose(Image.Transpose.ROTATE_90), (margin, top - margin))
    _write(picture, (right + 8, top - 20), "IoU %", letters, _FAINT)
    for number, iou in enumerate(ious):
        name, y = names[number], top + number * cell + inset
        _write(picture, (margin - 6 - _length(name, letters), y), name, letters, _INK)
        _write(picture, (right + 8, y), "-" if np.isnan(iou) else f"{100 * iou:.1f}", letters, _INK)
    picture.paste(_cells(counts, totals, cell, letters), (margin, top))
    return picture


def _cells(counts: Array, totals: Array, cell: int, letters: int) -> Image.Image:
    shares = counts / np.maximum(totals, 1)
    ink = np.where(np.eye(len(counts), counts.shape[1])[..., None], _RIGHT, _WRONG)
    colors = 255 + (ink - 255) * np.sqrt(shares)[..., None]  # so that a few percent show
    colors[totals[:, 0] == 0] = _ABSENT
    pixels = colors.round().astype(np.uint8).repeat(cell, 0).repeat(cell, 1)
    numbered = cell >= _LEAST_CELL_WITH_TEXT
    step = cell if numbered else 5 * cell
    pixels[::step] = pixels[:, ::step] = pixels[-1] = pixels[:, -1] = _RULE
    picture = Image.fromarray(pixels)
    for row, column in np.argwhere(shares >= 0.005) if numbered else ():
        text = f"{max(1, 100 * shares[row, column]):.0f}"
        x = int(column) * cell + (cell - _length(text, letters)) // 2 + 1
        y = int(row) * cell + (cell - letters - 3) // 2
        _write(picture, (x, y), text, letters, _PAPER if shares[row, column] > 0.45 else _INK)
    return picture


def _caption(name: str, number: int) -> str:
    name = " ".join(name.split())
    name = name if name.isascii() else f"{number} {name}"  # the font may lack its letters
    return name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 3] + "..."
