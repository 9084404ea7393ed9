"""An archive's table of contents: scanned once, kept in the cache folder, and then mapped.

Its folder holds `keys.npy` (sorted bytes [N]: a member's folder, the byte 1, and its name) and
`members.npy` (int64 [N,5]: the fields of a `Member`).
"""

from pathlib import Path

import numpy as np

from densefeed.errors import DataError
from densefeed.storage.archive_scan import FOLDER, Member, scan
from densefeed.storage.derived import derive
from densefeed.storage.store import Stamp, Store

FORMAT_VERSION = 1


class Table:
    def __init__(self, host: Store, path: str, stamp: Stamp, cache: Path) -> None:
        def build(folder: Path) -> None:
            rows = sorted((_sorting(k), m) for k, m in scan(host, path, stamp.size).items())
            np.save(folder / "keys.npy", np.array([key for key, _ in rows], np.bytes_))
            np.save(folder / "members.npy", np.array([member for _, member in rows], np.int64))

        folder = derive(cache, "archive", (FORMAT_VERSION, host.resolve(path), stamp), build)
        try:
            self._keys, self._members = (
                np.asarray(np.load(folder / name, "r", allow_pickle=False))
                for name in ("keys.npy", "members.npy")
            )
        except (OSError, ValueError, EOFError):
            raise DataError(
                f"{folder} is damaged. Delete it, and it will be built again."
            ) from None

    def find(self, key: str) -> Member | None:
        row = self._row(wanted := _sorting(key))
        found = row < len(self._keys) and self._keys[row] == wanted
        return Member(*self._members[row].tolist()) if found else None

    def listing(self, folder: str) -> tuple[list[str], list[str]]:
        """The names of its files and of its folders."""
        start = _encoded(folder)
        rows = slice(self._row(start + b"\1\1"), self._row(start + b"\2"))
        keys, is_folder = self._keys[rows], self._members[rows, 3] == FOLDER
        files, folders = (
            [key[len(start) + 1 :].decode(errors="surrogateescape") for key in part.tolist()]
            for part in (keys[~is_folder], keys[is_folder])
        )
        return files, folders

    def _row(self, key: bytes) -> int:
        width = self._keys.itemsize  # for a longer key, NumPy would copy the whole table
        return int(self._keys.searchsorted(key[:width], "right" if len(key) > width else "left"))


def _sorting(key: str) -> bytes:
    """A form of the path in which a folder's entries are neighbours."""
    folder, _, name = key.rpartition("/")
    return _encoded(f"{folder}\1{name}")


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
