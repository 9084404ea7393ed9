"""nuScenes' key frames, read from a cached index of its tables."""

import functools
from pathlib import Path
from typing import Any

import numpy as np

from densefeed.errors import DataError, damaged
from densefeed.formats import nuscenes_tables as tables
from densefeed.formats.nuscenes import CLASS_OF_CATEGORY, GlobalBoxes
from densefeed.samples import Array
from densefeed.storage.derived import derive, map_array, save_arrays
from densefeed.storage.tree import Tree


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

    def __init__(
        self, tree: Tree, version: str, boxes: bool, cache: Path, by_scan: bool = False
    ) -> None:
        """With `by_scan`, a key frame is known by the token of its scan."""
        store = tree.store
        needed = (*tables.SCAN_TABLES, *tables.BOX_TABLES) if boxes else tables.SCAN_TABLES
        paths = {}
        for name in needed:
            path = f"{version}/{name}.json"
            if not (found := tree.find(path)):
                raise DataError(f"{store.name(path)} is missing. Unpack the metadata again.")
            paths[name] = found
        self.version, self.labels_path = version, paths.get("sample_annotation", "")
        self._labels_name = store.name(self.labels_path)
        stamps = [(store.name(path), store.stamp(path)) for path in paths.values()]
        build = functools.partial(save_arrays, arrays=tables.index_tables(store, paths, by_scan))
        name = "nuscenes-lidarseg" if by_scan else "nuscenes"
        self._index = _Arrays(derive(cache, name, (tables.FORMAT_VERSION, stamps), build))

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
