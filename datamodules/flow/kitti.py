"""KITTI's flow benchmarks of 2012 and 2015."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Literal

from densefeed.datamodules.flow.base import FlowDataModule, numbers_in
from densefeed.datamodules.flow.pipeline import FlowLayout
from densefeed.loading.tree import Tree
from densefeed.samples import Record


@dataclass(kw_only=True, eq=False)
class _KittiFlowDataModule(FlowDataModule):
    """`{training,testing}/<camera>/NNNNNN_{10,11}.png`, and `training/flow_{occ,noc}/`.

    Attributes:
        flow_type: "occ" is every labelled pixel; "noc" only those that stay in view.
    """

    flow_type: Literal["occ", "noc"] = "occ"

    traits: ClassVar[tuple[str, ...]] = ("sparse",)
    default_size: ClassVar[tuple[int, int]] = (320, 896)
    _camera: ClassVar[str]
    _submission_folder: ClassVar[str]

    def _has_occlusions(self) -> bool:
        return True

    def _layout(self) -> FlowLayout:
        name = functools.partial(_submission_name, self._submission_folder)
        return FlowLayout(sparse=True, id_skip=2, submission_name=name)

    def labelled_records(self, tree: Tree) -> Iterator[Record]:
        labels = {"flow": f"training/flow_{self.flow_type}"}
        if self.occlusions:
            labels["visible_flow"] = "training/flow_noc"
        return self._pairs(tree, f"training/{self._camera}", labels)

    def test_records(self, tree: Tree) -> Iterator[Record]:
        return self._pairs(tree, f"testing/{self._camera}", {})

    def _pairs(self, tree: Tree, frames: str, labels: dict[str, str]) -> Iterator[Record]:
        found = (numbers_in(tree, f, r"(\d{6})_1[01]\.png") for f in (frames, *labels.values()))
        for number in sorted(set[int]().union(*found)):
            first = f"{number:06}_10.png"
            files = {"frame1": f"{frames}/{first}", "frame2": f"{frames}/{number:06}_11.png"}
            files |= {role: f"{folder}/{first}" for role, folder in labels.items()}
            yield Record(f"frames_{number:06}_10_11", files)


@dataclass(kw_only=True, eq=False)
class KittiFlow2012DataModule(_KittiFlowDataModule):
    """KITTI 2012, with frames in `colored_0`."""

    markers: ClassVar[tuple[str, ...]] = ("training/colored_0", "testing/colored_0")
    folder_name: ClassVar[str] = "KITTI2012"
    _camera: ClassVar[str] = "colored_0"
    _submission_folder: ClassVar[str] = ""

    def official_counts(self) -> dict[str, int]:
        return {"labelled": 194, "test": 195}


@dataclass(kw_only=True, eq=False)
class KittiFlow2015DataModule(_KittiFlowDataModule):
    """KITTI 2015, with frames in `image_2`."""

    markers: ClassVar[tuple[str, ...]] = ("training/image_2/*_1?.png", "testing/image_2/*_1?.png")
    folder_name: ClassVar[str] = "KITTI2015"
    _camera: ClassVar[str] = "image_2"
    _submission_folder: ClassVar[str] = "flow/"

    def official_counts(self) -> dict[str, int]:
        return {"labelled": 200, "test": 200}


def _submission_name(folder: str, record: Record) -> str:
    return f"{folder}{record.id.split('_')[1]}_10.png"
