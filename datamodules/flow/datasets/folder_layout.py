"""Lists the records in a user's own folders of frames, videos and flow."""

import itertools
import posixpath
import re
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias

from densefeed.catalog.splits import by_split, whole_split_named
from densefeed.datamodules.flow.datasets import frame_names
from densefeed.datamodules.flow.footage import Video, pair_name
from densefeed.datamodules.flow.reader import FlowReader
from densefeed.errors import DataError, warn
from densefeed.formats.flow import FLOW_SUFFIXES
from densefeed.formats.images import IMAGE_SUFFIXES
from densefeed.formats.video import UNREAD_SUFFIXES, VIDEO_SUFFIXES
from densefeed.samples import Record
from densefeed.storage.tree import Tree

Gaps: TypeAlias = Literal["pair", "skip"]
MANIFEST_ADVICE = "For any other layout, list the files in a table, and set dataset.manifest."
_BACKWARD = "flow_backward"
_FLOW_FILE = r".+\.(?:flo|flo5|pfm|npy|npz|h5|hdf5|exr|mat|pt|vec)"
_FRAME_FOLDER = r"(?i)(img|im|image|frame)s?[-_]?(\d|[ab])|first|second|before|after|prev|next"
_PAIRS_ADVICE = (
    "If they are separate pairs, name them like 1_img1.png and 1_img2.png in one folder, or list"
    " them in a table and set dataset.manifest."
)


def split_folders(tree: Tree) -> dict[str, str]:
    """Each split's folder. A root without split folders is itself the folder of the split ""."""
    folders = by_split(tree.root, {name: name for name in tree.folders()})
    # In a bare folder of scenes, a name such as "training" may be just a scene's.
    if any(name == split or tree.holds(f"{name}/flow") for split, name in folders.items()):
        return folders
    return {"": ""}


def _splits_inside_frames(tree: Tree) -> dict[str, str]:
    """The split of each folder such as frames/valid, provided that there is one for training."""
    names = tree.folders("frames") if tree.holds("frames") else []
    if not any(whole_split_named(name) == "train" for name in names):
        return {}
    folders = by_split(tree.root / "frames", {name: name for name in names})
    return {name: split for split, name in folders.items()}


def folder_records(
    tree: Tree, at_gaps: Gaps | None, reader: FlowReader, test: bool
) -> Iterator[Record]:
    """The records of the split folders, or else of the root. Only `test` includes test/."""
    tops = split_folders(tree)
    inside = _splits_inside_frames(tree) if "" in tops else {}
    for name in tree.folders():
        if "" not in tops and name not in tops.values() and tree.holds(f"{name}/flow"):
            warn(f"{tree.root / name} is not named like a split, so it is unused. Rename it.")
    for split, top in tops.items():
        if split == "test" and not test:
            continue
        frames, flows = (posixpath.join(top, name) for name in ("frames", "flow"))
        if not tree.holds(frames):
            if tree.holds(flows):
                raise DataError(
                    f"{tree.root / flows} has no folder named frames beside it. Add it."
                    f" {MANIFEST_ADVICE}"
                )
            frames = top
        scenes = {
            folder.removeprefix(start).strip("/")
            for start in (frames, flows)
            for folder in tree.walk(start)
        }
        if frames == top:
            scenes = {name for name in scenes if name.partition("/")[0] != _BACKWARD}
        if at_gaps is None and not tree.holds(flows):
            _refuse_pairs_in_two_folders(tree, frames, scenes)
        starts = (frames, flows, posixpath.join(top, _BACKWARD))
        for scene in sorted(scenes):
            folders = (posixpath.join(start, scene).strip("/") for start in starts)
            for record in _Scene(tree, reader, at_gaps, test, split, scene, *folders).records():
                if inside and not record.split:
                    record = record._replace(split=inside.get(scene.partition("/")[0], "train"))
                yield record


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
    """The files that seem to hold flow, by their extension or their folder's name."""
    for folder in tree.walk(""):
        pattern = r".+\.\w+" if "flow" in folder.lower() else _FLOW_FILE
        yield from (posixpath.join(folder, match[0]) for match in tree.match(folder, pattern))


def _suffix(paths: Mapping[str, str], default: str) -> str:
    """The extension to expect of a missing file, which is the extension of the files present."""
    return posixpath.splitext(next(iter(paths.values()), f"a{default}"))[1]


@dataclass
class _Scene:
    """A folder of frames and its flow folders. The frames are a sequence, or separate pairs.

    Attributes:
        at_gaps: The setting `gaps`.
        lists_test: Whether the test set is being listed.
    """

    tree: Tree
    reader: FlowReader
    at_gaps: Gaps | None
    lists_test: bool
    split: str
    name: str
    frame_folder: str
    flow_folder: str
    backward_folder: str

    def __post_init__(self) -> None:
        self.frames = self.tree.by_stem(self.frame_folder, IMAGE_SUFFIXES)
        self.videos = self.tree.by_stem(self.frame_folder, VIDEO_SUFFIXES)
        if self.frames.keys() <= self.videos.keys():  # These are the videos' thumbnails.
            self.frames = {}

    def records(self) -> Iterator[Record]:
        if self._is_flow_of_video_file():
            return iter(())
        if not self.frames:
            self._warn_of_unread_videos()
        if self.videos and not self.frames:
            return itertools.chain(*(self._video_file(*each) for each in self.videos.items()))
        if self.videos:
            warn(
                f"{self.tree.root / next(iter(self.videos.values()))} is not read, since its folder"
                " holds images. To read it, move it to a folder without images."
            )
        flows = self._flows()
        by_pair = self._flows_of_pairs()
        pairs = None if self.at_gaps == "pair" else frame_names.separate_pairs(self.frames, by_pair)
        # If a second frame has flow too, the frames are a sequence after all.
        if pairs and not any(name + pairs.second in flows for name in pairs.names):
            if self.at_gaps is None and frame_names.may_be_transposed(pairs):
                self._require_named_pairs(pairs, by_pair)
            return self._pairs(pairs, by_pair)
        return self._sequence(flows if self.reader.labelled else {})

    def _warn_of_unread_videos(self) -> None:
        others = self.tree.by_stem(self.frame_folder, UNREAD_SUFFIXES)
        if unread := [path for stem, path in others.items() if stem not in self.videos]:
            first = self.tree.root / (self.tree.find(unread[0]) or unread[0])
            more = f", nor are {len(unread) - 1} more" if len(unread) > 1 else ""
            warn(
                f"{first} is not read{more}: a video must be mp4, mov, mkv or"
                " avi. To convert it without loss, run ffmpeg -i FILE -c copy NAME.mkv."
            )

    def _require_named_pairs(self, pairs: frame_names.Pairs, flows: Container[str]) -> None:
        """Stop if two pairs could be matched in two ways, and no flow files decide it."""
        if all(name in flows or name + pairs.first in flows for name in pairs.names):
            return
        one, other = pairs.names
        raise DataError(
            f"{self.tree.root / self.frame_folder} holds two pairs, but {one}{pairs.first} may go"
            f" with {one}{pairs.second} or with {other}{pairs.first}. {_PAIRS_ADVICE} If it goes"
            f" with {one}{pairs.second}, you can set dataset.gaps=skip."
        )

    def _needs_flow(self, has_flow: bool) -> bool:
        return self.reader.labelled and (has_flow or self.split in ("train", "val"))

    def _record(self, name: str, files: dict[str, str], scene: str, back: str = "") -> Record:
        """`back` is the backward flow's path below its folder, without the extension."""
        split = self.split
        if "flow" in files and self.reader.backward:
            back += posixpath.splitext(files["flow"])[1]
            files[_BACKWARD] = posixpath.join(self.backward_folder, back)
        elif "flow" not in files and (self.reader.labelled or (self.lists_test and not split)):
            split = "test"  # Frames without flow are test data.
        return Record(posixpath.join(self.split, self.name, name), files, split, scene)

    def _is_flow_of_video_file(self) -> bool:
        """Whether this scene is only the flow folder of a video file in the folder above."""
        above, name = posixpath.split(self.frame_folder)
        is_video = self.name and name in self.tree.by_stem(above, VIDEO_SUFFIXES)
        return bool(is_video and not self.frames and not self.videos)

    def _video_file(self, stem: str, path: str) -> Iterator[Record]:
        if self.tree.by_stem(posixpath.join(self.frame_folder, stem), IMAGE_SUFFIXES):
            return  # Its frames have been extracted, and are read instead.
        folder = posixpath.join(self.flow_folder, stem)
        found = self.tree.by_stem(folder, r"\.npy") | self.tree.by_stem(folder, FLOW_SUFFIXES)
        labelled = self._needs_flow(bool(found))
        if self.reader.labelled and not (labelled or self.lists_test):
            return  # Scanning it would take time, and only the test set has it.
        on_disk = self.tree.find(path) or path
        count = Video(self.tree.store, on_disk, self.reader.cache_dir).frame_count()
        stride = 1 if labelled else self.reader.stride
        if count <= stride:
            warn(f"{self.tree.root / path} is left out: a pair needs more than its {count} frames.")
        digits = max((len(name) for name in found if name.isdigit()), default=6)
        flows = {f"{int(name):06}" if name.isdigit() else name: p for name, p in found.items()}
        for first in range(count - stride):
            name, files = pair_name(first, first + stride), {"frame1": path, "frame2": path}
            if labelled:
                missing = f"{folder}/{first:0{digits}}{_suffix(found, '.flo')}"
                files["flow"] = flows.pop(f"{first:06}", "") or flows.pop(name, missing)
            scene = posixpath.join(self.name, stem)
            yield self._record(f"{stem}/{name}", files, scene, f"{stem}/{first + 1:0{digits}}")
        if labelled and flows:
            raise DataError(
                f"{self.tree.root / min(flows.values())} belongs to no pair of {path}. Number its"
                f" flows from 0 to {count - 2}, each after its first frame."
            )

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
                    name = frame_names.name_before_flow(stem)
                    if name or folder == self.flow_folder:
                        found.setdefault(name or stem, path)
        return found

    def _pairs(self, pairs: frame_names.Pairs, found: Mapping[str, str]) -> Iterator[Record]:
        # A flow may also be named after its first frame, as in a video.
        flows = {
            name.removesuffix(pairs.first) if name in self.frames else name: path
            for name, path in found.items()
        }
        framed = set(pairs.names)
        # A flow file without its frames is listed too, so that they are reported as missing.
        names = framed | {name for name in flows if not frame_names.belongs_to(name, framed)}
        for stem, path in self.frames.items():
            if not frame_names.belongs_to(stem, names):
                raise DataError(
                    f"{self.tree.root / path} belongs to no pair, but the other images there are"
                    f" pairs such as {pairs.names[0]}{pairs.first} and"
                    f" {pairs.names[0]}{pairs.second}. Move it away, or if they are one video, set"
                    f" dataset.gaps=pair. {MANIFEST_ADVICE}"
                )
        # One flow file serves as the pattern for the paths of the missing ones.
        example_name, example = next(iter((flows or self._other_formats(names)).items()), ("", ""))
        labelled = self._needs_flow(bool(example))
        folder, file = posixpath.split(example or f"{self.frame_folder}/_flow.flo".lstrip("/"))
        ending = posixpath.splitext(file)[0].removeprefix(example_name) + _suffix(flows, ".flo")
        for name in frame_names.in_order(names):
            files = {"frame1": self._frame(name + pairs.first)}
            files["frame2"] = self._frame(name + pairs.second)
            if labelled:
                files["flow"] = flows.get(name) or posixpath.join(folder, name + ending)
            back = posixpath.splitext(posixpath.basename(files.get("flow", "")))[0]
            yield self._record(name, files, self.name, back)

    def _other_formats(self, names: Container[str]) -> dict[str, str]:
        """Each pair's flow file in an unsupported format, so that the error can name the format."""
        return {
            name: posixpath.join(folder, match[0])
            for folder in (self.frame_folder, self.flow_folder)
            for match in self.tree.match(folder, r"(.+)\.\w+")
            if (name := frame_names.name_before_flow(match[1]) or match[1]) in names
            and (folder == self.flow_folder or name != match[1])
        }

    def _sequence(self, flows: Mapping[str, str]) -> Iterator[Record]:
        root, frames = self.tree.root, self.frames
        labelled = self._needs_flow(bool(flows))
        if self.reader.labelled and not labelled and self.split != "test":
            # Flow in an unsupported format must be reported, and not be taken for test data.
            others = self.tree.match(self.flow_folder, r"(.+)\.\w+")
            labelled = any(match[1] in frames for match in others)
        numbered = frame_names.in_order(frames.keys() | flows.keys())
        stems = list(numbered)
        if stems and stems[-1] in flows:
            raise DataError(
                f"{root / flows[stems[-1]]} has no pair of frames: {root / self.frame_folder} must"
                f" hold {stems[-1]}{_suffix(frames, '.png')} and the frame after it. Add them, or"
                f" remove the flow. {MANIFEST_ADVICE}"
            )
        lost, clip_ends = frame_names.gaps(numbered), frame_names.restarts(stems)
        stride = 1 if labelled else self.reader.stride
        skipped = {*lost, *clip_ends} if self.at_gaps == "skip" else set()
        if self.at_gaps is None:
            # Prediction on neighbouring frames bridges a gap, to give every frame a result.
            predicts = self.reader.labelled and stride == 1 and (self.reader.frames or 2) == 2
            skipped = set() if labelled or predicts else set(lost)
            self._check_gaps(stems, lost, [] if labelled else clip_ends, flows, skips=bool(skipped))
        for position, (first, following) in enumerate(zip(stems, stems[stride:], strict=False)):
            if not skipped.isdisjoint(stems[position : position + stride]):
                continue
            second = following
            if labelled and self.at_gaps is None:
                # The flow before a gap points to the lost frame, which is reported as missing.
                second = lost.get(first) or following
            files = {"frame1": self._frame(first), "frame2": self._frame(second)}
            if labelled:
                missing = f"{self.flow_folder}/{first}{_suffix(flows, '.flo')}"
                files["flow"] = flows.get(first, missing)
            yield self._record(first, files, self.name or "/", second)

    def _check_gaps(
        self,
        stems: list[str],
        lost: Mapping[str, str | None],
        clip_ends: list[str],
        flows: Container[str],
        skips: bool,
    ) -> None:
        """Report the gaps when `gaps` is not set. `skips` says that no sample crosses them."""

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
        if skips:
            choices = "No sample crosses it. If no frame is lost, set dataset.gaps=pair."
        if lost:
            more = f", and {len(lost) - 1} more" if len(lost) > 1 else ""
            warn(f"{folder} has a gap {between(next(iter(lost)))}{more}. {choices}")
