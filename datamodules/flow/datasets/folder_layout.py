"""Lists the records in a user's own folders of frames and flow."""

import itertools
import posixpath
import re
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias

from densefeed.datamodules.flow.datasets.frame_names import (
    Pairs,
    belongs_to,
    gaps,
    in_order,
    name_before_flow,
    restarts,
    separate_pairs,
)
from densefeed.errors import DataError, warn
from densefeed.formats.flow import FLOW_SUFFIXES
from densefeed.formats.images import IMAGE_SUFFIXES
from densefeed.samples import Record
from densefeed.storage.tree import Tree

Gaps: TypeAlias = Literal["pair", "skip"]
MANIFEST_ADVICE = "For any other layout, list the files in a table, and set dataset.manifest."
_FLOW_FILE = r".+\.(?:flo|flo5|pfm|npy|npz|h5|hdf5|exr|mat|pt|vec)"
_FRAME_FOLDER = r"(?i)(img|im|image|frame)s?[-_]?(\d|[ab])|first|second|before|after|prev|next"
_PAIRS_ADVICE = (
    "If they are separate pairs, name them like 1_img1.png and 1_img2.png in one folder, or list"
    " them in a table and set dataset.manifest."
)


def folder_records(tree: Tree, at_gaps: Gaps | None, test: bool) -> Iterator[Record]:
    """The records of the split folders, or else of the root. Only `test` includes test/."""
    for split in [name for name in ("train", "val", "test") if tree.holds(name)] or [""]:
        if split == "test" and not test:
            continue
        frames, flows = (posixpath.join(split, name) for name in ("frames", "flow"))
        if not tree.holds(frames):
            if tree.holds(flows):
                raise DataError(
                    f"{tree.root / flows} has no folder named frames beside it. Add it."
                    f" {MANIFEST_ADVICE}"
                )
            frames = split
        scenes = {
            folder.removeprefix(top).strip("/")
            for top in (frames, flows)
            for folder in tree.walk(top)
        }
        if at_gaps is None and not tree.holds(flows):
            _refuse_pairs_in_two_folders(tree, frames, scenes)
        for scene in sorted(scenes):
            folders = (posixpath.join(top, scene).strip("/") for top in (frames, flows))
            yield from _Scene(tree, split, scene, *folders).records(at_gaps)


def _refuse_pairs_in_two_folders(tree: Tree, top: str, scenes: Iterable[str]) -> None:
    """Folders such as `img1` and `img2` with the same file names may be pairs, or two cameras."""
    folders = [posixpath.join(top, scene) for scene in sorted(scenes)]
    named = [path for path in folders if re.fullmatch(_FRAME_FOLDER, posixpath.basename(path))]
    for _, group in itertools.groupby(named, posixpath.dirname):
        siblings = list(group)
        stems = [tree.by_stem(folder, IMAGE_SUFFIXES).keys() for folder in siblings]
        if len(siblings) == 2 and stems[0] & stems[1]:
            raise DataError(
                f"{tree.root / siblings[0]} and {siblings[1]} hold images with the same names."
                f" {_PAIRS_ADVICE} If each folder is a video, set dataset.gaps=pair."
            )


def unread_flows(tree: Tree) -> Iterator[str]:
    for folder in tree.walk(""):
        pattern = r".+\.\w+" if "flow" in folder.lower() else _FLOW_FILE
        yield from (posixpath.join(folder, match[0]) for match in tree.match(folder, pattern))


def _suffix(paths: Mapping[str, str], default: str) -> str:
    """The extension to expect of a missing file, which is the extension of the files present."""
    return posixpath.splitext(next(iter(paths.values()), f"a{default}"))[1]


@dataclass
class _Scene:
    """A folder of frames and the matching flow folder. The frames are a video or separate pairs."""

    tree: Tree
    split: str
    name: str
    frame_folder: str
    flow_folder: str

    def __post_init__(self) -> None:
        self.frames = self.tree.by_stem(self.frame_folder, IMAGE_SUFFIXES)

    def records(self, at_gaps: Gaps | None) -> Iterator[Record]:
        flows = self._flows()
        by_pair = self._flows_of_pairs()
        pairs = None if at_gaps == "pair" else separate_pairs(self.frames, by_pair)
        # If a second frame has flow too, the frames are a video after all.
        if pairs and not any(name + pairs.second in flows for name in pairs.names):
            return self._pairs(pairs, by_pair)
        return self._video(flows, at_gaps)

    def _frame(self, stem: str) -> str:
        missing = posixpath.join(self.frame_folder, stem + _suffix(self.frames, ".png"))
        return self.frames.get(stem, missing)

    def _flows(self) -> dict[str, str]:
        flows = self.tree.by_stem(self.flow_folder, FLOW_SUFFIXES)
        arrays = self.tree.by_stem(self.flow_folder, r"\.npy")
        if flows:  # A .npy file beside real flow files may be anything, unless a frame matches it.
            arrays = {stem: path for stem, path in arrays.items() if stem in self.frames}
        return arrays | flows

    def _flows_of_pairs(self) -> dict[str, str]:
        """Each pair's flow file: `<name>_flow` in either folder, or `<name>` in the flow folder."""
        found: dict[str, str] = {}
        # PNG comes last, because a PNG beside another format is usually a visualisation.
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
        # A flow file without its frames is listed too, so that they are reported as missing.
        names = framed | {name for name in flows if not belongs_to(name, framed)}
        for stem, path in self.frames.items():
            if not belongs_to(stem, names):
                raise DataError(
                    f"{self.tree.root / path} belongs to no pair, but the other images there are"
                    f" pairs such as {pairs.names[0]}{pairs.first} and"
                    f" {pairs.names[0]}{pairs.second}. Move it away, or if they are one video, set"
                    f" dataset.gaps=pair. {MANIFEST_ADVICE}"
                )
        # One flow file serves as the pattern for the paths of the missing ones.
        example_name, example = next(iter((flows or self._other_formats(names)).items()), ("", ""))
        labelled = bool(example) or self.split in ("train", "val")
        folder, file = posixpath.split(example or f"{self.frame_folder}/_flow.flo".lstrip("/"))
        ending = posixpath.splitext(file)[0].removeprefix(example_name) + _suffix(flows, ".flo")
        for name in in_order(names):
            files = {"frame1": self._frame(name + pairs.first)}
            files["frame2"] = self._frame(name + pairs.second)
            if labelled:
                files["flow"] = flows.get(name) or posixpath.join(folder, name + ending)
            sample_id = posixpath.join(self.split, self.name, name)
            yield Record(sample_id, files, self.split if labelled else "test", self.name)

    def _other_formats(self, names: Container[str]) -> dict[str, str]:
        """Each pair's flow file in an unsupported format, so that the error can name the format."""
        return {
            name: posixpath.join(folder, match[0])
            for folder in (self.frame_folder, self.flow_folder)
            for match in self.tree.match(folder, r"(.+)\.\w+")
            if (name := name_before_flow(match[1]) or match[1]) in names
            and (folder == self.flow_folder or name != match[1])
        }

    def _video(self, flows: Mapping[str, str], at_gaps: Gaps | None) -> Iterator[Record]:
        root, frames = self.tree.root, self.frames
        labelled = bool(flows) or self.split in ("train", "val")
        if not labelled and self.split != "test":
            # Flow in an unsupported format must be reported, and not be taken for test data.
            others = self.tree.match(self.flow_folder, r"(.+)\.\w+")
            labelled = any(match[1] in frames for match in others)
        numbered = in_order(frames.keys() | flows.keys())
        stems = list(numbered)
        if stems and stems[-1] in flows:
            raise DataError(
                f"{root / flows[stems[-1]]} has no pair of frames: {root / self.frame_folder} must"
                f" hold {stems[-1]}{_suffix(frames, '.png')} and the frame after it. Add them, or"
                f" remove the flow. {MANIFEST_ADVICE}"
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
                # The flow before a gap points to the lost frame, which is reported as missing.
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
                f"{folder} seems to hold several clips, cameras or pairs: the names start again"
                f" {between(clip_ends[0])}. {_PAIRS_ADVICE} If they are clips, set"
                " dataset.gaps=skip to leave out the pairs between clips, or dataset.gaps=pair to"
                " keep them."
            )
        if doubtful := [stem for stem, name in lost.items() if name is None and stem in flows]:
            raise DataError(
                f"{folder} has a gap {between(doubtful[0])}, so the flow of {doubtful[0]} may lead"
                f" to a frame that is lost. {choices} {MANIFEST_ADVICE}"
            )
        if lost:
            more = f", and {len(lost) - 1} more" if len(lost) > 1 else ""
            warn(f"{folder} has a gap {between(next(iter(lost)))}{more}. {choices}")
