"""Mapillary Vistas."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from densefeed.datamodules.labels.classes import Classes
from densefeed.datamodules.segmentation.base import SegmentationDataModule
from densefeed.datamodules.segmentation.datasets.mapillary_classes import mapillary_classes
from densefeed.datamodules.segmentation.reader import SegmentationReader, named_alike
from densefeed.samples import Record
from densefeed.storage.tree import Tree


@dataclass(kw_only=True, eq=False, repr=False)
class MapillarySettings:
    labels: Literal["v1.2", "v2.0", "cityscapes"] = "v1.2"


@dataclass(frozen=True, kw_only=True)
class MapillaryReader(SegmentationReader):
    """`{training,validation}/images/`, with `v1.2/labels/` or `v2.0/labels/` beside it."""

    settings: MapillarySettings

    markers = (
        *("training/v?.?", "validation/v?.?"),
        *("training/labels", "validation/labels"),  # the layout of the separate v1.2 download
    )
    folder_name = "mapillary"

    def mask_classes(self) -> Classes:
        return mapillary_classes(self.settings.labels)

    def labelled_records(self, tree: Tree) -> Iterator[Record]:
        version = "v2.0" if self.settings.labels == "v2.0" else "v1.2"
        for split, top in (("train", "training"), ("val", "validation")):
            unversioned = version == "v1.2" and not tree.holds(f"{top}/v?.?")
            label = f"{top}/labels/{{}}.png" if unversioned else f"{top}/{version}/labels/{{}}.png"
            yield from named_alike(tree, split, image=f"{top}/images/{{}}.jpg", label=label)

    def test_records(self, tree: Tree) -> Iterator[Record]:
        return named_alike(tree, image="testing/images/{}.jpg")

    def official_counts(self) -> dict[str, int]:
        return {"train": 18_000, "val": 2000, "test": 5000}


@dataclass(kw_only=True, eq=False)
class MapillaryDataModule(MapillarySettings, SegmentationDataModule):
    reader_class = MapillaryReader
    default_size = (512, 1024)
