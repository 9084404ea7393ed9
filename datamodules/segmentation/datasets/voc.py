"""PASCAL VOC 2012, SBD, and the two together."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from densefeed.datamodules.labels.classes import Classes
from densefeed.datamodules.segmentation.base import SegmentationDataModule
from densefeed.datamodules.segmentation.reader import SegmentationReader, listed_ids, listed_records
from densefeed.errors import DataError
from densefeed.samples import IGNORE, Record
from densefeed.settings import Location
from densefeed.storage.locations import Root, data_folder, store_at
from densefeed.storage.tree import Tree, find_folders

_NAMES = """background aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog
horse motorbike person pottedplant sheep sofa train tvmonitor"""
_LISTS = "ImageSets/Segmentation"
_PATHS = {"image": "JPEGImages/{}.jpg", "label": "SegmentationClass/{}.png"}


class VocClassesReader(SegmentationReader):
    photos_of = "PASCAL VOC"
    submission_name = "results/VOC2012/Segmentation/comp6_test_cls/{id}.png"
    other_result_names = (
        "results/VOC2012/Segmentation/comp6_val_cls/{id}.png",
        "results/VOC2012/Segmentation/comp5_val_cls/{id}.png",
    )
    submission_palette = True

    def mask_classes(self) -> Classes:
        return Classes.counting(_NAMES.split(), 0, ignored=[IGNORE])


class Voc2012Reader(VocClassesReader):
    """`JPEGImages/<id>.jpg` and `SegmentationClass/<id>.png`, for the ids in `ImageSets/`."""

    markers = (_LISTS,)
    folder_name = "VOC2012"

    def labelled_records(self, tree: Tree) -> Iterator[Record]:
        for split in ("train", "val"):
            yield from listed_records(tree, f"{_LISTS}/{split}.txt", split, **_PATHS)

    def test_records(self, tree: Tree) -> Iterator[Record]:
        return listed_records(tree, f"{_LISTS}/test.txt", "", **_PATHS)

    def official_counts(self) -> dict[str, int]:
        return {"train": 1464, "val": 1449, "test": 1456}


class Voc2012DataModule(SegmentationDataModule):
    reader_class: ClassVar[type[Voc2012Reader]] = Voc2012Reader


class SbdReader(VocClassesReader):
    """`img/<id>.jpg` and `cls/<id>.mat`, for the ids in `train.txt` and `val.txt`."""

    markers = ("cls/*.mat",)

    def labelled_records(self, tree: Tree) -> Iterator[Record]:
        paths = {"image": "img/{}.jpg", "label": "cls/{}.mat"}
        for split in ("train", "val"):
            yield from listed_records(tree, f"{split}.txt", split, **paths)

    def official_counts(self) -> dict[str, int]:
        return {"train": 8498, "val": 2857}


class SbdDataModule(SegmentationDataModule):
    reader_class = SbdReader


@dataclass(kw_only=True, eq=False, repr=False)
class VocAugSettings:
    sbd_root: Location | None = None
    """SBD's folder or one above it, if SBD is not under `root` too."""


@dataclass(frozen=True, kw_only=True)
class VocAugReader(Voc2012Reader):
    """Trains on VOC's train list and all of SBD, except the ids in VOC's val list."""

    root: Root | None
    settings: VocAugSettings

    def labelled_records(self, tree: Tree) -> Iterator[Record]:
        # Without the val list, SBD would leak validation images into training.
        _require_lists(tree, f"{_LISTS}/")
        voc = list(super().labelled_records(tree))
        yield from voc
        taken = {record.id for record in voc}
        if self._converted(tree):
            paths = _PATHS | {"label": "SegmentationClassAug/{}.png"}
            records = listed_records(tree, f"{_LISTS}/trainaug.txt", "train", **paths)
            yield from (record for record in records if record.id not in taken)
            return
        sbd = self._sbd_tree()
        _require_lists(sbd, "")
        relative = Path(os.path.relpath(sbd.store.resolve(""), tree.store.resolve(""))).as_posix()
        if not tree.store.is_folder(f"{relative}/cls"):
            raise DataError(
                f"{sbd.root} cannot be reached from {tree.root}. Leave dataset.sbd_root out, and"
                " give both as a list: 'dataset.root=[VOC,SBD]'."
            )
        for record in SbdReader().labelled_records(sbd):
            if record.id not in taken:
                files = {role: f"{relative}/{path}" for role, path in record.files.items()}
                yield Record(record.id, files, "train")

    def _converted(self, tree: Tree) -> bool:
        """Whether VOC's folder holds the widely shared PNG conversion of SBD, and it is used."""
        needed = ("SegmentationClassAug", f"{_LISTS}/trainaug.txt")
        return not self.settings.sbd_root and all(map(tree.holds, needed))

    def _sbd_tree(self) -> Tree:
        start = store_at(self.settings.sbd_root or self.root or data_folder() or "")
        found = find_folders(start, SbdReader.markers)
        if len(found) != 1:
            raise DataError(
                f"{len(found)} folders under {start.root} hold SBD's cls/*.mat, and voc_aug needs"
                " one. Set dataset.sbd_root to SBD's folder, or use dataset=voc2012."
            )
        return Tree(found[0])

    def official_counts(self) -> dict[str, int]:
        return super().official_counts() | {"train": 10_582}


@dataclass(kw_only=True, eq=False)
class VocAugDataModule(VocAugSettings, Voc2012DataModule):
    """VOC 2012 with SBD.

    Training has VOC's train list and all of SBD, less VOC's val list. An image that is in both
    takes VOC's mask. If VOC's folder holds `SegmentationClassAug/` and
    `ImageSets/Segmentation/trainaug.txt`, those are read in place of SBD.
    """

    reader_class = VocAugReader


def _require_lists(tree: Tree, prefix: str) -> None:
    for path in (f"{prefix}train.txt", f"{prefix}val.txt"):
        if not any(listed_ids(tree, path)):
            raise DataError(
                f"{tree.root / path} is missing or empty, and voc_aug is defined by it. Restore it"
                " from the download."
            )
