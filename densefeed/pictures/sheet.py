"""Lays out the preview: a captioned sheet with one strip of panels for each sample."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from densefeed.loading.order import Key
from densefeed.samples import Array, Batch

_WIDTH, GAP, _LINE, _KEY = 1600, 12, 20, 34  # pixels
_LOWEST, _TALLEST = 130, 420  # the limits on a panel's height
_MANY_PANELS, _LONGEST_LINE = 10, 6
_OVERSAMPLING = 3
PAPER, INK, FAINT = (250, 250, 248), (25, 25, 30), (105, 105, 112)


@dataclass(frozen=True)
class Shot:
    """One sample before and after its steps.

    Attributes:
        sample: The result of `Pipeline.read`.
        plans: The result of `Pipeline.draw` for each view.
        batch: A batch of this sample alone.
    """

    key: Key
    sample: Any
    plans: list[Any]
    batch: Batch

    @property
    def params(self) -> list[dict[str, dict[str, Any]]]:
        """For each view, the steps that took place and their parameters."""
        return [plan.params for plan in self.plans]


@dataclass(frozen=True)
class Strip:
    """One sample's part of the sheet. All pictures are uint8 RGB [H,W,3].

    Attributes:
        panels: Pictures by caption. Put the captions that start with "source" first.
        legend: The colours used in the panels, by name.
        keys: Small explanatory pictures by caption. The sheet shows each once, at its top.
    """

    panels: Mapping[str, Array]
    legend: Mapping[str, tuple[int, int, int]] = field(default_factory=dict)
    keys: Mapping[str, Array] = field(default_factory=dict)


def mark_padding(image: Array, padding: Array) -> Array:
    """The image with stripes over its padding, to tell the padding from black pixels."""
    y, x = np.indices(padding.shape)
    stripes = padding & ((x + y) // max(3, max(padding.shape) // 80) % 2 == 0)
    return np.where(stripes[..., None], image // 2 + 64, image).astype(np.uint8)


def compose_sheet(title: str, shots: Sequence[Shot], strips: Sequence[Strip]) -> Image.Image:
    blocks = [_text_block([title], 18, INK)]
    if keys := {text: picture for strip in strips for text, picture in strip.keys.items()}:
        blocks.append(_key_block(keys))
    for shot, strip in zip(shots, strips, strict=True):
        key = shot.key
        when = "" if key.epoch is None else f"   epoch {key.epoch}, position {key.position}"
        steps = "   ".join(_step_text(name, params) for name, params in shot.params[0].items())
        lines = _wrap(steps or "not cropped, scaled or augmented", 13)
        blocks.append(_text_block([shot.batch["id"][0] + when], 15, INK))
        blocks.append(_text_block(lines, 13, FAINT, gap=0))
        blocks += [*_panel_blocks(strip.panels), *_legend_blocks(strip.legend)]
    sheet = Image.new("RGB", (_WIDTH, sum(block.height for block in blocks) + GAP), PAPER)
    top = 0
    for block in blocks:
        sheet.paste(block, (0, top))
        top += block.height
    return sheet


@functools.cache
def _font(size: int) -> Any:
    return ImageFont.load_default(size * _OVERSAMPLING)


def text_width(text: str, size: int) -> int:
    return math.ceil(float(_font(size).getlength(text)) / _OVERSAMPLING)


def write_text(
    block: Image.Image, corner: tuple[int, int], text: str, size: int, color: tuple[int, ...]
) -> None:
    """Draw text large and then shrink it, since the font's words run together at small sizes."""
    extent = (text_width(text, size) + 1, size + 6)
    ink = Image.new("L", (extent[0] * _OVERSAMPLING, extent[1] * _OVERSAMPLING))
    ImageDraw.Draw(ink).text((0, 0), text, 255, _font(size))
    block.paste(color, corner, ink.reduce(_OVERSAMPLING))


def _step_text(name: str, params: Any) -> str:
    def brief(value: Any) -> str:
        if isinstance(value, Mapping):
            return ", ".join(f"{key} {brief(item)}" for key, item in value.items())
        if isinstance(value, list | tuple):
            separator = "; " if value and isinstance(value[0], Mapping) else ", "
            return f"[{separator.join(map(brief, value[:4]))}{', ...' if len(value) > 4 else ''}]"
        return f"{value:.3g}" if isinstance(value, float) else str(value)

    name = name.removeprefix("aug.")
    if isinstance(params, Mapping) and list(params) in ([name], ["draws"]):
        params = next(iter(params.values()))  # the only key would add nothing to the name
    text = brief(params)
    text = text if len(text) < 160 else text[:157] + "..."
    if text.startswith("["):
        return f"{name} {text}"
    return f"{name} ({text})" if text else name


def _wrap(text: str, size: int) -> list[str]:
    lines = [""]
    for phrase in text.split("   "):
        if lines[-1] and text_width(f"{lines[-1]}   {phrase}", size) > _WIDTH - 2 * GAP:
            lines.append("")
        lines[-1] = f"{lines[-1]}   {phrase}".strip()
    return lines


def _text_block(lines: list[str], size: int, color: tuple[int, ...], gap: int = GAP) -> Image.Image:
    block = Image.new("RGB", (_WIDTH, gap + len(lines) * (size + 6)), PAPER)
    for number, line in enumerate(lines):
        write_text(block, (GAP, gap + number * (size + 6)), line, size, color)
    return block


def _key_block(keys: Mapping[str, Array]) -> Image.Image:
    """Each picture with its text beside it, on up to two lines."""
    block, left = Image.new("RGB", (_WIDTH, _KEY + 8), PAPER), GAP
    for text, picture in keys.items():
        block.paste(_resized(picture, _KEY), (left, 6))
        left += _KEY * picture.shape[1] // len(picture) + 8
        for number, line in enumerate(text.splitlines()):
            write_text(block, (left, 6 + 17 * number), line, 13, FAINT)
        left += max(text_width(line, 13) for line in text.splitlines()) + 3 * GAP
    return block


def _panel_blocks(panels: Mapping[str, Array]) -> list[Image.Image]:
    """Lay the panels out at equal heights. They wrap if a single line would make them too small."""
    lines = [list(panels.items())]
    if _filling_height(lines[0]) < _LOWEST and len(panels) > 3:
        sources = sum(caption.startswith("source") for caption in panels)
        first = sources if 1 < sources < len(panels) else len(panels) // 2
        lines = [lines[0][:first], lines[0][first:]]
    if len(panels) > _MANY_PANELS:  # as for a clip, whose captions would overlap
        starts = [(line, n) for line in lines for n in range(0, len(line), _LONGEST_LINE)]
        lines = [line[n : n + _LONGEST_LINE] for line, n in starts]
    height = max(1, int(min(*map(_filling_height, lines), _TALLEST)))
    return [_panel_line(line, height) for line in lines]


def _filling_height(line: list[tuple[str, Array]]) -> float:
    widths: float = sum(panel.shape[1] / panel.shape[0] for _, panel in line)
    return (_WIDTH - GAP * (len(line) + 1)) / widths


def _panel_line(line: list[tuple[str, Array]], height: int) -> Image.Image:
    block, left = Image.new("RGB", (_WIDTH, height + _LINE + 4), PAPER), GAP
    for caption, panel in line:
        picture = _resized(panel, height)
        block.paste(picture, (left, 2))
        fitting = (size for size in (13, 12, 11, 10) if text_width(caption, size) <= picture.width)
        write_text(block, (left, height + 5), caption, next(fitting, 9), INK)
        left += picture.width + GAP
    return block


def _resized(picture: Array, height: int) -> Image.Image:
    size = (max(1, height * picture.shape[1] // len(picture)), height)
    method = cv2.INTER_AREA if height < len(picture) else cv2.INTER_LINEAR
    return Image.fromarray(cv2.resize(np.ascontiguousarray(picture), size, interpolation=method))


def _legend_blocks(legend: Mapping[str, tuple[int, int, int]]) -> list[Image.Image]:
    blocks: list[Image.Image] = []
    left = _WIDTH
    for name, color in legend.items():
        width = text_width(name, 13) + 34
        if left + width > _WIDTH:
            blocks.append(Image.new("RGB", (_WIDTH, _LINE), PAPER))
            left = GAP
        ImageDraw.Draw(blocks[-1]).rectangle((left, 3, left + 12, 15), color, FAINT)
        write_text(blocks[-1], (left + 18, 1), name, 13, INK)
        left += width
    return blocks
