"""Spring."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from densefeed.datamodules.flow.base import FlowDataModule
from densefeed.datamodules.flow.reader import FlowReader, chosen, directions, neighbours, numbers_in
from densefeed.formats.decoders import decoder
from densefeed.formats.flow import decode_flow
from densefeed.loading.files import Files, Role
from densefeed.samples import Array, Record
from densefeed.storage.tree import Tree


@dataclass(kw_only=True, eq=False, repr=False)
class SpringSettings:
    camera: Literal["left", "right", "both"] = "both"
    direction: Literal["forward", "backward", "both"] = "both"


@dataclass(frozen=True, kw_only=True)
class SpringReader(FlowReader):
    """`{train,test}/SSSS/frame_<camera>/`, and `train/SSSS/flow_{FW,BW}_<camera>/`."""

    settings: SpringSettings

    markers = ("train/*/frame_*", "test/*/frame_*")
    label_markers = ("train/*/flow_*",)
    folder_name = "spring"
    four_truths = True
    has_backward_flow = True

    def roles(self) -> dict[str, Role]:
        return super().roles() | {"flow": Role(_decode_at_frame_size, needed="labelled")}

    def read_true_flow(self, files: Files) -> Array:
        return files.read_with("flow", decode_flow)

    def submission_name(self, record: Record) -> str:
        scene, name = record.id.split("/")
        return f"{scene}/flow_{name.rpartition('_')[0]}/flow_{name}.flo5"

    def labelled_records(self, tree: Tree) -> Iterator[Record]:
        return self._pairs(tree, "train")

    def test_records(self, tree: Tree) -> Iterator[Record]:
        return self._pairs(tree, "test")

    def official_counts(self) -> dict[str, int]:
        variants = len(self._cameras_and_directions())
        return {"labelled": 4963 * variants, "test": 990 * variants}

    def _cameras_and_directions(self) -> list[tuple[str, str]]:
        ways = directions(self.settings.direction, "FW", "BW")
        return list(itertools.product(chosen(self.settings.camera, "left", "right"), ways))

    def _pairs(self, tree: Tree, top: str) -> Iterator[Record]:
        variants = self._cameras_and_directions()
        numbers = {s: _frame_numbers(tree, f"{top}/{s}", variants) for s in tree.folders(top)}
        for scene, (camera, way) in itertools.product(numbers, variants):
            frame, flow = f"frame_{camera}", f"flow_{way}_{camera}"
            for first, second in neighbours(numbers[scene], backward=way == "BW"):
                files = {
                    "frame1": f"{top}/{scene}/{frame}/{frame}_{first:04}.png",
                    "frame2": f"{top}/{scene}/{frame}/{frame}_{second:04}.png",
                }
                if top == "train":
                    files["flow"] = f"{top}/{scene}/{flow}/{flow}_{first:04}.flo5"
                    if self.backward:
                        back = f"flow_{'BW' if way == 'FW' else 'FW'}_{camera}"
                        files["flow_backward"] = f"{top}/{scene}/{back}/{back}_{second:04}.flo5"
                yield Record(f"{scene}/{way}_{camera}_{first:04}", files, scene=scene)


@dataclass(kw_only=True, eq=False)
class SpringDataModule(SpringSettings, FlowDataModule):
    """Spring, with ids like `0001/FW_left_0001`."""

    reader_class = SpringReader


def _frame_numbers(tree: Tree, scene: str, variants: list[tuple[str, str]]) -> set[int]:
    """The frame numbers of any camera and direction, so that a missing download is reported."""
    numbers: set[int] = set()
    for camera, way in variants:
        frame, flow = f"frame_{camera}", f"flow_{way}_{camera}"
        flows = numbers_in(tree, f"{scene}/{flow}", rf"{flow}_(\d+)\.flo5")
        numbers |= numbers_in(tree, f"{scene}/{frame}", rf"{frame}_(\d+)\.png") | flows
        numbers |= {number + (1 if way == "FW" else -1) for number in flows}
    return numbers


@decoder("datamodules.flow.spring._read_at_frame_size")
def _decode_at_frame_size(data: bytes, path: str) -> Array:
    # The true flow has twice the frames' resolution, but its vectors are in frame pixels.
    return decode_flow(data, path)[::2, ::2]
