"""Recognises a folder's layout, and merges the export's classes with the user's."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias

from densefeed.datamodules.segmentation.datasets.exports.base import (
    OTHER_LAYOUTS,
    Export,
    Search,
    means_background,
)
from densefeed.datamodules.segmentation.datasets.exports.coco import Coco
from densefeed.datamodules.segmentation.datasets.exports.labelme import LabelMe
from densefeed.datamodules.segmentation.datasets.exports.masks import Cvat, MasksBeside, Mmseg
from densefeed.datamodules.segmentation.datasets.exports.siblings import Siblings
from densefeed.datamodules.segmentation.datasets.exports.unread import refuse_unread_labels
from densefeed.datamodules.segmentation.datasets.exports.yolo import Yolo, YoloWithClassList
from densefeed.errors import ConfigError
from densefeed.storage.text import clean_name

Layout: TypeAlias = Literal[
    "folders", "siblings", "beside", "mmseg", "cvat", "coco", "yolo", "labelme"
]

FOLDERS = "folders of images and of masks"

_KINDS: tuple[type[Export], ...] = (MasksBeside, Mmseg, Cvat, Coco, Yolo, LabelMe)
# These layouts are recognised less reliably, so they are tried only if no other fits.
_LAST_KINDS: tuple[type[Export], ...] = (YoloWithClassList, Siblings)


def recognise(search: Search, layout: Layout | None, has_plain_layout: bool) -> Export | None:
    """The one export that fits the folder, not yet opened, or None for the plain layout."""
    if (search.images or search.masks) and not layout:
        layout = "siblings"
    kinds = [kind for kind in (*_KINDS, *_LAST_KINDS) if layout in (None, kind.name)]
    if search.annotations and not layout:
        kinds = [kind for kind in kinds if "annotations" in kind.settings]
    found = _find([kind for kind in kinds if kind in _KINDS], search)
    if not found and (layout or search.annotations or not has_plain_layout):
        found = _find([kind for kind in kinds if kind in _LAST_KINDS], search)
    root = search.tree.root
    readings = {name: str(export) for name, export in found.items()}
    if has_plain_layout and not layout and not search.annotations:
        readings["folders"] = FOLDERS
    if len(readings) > 1:
        choices = "".join(f"\n  dataset.layout={name}: {text}" for name, text in readings.items())
        raise ConfigError(
            f"{root} can be read in {len(readings)} ways. Say which:{choices}\n{OTHER_LAYOUTS}"
        )
    if not found and search.annotations:
        raise ConfigError(
            f"dataset.annotations is {search.annotations}, which matches no COCO file or YOLO"
            f" settings in {root}. Give a path from there, with * for any text. {OTHER_LAYOUTS}"
        )
    if not found and layout:
        raise ConfigError(
            f"dataset.layout is {layout}, but {root} does not hold {kinds[0].title}. See"
            f" docs/segmentation.md for how each layout is recognised. {OTHER_LAYOUTS}"
        )
    if not found and not has_plain_layout:
        refuse_unread_labels(search)
    return next(iter(found.values()), None)


def _find(kinds: Sequence[type[Export]], search: Search) -> dict[str, Export]:
    return {kind.name: export for kind in kinds if (export := kind.find(search))}


def merged_classes(
    given: Sequence[str | Mapping[str, Any]],
    exported: list[dict[str, Any]],
    ignored: Sequence[Any],
    where: str,
) -> list[dict[str, Any]]:
    """The user's `given` classes, with the values or colours of the `exported` ones, by name.

    If none are given, the result is the export's classes without the `ignored` values or colours.
    """
    if not given:
        return [each for each in exported if not {*_stored(each)} <= {*ignored}]
    known = {clean_name(each["name"]): each for each in exported}
    entries: list[dict[str, Any]]
    entries = [{"name": each} if isinstance(each, str) else dict(each) for each in given]
    stored = "color" if "color" in exported[0] else "value"
    entries = [known.get(clean_name(str(entry.get("name"))), {}) | entry for entry in entries]
    if stored not in entries[0] and means_background(str(entries[0].get("name"))):
        entries[0] = next((e for e in exported if means_background(e["name"])), {}) | entries[0]
    claimed = {value for entry in entries if stored in entry for value in _stored(entry, stored)}
    unclaimed = [each["name"] for each in exported if not {*_stored(each)} <= {*claimed, *ignored}]
    for entry in entries:
        if stored in entry:
            continue
        if unclaimed:  # the name may be misspelled, or be meant to rename one of these
            value = known[clean_name(unclaimed[0])][stored]
            example = f"{{name:{entry.get('name')},{stored}:{value}}}"
            raise ConfigError(
                f"dataset.classes has {entry.get('name')}, which {where} does not, and lacks"
                f" {', '.join(unclaimed)}. Use the export's names, or rename a class as in"
                f" {example.replace(' ', '').replace('(', '[').replace(')', ']')}."
            )
        entry["value"] = []
    return entries


def _stored(entry: Mapping[str, Any], key: str = "") -> Sequence[Any]:
    """The values or the colour that masks store for a class."""
    key = key or ("color" if "color" in entry else "value")
    if key == "color":
        return [entry[key] if isinstance(entry[key], str) else tuple(entry[key])]
    values: Any = entry[key]
    return values if isinstance(values, list | tuple) else [values]
