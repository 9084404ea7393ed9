"""Where a user's own clouds and labels lie, and how they are read."""

import functools
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from densefeed.datamodules.labels.class_settings import DescribedClassesReader
from densefeed.datamodules.labels.classes import Classes
from densefeed.datamodules.lidar.datasets.folder_layout import (
    MANIFEST_ADVICE,
    Folders,
    box_files,
    folders_of,
    place_of,
    unread_labels,
)
from densefeed.datamodules.lidar.datasets.scan_lists import (
    is_surely_cloud,
    listed,
    unread_clouds,
    warn_of_unread,
    with_splits,
)
from densefeed.datamodules.lidar.reader import LidarReader, decode_boxes
from densefeed.errors import ConfigError, DataError, counted, warn
from densefeed.formats.box_json import LABELCLOUD_SETTINGS, AngleUnit, decode_angle_unit, is_json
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
_LAS_BOUNDS = (179, 48)  # where a header gives the extent of its points, and in how many bytes
_NO_CLASS = 0xFFFF  # in a saved prediction


@dataclass(frozen=True, kw_only=True)
class LidarFolderReader(LidarReader):
    """`points/<id>.*`, and `labels/<id>.txt` with lines `x y z l w h yaw class`.

    The folders and JSON files of labelCloud and SUSTechPOINTS are read too. Without labels, or in a
    bare folder, the clouds are test data.
    """

    focal_length: float | None
    depth_unit: float | None
    # The caches know these through the scan's role.
    fields: Sequence[str | int] | None = field(default=None, repr=False)
    origin: Origin | None = field(default=None, repr=False)
    field_origin: Sequence[int] | None = field(default=None, repr=False)
    angle_unit: AngleUnit | None = field(default=None, repr=False)
    min_iou: float | Mapping[str, float] | None = field(default=None, repr=False)  # for the scores

    def labelled_records(self, tree: Tree) -> Iterator[Record]:
        places = self.folders(tree)
        if not any(tree.holds(place.labels) for place in places):
            return
        clouds = self.scenes(tree)
        if not (labels := box_files(tree, places, clouds)):
            return
        suffix = posixpath.splitext(next(iter(labels.values())))[1]
        listed_test = set(listed(tree, "test") or ())
        waiting = [name for name in self._not_labelled_yet(tree, clouds) if name not in listed_test]
        if waiting:
            warn(
                f"Test data: {counted(len(waiting), 'cloud')} with no box file, such as"
                f" {tree.root / clouds[waiting[0]]}. If a cloud has no objects, save its empty"
                " labels in the labelling tool."
            )
        for record in self.listed_records(tree, clouds, labels, waiting):
            place, name = place_of(places, record.id)
            yield record._replace(files=record.files | {"labels": f"{place.labels}/{name}{suffix}"})

    def listed_records(
        self,
        tree: Tree,
        clouds: Mapping[str, str],
        labels: Mapping[str, str],
        unlabelled: Iterable[str] = (),
    ) -> Iterator[Record]:
        """Those for training and validation, with their scans alone."""
        present = (clouds.keys() | labels.keys()).difference(listed(tree, "test") or (), unlabelled)
        places = self.folders(tree)
        for name, split in with_splits(tree, present):
            files = self._scan(places, name, clouds)
            yield Record(name, files, split, scene=name.rpartition("/")[0])

    def test_records(self, tree: Tree) -> Iterator[Record]:
        clouds, places = self.scenes(tree), self.folders(tree)
        labelled = self.has_label_files(tree, clouds)
        unlabelled = self._not_labelled_yet(tree, clouds) if labelled else clouds
        for name in listed(tree, "test") or unlabelled:
            yield Record(name, self._scan(places, name, clouds))

    def has_label_files(self, tree: Tree, clouds: Mapping[str, str]) -> bool:
        return bool(box_files(tree, self.folders(tree), clouds))

    def _not_labelled_yet(self, tree: Tree, clouds: Mapping[str, str]) -> list[str]:
        """The labelling tools write a file only for the clouds that someone has worked on."""
        labels = box_files(tree, self.folders(tree), clouds)
        if not any(map(is_json, labels.values())):
            return []
        return [name for name in clouds if name not in labels]

    def layout_advice(self, tree: Tree, test: bool) -> str:
        clouds = self.scenes(tree)
        if not clouds:
            return (
                f"{tree.root} holds no clouds. They go in points/, as .bin, .npy, .pcd, .ply, .las"
                f" or .laz. {MANIFEST_ADVICE}"
            )
        if test:
            return (
                f"{tree.root} holds no test set. List its ids in ImageSets/test.txt, or change"
                f" mode. {MANIFEST_ADVICE}"
            )
        if self.has_label_files(tree, clouds):
            return ""
        if other := next(unread_labels(tree, clouds.values()), None):
            found = f"{tree.root / other} may hold labels, but is not read in that format or place."
        else:
            found = f"{tree.root} has no labels/ folder with labels. Use mode=test, or add them."
        return f"{found} {self.labels_advice()} {MANIFEST_ADVICE}"

    def labels_advice(self) -> str:
        return (
            "Boxes go in labels/<id>.txt, a line for each: x y z l w h yaw class. The JSON files of"
            " labelCloud and SUSTechPOINTS are read too, and KITTI's export needs"
            " dataset=kitti_object. If points have classes, set dataset.point_labels to their"
            " field, or to file for files beside the clouds."
        )

    def suffixes(self) -> tuple[str, ...]:
        """Of files with the same name, the first kind is read, and the rest count as its copies."""
        return _NAMED + _PLAIN if self.fields else _PLAIN + _NAMED

    def folders(self, tree: Tree) -> list[Folders]:
        return folders_of(tree, "depth" if self.focal_length else "points")

    def scenes(self, tree: Tree) -> dict[str, str]:
        """Each scan's path, by its id."""
        if not self.focal_length and tree.holds("depth") and not tree.holds("points"):
            raise ConfigError(
                f"{tree.root} holds depth images and no points. {DEPTH_ADVICE} {MANIFEST_ADVICE}"
            )
        scenes, unread = dict[str, str](), list[str]()
        for place in self.folders(tree):
            for folder in tree.walk(place.clouds):
                found, others = self._scans_in(tree, folder, among_clouds=bool(place.clouds))
                below = posixpath.join(place.prefix, folder.removeprefix(place.clouds).strip("/"))
                scenes |= {posixpath.join(below, stem): path for stem, path in found.items()}
                unread += others
        _check_compressed_copies(tree, scenes.values())
        warn_of_unread(tree, unread)
        if not scenes and tree.holds("labels"):
            _refuse_clouds_elsewhere(tree)
        return scenes

    def _scans_in(
        self, tree: Tree, folder: str, among_clouds: bool
    ) -> tuple[dict[str, str], list[str]]:
        """A folder's scans by their stems, and the paths of its clouds in other formats."""
        if self.focal_length:
            return tree.by_stem(folder, r"\.png"), []
        found: dict[str, str] = {}
        for suffixes in self.suffixes():
            for stem, path in tree.by_stem(folder, suffixes).items():
                if posixpath.basename(path) not in found:  # as x.pcd is beside x.pcd.bin
                    found.setdefault(stem, path)
        unread = unread_clouds(tree, folder, found)
        unread = {stem: path for stem, path in unread.items() if not self.is_label_file(path)}
        found = {stem: path for stem, path in found.items() if not self.is_label_file(path)}
        if found or among_clouds:
            # They stay samples, so that the index reports them as missing, and none is lost.
            suffix = posixpath.splitext(next(iter(found.values()), "a.bin"))[1]
            for stem in (stem for stem, path in unread.items() if is_surely_cloud(path)):
                found[stem] = posixpath.join(folder, stem + suffix)
        return found, list(unread.values())

    def is_label_file(self, path: str) -> bool:
        """Whether a file among the clouds is none, by its name."""
        return False

    def _scan(self, places: list[Folders], name: str, clouds: Mapping[str, str]) -> dict[str, str]:
        if name in clouds:
            return {"scan": clouds[name]}
        usual = next(iter(clouds.values()), "a.png" if self.focal_length else "a.bin")
        place, name = place_of(places, name)
        return {"scan": posixpath.join(place.clouds, name + posixpath.splitext(usual)[1])}

    @property
    def scan_choice(self) -> ScanChoice:
        return ScanChoice(self.fields, self.origin, field_origin=self.field_origin)

    def roles(self) -> dict[str, Role]:
        chosen = () if self.scan_choice == ScanChoice() else (self.scan_choice,)
        scan = Role(decode_scan, (self.num_features, *chosen))
        roles = super().roles() | {"scan": Role(decode_depth) if self.focal_length else scan}
        if self.angle_unit:
            roles["labels"] = replace(roles["labels"], arguments=(self.angle_unit,))
        return roles

    def read(self, files: Files, class_names: tuple[str, ...]) -> LidarSample:
        if self.focal_length:
            sample, depth = self.read_depth(files, class_names)
            sample.points = read_only(depth.cloud(), np.float32)
            return sample
        if files.roles["scan"].decode is not decode_scan:  # a subclass has its own
            return super().read(files, class_names)
        scan = self.read_scan(files)
        sample = LidarSample(
            scan.points,
            point_labels=scan.labels,
            origin=scan.origin,
            field_origin=scan.field_origin,
        )
        return self.with_labels(sample, files, class_names)

    def read_box_table(self, files: Files, class_names: tuple[str, ...]) -> Array:
        path, role = files.record.files["labels"], files.roles["labels"]
        if role.decode is decode_boxes and is_json(path) and not self.angle_unit:
            settings = posixpath.join(posixpath.dirname(path), LABELCLOUD_SETTINGS)
            if files.store.stamp(settings):
                unit = decode_angle_unit(files.store.read(settings), files.store.name(settings))
                return files.read("labels", class_names, unit)
        return super().read_box_table(files, class_names)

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

    def has_label_files(self, tree: Tree, clouds: Mapping[str, str]) -> bool:
        return self.in_files and bool(self._label_files(tree, clouds))

    def _not_labelled_yet(self, tree: Tree, clouds: Mapping[str, str]) -> list[str]:
        return []

    def labels_advice(self) -> str:
        return (
            "A cloud a.ply needs a file such as labels/a.label or a_labels.npy. Add those, or set"
            " dataset.point_labels to a field."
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
        choice = replace(self.scan_choice, labels=(self.point_labels, self.values))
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


def _check_compressed_copies(tree: Tree, paths: Iterable[str]) -> None:
    """A `.laz` beside another cloud of its name is a copy, unless their headers disagree."""
    copies = []
    for path in paths:
        stem, suffix = posixpath.splitext(path)
        if re.fullmatch(_NAMED[0], suffix) and (copy := tree.find(f"{stem}.laz")):
            own = tree.find(path) if suffix == ".las" else None
            if own and tree.store.read(own, *_LAS_BOUNDS) != tree.store.read(copy, *_LAS_BOUNDS):
                tree.rivals[path] = copy
            else:
                copies.append(path)
    if copies:
        stem = posixpath.splitext(copies[0])[0]
        warn(f"{stem}.laz and any like it are taken for copies, and {copies[0]} is read.")


def _refuse_clouds_elsewhere(tree: Tree) -> None:
    for folder in tree.folders():
        if folder != "labels" and any(tree.match(folder, rf".+(?:{'|'.join(_PLAIN + _NAMED)})")):
            raise DataError(
                f"{tree.root} has labels/, but no clouds in points/. If they are those in"
                f" {folder}/, rename that folder. {MANIFEST_ADVICE}"
            )
