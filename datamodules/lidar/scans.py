"""What a LiDAR dataset says about its files: how they are read, and how predictions are saved."""

import posixpath
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from densefeed.errors import counted, warn
from densefeed.formats.points import write_box_file, write_point_ids
from densefeed.loading.cache import Cache
from densefeed.loading.tree import Tree
from densefeed.samples import Array, LidarSample, Record
from densefeed.transforms.lidar.curtain.depth import DepthImage

# Notes and tables are taken for clouds only if they are numbered, as frames are.
_CLOUD_FILE = (
    r"(?i)(.+?)(?:\.(?:bin|npy|npz|pcd|ply|las|laz|e57|pts|ptx|xyz\w*|asc|obj|vtk|drc|h5|hdf5|mat"
    r"|pkl|pt|pth|feather|parquet)|(?<=\d)\.(?:txt|csv))(?:\.(?:gz|bz2|xz|zst))?"
)


class ScanFiles:
    """Subclasses are frozen dataclasses, whose repr names all that changes what `read` returns."""

    def read(self, record: Record, cache: Cache) -> LidarSample:
        raise NotImplementedError

    def read_depth(self, record: Record, cache: Cache) -> tuple[LidarSample, DepthImage]:
        """The sample, whose points may be left out, and its scene as a light curtain meets it."""
        sample = self.read(record, cache)
        return sample, DepthImage.of_scan(sample.points)

    def write_boxes(
        self, record: Record, names: Sequence[str], boxes: Array, scores: Array, folder: Path
    ) -> Path:
        path = folder / f"{record.id}.txt"
        write_box_file(path, names, boxes, scores)
        return path

    def write_point_labels(self, record: Record, labels: Array, folder: Path) -> Path:
        """Save one class, or `IGNORE`, for each point that `read` returns."""
        path = folder / f"{record.id}.label"
        write_point_ids(path, labels)
        return path


def class_numbers(names: Iterable[str], wanted: Sequence[str]) -> Array:
    """int64: each name's place in `wanted` from 1, or 0. Like KITTI's devkit, it ignores case."""
    numbers = {name.casefold(): number for number, name in enumerate(wanted, start=1)}
    return np.array([numbers.get(name.casefold(), 0) for name in names], np.int64)


def scan_names(tree: Tree, folder: str) -> list[str]:
    """The stems of the `.bin` scans in a folder of KITTI's."""
    names = [match[1] for match in tree.match(folder, r"(.+)\.bin")]
    warn_of_unread(tree, unread_clouds(tree, folder, set(names)))
    return names


def unread_clouds(tree: Tree, folder: str, read: Collection[str]) -> list[str]:
    """The paths of the clouds in `folder` that have no copy among the stems that are `read`."""
    return [
        posixpath.join(folder, match[0])
        for match in tree.match(folder, _CLOUD_FILE)
        if match[1] not in read and match[0] not in read  # nuScenes names its own x.pcd.bin
    ]


def warn_of_unread(tree: Tree, paths: Sequence[str]) -> None:
    if paths:
        warn(
            f"Left out: {counted(len(paths), 'point cloud')} in a format that this dataset does not"
            f" read, such as {tree.root / paths[0]}. Save each beside itself as .bin, with"
            " points.astype('<f4').tofile(path), or move it away."
        )


def listed(tree: Tree, split: str) -> list[str] | None:
    """The ids in `ImageSets/<split>.txt`, or None if there is no such file."""
    path = f"ImageSets/{split}.txt"
    return [line for _, line in tree.lines(path)] if tree.find(path) else None


def with_splits(tree: Tree, present: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Ids and their splits by the `ImageSets` lists. A lone list leaves the rest to the other."""
    train, val = listed(tree, "train"), listed(tree, "val")
    if train is None or val is None:
        rest = sorted(set(present).difference(train or val or ()))
        if train is None and val is None:
            return ((name, "") for name in rest)
        train, val = rest if train is None else train, rest if val is None else val
    return ((name, split) for split, ids in (("train", train), ("val", val)) for name in ids)
