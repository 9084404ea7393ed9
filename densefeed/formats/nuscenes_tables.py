"""Joins nuScenes' JSON tables into the few arrays that are needed to load its LiDAR."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from densefeed.errors import DataError
from densefeed.formats.json_stream import read_list
from densefeed.samples import Array
from densefeed.storage.store import Store

FORMAT_VERSION = 1

SCAN_TABLES = ("scene", "sample", "sensor", "calibrated_sensor", "sample_data", "ego_pose")
BOX_TABLES = ("category", "attribute", "instance", "sample_annotation")

_RESTORE = "Unpack the tables again from the download."
_ROWS_AT_ONCE = 8192
_LONGEST_GAP = 1.5  # seconds to a neighbour, beyond which a box's velocity is unknown
_NO_TOKEN = hash("")
_TOKEN, _TEXT, _POSE = "token", "text", {"translation": "3f8", "rotation": "4f8"}

_Row = dict[str, Any]


class _Columns:
    """Some columns of one JSON table. `self[name]` is a column as an array.

    `kinds` gives each column's NumPy type, or `_TEXT`, or `_TOKEN`. Tokens are held as hashes and
    the file is read in pieces, so the full release's 2.5 GB take a few hundred megabytes. A column
    can be read a second time, as another kind, under a name such as "token as text".
    """

    def __init__(
        self,
        store: Store,
        path: str,
        kinds: Mapping[str, str],
        keep: Callable[[_Row], Any] | None = None,
    ) -> None:
        self.name, kinds = store.name(path), {"token": _TOKEN, **kinds}
        pieces = {name: [_column([], kind)] for name, kind in kinds.items()}
        rows = read_list(store, path, _RESTORE)
        if keep:
            rows = filter(keep, rows)
        try:
            while batch := list(itertools.islice(rows, _ROWS_AT_ONCE)):
                for name, kind in kinds.items():
                    key = name.partition(" as ")[0]
                    pieces[name].append(_column([row[key] for row in batch], kind))
        except KeyError as error:
            raise DataError(f"{self.name} has a row with no {error}. {_RESTORE}") from None
        except (TypeError, ValueError, AttributeError, OverflowError) as error:
            raise DataError(f"{self.name} has a row of a wrong form: {error}. {_RESTORE}") from None
        self._columns = {name: np.concatenate(pieces.pop(name)) for name in kinds}
        self._order = np.argsort(self["token"])
        self._sorted = self["token"][self._order]
        if (self._sorted[1:] == self._sorted[:-1]).any():
            raise DataError(f"{self.name} has two rows with one token. {_RESTORE}")

    def __getitem__(self, name: str) -> Array:
        return self._columns[name]

    def pointed_to(self, by: "_Columns", column: str, optional: bool = False) -> Array:
        """int32: for each row of `by`, the row here that `column` names, or -1 for an empty one."""
        tokens = by[column]
        positions = np.searchsorted(self._sorted, tokens)
        found = np.append(self._sorted, _NO_TOKEN)[positions] == tokens
        is_wrong = np.where(tokens == _NO_TOKEN, not optional, ~found)
        if lost := int(is_wrong.sum()):
            raise DataError(
                f"In {lost:,} rows of {by.name}, {column} names no row of {self.name}. The tables"
                f" must all be of one release. {_RESTORE}"
            )
        rows = np.append(self._order, -1)[positions]
        return np.where(tokens == _NO_TOKEN, -1, rows).astype(np.int32)

    def poses(self) -> Array:
        """float64 [N,4,4], from the columns translation and rotation."""
        shifts, turns = self["translation"], self["rotation"]
        if not (np.isfinite(shifts).all() and np.isfinite(turns).all() and turns.any(1).all()):
            raise DataError(f"{self.name} has a pose that is zero or not finite. {_RESTORE}")
        poses = np.tile(np.eye(4), (len(shifts), 1, 1))
        poses[:, :3, :3], poses[:, :3, 3] = rotations(turns), shifts
        return poses


def _column(values: list[Any], kind: str) -> Array:
    if kind == _TOKEN:  # a box has a list of attribute tokens, of which the first is used
        tokens = (next(iter(each), "") if type(each) is list else each for each in values)
        return np.fromiter(map(hash, tokens), np.int64, len(values))
    if kind == _TEXT:
        return np.array([text.encode() for text in values], "S")
    dtype = np.dtype(kind)
    return np.array(values, dtype.base).reshape(len(values), *dtype.shape)


def rotations(quaternions: Array) -> Array:
    """float64 [N,3,3], from w, x, y, z."""
    if not len(quaternions):
        return np.empty((0, 3, 3))
    return np.asarray(Rotation.from_quat(np.array(quaternions), scalar_first=True).as_matrix())


def index_tables(
    store: Store, paths: Mapping[str, str], by_scan: bool = False
) -> Iterator[tuple[str, Array]]:
    """Named arrays from the tables at `paths`. They include boxes if `BOX_TABLES` are there.

    For each key frame: `token`, `scene`, `scan` (a row of the next group), `ego` [3].
    For each LIDAR_TOP scan: `file`, `time` (s), `previous` (or -1), `pose` [4,4] (to global).
    For each box, in the global frame: `centre` [3], `size` [3] (w, l, h), `rotation` [4],
    `velocity` [3], `points` [2] (lidar, radar), `category` and `attribute` (or -1), which are rows
    of `categories` and `attributes`. Frame k has the boxes `boxes[starts[k]:starts[k + 1]]`.
    With `by_scan`, a key frame's `token` is that of its scan.
    """
    scenes = _Columns(store, paths["scene"], {"name": _TEXT})
    kinds = {"scene_token": _TOKEN, "timestamp": "i8", "token as text": _TEXT}
    frames = _Columns(store, paths["sample"], kinds)
    if not by_scan:
        yield "token", frames["token as text"]
    yield "scene", scenes["name"][scenes.pointed_to(frames, "scene_token")]
    yield from _scans(store, paths, frames, by_scan)
    if "sample_annotation" in paths:
        yield from _boxes(store, paths, frames)


def _scans(
    store: Store, paths: Mapping[str, str], frames: _Columns, by_scan: bool
) -> Iterator[tuple[str, Array]]:
    sensors = _Columns(store, paths["sensor"], {}, lambda row: row["channel"] == "LIDAR_TOP")
    mounts = _Columns(store, paths["calibrated_sensor"], _POSE, _among(sensors, "sensor_token"))
    links = ("sample_token", "ego_pose_token", "calibrated_sensor_token", "prev")
    kinds = dict.fromkeys(links, _TOKEN) | {"filename": _TEXT, "timestamp": "i8"}
    if by_scan:
        kinds["token as text"] = _TEXT
    of_lidar = _among(mounts, "calibrated_sensor_token")
    scans = _Columns(store, paths["sample_data"], kinds | {"is_key_frame": "?"}, of_lidar)
    egos = _Columns(store, paths["ego_pose"], _POSE, _among(scans, "token", "ego_pose_token"))

    keys = np.flatnonzero(scans["is_key_frame"])
    key_scan = np.full(len(frames["token"]), -1)
    key_scan[frames.pointed_to(scans, "sample_token")[keys]] = keys
    if lacking := int((key_scan < 0).sum()):
        raise DataError(
            f"{scans.name} has no key frame of LIDAR_TOP for {lacking:,} rows of {frames.name}."
            f" {_RESTORE}"
        )
    if by_scan:
        yield "token", scans["token as text"][key_scan]
    ego = egos.poses()[egos.pointed_to(scans, "ego_pose_token")]
    yield "scan", key_scan
    yield "ego", ego[key_scan, :3, 3]
    yield "file", scans["filename"]
    yield "time", 1e-6 * scans["timestamp"]
    yield "previous", scans.pointed_to(scans, "prev", optional=True)
    yield "pose", ego @ mounts.poses()[mounts.pointed_to(scans, "calibrated_sensor_token")]


def _among(table: _Columns, name: str, column: str = "token") -> Callable[[_Row], bool]:
    """A filter for the rows whose field `name` is one of the tokens in a column of `table`."""
    tokens = set(table[column].tolist())
    return lambda row: hash(row[name]) in tokens


def _boxes(store: Store, paths: Mapping[str, str], frames: _Columns) -> Iterator[tuple[str, Array]]:
    categories = _Columns(store, paths["category"], {"name": _TEXT})
    attributes = _Columns(store, paths["attribute"], {"name": _TEXT})
    objects = _Columns(store, paths["instance"], {"category_token": _TOKEN})
    links = ("sample_token", "instance_token", "attribute_tokens", "prev", "next")
    numbers = _POSE | {"size": "3f8", "num_lidar_pts": "i4", "num_radar_pts": "i4"}
    boxes = _Columns(store, paths["sample_annotation"], dict.fromkeys(links, _TOKEN) | numbers)

    yield "categories", categories["name"]
    yield "attributes", attributes["name"]
    yield "centre", boxes["translation"]
    yield "size", boxes["size"]
    yield "rotation", boxes["rotation"]
    yield "points", np.column_stack([boxes["num_lidar_pts"], boxes["num_radar_pts"]])
    kinds = categories.pointed_to(objects, "category_token")
    yield "category", kinds[objects.pointed_to(boxes, "instance_token")]
    yield "attribute", attributes.pointed_to(boxes, "attribute_tokens", optional=True)
    frame = frames.pointed_to(boxes, "sample_token")
    yield "boxes", np.argsort(frame, kind="stable").astype(np.int32)
    yield "starts", np.append(0, np.bincount(frame, minlength=len(frames["token"])).cumsum())
    times = 1e-6 * frames["timestamp"][frame]
    ends = (boxes.pointed_to(boxes, link, optional=True) for link in ("prev", "next"))
    yield "velocity", track_velocities(boxes["translation"], times, *ends)


def track_velocities(centres: Array, times: Array, previous: Array, following: Array) -> Array:
    """float64 [N,3]: each box's velocity from the previous box of its track to the following one.

    `previous` and `following` hold row numbers. Where one is -1, the box itself is used. `centres`
    are in the global frame. A velocity is NaN if the boxes are too many seconds apart.
    """
    rows = np.arange(len(times), dtype=np.int32)
    first, last = (np.where(end < 0, rows, end) for end in (previous, following))
    seconds = times[last] - times[first]
    longest = np.where((first != rows) & (last != rows), 2 * _LONGEST_GAP, _LONGEST_GAP)
    seconds[(seconds <= 0) | (seconds > longest)] = np.nan
    velocities: Array = centres[last]
    velocities -= centres[first]
    velocities /= seconds[:, None]
    return velocities
