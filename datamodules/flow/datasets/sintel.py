"""MPI Sintel."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from densefeed.datamodules.flow.base import FlowDataModule
from densefeed.datamodules.flow.reader import FlowReader, chosen, neighbours, numbers_in
from densefeed.samples import Record
from densefeed.storage.tree import Tree


@dataclass(kw_only=True, eq=False, repr=False)
class SintelSettings:
    """The settings of `SintelDataModule`.

    Attributes:
        mask_invalid: Whether flow is unknown under the masks in `training/invalid`, if that folder
            exists. RAFT and torchvision ignore these masks.
    """

    pass_name: Literal["clean", "final", "both"] = "clean"
    mask_invalid: bool = True


@dataclass(frozen=True, kw_only=True)
class SintelReader(FlowReader):
    """`{training,test}/{clean,final}/<scene>/frame_NNNN.png`, and `training/flow/` to match."""

    settings: SintelSettings

    markers = ("training/clean", "training/final", "test/clean", "test/final")
    label_markers = ("training/flow",)
    folder_name = "MPI-Sintel"

    def has_occlusions(self) -> bool:
        return True

    def __post_init__(self) -> None:
        vars(self)["id_skip"] = 1 if self.settings.pass_name == "both" else 2

    def scored_apart(self) -> tuple[str, ...]:
        return ("clean/", "final/") if self.settings.pass_name == "both" else ()

    def scoring_masks(self, record: Record) -> dict[str, str]:
        name = record.files["flow"].split("/", 2)[2].removesuffix(".flo")
        return {"occluded": f"training/occlusions/{name}.png"}

    def prediction_name(self, record: Record) -> str:
        if self.settings.pass_name == "both":  # The id then starts with the pass.
            return f"{record.id}.flo"
        return f"{self.settings.pass_name}/{record.id}.flo"

    def submission_name(self, record: Record) -> str:
        _, pass_name, scene, frame = record.files["frame1"].split("/")
        return f"{pass_name}/{scene}/{frame.replace('_', '').rpartition('.')[0]}.flo"

    def labelled_records(self, tree: Tree) -> Iterator[Record]:
        labels = {"flow": "flow"}
        if self.settings.mask_invalid and tree.holds("training/invalid"):
            labels["invalid"] = "invalid"
        if self.occlusions:
            labels["occluded"] = "occlusions"
        passes = chosen(self.settings.pass_name, "clean", "final")
        return sintel_pairs(tree, "training", passes, labels)

    def test_records(self, tree: Tree) -> Iterator[Record]:
        return sintel_pairs(tree, "test", chosen(self.settings.pass_name, "clean", "final"), {})

    def official_counts(self) -> dict[str, int]:
        passes = 2 if self.settings.pass_name == "both" else 1
        return {"labelled": 1041 * passes, "test": 552 * passes}


@dataclass(kw_only=True, eq=False)
class SintelDataModule(SintelSettings, FlowDataModule):
    """MPI Sintel, as downloaded.

    Ids are like `alley_1/frames_0001_0002`, after `clean/` or `final/` if both passes are chosen.
    """

    reader_class = SintelReader
    default_size = (384, 768)


def sintel_pairs(
    tree: Tree, top: str, passes: tuple[str, ...], labels: dict[str, str]
) -> Iterator[Record]:
    """List the pairs under `top`. `labels` maps each label's role to its folder."""
    scenes = {scene for kind in (*passes, "flow") for scene in tree.folders(f"{top}/{kind}")}
    for pass_name in passes:
        for scene in sorted(scenes):
            frames = f"{top}/{pass_name}/{scene}"
            numbers = numbers_in(tree, f"{top}/flow/{scene}", r"frame_(\d+)\.flo")
            numbers |= {number + 1 for number in numbers}
            # A frame that exists in only one pass is then reported as missing from the other.
            for any_pass in passes:
                numbers |= numbers_in(tree, f"{top}/{any_pass}/{scene}", r"frame_(\d+)\.png")
            for first, second in neighbours(numbers):
                files = {
                    "frame1": f"{frames}/frame_{first:04}.png",
                    "frame2": f"{frames}/frame_{second:04}.png",
                }
                for role, folder in labels.items():
                    extension = "flo" if role == "flow" else "png"
                    files[role] = f"{top}/{folder}/{scene}/frame_{first:04}.{extension}"
                prefix = f"{pass_name}/" if len(passes) > 1 else ""
                yield Record(f"{prefix}{scene}/frames_{first:04}_{second:04}", files, scene=scene)
