"""Finds the training samples that share a scene or a file with another split."""

import posixpath
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from densefeed.catalog.fingerprints import File, identical_files
from densefeed.catalog.listing import Listing
from densefeed.catalog.scenes import INDEPENDENT, input_paths, roboflow_original, scenes_by_pattern
from densefeed.catalog.tiles import raster_id, raster_path
from densefeed.errors import ConfigError, Naming
from densefeed.formats.video import is_video
from densefeed.loading.index import Index


@dataclass(frozen=True)
class Side:
    """One side of a comparison: some of a dataset's records, and the dataset's listing."""

    listing: Listing
    index: Index


def same_scenes(ours: Side, theirs: Side, across_folders: bool) -> dict[str, str]:
    """Map each id in `ours` to an id in `theirs` that has the same scene, if there is one.

    Two folders may give different scenes one name, so names are compared only within a folder.
    With `across_folders`, names from a `scene_pattern` or a manifest are compared anyway.
    """
    if ours.listing is theirs.listing and ours.listing.is_benchmark:
        return {}
    reader, other = ours.listing.reader, theirs.listing.reader
    # Datasets that label the same photos, such as VOC and SBD, give a photo the same id.
    if type(reader) is not type(other) and reader.photos_of and reader.photos_of == other.photos_of:
        return {name: name for name in set(ours.index.ids()).intersection(theirs.index.ids())}
    held = {scene: name for name, scene in _scenes(theirs, across_folders)}
    if not held:
        return {}
    return {name: held[scene] for name, scene in _scenes(ours, across_folders) if scene in held}


def same_files(ours: Side, theirs: Side) -> dict[str, str]:
    """Map each id in `ours` to an id in `theirs` with an identical input file, if there is one."""
    files, held = _inputs(ours), _inputs(theirs)
    if ours.listing.is_benchmark and theirs.listing.is_benchmark:
        # Benchmarks that share a file keep its name, so only files with equal names are compared.
        names = {*map(posixpath.basename, files)}.intersection(map(posixpath.basename, held))
        files, held = (
            {path: ids for path, ids in side.items() if posixpath.basename(path) in names}
            for side in (files, held)
        )
    ours_by_name = {ours.index.store.name(path): ids for path, ids in files.items()}
    theirs_by_name = {theirs.index.store.name(path): ids for path, ids in held.items()}
    sides = [
        [File(ours.index.store, path) for path in files],
        [File(theirs.index.store, path) for path in held],
    ]
    found: dict[str, str] = {}
    for group in identical_files(sides, ours.listing.cache_folder):
        match = theirs_by_name[group[-1].name][0]
        found |= {name: match for file in group for name in ours_by_name.get(file.name, ())}
    return found


def matches(ours: Side, theirs: Side, across_folders: bool) -> Iterator[tuple[str, str, str]]:
    """Each overlap, as an id in `ours`, "scene" or "file content", and the id in `theirs`.

    If both sides have the same listing, they are that dataset's training and validation splits.
    """
    scenes = same_scenes(ours, theirs, across_folders)
    yield from ((name, "scene", match) for name, match in scenes.items())
    may_share_files = ours.listing is not theirs.listing or ours.listing.may_split_copies
    if may_share_files and len(scenes) < len(ours.index):
        yield from ((name, "file content", m) for name, m in same_files(ours, theirs).items())


def matches_of_test(test: Side, theirs: Side) -> Iterator[tuple[str, str, str]]:
    """`matches` for a test set, which the dataset's seeded split has not kept apart."""
    listing = test.listing
    if listing is theirs.listing and (listing.holds_out_test or listing.is_benchmark):
        yield from matches(test, theirs, across_folders=False)
        return
    with suppress(ConfigError):  # a scene_pattern need not fit the test set's ids
        yield from ((n, "scene", m) for n, m in same_scenes(test, theirs, False).items())
    yield from ((name, "file content", m) for name, m in same_files(test, theirs).items())


def _inputs(side: Side) -> dict[str, list[str]]:
    """The ids of the samples that each input file belongs to. A tile belongs to its raster."""
    ids: dict[str, list[str]] = {}
    for record in side.index:
        for path in input_paths(record):
            ids.setdefault(raster_path(side.index, path), []).append(record.id)
    return ids


def _scenes(side: Side, across_folders: bool) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Pairs of a sample's id and a key for a scene that it belongs to. An id may have several."""
    listing, index = side.listing, side.index
    if listing.scene_pattern == INDEPENDENT:
        return
    root = index.store.resolve("")
    named_in = "" if across_folders else root
    if listing.scene_pattern:
        with Naming(listing.where):
            names = (raster_id(index, name) for name in index.ids())
            scenes = scenes_by_pattern(listing.scene_pattern, names)
        for name, scene in zip(index.ids(), scenes, strict=True):
            yield name, (named_in, scene)
    scene_folders = listing.scene_folders
    for record in index:
        if scene_folders and (folder := posixpath.dirname(input_paths(record)[0])) in scene_folders:
            yield record.id, (root, "folder", folder)
        if original := roboflow_original(record):
            yield record.id, (root, "original", original)
        if not record.scene or listing.scene_pattern:
            continue
        if listing.manifest:
            yield record.id, (named_in, record.scene)
        elif listing.infers_scenes:  # train/ and val/ may each number their subfolders from 0
            path = input_paths(record)[0]  # a video is a scene, as a folder of frames is
            yield record.id, (root, "folder", path if is_video(path) else posixpath.dirname(path))
        elif listing.is_benchmark:  # a benchmark's splits may reuse scene names too
            held_out = record.split == "test" and listing.holds_out_test
            for split in ("", "train") if held_out else (record.split,):
                yield record.id, (root, split, record.scene)
        else:
            yield record.id, (root, record.scene)
