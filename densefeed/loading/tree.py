"""A dataset's folder, seen without the clutter that copying and unpacking add."""

import bisect
import fnmatch
import itertools
import os
import posixpath
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from densefeed.errors import DataError
from densefeed.formats.files import read_lines

_CLUTTER = {"Thumbs.db", "desktop.ini", "__MACOSX", "@eaDir"}
_SEARCH_DEPTH, _SEARCH_FOLDERS = 3, 500


class _Listing(NamedTuple):
    """A sorted list, since a set or a dict of 600,000 names would take as much as the names do."""

    folder: str  # as it is spelt on disk
    names: list[str]
    respelt: dict[str, str]  # the names on disk that are not clean, by their clean spelling

    def find(self, name: str) -> str | None:
        place = bisect.bisect_left(self.names, name)
        found = place < len(self.names) and self.names[place] == name
        return self.respelt.get(name, name) if found else None


class Tree:
    """Lists each folder once. Paths are relative to `root`, with forward slashes.

    Names are matched in a clean spelling: composed Unicode, and the extension in lower case.
    """

    def __init__(self, root: str | Path) -> None:
        self.root = Path(root)
        self._listings: dict[str, _Listing] = {}
        self.rivals: dict[str, str] = {}  # by a path from `by_stem`, another with its stem

    def folders(self, folder: str = "") -> list[str]:
        """The sorted names of the folders in `folder`; none if it is absent."""
        return sorted(_composed(entry.name) for entry in self._entries(folder) if _is_folder(entry))

    def match(self, folder: str, pattern: str) -> Iterator[re.Match[str]]:
        """The files in `folder` whose whole name matches a regular expression, sorted."""
        matches = map(re.compile(pattern, re.DOTALL).fullmatch, self._listing(folder).names)
        return (match for match in matches if match)

    def by_stem(self, folder: str, suffixes: str) -> dict[str, str]:
        """The path of each file whose extension matches a regular expression, by its stem."""
        paths: dict[str, str] = {}
        for match in self.match(folder, f"(.+){suffixes}"):
            path = posixpath.join(folder, match[0])
            if paths.setdefault(match[1], path) != path:
                self.rivals[paths[match[1]]] = path
        return paths

    def walk(self, folder: str, _above: tuple[Path, ...] = ()) -> Iterator[str]:
        """`folder` and every folder below it, through symlinks but never round a loop."""
        real = Path(os.path.realpath(self.root / self._on_disk(folder)))
        if real not in _above:
            yield folder
            for name in self.folders(folder):
                yield from self.walk(posixpath.join(folder, name), (*_above, real))

    def find(self, path: str) -> str | None:
        """`path` as it is spelt on disk, or None if it is absent."""
        folder, slash, name = path.rpartition("/")
        listing = self._listing(folder)
        actual = listing.find(name) or listing.find(_clean(name))
        return actual and listing.folder + slash + actual

    def lines(self, path: str) -> list[tuple[int, str]]:
        """The numbered lines of a text file, less the blank ones."""
        return read_lines(self.root / (self.find(path) or path))

    def holds(self, marker: str) -> bool:
        """Whether a path exists. Its last part may have wildcards, and a folder may be `*`."""
        above, any_folder, below = marker.partition("/*/")
        if any_folder:
            return any(self.holds(f"{above}/{name}/{below}") for name in self.folders(above))
        folder, _, pattern = marker.rpartition("/")
        return any(fnmatch.fnmatchcase(_clean(e.name), pattern) for e in self._entries(folder))

    def _listing(self, folder: str) -> _Listing:
        listing = self._listings.get(folder)
        if listing is None:
            listing = _Listing(self._on_disk(folder), [], {})
            for entry in self._entries(folder):
                listing.names.append(name := _clean(entry.name))
                if name != entry.name:
                    listing.respelt[name] = entry.name
            listing.names.sort()
            for name, following in itertools.pairwise(listing.names) if listing.respelt else ():
                if name == following:
                    both = sorted(e.name for e in self._entries(folder) if _clean(e.name) == name)
                    raise DataError(
                        f"{self.root / folder} holds both {' and '.join(both)}. Keep one."
                    )
            self._listings[folder] = listing
        return listing

    def _on_disk(self, folder: str) -> str:
        """macOS stores accents apart from their letters, and archives keep them so."""
        if folder.isascii() or os.path.lexists(self.root / folder):
            return folder
        return self.find(folder) or folder

    def _entries(self, folder: str) -> Iterator[os.DirEntry[str]]:
        try:
            with os.scandir(self.root / self._on_disk(folder)) as entries:
                yield from (e for e in entries if e.name[0] != "." and e.name not in _CLUTTER)
        except (FileNotFoundError, NotADirectoryError):
            return
        except OSError as error:
            raise DataError(f"{error.filename} cannot be listed: {error.strerror}.") from None


def find_folders(start: Path, markers: Sequence[str]) -> list[Path]:
    """The shallowest folders, `start` or a few levels below it, that hold one of the markers."""
    level = [start]
    for depth in range(_SEARCH_DEPTH + 1):
        if found := [path for path in level if any(map(Tree(path).holds, markers))]:
            return found
        if depth < _SEARCH_DEPTH:
            below = (Path(e) for path in level for e in Tree(path)._entries("") if _is_folder(e))
            level = sorted(path for path in below if os.access(path, os.R_OK | os.X_OK))
            del level[_SEARCH_FOLDERS:]
    return []


def _is_folder(entry: os.DirEntry[str]) -> bool:
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()  # a link may be a loop


def _composed(name: str) -> str:
    return name if name.isascii() else unicodedata.normalize("NFC", name)


def _clean(name: str) -> str:
    name = _composed(name)
    stem, dot, extension = name.rpartition(".")
    return name if not dot or extension.islower() else stem + dot + extension.lower()
