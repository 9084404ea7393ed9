"""Faults that show only across samples: counts, absent classes, thin scans and leaks."""

import itertools
import os
import statistics
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from densefeed.catalog.base import Catalog
from densefeed.catalog.listing import Listing
from densefeed.catalog.overlap import same_scenes
from densefeed.checks.findings import Finding
from densefeed.errors import ConfigError, DataError, some
from densefeed.samples import Array

_MOST_NAMED = 150
_THIN = 0.5  # of the median number of points
_FEWEST_EMPTY = 5  # if fewer boxes are empty, their objects may just be far away or hidden


class Entry(NamedTuple):
    """A sample that could be read.

    Attributes:
        file: Its first file, which is the model's input.
        content: A digest of that input. None if the sample is not checked for leaks.
        points: The number of points in its cloud, or None.
        boxes: How many of its boxes hold no points above the ground, and how many it has.
    """

    name: str
    file: str
    content: bytes | None
    points: int | None
    boxes: tuple[int, int]


def unusual_counts(listing: Listing) -> Iterator[Finding]:
    """Warn of each split whose size differs from the official release's."""
    found: dict[str, int] = {}
    with suppress(DataError):  # a folder that cannot be indexed is reported with its split
        labelled = listing.labelled
        found["labelled"] = len(labelled)
        found |= {split: int(labelled.in_split(split).sum()) for split in ("train", "val")}
        if listing.division.standard:
            held_out = int(listing.division.held_out.sum())
            found |= {"train": len(labelled) - held_out, "val": held_out}
        if tests := len(listing.own_test):  # few people download the test set
            found["test"] = tests
    if not found:
        return
    for kind, official in listing.reader.official_counts().items():
        if found.get(kind, official) != official:
            cause = f"has {found[kind]:,} {kind} samples, and the official release has {official:,}"
            fix = "Unless that is what you want, download and unpack it again."
            yield Finding("warning", None, listing.store.root, cause, fix)


def absent_classes(
    catalog: Catalog, names: Sequence[str], totals: Array, split: str, root: str
) -> Iterator[Finding]:
    if absent := [name for name, count in zip(names, totals, strict=False) if not count]:
        cause = f"has classes that never occur in {split}: {some(absent, _MOST_NAMED)}"
        readers = [dataset.listing.reader for dataset in catalog.datasets().values()]
        whole = "the download is whole and that " if any(r.markers for r in readers) else ""
        fix = f"Check that {whole}the classes fit the labels."
        if any(_ignores_white(r.mask_classes()) for r in readers if hasattr(r, "mask_classes")):
            fix += (
                " 255 is ignored: if your masks mean a class by it, list all the classes in"
                f" dataset.classes, with that one as {{name:{absent[0]},value:255}}."
            )
        yield Finding("warning", None, root, cause, fix)


def _ignores_white(classes: Any) -> bool:
    return bool(classes.from_settings and classes.by_value.get(255) == classes.ignore)


def thin_scans(entries: Sequence[Entry]) -> Iterator[Finding]:
    """Warn of unusually small scans. A scan has no header, so a truncated one still reads."""
    usual = statistics.median_high([entry.points for entry in entries if entry.points] or [0])
    for entry in entries:
        if entry.points and entry.points < _THIN * usual:
            cause = f"has {entry.points:,} points, where most scans have about {usual:,}"
            fix = "Check that it is not truncated."
            yield Finding("warning", entry.name, entry.file, cause, fix)


def empty_boxes(entries: Sequence[Entry], root: str) -> Iterator[Finding]:
    """Report a dataset in which most boxes are empty. One scan has too few boxes to tell."""
    counts = [entry.boxes for entry in entries if entry.file.startswith(os.path.join(root, ""))]
    empty, total = sum(empty for empty, _ in counts), sum(total for _, total in counts)
    if empty >= _FEWEST_EMPTY and 2 * empty > total:
        cause = f"has {total:,} boxes, of which {empty:,} hold no points above the ground"
        fix = (
            "Check that each label file belongs to its scan, and uses metres and the frame of"
            " docs/lidar.md. For depth images, check dataset.focal_length and dataset.depth_unit."
        )
        yield Finding("error", None, root, cause, fix)


def leaks(train: Sequence[Entry], val: Sequence[Entry]) -> Iterator[Finding]:
    """Report the training samples that are in the validation data too."""
    held_out = {entry.content: entry for entry in val if entry.content}
    files = {(entry.file, entry.content) for entry in val}
    shared = set()
    for entry in train:
        if entry.content and (entry.file, entry.content) in files:
            shared.add(entry.file)
        elif entry.content and (twin := held_out.get(entry.content)):
            cause = f"has the same content as validation sample {twin.name} ({twin.file})"
            fix = "Remove one of the two, or leave it out with dataset.exclude."
            yield Finding("error", entry.name, entry.file, cause, fix)
    if shared:  # the settings ask for this, as some published recipes do
        cause = f"is one of {len(shared):,} files that the settings use for training and validation"
        fix = "For an honest score, validate on data that training leaves out."
        yield Finding("warning", None, min(shared), cause, fix)


def leaks_into_test(
    catalog: Catalog, train: Sequence[Entry], test: Sequence[Entry]
) -> Iterator[Finding]:
    """Report training samples with a test sample's content or scene, except in benchmarks."""
    by_content = {entry.content: entry for entry in test if entry.content}
    test_files = {entry.file for entry in test}
    by_scene = {}
    compared = set[str]()
    training = [source for source in catalog.listed("train") if source.labelled]
    for source, other in itertools.product(training, catalog.listed("test")):
        ours, theirs = catalog.side(source, "train"), catalog.side(other, "test")
        if ours.listing.is_benchmark and theirs.listing.is_benchmark:
            continue
        listed = {i: catalog.exclusion_name(source.label(i), "train") for i in source.index.ids()}
        compared.update(listed.values())
        with suppress(ConfigError):  # a scene_pattern need not fit the test set's ids
            for name, twin in same_scenes(ours, theirs, across_folders=False).items():
                by_scene[listed[name]] = catalog.exclusion_name(other.label(twin), "test")
    fix = "For an honest test score, leave it out with dataset.exclude."
    for entry in train:
        # Some layouts give every sample as test data, to predict on them.
        if entry.name not in compared or entry.file in test_files:
            continue
        if entry.content and (copy := by_content.get(entry.content)):
            cause = f"has the same content as test sample {copy.name} ({copy.file})"
            yield Finding("warning", entry.name, entry.file, cause, fix)
        elif entry.name in by_scene:
            cause = f"has the same scene as test sample {by_scene[entry.name]}"
            yield Finding("warning", entry.name, entry.file, cause, fix)
