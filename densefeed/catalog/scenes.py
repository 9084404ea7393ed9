"""Which samples belong to one scene, and so must stay on one side of a split."""

import itertools
import posixpath
import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import regex
from scipy.cluster.hierarchy import DisjointSet

from densefeed.catalog.fingerprints import File, identical_files
from densefeed.catalog.splits import split_named
from densefeed.errors import ConfigError
from densefeed.formats.poses import POSES_FILE
from densefeed.loading.index import Index
from densefeed.samples import Record
from densefeed.storage.tree import Tree

INDEPENDENT = ".*"
"""The `scene_pattern` that makes every sample a separate scene."""

_INPUT_ROLES = ("image", "frame1", "frame2", "scan")
_CLOUD_FOLDERS = ("points", "pointclouds", "lidar", "velodyne")
_PATTERN_SECONDS, _PATTERN_SECONDS_PER_ID = 2.0, 0.001
_ROBOFLOW_NAME = re.compile(r"([^/]+)\.rf\.[0-9A-Za-z]+$")


def scenes_by_pattern(pattern: str, ids: Iterable[str]) -> list[str]:
    """Each id's scene: the text that the pattern's groups match, or with no groups, its match."""
    compiled, scenes = regex.compile(pattern), []
    deadline = time.process_time() + _PATTERN_SECONDS
    for name in ids:
        deadline += _PATTERN_SECONDS_PER_ID
        allowed = max(deadline - time.process_time(), 0)
        try:
            found = compiled.search(name, timeout=min(allowed, _PATTERN_SECONDS))
        except TimeoutError:
            raise ConfigError(
                f"dataset.scene_pattern is {pattern}, which takes too long on the id {name}. Write"
                " it without a repeat inside a repeat, as in (.*)_ or ^[^_]+."
            ) from None
        if not found:
            raise ConfigError(
                f"dataset.scene_pattern is {pattern}, which does not match the id {name}. It must"
                " find the scene's name in every id, as (.*)_ does in drive3_0041."
            )
        scenes.append("/".join(found.groups("")) if found.groups() else found[0])
    return scenes


def input_paths(record: Record) -> list[str]:
    """The paths of a sample's images or scan. For a user's task, the sample's first file."""
    known = [record.files[role] for role in _INPUT_ROLES if role in record.files]
    return known or list(record.files.values())[:1]


def natural_order(path: str) -> str:
    """A key by which frame9 comes before frame10, and 1.25 before 1.5."""
    return re.sub(r"(\d+)(\.\d+)?", lambda n: n[1].zfill(20) + (n[2] or ".").ljust(20, "0"), path)


def drive_folder(tree: Tree, scan: str) -> str:
    """The folder with a scan's poses. For a scan in a folder such as points/, it is the parent."""
    folder = posixpath.dirname(scan)
    above, name = posixpath.split(folder)
    if name in _CLOUD_FOLDERS and not tree.find(posixpath.join(folder, POSES_FILE)):
        return above
    return folder


def has_poses(tree: Tree, scan: str) -> bool:
    return bool(tree.find(posixpath.join(drive_folder(tree, scan), POSES_FILE)))


def roboflow_original(record: Record) -> str | None:
    """The NAME of the original image behind a Roboflow export's NAME.rf.HASH.jpg, or None."""
    for path in input_paths(record)[:1]:
        if ".rf." in path and (found := _ROBOFLOW_NAME.search(posixpath.splitext(path)[0])):
            return found[1]
    return None


def subfolders(index: Index, by_path: bool) -> list[str]:
    """Each record's subfolder, or "" if it has none or is the only record in it.

    The subfolder is taken from the id, or with `by_path`, from the path of the first input file.
    """
    folders: list[tuple[str, ...]] = []
    shared: dict[tuple[str, str], tuple[str, ...]] = {}
    for record in index:
        folder = posixpath.dirname(input_paths(record)[0] if by_path else record.id)
        if (folder, record.split) not in shared:  # a folder named after the split is not a scene
            parts = (p for p in folder.split("/") if p and split_named(p) != record.split)
            shared[folder, record.split] = tuple(parts)
        folders.append(shared[folder, record.split])
    sizes = Counter(folders)
    levels = zip(*sizes, strict=False)  # the levels that all the folders share are dropped
    top = len(list(itertools.takewhile(lambda names: len(set(names)) == 1, levels)))
    names = {parts: "/".join(parts[top:]) if size > 1 else "" for parts, size in sizes.items()}
    return [names[parts] for parts in folders]


def inferred_scenes(index: Index, folders: Sequence[str], cache: Path) -> list[str]:
    """A scene for each record, for use when the user has named no scenes.

    A subfolder is a scene. Outside subfolders, samples that have the same input file or come from
    one original image form a scene, which is named by its first id.
    """
    ids = list(index.ids())
    rows_of_original: dict[str, list[int]] = defaultdict(list)
    rows_of_path: dict[str, list[int]] = defaultdict(list)
    for row, record in enumerate(index):
        if not folders[row]:
            if original := roboflow_original(record):
                rows_of_original[original].append(row)
            for path in input_paths(record):
                rows_of_path[path].append(row)

    def related() -> Iterator[list[int]]:
        yield from rows_of_original.values()
        yield from rows_of_path.values()
        for group in identical_files([(File(index.store, path) for path in rows_of_path)], cache):
            yield [rows_of_path[file.path][0] for file in group]

    groups = DisjointSet()
    for first, *others in related():
        for other in others:
            groups.add(first)
            groups.add(other)
            groups.merge(first, other)
    # The slash distinguishes a folder from an id of the same name.
    scenes = [f"{folder}/" if folder else name for folder, name in zip(folders, ids, strict=True)]
    for rows in groups.subsets():
        name = min(ids[row] for row in rows)
        for row in rows:
            scenes[row] = name
    return scenes
