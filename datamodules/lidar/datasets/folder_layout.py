"""The folders in which a user's own clouds and their box files lie."""

import posixpath
from collections.abc import Collection, Container, Iterator
from typing import NamedTuple

from densefeed.formats.box_json import LABELCLOUD_SETTINGS
from densefeed.storage.tree import Tree

MANIFEST_ADVICE = "For any other layout, list the files in a table, and set dataset.manifest."

# The folders of clouds and of boxes in labelCloud, and in a scene of SUSTechPOINTS.
_LABELCLOUD, _SUSTECH = ("pointclouds", "labels"), ("lidar", "label")
_LABEL_FILE = r"(.+)\.(?:json|jsonl|xml|csv|txt|pkl|label|labels|seg|bin)"
_LABEL_WORDS = ("label", "ann", "box", "tracklet")


class Folders(NamedTuple):
    """A folder of clouds, the folder of their labels, and what their ids start with."""

    clouds: str
    labels: str
    prefix: str = ""


def folders_of(tree: Tree, usual: str) -> list[Folders]:
    """One for each scene of SUSTechPOINTS, and otherwise just one. `usual` is points or depth."""
    if not tree.holds(usual):
        for clouds, labels in (_LABELCLOUD, _SUSTECH):
            if tree.holds(clouds) and tree.holds(labels):
                return [Folders(clouds, labels)]
        scenes = [Folders(f"{name}/lidar", f"{name}/label", name) for name in tree.folders()]
        scenes = [scene for scene in scenes if tree.holds(scene.clouds)]
        if any(tree.holds(scene.labels) for scene in scenes):
            return scenes
        if not tree.holds("labels"):
            return [Folders("", "labels")]
    return [Folders(usual, "labels")]


def place_of(places: list[Folders], name: str) -> tuple[Folders, str]:
    """The folders of the sample with this id, and its name within them."""
    scene, _, rest = name.partition("/")
    return next(((each, rest) for each in places if each.prefix == scene), (places[0], name))


def box_files(tree: Tree, places: list[Folders], clouds: Container[str]) -> dict[str, str]:
    """The path of each box file, by its sample's id."""

    def below(suffix: str) -> dict[str, str]:
        return {
            posixpath.join(place.prefix, stem): path
            for place in places
            for stem, path in tree.below(place.labels, suffix).items()
            if posixpath.basename(path) != LABELCLOUD_SETTINGS
        }

    texts, jsons = below(r"\.txt"), below(r"\.json")
    if any(name in clouds for name in texts):  # a JSON file beside these may hold anything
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
