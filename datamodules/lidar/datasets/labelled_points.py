"""The reader for a user's own clouds with a class for each point."""

import functools
import itertools
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

import numpy as np

from densefeed.datamodules.labels.class_settings import parse_classes
from densefeed.datamodules.labels.classes import Classes
from densefeed.datamodules.lidar.datasets.drives import drive_roles
from densefeed.datamodules.lidar.datasets.folder_layout import NAMED_SUFFIXES, Folders
from densefeed.datamodules.lidar.datasets.folder_reader import NEVER_IN_KEY, LidarFolderReader
from densefeed.errors import ConfigError, DataError
from densefeed.formats.point_labels import LABEL_SUFFIXES, ClassValues, decode_point_classes
from densefeed.formats.scans import Scan, decode_scan
from densefeed.loading.files import Files, Role
from densefeed.samples import EMBEDDED_LABELS, IGNORE, Array, Record
from densefeed.storage.tree import Tree

_LABEL_MARK = re.compile(r"[_.-]labels?$")
_LABEL_FORMATS = (r"\.npy", r"\.(?:label|labels|seg|txt)")
_NO_CLASS = 0xFFFF  # A saved prediction stores this for a point without a class.


class LabelledPointsReader(LidarFolderReader):
    """Reads clouds with a class for each point. The labels are a field, or separate files."""

    not_in_cache_key: ClassVar[tuple[str, ...]] = NEVER_IN_KEY
    label_role = "point_labels"
    missing_label = ("label file", "Add the file to train on that cloud.")

    @property
    def in_files(self) -> bool:
        return self.settings.point_labels == "file"

    @functools.cached_property
    def described(self) -> Classes:
        settings = self.settings
        return parse_classes(settings.classes or (), settings.first_value, settings.ignore_values)

    @functools.cached_property
    def values(self) -> ClassValues:
        """Pairs of a stored value and its class. By default, -1 marks an unlabelled point."""
        if not self.settings.classes:
            return ((-1, IGNORE),)
        usual = {-1: IGNORE} if self.settings.ignore_values is None else {}
        return tuple(sorted((usual | dict(self.described.by_value)).items()))

    def labelled_records(self, tree: Tree) -> Iterator[Record]:
        found = self.contents(tree)
        if not self.in_files:
            yield from self.listed_records(found, ())
        elif found.labels:
            # One label file serves as the pattern for the paths of the missing ones.
            example_id, example = next(iter(found.labels.items()))
            before, _, after = example.rpartition(example_id)
            by_drive = found.layout[0].prefix and found.layout[0].labels.endswith("/labels")
            if by_drive:
                after = example.rpartition(found.locate(example_id)[1])[2]
            has_folder = by_drive or tree.holds("labels")
            for record in self.listed_records(found, found.labels if has_folder else ()):
                folders, name = found.locate(record.id)
                stem = f"{folders.labels}/{name}" if by_drive else before + record.id
                record.files["point_labels"] = found.labels.get(record.id, stem + after)
                yield record

    def label_files(
        self, tree: Tree, layout: list[Folders], clouds: dict[str, str]
    ) -> dict[str, str]:
        """Each id's label file: in `labels/`, or beside the cloud if there is no such folder."""
        if not self.in_files:
            return {}
        top = next((name for name in ("labels", "points") if tree.holds(name)), "")
        prefixes = {each.labels: each.prefix for each in layout if each.labels.endswith("/labels")}
        has_folder = bool(prefixes) or top == "labels"
        labels: dict[str, str] = {}
        # .npy is searched separately, because a cloud may be a .npy file with the same stem.
        for suffixes, folder in itertools.product(_LABEL_FORMATS, prefixes or [top]):
            for below, path in tree.below(folder, suffixes).items():
                name = posixpath.join(prefixes.get(folder, ""), below)
                if not (has_folder and name in clouds):
                    name = _LABEL_MARK.sub("", name)
                if path == clouds.get(name) or not (has_folder or name in clouds):
                    continue
                if labels.setdefault(name, path) != path:
                    tree.rivals[labels[name]] = path
        return labels

    def has_embedded_labels(self, files: Files) -> bool:
        """Whether a cloud's label field has a class. A test cloud may lack it or leave it blank."""
        with suppress(DataError):
            return not self.in_files and bool((self.read_point_labels(files) != IGNORE).any())
        return False

    def labels_advice(self) -> str:
        return (
            "A cloud a.ply needs a file such as labels/a.label or a_labels.npy. Add those, or set"
            " dataset.point_labels to a field."
        )

    def suffixes(self) -> tuple[str, ...]:
        return (*NAMED_SUFFIXES, r"\.bin", r"\.npy")

    def is_label_file(self, path: str) -> bool:
        stem, suffix = posixpath.splitext(path)
        return bool(
            self.in_files and re.fullmatch(LABEL_SUFFIXES, suffix) and _LABEL_MARK.search(stem)
        )

    def roles(self) -> dict[str, Role]:
        roles = {"scan": super().roles()["scan"]}
        if self.in_files:
            roles["point_labels"] = Role(decode_point_classes, (self.values,), needed="labelled")
        return roles | drive_roles(roles["scan"], self.settings.sweeps)

    def default_classes(self, samples: Iterable[Files]) -> Sequence[str]:
        if self.settings.classes:
            return self.described.names
        advice = "Write them as [ground,tree], or [{name:ground,value:2},{name:tree,value:5}]."
        try:
            for files in itertools.islice(samples, 1):
                self.read_point_labels(files)
        except DataError as error:  # Its message lists the values in the first file.
            advice = str(error)
        raise ConfigError(f"dataset.point_labels is set, but dataset.classes is not. {advice}")

    def read_scan(self, files: Files) -> Scan:
        field = self.settings.point_labels
        unlabelled = files.record.split == "test" and EMBEDDED_LABELS not in files.record.files
        if field is None or self.in_files or unlabelled:
            return super().read_scan(files)
        choice = replace(self.scan_choice, labels=(field, self.values))
        packed = files.read_with("scan", decode_scan, self.num_features, choice)
        return Scan.unpacked(packed, self.num_features, labelled=True)

    def read_point_labels(self, files: Files) -> Array:
        labels = files.read("point_labels") if self.in_files else self.read_scan(files).labels
        return np.asarray(labels)

    def decode_point_labels(self, data: bytes, path: str) -> Array:
        return decode_point_classes(data, path, ((_NO_CLASS, IGNORE), *self.values))

    def save_point_labels(self, record: Record, labels: Array, folder: Path) -> Path:
        """Save the classes as the values that the dataset's own label files use."""
        stored = np.full(IGNORE + 1, _NO_CLASS)
        stored[: len(self.described.names)] = self.described.stored_values()
        return super().save_point_labels(record, stored[labels], folder)
