"""Finds a user's own clouds and box files among the folders of the supported layouts."""

import posixpath
import re
from collections.abc import Collection, Container, Iterable, Iterator
from typing import NamedTuple

from densefeed.catalog.scenes import has_poses
from densefeed.catalog.splits import split_named
from densefeed.errors import DataError, warn
from densefeed.formats.box_json import LABELCLOUD_SETTINGS, is_json
from densefeed.storage.tree import Tree

PLAIN_SUFFIXES = (r"\.(?:bin|npy)",)
NAMED_SUFFIXES = (r"\.(?:pcd|ply|las)", r"\.laz")  # These formats name their fields.
_LAS_BOUNDS = (179, 48)  # the offset and length in bytes of the points' extent in a LAS header
MANIFEST_ADVICE = "For any other layout, list the files in a table, and set dataset.manifest."

# The folders of clouds and of boxes in labelCloud, and in a scene of SUSTechPOINTS.
_LABELCLOUD, _SUSTECH = ("pointclouds", "labels"), ("lidar", "label")
_LABEL_FILE = r"(.+)\.(?:json|jsonl|xml|csv|txt|pkl|label|labels|seg|bin)"
_LABEL_WORDS = ("label", "ann", "box", "tracklet")


class Folders(NamedTuple):
    """A folder of clouds, the folder of their labels, and the prefix of their ids."""

    clouds: str
    labels: str
    prefix: str = ""


class Contents(NamedTuple):
    """What a user's folder holds. `clouds` and `labels` give the files' paths by sample id."""

    tree: Tree
    layout: list[Folders]
    clouds: dict[str, str]
    labels: dict[str, str]

    def locate(self, sample_id: str) -> tuple[Folders, str]:
        """The folders of a sample, and its name within them."""
        drive, _, name = sample_id.partition("/")
        matches = ((folders, name) for folders in self.layout if folders.prefix == drive)
        return next(matches, (self.layout[0], sample_id))

    def not_labelled_yet(self) -> list[str]:
        """The ids of the clouds whose label file is absent by design, and not missing.

        A labelling tool writes a file only for the clouds that someone has worked on. A drive with
        poses often has labels for only some of its scans.
        """
        bare = [name for name in self.clouds if name not in self.labels] if self.labels else []
        if any(map(is_json, self.labels.values())):
            return bare
        return [name for name in bare if has_poses(self.tree, self.clouds[name])]


def folders_of(tree: Tree, usual: str) -> list[Folders]:
    """The layout's folders: one entry, or one for each drive. `usual` is the clouds' folder."""
    if not tree.holds(usual):
        for clouds, labels in (_LABELCLOUD, _SUSTECH):
            if tree.holds(clouds) and tree.holds(labels):
                return [Folders(clouds, labels)]
        for clouds, labels in (_SUSTECH, (usual, "labels")):
            drives = [Folders(f"{n}/{clouds}", f"{n}/{labels}", n) for n in tree.folders()]
            drives = [drive for drive in drives if tree.holds(drive.clouds)]
            # Folders such as train/ and val/ are not drives. A seeded split would mix them.
            are_splits = clouds == usual and any(split_named(drive.prefix) for drive in drives)
            if not are_splits and any(tree.holds(drive.labels) for drive in drives):
                return drives
        if not tree.holds("labels"):
            return [Folders("", "labels")]
    return [Folders(usual, "labels")]


def box_files(tree: Tree, layout: list[Folders], clouds: Container[str]) -> dict[str, str]:
    """The path of each box file, by its sample's id."""

    def below(suffix: str) -> dict[str, str]:
        return {
            posixpath.join(folders.prefix, stem): path
            for folders in layout
            for stem, path in tree.below(folders.labels, suffix).items()
            if posixpath.basename(path) != LABELCLOUD_SETTINGS
        }

    texts, jsons = below(r"\.txt"), below(r"\.json")
    if any(name in clouds for name in texts):  # JSON files beside text labels may be anything.
        return texts
    return jsons if any(name in clouds for name in jsons) else texts


def unread_labels(tree: Tree, clouds: Collection[str]) -> Iterator[str]:
    """The files that seem to hold labels. `clouds` are the paths of the clouds."""
    paths, stems = set(clouds), {posixpath.splitext(path)[0] for path in clouds}
    for folder in tree.walk(""):
        for match in tree.match(folder, _LABEL_FILE):
            path = posixpath.join(folder, match[0])
            named = any(word in path.lower() for word in _LABEL_WORDS)
            beside = posixpath.join(folder, match[1]) in stems
            if (named or beside) and path not in paths and match[0] != LABELCLOUD_SETTINGS:
                yield path


def check_compressed_copies(tree: Tree, paths: Iterable[str]) -> None:
    """Treat a `.laz` as a copy of another cloud with its stem, unless their headers disagree."""
    copies = []
    for path in paths:
        stem, suffix = posixpath.splitext(path)
        if re.fullmatch(NAMED_SUFFIXES[0], suffix) and (copy := tree.find(f"{stem}.laz")):
            own = tree.find(path) if suffix == ".las" else None
            if own and tree.store.read(own, *_LAS_BOUNDS) != tree.store.read(copy, *_LAS_BOUNDS):
                tree.rivals[path] = copy
            else:
                copies.append(path)
    if copies:
        stem = posixpath.splitext(copies[0])[0]
        warn(f"{stem}.laz and similar .laz files are treated as copies, so {copies[0]} is read.")


def refuse_clouds_elsewhere(tree: Tree) -> None:
    cloud = rf".+(?:{'|'.join(PLAIN_SUFFIXES + NAMED_SUFFIXES)})"
    for folder in tree.folders():
        if folder != "labels" and any(tree.match(folder, cloud)):
            raise DataError(
                f"{tree.root} has labels/, but no clouds in points/. If they are those in"
                f" {folder}/, rename that folder. {MANIFEST_ADVICE}"
            )
