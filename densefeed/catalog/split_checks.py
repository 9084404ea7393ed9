"""Checks that a seeded split of a user's data is sound, or asks the user to name the scenes."""

import math
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable

import numpy as np
from scipy.special import betainc

from densefeed.catalog.fingerprints import File, footprints, thumbnails
from densefeed.catalog.listing import Listing
from densefeed.catalog.scenes import (
    INDEPENDENT,
    has_poses,
    input_paths,
    natural_order,
    roboflow_original,
)
from densefeed.errors import ConfigError, counted
from densefeed.formats.images import IMAGE_SUFFIXES
from densefeed.formats.scans import decode_scan
from densefeed.samples import Array
from densefeed.storage.store import Store
from densefeed.storage.tree import Tree

_RUNS, _RUN_LENGTH = 3, 32  # only a few runs of files, consecutive by name, are compared
_LEAST_CORRELATION = 0.6
_LEAST_SHARE = 0.3
_MOST_CHANCE = 1e-3
_LARGEST_SCAN = 1 << 25  # bytes; a larger cloud is a survey's tile, and slow to read
_IF_UNRELATED = (
    "If the samples are unrelated, set dataset.scene_pattern='.*', which also gives the split that"
    " densefeed 0.2.0 made."
)


def require_clear_split(listing: Listing) -> None:
    """Stop if the split would leak neighbouring frames, or be far from the share asked for."""
    division = listing.division
    if not listing.infers_scenes or listing.scene_pattern == INDEPENDENT or division.official:
        return
    if division.share and not listing.scene_pattern:
        _require_share(listing, "val_split", division.share, division.held_out)
    if division.share or listing.folds:
        _require_no_video(listing)
        _require_no_drive(listing)


def require_clear_test_split(listing: Listing) -> None:
    """The same checks for the test set that `test_split` holds out."""
    if not listing.infers_scenes or listing.scene_pattern == INDEPENDENT:
        return
    if listing.test_split and listing.holds_out_test:
        if not listing.scene_pattern:
            _require_share(listing, "test_split", listing.test_split, listing.in_test)
        _require_no_video(listing)
        _require_no_drive(listing)


def _require_share(listing: Listing, setting: str, asked: float, held_out: Array) -> None:
    total, held = len(held_out), int(held_out.sum())
    wanted = asked * total
    if total < 2 or (not held and listing.has_scenes):  # the catalog reports the empty split
        return
    if held and held <= 2 * wanted + 2 and wanted <= 2 * held + 2:
        return
    if held:
        share = math.floor(held / total * 1000) / 1000
        if share == 0:  # the share is below 0.001
            share = held / total
        fixes = [f"To accept that, set dataset.{setting}={share:g}."]
    elif setting == "test_split":
        fixes = ["To do without a test set, leave dataset.test_split out."]
    else:
        fixes = ["To train on all of them, use mode=train_noval."]
    fixes.append("To name smaller scenes, set dataset.scene_pattern.")
    if not listing.has_scenes:
        fixes.append(_IF_UNRELATED)
    meaning = "" if listing.has_scenes else " (subfolders, or samples that share an image)"
    split = "The test set" if setting == "test_split" else "Validation"
    scenes = counted(len(set(listing.scenes)), "scene")
    if listing.in_test.any():
        scenes += " outside the test set"
    raise ConfigError(
        f"{listing.store.root} has {scenes}{meaning}, and a scene stays on one side of the split."
        f" {split} would get {held:,} of the {total:,} samples, but dataset.{setting}={asked} asks"
        f" for {math.ceil(wanted):,}. {' '.join(fixes)}"
    )


def _require_no_video(listing: Listing) -> None:
    """Stop if images that count as separate scenes look like the frames of a video.

    The sign of a video is that an image's most similar image is next to it in the order of names.
    """
    if listing.has_scenes and not listing.scene_pattern:
        return
    index = listing.division.index
    paths = [path for path in _lone_inputs(listing) if re.search(f"(?i){IMAGE_SUFFIXES}$", path)]
    files = [File(index.store, path) for path in sorted(paths, key=natural_order)]
    alike, seen = _similar_neighbours(files, lambda some: thumbnails(some, listing.cache_folder))
    if _beyond_chance(len(alike), seen):
        first, second = alike[0]
        cause = ""
        if pattern := listing.scene_pattern:
            cause = f" The pattern {pattern} makes each of them a scene."
        raise ConfigError(
            f"The images in {index.root} look like frames of a video: for {len(alike)} of {seen},"
            f" the most similar one is its neighbour by name, as with {first.path} and"
            f" {second.path}. A split by frame would validate on near copies of training frames."
            f"{cause} Set dataset.scene_pattern to a regular expression that finds the video's name"
            " in an id, as dataset.scene_pattern='(.*)_' does in drive3_0041, or give each video"
            f" a subfolder. {_IF_UNRELATED}"
        )


def _require_no_drive(listing: Listing) -> None:
    """Stop if scans that count as separate scenes look like the consecutive scans of a drive."""
    if (role := listing.roles.get("scan")) is None:
        return
    index, scenes = listing.division.index, listing.scenes
    sizes, tree = Counter(scenes), Tree(index.store)
    lone = (record for record, scene in zip(index, scenes, strict=True) if sizes[scene] == 1)
    paths = sorted((record.files["scan"] for record in lone), key=natural_order)
    evidence = ""
    posed = Counter(posixpath.dirname(path) for path in paths if has_poses(tree, path))
    if not listing.scene_pattern and max(posed.values(), default=0) > 1:
        evidence = "they have a poses.txt"
    elif role.decode is decode_scan and paths and not _is_large(index.store, paths[0]):
        files, cache = [File(index.store, path) for path in paths], listing.cache_folder
        alike, seen = _similar_neighbours(
            files, lambda some: footprints(some, role.arguments, cache)
        )
        if _beyond_chance(len(alike), seen):
            evidence = (
                f"for {len(alike)} of {seen}, the most similar one is its neighbour by name, as"
                f" with {alike[0][0].path} and {alike[0][1].path}"
            )
    if evidence:
        raise ConfigError(
            f"The clouds in {index.root} look like consecutive scans: {evidence}. A split by scan"
            " would score near copies of training scans. Give each drive a folder, or set"
            " dataset.scene_pattern to a regular expression that finds a drive or a long stretch in"
            " an id, as dataset.scene_pattern='(.*)..$' does for each hundred numbered scans."
            f" {_IF_UNRELATED}"
        )


def _is_large(store: Store, path: str) -> bool:
    stamp = store.stamp(path)
    compression = 8 if path.lower().endswith(".laz") else 1
    return stamp is not None and stamp.size * compression > _LARGEST_SCAN


def _beyond_chance(alike: int, seen: int) -> bool:
    if alike < max(_LEAST_SHARE * seen, 3):
        return False
    # This is the binomial tail for unrelated samples. The counts are halved, because two samples
    # are often each other's most similar one.
    return bool(betainc(alike / 2, (seen - alike) / 2 + 1, 2 / (seen - 1)) < _MOST_CHANCE)


def _lone_inputs(listing: Listing) -> list[str]:
    """One input file for each scene that consists of a single image or of its copies."""
    paths: dict[str, str] = {}
    originals: dict[str, set[str]] = defaultdict(set)
    rows = zip(listing.division.index, listing.scenes, listing.subfolders, strict=True)
    for record, scene, folder in rows:
        path = input_paths(record)[0]
        if listing.scene_pattern:  # a pattern's scene may have many different images
            originals[scene].add(roboflow_original(record) or path)
        if listing.scene_pattern or not folder:
            paths.setdefault(scene, path)
    return [path for scene, path in paths.items() if len(originals[scene]) <= 1]


def _similar_neighbours(
    files: list[File], describe: Callable[[list[File]], Array]
) -> tuple[list[tuple[File, File]], int]:
    """Find the files whose most similar file is next to them in `files`.

    Returns each such file with that neighbour, and the number of files that were compared.
    """
    positions = np.arange(len(files))
    if len(files) > _RUNS * _RUN_LENGTH:
        positions = np.concatenate([run[:_RUN_LENGTH] for run in np.array_split(positions, _RUNS)])
    if len(positions) < 3:
        return [], len(positions)
    pixels = describe([files[n] for n in positions]).astype(float)
    pixels = pixels.reshape(len(positions), -1, 3)
    pixels = (pixels - pixels.mean(1, keepdims=True)).reshape(len(positions), -1)
    pixels /= np.maximum(np.linalg.norm(pixels, axis=1, keepdims=True), 1e-9)
    correlations = pixels @ pixels.T
    np.fill_diagonal(correlations, -1)
    nearest = positions[correlations.argmax(1)]
    alike = (abs(nearest - positions) == 1) & (correlations.max(1) >= _LEAST_CORRELATION)
    pairs = zip(positions[alike], nearest[alike], strict=True)
    return [(files[first], files[second]) for first, second in pairs], len(positions)
