"""The velocities of a user's own boxes: as their label lines give them, or from their tracks."""

import hashlib
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Sequence
from contextlib import suppress

import numpy as np

from densefeed.catalog.scenes import has_poses
from densefeed.datamodules.lidar.datasets.drives import Drive
from densefeed.errors import DataError, warn
from densefeed.formats.box_json import is_json
from densefeed.formats.nuscenes_tables import track_velocities
from densefeed.formats.points import decode_box_motion
from densefeed.formats.scans import in_map_coordinates
from densefeed.loading.files import Files
from densefeed.samples import Array
from densefeed.storage.tree import Tree
from densefeed.storage.turns import overlapped

_NINE_FIELDS = re.compile(rb"(?m)^[^\S\n]*+(?:\S++[^\S\n]++){8}\S")


class Velocities(dict[str, Array]):
    """float64 [G,2] by the path of a label file. The repr is a digest, for the caches' keys."""

    def __repr__(self) -> str:
        return hashlib.blake2b(b"".join(map(np.ndarray.tobytes, self.values()))).hexdigest()[:16]

    def of(self, files: Files, boxes: int) -> Array:
        known = self.get(files.record.files["labels"], np.full((boxes, 2), np.nan))
        # Training must not read the test set's labels, so their tracks were not followed.
        if files.record.split == "test" and (rows := _motion(files)) is not None:
            known = rows[:, 3:5]
        if len(known) != boxes:
            raise DataError(f"{files.path('labels')} has changed during the run. Start it again.")
        return known


def find_velocities(
    labelled: Iterable[Files], held_out: Container[str], drive_of: Callable[[Files], Drive]
) -> Velocities | None:
    """The velocities in these samples' label files, or None if no line has a velocity or a track.

    All files are read at the start, because every batch must have the same keys. A track is
    followed only within one split. `held_out` has the ids of the validation samples.
    """
    samples = [files for files in labelled if files.has("labels")]
    drives: dict[tuple[str, bool], list[tuple[Files, Array]]] = defaultdict(list)
    remote = any(files.store.remote for files in samples[:1])
    for files, rows in zip(samples, overlapped(_motion, samples, remote), strict=True):
        if rows is not None:
            folder = posixpath.dirname(files.record.files["scan"])
            drives[folder, files.record.id in held_out].append((files, rows))
    found = Velocities()
    for drive in drives.values():
        members, parts = zip(*drive, strict=True)
        rows, counts = np.concatenate(parts), [len(part) for part in parts]
        velocities = rows[:, 3:5].copy()
        if (wanted := np.isnan(velocities).any(1) & (rows[:, 5] >= 0)).any():
            velocities[wanted] = _from_tracks(members, counts, rows, drive_of)[wanted]
        paths = (files.record.files["labels"] for files in members)
        found.update(zip(paths, np.split(velocities, np.cumsum(counts)[:-1]), strict=True))
    return found or None


def _motion(files: Files) -> Array | None:
    """[G,6]: each box's x, y, z, vx, vy and track id. None if the label file gives no motion."""
    if is_json(files.record.files["labels"]):
        return None
    with suppress(DataError):  # The error is reported when the sample is loaded.
        if _NINE_FIELDS.search(data := files.data("labels")):
            rows = decode_box_motion(data, files.path("labels"))
            return rows if len(rows) else None
    return None


def _from_tracks(
    members: Sequence[Files],
    counts: Sequence[int],
    rows: Array,
    drive_of: Callable[[Files], Drive],
) -> Array:
    """[G,2]: each box's velocity over the ground, along its scan's axes, as nuScenes derives it."""
    first = members[0]
    if not has_poses(Tree(first.store), first.record.files["scan"]):
        warn(
            f"{first.path('labels')} has track ids, but its drive has no poses.txt, so the"
            " velocities of its boxes are unknown. A fixed sensor has the same pose on each line."
        )
        return np.full((len(rows), 2), np.nan)
    drive = drive_of(first)
    lines = np.repeat([drive.rows.get(files.record.files["scan"], -1) for files in members], counts)
    poses, times = drive.poses[lines], drive.times[lines]
    tracks = np.where(lines >= 0, rows[:, 5], -1)  # A missing scan is reported when it is loaded.
    if in_map_coordinates(np.median(rows[:, :3], 0)):
        poses[:] = np.eye(4)
    turns = poses[:, :3, :3]
    centres = np.einsum("gij,gj->gi", turns, rows[:, :3]) + poses[:, :3, 3]
    order = np.lexsort((times, tracks))
    linked = (np.diff(tracks[order]) == 0) & (tracks[order][1:] >= 0)
    earlier, later = order[:-1][linked], order[1:][linked]
    previous, following = np.full((2, len(rows)), -1)
    previous[later], following[earlier] = earlier, later
    velocities = track_velocities(centres, times, previous, following)
    if linked.any() and np.isnan(velocities).all():
        warn(
            f"{first.path('labels')} has track ids, but its drive's labelled scans are too far"
            " apart in time to give velocities. Check that the times are in seconds, or write"
            " vx vy on the label lines."
        )
    return np.asarray(np.einsum("gi,gij->gj", velocities, turns[:, :, :2]))
