"""A dataset's folder, seen without the clutter that copying and unpacking add."""

import bisect
import fnmatch
import itertools
import posixpath
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePath
from typing import NamedTuple

from densefeed.errors import DataError
from densefeed.storage.folder import Folder
from densefeed.storage.store import Store
from densefeed.storage.text import decode_lines
from densefeed.storage.urls import UrlPath, split_url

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

    def __init__(self, root: str | Path | Store) -> None:
        self.store = root if isinstance(root, Store) else Folder(str(Path(root)))
        self.root: PurePath = (UrlPath if split_url(self.store.root) else Path)(self.store.root)
        self._listings: dict[str, _Listing] = {}
        self.rivals: dict[str, str] = {}  # by a path from `by_stem`, another with its stem

    def folders(self, folder: str = "") -> list[str]:
        """The sorted names of the folders in `folder`; none if it is absent."""
        return sorted(map(_composed, _tidy(self.store.folders(self._on_disk(folder)))))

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

    def below(self, top: str, suffixes: str) -> dict[str, str]:
        """Like `by_stem`, with the folders below `top`: by the path from there, less the suffix."""
        return {
            posixpath.join(folder.removeprefix(top).strip("/"), stem): path
            for folder in self.walk(top)
            for stem, path in self.by_stem(folder, suffixes).items()
        }

    def walk(self, folder: str, _above: tuple[str, ...] = ()) -> Iterator[str]:
        """`folder` and every folder below it, through symlinks but never round a loop."""
        real = self.store.resolve(self._on_disk(folder))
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
        path = self.find(path) or path
        return decode_lines(self.store.read(path), self.store.name(path))

    def holds(self, marker: str) -> bool:
        """Whether a path exists. Its last part may have wildcards, and a folder may be `*`.

        A path that starts with a word such as `<scene>` is a folder's. The word stands for any
        name, the same one wherever it recurs.
        """
        if word := re.match(r"<\w+>(?=/)", marker):
            places = (marker.replace(word[0], name) for name in self.folders())
            return any(map(self.store.is_folder, places))
        above, any_folder, below = marker.partition("/*/")
        if any_folder:
            return any(self.holds(f"{above}/{name}/{below}") for name in self.folders(above))
        folder, _, pattern = marker.rpartition("/")
        return any(fnmatch.fnmatchcase(_clean(name), pattern) for name in self._names(folder))

    def above(self) -> "Tree":
        """The tree of the folder that holds this one."""
        return Tree(self.store.at(".."))

    def _listing(self, folder: str) -> _Listing:
        listing = self._listings.get(folder)
        if listing is None:
            listing = _Listing(self._on_disk(folder), [], {})
            for stored in self._names(folder):
                listing.names.append(name := _clean(stored))
                if name != stored:
                    listing.respelt[name] = stored
            listing.names.sort()
            for name, following in itertools.pairwise(listing.names) if listing.respelt else ():
                if name == following:
                    both = sorted(each for each in self._names(folder) if _clean(each) == name)
                    raise DataError(
                        f"{self.root / folder} holds both {' and '.join(both)}. Keep one."
                    )
            self._listings[folder] = listing
        return listing

    def _on_disk(self, folder: str) -> str:
        """macOS stores accents apart from their letters, and archives keep them so."""
        if folder.isascii() or self.store.is_folder(folder):
            return folder
        return self.find(folder) or folder

    def _names(self, folder: str) -> Iterator[str]:
        return _tidy(self.store.names(self._on_disk(folder)))


def find_folders(start: Store, markers: Sequence[str]) -> list[Store]:
    """The shallowest folders, `start` or a few levels below it, that hold one of the markers."""
    level = [start]
    for depth in range(_SEARCH_DEPTH + 1):
        found, below = list[Store](), list[Store]()
        for store in level:
            with suppress(*[DataError] * bool(depth)):  # others' folders may be closed to us
                if any(map(Tree(store).holds, markers)):
                    found.append(store)
                elif not found and depth < _SEARCH_DEPTH and len(below) < _SEARCH_FOLDERS:
                    below += map(store.at, sorted(_tidy(store.folders("")))[:_SEARCH_FOLDERS])
        if found:
            return found
        level = below[:_SEARCH_FOLDERS]
    return []


def _tidy(names: Iterable[str]) -> Iterator[str]:
    return (name for name in names if name[0] != "." and name not in _CLUTTER)


def _composed(name: str) -> str:
    return name if name.isascii() else unicodedata.normalize("NFC", name)


def _clean(name: str) -> str:
    name = _composed(name)
    stem, dot, extension = name.rpartition(".")
    return name if not dot or extension.islower() else stem + dot + extension.lower()
