"""Presents indexable datasets as a store of files, with a manifest that lists them."""

import csv
import functools
import hashlib
import io
import math
import os
import posixpath
import threading
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from PIL.Image import Image

from densefeed.datamodules.item_files import ItemFile, encode
from densefeed.errors import ConfigError, DataError
from densefeed.storage.folder import is_file
from densefeed.storage.store import Stamp, Store, absent_file

MANIFEST = "from_datasets.csv"

# To detect random transforms early, this many items of each split are read twice at the start.
_READ_TWICE = 4
_LONGEST_SIZE = 4  # a value with at most this many numbers is a size or a window, and not a label
# A dataset need not be thread-safe. A forked worker must not inherit another thread's lock.
_locks: dict[int, threading.Lock] = {}
_latest = threading.local()  # each thread's last item, whose roles are read one after another


@dataclass
class _Survey:
    """What the first read of all items found. A stamp holds only a file's size."""

    manifest: bytes = b""
    stamps: dict[str, Stamp] = field(default_factory=dict)
    names: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    origins: dict[str, str] = field(default_factory=dict)

    def add(self, path: str, file: ItemFile) -> None:
        self.stamps[path] = Stamp(len(file.data), 0, 0)
        if file.origin:
            self.origins[path] = file.origin
        while path:
            path, name = posixpath.split(path)
            self.names[path].add(name)


@dataclass(eq=False, repr=False)
class ItemStore(Store):
    """A store whose files are the values of a dataset's items.

    The image of item 12 of `train` is a file such as `train/image/000012.5d41402a.ppm`.
    Every item is read once on first use, and each later read must match its checksum. The checksum
    is in the name, so that a resume and the ranks notice items that have changed places.

    Attributes:
        datasets: Each split's dataset.
        roles: The roles in the order of a tuple's values, each with whether "all" items have it,
            the "labelled" ones, or only "some".
        columns: The key or position of each role that an item holds under another name.
        classes: The names that the numbers of boxes' classes stand for.
    """

    datasets: Mapping[str, Any]
    roles: Mapping[str, str]
    columns: Mapping[str, str | int] = field(default_factory=dict)
    classes: Sequence[str] = ()

    forkable = True

    def __repr__(self) -> str:
        given = (f"{split}={len(items):,} items" for split, items in self.datasets.items())
        return f"from_datasets({', '.join(given)})"

    @functools.cached_property
    def root(self) -> str:  # type: ignore[override]
        """A name that depends on the contents, since the caches and the overlap check use names."""
        digest = hashlib.blake2b(self._survey.manifest, digest_size=6)
        return f"from_datasets-{digest.hexdigest()}"

    def names(self, folder: str, /) -> Iterable[str]:
        return self._survey.names.get(folder, ())

    def folders(self, folder: str, /) -> Iterable[str]:
        return [name for name in self.names(folder) if self.is_folder(posixpath.join(folder, name))]

    def is_folder(self, path: str, /) -> bool:
        return path in self._survey.names

    def stamp(self, path: str, /) -> Stamp | None:
        return self._survey.stamps.get(path)

    def at(self, folder: str) -> Store:
        raise DataError(f"{self.root} holds a dataset's items, and has no folder {folder}.")

    def local_paths(self, path: str, /) -> list[str]:
        return [self._survey.origins[path]] if path in self._survey.origins else []

    def read(self, path: str, /, start: int = 0, count: int | None = None) -> bytes:
        if path not in self._survey.stamps:
            raise absent_file(self.name(path))
        data = self._survey.manifest if path == MANIFEST else self._read_item(path)
        return data[start : None if count is None else start + count]

    def _read_item(self, path: str) -> bytes:
        split, role, name = path.split("/")
        number = int(name.partition(".")[0])
        if getattr(_latest, "key", None) != (self.root, split, number):
            files = self._encoded(split, number)[0]
            _latest.key = (self.root, split, number)
            _latest.data = {_path(split, each, number, f): f.data for each, f in files.items()}
        if path not in _latest.data:
            _latest.key = None
            raise _changed(split, number, role)
        return bytes(_latest.data[path])

    @functools.cached_property
    def _survey(self) -> _Survey:
        survey, rows = _Survey(), []
        for split, items in self.datasets.items():
            prefix = f"{split}/" if "val" in self.datasets and split != "test" else ""
            for number in range(len(items)):
                files, texts = self._encoded(split, number)
                again = self._encoded(split, number)[0] if number < _READ_TWICE else files
                row = {"id": f"{prefix}{number:06}", "split": split} | texts
                for role, file in files.items():
                    if again.get(role) != file:
                        raise _changed(split, number, role)
                    row[role] = _path(split, role, number, file)
                    survey.add(row[role], file)
                rows.append(row)
        needed = [role for role, need in self.roles.items() if need == "all"]
        titles = sorted({"id", *needed, *(title for row in rows for title in row)})
        table = csv.DictWriter(text := io.StringIO(), titles)
        table.writeheader()
        table.writerows(rows)
        survey.manifest = text.getvalue().encode()
        survey.add(MANIFEST, ItemFile(".csv", survey.manifest))
        return survey

    def _encoded(self, split: str, number: int) -> tuple[dict[str, ItemFile], dict[str, str]]:
        """An item's files by role, and its id and scene if it has them."""
        where = f"{split}[{number}]"
        with _locks.setdefault(os.getpid(), threading.Lock()):
            values = self._by_role(self.datasets[split][number], where, labelled=split != "test")
            texts = {name: str(values.pop(name)) for name in values.keys() & {"id", "scene"}}
            files = {
                role: encode(role, value, f"The {role} of {where}", self.classes)
                for role, value in values.items()
            }
        if "valid" in files:
            files["invalid"] = files.pop("valid")
        return files, texts

    def _by_role(self, item: Any, where: str, labelled: bool) -> dict[str, Any]:
        columns: dict[str, str | int]
        if isinstance(item, Mapping):
            columns = {name: name for name in (*self.roles, "scene")} | dict(self.columns)
        else:
            item = _as_dict(item)
            if len(item) > len(self.roles) and not self.columns:
                raise ConfigError(
                    f"{where} has {len(item)} values, but the roles are {', '.join(self.roles)}."
                    " Give each role's position in columns."
                )
            columns = {role: position for position, role in enumerate(self.roles)}
            if self.columns:  # a further value is then not taken for an optional role
                columns = {role: n for role, n in columns.items() if self.roles[role] != "some"}
                taken = self.columns.values()
                columns = {role: n for role, n in columns.items() if n not in taken}
                columns |= self.columns
        for role, column in columns.items():
            if column in item:
                continue
            need = self.roles.get(role)
            if need == "all" or (labelled and (need == "labelled" or role in self.columns)):
                raise ConfigError(
                    f"{where} has no {role}: it has {list(item)}, and not {column!r}. Say where it"
                    f" is, as in columns={{{role!r}: {list(item)[-1]!r}}}."
                )
            if need == "labelled" and (strays := self._stray_keys(item, columns.values())):
                raise ConfigError(
                    f"{where} has no {role}, but has {strays[0]!r}, which is not read. If that is"
                    f" its {role}, rename it to {column!r}, or name it for all splits in columns."
                    f" If the test set has no {role}, give its items {column!r}: None."
                )
        return {r: item[column] for r, column in columns.items() if item.get(column) is not None}

    def _stray_keys(self, item: Mapping[Any, Any], used: Collection[Any]) -> list[Any]:
        """A test item's unused keys that may hold a label, and that labelled items do not have."""
        inputs = [item[key] for key in used if isinstance(item.get(key), str | os.PathLike)]
        unused = [key for key in item if key not in used and _may_be_label(item[key], inputs)]
        return [key for key in unused if key not in self._labelled_keys]

    @functools.cached_property
    def _labelled_keys(self) -> set[Any]:
        firsts = (items[0] for split, items in self.datasets.items() if split != "test")
        return {key for item in firsts for key in _as_dict(item)}


def _as_dict(item: Any) -> Mapping[Any, Any]:
    """An item's values by their keys, or by their positions."""
    if isinstance(item, Mapping):
        return item
    return dict(enumerate(item if isinstance(item, tuple | list) else [item]))


def _may_be_label(value: Any, input_paths: Sequence[Any]) -> bool:
    """Whether a value is data, and not a name or a size. Only items of paths have label paths."""
    if isinstance(value, str | os.PathLike):
        return bool(input_paths) and value not in input_paths and is_file(value)
    if isinstance(value, list) and value and isinstance(value[0], list | tuple):
        return True
    count = len(value) if isinstance(value, list) else math.prod(getattr(value, "shape", ()))
    return isinstance(value, Image) or count > _LONGEST_SIZE


def _path(split: str, role: str, number: int, file: ItemFile) -> str:
    return f"{split}/{role}/{number:06}.{zlib.crc32(file.data):08x}{file.suffix}"


def _changed(split: str, number: int, role: str) -> DataError:
    return DataError(
        f"{split}[{number}] gave another {role} on a second read, so runs would not repeat. Remove"
        " the dataset's random transforms, and give them as aug. If you changed the data, call"
        " from_datasets again."
    )
