"""A user's own frames, with or without flow."""

import itertools
import posixpath
from collections.abc import Iterator
from dataclasses import dataclass

from densefeed.datamodules.flow.base import FlowDataModule
from densefeed.datamodules.flow.pipeline import FlowLayout
from densefeed.errors import DataError
from densefeed.formats.flow import FLOW_SUFFIXES
from densefeed.formats.images import IMAGE_SUFFIXES
from densefeed.loading.tree import Tree, natural_order
from densefeed.samples import Record


@dataclass(kw_only=True, eq=False)
class FlowFolderDataModule(FlowDataModule):
    """`frames/<scene>/<name>.png`, with `flow/<scene>/<name>.flo` from each frame to the next.

    Scenes are optional, and so are `train/`, `val/` and `test/` folders around the two. Without
    those, a scene with no flow is test data, as is a bare folder of frames.

    Attributes:
        sparse: Whether the known pixels are scattered, so that flow must not be interpolated.
    """

    sparse: bool = False

    def _layout(self) -> FlowLayout:
        return FlowLayout(sparse=self.sparse, id_skip=0)

    def labelled_records(self, tree: Tree) -> Iterator[Record]:
        records = (record for record in _records(tree) if record.split != "test")
        return records if tree.holds("val") else (r._replace(split="") for r in records)

    def test_records(self, tree: Tree) -> Iterator[Record]:
        return (record for record in _records(tree) if record.split == "test")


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


def _scene(
    tree: Tree, split: str, scene: str, frame_folder: str, flow_folder: str
) -> Iterator[Record]:
    frames = tree.by_stem(frame_folder, IMAGE_SUFFIXES)
    flows = {} if split == "test" else tree.by_stem(flow_folder, FLOW_SUFFIXES)
    image_suffix = posixpath.splitext(next(iter(frames.values()), "a.png"))[1]
    flow_suffix = posixpath.splitext(next(iter(flows.values()), "a.flo"))[1]
    labelled = bool(flows) or split in ("train", "val")
    stems = sorted(frames.keys() | flows.keys(), key=natural_order)
    if stems and stems[-1] in flows:
        raise DataError(
            f"{tree.root / flows[stems[-1]]} has no pair of frames: {tree.root / frame_folder} must"
            f" hold {stems[-1]}{image_suffix} and the frame after it. Add them, or remove the flow."
        )
    for first, second in itertools.pairwise(stems):
        files = {
            role: frames.get(stem) or posixpath.join(frame_folder, stem + image_suffix)
            for role, stem in (("frame1", first), ("frame2", second))
        }
        if labelled:
            files["flow"] = flows.get(first) or f"{flow_folder}/{first}{flow_suffix}"
        name = posixpath.join(split, scene, first)
        yield Record(name, files, split if labelled else "test", scene or "/")
