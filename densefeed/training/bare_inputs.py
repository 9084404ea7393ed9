"""Loads a bare folder or a single file for `command=predict`, as its checkpoint's run would."""

import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from densefeed.config.build import build, build_group
from densefeed.config.options import Node
from densefeed.datamodules import DataModule, preprocessing
from densefeed.datamodules.preprocessor import WHOLE_CLOUD, require_like_training
from densefeed.errors import ConfigError, DataError, counted, warn
from densefeed.storage.locations import store_at
from densefeed.storage.one_file import OneFile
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
    try:
        return _bare(settings, typed, path)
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


def _bare(settings: Node, typed: Collection[str], path: Path) -> DataModule:
    entry = preprocessing.entry_of(read_checkpoint(path), str(path))
    stored = preprocessing.of_part(entry, str(path))
    cls = preprocessing.folder_class(stored)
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
    values = preprocessing.restored_settings(stored, str(path), **changes)
    root = settings["dataset"]["root"]
    file = Path(str(root)).expanduser().absolute()
    is_input = os.path.isfile(file) and not store_at(file).is_folder("")  # an archive is a folder
    dm: DataModule = cls(root=OneFile(str(file.parent), file.name) if is_input else root, **values)
    if is_input and not len(dm.catalog.datasets()[""].listing.test):
        raise DataError(f"{file} is no input for {cls.task}. Give {_INPUTS[cls.task]}.")
    (source,) = dm.catalog.sources("test")
    if len(dm.catalog.datasets()[""].listing.labelled):
        raise DataError(f"{root} has labels, so it is no bare folder of inputs.")
    require_like_training(stored, source)
    if stored.get("camera_view"):
        warn(f"{WHOLE_CLOUD} For the view alone, give a folder in KITTI's layout.")
    if is_first_rank():
        say(f"Predicting on {counted(len(source.records), 'sample')} in {root}")
    return dm
