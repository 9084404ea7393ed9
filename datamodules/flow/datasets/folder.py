"""A user's own frames, with or without flow."""

import itertools
import posixpath
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

from densefeed.datamodules.bands import Bands, BandsReader, ValueRange
from densefeed.datamodules.dataset import ScenePattern
from densefeed.datamodules.flow.base import FlowDataModule
from densefeed.datamodules.flow.datasets.numbering import gaps, in_order, restarts
from densefeed.datamodules.flow.datasets.pairs import (
    Pairs,
    belongs_to,
    name_before_flow,
    separate_pairs,
)
from densefeed.datamodules.flow.datasets.png_encoding import require_kitti
from densefeed.datamodules.flow.pipeline import FlowPipeline
from densefeed.datamodules.flow.reader import FlowReader, is_png
from densefeed.errors import DataError, Naming, warn
from densefeed.formats.flow import FLOW_SUFFIXES, PngEncoding, decode_png_flow
from densefeed.formats.images import IMAGE_SUFFIXES
from densefeed.loading.files import Files, Role
from densefeed.samples import Array, Record
from densefeed.settings import Location
from densefeed.storage.tree import Tree

Gaps: TypeAlias = Literal["pair", "skip"]

_MANIFEST = "For any other layout, list the files in a table, and set dataset.manifest."
_FLOW_FILE = r".+\.(?:flo|flo5|pfm|npy|npz|h5|hdf5|exr|mat|pt|vec)"


@dataclass(frozen=True, kw_only=True)
class FlowFolderReader(BandsReader, FlowReader):
    """`frames/<scene>/<name>.png`, with `flow/<scene>/<name>.flo` from each frame to the next.

    Scenes are optional, and so are `train/`, `val/` and `test/` folders around the two. Without
    those, a scene with no flow is test data, as is a bare folder of frames. Separate pairs,
    such as `1_img1` and `1_img2`, may have their `1_flow` beside them.
    """

    sparse: bool
    png_encoding: PngEncoding
    gaps: Gaps | None = field(default=None, repr=False)  # it changes only the records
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
        for record in _records(tree, self.gaps):
            if record.split != "test":
                pngs.add(is_png(record))
                yield record if has_val else record._replace(split="")
        if self.png_encoding != "kitti" and pngs == {False}:
            warn(f"dataset.png_encoding is not used: no flow in {tree.root} is a PNG.")

    def test_records(self, tree: Tree) -> Iterator[Record]:
        return (record for record in _records(tree, self.gaps) if record.split == "test")

    def layout_advice(self, tree: Tree, test: bool) -> str:
        if test:
            return (
                f"{tree.root} holds no test set, which is two or more frames with no flow. Add"
                f" some, or change mode. {_MANIFEST}"
            )
        if other := next(_unread_flows(tree), None):
            found = f"{tree.root / other} may hold flow, but is not read in that format or place."
        else:
            found = f"{tree.root} holds no labelled samples. Use mode=test for frames with no flow."
        return (
            f"{found} A video needs frames/<scene>/<name>.png and flow/<scene>/<name>.flo (or .pfm,"
            " .flo5, .npy or .png); the scene is optional, and densefeed.formats.write_flow saves"
            " an array. Separate pairs are named like 1_img1.png, 1_img2.png and 1_flow.flo."
            f" {_MANIFEST}"
        )


@dataclass(kw_only=True, eq=False)
class FlowFolderDataModule(FlowDataModule):
    """A user's own frames, with or without flow.

    Attributes:
        sparse: Whether the known pixels are scattered, so that flow must not be interpolated.
        png_encoding: Whose way 16-bit PNGs store flow in: "kitti", "tartanair" (V2), "dsec" or
            "virtual_kitti". None is "kitti", provided that the frames confirm it.
        gaps: Whether to "pair" the frames on both sides of a gap in their names, or to "skip" that
            pair. None stops where the result could be wrong.
        scene_pattern: A regular expression that finds a sample's scene in its id.
        manifest: A table that lists the samples, with a column for each role, in any layout.
        bands: Those that become red, green and blue, or one for grey. They count from 0.
        value_range: The stored values that become 0 and 255.
    """

    sparse: bool = False
    png_encoding: PngEncoding | None = None
    gaps: Gaps | None = None
    scene_pattern: ScenePattern | None = None
    manifest: Location | None = None
    bands: Bands | None = None
    value_range: ValueRange | None = None

    reader_class = FlowFolderReader

    def make_reader(self) -> Any:
        reader = super().make_reader()
        return reader if self.png_encoding else replace(reader, png_encoding="kitti")

    def make_pipeline(self) -> FlowPipeline:
        if not self.png_encoding:
            with Naming(self.listing.where):
                require_kitti(self.labelled_files())
        return super().make_pipeline()


def _records(tree: Tree, at_gaps: Gaps | None) -> Iterator[Record]:
    for split in [name for name in ("train", "val", "test") if tree.holds(name)] or [""]:
        frames, flows = (posixpath.join(split, name) for name in ("frames", "flow"))
        if not tree.holds(frames):
            if tree.holds(flows):
                raise DataError(
                    f"{tree.root / flows} has no folder named frames beside it. Add it. {_MANIFEST}"
                )
            frames = split
        scenes = {
            folder.removeprefix(top).strip("/")
            for top in (frames, flows)
            for folder in tree.walk(top)
        }
        for scene in sorted(scenes):
            folders = (posixpath.join(top, scene).strip("/") for top in (frames, flows))
            yield from _Scene(tree, split, scene, *folders).records(at_gaps)


def _unread_flows(tree: Tree) -> Iterator[str]:
    for folder in tree.walk(""):
        pattern = r".+\.\w+" if "flow" in folder.lower() else _FLOW_FILE
        yield from (posixpath.join(folder, match[0]) for match in tree.match(folder, pattern))


def _suffix(paths: Mapping[str, str], default: str) -> str:
    """The extension to give a missing file: that of the others."""
    return posixpath.splitext(next(iter(paths.values()), f"a{default}"))[1]


@dataclass
class _Scene:
    """A folder of frames, which is one video or many separate pairs, and the folder of its flow."""

    tree: Tree
    split: str
    name: str
    frame_folder: str
    flow_folder: str

    def __post_init__(self) -> None:
        self.frames = self.tree.by_stem(self.frame_folder, IMAGE_SUFFIXES)

    def records(self, at_gaps: Gaps | None) -> Iterator[Record]:
        flows = {} if self.split == "test" else self._flows()
        by_pair = self._flows_of_pairs()
        pairs = None if at_gaps == "pair" else separate_pairs(self.frames, by_pair)
        # A flow that starts from a second frame leads to the next name, as in a video.
        if pairs and not any(name + pairs.second in flows for name in pairs.names):
            return self._pairs(pairs, {} if self.split == "test" else by_pair)
        return self._video(flows, at_gaps)

    def _frame(self, stem: str) -> str:
        missing = posixpath.join(self.frame_folder, stem + _suffix(self.frames, ".png"))
        return self.frames.get(stem, missing)

    def _flows(self) -> dict[str, str]:
        flows = self.tree.by_stem(self.flow_folder, FLOW_SUFFIXES)
        arrays = self.tree.by_stem(self.flow_folder, r"\.npy")
        if flows:  # an array beside them may hold anything, so it only fills a gap
            arrays = {stem: path for stem, path in arrays.items() if stem in self.frames}
        return arrays | flows

    def _flows_of_pairs(self) -> dict[str, str]:
        """By a pair's name, its file `<name>_flow` in either folder, or `<name>` among the flow."""
        found: dict[str, str] = {}
        # A PNG comes last, since beside another format it is a picture of that flow.
        for suffixes in (r"\.(?:flo|pfm|flo5)", r"\.npy", r"\.png"):
            for folder in (self.flow_folder, self.frame_folder):
                for stem, path in self.tree.by_stem(folder, suffixes).items():
                    name = name_before_flow(stem)
                    if name or folder == self.flow_folder:
                        found.setdefault(name or stem, path)
        return found

    def _pairs(self, pairs: Pairs, found: Mapping[str, str]) -> Iterator[Record]:
        # A flow may also be named after its first frame, as in a video.
        flows = {
            name.removesuffix(pairs.first) if name in self.frames else name: path
            for name, path in found.items()
        }
        framed = set(pairs.names)
        # A flow whose frames are both lost is a sample too, so that the index reports it.
        names = framed | {name for name in flows if not belongs_to(name, framed)}
        for stem, path in self.frames.items():
            if not belongs_to(stem, names):
                raise DataError(
                    f"{self.tree.root / path} belongs to no pair, but the other pictures there are"
                    f" pairs such as {pairs.names[0]}{pairs.first} and"
                    f" {pairs.names[0]}{pairs.second}. Move it away, or if they are one video, set"
                    f" dataset.gaps=pair. {_MANIFEST}"
                )
        some, usual = next(iter((flows or self._other_formats(names)).items()), ("", ""))
        labelled = self.split != "test" and (bool(usual) or bool(self.split))
        folder, file = posixpath.split(usual or f"{self.frame_folder}/_flow.flo".lstrip("/"))
        ending = posixpath.splitext(file)[0].removeprefix(some) + _suffix(flows, ".flo")
        for name in in_order(names):
            files = {"frame1": self._frame(name + pairs.first)}
            files["frame2"] = self._frame(name + pairs.second)
            if labelled:
                files["flow"] = flows.get(name) or posixpath.join(folder, name + ending)
            sample_id = posixpath.join(self.split, self.name, name)
            yield Record(sample_id, files, self.split if labelled else "test", self.name)

    def _other_formats(self, names: Container[str]) -> dict[str, str]:
        """Flow in a format that is not read, by its name. It is reported as that, not as absent."""
        return {
            name: posixpath.join(folder, match[0])
            for folder in (self.frame_folder, self.flow_folder)
            for match in self.tree.match(folder, r"(.+)\.\w+")
            if (name := name_before_flow(match[1]) or match[1]) in names
            and (folder == self.flow_folder or name != match[1])
        }

    def _video(self, flows: Mapping[str, str], at_gaps: Gaps | None) -> Iterator[Record]:
        root, frames = self.tree.root, self.frames
        others = (
            () if flows or self.split == "test" else self.tree.match(self.flow_folder, r"(.+)\.\w+")
        )
        # Flow in a format that is not read is reported as that, and makes no test data.
        labelled = (
            bool(flows) or self.split in ("train", "val") or any(m[1] in frames for m in others)
        )
        numbered = in_order(frames.keys() | flows.keys())
        stems = list(numbered)
        if stems and stems[-1] in flows:
            raise DataError(
                f"{root / flows[stems[-1]]} has no pair of frames: {root / self.frame_folder} must"
                f" hold {stems[-1]}{_suffix(frames, '.png')} and the frame after it. Add them, or"
                f" remove the flow. {_MANIFEST}"
            )
        lost, clip_ends = gaps(numbered), restarts(stems)
        if at_gaps is None:
            self._check_gaps(stems, lost, [] if labelled else clip_ends, flows)
        skipped = {*lost, *clip_ends} if at_gaps == "skip" else set()
        for first, following in itertools.pairwise(stems):
            if first in skipped:
                continue
            second = following
            if labelled and at_gaps is None:
                # A flow before a gap leads to the lost frame, which the index reports as missing.
                second = lost.get(first) or following
            files = {"frame1": self._frame(first), "frame2": self._frame(second)}
            if labelled:
                missing = f"{self.flow_folder}/{first}{_suffix(flows, '.flo')}"
                files["flow"] = flows.get(first, missing)
            name = posixpath.join(self.split, self.name, first)
            yield Record(name, files, self.split if labelled else "test", self.name or "/")

    def _check_gaps(
        self,
        stems: list[str],
        lost: Mapping[str, str | None],
        clip_ends: list[str],
        flows: Container[str],
    ) -> None:
        def between(before: str) -> str:
            return f"between frames {before} and {stems[stems.index(before) + 1]}"

        folder = self.tree.root / self.frame_folder
        choices = (
            "Set dataset.gaps=skip to leave out such pairs, or dataset.gaps=pair to keep them."
        )
        if clip_ends:
            raise DataError(
                f"{folder} seems to hold several clips or cameras: the names start again"
                f" {between(clip_ends[0])}. {choices} {_MANIFEST}"
            )
        if doubtful := [stem for stem, name in lost.items() if name is None and stem in flows]:
            raise DataError(
                f"{folder} has a gap {between(doubtful[0])}, so the flow of {doubtful[0]} may lead"
                f" to a frame that is lost. {choices} {_MANIFEST}"
            )
        if lost:
            more = f", and {len(lost) - 1} more" if len(lost) > 1 else ""
            warn(f"{folder} has a gap {between(next(iter(lost)))}{more}. {choices}")
