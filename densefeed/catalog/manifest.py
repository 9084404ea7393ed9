"""A table that lists a dataset's samples, in place of its reader; see docs/segmentation.md.

Its cells are separated by commas, semicolons, tabs or `|`. A title above the header, empty rows and
`#` comments are skipped. A URL in it must lie below the root.
"""

import os
import posixpath
import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path

from densefeed.catalog.splits import split_named
from densefeed.errors import ConfigError, DataError, counted, warn
from densefeed.formats.table import column_key, decode_table
from densefeed.loading.files import Roles
from densefeed.samples import Record
from densefeed.storage.folder import is_file, read_file
from densefeed.storage.locations import store_at
from densefeed.storage.store import Store
from densefeed.storage.text import clean_name
from densefeed.storage.urls import split_url

OTHER_LAYOUT = (
    "For files in another layout, list them in a table and give it to a folder dataset as"
    " dataset.manifest."
)

_OWN_COLUMNS = ("id", "split", "scene")
_OTHER_NAMES = {"mask": "label", "label": "labels", "points": "scan"}
_WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")


@dataclass(frozen=True)
class Manifest:
    """The table at `location`. A relative path may start at `store` or the working folder."""

    location: str | Path
    store: Store
    roles: Roles
    cache: Path

    def labelled_records(self) -> list[Record]:
        name, rows = self._rows(warn_of_unread=True)
        records = {line: self._record(f"{name} line {line}", row) for line, row in rows.items()}
        unlabelled = [n for n, r in records.items() if r.split == "test" and not rows[n]["split"]]
        records = {line: record for line, record in records.items() if record.split != "test"}
        if unlabelled and records:
            warn(
                f"{name} has {counted(len(unlabelled), 'row')} with no labels, such as line"
                f" {unlabelled[0]}. These are test data: if that is meant, give them the split"
                " test."
            )
        _require_distinct(name, records, rows)
        splits = {record.split for record in records.values()}
        if "val" not in splits:  # nothing is held out, so the seeded split applies
            return [record._replace(split="") for record in records.values()]
        if splits >= {"train", ""}:
            line = next(line for line, record in records.items() if not record.split)
            raise DataError(f"{name} line {line} has no split. Give it train, val or test.")
        return [record._replace(split=record.split or "train") for record in records.values()]

    def test_records(self) -> list[Record]:
        name, rows = self._rows(warn_of_unread=False)
        records = {line: self._record(f"{name} line {line}", row) for line, row in rows.items()}
        records = {line: record for line, record in records.items() if record.split == "test"}
        _require_distinct(name, records, rows)
        return list(records.values())

    def advice(self, test: bool) -> str:
        """Explain why the table gives no labelled samples, or with `test`, no test samples."""
        if test:
            return f"{self.location} has no row with the split test. Add some, or change mode."
        return (
            f"{self.location} has no labelled row. Fill the column"
            f" {' and '.join(self._roles('labelled'))}, or use mode=test."
        )

    def _roles(self, needed: str) -> list[str]:
        return [name for name, role in self.roles.items() if role.needed == needed]

    def _read(self) -> tuple[bytes, str]:
        local, inside = Path(self.location).expanduser().absolute(), Path(self.location).as_posix()
        absolute = split_url(str(self.location)) or Path(inside).expanduser().is_absolute()
        if absolute or not self.store.stamp(inside):
            folder, name = os.path.split(self.location)
            if (store := store_at(folder, self.cache)).stamp(name) and not store.is_folder(name):
                return store.read(name), store.name(name)
            raise ConfigError(
                f"dataset.manifest is {self.location}, which is not a file, in {self.store.root} or"
                " from the working folder. Give the table's path."
            )
        data, name = self.store.read(inside), self.store.name(inside)
        if is_file(local) and read_file(local) != data:
            raise ConfigError(
                f"dataset.manifest is {self.location}, and both {name} and {local} are there. Give"
                " the whole path of the one to read."
            )
        return data, name

    def _rows(self, warn_of_unread: bool) -> tuple[str, dict[int, dict[str, str]]]:
        """The table's name, and its rows by line number. Absent columns are filled with ""."""
        data, name = self._read()
        needed = self._roles("all")
        if name.lower().endswith(_WORKBOOKS):
            raise DataError(f"{name} is a workbook. Save its sheet as CSV UTF-8, and give that.")
        columns = [*self.roles, *_OWN_COLUMNS]
        known = {other: role for other, role in _OTHER_NAMES.items() if role in self.roles}
        known |= {column_key(column): column for column in columns}

        def columns_of(titles: list[str]) -> list[str | None]:
            return [known.get(column_key(title)) for title in titles]

        wanted = f"with our names for columns, such as {','.join(needed + self._roles('labelled'))}"
        header, rows = decode_table(data, name, lambda row: {*needed} <= {*columns_of(row)}, wanted)
        found = columns_of(header)
        if twice := [column for column in found if column and found.count(column) > 1]:
            raise DataError(f"{name} has two columns for {twice[0]}. Keep one.")
        unread = {number: title for number, title in enumerate(header) if not found[number]}
        for number, title in unread.items():
            if "split" not in found and _holds_splits(title, [row[number] for _, row in rows]):
                raise DataError(
                    f"{name} has the column {title}, which looks like a split but is not read. Name"
                    " it split and fill it with train, val or test, or remove it."
                )
        if warn_of_unread and (titles := ", ".join(filter(None, unread.values()))):
            warn(
                f"{name} has columns that are not read: {titles}. With these settings,"
                f" the columns are {', '.join(columns)}."
            )
        empty = dict.fromkeys(columns, "")
        return name, {
            line: empty | {column: cell for column, cell in zip(found, row, strict=True) if column}
            for line, row in rows
        }

    def _record(self, where: str, row: dict[str, str]) -> Record:
        split = split_named(row["split"]) if row["split"] else ""
        if split is None:
            raise DataError(f"{where} has the split {row['split']!r}. Give train, val or test.")
        labels = self._roles("labelled")
        has_labels = any(row[role] for role in labels)
        if not split and labels and not has_labels:
            split = "test"
        needed = self._roles("all")
        if split != "test":
            needed += labels
        if lacking := [role for role in needed if not row[role]]:
            raise DataError(
                f"{where} has no {lacking[0]}. Give that file's path in the column {lacking[0]}."
            )
        roles = needed if split == "test" and not has_labels else self.roles
        files = {role: self._path(where, row[role]) for role in roles if row[role]}
        sample_id = _posix(row["id"])
        if not sample_id:
            parts = posixpath.splitext(files[needed[0]])[0].split("/")
            sample_id = "/".join(part for part in parts if part not in ("", ".."))
        elif {"", ".", ".."} & set(sample_id.split("/")):  # the id names a file of predictions
            raise DataError(f"{where} has the id {sample_id!r}. Give one that can name a file.")
        return Record(sample_id, files, split, clean_name(row["scene"]))

    def _path(self, where: str, cell: str) -> str:
        path = posixpath.normpath(_posix(cell))
        if path.startswith("~/"):
            path = os.path.expanduser(path)
        path = path.removeprefix(posixpath.join(posixpath.normpath(_posix(self.store.root)), ""))
        if url := split_url(path):
            raise DataError(
                f"{where} has a file in {url[0]} that is not below {self.store.root}. Set"
                " dataset.root to a folder there that holds all the table's files."
            )
        if os.name != "nt" and re.match("[A-Za-z]:/", path):
            raise DataError(
                f"{where} has {cell}, which is on a Windows drive. Give the paths relative to"
                f" {self.store.root}."
            )
        return path


def _holds_splits(title: str, cells: list[str]) -> bool:
    """Whether a column says which rows are held out, by the splits' names or by a flag."""
    if len(set(cells)) < 2:
        return False
    named = all(split_named(cell) for cell in cells if cell)
    flags = {cell.lower() for cell in cells} <= {"", "0", "1", "true", "false", "yes", "no"}
    return named or (flags and bool(split_named(column_key(title).removeprefix("is"))))


def _posix(text: str) -> str:
    return unicodedata.normalize("NFC", re.sub(r"\\+", "/", text))


def _require_distinct(
    name: str, records: dict[int, Record], rows: dict[int, dict[str, str]]
) -> None:
    """Refuse two rows that derive the same id from their files. `Index` checks explicit ids."""
    first: dict[str, int] = {}
    for line, record in records.items():
        earlier = first.setdefault(record.id, line)
        if records[earlier].files != record.files and not rows[line]["id"]:
            raise DataError(
                f"{name} lines {earlier} and {line} both begin with the file {record.id}, which"
                " gives both samples the same id. Remove one, or tell them apart with a column id."
            )
