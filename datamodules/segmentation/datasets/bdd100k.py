"""BDD100K's 10,000 images for semantic segmentation."""

from collections.abc import Iterator

from densefeed.datamodules.labels.classes import Classes
from densefeed.datamodules.segmentation.base import SegmentationDataModule
from densefeed.datamodules.segmentation.datasets.cityscapes import BY_TRAIN_ID, cityscapes_classes
from densefeed.datamodules.segmentation.reader import SegmentationReader, named_alike
from densefeed.samples import Record
from densefeed.storage.tree import Tree

_TRAIN_ID_MASKS = "labels/*/*_train_id.png"

# These images are stored in portrait, and their masks in landscape.
_FLAWED = {
    "train": {"3d581db5-2564fb7e", "52e3fd10-c205dec2", "781756b0-61e0a182", "78ac84ba-07bd30c2"},
    "val": {"80a9e37d-e4548ac1", "9342e334-33d167eb"},
}


class Bdd100kReader(SegmentationReader):
    """`Bdd100kDataModule` describes the layouts."""

    markers = ("images/10k", "10k", _TRAIN_ID_MASKS)
    label_markers = ("labels/sem_seg/masks", _TRAIN_ID_MASKS)
    folder_name = "bdd100k"

    def mask_classes(self) -> Classes:
        return cityscapes_classes(BY_TRAIN_ID)

    def labelled_records(self, tree: Tree) -> Iterator[Record]:
        masks = "labels" if tree.holds(_TRAIN_ID_MASKS) else "labels/sem_seg/masks"
        for split in ("train", "val"):
            ending = "_train_id" if tree.holds(f"{masks}/{split}/*_train_id.png") else ""
            label = f"{masks}/{split}/{{}}{ending}.png"
            records = named_alike(tree, split, image=_images(tree, split), label=label)
            yield from (record for record in records if record.id not in _FLAWED[split])

    def test_records(self, tree: Tree) -> Iterator[Record]:
        return named_alike(tree, image=_images(tree, "test"))

    def official_counts(self) -> dict[str, int]:
        train, val = 7000 - len(_FLAWED["train"]), 1000 - len(_FLAWED["val"])
        return {"train": train, "val": val, "test": 2000}


class Bdd100kDataModule(SegmentationDataModule):
    """BDD100K's 10,000 images for semantic segmentation, in Cityscapes' 19 classes.

    Images are in `10k/`, `images/10k/` or `images/`, and masks in `labels/` or
    `labels/sem_seg/masks/`, each with a folder for the split. Six portrait images are left out,
    because their masks are in landscape.
    """

    reader_class = Bdd100kReader
    default_size = (512, 1024)


def _images(tree: Tree, split: str) -> str:
    folders = (f"images/10k/{split}", f"10k/{split}", f"images/{split}")
    return f"{next(filter(tree.holds, folders), folders[0])}/{{}}.jpg"
