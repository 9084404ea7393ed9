"""Checks that a seeded split of a user's data is sound, or asks the user to name the scenes."""

import math
import re
from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy.special import betainc

from densefeed.catalog.fingerprints import File, thumbnails
from densefeed.catalog.listing import Listing
from densefeed.catalog.scenes import INDEPENDENT, input_paths, roboflow_original
from densefeed.errors import ConfigError, counted
from densefeed.formats.images import IMAGE_SUFFIXES
from densefeed.samples import Array

_RUNS, _RUN_LENGTH = 3, 32  # the images that are compared are runs of neighbours in name order
_LEAST_CORRELATION = 0.6
_LEAST_SHARE = 0.3
_MOST_CHANCE = 1e-3
_IF_UNRELATED = (
    "If the samples are unrelated, set dataset.scene_pattern='.*', which also gives the split that"
    " densefeed 0.2.0 made."
)


def require_clear_split(listing: Listing) -> None:
    """Stop if the split would leak neighbouring frames, or be far from the share asked for."""
    division = listing.division
    if not listing.infers_scenes or listing.scene_pattern == INDEPENDENT or division.official:
        return
    if not listing.folds:
        if not division.share:
            return
        if not listing.scene_pattern:
            _require_share(listing, "val_split", division.share, division.held_out)
    if listing.scene_pattern or not listing.has_scenes:
        _require_no_video(listing)


def require_clear_test_split(listing: Listing) -> None:
    """The same checks for the test set that `test_split` holds out."""
    if not listing.infers_scenes or listing.scene_pattern == INDEPENDENT:
        return
    if not (listing.test_split and listing.holds_out_test):
        return
    if not listing.scene_pattern:
        _require_share(listing, "test_split", listing.test_split, listing.in_test)
    if listing.scene_pattern or not listing.has_scenes:
        _require_no_video(listing)


def _require_share(listing: Listing, setting: str, asked: float, held_out: Array) -> None:
    total, held = len(held_out), int(held_out.sum())
    wanted = asked * total
    if total < 2 or (not held and listing.has_scenes):  # the catalog reports the empty split
        return
    if held and held <= 2 * wanted + 2 and wanted <= 2 * held + 2:
        return
    if held:
        share = math.floor(held / total * 1000) / 1000 or held / total
        fixes = [f"To accept that, set dataset.{setting}={share:g}."]
    elif setting == "test_split":
        fixes = ["To do without a test set, leave dataset.test_split out."]
    else:
        fixes = ["To train on all of them, use mode=train_noval."]
    fixes.append("To name smaller scenes, set dataset.scene_pattern.")
    if not listing.has_scenes:
        fixes.append(_IF_UNRELATED)
    meaning = "" if listing.has_scenes else " (subfolders, or samples that share an image)"
    scenes, split = counted(len(set(listing.scenes)), "scene"), "Validation"
    if listing.in_test.any():
        scenes += " outside the test set"
    if setting == "test_split":
        split = "The test set"
    raise ConfigError(
        f"{listing.store.root} has {scenes}{meaning}, and a scene stays on one side of the split."
        f" {split} would get {held:,} of the {total:,} samples, but dataset.{setting}={asked} asks"
        f" for {math.ceil(wanted):,}. {' '.join(fixes)}"
    )


def _require_no_video(listing: Listing) -> None:
    index = listing.division.index
    paths = [path for path in _lone_inputs(listing) if re.search(f"(?i){IMAGE_SUFFIXES}$", path)]
    files = [File(index.store, path) for path in sorted(paths, key=_natural_order)]
    alike, seen = _similar_neighbours(files, listing.cache_folder)
    if len(alike) < max(_LEAST_SHARE * seen, 3):
        return
    # This is the binomial tail for unrelated images. The counts are halved, because two images are
    # often each other's most similar one.
    chance = betainc(len(alike) / 2, (seen - len(alike)) / 2 + 1, 2 / (seen - 1))
    if chance < _MOST_CHANCE:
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


def _similar_neighbours(files: list[File], cache: Path) -> tuple[list[tuple[File, File]], int]:
    """The neighbours of which one is most similar to the other, and the number of images seen."""
    positions = np.arange(len(files))
    if len(files) > _RUNS * _RUN_LENGTH:
        positions = np.concatenate([run[:_RUN_LENGTH] for run in np.array_split(positions, _RUNS)])
    if len(positions) < 3:
        return [], len(positions)
    pixels = thumbnails([files[n] for n in positions], cache).astype(float)
    pixels = pixels.reshape(len(positions), -1, 3)
    pixels = (pixels - pixels.mean(1, keepdims=True)).reshape(len(positions), -1)
    pixels /= np.maximum(np.linalg.norm(pixels, axis=1, keepdims=True), 1e-9)
    correlations = pixels @ pixels.T
    np.fill_diagonal(correlations, -1)
    nearest = positions[correlations.argmax(1)]
    alike = (abs(nearest - positions) == 1) & (correlations.max(1) >= _LEAST_CORRELATION)
    pairs = zip(positions[alike], nearest[alike], strict=True)
    return [(files[first], files[second]) for first, second in pairs], len(positions)


def _natural_order(path: str) -> str:
    """A key by which frame9 comes before frame10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), path)
