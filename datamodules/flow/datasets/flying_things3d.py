"""FlyingThings3D: the full release, the authors' subset, and the half-resolution copy."""

import itertools
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Literal

from densefeed.datamodules.flow.base import FlowDataModule
from densefeed.datamodules.flow.reader import FlowReader, chosen, directions, neighbours, numbers_in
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
_REVERSE = {"future": "past", "past": "future"}


@dataclass(kw_only=True, eq=False, repr=False)
class FlyingThings3DSettings:
    """The settings of `FlyingThings3DDataModule`.

    Attributes:
        skip_unused: Leave out the very hard frames that the authors' `all_unused_files.txt` lists.
    """

    edition: Literal["full", "subset", "half_res"] = "full"
    pass_name: Literal["clean", "final", "both"] = "clean"
    camera: Literal["left", "right", "both"] = "left"
    direction: Literal["forward", "backward", "both"] = "forward"
    skip_unused: bool = False


@dataclass(frozen=True, kw_only=True)
class FlyingThings3DReader(FlowReader):
    """Reads any of the three editions. `FlyingThings3DDataModule` describes them."""

    settings: FlyingThings3DSettings

    has_backward_flow = True

    def __post_init__(self) -> None:
        subset = self.settings.edition == "subset"
        markers = ("train/image_clean", "val/image_clean") if subset else _FRAME_MARKERS
        vars(self).update(markers=markers, folder_name=_FOLDERS[self.settings.edition])
        # With both passes, and in the subset, an id needs its leading folders to be unique.
        vars(self)["id_skip"] = 0 if self.settings.pass_name == "both" or subset else 2

    def has_occlusions(self) -> bool:
        return self.settings.edition == "subset"

    def prediction_name(self, record: Record) -> str:
        return f"{self.settings.pass_name}/{record.id}.flo" if self.id_skip else f"{record.id}.flo"

    def labelled_records(self, tree: Tree) -> Iterator[Record]:
        if self.settings.edition == "subset":
            yield from self._subset_pairs(tree)
        elif self.settings.edition == "half_res":  # This edition has no flow for TEST.
            yield from self._pairs(tree, "TRAIN", "", "flo")
        else:
            yield from self._pairs(tree, "TRAIN", "train", "pfm")
            yield from self._pairs(tree, "TEST", "val", "pfm")

    def test_records(self, tree: Tree) -> Iterator[Record]:
        if self.settings.edition == "half_res":
            yield from self._pairs(tree, "TEST", "test", "")

    def official_counts(self) -> dict[str, int]:
        if self.settings.edition != "full" or self.settings.skip_unused:
            return {}
        passes = chosen(self.settings.pass_name, "clean", "final")
        versions = len(passes) * len(self._cameras_and_times())
        return {"train": 20_151 * versions, "val": 3_933 * versions}

    def _cameras_and_times(self) -> list[tuple[str, str]]:
        times = directions(self.settings.direction, "future", "past")
        return list(itertools.product(chosen(self.settings.camera, "left", "right"), times))

    def _pairs(self, tree: Tree, top: str, split: str, extension: str) -> Iterator[Record]:
        """The pairs under TRAIN or TEST. `extension` is the flow's, or "" if there is no flow."""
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
        variants = self._cameras_and_times()
        for name, scene, (camera, time) in itertools.product(passes, numbers, variants):
            frames = f"{passes[name]}/{top}/{scene}/{camera}"
            flows = f"optical_flow/{top}/{scene}"
            kind = "webp" if any(tree.match(frames, r"\d+\.webp")) else "png"
            stem = f"{scene}/{camera}".replace("/", "_")
            if top == "TEST":
                stem = f"TEST_{stem}"
            if len(passes) > 1:
                stem = f"{name}/{stem}"
            for first, second in neighbours(numbers[scene], backward=time == "past"):
                files = {
                    "frame1": f"{frames}/{first:04}.{kind}",
                    "frame2": f"{frames}/{second:04}.{kind}",
                }
                if extension:
                    files["flow"] = f"{flows}/{_flow_name(camera, time, first)}.{extension}"
                    if self.backward:
                        back = _flow_name(camera, _REVERSE[time], second)
                        files["flow_backward"] = f"{flows}/{back}.{extension}"
                if f"{top}/{scene}/{camera}/{first:04}.png" not in unused:
                    yield Record(f"{stem}_{first:04}_{second:04}", files, split, scene)

    def _pass_folders(self, tree: Tree) -> dict[str, str]:
        """The folder of each chosen pass. The lossy WebP files are used if the PNGs are absent."""
        passes = chosen(self.settings.pass_name, "clean", "final")
        folders = {name: f"frames_{name}pass" for name in passes}
        for name, folder in folders.items():
            if not tree.holds(folder) and tree.holds(f"{folder}_webp"):
                folders[name] = f"{folder}_webp"
        return folders

    def _frame_numbers(self, tree: Tree, scene: str, passes: Collection[str]) -> set[int]:
        """The frame numbers of any chosen pass or camera, so that missing files are reported."""
        numbers: set[int] = set()
        for camera, time in self._cameras_and_times():
            flows = f"optical_flow/{scene}/into_{time}/{camera}"
            numbers |= numbers_in(tree, flows, r"OpticalFlowInto\w+_(\d+)_[LR]\.(?:pfm|flo)")
            for folder in passes:
                frames = f"{folder}/{scene}/{camera}"
                numbers |= numbers_in(tree, frames, r"(\d+)\.(?:png|webp)")
        return numbers

    def _unused(self, tree: Tree) -> set[str]:
        if not self.settings.skip_unused:
            return set()
        for path in (_UNUSED, f"frames_cleanpass/{_UNUSED}", f"frames_cleanpass_webp/{_UNUSED}"):
            if tree.find(path):
                return {line for _, line in tree.lines(path)}
        raise DataError(
            f"{tree.root} has no {_UNUSED}. Download it from the dataset's page into that folder,"
            " or set dataset.skip_unused=false."
        )

    def _subset_pairs(self, tree: Tree) -> Iterator[Record]:
        # The numbering continues across scenes, so only the flow files show which frames are pairs.
        for split, (camera, time) in itertools.product(("train", "val"), self._cameras_and_times()):
            frames, variant = f"{split}/image_clean/{camera}", f"{camera}/into_{time}"
            numbers = numbers_in(tree, f"{split}/flow/{variant}", r"(\d+)\.flo")
            if not numbers and tree.holds(split):
                raise DataError(
                    f"{tree.root / split / 'flow' / variant} holds no .flo files. Download the"
                    " subset's flow, or choose another camera or direction."
                )
            for first in sorted(numbers):
                second = first + (1 if time == "future" else -1)
                files = {
                    "frame1": f"{frames}/{first:07}.png",
                    "frame2": f"{frames}/{second:07}.png",
                    "flow": f"{split}/flow/{variant}/{first:07}.flo",
                }
                if self.backward:
                    back = f"{camera}/into_{_REVERSE[time]}"
                    files["flow_backward"] = f"{split}/flow/{back}/{second:07}.flo"
                if self.occlusions:
                    files["occluded"] = f"{split}/flow_occlusions/{variant}/{first:07}.png"
                yield Record(f"{split}_{camera}_{first:07}_{second:07}", files, split)


def _flow_name(camera: str, time: str, number: int) -> str:
    return f"into_{time}/{camera}/OpticalFlowInto{time.title()}_{number:04}_{camera[0].upper()}"


@dataclass(kw_only=True, eq=False)
class FlyingThings3DDataModule(FlyingThings3DSettings, FlowDataModule):
    """FlyingThings3D, in any of its three editions.

    The `full` edition has PNG or WebP frames and `.pfm` flow. It reads `frames_cleanpass_webp/` if
    there is no `frames_cleanpass/`, and is the only edition with a final pass. Ids are like
    `A_0005_left_0006_0007`, with `TEST_` before those of `TEST`, and `clean/` or `final/` if both
    passes are chosen.

    `half_res` is tfoptflow's `FlyingThings3D_HalfRes`, which has the same layout with `.flo` files.
    Its `TEST` has no flow, and is the test set.

    `subset` has the folders `{train,val}/{image_clean,flow,flow_occlusions}/{left,right}/`. Its
    frames are numbered straight through the scenes, so a missing flow file cannot be noticed.

    `skip_unused` drops each pair whose first frame is in `all_unused_files.txt`, which lies in the
    dataset's folder or in `frames_cleanpass/`. It does not apply to `subset`.
    """

    reader_class = FlyingThings3DReader

    def check_settings(self) -> None:
        super().check_settings()
        if self.edition != "full" and self.pass_name != "clean":
            problem = f"is {self.pass_name}, but the {self.edition} edition has only clean."
            raise SettingError(type(self).__name__, "pass_name", problem)
        if self.edition == "subset" and self.skip_unused:
            problem = f"is true, but {_UNUSED} is not for the subset edition. Set it to false."
            raise SettingError(type(self).__name__, "skip_unused", problem)
