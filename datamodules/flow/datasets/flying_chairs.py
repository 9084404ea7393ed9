"""FlyingChairs."""

import itertools
from collections.abc import Iterator

from densefeed.catalog.splits import unpack_split
from densefeed.datamodules.flow.base import FlowDataModule
from densefeed.datamodules.flow.reader import FlowReader
from densefeed.errors import DataError
from densefeed.samples import Record
from densefeed.storage.tree import Tree

_SPLIT_FILES = ("FlyingChairs_train_val.txt", "chairs_split.txt")
_ENDINGS = {"frame1": "img1.ppm", "frame2": "img2.ppm", "flow": "flow.flo"}
# The 640 validation pairs of FlyingChairs_train_val.txt, in the form that `unpack_split` reads.
_VALIDATION_BITS = """
eNrtU7FuGjAQPV9M6kQMbtVKjAYxMKKoH3CgDO1WqUtHPsVUGRjzCfRP0q2f1Xd3NmGqU9FstQQY+/ze87vnSEK0pAVh1BCf
ZvipdBo14M+HTKnST2JdCaiPOksJC5HoUVfTJMnzKQFEsVkgnRQS38744MgWP4tk+LbmhCzY+or9bJXX+CrcNw0m09lgStxn
oGxz5cl0JJLzWv2zN2qr27i6wiHrWq9oI4Eyuexk2IxrsH6FLiATn0yq11pSE71dm3MfKaYzQDtydIqii5xsChFPLp3UnXsV
EnQBBwLmB995WM6bKMostA/NVRbRStkv86S5cGuk+TttIeOdOv2lmdPuqK0qVuO0/TrAZoUswdvgfuc3tdsbNuqe174HXGz+
afGNpoHTSSQwF1W8a1GVQmZFwrA7szOouJXQm1gUaWVWN68WGxXo8cmBgAVFDZDp3i9jySuSjAS9KTfGTtV2c+5ylOjRWspw
2eREu0BVFy2d27qwOJNmgXtXtTIpzFpFR2vfKmrQNZEHLAu0aEyk0p2cLitH2qkgoolnoHtvopY+PeIFuGOxPQL7BLc1Tajp
6S7RsQjeIMXaE2PHmZq7OLZwLPiSzUc5tIecaEr0UL3UQo1ofFK2oJLW7bJKNe+PLXAjn5y9tkaaoucjnwdckyRqk0aieu94
3XLViFuUVJVFF8zR6e6xXjRg31oEFE/W1gJs1XCrTkbE50d4Mq/YIly1Q+n53f7Sk6v29KRQT9lM6ATMsV+n7GhaSPOHXCBi
ZgLS5segNGxRFab0kiHDivrn7TwECOUyhvHgz2MRIx8GIsuQIV5ccPHIQ45wMccoMGkMMX8BzdWoYNAQSfnSUMmr9+uq0Gs/
jf/j78aB/yXa3avrHQdkV34D1cpP3w==
"""


class FlyingChairsReader(FlowReader):
    """`data/NNNNN_{img1.ppm,img2.ppm,flow.flo}`, with the split file in the folder or beside it."""

    markers = ("data/*_img1.ppm", "*_img1.ppm")
    label_markers = ("data/*_flow.flo", "*_flow.flo")
    folder_name = "FlyingChairs_release"
    split_list = f"{' or '.join(_SPLIT_FILES)}, a separate download, to that folder"

    def labelled_records(self, tree: Tree) -> Iterator[Record]:
        data = "data" if tree.holds("data") else ""
        split_file, splits = _official_split(tree)
        matches = tree.match(data, r"(\d+)_(?:img[12]\.ppm|flow\.flo)")
        for number in dict.fromkeys(match[1] for match in matches):
            if splits and not 1 <= int(number) <= len(splits):
                raise DataError(
                    f"{split_file} has {len(splits)} lines, so none is for pair {number}. Restore"
                    " the file from the download, or remove it."
                )
            stem = f"{data}/{number}".lstrip("/")
            files = {role: f"{stem}_{ending}" for role, ending in _ENDINGS.items()}
            yield Record(f"pair_{number}", files, splits[int(number) - 1] if splits else "")

    def standard_split(self) -> dict[str, str]:
        return unpack_split(_VALIDATION_BITS, [f"pair_{number:05}" for number in range(1, 22_873)])

    def official_counts(self) -> dict[str, int]:
        return {"labelled": 22_872}


class FlyingChairsDataModule(FlowDataModule):
    """FlyingChairs, with ids like `pair_00001`.

    A `FlyingChairs_train_val.txt` or RAFT's `chairs_split.txt`, in the dataset's folder or beside
    it, replaces the standard split. Without such a file, `val_split` gives a seeded split.
    """

    reader_class = FlyingChairsReader


def _official_split(tree: Tree) -> tuple[str, list[str]]:
    """Return the split file's path, and the split of each pair, starting with pair 1."""
    folders = [tree, tree.above()]
    if tree.root.name == "data":
        folders.append(tree.above().above())
    for folder, name in itertools.product(folders, _SPLIT_FILES):
        if folder.holds(name):
            path, lines = str(folder.root / name), folder.lines(name)
            for number, line in lines:
                if line not in ("1", "2"):
                    raise DataError(
                        f"{path} line {number} is {line!r}, but must be 1 (train) or 2 (val)."
                    )
            return path, ["train" if line == "1" else "val" for _, line in lines]
    return "", []
