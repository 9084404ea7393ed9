"""Lists the scans in a folder, and assigns them to splits by the `ImageSets` lists or by folder."""

import posixpath
import re
from collections.abc import Collection, Iterator, Sequence

from densefeed.catalog.splits import by_split, whole_split_named
from densefeed.errors import counted, warn
from densefeed.storage.tree import Tree

# A .txt or .csv file counts as a cloud only if its name ends in a number, as a frame's does.
_CLOUD_FILE = (
    r"(?i)(.+?)(?:\.(?:bin|npy|npz|pcd|ply|las|laz|e57|pts|ptx|xyz\w*|asc|obj|vtk|drc|h5|hdf5|mat"
    r"|pkl|pt|pth|feather|parquet)|(?<=\d)\.(?:txt|csv))(?:\.(?:gz|bz2|xz|zst))?"
)
_SURE_CLOUD = re.compile(r"(?i)\d\.|\.(?:pcd|las|laz|e57|pts|ptx|xyz\w*)(?:\.\w+)?$")


def scan_names(tree: Tree, folder: str) -> list[str]:
    """The stems of a KITTI folder's scans. A scan in another format is listed, to be reported."""
    names = [match[1] for match in tree.match(folder, r"(.+)\.bin")]
    unread = unread_clouds(tree, folder, set(names))
    warn_of_unread(tree, list(unread.values()))
    return sorted([*names, *(stem for stem, path in unread.items() if is_surely_cloud(path))])


def unread_clouds(tree: Tree, folder: str, read: Collection[str]) -> dict[str, str]:
    """The paths, by stem, of the clouds in `folder` whose stem is not in `read`."""
    return {
        match[1]: posixpath.join(folder, match[0])
        for match in tree.match(folder, _CLOUD_FILE)
        if match[1] not in read and match[0] not in read  # nuScenes names its scans x.pcd.bin.
    }


def is_surely_cloud(path: str) -> bool:
    """Whether the file's name is numbered, or its format is used only for point clouds."""
    return bool(_SURE_CLOUD.search(posixpath.basename(path)))


def warn_of_unread(tree: Tree, paths: Sequence[str]) -> None:
    if paths:
        warn(
            f"Left out: {counted(len(paths), 'point cloud')} in a format that this dataset does not"
            f" read, such as {tree.root / paths[0]}. Save a .bin copy beside each, with"
            " points.astype('<f4').tofile(path), or move it away."
        )


def listed(tree: Tree, split: str) -> list[str] | None:
    """The ids in `ImageSets/<split>.txt`, or None if there is no such file."""
    path = f"ImageSets/{split}.txt"
    return [line for _, line in tree.lines(path)] if tree.find(path) else None


def held_out(tree: Tree, split: str, present: Collection[str]) -> list[str] | None:
    """The ids of "val" or "test", from the split's list or else from a folder such as points/val.

    Folders are used only if there is a training folder too, and no training or validation list.
    """
    if (ids := listed(tree, split)) is not None:
        return ids
    tops = sorted({name.partition("/")[0] for name in present if "/" in name})
    if not any(whole_split_named(top) == "train" for top in tops):
        return None
    if listed(tree, "train") is not None or listed(tree, "val") is not None:
        return None
    if folder := by_split(tree.root, {top: top for top in tops}).get(split):
        return sorted(name for name in present if name.startswith(f"{folder}/"))
    return None


def with_splits(tree: Tree, present: Collection[str]) -> Iterator[tuple[str, str]]:
    """Pair the ids with their splits. If only one list exists, the rest are the other split."""
    train, val = listed(tree, "train"), held_out(tree, "val", present)
    if train is None or val is None:
        rest = sorted(set(present).difference(train or val or ()))
        if train is None and val is None:
            return ((name, "") for name in rest)
        train = rest if train is None else train
        val = rest if val is None else val
    return ((name, split) for split, ids in (("train", train), ("val", val)) for name in ids)
