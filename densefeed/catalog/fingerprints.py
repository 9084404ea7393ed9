"""Finds files with identical bytes, and makes thumbnails for finding similar images or scans."""

import hashlib
import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from densefeed.errors import DataError
from densefeed.formats.images import decode_image
from densefeed.formats.scans import Scan, decode_scan
from densefeed.loading.cores import default_worker_count
from densefeed.loading.threads import thread_pool
from densefeed.samples import Array
from densefeed.storage.derived import derive, map_array, save_arrays
from densefeed.storage.store import DIGEST_BYTES, Store

_EXCERPT_BYTES = 4096
_THUMBNAIL_SIDE = 16
_FOOTPRINT_CELLS = (32, 8, 3)  # by direction, distance and height
_FOOTPRINT_POINTS = 16384
_UNCACHED_BYTES = 8_000_000  # below this total, reading the files again is cheaper than caching


class File(NamedTuple):
    store: Store
    path: str

    @property
    def name(self) -> str:
        return self.store.name(self.path)


def identical_files(sides: Sequence[Iterable[File]], cache: Path) -> list[list[File]]:
    """The groups of files with the same bytes. Each group has a file from every one of `sides`.

    Only files of equal size are read, and they are read in full only if an excerpt is equal too.
    """
    by_size: dict[int, list[tuple[int, File]]] = defaultdict(list)
    for side, files in enumerate(sides):
        for file in files:
            if (stamp := file.store.stamp(file.path)) and stamp.size:
                by_size[stamp.size].append((side, file))

    def may_match(group: list[tuple[int, File]]) -> bool:
        return len(group) > 1 and len({side for side, _ in group}) == len(sides)

    settled, groups = [], list(filter(may_match, by_size.values()))
    for measure in (_excerpt_digest, _whole_digest):
        members = []
        for group in groups:
            if len({file.name for _, file in group}) == 1:  # the same file, so it need not be read
                settled.append(group)
            else:
                members += group
        digests = _measured([file for _, file in members], measure, DIGEST_BYTES, cache)
        by_digest = defaultdict(list)
        for member, digest in zip(members, digests, strict=True):
            if digest.any():
                by_digest[digest.tobytes()].append(member)
        groups = list(filter(may_match, by_digest.values()))
    return [[file for _, file in group] for group in settled + groups]


def thumbnails(files: Sequence[File], cache: Path) -> Array:
    """uint8 [N,768]: each image at 16x16 in RGB. An image that cannot be read is all zeros."""
    return _measured(files, _thumbnail, 3 * _THUMBNAIL_SIDE**2, cache)


def footprints(files: Sequence[File], arguments: tuple[Any, ...], cache: Path) -> Array:
    """uint8 [N,768]: how each cloud's points are spread around its origin, like a thumbnail.

    `arguments` are those of `decode_scan`. A cloud that cannot be read is all zeros.
    """

    def footprint(file: File) -> bytes:
        packed = decode_scan(file.store.read(file.path), file.name, *arguments)
        points = Scan.unpacked(packed, arguments[0], labelled=False).points[:, :3]
        points = points[:: 1 + len(points) // _FOOTPRINT_POINTS].astype(float)
        x, y, z = points[np.isfinite(points).all(1) & points[:, :2].any(1)].T
        if not len(x):
            return bytes(math.prod(_FOOTPRINT_CELLS))
        # Distances and heights are relative to the cloud's own size, to suit a room or a street.
        distances = np.hypot(x, y)
        size = np.median(distances)
        cells = (np.arctan2(y, x), np.log2(distances / size), (z - np.median(z)) / size)
        limits = np.array([np.pi, 2, 0.09])
        inside = np.column_stack(cells).clip(-limits, limits)
        counts = np.histogramdd(inside, _FOOTPRINT_CELLS, [(-n, n) for n in limits])[0]
        return bytes(np.sqrt(counts / counts.max() * 255**2).astype(np.uint8))

    return _measured(files, footprint, math.prod(_FOOTPRINT_CELLS), cache, *arguments)


def _measured(
    files: Sequence[File], measure: Callable[[File], bytes], width: int, cache: Path, *key: object
) -> Array:
    """uint8 [N,width]: the result of `measure` for each file, or zeros if it cannot be read.

    The results are cached until a file changes. `key` is whatever else they depend on.
    """
    remote = any(file.store.remote for file in files)

    def measure_one(file: File) -> bytes:
        try:
            return measure(file)
        except DataError:  # a missing or damaged file is reported with its sample
            return bytes(width)

    def measure_all(some: Sequence[File]) -> Array:
        with thread_pool(default_worker_count(1), remote=remote) as pool:
            joined = b"".join(pool.map(measure_one, some))
        return np.frombuffer(joined, np.uint8).reshape(len(some), width)

    if not files:
        return np.zeros((0, width), np.uint8)
    stamps, total = hashlib.blake2b(), 0
    for file in files:
        stamp = file.store.stamp(file.path)
        stamps.update(os.fsencode(f"{file.name}\0{stamp}\0"))
        total += stamp.size if stamp else 0
    if total <= _UNCACHED_BYTES and not remote:
        return measure_all(files)
    folder = derive(
        cache,
        "fingerprints",
        (measure.__name__, stamps.hexdigest(), *key),
        lambda folder: save_arrays(folder, [("values", measure_all(files))]),
    )
    values = map_array(folder, "values").copy()
    # A file that could not be read then, as on a failing disk, may be readable now.
    if unread := np.flatnonzero(~values.any(1)).tolist():
        values[unread] = measure_all([files[row] for row in unread])
    return values


def _excerpt_digest(file: File) -> bytes:
    size = stamp.size if (stamp := file.store.stamp(file.path)) else 0
    excerpt = file.store.read(file.path, size // 2, _EXCERPT_BYTES)
    return hashlib.sha256(b"%d/%b" % (size, excerpt)).digest()[:DIGEST_BYTES]


def _whole_digest(file: File) -> bytes:
    return file.store.content_digest(file.path)


def _thumbnail(file: File) -> bytes:
    image = decode_image(file.store.read(file.path), file.name)
    return cv2.resize(image, (_THUMBNAIL_SIDE,) * 2, interpolation=cv2.INTER_AREA).tobytes()
