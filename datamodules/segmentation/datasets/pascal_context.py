"""PASCAL Context."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from densefeed.datamodules.labels.classes import Classes, voc_colors
from densefeed.datamodules.segmentation.base import SegmentationDataModule
from densefeed.datamodules.segmentation.reader import SegmentationReader, listed_records
from densefeed.errors import DataError
from densefeed.samples import IGNORE, Record
from densefeed.settings import Positive
from densefeed.storage.tree import Tree

_RAW_IDS = range(1, 460)
_ASCENDING = """
2=aeroplane 9=bag 18=bed 19=bedclothes 22=bench 23=bicycle 25=bird 31=boat 33=book 34=bottle
44=building 45=bus 46=cabinet 59=car 65=cat 68=ceiling 72=chair 80=cloth 85=computer 98=cow
104=cup 105=curtain 113=dog 115=door 144=fence 158=floor 159=flower 162=food 187=grass 189=ground
207=horse 220=keyboard 232=light 258=motorbike 259=mountain 260=mouse 284=person 295=plate
296=platform 308=pottedplant 324=road 326=rock 347=sheep 349=shelves 354=sidewalk 355=sign 360=sky
366=snow 368=sofa 397=table 415=track 416=train 420=tree 424=truck 427=tvmonitor 440=wall
445=water 454=window 458=wood
"""
_VOC_FIRST = """
2 23 25 31 34 45 59 65 72 98 397 113 207 258 284 308 347 368 416 427 9 18 22 33 44 46 68 80 85 104
115 144 158 159 162 187 189 220 232 259 260 105 296 355 295 324 326 349 354 360 366 19 415 420 424
440 445 454 458
"""


@dataclass(kw_only=True, eq=False, repr=False)
class PascalContextSettings:
    """The settings of PASCAL Context.

    Attributes:
        classes: With 59, all other objects are ignored. With 60, they are class 0, background.
        order: "ascending" orders the classes by raw id, as mmsegmentation does. "voc_first" puts
            VOC's classes first, as FCN does.
    """

    classes: Literal[59, 60] = 59
    order: Literal["ascending", "voc_first"] = "ascending"


@dataclass(frozen=True, kw_only=True)
class PascalContextReader(SegmentationReader):
    """The annotations' `trainval/<id>.mat`, beside or inside the folder `VOCdevkit/VOC2010`."""

    settings: PascalContextSettings

    markers = ("trainval/*.mat",)

    @property
    def classes(self) -> int:
        """The number of classes. `study/job_inputs.py` reads it for the digest of a job's data."""
        return self.settings.classes

    def mask_classes(self) -> Classes:
        name_of = {int(raw): name for raw, name in (e.split("=") for e in _ASCENDING.split())}
        raw_ids = list(name_of)
        if self.settings.order == "voc_first":
            raw_ids = list(map(int, _VOC_FIRST.split()))
        names = [name_of[raw] for raw in raw_ids]
        if self.classes == 60:
            names, colors = ["background", *names], voc_colors(60)
            class_of_others, first = 0, 1
        else:
            colors = voc_colors(60)[1:]
            class_of_others, first = IGNORE, 0
        numbers = {raw: number for number, raw in enumerate(raw_ids, start=first)}
        return Classes(names, dict.fromkeys(_RAW_IDS, class_of_others) | numbers, colors)

    def labelled_records(self, tree: Tree) -> Iterator[Record]:
        voc = _voc_folder(tree)
        paths = {"image": f"{voc}JPEGImages/{{}}.jpg", "label": "trainval/{}.mat"}
        for split in ("train", "val"):
            yield from listed_records(tree, f"{voc}ImageSets/Main/{split}.txt", split, **paths)

    def official_counts(self) -> dict[str, int]:
        return {"labelled": 10_103}


@dataclass(kw_only=True, eq=False)
class PascalContextDataModule(PascalContextSettings, SegmentationDataModule):
    """PASCAL Context, as downloaded."""

    rarity_threshold: Positive = 0.01

    reader_class = PascalContextReader


def _voc_folder(tree: Tree) -> str:
    """The relative path from the annotations to VOC 2010, ending in a slash unless it is empty."""
    for path in ("", "VOC2010/", "VOCdevkit/VOC2010/", "../VOC2010/", "../VOCdevkit/VOC2010/"):
        if tree.holds(f"{path}ImageSets/Main"):
            return path
    raise DataError(
        f"{tree.root} holds the annotations, but no VOCdevkit/VOC2010 with the images. Unpack"
        " VOC 2010 there."
    )
