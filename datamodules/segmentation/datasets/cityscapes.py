"""Cityscapes."""

from collections.abc import Iterator

from densefeed.datamodules.labels.classes import Classes
from densefeed.datamodules.segmentation.base import SegmentationDataModule
from densefeed.datamodules.segmentation.datasets.cityscapes_classes import (
    BY_LABEL_ID,
    cityscapes_classes,
)
from densefeed.datamodules.segmentation.reader import SegmentationReader
from densefeed.samples import Record
from densefeed.storage.tree import Tree

# An archive manager unpacks each download into a folder named after it.
_MASK_FOLDERS = (
    "gtFine",
    "gtFine_trainvaltest/gtFine",
    "../gtFine_trainvaltest/gtFine",
    "../gtFine",
)


class CityscapesReader(SegmentationReader):
    """`leftImg8bit/<split>/<city>/`, and the `_labelIds.png` masks of `gtFine/`."""

    markers = ("leftImg8bit",)
    label_markers = _MASK_FOLDERS
    submission_name = "{id}_pred_labelIds.png"

    def mask_classes(self) -> Classes:
        return cityscapes_classes(BY_LABEL_ID, stored=range(34))

    def labelled_records(self, tree: Tree) -> Iterator[Record]:
        top = next(filter(tree.holds, _MASK_FOLDERS), _MASK_FOLDERS[0])
        for split in ("train", "val"):
            masks = tree.below(f"{top}/{split}", r"_gtFine_labelIds\.png")
            for name in sorted(_images(tree, split).keys() | masks.keys()):
                files = {
                    "image": f"leftImg8bit/{split}/{name}_leftImg8bit.png",
                    "label": f"{top}/{split}/{name}_gtFine_labelIds.png",
                }
                yield Record(name.rpartition("/")[2], files, split)

    def test_records(self, tree: Tree) -> Iterator[Record]:
        for name, path in _images(tree, "test").items():
            yield Record(name.rpartition("/")[2], {"image": path})

    def official_counts(self) -> dict[str, int]:
        return {"train": 2975, "val": 500, "test": 1525}


class CityscapesDataModule(SegmentationDataModule):
    reader_class = CityscapesReader
    default_size = (512, 1024)


def _images(tree: Tree, split: str) -> dict[str, str]:
    return tree.below(f"leftImg8bit/{split}", r"_leftImg8bit\.png")
