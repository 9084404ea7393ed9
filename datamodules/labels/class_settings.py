"""Classes as a user's settings describe them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from PIL import ImageColor

from densefeed.datamodules.labels.classes import Classes, Color, voc_palette
from densefeed.datamodules.segmentation.reader import SegmentationReader
from densefeed.errors import suggest
from densefeed.samples import ignore_for
from densefeed.settings import SettingError

EXAMPLE = "'[background,road]', or '[{name:road,value:7},{name:car,color:[0,0,142]}]'"
_OWNER = "SegmentationFolderDataModule"


@dataclass(frozen=True, kw_only=True)
class DescribedClassesReader(SegmentationReader):
    """`SegmentationFolderDataModule` documents the fields."""

    classes: Sequence[str | Mapping[str, Any]]
    first_value: int
    ignore_values: Sequence[int] | None
    ignore_colors: Sequence[Color]
    palette_masks: Literal["index", "color"] | None
    transparent: str | None

    def mask_classes(self) -> Classes:
        if not self.classes:
            raise self._refusal("is not set")
        entries = [{"name": e} if isinstance(e, str) else dict(e) for e in self.classes]
        by_value: dict[Any, int] = {}
        by_color: dict[Any, int] = {}
        colors = [(r, g, b) for r, g, b in voc_palette(len(entries)).tolist()]
        ignore = ignore_for(len(entries))
        for number, entry in enumerate(entries):
            if not isinstance(entry.get("name"), str) or entry.keys() - {"name", "value", "color"}:
                raise self._refusal(f"has the entry {entry}, but takes a name, a value and a color")
            values = entry.get("value", self.first_value + number)
            for value in values if isinstance(values, list | tuple) else [values]:
                if type(value) is not int:
                    raise self._refusal(f"gives {entry['name']} {value!r}, not a whole number")
                self._claim(by_value, value, number)
            if "color" in entry:
                colors[number] = self._color(entry)
                self._claim(by_color, colors[number], number)
        explicit = self.first_value != 0 or any("value" in entry for entry in entries)
        if self.first_value in (self.ignore_values or ()) and "value" not in entries[0]:
            problem = (
                f"holds {self.first_value}, which is also the value of {entries[0]['name']}. If"
                f" the classes count from the next, set dataset.first_value={self.first_value + 1}."
            )
            raise SettingError(_OWNER, "ignore_values", problem)
        for value in self.ignore_values or ():
            self._claim(by_value, value, ignore)
        for color in self.ignore_colors:
            self._claim(by_color, color, ignore)
        if self.ignore_values is None:
            by_value.setdefault(ignore, ignore)
        only_colors = not explicit and all("color" in entry for entry in entries)
        names = [entry["name"] for entry in entries]
        if twice := [name for name, uses in Counter(names).items() if uses > 1]:
            raise self._refusal(
                f"names {twice[0]} twice. Give each class a name of its own; only values that mean"
                " the same class belong in one entry's list"
            )
        return Classes(
            names,
            by_value,
            colors,
            by_color,
            self.palette_masks,
            self._transparent_class(names),
            open_binary=len(names) == 2 and not explicit and self.ignore_values is None,
            colors_first=only_colors,
            from_settings=True,
        )

    def _claim(self, owners: dict[Any, int], stored: Any, number: int) -> None:
        if owners.setdefault(stored, number) != number:
            raise self._refusal(f"gives {stored} two meanings, counting those that are ignored")

    def _color(self, entry: Mapping[str, Any]) -> Color:
        color = entry["color"]
        try:
            red, green, blue = (
                ImageColor.getrgb(color)[:3] if isinstance(color, str) else bytes(list(color))
            )
        except (ValueError, TypeError):
            raise self._refusal(f"gives {entry['name']} the color {color!r}") from None
        return red, green, blue

    def _refusal(self, problem: str) -> SettingError:
        return SettingError(_OWNER, "classes", f"{problem}. Write it as {EXAMPLE}.")

    def _transparent_class(self, names: list[str]) -> int | None:
        choices = {"ignore": ignore_for(len(names))} | {name: n for n, name in enumerate(names)}
        if self.transparent is not None and self.transparent not in choices:
            problem = (
                f"is {self.transparent}, which is no class. {suggest(self.transparent, choices)}"
            )
            raise SettingError(_OWNER, "transparent", problem)
        return choices.get(self.transparent or "")
