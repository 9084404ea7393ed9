"""Recognises a folder's layout, and merges the export's classes with the user's."""

from collections.abc import Mapping
from typing import Any

from densefeed.datamodules.segmentation.datasets.exports.base import (
    OTHER_LAYOUTS,
    Export,
    Search,
    means_background,
)
from densefeed.datamodules.segmentation.datasets.exports.coco import Coco
from densefeed.datamodules.segmentation.datasets.exports.labelme import LabelMe
from densefeed.datamodules.segmentation.datasets.exports.masks import Cvat, MasksBeside, Mmseg
from densefeed.datamodules.segmentation.datasets.exports.plain import PlainFolders
from densefeed.datamodules.segmentation.datasets.exports.siblings import Siblings
from densefeed.datamodules.segmentation.datasets.exports.unread import refuse_unread_labels
from densefeed.datamodules.segmentation.datasets.exports.yolo import Yolo, YoloWithClassList
from densefeed.errors import ConfigError
from densefeed.storage.text import clean_name

_KINDS: tuple[type[Export], ...] = (MasksBeside, Mmseg, Cvat, Coco, Yolo, LabelMe, PlainFolders)
# These layouts are recognised less reliably, so they are tried only if no other fits.
_LAST_KINDS: tuple[type[Export], ...] = (YoloWithClassList, Siblings)


def recognise(search: Search) -> Export | None:
    """The one export that fits the folder, not yet opened. None if no layout is recognised."""
    root, given = search.tree.root, search.settings
    layout, annotations = given.layout, given.annotations
    if (given.images or given.masks) and not layout:
        layout = "siblings"
    kinds = [kind for kind in (*_KINDS, *_LAST_KINDS) if layout in (None, kind.name)]
    if annotations and not layout:
        kinds = [kind for kind in kinds if "annotations" in kind.settings]
    for group in (_KINDS, _LAST_KINDS):
        found = [export for kind in kinds if kind in group and (export := kind.find(search))]
        if len(found) > 1:
            choices = "".join(f"\n  dataset.layout={export.name}: {export}" for export in found)
            raise ConfigError(
                f"{root} can be read in {len(found)} ways. Say which:{choices}\n{OTHER_LAYOUTS}"
            )
        if found:
            return found[0]
    if annotations:
        raise ConfigError(
            f"dataset.annotations is {annotations}, which matches no COCO file or YOLO"
            f" settings in {root}. Give a path from there, with * for any text. {OTHER_LAYOUTS}"
        )
    if layout:
        raise ConfigError(
            f"dataset.layout is {layout}, but {root} does not hold {kinds[0].title}. See"
            f" docs/segmentation.md for how each layout is recognised. {OTHER_LAYOUTS}"
        )
    refuse_unread_labels(search)
    return None


def merged_classes(search: Search, exported: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The user's classes, each with the value or colour of the `exported` class of that name.

    If the user gives none, the result is the export's classes without those that are ignored.
    """
    given = search.settings.classes
    ignored = {*(search.settings.ignore_values or ()), *search.settings.ignore_colors}
    if not given:
        return [each for each in exported if not _stored(each) <= ignored]
    known = {clean_name(each["name"]): each for each in exported}
    stored = "color" if "color" in exported[0] else "value"
    entries: list[dict[str, Any]]
    entries = [{"name": each} if isinstance(each, str) else dict(each) for each in given]
    entries = [known.get(clean_name(str(entry.get("name"))), {}) | entry for entry in entries]
    # The background may be spelt differently, as in LabelMe's _background_.
    if stored not in entries[0] and means_background(str(entries[0].get("name"))):
        entries[0] = next((e for e in exported if means_background(e["name"])), {}) | entries[0]
    claimed = {value for entry in entries if stored in entry for value in _stored(entry, stored)}
    unclaimed = [each["name"] for each in exported if not _stored(each) <= claimed | ignored]
    for entry in entries:
        if stored in entry:
            continue
        if unclaimed:  # the name may be misspelled, or be meant to rename one of these
            value = known[clean_name(unclaimed[0])][stored]
            example = f"{{name:{entry.get('name')},{stored}:{value}}}"
            raise ConfigError(
                f"dataset.classes has {entry.get('name')}, which is not a class in"
                f" {search.tree.root}, and lacks {', '.join(unclaimed)}. Use the export's names, or"
                " rename a class as in"
                f" {example.replace(' ', '').replace('(', '[').replace(')', ']')}."
            )
        entry["value"] = []  # the class does not occur in this export
    return entries


def _stored(entry: Mapping[str, Any], key: str = "") -> set[Any]:
    """The values or the colour that masks store for a class."""
    key = key or ("color" if "color" in entry else "value")
    if key == "color":
        return {entry[key] if isinstance(entry[key], str) else tuple(entry[key])}
    return set(entry[key]) if isinstance(entry[key], list | tuple) else {entry[key]}
