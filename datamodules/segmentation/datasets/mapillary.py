"""Mapillary Vistas."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Literal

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

    markers: ClassVar[tuple[str, ...]] = (
        *("training/v?.?", "validation/v?.?"),
        *("training/labels", "validation/labels"),  # in v1.2's own download
    )
    folder_name: ClassVar[str] = "mapillary"

    def mask_classes(self) -> Classes:
        return mapillary_classes(self.settings.labels)

    def labelled_records(self, tree: Tree) -> Iterator[Record]:
        version = "v2.0" if self.settings.labels == "v2.0" else "v1.2"
        for split, top in (("train", "training"), ("val", "validation")):
            bare = version == "v1.2" and not tree.holds(f"{top}/v?.?")
            label = f"{top}/labels/{{}}.png" if bare else f"{top}/{version}/labels/{{}}.png"
            yield from named_alike(tree, split, image=f"{top}/images/{{}}.jpg", label=label)

    def test_records(self, tree: Tree) -> Iterator[Record]:
        return named_alike(tree, image="testing/images/{}.jpg")

    def official_counts(self) -> dict[str, int]:
        return {"train": 18_000, "val": 2000, "test": 5000}


@dataclass(kw_only=True, eq=False)
class MapillaryDataModule(MapillarySettings, SegmentationDataModule):
    reader_class = MapillaryReader
    default_size: ClassVar[tuple[int, int]] = (512, 1024)
