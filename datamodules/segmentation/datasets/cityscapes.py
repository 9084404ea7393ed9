"""Cityscapes, and its 19 classes, which other driving datasets share."""

from collections.abc import Iterable, Iterator, Mapping

from densefeed.datamodules.labels.classes import Classes
from densefeed.datamodules.segmentation.base import SegmentationDataModule
from densefeed.datamodules.segmentation.reader import SegmentationReader
from densefeed.samples import IGNORE, Record
from densefeed.storage.tree import Tree

# By trainId: the labelId that masks store, the name, and the colour.
_CLASSES = [
    (7, "road", (128, 64, 128)),
    (8, "sidewalk", (244, 35, 232)),
    (11, "building", (70, 70, 70)),
    (12, "wall", (102, 102, 156)),
    (13, "fence", (190, 153, 153)),
    (17, "pole", (153, 153, 153)),
    (19, "traffic light", (250, 170, 30)),
    (20, "traffic sign", (220, 220, 0)),
    (21, "vegetation", (107, 142, 35)),
    (22, "terrain", (152, 251, 152)),
    (23, "sky", (70, 130, 180)),
    (24, "person", (220, 20, 60)),
    (25, "rider", (255, 0, 0)),
    (26, "car", (0, 0, 142)),
    (27, "truck", (0, 0, 70)),
    (28, "bus", (0, 60, 100)),
    (31, "train", (0, 80, 100)),
    (32, "motorcycle", (0, 0, 230)),
    (33, "bicycle", (119, 11, 32)),
]

BY_LABEL_ID = {value: name for value, name, _ in _CLASSES}
BY_TRAIN_ID = dict(enumerate(BY_LABEL_ID.values()))

# An archive manager unpacks each download into a folder named after it.
_MASK_FOLDERS = (
    "gtFine",
    "gtFine_trainvaltest/gtFine",
    "../gtFine_trainvaltest/gtFine",
    "../gtFine",
)


def cityscapes_classes(meanings: Mapping[int, str], stored: Iterable[int] = ()) -> Classes:
    """`meanings` gives the class name of each mask value. Other `stored` values are unlabelled."""
    _, names, colors = zip(*_CLASSES, strict=True)
    scored = {value: names.index(name) for value, name in meanings.items()}
    return Classes(names, dict.fromkeys([*stored, IGNORE], IGNORE) | scored, colors)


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
    """Cityscapes' fine labels. The `_labelIds.png` masks are mapped to the 19 trainIds.

    The two downloads may be unpacked side by side, as `gtFine_trainvaltest/` and
    `leftImg8bit_trainvaltest/`.
    """

    reader_class = CityscapesReader
    default_size = (512, 1024)


def _images(tree: Tree, split: str) -> dict[str, str]:
    return tree.below(f"leftImg8bit/{split}", r"_leftImg8bit\.png")
