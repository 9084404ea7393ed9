"""nuScenes' key frames, read from a cached index of its tables, and the joining of their sweeps."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from densefeed.compiled import kernel
from densefeed.errors import DataError, damaged
from densefeed.formats import nuscenes_tables as tables
from densefeed.formats.nuscenes import CLASS_OF_CATEGORY, GlobalBoxes
from densefeed.samples import Array, read_only
from densefeed.storage.derived import derive, map_array, save_arrays
from densefeed.storage.tree import Tree

_NEAR = np.float32(1)  # A point within this many metres along x and y is on the car itself.


class _Arrays(dict[str, Array]):
    """The index's arrays, each memory-mapped on first use. Only the folder is pickled."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def __missing__(self, name: str) -> Array:
        return self.setdefault(name, map_array(self._folder, name))

    def __reduce__(self) -> tuple[Any, ...]:
        return _Arrays, (self._folder,)


class Frames:
    """Looks key frames up by token. All processes map the same index, and share its memory."""

    def __init__(self, tree: Tree, version: str, labelled: bool, cache: Path) -> None:
        store = tree.store
        paths = {}
        for name in (*tables.SCAN_TABLES, *tables.BOX_TABLES) if labelled else tables.SCAN_TABLES:
            path = f"{version}/{name}.json"
            if not (found := tree.find(path)):
                raise DataError(f"{store.name(path)} is missing. Unpack the metadata again.")
            paths[name] = found
        self.version, self.labels_path = version, paths.get("sample_annotation", "")
        self._labels_name = store.name(self.labels_path)
        stamps = [(store.name(path), store.stamp(path)) for path in paths.values()]
        build = functools.partial(save_arrays, arrays=tables.index_tables(store, paths))
        self._index = _Arrays(derive(cache, "nuscenes", (tables.FORMAT_VERSION, stamps), build))

    @functools.cached_property
    def _rows(self) -> dict[str, int]:
        return {token.decode(): row for row, token in enumerate(self._index["token"].tolist())}

    @functools.cached_property
    def _names(self) -> tuple[list[str], list[str]]:
        categories, attributes = (
            [name.decode() for name in self._index[key]] for key in ("categories", "attributes")
        )
        return [CLASS_OF_CATEGORY.get(name, "") for name in categories], [*attributes, ""]

    def scenes(self) -> dict[str, str]:
        """Each frame's scene, in the table's order."""
        return dict(zip(self._rows, map(bytes.decode, self._index["scene"].tolist()), strict=True))

    def files(self, token: str, most: int) -> list[str]:
        """The paths of the key frame's scan and the earlier sweeps, newest first."""
        return [path.decode() for path in self._index["file"][self._scans(token, most)].tolist()]

    def motion(self, token: str, most: int) -> tuple[Array, Array]:
        """The scans' poses, [S,4,4] from the sensor to the global frame, and lags in seconds."""
        scans = self._scans(token, most)
        times = self._index["time"][scans]
        return self._index["pose"][scans], times[0] - times

    def ego(self, token: str) -> Array:
        """[3]: where the car is, in the global frame."""
        return np.array(self._index["ego"][self._rows[token]])

    def labels(self, token: str) -> GlobalBoxes:
        index, row = self._index, self._rows[token]
        names, attributes = self._names
        rows = index["boxes"][index["starts"][row] : index["starts"][row + 1]]
        labels = GlobalBoxes(
            [names[number] for number in index["category"][rows].tolist()],
            index["centre"][rows],
            index["size"][rows],
            index["rotation"][rows],
            index["velocity"][rows],
            [attributes[number] for number in index["attribute"][rows].tolist()],
            points=index["points"][rows],
        )
        if fault := labels.fault():
            raise damaged(self._labels_name, fault)
        return labels

    def _scans(self, token: str, most: int) -> list[int]:
        scans, previous = [self._index["scan"].item(self._rows[token])], self._index["previous"]
        while len(scans) < most and (scan := previous.item(scans[-1])) >= 0:
            scans.append(scan)
        return scans


def accumulate(scans: Sequence[Array], motions: Array, lags: Array) -> tuple[Array, int]:
    """Return the joined cloud, and the number of its points that came from the first scan.

    The cloud is float32 [N,5]: x, y, z, intensity and time lag. Each scan is float32 [M,5], and has
    a [4,4] motion into the cloud's frame and a lag in seconds.
    """
    cloud, ends = np.empty((sum(map(len, scans)), 5), np.float32), [0]
    for scan, motion, lag in zip(scans, motions, lags.tolist(), strict=True):
        ends.append(_append(scan, motion, lag, cloud, ends[-1]))
    return read_only(cloud[: ends[-1]]), ends[1]


@kernel
def _append(scan: Array, motion: Array, lag: float, cloud: Array, start: int) -> int:
    (a, b, c, d), (e, f, g, h), (i, j, k, m) = motion[0], motion[1], motion[2]
    source, target, at = scan.reshape(-1), cloud.reshape(-1), np.uint64(5 * start)
    one, two, three, four = np.uint64(1), np.uint64(2), np.uint64(3), np.uint64(4)
    for n in range(len(scan)):
        x, y, z = source[5 * n], source[5 * n + 1], source[5 * n + 2]
        target[at] = a * x + b * y + c * z + d
        target[at + one] = e * x + f * y + g * z + h
        target[at + two] = i * x + j * y + k * z + m
        target[at + three], target[at + four] = source[5 * n + 3], lag
        # A near point is overwritten by the next: a branch would be mispredicted too often.
        at += np.uint64(5 - 5 * ((abs(x) < _NEAR) & (abs(y) < _NEAR)))
    return np.int64(at) // 5  # type: ignore[return-value]
