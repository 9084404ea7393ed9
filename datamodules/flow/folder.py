"""A user's own frames, with or without flow."""

import itertools
import posixpath
from collections.abc import Container, Iterator
from dataclasses import dataclass, replace

from densefeed.datamodules.bands import Bands, BandsReader, ValueRange
from densefeed.datamodules.dataset import ScenePattern
from densefeed.datamodules.flow.base import FlowDataModule
from densefeed.datamodules.flow.numbering import gaps, in_order
from densefeed.datamodules.flow.reader import FlowReader, is_png
from densefeed.errors import DataError, warn
from densefeed.formats.flow import FLOW_SUFFIXES, PngEncoding, decode_png_flow
from densefeed.formats.images import IMAGE_SUFFIXES
from densefeed.loading.files import Files, Role
from densefeed.samples import Array, Record
from densefeed.settings import Location
from densefeed.storage.tree import Tree


@dataclass(frozen=True, kw_only=True)
class FlowFolderReader(BandsReader, FlowReader):
    """`frames/<scene>/<name>.png`, with `flow/<scene>/<name>.flo` from each frame to the next.

    Scenes are optional, and so are `train/`, `val/` and `test/` folders around the two. Without
    those, a scene with no flow is test data, as is a bare folder of frames.
    """

    sparse: bool
    png_encoding: PngEncoding
    id_skip: int = 0
    manifest: Location | None = None

    def roles(self) -> dict[str, Role]:
        roles = super().roles()
        if self.manifest:  # a batch has `occluded` for all of its samples, or for none
            occluded, _ = roles.pop("occluded"), roles.pop("visible_flow")
            if self.occlusions:
                roles["occluded"] = replace(occluded, needed="labelled")
        return roles

    def has_occlusions(self) -> bool:
        return bool(self.manifest)

    def is_sparse(self, record: Record) -> bool:
        return self.sparse or (is_png(record) and self.png_encoding != "tartanair")

    def read_flow(self, files: Files) -> Array:
        if is_png(files.record):
            return files.read_with("flow", decode_png_flow, self.png_encoding)
        return files.read("flow")

    def decode_saved(self, data: bytes, path: str) -> Array:
        if path.lower().endswith(".png"):
            return decode_png_flow(data, path, self.png_encoding)
        return super().decode_saved(data, path)

    def labelled_records(self, tree: Tree) -> Iterator[Record]:
        has_val, pngs = tree.holds("val"), set()
        for record in _records(tree):
            if record.split != "test":
                pngs.add(is_png(record))
                yield record if has_val else record._replace(split="")
        if self.png_encoding != "kitti" and pngs == {False}:
            warn(f"dataset.png_encoding is not used: no flow in {tree.root} is a PNG.")

    def test_records(self, tree: Tree) -> Iterator[Record]:
        return (record for record in _records(tree) if record.split == "test")

    def layout_advice(self, tree: Tree, test: bool) -> str:
        if test:
            return ""
        return (
            f"{tree.root} holds no labelled samples. They need frames/<scene>/<name>.png and"
            " flow/<scene>/<name>.flo (or .pfm, .flo5, .npy or .png); the scene is optional, and"
            " densefeed.formats.write_flow saves an array. Use mode=test for frames with no flow."
        )


@dataclass(kw_only=True, eq=False)
class FlowFolderDataModule(FlowDataModule):
    """A user's own frames, with or without flow.

    Attributes:
        sparse: Whether the known pixels are scattered, so that flow must not be interpolated.
        png_encoding: Whose way 16-bit PNGs store flow in: "kitti", "tartanair" (V2) or "dsec".
        scene_pattern: A regular expression that finds a sample's scene in its id.
        manifest: A table that lists the samples, with a column for each role, in any layout.
        bands: Those that become red, green and blue, or one for grey. They count from 0.
        value_range: The stored values that become 0 and 255.
    """

    sparse: bool = False
    png_encoding: PngEncoding = "kitti"
    scene_pattern: ScenePattern | None = None
    manifest: Location | None = None
    bands: Bands | None = None
    value_range: ValueRange | None = None

    reader_class = FlowFolderReader


def _records(tree: Tree) -> Iterator[Record]:
    for split in [name for name in ("train", "val", "test") if tree.holds(name)] or [""]:
        frames, flows = (posixpath.join(split, name) for name in ("frames", "flow"))
        if not tree.holds(frames):
            if tree.holds(flows):
                raise DataError(
                    f"{tree.root / flows} has no folder named frames beside it. Add it."
                )
            frames = split
        scenes = {
            folder.removeprefix(top).strip("/")
            for top in (frames, flows)
            for folder in tree.walk(top)
        }
        for scene in sorted(scenes):
            folders = (posixpath.join(top, scene).strip("/") for top in (frames, flows))
            yield from _scene(tree, split, scene, *folders)


def _flows(tree: Tree, folder: str, frames: Container[str]) -> dict[str, str]:
    flows, arrays = tree.by_stem(folder, FLOW_SUFFIXES), tree.by_stem(folder, r"\.npy")
    if flows:  # an array beside them may hold anything, so it only fills a gap
        arrays = {stem: path for stem, path in arrays.items() if stem in frames}
    return arrays | flows


def _scene(
    tree: Tree, split: str, scene: str, frame_folder: str, flow_folder: str
) -> Iterator[Record]:
    frames = tree.by_stem(frame_folder, IMAGE_SUFFIXES)
    flows = {} if split == "test" else _flows(tree, flow_folder, frames)
    image_suffix = posixpath.splitext(next(iter(frames.values()), "a.png"))[1]
    flow_suffix = posixpath.splitext(next(iter(flows.values()), "a.flo"))[1]
    # Flow in a format that is not read is reported as that, and makes no test data.
    others = () if flows or split == "test" else tree.match(flow_folder, r"(.+)\.\w+")
    labelled = bool(flows) or split in ("train", "val") or any(m[1] in frames for m in others)
    numbered = in_order(frames.keys() | flows.keys())
    stems, lost = list(numbered), gaps(numbered)
    if stems and stems[-1] in flows:
        raise DataError(
            f"{tree.root / flows[stems[-1]]} has no pair of frames: {tree.root / frame_folder} must"
            f" hold {stems[-1]}{image_suffix} and the frame after it. Add them, or remove the flow."
        )
    if lost:
        before = next(iter(lost))
        warn(
            f"{tree.root / frame_folder} has a gap between frames {before} and"
            f" {stems[stems.index(before) + 1]}"
            f"{f', and {len(lost) - 1} more' if len(lost) > 1 else ''}. If no frame is lost, number"
            " them evenly; if a new clip starts there, give it a scene folder of its own."
        )
    for first, following in itertools.pairwise(stems):
        # A flow before a gap leads to the lost frame, which the index then reports as missing.
        second = (labelled and lost.get(first)) or following
        files = {
            role: frames.get(stem) or posixpath.join(frame_folder, stem + image_suffix)
            for role, stem in (("frame1", first), ("frame2", second))
        }
        if labelled:
            files["flow"] = flows.get(first) or f"{flow_folder}/{first}{flow_suffix}"
        name = posixpath.join(split, scene, first)
        yield Record(name, files, split if labelled else "test", scene or "/")
