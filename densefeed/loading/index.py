"""A dataset's records, packed flat so that they take little memory and forked workers share it."""

import copy
import hashlib
from array import array
from collections.abc import Iterable, Iterator

import numpy as np

from densefeed.errors import ConfigError, DataError
from densefeed.loading.tree import Tree
from densefeed.samples import Array, Record

_SPLITS = ("", "train", "val", "test")


class Index:
    """A sequence of records. It notes those whose files are missing, for its user to report."""

    def __init__(self, tree: Tree, records: Iterable[Record]) -> None:
        self.root = str(tree.root)
        self._text = bytearray()
        self._ends = array("q", [0])
        self._missing: dict[int, str] = {}
        splits, id_hashes = array("b"), array("q")
        for row, record in enumerate(records):
            fields = [record.id, record.scene]
            for role, path in record.files.items():
                found = tree.find(path)
                if found is None:
                    self._missing.setdefault(row, role)
                fields += (role, found or path)
            self._text += "\0".join(fields).encode(errors="surrogateescape")
            self._ends.append(len(self._text))
            if record.split not in _SPLITS:
                raise ConfigError(
                    f"Record {record.id} has the split {record.split!r}. Give one of {_SPLITS}."
                )
            splits.append(_SPLITS.index(record.split))
            id_hashes.append(hash(record.id))
        self._splits = np.array(splits)
        self._rows: Array = np.arange(len(splits))
        self._refuse_repeats(np.array(id_hashes))

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, position: int) -> Record:
        row = self._rows[position]
        sample_id, scene, *files = self._fields(row)
        roles = dict(zip(files[::2], files[1::2], strict=True))
        return Record(sample_id, roles, _SPLITS[self._splits[row]], scene, self.root)

    def __iter__(self) -> Iterator[Record]:
        return map(self.__getitem__, range(len(self)))

    def ids(self) -> Iterator[str]:
        return (self._fields(row)[0] for row in self._rows)

    def scenes(self) -> Iterator[str]:
        """Each record's scene, or its id where it has none."""
        return (fields[1] or fields[0] for fields in map(self._fields, self._rows))

    def in_split(self, split: str) -> Array:
        """bool [N]: the records that the dataset itself puts in `split`."""
        return np.asarray(self._splits[self._rows] == _SPLITS.index(split))

    def select(self, positions: Array) -> "Index":
        """The records at integer `positions`, or where a bool mask is true."""
        selection = copy.copy(self)
        selection._rows = self._rows[positions]
        return selection

    def missing(self) -> list[tuple[Record, str]]:
        """Each record that lacks a file, with that file's role."""
        positions = np.flatnonzero(np.isin(self._rows, list(self._missing)))
        return [(self[int(i)], self._missing[self._rows[i]]) for i in positions]

    def digest(self) -> str:
        """Identifies the samples and their order, wherever the dataset's folder is."""
        digest = hashlib.blake2b(digest_size=8)
        for row in self._rows.tolist():
            digest.update(self._text[self._ends[row] : self._ends[row + 1]].lower())
        return digest.hexdigest()

    def _fields(self, row: int) -> list[str]:
        text = self._text[self._ends[row] : self._ends[row + 1]]
        return text.decode(errors="surrogateescape").split("\0")

    def _refuse_repeats(self, id_hashes: Array) -> None:
        order = np.argsort(id_hashes, kind="stable")
        for i in np.flatnonzero(np.diff(id_hashes[order]) == 0):
            first, second = self[order[i]], self[order[i + 1]]
            if first.id == second.id:
                places = [
                    next(iter(record.files.values())) + (record.split and f" ({record.split})")
                    for record in (first, second)
                ]
                raise DataError(
                    f"Sample {first.id} occurs twice under {self.root}: as {places[0]} and as"
                    f" {places[1]}. Remove one of the files, or one of the lines that list it."
                )
