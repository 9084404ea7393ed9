"""BDD100K's 10,000 images for semantic segmentation."""

from collections.abc import Iterator
from typing import ClassVar

from densefeed.datamodules.segmentation.base import SegmentationDataModule
from densefeed.datamodules.segmentation.cityscapes_classes import BY_TRAIN_ID, cityscapes_classes
from densefeed.datamodules.segmentation.classes import Classes
from densefeed.datamodules.segmentation.reader import SegmentationReader, named_alike
from densefeed.samples import Record
from densefeed.storage.tree import Tree

_OLDER_MASKS = "labels/*/*_train_id.png"


class Bdd100kReader(SegmentationReader):
    """`images/10k/<split>/` and `labels/sem_seg/masks/<split>/`, or the older `seg/` folder."""

    markers: ClassVar[tuple[str, ...]] = ("images/10k", _OLDER_MASKS)
    label_markers: ClassVar[tuple[str, ...]] = ("labels/sem_seg/masks",)
    folder_name: ClassVar[str] = "bdd100k"

    def mask_classes(self) -> Classes:
        return cityscapes_classes(BY_TRAIN_ID)

    def labelled_records(self, tree: Tree) -> Iterator[Record]:
        masks = "labels" if tree.holds(_OLDER_MASKS) else "labels/sem_seg/masks"
        for split in ("train", "val"):
            ending = "_train_id" * tree.holds(f"{masks}/{split}/*_train_id.png")
            label = f"{masks}/{split}/{{}}{ending}.png"
            yield from named_alike(tree, split, image=_images(tree, split), label=label)

    def test_records(self, tree: Tree) -> Iterator[Record]:
        return named_alike(tree, image=_images(tree, "test"))

    def official_counts(self) -> dict[str, int]:
        return {"train": 7000, "val": 1000, "test": 2000}


class Bdd100kDataModule(SegmentationDataModule):
    reader_class = Bdd100kReader
    default_size: ClassVar[tuple[int, int]] = (512, 1024)


def _images(tree: Tree, split: str) -> str:
    older = tree.holds(f"images/{split}") and not tree.holds("images/10k")
    return f"{'images' if older else 'images/10k'}/{split}/{{}}.jpg"
