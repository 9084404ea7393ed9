"""LoveDA."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from densefeed.datamodules.labels.classes import Classes, hex_colors
from densefeed.datamodules.segmentation.base import SegmentationDataModule
from densefeed.datamodules.segmentation.reader import SegmentationReader, named_alike
from densefeed.samples import IGNORE, Record
from densefeed.storage.tree import Tree

_NAMES = ("background", "building", "road", "water", "barren", "forest", "agriculture")
_COLORS = "ffffff ff0000 ffff00 0000ff 9f81b7 00ff00 ffc380"


@dataclass(kw_only=True, eq=False, repr=False)
class LoveDaSettings:
    domain: Literal["rural", "urban", "both"] = "both"


@dataclass(frozen=True, kw_only=True)
class LoveDaReader(SegmentationReader):
    """`{Train,Val,Test}/{Rural,Urban}/{images_png,masks_png}/N.png`."""

    settings: LoveDaSettings

    markers = tuple(f"{top}/*/images_png" for top in ("Train", "Val", "Test"))
    label_markers = ("Train/*/masks_png", "Val/*/masks_png")
    folder_name = "LoveDA"

    def mask_classes(self) -> Classes:
        return Classes.counting(_NAMES, 1, ignored=[0, IGNORE], colors=hex_colors(_COLORS))

    def labelled_records(self, tree: Tree) -> Iterator[Record]:
        for split in ("train", "val"):
            for top in self._folders(split):
                image, label = f"{top}/images_png/{{}}.png", f"{top}/masks_png/{{}}.png"
                yield from named_alike(tree, split, image=image, label=label)

    def test_records(self, tree: Tree) -> Iterator[Record]:
        for top in self._folders("test"):
            yield from named_alike(tree, image=f"{top}/images_png/{{}}.png")

    def official_counts(self) -> dict[str, int]:
        if self.settings.domain != "both":
            return {}
        return {"train": 2522, "val": 1669, "test": 1796}

    def layout_advice(self, tree: Tree, test: bool) -> str:
        wanted = self._folders("test") if test else self._folders("train") + self._folders("val")
        if self.settings.domain == "both" or any(map(tree.holds, wanted)):
            return ""
        return f"{tree.root} has no {' or '.join(wanted)}. Unpack it, or change dataset.domain."

    def _folders(self, split: str) -> list[str]:
        domains = ("rural", "urban") if self.settings.domain == "both" else (self.settings.domain,)
        return [f"{split}/{domain}".title() for domain in domains]


@dataclass(kw_only=True, eq=False)
class LoveDaDataModule(LoveDaSettings, SegmentationDataModule):
    reader_class = LoveDaReader
