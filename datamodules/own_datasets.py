"""Builds a task's folder DataModule on datasets that have a length and an index."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from densefeed.datamodules.item_store import MANIFEST, ItemStore
from densefeed.errors import ConfigError, suggest
from densefeed.settings import SettingError

_OWNER = "from_datasets"
_SPLITS = ("train", "val", "test")


def from_datasets(
    cls: Any, datasets: Mapping[str, Any], columns: Any, settings: Mapping[str, Any]
) -> Any:
    """Check the arguments of `DataModule.from_datasets`, and build its result."""
    cls = vars(cls).get("folder_class") or cls  # a task's base class stands for its folder class
    if not (cls.folder_class and issubclass(cls, cls.folder_class)):
        raise ConfigError(
            f"{cls.__name__} does not read a dataset's items. Call from_datasets on"
            " SegmentationDataModule, FlowDataModule or LidarDataModule, or on the command line,"
            " choose dataset=segmentation_folder, flow_folder or lidar_folder."
        )
    _check_settings(cls, settings)
    if not (datasets := {split: items for split, items in datasets.items() if items is not None}):
        raise ConfigError("from_datasets needs a dataset for train, val or test.")
    for split, items in datasets.items():
        if not _has_items(items):
            raise SettingError(
                _OWNER,
                split,
                f"is {type(items).__name__}, but must have a length and items numbered from 0, as"
                " a list or one split of a table has.",
            )
        if not len(items):
            raise SettingError(_OWNER, split, "has no items. Fill it, or leave it out.")
    roles = item_roles(cls.task, settings)
    names = [*roles, "id", "scene"]
    if not isinstance(columns := columns or {}, Mapping) or not columns.keys() <= set(names):
        problem = f"is {columns}, but must map some of {', '.join(names)} to an item's columns."
        raise SettingError(_OWNER, "columns", problem)
    store = ItemStore(datasets, roles, columns, settings.get("classes") or ())
    return cls(**{**settings, "root": store, "manifest": MANIFEST})


def _has_items(value: Any) -> bool:
    indexable = hasattr(value, "__len__") and hasattr(value, "__getitem__")
    return indexable and not isinstance(value, str | Mapping)


def _check_settings(cls: Any, settings: Mapping[str, Any]) -> None:
    for split in _SPLITS:
        if _has_items(settings.get(name := f"{split}_dataset")):
            raise SettingError(_OWNER, name, f"is Lightning's name. Give the items as {split}.")
    known = [field.name for field in dataclasses.fields(cls)] + [*_SPLITS, "columns"]
    if unknown := settings.keys() - set(known):
        name = min(unknown)
        raise SettingError(_OWNER, name, f"is not a setting. {suggest(name, known)}")
    for name in ("root", "manifest"):
        if settings.get(name):
            raise SettingError(_OWNER, name, "is set, but the items are the data. Leave it out.")
    if settings.get("tile") or settings.get("frames") not in (None, 2):
        problem = "needs files: an item is one sample. Use the task's folder DataModule."
        raise SettingError(_OWNER, "tile" if settings.get("tile") else "frames", problem)
    if _has_items(unlabelled := settings.get("unlabelled")):
        problem = f"is {type(unlabelled).__name__}, but must be a folder. Save them as files."
        raise SettingError(_OWNER, "unlabelled", problem)


def item_roles(task: str, settings: Mapping[str, Any]) -> dict[str, str]:
    """An item's roles, in the order of a tuple's values. Each maps to its `Role.needed`."""
    if task == "lidar":
        labels = "point_labels" if settings.get("point_labels") == "file" else "labels"
        in_scan = settings.get("point_labels") not in (None, "file")
        return {"scan": "all"} if in_scan else {"scan": "all", labels: "labelled"}
    if task == "flow":
        roles = {"frame1": "all", "frame2": "all"}
        if settings.get("labelled", True):
            roles |= {"flow": "labelled", "valid": "some"}
            further = {"occlusions": "occluded", "backward": "flow_backward"}
            roles |= {role: "labelled" for name, role in further.items() if settings.get(name)}
    else:
        roles = {"image": "all", "label": "labelled"}
    if isinstance(maps := settings.get("maps"), Mapping):  # the DataModule refuses anything else
        entries = {name: entry for name, entry in maps.items() if isinstance(entry, Mapping)}
        roles |= {name: entry.get("needed") or "labelled" for name, entry in entries.items()}
    return roles
