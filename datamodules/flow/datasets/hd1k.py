"""HD1K."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from densefeed.datamodules.flow.base import FlowDataModule
from densefeed.datamodules.flow.reader import FlowReader, neighbours
from densefeed.samples import Record
from densefeed.storage.tree import Tree

_FRAMES, _FLOWS, _TEST = "hd1k_input/image_2", "hd1k_flow_gt/flow_occ", "hd1k_challenge/image_2"


@dataclass(frozen=True, kw_only=True)
class HD1KReader(FlowReader):
    """`hd1k_input/image_2/SSSSSS_FFFF.png`, and `hd1k_flow_gt/flow_occ/` to match."""

    markers = ("hd1k_input", "hd1k_challenge")
    label_markers = ("hd1k_flow_gt",)
    folder_name = "HD1K"
    id_skip: int = 2

    def labelled_records(self, tree: Tree) -> Iterator[Record]:
        sequences: dict[str, set[int]] = defaultdict(set)
        for folder in (_FRAMES, _FLOWS):
            for match in tree.match(folder, r"(\d+)_(\d+)\.png"):
                sequences[match[1]].add(int(match[2]))
        for sequence, numbers in sorted(sequences.items()):
            for first, second in neighbours(numbers):
                files = {
                    "frame1": f"{_FRAMES}/{sequence}_{first:04}.png",
                    "frame2": f"{_FRAMES}/{sequence}_{second:04}.png",
                    "flow": f"{_FLOWS}/{sequence}_{first:04}.png",
                }
                yield Record(f"frames_{sequence}_{first:04}_{second:04}", files, scene=sequence)

    def test_records(self, tree: Tree) -> Iterator[Record]:
        for stem in dict.fromkeys(match[1] for match in tree.match(_TEST, r"(.*)1[01]\.png")):
            files = {"frame1": f"{_TEST}/{stem}10.png", "frame2": f"{_TEST}/{stem}11.png"}
            yield Record(f"frames_{stem}10_11", files)

    def official_counts(self) -> dict[str, int]:
        return {"labelled": 1047}


class HD1KDataModule(FlowDataModule):
    """HD1K, with ids like `frames_000000_0010_0011`. `hd1k_challenge` is the test set."""

    reader_class = HD1KReader
    traits = ("sparse",)
