"""A captioned sheet with one strip of panels for each sample."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from densefeed.loading.order import Key
from densefeed.samples import Array, Batch

_WIDTH, _GAP, _LINE, _TALLEST = 1600, 12, 20, 420
_PAPER, _INK, _FAINT = (250, 250, 248), (25, 25, 30), (105, 105, 112)


@dataclass(frozen=True)
class Shot:
    """One sample before and after its steps.

    Attributes:
        sample: As `Pipeline.read` gives it.
        plans: What `Pipeline.draw` gave for each view.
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
    """Pictures (uint8 RGB [H,W,3]) by caption, and the colours in them by name."""

    panels: Mapping[str, Array]
    legend: Mapping[str, tuple[int, int, int]] = field(default_factory=dict)


def mark_padding(image: Array, padding: Array) -> Array:
    """The image with stripes over its padding, which would otherwise pass for black picture."""
    y, x = np.indices(padding.shape)
    stripes = padding & ((x + y) // max(3, max(padding.shape) // 80) % 2 == 0)
    return np.where(stripes[..., None], image // 2 + 64, image).astype(np.uint8)


def compose_sheet(title: str, shots: Sequence[Shot], strips: Sequence[Strip]) -> Image.Image:
    blocks = [_text_block([title], 18, _INK)]
    for shot, strip in zip(shots, strips, strict=True):
        key = shot.key
        place = "" if key.epoch is None else f"   epoch {key.epoch}, position {key.position}"
        steps = "   ".join(_step_text(name, params) for name, params in shot.params[0].items())
        blocks.append(_text_block([shot.batch["id"][0] + place], 15, _INK))
        blocks.append(_text_block(_wrap(steps or "no step took place", 13), 13, _FAINT, gap=0))
        blocks += [*_panel_blocks(strip.panels), *_legend_blocks(strip.legend)]
    sheet = Image.new("RGB", (_WIDTH, sum(block.height for block in blocks) + _GAP), _PAPER)
    top = 0
    for block in blocks:
        sheet.paste(block, (0, top))
        top += block.height
    return sheet


@functools.cache
def _font(size: int) -> Any:
    return ImageFont.load_default(size)


def _step_text(name: str, params: Any) -> str:
    def brief(value: Any) -> str:
        if isinstance(value, Mapping):
            return ", ".join(f"{key} {brief(item)}" for key, item in value.items())
        if isinstance(value, list | tuple):
            apart = "; " if value and isinstance(value[0], Mapping) else ", "
            return f"[{apart.join(map(brief, value[:4]))}{', ...' if len(value) > 4 else ''}]"
        return f"{value:.3g}" if isinstance(value, float) else str(value)

    text = brief(params)
    text = text if len(text) < 160 else text[:157] + "..."
    return name.removeprefix("aug.") + (f" ({text})" if text else "")


def _wrap(text: str, size: int) -> list[str]:
    lines = [""]
    for phrase in text.split("   "):
        if lines[-1] and _font(size).getlength(f"{lines[-1]}   {phrase}") > _WIDTH - 2 * _GAP:
            lines.append("")
        lines[-1] = f"{lines[-1]}   {phrase}".strip()
    return lines


def _text_block(
    lines: list[str], size: int, color: tuple[int, ...], gap: int = _GAP
) -> Image.Image:
    block = Image.new("RGB", (_WIDTH, gap + len(lines) * (size + 6)), _PAPER)
    for number, line in enumerate(lines):
        ImageDraw.Draw(block).text((_GAP, gap + number * (size + 6)), line, color, _font(size))
    return block


def _panel_blocks(panels: Mapping[str, Array]) -> list[Image.Image]:
    """Panels at one height across the sheet, on two lines if one would make them too small."""
    items = list(panels.items())
    shapes = [panel.shape[1] / panel.shape[0] for _, panel in items]
    height = (_WIDTH - _GAP * (len(items) + 1)) / sum(shapes)
    if height < 130 and len(items) > 3:
        half = len(items) // 2
        return _panel_blocks(dict(items[:half])) + _panel_blocks(dict(items[half:]))
    height = max(1, int(min(height, _TALLEST)))
    block = Image.new("RGB", (_WIDTH, height + _LINE + 4), _PAPER)
    left = _GAP
    for (caption, panel), shape in zip(items, shapes, strict=True):
        size = (max(1, int(height * shape)), height)
        method = cv2.INTER_AREA if height < len(panel) else cv2.INTER_LINEAR
        resized = cv2.resize(np.ascontiguousarray(panel), size, interpolation=method)
        block.paste(Image.fromarray(resized), (left, 2))
        letters = next((n for n in (13, 12, 11, 10) if _font(n).getlength(caption) <= size[0]), 9)
        ImageDraw.Draw(block).text((left, height + 5), caption, _INK, _font(letters))
        left += size[0] + _GAP
    return [block]


def _legend_blocks(legend: Mapping[str, tuple[int, int, int]]) -> list[Image.Image]:
    blocks: list[Image.Image] = []
    left = _WIDTH
    for name, color in legend.items():
        width = int(_font(13).getlength(name)) + 34
        if left + width > _WIDTH:
            blocks.append(Image.new("RGB", (_WIDTH, _LINE), _PAPER))
            left = _GAP
        pen = ImageDraw.Draw(blocks[-1])
        pen.rectangle((left, 3, left + 12, 15), color, _FAINT)
        pen.text((left + 18, 1), name, _INK, _font(13))
        left += width
    return blocks
