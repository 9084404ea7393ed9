"""A user's own frames and videos, with or without flow."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from densefeed.datamodules.bands import Bands, BandsReader, ValueRange
from densefeed.datamodules.dataset import ScenePattern
from densefeed.datamodules.flow.base import FlowDataModule
from densefeed.datamodules.flow.datasets.folder_layout import (
    MANIFEST_ADVICE,
    Gaps,
    folder_records,
    split_folders,
    unread_flows,
)
from densefeed.datamodules.flow.frame_fit import require_kitti
from densefeed.datamodules.flow.pipeline import FlowPipeline
from densefeed.datamodules.flow.reader import FlowReader, is_png
from densefeed.errors import Naming, warn
from densefeed.formats.flow import PngEncoding, decode_png_flow
from densefeed.loading.files import Files, Role
from densefeed.samples import Array, Record
from densefeed.settings import Location, SettingError
from densefeed.storage.tree import Tree


@dataclass(kw_only=True, eq=False, repr=False)
class FlowFolderSettings:
    """The settings of `FlowFolderDataModule`.

    Attributes:
        labelled: False trains on the frames alone, with `valid` all false, and reads no flow.
            Nothing is then held out, unless there is a `val/` folder or `val_split` is set.
        sparse: Whether the known pixels are scattered, so that flow must not be interpolated.
        png_encoding: How 16-bit PNGs store flow: "kitti", "tartanair" (V2), "dsec" or
            "virtual_kitti". None means "kitti", after a check that such flow fits the frames.
        gaps: Whether to "pair" the frames on both sides of a gap in the numbering, or to "skip"
            that pair. None raises an error if the result could be wrong.
        scene_pattern: A regular expression that finds a sample's scene in its id.
        manifest: A table that lists the samples, with a column for each role, in any layout.
    """

    bands: Bands | None = None
    value_range: ValueRange | None = None
    labelled: bool = True
    sparse: bool = False
    png_encoding: PngEncoding | None = None
    gaps: Gaps | None = None
    scene_pattern: ScenePattern | None = None
    manifest: Location | None = None


@dataclass(frozen=True, kw_only=True)
class FlowFolderReader(BandsReader, FlowReader):
    """`frames/<scene>/<name>.png`, with `flow/<scene>/<name>.flo` from each frame to the next.

    The scene folders are optional, and so are the `train/`, `val/` and `test/` folders above.
    The split folders may instead lie inside `frames/` and `flow/`.
    Without split folders, a scene with no flow is test data, and so is a plain folder of frames.
    Separate pairs, such as `1_img1` and `1_img2`, may have their `1_flow` in the same folder.
    A video file `frames/<scene>.mp4` stands for a folder of frames that are numbered from 0.
    """

    settings: FlowFolderSettings
    id_skip: int = 0

    has_backward_flow = True

    @property
    def png_encoding(self) -> PngEncoding:
        return self.settings.png_encoding or "kitti"

    def roles(self) -> dict[str, Role]:
        roles = super().roles()
        if not self.labelled:
            return {name: role for name, role in roles.items() if role.needed == "all"}
        if self.settings.manifest:  # A batch needs `occluded` for all of its samples, or for none.
            occluded = roles.pop("occluded")
            del roles["visible_flow"]
            if self.occlusions:
                roles["occluded"] = replace(occluded, needed="labelled")
        return roles

    def has_occlusions(self) -> bool:
        return bool(self.settings.manifest)

    def is_sparse(self, record: Record) -> bool:
        return self.settings.sparse or (is_png(record) and self.png_encoding != "tartanair")

    def read_flow(self, files: Files) -> Array:
        if is_png(files.record):
            return files.read_with("flow", decode_png_flow, self.png_encoding)
        return files.read("flow")

    def decode_saved(self, data: bytes, path: str) -> Array:
        if path.lower().endswith(".png"):
            return decode_png_flow(data, path, self.png_encoding)
        return super().decode_saved(data, path)

    def labelled_records(self, tree: Tree) -> Iterator[Record]:
        records = list(folder_records(tree, self.settings.gaps, self, test=False))
        has_val = "val" in split_folders(tree) or any(each.split == "val" for each in records)
        kinds = set()
        for record in records:
            if record.split != "test":
                kinds.add("png" if is_png(record) else "other")
                yield record if has_val else record._replace(split="")
        if self.png_encoding != "kitti" and kinds == {"other"}:
            warn(f"dataset.png_encoding is not used: no flow in {tree.root} is a PNG.")

    def test_records(self, tree: Tree) -> Iterator[Record]:
        records = folder_records(tree, self.settings.gaps, self, test=True)
        return (record for record in records if record.split == "test")

    def layout_advice(self, tree: Tree, test: bool) -> str:
        if test:
            return (
                f"{tree.root} holds no test set, which is two or more frames with no flow. Add"
                f" some, or change mode. {MANIFEST_ADVICE}"
            )
        if not self.labelled:
            apart = f"dataset.stride={self.stride} apart" if self.stride > 1 else "in a row"
            return (
                f"{tree.root} holds no video or folder with two frames {apart}. {MANIFEST_ADVICE}"
            )
        if other := next(unread_flows(tree), None):
            found = (
                f"{tree.root / other} may hold flow, but is not read in that format or location."
            )
        else:
            found = (
                f"{tree.root} holds no labelled samples. Use mode=test for frames with no flow, or"
                " dataset.labelled=false to train on them."
            )
        return (
            f"{found} A video needs frames/<scene>/<name>.png and flow/<scene>/<name>.flo (or .pfm,"
            " .flo5, .npy or .png); the scene is optional, and densefeed.formats.write_flow saves"
            " an array. Separate pairs are named like 1_img1.png, 1_img2.png and 1_flow.flo."
            f" {MANIFEST_ADVICE}"
        )


@dataclass(kw_only=True, eq=False)
class FlowFolderDataModule(FlowFolderSettings, FlowDataModule):
    """A user's own frames, with or without flow.

    Frame numbers may rise by any fixed amount, or be timestamps such as `1.25`. Separate pairs are
    named like `1_img1` and `1_img2`, `1-img_0` and `1-img_1`, `1_10` and `1_11`, or `1a` and `1b`.
    They need no `frames/` folder, and their id is `1`.

    `png_encoding` "kitti" and "dsec" store u and v in red and green, in steps of 1/64 and 1/128
    pixel. In "virtual_kitti", the 16 bits span plus or minus the image's largest x for u, and its
    largest y for v. In all three, flow is unknown where blue is 0. "tartanair" (V2) uses blue and
    green in steps of 1/64 pixel, and flow is unknown where red is 200 or more.
    """

    reader_class = FlowFolderReader

    def check_settings(self) -> None:
        super().check_settings()
        if not self.labelled and self.unlabelled:
            problem = "is false, so unlabelled has no labelled data to join. Leave one of them out."
            raise SettingError(type(self).__name__, "labelled", problem)

    def make_pipeline(self) -> FlowPipeline:
        if self.labelled and not self.png_encoding:
            with Naming(self.listing.where):
                require_kitti(self.labelled_files(), self.reader)
        return super().make_pipeline()
