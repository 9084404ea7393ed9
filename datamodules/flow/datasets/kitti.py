"""KITTI's flow benchmarks of 2012 and 2015."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Literal

from densefeed.datamodules.flow.base import FlowDataModule
from densefeed.datamodules.flow.reader import FlowReader, numbers_in
from densefeed.errors import warn
from densefeed.samples import Record
from densefeed.storage.tree import Tree


@dataclass(kw_only=True, eq=False, repr=False)
class KittiFlowSettings:
    flow_type: Literal["occ", "noc"] = "occ"  # all labelled pixels, or only the non-occluded ones


@dataclass(frozen=True, kw_only=True)
class KittiFlowReader(FlowReader):
    """`{training,testing}/<camera>/NNNNNN_{10,11}.png`, with `flow_{occ,noc}/` beside it."""

    settings: KittiFlowSettings

    label_markers = ("training/flow_occ", "training/flow_noc")
    frame_folder: ClassVar[str]
    submission_folder: ClassVar[str]
    id_skip: int = 2

    def has_occlusions(self) -> bool:
        return True

    def scoring_masks(self, record: Record) -> dict[str, str]:
        top, _, name = record.files["flow"].split("/")
        masks = {"visible_flow": f"{top}/flow_noc/{name}", "objects": f"{top}/obj_map/{name}"}
        if self.settings.flow_type == "noc":
            del masks["visible_flow"]
        return masks

    def submission_name(self, record: Record) -> str:
        return f"{self.submission_folder}{record.id.split('_')[1]}_10.png"

    def labelled_records(self, tree: Tree) -> Iterator[Record]:
        return self._pairs(tree, "training")

    def test_records(self, tree: Tree) -> Iterator[Record]:
        return self._pairs(tree, "testing")

    def frames_in(self, tree: Tree, top: str) -> str:
        return f"{top}/{self.frame_folder}"

    def _pairs(self, tree: Tree, top: str) -> Iterator[Record]:
        frames = self.frames_in(tree, top)
        labels = {"flow": f"{top}/flow_{self.settings.flow_type}"}
        if self.occlusions:
            labels["visible_flow"] = f"{top}/flow_noc"
        found = (numbers_in(tree, f, r"(\d{6})_1[01]\.png") for f in (frames, *labels.values()))
        for number in sorted(set[int]().union(*found)):
            first = f"{number:06}_10.png"
            files = {"frame1": f"{frames}/{first}", "frame2": f"{frames}/{number:06}_11.png"}
            # The download has no test flow, but a user's own data in this layout may.
            if top == "training" or tree.find(f"{labels['flow']}/{first}"):
                files |= {role: f"{folder}/{first}" for role, folder in labels.items()}
            yield Record(f"frames_{number:06}_10_11", files)


class KittiFlow2012Reader(KittiFlowReader):
    markers = (
        *("training/colored_0", "testing/colored_0"),
        *("training/image_0/*_1?.png", "testing/image_0/*_1?.png"),
    )
    folder_name = "KITTI2012"
    frame_folder = "colored_0"
    submission_folder = ""

    def frames_in(self, tree: Tree, top: str) -> str:
        colour, grey = super().frames_in(tree, top), f"{top}/image_0"
        if tree.holds(colour) or not tree.holds(grey):
            return colour
        warn(f"{tree.root} has no {colour}, so the grey frames in {grey} are read.")
        return grey

    def official_counts(self) -> dict[str, int]:
        return {"labelled": 194, "test": 195}


class KittiFlow2015Reader(KittiFlowReader):
    markers = ("training/image_2/*_1?.png", "testing/image_2/*_1?.png")
    folder_name = "KITTI2015"
    frame_folder = "image_2"
    submission_folder = "flow/"

    def official_counts(self) -> dict[str, int]:
        return {"labelled": 200, "test": 200}


@dataclass(kw_only=True, eq=False)
class _KittiFlowDataModule(KittiFlowSettings, FlowDataModule):
    traits = ("sparse",)
    default_size = (320, 896)


class KittiFlow2012DataModule(_KittiFlowDataModule):
    """KITTI's flow benchmark of 2012, with ids like `frames_000065_10_11`.

    Without `colored_0`, the grey frames in `image_0` are read, with a warning. `occluded` marks the
    pixels that `flow_occ` has and `flow_noc` lacks. Flow in `testing/` labels the test set.
    """

    reader_class = KittiFlow2012Reader


class KittiFlow2015DataModule(_KittiFlowDataModule):
    """KITTI's flow benchmark of 2015. Ids and `occluded` are as in `KittiFlow2012DataModule`."""

    reader_class = KittiFlow2015Reader
