"""A dataset's records, packed into flat arrays that are small and that forked workers share."""

import copy
import hashlib
import os
import re
from array import array
from collections.abc import Iterable, Iterator

import numpy as np

from densefeed.errors import ConfigError, DataError
from densefeed.samples import Array, Record
from densefeed.storage.tree import Tree

_SPLITS = ("", "train", "val", "test")
_OR_EXCLUDE = ", or leave the sample out with dataset.exclude."
# A prediction is saved under its sample's id, so an id must stay inside the folder it is joined to.
_UNSAFE_ID = re.compile(r"^/|^[A-Za-z]:[/\\]|(?:^|[/\\])\.\.(?:[/\\]|\Z)")


class Index:
    """A sequence of records. It notes missing and ambiguous files, which the catalog reports."""

    def __init__(self, tree: Tree, records: Iterable[Record]) -> None:
        self.store, self.root = tree.store, tree.store.root
        self._text = bytearray()
        self._ends = array("q", [0])
        self._missing: dict[int, str] = {}
        self.ambiguous: dict[str, tuple[str, str, str]] = {}  # by id: a path, a cause and a fix
        splits, id_hashes = array("b"), array("q")
        for row, record in enumerate(records):
            fields = [record.id, record.scene]
            if _UNSAFE_ID.search(record.id) or "\0" in "".join([*fields, *record.files.values()]):
                raise DataError(
                    f"{self.root} lists the sample {record.id!r}, which cannot name a file inside a"
                    " folder. Correct the list or annotation file that names it. For files outside"
                    " the dataset's folder, give their paths in a table as dataset.manifest."
                )
            for role, path in record.files.items():
                found = tree.find(path)
                if found is None:
                    self._missing.setdefault(row, role)
                if path in tree.rivals:
                    cause = f"has {tree.rivals[path]} beside it, and either could be meant"
                    where = str(tree.root / (found or path))
                    self.ambiguous[record.id] = where, cause, f"Keep one{_OR_EXCLUDE}"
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
        self._settle_repeats(np.array(id_hashes))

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
        """A hash of the records and their order. It does not depend on the dataset's location."""
        digest = hashlib.blake2b(digest_size=8)
        for row in self._rows.tolist():
            digest.update(self._text[self._ends[row] : self._ends[row + 1]].lower())
        return digest.hexdigest()

    def _fields(self, row: int) -> list[str]:
        text = self._text[self._ends[row] : self._ends[row + 1]]
        return text.decode(errors="surrogateescape").split("\0")

    def _settle_repeats(self, id_hashes: Array) -> None:
        """Drop exact duplicates, and note different records with the same id as ambiguous."""
        order = np.argsort(id_hashes, kind="stable")
        ties = np.flatnonzero(np.diff(id_hashes[order]) == 0)
        seen: dict[str, list[Record]] = {}
        repeats = []
        for row in np.union1d(order[ties], order[ties + 1]):
            record = self[row]
            earlier = seen.setdefault(record.id, [])
            if record in earlier:
                repeats.append(row)
                continue
            earlier.append(record)
            if (first := earlier[0]) is not record:
                path, other = (each.path(next(iter(each.files))) for each in (first, record))
                if first.split != record.split:
                    cause = f"occurs twice, in the lists for {first.split} and for {record.split}"
                    fix = "Keep its id in one list (mode=train_noval trains on both)"
                else:
                    cause, fix = f"occurs twice: {other} has the same id", "Remove one of them"
                self.ambiguous[record.id] = path, cause, fix + _OR_EXCLUDE
        if repeats:
            self._rows = np.delete(self._rows, repeats)


def file_stamps(index: Index) -> str:
    """A digest that changes whenever a file of `index` does. Cache keys include it."""
    digest = hashlib.blake2b(digest_size=16)
    for record in index:
        for path in record.files.values():
            size, modified, changed = index.store.stamp(path) or (0, 0, 0)
            name = index.store.name(path)
            digest.update(os.fsencode(f"{name}\0{size}\0{modified}\0{changed}\0"))
    return digest.hexdigest()
