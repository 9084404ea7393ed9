"""Prepares one new input in the way that a run prepared its validation data."""

import copy
import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from densefeed.datamodules.depth import Depth, SameDepth, find_depth
from densefeed.datamodules.flow.datasets.folder import FlowFolderDataModule
from densefeed.datamodules.item_files import ItemFile, encode
from densefeed.datamodules.item_store import MANIFEST, ItemStore
from densefeed.datamodules.lidar.datasets.folder import LidarFolderDataModule
from densefeed.datamodules.own_datasets import item_roles
from densefeed.datamodules.preprocessing import Preprocessing, restored_settings
from densefeed.datamodules.segmentation.datasets.folder import SegmentationFolderDataModule
from densefeed.errors import ConfigError, DataError, counted, suggest
from densefeed.formats import kitti
from densefeed.formats.images import open_image
from densefeed.formats.points import decode_cloud
from densefeed.loading.batches import BatchMaker, as_tensors
from densefeed.loading.cache import Cache
from densefeed.loading.files import Files
from densefeed.loading.order import Key
from densefeed.loading.pipeline import Source
from densefeed.loading.rows import Memory
from densefeed.samples import Array, Batch, LidarSample, Record
from densefeed.storage.folder import is_file, read_file

_USUAL_IMAGE_SIZE = (375, 1242)
FOLDER_CLASSES: dict[str, Any] = {
    cls.task: cls
    for cls in (FlowFolderDataModule, SegmentationFolderDataModule, LidarFolderDataModule)
}
"""The DataModule that loads new inputs, for each task."""


class Preprocessor:
    """Turns one picture, pair of frames or cloud into a batch. `densefeed.preprocessor` makes it.

    Attributes:
        datamodule: A DataModule with the run's settings and no data. It has such attributes as
            `class_names`, `palette`, `normalization` and `anchors`.
    """

    def __init__(self, stored: Preprocessing, where: str, **changes: Any) -> None:
        cls, settings = FOLDER_CLASSES[stored["task"]], restored_settings(stored, where, **changes)
        self._in_view = keeps_camera_view(stored, settings)
        known = [field.name for field in dataclasses.fields(cls)]
        if "camera_view" in stored:
            known.append("field_of_view")
        if unknown := changes.keys() - set(known):
            name = min(unknown)
            raise ConfigError(f"{name} is not a setting. {suggest(name, known)}")
        if settings.get("maps"):  # the call gives each map, so no folder is searched
            unplaced = {"folder": None, "suffix": ""}
            settings["maps"] = {name: entry | unplaced for name, entry in settings["maps"].items()}
        if settings.get("frames") not in (None, 2):
            raise ConfigError(
                f"{where} was trained on clips of {settings['frames']} frames, but the preprocessor"
                " takes a pair. Use command=predict on a video or a folder, or give frames=2."
            )
        if settings.pop("sweeps", 1) > 1:  # the caller joins them, and adds each point's time lag
            settings["num_features"] += 1
            settings["fields"] = settings["field_origin"] = None
        self._tile = settings.pop("tile", None)
        settings.pop("tile_overlap", None)
        self._stored = stored
        self._roles = {
            n: need for n, need in item_roles(cls.task, settings).items() if need == "all"
        }
        self.datamodule: Any = cls(**settings, root=ItemStore({}, self._roles), manifest=MANIFEST)
        if "depth" in stored:  # the bit depth usually comes from the data, but here there is none
            channels, white, is_rgb8 = stored["depth"]
            example = None if is_rgb8 else np.zeros((1, 1, channels), np.float32)
            vars(self.datamodule)["_depth"] = Depth(channels, white, example)

    def __call__(self, *inputs: Any, model: Any = None, calib: Any = None, **maps: Any) -> Batch:
        """The normalised batch on the CPU, as `dm.to_device` gives it for an unlabelled sample.

        Args:
            inputs: One picture, two frames or one cloud, each as `from_datasets` takes it. If
                the run joined sweeps, give the joined cloud, with each point's time lag last.
            model: The model that guides light curtains. The batch has a row for each curtain step.
            calib: The path of a KITTI scan's calibration, if it is not in `calib` beside the scan's
                folder. The cloud is cut to the camera's view if the run did that, unless the
                preprocessor was made with `field_of_view=False`.
            maps: Each further map that is an input, by its name.
        """
        given = dict(zip(self._roles, inputs, strict=False)) | maps
        if len(inputs) + len(maps) != len(self._roles) or given.keys() != self._roles.keys():
            raise ConfigError(
                f"The preprocessor takes these inputs: {', '.join(self._roles)}. Give each as an"
                " argument of its own, for one sample at a time."
            )
        item: dict[str, Any] = {role: encode(role, v, f"The {role}") for role, v in given.items()}
        origin = next(iter(item.values())).origin
        item["id"] = Path(origin).stem or "input"
        camera: dict[str, Any] = {}
        if self._in_view:
            item["scan"], camera = _in_camera_view(item["scan"], calib)
        elif calib:
            raise ConfigError(
                "calib is only for cutting a cloud to KITTI's field of view, but this preprocessor"
                " takes whole clouds. Leave calib out."
            )
        source = self._source(ItemStore({"test": [item]}, self._roles, {"id": "id"}))
        if camera:
            source = dataclasses.replace(
                source, alter=lambda s, _: dataclasses.replace(s, **camera)
            )
        require_like_training(self._stored, source)
        steps = source.rollout.length if source.rollout else 1
        keys = [Key(0, n // steps, n, step=n % steps) for n in range(source.size)]
        maker, memory = BatchMaker([source], Cache(), model=lambda: model), Memory()
        batch = maker.finish(as_tensors(maker.arrays(keys, memory), memory), memory, kept={})
        batch = self.datamodule.to_device(self.datamodule.format_batch(batch), "cpu")
        if self._tile and (batch["source_size"][0].numpy() > self._tile).any():
            raise ConfigError(
                f"The model was trained on tiles of {self._tile}, but the picture is"
                f" {batch['source_size'][0].tolist()}. Use command=predict, which joins the tiles'"
                " predictions, or give the preprocessor tile=None to take the picture whole."
            )
        # `to_source` reads the input for the points that the batch leaves out, or for its gaps.
        if "scan" in item or ("no_data" in batch and batch["no_data"].any()):
            batch["source"] = _Input(source.files(source.index[0], Cache()))
        return dict(batch)

    def _source(self, store: ItemStore) -> Source:
        # Only the listing is made again, since a pipeline may take long to build.
        pipeline, dm = self.datamodule.pipeline, copy.copy(self.datamodule)
        if hasattr(pipeline, "check_depth"):  # it would compare this input with earlier ones
            pipeline = dataclasses.replace(pipeline, check_depth=SameDepth())
        vars(dm).pop("_root_store", None)
        vars(dm)["root"] = store
        index = dm.make_listing(dm.reader).test
        return Source(index, pipeline, rollout=pipeline.rollout(training=False))

    def to_source(self, batch: Batch, predictions: Any) -> Any:
        """The prediction on the input's own grid, or in its frame, as `dm.to_source` gives it.

        `predictions` has one entry for each row of the batch. With light curtains, the result is
        that of the last curtain step.
        """
        rows = len(batch["id"])
        if isinstance(predictions, Mapping):
            raise ConfigError(
                f"The predictions are a dict of {', '.join(map(str, predictions))}. Give the entry"
                " that holds them, or for boxes, a list with a dict for each row."
            )
        if len(predictions) != rows:
            raise ConfigError(
                f"The predictions have the length {len(predictions)}, but the batch has"
                f" {counted(rows, 'row')}. Keep the batch's axis on the model's output."
            )
        pipeline = self.datamodule.pipeline
        files = Files(Record(batch["id"][0], {}), pipeline.roles, self.datamodule.root, Cache())
        files = batch["source"].files if "source" in batch else files
        return pipeline.to_source(predictions[rows - 1], batch, rows - 1, files)


class _Input:
    """Holds an input's files in a batch. Code that moves a batch to a device leaves it alone."""

    def __init__(self, files: Files) -> None:
        self.files = files


def keeps_camera_view(stored: Preprocessing, settings: dict[str, Any]) -> bool:
    """Whether clouds must be cut to KITTI's view. It removes `field_of_view` from `settings`.

    No folder DataModule has that setting. A depth image shows only the camera's view anyway.
    """
    wanted = settings.pop("field_of_view", stored.get("camera_view"))
    return bool(wanted and not settings.get("focal_length"))


def _in_camera_view(scan: ItemFile, calib: Any) -> tuple[ItemFile, dict[str, Any]]:
    """The part of a scan that KITTI's reader keeps, and the camera's fields of its sample."""
    path = Path(scan.origin)
    if not calib and scan.origin and is_file(beside := path.parents[1] / f"calib/{path.stem}.txt"):
        calib = beside
    if not calib:
        raise ConfigError(
            "The model was trained on the points that KITTI's camera sees, but this cloud has no"
            " calibration. Give that file's path as calib. To take the whole cloud, make the"
            " preprocessor with field_of_view=False."
        )
    camera, size = kitti.decode_camera(read_file(calib), os.fspath(calib)), _USUAL_IMAGE_SIZE
    images = Path(calib).absolute().parents[1] / "image_2"
    for photo in filter(is_file, (images / f"{Path(calib).stem}.{e}" for e in ("png", "jpg"))):
        width, height = open_image(read_file(photo), photo).size
        size = (height, width)
    points = decode_cloud(scan.data, scan.origin or "The scan")
    seen = kitti.points_in_view(points, kitti.lidar_to_pixels(camera), *size)
    return encode("scan", seen, "The scan"), {"camera": camera, "image_size": size}


def require_like_training(stored: Preprocessing, source: Source) -> None:
    """Refuse inputs whose values would mean something else to the model. Checks the first only."""
    if "depth" in stored:
        _require_depth(source, *stored["depth"])
    elif stored["time_lags"]:
        _require_time_lags(source)


def _require_depth(source: Source, channels: int, white: float, is_rgb8: bool) -> None:
    found = find_depth([source])
    if (found.channels, found.white, found.example is None) != (channels, white, is_rgb8):
        dtype = "uint8" if found.example is None else found.example.dtype
        levels = "floats" if white == 1 else f"whole numbers up to {white:g}"
        trained = "8-bit RGB" if is_rgb8 else f"{counted(channels, 'channel')} of {levels}"
        raise DataError(
            f"Sample {source.index[0].id} is a {found.channels}-channel {dtype} image, but the"
            f" model was trained on {trained}. Convert it, or set bands and value_range."
        )


def _require_time_lags(source: Source) -> None:
    """A raw nuScenes scan has a beam's number where a joined cloud has a time lag."""
    sample: LidarSample = source.read(record := source.index[0], Cache())
    fifth: Array = sample.points[:, 4]
    if fifth.any() and np.array_equal(fifth, fifth.round()):
        raise DataError(
            f"{record.path('scan')} has beam numbers as its fifth value, but the model was trained"
            " on joined sweeps, with each point's time lag in seconds there. Give such a cloud: for"
            " a single sweep, set the fifth value to 0."
        )
