"""Loads a bare folder or a single file for `command=predict`, as its checkpoint's run would."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from densefeed.config.build import build, build_group
from densefeed.config.options import Node
from densefeed.datamodules import DataModule, preprocessing
from densefeed.datamodules.preprocessor import (
    FOLDER_CLASSES,
    keeps_camera_view,
    require_like_training,
)
from densefeed.errors import ConfigError, DataError, counted
from densefeed.storage.derived import cache_folder
from densefeed.storage.locations import store_at
from densefeed.storage.one_file import OneFile
from densefeed.storage.store import Store
from densefeed.study.attempt import is_first_rank
from densefeed.terminal import say
from densefeed.training.weights import read_checkpoint

_RUN_SETTINGS = (
    *("batch_size", "global_batch_size", "eval_batch_size", "num_gpus", "num_workers"),
    *("worker_type", "prefetch_mb", "pin_memory", "prediction_dir"),
)
_LISTING_SETTINGS = ("gaps", "stride", "exclude")
_INPUTS = {
    "segmentation": "a picture, or a folder of pictures",
    "flow": "a video, or a folder of frames",
    "lidar": "a cloud, or a folder of clouds",
}


def datamodule_to_predict(settings: Node, overrides: Sequence[str]) -> DataModule:
    """The configured dataset, unless the `dataset.root` that was typed holds only inputs."""
    typed = {text.lstrip("+~").partition("=")[0] for text in overrides}
    path = Path(str(settings["ckpt_path"] or settings["init_from"])).expanduser()
    if "dataset.root" not in typed or not settings["dataset"].get("root") or not path.is_file():
        return build(**settings)
    with suppress(ConfigError, DataError):
        if _is_at_root(dm := build(**settings), chosen=bool(typed & {"dataset", "mode"})):
            return dm
    store = _inputs_at(settings["dataset"]["root"], settings["cache"]["dir"])
    try:
        return _bare(settings, typed, path, store)
    except (ConfigError, DataError) as error:
        reason = error
    try:
        dm = build(**settings)
        dm.catalog.sources(dm.splits[-1])
    except (ConfigError, DataError) as error:
        raise type(reason)(f"{reason}\nIt cannot be read as the dataset either: {error}") from None
    if dm.val_dataset is not None or not _listings_at_root(dm):  # dataset.root would be ignored
        raise reason
    return dm


def _inputs_at(root: Any, cache_dir: Any) -> Store:
    """The folder or archive at `root`, or a store that holds only the file at `root`."""
    store = store_at(root, cache_folder(cache_dir))
    if store.is_folder(""):
        return store
    file = Path(str(root)).expanduser().absolute()
    if not file.is_file():
        raise DataError(
            f"dataset.root is {store.root}, but nothing was found there. Give the dataset's folder,"
            " a folder of inputs, or one input file."
        )
    return OneFile(str(file.parent), file.name)


def _listings_at_root(dm: DataModule) -> list[Any]:
    listings = (dataset.listing for dataset in dm.catalog.datasets().values())
    return [listing for listing in listings if listing.root == dm.root]


def _is_at_root(dm: DataModule, chosen: bool) -> bool:
    """Whether `root` holds the dataset. `chosen` says that the user typed a dataset or a mode."""
    if dm.mode == "test":
        return bool(_listings_at_root(dm) and dm.catalog.sources("test"))
    if getattr(dm, "point_labels", None) not in (None, "file") and not chosen:
        return False  # any cloud would pass for a labelled one, and most would go to training
    found = _listings_at_root(dm)
    return any(each.store and (each.reader.markers or len(each.labelled)) for each in found)


def _bare(settings: Node, typed: Collection[str], path: Path, store: Store) -> DataModule:
    entry = preprocessing.entry_of(read_checkpoint(path), str(path))
    stored = preprocessing.of_part(entry, str(path))
    cls = FOLDER_CLASSES[stored["task"]]
    changes = {name: settings[name] for name in _RUN_SETTINGS if settings[name] is not None}
    for key in typed:
        group, _, inner = key.partition(".")
        node, name = settings, group
        if group == "dataset":
            node, name = settings["dataset"], inner.partition(".")[0]
        if name in (*preprocessing.SETTINGS, *_LISTING_SETTINGS) and name in node:
            value = node[name]
            is_group = node is settings and isinstance(value, dict)
            if name in cls.__dataclass_fields__:
                changes[name] = build_group(cls, name, value) if is_group else value
    if "dataset.field_of_view" in typed:
        changes["field_of_view"] = settings["dataset"].get("field_of_view")
    values = preprocessing.restored_settings(stored, str(path), **changes)
    in_view = keeps_camera_view(stored, values)
    root, is_file = settings["dataset"]["root"], isinstance(store, OneFile)
    dm: DataModule = cls(root=store if is_file else root, **values)
    listing = dm.catalog.datasets()[""].listing
    if is_file and not len(listing.test):
        raise DataError(f"{root} is not an input for {cls.task}. Give {_INPUTS[cls.task]}.")
    (source,) = dm.catalog.sources("test")
    if len(listing.labelled):
        raise DataError(f"{root} has labels, so it is not a bare folder of inputs.")
    require_like_training(stored, source)
    if in_view:
        raise ConfigError(
            "The model was trained on the points that KITTI's camera sees, but bare clouds have no"
            " calibration. Give a folder in KITTI's layout, or take the whole clouds with"
            " ++dataset.field_of_view=false."
        )
    if is_first_rank():
        say(f"Predicting on {counted(len(source.records), 'sample')} in {root}")
    return dm
