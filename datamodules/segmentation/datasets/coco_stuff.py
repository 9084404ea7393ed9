"""COCO-Stuff 164k."""

from collections.abc import Iterator

from densefeed.datamodules.labels.classes import Classes, listed_names
from densefeed.datamodules.segmentation.base import SegmentationDataModule
from densefeed.datamodules.segmentation.reader import SegmentationReader, named_alike
from densefeed.samples import IGNORE, Record
from densefeed.storage.tree import Tree

_NAMES = """
person, bicycle, car, motorcycle, airplane, bus, train, truck, boat, traffic light, fire hydrant,
stop sign, parking meter, bench, bird, cat, dog, horse, sheep, cow, elephant, bear, zebra, giraffe,
backpack, umbrella, handbag, tie, suitcase, frisbee, skis, snowboard, sports ball, kite,
baseball bat, baseball glove, skateboard, surfboard, tennis racket, bottle, wine glass, cup, fork,
knife, spoon, bowl, banana, apple, sandwich, orange, broccoli, carrot, hot dog, pizza, donut, cake,
chair, couch, potted plant, bed, dining table, toilet, tv, laptop, mouse, remote, keyboard,
cell phone, microwave, oven, toaster, sink, refrigerator, book, clock, vase, scissors, teddy bear,
hair drier, toothbrush, banner, blanket, branch, bridge, building-other, bush, cabinet, cage,
cardboard, carpet, ceiling-other, ceiling-tile, cloth, clothes, clouds, counter, cupboard, curtain,
desk-stuff, dirt, door-stuff, fence, floor-marble, floor-other, floor-stone, floor-tile, floor-wood,
flower, fog, food-other, fruit, furniture-other, grass, gravel, ground-other, hill, house, leaves,
light, mat, metal, mirror-stuff, moss, mountain, mud, napkin, net, paper, pavement, pillow,
plant-other, plastic, platform, playingfield, railing, railroad, river, road, rock, roof, rug,
salad, sand, sea, shelf, sky-other, skyscraper, snow, solid-other, stairs, stone, straw,
structural-other, table, tent, textile-other, towel, tree, vegetable, wall-brick, wall-concrete,
wall-other, wall-panel, wall-stone, wall-tile, wall-wood, water-other, waterdrops, window-blind,
window-other, wood
"""
_UNUSED = (11, 25, 28, 29, 44, 65, 67, 68, 70, 82, 90)  # things that COCO never labelled


class CocoStuffReader(SegmentationReader):
    """`{images,annotations}/{train,val}2017/`, or the downloads unpacked into one folder."""

    markers = ("images/train2017", "images/val2017", "train2017/*.jpg", "val2017/*.jpg")
    label_markers = ("annotations/val2017", "val2017/*.png")
    folder_name = "coco_stuff164k"

    def mask_classes(self) -> Classes:
        values = (value for value in range(182) if value not in _UNUSED)
        by_value = {value: number for number, value in enumerate(values)}
        return Classes(listed_names(_NAMES), by_value | {IGNORE: IGNORE})

    def labelled_records(self, tree: Tree) -> Iterator[Record]:
        for split in ("train", "val"):
            image = _folder(tree, split, "images") + "/{}.jpg"
            label = _folder(tree, split, "annotations", "stuffthingmaps_trainval2017") + "/{}.png"
            # Only numeric names count, because mmsegmentation writes converted masks here too.
            yield from named_alike(tree, split, r"\d+", image=image, label=label)

    def test_records(self, tree: Tree) -> Iterator[Record]:
        return named_alike(tree, image=_folder(tree, "test", "images") + "/{}.jpg")

    def official_counts(self) -> dict[str, int]:
        return {"train": 118_287, "val": 5000}


class CocoStuffDataModule(SegmentationDataModule):
    """COCO-Stuff 164k: 80 classes of things and then 91 of stuff, as in mmsegmentation.

    Images and masks may also lie together in `{train,val}2017/`, as the archives unpack. Converted
    masks such as `*_labelTrainIds.png` are not read.
    """

    reader_class = CocoStuffReader


def _folder(tree: Tree, split: str, *tops: str) -> str:
    folders = [*(f"{top}/{split}2017" for top in tops), f"{split}2017"]
    return next(filter(tree.holds, folders), folders[0])
