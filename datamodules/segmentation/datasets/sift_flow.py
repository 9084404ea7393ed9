"""SIFT Flow."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from densefeed.datamodules.labels.classes import Classes, voc_colors
from densefeed.datamodules.segmentation.base import SegmentationDataModule
from densefeed.datamodules.segmentation.reader import SegmentationReader, listed_ids
from densefeed.samples import Record
from densefeed.storage.tree import Tree

_SCENES = "spatial_envelope_256x256_static_8outdoorcategories"
_NEVER_ANNOTATED = {"highway_bost181", "street_urb506"}
_NAMES = {
    "semantic": """awning balcony bird boat bridge building bus car cow crosswalk desert door fence
    field grass moon mountain person plant pole river road rock sand sea sidewalk sign sky
    staircase streetlight sun tree window""",
    "geometric": "sky horizontal vertical",
}


@dataclass(kw_only=True, eq=False, repr=False)
class SiftFlowSettings:
    labels: Literal["semantic", "geometric"] = "semantic"


@dataclass(frozen=True, kw_only=True)
class SiftFlowReader(SegmentationReader):
    """`Images/`, `SemanticLabels/` and `GeoLabels/`. `TestSet1.txt` lists the validation data."""

    settings: SiftFlowSettings

    markers = (f"Images/{_SCENES}",)
    label_markers = (f"SemanticLabels/{_SCENES}", f"GeoLabels/{_SCENES}")

    def mask_classes(self) -> Classes:
        names = _NAMES[self.settings.labels].split()
        colors = voc_colors(len(names) + 1)[1:]
        return Classes.counting(names, 1, ignored=[0, -1], colors=colors)

    def labelled_records(self, tree: Tree) -> Iterator[Record]:
        images = f"Images/{_SCENES}"
        masks = f"{'Semantic' if self.settings.labels == 'semantic' else 'Geo'}Labels/{_SCENES}"
        held_out = set(listed_ids(tree, "TestSet1.txt"))
        names = tree.by_stem(images, r"\.jpg").keys() | tree.by_stem(masks, r"\.mat").keys()
        for name in sorted((names | held_out) - _NEVER_ANNOTATED):
            split = "val" if name in held_out else "train"
            files = {"image": f"{images}/{name}.jpg", "label": f"{masks}/{name}.mat"}
            yield Record(name, files, split if held_out else "")

    def official_counts(self) -> dict[str, int]:
        return {"labelled": 2686}


@dataclass(kw_only=True, eq=False)
class SiftFlowDataModule(SiftFlowSettings, SegmentationDataModule):
    """SIFT Flow, with semantic labels or geometric ones (sky, horizontal and vertical).

    The two images that were never annotated are left out. Without `TestSet1.txt`, the split is
    seeded.
    """

    reader_class = SiftFlowReader
    default_size = (224, 224)
