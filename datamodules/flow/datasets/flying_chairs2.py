"""FlyingChairs2."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from densefeed.datamodules.flow.base import FlowDataModule
from densefeed.datamodules.flow.reader import FlowReader, directions
from densefeed.samples import Record
from densefeed.storage.tree import Tree


@dataclass(kw_only=True, eq=False, repr=False)
class FlyingChairs2Settings:
    direction: Literal["forward", "backward", "both"] = "forward"


@dataclass(frozen=True, kw_only=True)
class FlyingChairs2Reader(FlowReader):
    """`{train,val}/NNNNNNN-{img_0.png,img_1.png,flow_01.flo,flow_10.flo,occ_01.png,occ_10.png}`."""

    settings: FlyingChairs2Settings

    markers = ("train/*-img_0.png", "val/*-img_0.png")
    label_markers = ("train/*-flow_??.flo", "val/*-flow_??.flo")
    fold_scenes = "(.*)_"  # Both directions of a pair stay in one fold.
    folder_name = "FlyingChairs2"
    has_backward_flow = True

    def has_occlusions(self) -> bool:
        return True

    def labelled_records(self, tree: Tree) -> Iterator[Record]:
        ways = directions(self.settings.direction, "01", "10")
        for split in ("train", "val"):
            matches = tree.match(split, r"(\d+)-(?:img_[01]\.png|flow_(?:01|10)\.flo)")
            for number, way in itertools.product(dict.fromkeys(m[1] for m in matches), ways):
                stem = f"{split}/{number}"
                files = {
                    "frame1": f"{stem}-img_{way[0]}.png",
                    "frame2": f"{stem}-img_{way[1]}.png",
                    "flow": f"{stem}-flow_{way}.flo",
                }
                if self.backward:
                    files["flow_backward"] = f"{stem}-flow_{way[::-1]}.flo"
                if self.occlusions:
                    files["occluded"] = f"{stem}-occ_{way}.png"
                yield Record(f"{split}_{number}_{way}", files, split)

    def official_counts(self) -> dict[str, int]:
        return {"labelled": 22_872 * (2 if self.settings.direction == "both" else 1)}


@dataclass(kw_only=True, eq=False)
class FlyingChairs2DataModule(FlyingChairs2Settings, FlowDataModule):
    """FlyingChairs2, with ids like `train_0000000_01`, or `_10` for the backward `direction`."""

    reader_class = FlyingChairs2Reader
