"""The repr of a DataModule. It reads no file."""

import dataclasses
import reprlib
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

# These settings appear in the title or on separate lines.
_ELSEWHERE = ("mode", "aug", "parts", "val_dataset")
_BRIEF = reprlib.Repr()
_BRIEF.maxstring = _BRIEF.maxother = 200


def summary(dm: Any, sizes: Mapping[str, int]) -> str:
    """The class, the `sizes` of the splits, the settings that are not defaults, and the steps."""
    steps = dm.describe_steps()
    lines = []
    if sizes:
        lines.append(", ".join(f"{size:,} {split}" for split, size in sizes.items()) + " samples")
    lines.append(_settings(dm, steps))
    for name, part in getattr(dm, "parts", {}).items():
        share = f"weight={part.weight:g}" if part.weight else f"repeat={part.repeat}"
        lines.append(f"part {name}, {share}: {_call(part.dataset)}")
    if dataclasses.is_dataclass(dm.val_dataset):
        lines.append(f"val_dataset: {_call(dm.val_dataset)}")
    lines += [f"{name}: {text}" for name, text in steps.items()] or ["no steps"]
    title = f"{type(dm).__name__}: {dm.task}, mode={dm.mode}"
    return f"{title}\n" + textwrap.indent("\n".join(filter(None, lines)), "  ")


def _call(dm: Any) -> str:
    return f"{type(dm).__name__}({_settings(dm, dm.describe_steps())})"


def _settings(dm: Any, steps: Mapping[str, str]) -> str:
    changed = []
    for field in dataclasses.fields(dm):
        value = getattr(dm, field.name)
        text = _BRIEF.repr(str(value) if isinstance(value, Path) else value)
        hidden = field.name in (*_ELSEWHERE, *steps) or not field.repr
        if type(value) is float:  # 512.0 equals the default 512
            same = value == field.default
        else:
            same = text == _BRIEF.repr(field.default)
        if not (hidden or same):
            changed.append(f"{field.name}={text}")
    return ", ".join(changed)
