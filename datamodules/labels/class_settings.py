"""Builds a dataset's classes from the user's `classes` setting."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from PIL import ImageColor

from densefeed.datamodules.labels.classes import Classes, Color, voc_colors
from densefeed.errors import suggest
from densefeed.samples import ignore_for
from densefeed.settings import SettingError
from densefeed.storage.text import clean_name

EXAMPLE = "'[background,road]', or '[{name:road,value:7},{name:car,color:[0,0,142]}]'"
_OWNER = "SegmentationFolderDataModule"


def parse_classes(
    classes: Sequence[str | Mapping[str, Any]],
    first_value: int,
    ignore_values: Sequence[int] | None,
    ignore_colors: Sequence[Color] = (),
    palette_masks: Literal["index", "color"] | None = None,
    transparent: str | None = None,
) -> Classes:
    """Check and combine the arguments, which are the settings that `FolderSettings` describes."""
    if not classes:
        raise _classes_error("is not set")
    entries = [{"name": e} if isinstance(e, str) else dict(e) for e in classes]
    by_value: dict[Any, int] = {}
    by_color: dict[Any, int] = {}
    colors = voc_colors(len(entries))
    ignore = ignore_for(len(entries))
    for number, entry in enumerate(entries):
        if not isinstance(entry.get("name"), str) or entry.keys() - {"name", "value", "color"}:
            raise _classes_error(f"has the entry {entry}, but takes a name, a value and a color")
        values = entry.get("value", first_value + number)
        for value in values if isinstance(values, list | tuple) else [values]:
            if type(value) is not int:
                raise _classes_error(f"gives {entry['name']} {value!r}, not a whole number")
            _assign(by_value, value, number)
        if "color" in entry:
            colors[number] = _color(entry)
            _assign(by_color, colors[number], number)
    if first_value in (ignore_values or ()) and "value" not in entries[0]:
        problem = (
            f"holds {first_value}, which is also the value of {entries[0]['name']}. If the classes"
            f" start at the next value, set dataset.first_value={first_value + 1}."
        )
        raise SettingError(_OWNER, "ignore_values", problem)
    for value in ignore_values or ():
        _assign(by_value, value, ignore)
    for color in ignore_colors:
        _assign(by_color, color, ignore)
    if ignore_values is None:
        by_value.setdefault(ignore, ignore)
    names = [clean_name(entry["name"]) for entry in entries]
    if repeated := [name for name, uses in Counter(names).items() if uses > 1]:
        raise _classes_error(
            f"names {repeated[0]} twice. Give each class a different name. If several values mean"
            " the same class, list them in one entry"
        )
    values_given = first_value != 0 or any("value" in entry for entry in entries)
    return Classes(
        names,
        by_value,
        colors,
        by_color,
        palette_masks,
        _transparent_class(transparent, names),
        open_binary=len(names) == 2 and not values_given and ignore_values is None,
        colors_first=not values_given and all("color" in entry for entry in entries),
        from_settings=True,
    )


def _assign(class_of: dict[Any, int], stored: Any, number: int) -> None:
    if class_of.setdefault(stored, number) != number:
        raise _classes_error(f"gives {stored} two meanings, as two classes or as an ignored value")


def _color(entry: Mapping[str, Any]) -> Color:
    color = entry["color"]
    try:
        if isinstance(color, str):
            red, green, blue = ImageColor.getrgb(color)[:3]
        else:
            red, green, blue = bytes(list(color))  # `bytes` checks that each is from 0 to 255
    except (ValueError, TypeError):
        raise _classes_error(f"gives {entry['name']} the color {color!r}") from None
    return red, green, blue


def _classes_error(problem: str) -> SettingError:
    return SettingError(_OWNER, "classes", f"{problem}. Write it as {EXAMPLE}.")


def _transparent_class(transparent: str | None, names: list[str]) -> int | None:
    choices = {"ignore": ignore_for(len(names))} | {name: n for n, name in enumerate(names)}
    if transparent is not None and transparent not in choices:
        problem = f"is {transparent}, which is not a class. {suggest(transparent, choices)}"
        raise SettingError(_OWNER, "transparent", problem)
    return choices.get(transparent or "")
