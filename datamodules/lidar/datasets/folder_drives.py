"""Finds the drives among a user's own clouds, and the earlier scans of each cloud."""

import posixpath
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping

from densefeed.catalog.scenes import drive_folder, natural_order
from densefeed.datamodules.lidar.datasets.drives import Drive, drive_files
from densefeed.datamodules.lidar.datasets.sweeps import scan_roles
from densefeed.errors import DataError, counted, warn
from densefeed.storage.tree import Tree


def _in_order(paths: Iterable[str]) -> list[str]:
    return sorted(paths, key=lambda path: natural_order(posixpath.splitext(path)[0]))


def read_drive(tree: Tree, scans: Iterable[str], rate: float | None) -> Drive:
    """The drive of these scans, which are all those in one folder. Each has a line of poses."""
    paths = _in_order(scans)
    texts = drive_files(tree, drive_folder(tree, paths[0]))
    rows = {tree.find(path) or path: row for row, path in enumerate(paths)}
    drive = Drive.read(tree, texts, rows, rate)
    if len(drive.poses) != len(paths):
        raise DataError(
            f"{tree.root / texts['poses']} has {counted(len(drive.poses), 'pose')}, but"
            f" {tree.root / posixpath.dirname(paths[0])} has {counted(len(paths), 'cloud')}. Give"
            " each cloud one line, in the order of their names."
        )
    return drive


def sweep_files(
    tree: Tree, clouds: Mapping[str, str], sides: Mapping[str, Hashable], count: int
) -> dict[str, dict[str, str]]:
    """For each id in `clouds`, the files of up to `count` - 1 earlier scans and of its drive.

    `sides` tells apart the samples that may land in different splits. A sample's sweeps end at a
    scan of another side, so that no scan is in two splits. A scan with no side may join any sample.
    """
    folders: dict[str, dict[str, str]] = defaultdict(dict)
    for name, path in clouds.items():
        folders[posixpath.dirname(path)][path] = name
    found, shortened = {}, []
    for ids in folders.values():
        paths = _in_order(ids)
        texts = drive_files(tree, drive_folder(tree, paths[0]))
        for row, path in enumerate(paths):
            earlier = paths[max(0, row - count + 1) : row][::-1]
            if (side := sides.get(ids[path])) is not None:
                fits = [sides.get(ids[other], side) == side for other in earlier]
                if not all(fits):
                    earlier = earlier[: fits.index(False)]
                    shortened.append(ids[path])
            found[ids[path]] = dict(zip(scan_roles(count)[1:], earlier, strict=False)) | texts
    if shortened:
        warn(
            f"Fewer sweeps: {len(shortened):,} of {len(sides):,} samples, such as {shortened[0]},"
            " follow a scan of another split or scene, which they must not include. Long stretches"
            " of a drive in each split keep that number low."
        )
    return found
