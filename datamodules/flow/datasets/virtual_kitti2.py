"""Virtual KITTI 2."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from densefeed.datamodules.flow.base import FlowDataModule
from densefeed.datamodules.flow.reader import FlowReader, chosen, neighbours, numbers_in
from densefeed.formats.flow import decode_png_flow
from densefeed.loading.files import Role
from densefeed.samples import Record
from densefeed.settings import Expect
from densefeed.storage.tree import Tree

_VARIATIONS = (
    *("15-deg-left", "15-deg-right", "30-deg-left", "30-deg-right"),
    *("clone", "fog", "morning", "overcast", "rain", "sunset"),
)
_Variations = Annotated[
    Sequence[str],
    Expect(
        f"a list of some of {', '.join(_VARIATIONS)}",
        lambda names: bool(names) and set(names) <= set(_VARIATIONS),
    ),
]


@dataclass(kw_only=True, eq=False, repr=False)
class VirtualKitti2Settings:
    variations: _Variations | None = None
    camera: Literal["left", "right", "both"] = "left"
    direction: Literal["forward", "backward", "both"] = "forward"


@dataclass(frozen=True, kw_only=True)
class VirtualKitti2Reader(FlowReader):
    """`SceneNN/<variation>/frames/{rgb,forwardFlow,backwardFlow}/Camera_{0,1}/`."""

    settings: VirtualKitti2Settings

    markers = ("<scene>/clone/frames/rgb",)
    label_markers = ("<scene>/clone/frames/forwardFlow", "<scene>/clone/frames/backwardFlow")
    folder_name = "vkitti2"
    has_backward_flow = True

    def roles(self) -> dict[str, Role]:
        flow = Role(decode_png_flow, ("virtual_kitti",), needed="labelled")
        return super().roles() | {"flow": flow}

    def is_sparse(self, record: Record) -> bool:
        return False

    def labelled_records(self, tree: Tree) -> Iterator[Record]:
        for scene, variation, camera, way in itertools.product(
            (name for name in tree.folders() if name.startswith("Scene")),
            sorted(set(self.settings.variations or _VARIATIONS)),
            chosen(self.settings.camera, "left", "right"),
            chosen(self.settings.direction, "forward", "backward"),
        ):
            top, eye = f"{scene}/{variation}/frames", f"Camera_{int(camera == 'right')}"
            frames, flows = f"{top}/rgb/{eye}", f"{top}/{way}Flow/{eye}"
            back = way == "backward"
            stem = "backwardFlow" if back else "flow"
            starts = numbers_in(tree, flows, rf"{stem}_(\d+)\.png")
            ends = {number + (-1 if back else 1) for number in starts}
            numbers = starts | (numbers_in(tree, frames, r"rgb_(\d+)\.jpg") or ends)
            for first, second in neighbours(numbers, back):
                files = {
                    "frame1": f"{frames}/rgb_{first:05}.jpg",
                    "frame2": f"{frames}/rgb_{second:05}.jpg",
                    "flow": f"{flows}/{stem}_{first:05}.png",
                }
                if self.backward:
                    other = "forwardFlow/{}/flow" if back else "backwardFlow/{}/backwardFlow"
                    files["flow_backward"] = f"{top}/{other.format(eye)}_{second:05}.png"
                name = f"{scene}/{variation}/{camera}_{first:05}_{second:05}"
                yield Record(name, files, scene=scene)  # All variations show the same drive.


@dataclass(kw_only=True, eq=False)
class VirtualKitti2DataModule(VirtualKitti2Settings, FlowDataModule):
    """Virtual KITTI 2, with ids like `Scene01/fog/left_00000_00001`.

    `variations` is a list of `clone`, `fog`, `morning`, `overcast`, `rain`, `sunset` and
    `{15,30}-deg-{left,right}`. Unpack the archives into one folder, or list them in `root`.
    """

    reader_class = VirtualKitti2Reader
    default_size = (320, 896)
