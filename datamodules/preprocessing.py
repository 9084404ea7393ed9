"""Stores the settings that make a validation batch in a checkpoint, and restores them.

A step is stored by its class's name. Only the classes that `densefeed.transforms` exports are
built again, so a checkpoint cannot choose what is imported.
"""

import dataclasses
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from densefeed import transforms
from densefeed.errors import ConfigError, DataError, suggest
from densefeed.transforms import lidar
from densefeed.transforms.lidar import curtain
from densefeed.transforms.step import Step, named

KEY, FORMAT_VERSION = "preprocessing", 1
STATE_FILE = "densefeed.pt"
"""Holds `dm.state_dict()` in the folder of a Hugging Face model."""

SETTINGS = (
    *("aug", "scale", "crop", "pad", "normalize", "maps", "batch_format"),
    *("bands", "value_range", "orientation", "classes", "label_stride", "label_offset"),
    *("curtain", "voxels", "targets", "point_range", "segmentation", "seg_keep_points"),
    *("bcl_keep_voxels", "voxel_labels", "range_image", "num_features", "fields", "origin"),
    *("field_origin", "focal_length", "depth_unit", "first_value", "ignore_values"),
    *("tile", "tile_overlap", "frames", "backward", "sweeps", "scan_rate", "binary_output"),
)
"""The settings of a folder DataModule that affect an input, or the meaning of a prediction."""

_CLASSES = {
    name: getattr(package, name)
    for package in (transforms, lidar, curtain)
    for name in package.__all__
    if dataclasses.is_dataclass(getattr(package, name))
}
_CLASS, _FOREIGN = "_class_", "_foreign_"

Preprocessing = dict[str, Any]
"""One dataset's `task` and `settings`, the names of any `custom` code, and facts about its inputs:
`depth` for images, or `camera_view` and `time_lags` for LiDAR."""


def stored_preprocessing(dm: Any) -> dict[str, Any]:
    """The entry of `dm.state_dict()`, with the `Preprocessing` of each dataset that validates."""
    datasets = dm.catalog.datasets()
    with suppress(ConfigError, DataError):  # a run need not have validation data
        provided = dm.catalog.provider("val").datasets()
        datasets = {s.name: provided[s.name] for s in dm.catalog.sources("val")} or datasets
    parts = {name: _preprocessing(each.pipeline.datamodule) for name, each in datasets.items()}
    return {"format_version": FORMAT_VERSION, "parts": parts}


def _preprocessing(dm: Any) -> Preprocessing:
    custom = (code for code in _input_code(dm) if not code.__module__.startswith("densefeed."))
    stored = {"task": dm.task, "custom": [code.__qualname__ for code in custom], "settings": {}}
    if not dm.folder_class or dm.task != dm.folder_class.task:  # the task is the user's own
        return stored | {"custom": [type(dm).__qualname__]}
    fields = dm.folder_class.__dataclass_fields__
    names = (name for name in SETTINGS if name in fields and hasattr(dm, name))
    settings = {name: getattr(dm, name) for name in names}
    settings["aug"] = {n: step for n, step in named(dm.aug).items() if _acts_in_validation(step)}
    if dm.task == "lidar":
        settings["num_features"] = dm.reader.num_features
        # With `point_labels`, `classes` stays as given, since it has the values for saved labels.
        if not getattr(dm, "point_labels", None):
            settings["classes"] = dm.class_names or None
        if "boxes" not in dm.traits:
            settings["point_labels"] = "file"
        stored["camera_view"] = dm.reader.kitti_labels and getattr(dm, "field_of_view", False)
        stored["time_lags"] = dm.reader.has_time_lags
        if stored["time_lags"]:  # `num_features` includes the lag, so the sweeps must not add one
            settings.pop("sweeps", None)
    else:
        settings["normalize"] = dm.normalization or "uint8"
        stored["depth"] = [dm.channels, dm._depth.white, dm.is_rgb8]
        inputs = {n: dataclasses.asdict(m) for n, m in dm._maps.items() if m.needed == "all"}
        settings["maps"] = inputs or None
    if dm.task == "segmentation":
        settings |= _segmentation_settings(dm)
    return stored | {"settings": _plain(settings)}


def _input_code(dm: Any) -> Iterator[Any]:
    """The functions that an input passes through, other than steps."""
    yield from (dm.format_batch, dm.finish_batch, type(dm.pipeline))
    yield from (role.decode for role in dm.reader.roles().values() if role.needed == "all")
    if dm.task == "lidar":
        yield dm.reader.read


def _acts_in_validation(step: Any) -> bool:
    return isinstance(step, Step) and (step.deterministic or type(step).settle is not Step.settle)


def _segmentation_settings(dm: Any) -> dict[str, Any]:
    classes, colors = dm.class_names, dm.palette.tolist()
    if len(set(map(tuple, colors))) == len(classes):  # the setting refuses a repeated colour
        classes = [{"name": n, "color": color} for n, color in zip(classes, colors, strict=True)]
    settings = {"classes": classes, "orientation": dm.reader.orientation}
    settings |= {"first_value": 0, "ignore_values": None}  # no mask is read
    if dm.batch_format in ("fcn", "fcn_data"):  # these batches hold the weights
        settings["class_weighting"] = dm.class_weights.tolist()
    return settings


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if type(value) in (str, int, float, bool, type(None)):
        return value
    if _CLASSES.get(type(value).__name__) is not type(value):
        return {_FOREIGN: type(value).__qualname__}
    # A field that is not compared, such as a curtain's model, is not a setting.
    names = (field.name for field in dataclasses.fields(value) if field.init and field.compare)
    return {_CLASS: type(value).__name__} | {name: _plain(getattr(value, name)) for name in names}


def entry_of(checkpoint: Any, where: str) -> dict[str, Any]:
    """The `stored_preprocessing` in a checkpoint, which `where` names in errors."""
    states = [checkpoint, *checkpoint.values()] if isinstance(checkpoint, dict) else []
    entries = [state[KEY] for state in states if _is_data_state(state) and KEY in state]
    if not entries:
        raise ConfigError(
            f"{where} does not say how its data was prepared. Save it from a Trainer that has"
            " datamodule=dm, or with dm.state_dict() as one of its entries. For an older"
            " checkpoint, give densefeed.preprocessor the DataModule that trained it."
        )
    if entries[0]["format_version"] > FORMAT_VERSION:
        raise ConfigError(f"{where} is from a later densefeed. Upgrade to use it.")
    return dict(entries[0])


def of_part(entry: Mapping[str, Any], where: str, part: str | None = None) -> Preprocessing:
    """The preprocessing of a mixture's `part`, or else of the first dataset that validates."""
    parts: dict[str, Preprocessing] = entry["parts"]
    if part is not None and part not in parts:
        raise ConfigError(f"{where} validated on no part {part}. {suggest(part, parts)}")
    chosen = parts[next(iter(parts)) if part is None else part]
    if chosen["custom"]:
        raise ConfigError(
            f"{where} was trained on inputs that pass through {chosen['custom'][0]}, which is not"
            " part of densefeed. Load new inputs with that DataModule, in mode=test."
        )
    return chosen


def _is_data_state(entry: Any) -> bool:
    return isinstance(entry, dict) and "densefeed_state_version" in entry


def restored_settings(stored: Preprocessing, where: str, **changes: Any) -> dict[str, Any]:
    """The settings with which the task's folder DataModule loads inputs to predict on."""

    def restored(value: Any, setting: str) -> Any:
        if isinstance(value, list):
            return [restored(item, setting) for item in value]
        if not isinstance(value, dict):
            return value
        name = value.get(_FOREIGN) or value.get(_CLASS)
        if _FOREIGN in value or (name and name not in _CLASSES):
            raise ConfigError(
                f"The {setting} of {where} has {name}, which is not part of densefeed, and a"
                f" checkpoint may not choose what is imported. Give {setting} again."
            )
        members = {key: restored(item, setting) for key, item in value.items() if key != _CLASS}
        return _CLASSES[name](**members) if name else members

    allowed = {*SETTINGS, "point_labels", "class_weighting"} - changes.keys()
    settings = {n: restored(value, n) for n, value in stored["settings"].items() if n in allowed}
    return settings | {"mode": "test"} | changes


def has_stored_normalization(state: Mapping[str, Any], dm: Any) -> bool:
    """Whether `dm.normalize` has exactly the mean and deviation that `state` has stored."""
    if not isinstance(given := getattr(dm, "normalize", None), transforms.Normalize):
        return False
    parts = state.get(KEY, {}).get("parts", {}).values()
    return any(part["settings"].get("normalize") == _plain(given) for part in parts)
