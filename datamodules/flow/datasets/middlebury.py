"""Middlebury."""

from collections.abc import Iterator

from densefeed.datamodules.flow.base import FlowDataModule
from densefeed.datamodules.flow.reader import FlowReader
from densefeed.samples import Record
from densefeed.storage.tree import Tree


class MiddleburyReader(FlowReader):
    """`{other-data,eval-data}/<scene>/frame{10,11}.png`, and `other-gt-flow/<scene>/flow10.flo`."""

    markers = ("other-data", "other-gt-flow", "eval-data")
    folder_name = "Middlebury"

    def labelled_records(self, tree: Tree) -> Iterator[Record]:
        for scene in tree.folders("other-gt-flow"):  # Four scenes of other-data have no flow.
            flow = {"flow": f"other-gt-flow/{scene}/flow10.flo"}
            yield Record(scene, _frames(f"other-data/{scene}") | flow)

    def test_records(self, tree: Tree) -> Iterator[Record]:
        return (Record(scene, _frames(f"eval-data/{scene}")) for scene in tree.folders("eval-data"))

    def official_counts(self) -> dict[str, int]:
        return {"labelled": 8}


class MiddleburyDataModule(FlowDataModule):
    """Middlebury. An id is a scene's name, and scenes of `other-data` without flow are not used."""

    reader_class = MiddleburyReader


def _frames(folder: str) -> dict[str, str]:
    return {"frame1": f"{folder}/frame10.png", "frame2": f"{folder}/frame11.png"}
