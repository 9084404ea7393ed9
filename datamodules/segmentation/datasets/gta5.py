"""GTA5, from "Playing for Data"."""

from collections.abc import Iterator

from densefeed.datamodules.labels.classes import Classes
from densefeed.datamodules.segmentation.base import SegmentationDataModule
from densefeed.datamodules.segmentation.datasets.cityscapes import BY_LABEL_ID, cityscapes_classes
from densefeed.datamodules.segmentation.reader import SegmentationReader, named_alike
from densefeed.samples import Record
from densefeed.storage.tree import Tree

# Two images are blank, and sixty masks differ in size from their images.
_FLAWED = {str(number) for number in (15188, 17705, *range(20801, 20861))}


class Gta5Reader(SegmentationReader):
    """`{images,labels}/NNNNN.png`. A mask's palette indices are Cityscapes' labelIds."""

    markers = ("images/?????.png",)
    label_markers = ("labels/?????.png",)
    folder_name = "GTA5"

    def mask_classes(self) -> Classes:
        return cityscapes_classes(BY_LABEL_ID, stored=range(35))

    def labelled_records(self, tree: Tree) -> Iterator[Record]:
        # Only numeric names count, because DAFormer writes converted masks here too.
        records = named_alike(tree, ids=r"\d+", image="images/{}.png", label="labels/{}.png")
        return (record for record in records if record.id not in _FLAWED)

    def official_counts(self) -> dict[str, int]:
        return {"labelled": 24_966 - len(_FLAWED)}


class Gta5DataModule(SegmentationDataModule):
    """GTA5, in Cityscapes' 19 classes.

    62 of its 24,966 samples are left out, because other readers report them as flawed: 15188 and
    17705 are blank, and the masks of 20801 to 20860 differ in size from their images. `split.mat`
    and converted masks such as `*_labelTrainIds.png` are not read.
    """

    reader_class = Gta5Reader
    default_size = (512, 1024)
