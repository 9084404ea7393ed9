"""FlyingThings3D: the full release, the authors' subset, and the half-resolution copy."""

import itertools
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Literal

from densefeed.datamodules.flow.base import FlowDataModule
from densefeed.datamodules.flow.reader import FlowReader, chosen, neighbours, numbers_in
from densefeed.errors import DataError
from densefeed.samples import Record
from densefeed.settings import SettingError
from densefeed.storage.tree import Tree

_FOLDERS = {
    "full": "FlyingThings3D",
    "subset": "FlyingThings3D_subset",
    "half_res": "FlyingThings3D_HalfRes",
}
_FRAME_MARKERS = ("frames_*pass", "frames_*pass_webp")
_UNUSED = "all_unused_files.txt"


@dataclass(frozen=True, kw_only=True)
class FlyingThings3DReader(FlowReader):
    """docs/datasets.md gives the three layouts."""

    edition: str
    pass_name: str
    camera: str
    direction: str
    skip_unused: bool

    def __post_init__(self) -> None:
        subset = self.edition == "subset"
        frames = ("train/image_clean", "val/image_clean") if subset else _FRAME_MARKERS
        vars(self).update(markers=frames, folder_name=_FOLDERS[self.edition])
        # With both passes, and in the subset, the leading folders tell samples apart.
        vars(self)["id_skip"] = 0 if self.pass_name == "both" or subset else 2

    def has_occlusions(self) -> bool:
        return self.edition == "subset"

    def prediction_name(self, record: Record) -> str:
        return f"{self.pass_name}/{record.id}.flo" if self.id_skip else f"{record.id}.flo"

    def labelled_records(self, tree: Tree) -> Iterator[Record]:
        if self.edition == "subset":
            return self._subset_pairs(tree)
        if self.edition == "half_res":  # it has no flow for TEST
            return self._pairs(tree, "TRAIN", "", "flo")
        train, val = (
            self._pairs(tree, "TRAIN", "train", "pfm"),
            self._pairs(tree, "TEST", "val", "pfm"),
        )
        return itertools.chain(train, val)

    def test_records(self, tree: Tree) -> Iterator[Record]:
        return self._pairs(tree, "TEST", "test", "") if self.edition == "half_res" else iter(())

    def official_counts(self) -> dict[str, int]:
        if self.edition != "full" or self.skip_unused:
            return {}
        versions = 2 ** [self.pass_name, self.camera, self.direction].count("both")
        return {"train": 20_151 * versions, "val": 3_933 * versions}

    def _views(self) -> list[tuple[str, str]]:
        ways = chosen(self.direction, "forward", "backward")
        times = ["future" if way == "forward" else "past" for way in ways]
        return list(itertools.product(chosen(self.camera, "left", "right"), times))

    def _pairs(self, tree: Tree, top: str, split: str, extension: str) -> Iterator[Record]:
        passes, unused = self._pass_folders(tree), self._unused(tree)
        kinds = ["optical_flow", *passes.values()]
        scenes = {
            f"{letter}/{number}"
            for kind in kinds
            for letter in tree.folders(f"{kind}/{top}")
            for number in tree.folders(f"{kind}/{top}/{letter}")
        }
        numbers = {
            scene: self._frame_numbers(tree, f"{top}/{scene}", passes.values())
            for scene in sorted(scenes)
        }
        for name, scene, (camera, time) in itertools.product(passes, numbers, self._views()):
            frames = f"{passes[name]}/{top}/{scene}/{camera}"
            flows = f"optical_flow/{top}/{scene}/into_{time}/{camera}"
            kind = "webp" if any(tree.match(frames, r"\d+\.webp")) else "png"
            stem = ("TEST/" if top == "TEST" else "") + f"{scene}/{camera}"
            stem = (f"{name}/" if len(passes) > 1 else "") + stem.replace("/", "_")
            for first, second in neighbours(numbers[scene], backward=time == "past"):
                files = {
                    "frame1": f"{frames}/{first:04}.{kind}",
                    "frame2": f"{frames}/{second:04}.{kind}",
                }
                if extension:
                    flow = f"OpticalFlowInto{time.title()}_{first:04}_{camera[0].upper()}"
                    files["flow"] = f"{flows}/{flow}.{extension}"
                if f"{top}/{scene}/{camera}/{first:04}.png" not in unused:
                    yield Record(f"{stem}_{first:04}_{second:04}", files, split, scene)

    def _pass_folders(self, tree: Tree) -> dict[str, str]:
        """The folder of each chosen pass. The lossy WebP download is read only without the PNGs."""
        folders = {name: f"frames_{name}pass" for name in chosen(self.pass_name, "clean", "final")}
        for name, folder in folders.items():
            if not tree.holds(folder) and tree.holds(f"{folder}_webp"):
                folders[name] = f"{folder}_webp"
        return folders

    def _frame_numbers(self, tree: Tree, scene: str, passes: Collection[str]) -> set[int]:
        """Those of any chosen pass or view, so that what one of them lacks is reported."""
        numbers: set[int] = set()
        for camera, time in self._views():
            flows = f"optical_flow/{scene}/into_{time}/{camera}"
            numbers |= numbers_in(tree, flows, r"OpticalFlowInto\w+_(\d+)_[LR]\.(?:pfm|flo)")
            for folder in passes:
                frames = f"{folder}/{scene}/{camera}"
                numbers |= numbers_in(tree, frames, r"(\d+)\.(?:png|webp)")
        return numbers

    def _unused(self, tree: Tree) -> set[str]:
        if not self.skip_unused:
            return set()
        for path in (_UNUSED, f"frames_cleanpass/{_UNUSED}", f"frames_cleanpass_webp/{_UNUSED}"):
            if tree.find(path):
                return {line for _, line in tree.lines(path)}
        raise DataError(
            f"{tree.root} has no {_UNUSED}. Download it from the dataset's page into that folder,"
            f" or set dataset.skip_unused=false."
        )

    def _subset_pairs(self, tree: Tree) -> Iterator[Record]:
        # Numbering runs on across scenes, so only the flow files say which frames are pairs.
        for split, (camera, time) in itertools.product(("train", "val"), self._views()):
            frames, view = f"{split}/image_clean/{camera}", f"{camera}/into_{time}"
            numbers = numbers_in(tree, f"{split}/flow/{view}", r"(\d+)\.flo")
            if not numbers and tree.holds(split):
                raise DataError(
                    f"{tree.root / split / 'flow' / view} holds no .flo files. Download the"
                    " subset's flow, or choose another camera or direction."
                )
            for first in sorted(numbers):
                second = first + (1 if time == "future" else -1)
                files = {
                    "frame1": f"{frames}/{first:07}.png",
                    "frame2": f"{frames}/{second:07}.png",
                    "flow": f"{split}/flow/{view}/{first:07}.flo",
                }
                if self.occlusions:
                    files["occluded"] = f"{split}/flow_occlusions/{view}/{first:07}.png"
                yield Record(f"{split}_{camera}_{first:07}_{second:07}", files, split)


@dataclass(kw_only=True, eq=False)
class FlyingThings3DDataModule(FlowDataModule):
    """FlyingThings3D, in any of its three editions.

    Attributes:
        skip_unused: Leave out the very hard frames that the authors' `all_unused_files.txt` lists.
    """

    edition: Literal["full", "subset", "half_res"] = "full"
    pass_name: Literal["clean", "final", "both"] = "clean"
    camera: Literal["left", "right", "both"] = "left"
    direction: Literal["forward", "backward", "both"] = "forward"
    skip_unused: bool = False

    reader_class = FlyingThings3DReader

    def check_settings(self) -> None:
        super().check_settings()
        if self.edition != "full" and self.pass_name != "clean":
            problem = f"is {self.pass_name}, but the {self.edition} edition has only clean."
            raise SettingError(type(self).__name__, "pass_name", problem)
        if self.edition == "subset" and self.skip_unused:
            problem = "is true, but that list is not for the subset edition. Set it to false."
            raise SettingError(type(self).__name__, "skip_unused", problem)
