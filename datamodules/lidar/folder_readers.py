"""Where a user's own clouds and labels lie, and how they are read."""

import functools
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from densefeed.datamodules.lidar.reader import LidarReader
from densefeed.datamodules.lidar.scan_lists import (
    listed,
    unread_clouds,
    warn_of_unread,
    with_splits,
)
from densefeed.datamodules.segmentation.class_settings import DescribedClassesReader
from densefeed.datamodules.segmentation.classes import Classes
from densefeed.errors import ConfigError, DataError, warn
from densefeed.formats.depth import decode_depth
from densefeed.formats.point_labels import LABEL_SUFFIXES, ClassValues, decode_point_classes
from densefeed.formats.scans import Origin, Scan, ScanChoice, decode_scan
from densefeed.loading.files import Files, Role
from densefeed.samples import IGNORE, Array, LidarSample, Record, read_only
from densefeed.storage.tree import Tree
from densefeed.transforms.lidar.curtain.depth import DepthImage

DEPTH_ADVICE = (
    "Depth images need dataset.focal_length in pixels and dataset.depth_unit in metres: 725 and"
    " 0.01 for Virtual KITTI."
)
_PLAIN, _NAMED = (r"\.(?:bin|npy)",), (r"\.(?:pcd|ply|las)", r"\.laz")
_LABEL_MARK = re.compile(r"[_.-]labels?$")
_NO_CLASS = 0xFFFF  # in a saved prediction


@dataclass(frozen=True, kw_only=True)
class LidarFolderReader(LidarReader):
    """`points/<id>.*`, and `labels/<id>.txt` with lines `x y z l w h yaw class`.

    Without `labels`, or in a bare folder, the clouds are test data.
    """

    focal_length: float | None
    depth_unit: float | None
    # The caches know these through the scan's role.
    fields: Sequence[str | int] | None = field(default=None, repr=False)
    origin: Origin | None = field(default=None, repr=False)
    min_iou: float | Mapping[str, float] | None = field(default=None, repr=False)  # for the scores

    def labelled_records(self, tree: Tree) -> Iterator[Record]:
        if not tree.holds("labels"):
            return
        clouds, labels = self.scenes(tree), tree.below("labels", r"\.txt")
        for record in self.listed_records(tree, clouds, labels):
            yield record._replace(files=record.files | {"labels": f"labels/{record.id}.txt"})

    def listed_records(
        self, tree: Tree, clouds: Mapping[str, str], labels: Mapping[str, str]
    ) -> Iterator[Record]:
        """Those for training and validation, with their scans alone."""
        present = (clouds.keys() | labels.keys()).difference(listed(tree, "test") or ())
        for name, split in with_splits(tree, present):
            yield Record(name, self._scan(name, clouds), split, scene=name.rpartition("/")[0])

    def test_records(self, tree: Tree) -> Iterator[Record]:
        clouds = self.scenes(tree)
        for name in listed(tree, "test") or (() if self.has_label_files(tree) else clouds):
            yield Record(name, self._scan(name, clouds))

    def has_label_files(self, tree: Tree) -> bool:
        return tree.holds("labels")

    def layout_advice(self, tree: Tree, test: bool) -> str:
        if test or self.has_label_files(tree):
            return ""
        return (
            f"{tree.root} has no labels/ folder. Use mode=test; or if points have classes, set"
            " dataset.point_labels to their field, or to file for files beside the clouds."
        )

    def suffixes(self) -> tuple[str, ...]:
        """Of files with the same name, the first kind is read, and the rest count as its copies."""
        return _NAMED + _PLAIN if self.fields else _PLAIN + _NAMED

    def scenes(self, tree: Tree) -> dict[str, str]:
        """Each scan's path, by its id."""
        if not self.focal_length and tree.holds("depth") and not tree.holds("points"):
            raise ConfigError(f"{tree.root} holds depth images and no points. {DEPTH_ADVICE}")
        top = "depth" if self.focal_length else "points"
        if not tree.holds(top) and not tree.holds("labels"):
            top = ""
        if self.focal_length:
            return tree.below(top, r"\.png")
        scenes, unread = dict[str, str](), list[str]()
        for folder in tree.walk(top):
            found: dict[str, str] = {}
            for suffixes in self.suffixes():
                for stem, path in tree.by_stem(folder, suffixes).items():
                    if posixpath.basename(path) not in found:  # as x.pcd is beside x.pcd.bin
                        found.setdefault(stem, path)
            unread += unread_clouds(tree, folder, found)
            below = folder.removeprefix(top).strip("/")
            scenes |= {posixpath.join(below, stem): path for stem, path in found.items()}
        for path in scenes.values():
            stem, suffix = posixpath.splitext(path)
            if re.fullmatch(_NAMED[0], suffix) and tree.find(f"{stem}.laz"):
                warn(f"{stem}.laz and any like it are taken for copies, and {path} is read.")
                break
        warn_of_unread(tree, [path for path in unread if not self.is_label_file(path)])
        return {name: path for name, path in scenes.items() if not self.is_label_file(path)}

    def is_label_file(self, path: str) -> bool:
        """Whether a file among the clouds is none, by its name."""
        return False

    def _scan(self, name: str, clouds: Mapping[str, str]) -> dict[str, str]:
        if name in clouds:
            return {"scan": clouds[name]}
        if self.focal_length:
            return {"scan": f"depth/{name}.png"}
        usual = posixpath.splitext(next(iter(clouds.values()), "a.bin"))[1]
        return {"scan": f"points/{name}{usual}"}

    def roles(self) -> dict[str, Role]:
        chosen = (ScanChoice(self.fields, self.origin),) if self.fields or self.origin else ()
        scan = Role(decode_scan, (self.num_features, *chosen))
        return super().roles() | {"scan": Role(decode_depth) if self.focal_length else scan}

    def read(self, files: Files, class_names: tuple[str, ...]) -> LidarSample:
        if self.focal_length:
            sample, depth = self.read_depth(files, class_names)
            sample.points = read_only(depth.cloud(), np.float32)
            return sample
        if files.roles["scan"].decode is not decode_scan:  # a subclass has its own
            return super().read(files, class_names)
        scan = self.read_scan(files)
        sample = LidarSample(scan.points, point_labels=scan.labels, origin=scan.origin)
        return self.with_labels(sample, files, class_names)

    def read_scan(self, files: Files) -> Scan:
        return Scan.unpacked(files.read("scan"), self.num_features, labelled=False)

    def read_depth(
        self, files: Files, class_names: tuple[str, ...]
    ) -> tuple[LidarSample, DepthImage]:
        if not (self.focal_length and self.depth_unit):
            return super().read_depth(files, class_names)
        depth = DepthImage(files.read("scan"), self.depth_unit, self.focal_length)
        return self.with_labels(LidarSample(np.empty((0, 4))), files, class_names), depth


@dataclass(frozen=True, kw_only=True)
class LabelledPointsReader(LidarFolderReader):
    """The same clouds, with a class for each point. `LidarFolderDataModule` has the fields."""

    point_labels: str | int
    classes: Sequence[str | Mapping[str, Any]] | None
    first_value: int
    ignore_values: Sequence[int] | None

    @property
    def in_files(self) -> bool:
        return self.point_labels == "file"

    @functools.cached_property
    def described(self) -> Classes:
        return DescribedClassesReader(
            classes=self.classes or (),
            first_value=self.first_value,
            ignore_values=self.ignore_values,
            ignore_colors=(),
            palette_masks=None,
            transparent=None,
        ).mask_classes()

    @functools.cached_property
    def values(self) -> ClassValues:
        if not self.classes:
            return ((-1, IGNORE),)
        usual = {-1: IGNORE} if self.ignore_values is None else {}
        return tuple(sorted((usual | dict(self.described.by_value)).items()))

    def labelled_records(self, tree: Tree) -> Iterator[Record]:
        clouds = self.scenes(tree)
        if not self.in_files:
            yield from self.listed_records(tree, clouds, {})
        elif labels := self._label_files(tree, clouds):
            some, usual = next(iter(labels.items()))
            before, _, after = usual.rpartition(some)
            for record in self.listed_records(tree, clouds, labels if tree.holds("labels") else {}):
                path = labels.get(record.id, before + record.id + after)
                yield record._replace(files=record.files | {"point_labels": path})

    def _label_files(self, tree: Tree, clouds: Mapping[str, str]) -> dict[str, str]:
        """By id: those in `labels`, or without that folder, those beside their clouds."""
        top = next((name for name in ("labels", "points") if tree.holds(name)), "")
        labels: dict[str, str] = {}
        for suffixes in (r"\.npy", r"\.(?:label|labels|seg|txt)"):  # apart: a cloud may be a .npy
            for stem, path in tree.below(top, suffixes).items():
                plain = stem in clouds and top == "labels"
                name = stem if plain else _LABEL_MARK.sub("", stem)
                if path == clouds.get(name) or not (name in clouds or top == "labels"):
                    continue
                if labels.setdefault(name, path) != path:
                    tree.rivals[labels[name]] = path
        return labels

    def has_label_files(self, tree: Tree) -> bool:
        return self.in_files and bool(self._label_files(tree, self.scenes(tree)))

    def layout_advice(self, tree: Tree, test: bool) -> str:
        if test or not self.in_files or self.has_label_files(tree):
            return ""
        return (
            f"{tree.root} has no file of labels, such as labels/a.label or a_labels.npy for a cloud"
            " a.ply. Add them, set dataset.point_labels to a field, or use mode=test."
        )

    def suffixes(self) -> tuple[str, ...]:
        return (*_NAMED, r"\.bin", r"\.npy")

    def is_label_file(self, path: str) -> bool:
        stem, suffix = posixpath.splitext(path)
        return bool(
            self.in_files and re.fullmatch(LABEL_SUFFIXES, suffix) and _LABEL_MARK.search(stem)
        )

    def roles(self) -> dict[str, Role]:
        labels = Role(decode_point_classes, (self.values,), needed="labelled")
        return {"scan": super().roles()["scan"]} | (
            {"point_labels": labels} if self.in_files else {}
        )

    def default_classes(self, samples: Iterable[Files]) -> Sequence[str]:
        if self.classes:
            return self.described.names
        advice = "Write them as [ground,tree], or [{name:ground,value:2},{name:tree,value:5}]."
        try:
            for files in samples:
                self.read_point_labels(files)
                break
        except DataError as error:  # which lists the first file's values
            advice = str(error)
        raise ConfigError(f"dataset.point_labels is set, but dataset.classes is not. {advice}")

    def read_scan(self, files: Files) -> Scan:
        if self.in_files or files.record.split == "test":
            return super().read_scan(files)
        choice = ScanChoice(self.fields, self.origin, (self.point_labels, self.values))
        packed = files.read_with("scan", decode_scan, self.num_features, choice)
        return Scan.unpacked(packed, self.num_features, labelled=True)

    def read_point_labels(self, files: Files) -> Array:
        labels = files.read("point_labels") if self.in_files else self.read_scan(files).labels
        return np.asarray(labels)

    def decode_point_labels(self, data: bytes, path: str) -> Array:
        return decode_point_classes(data, path, ((_NO_CLASS, IGNORE), *self.values))

    def save_point_labels(self, record: Record, labels: Array, folder: Path) -> Path:
        """As the values that the dataset's own files store."""
        stored = np.full(IGNORE + 1, _NO_CLASS)
        stored[: len(self.described.names)] = self.described.stored_values()
        return super().save_point_labels(record, stored[labels], folder)
