"""Finds a dataset's files by name, and hides the clutter that copying and unpacking add."""

import bisect
import fnmatch
import itertools
import posixpath
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePath
from typing import NamedTuple

from densefeed.errors import DataError
from densefeed.storage.folder import Folder
from densefeed.storage.store import Store
from densefeed.storage.text import decode_lines
from densefeed.storage.urls import UrlPath, split_url

_CLUTTER = {"Thumbs.db", "desktop.ini", "__MACOSX", "@eaDir"}
_SEARCH_DEPTH, _SEARCH_FOLDERS = 3, 500


class _Names(NamedTuple):
    """The names in one folder. They are in a sorted list, since a set would double the memory."""

    folder: str  # as it is spelt on disk
    names: list[str]
    respelt: dict[str, str]  # from a clean spelling to the spelling on disk, where they differ

    def find(self, name: str) -> str | None:
        position = bisect.bisect_left(self.names, name)
        found = position < len(self.names) and self.names[position] == name
        return self.respelt.get(name, name) if found else None


class Tree:
    """Lists each folder once. Paths are relative to `root`, with forward slashes.

    Names are matched in a clean spelling: composed Unicode, and the extension in lower case.
    """

    def __init__(self, root: str | Path | Store) -> None:
        self.store = root if isinstance(root, Store) else Folder(str(Path(root)))
        self.root: PurePath = (UrlPath if split_url(self.store.root) else Path)(self.store.root)
        self._listed: dict[str, _Names] = {}
        # From a path that `by_stem` has returned to another file with the same stem.
        self.rivals: dict[str, str] = {}

    def folders(self, folder: str = "") -> list[str]:
        """The sorted names of the folders in `folder`; none if it is absent."""
        return sorted(map(_composed, _without_clutter(self.store.folders(self._on_disk(folder)))))

    def match(self, folder: str, pattern: str) -> Iterator[re.Match[str]]:
        """The files in `folder` whose whole name matches a regular expression, sorted."""
        matches = map(re.compile(pattern, re.DOTALL).fullmatch, self._list(folder).names)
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
        """Like `by_stem`, but recursive. A key is the path from `top`, without the extension."""
        return {
            posixpath.join(folder.removeprefix(top).strip("/"), stem): path
            for folder in self.walk(top)
            for stem, path in self.by_stem(folder, suffixes).items()
        }

    def walk(self, folder: str, _above: tuple[str, ...] = ()) -> Iterator[str]:
        """`folder` and every folder below it. Symlinks are followed, unless they form a loop."""
        real = self.store.resolve(self._on_disk(folder))
        if real not in _above:
            yield folder
            for name in self.folders(folder):
                yield from self.walk(posixpath.join(folder, name), (*_above, real))

    def find(self, path: str) -> str | None:
        """`path` as it is spelt on disk, or None if it is absent."""
        folder, slash, name = path.rpartition("/")
        listed = self._list(folder)
        actual = listed.find(name) or listed.find(_clean(name))
        return actual and listed.folder + slash + actual

    def lines(self, path: str) -> list[tuple[int, str]]:
        """The lines of a text file that are not blank, each with its number."""
        path = self.find(path) or path
        return decode_lines(self.store.read(path), self.store.name(path))

    def holds(self, marker: str) -> bool:
        """Whether a path exists. Its last part may have wildcards, and a folder may be `*`.

        A marker that starts with a placeholder such as `<scene>` names a folder. The placeholder
        matches any name, and must match the same name each time that it occurs.
        """
        if placeholder := re.match(r"<\w+>(?=/)", marker):
            paths = (marker.replace(placeholder[0], name) for name in self.folders())
            return any(map(self.store.is_folder, paths))
        above, any_folder, below = marker.partition("/*/")
        if any_folder:
            return any(self.holds(f"{above}/{name}/{below}") for name in self.folders(above))
        folder, _, pattern = marker.rpartition("/")
        return any(fnmatch.fnmatchcase(_clean(name), pattern) for name in self._names(folder))

    def above(self) -> "Tree":
        """The tree of the folder that holds this one."""
        return Tree(self.store.at(".."))

    def _list(self, folder: str) -> _Names:
        if folder in self._listed:
            return self._listed[folder]
        listed = _Names(self._on_disk(folder), [], {})
        for stored in self._names(folder):
            listed.names.append(name := _clean(stored))
            if name != stored:
                listed.respelt[name] = stored
        listed.names.sort()
        # Two files can have the same clean name only if one of them was respelt.
        for name, following in itertools.pairwise(listed.names if listed.respelt else ()):
            if name == following:
                both = sorted(each for each in self._names(folder) if _clean(each) == name)
                raise DataError(f"{self.root / folder} holds both {' and '.join(both)}. Keep one.")
        self._listed[folder] = listed
        return listed

    def _on_disk(self, folder: str) -> str:
        """The folder's stored spelling. macOS and its archives store accents as separate marks."""
        if folder.isascii() or self.store.is_folder(folder):
            return folder
        return self.find(folder) or folder

    def _names(self, folder: str) -> Iterator[str]:
        return _without_clutter(self.store.names(self._on_disk(folder)))


def find_folders(start: Store, markers: Sequence[str]) -> list[Store]:
    """The shallowest folders, `start` or a few levels below it, that hold one of the markers."""
    level = [start]
    for depth in range(_SEARCH_DEPTH + 1):
        found, below = list[Store](), list[Store]()
        for store in level:
            try:
                if any(map(Tree(store).holds, markers)):
                    found.append(store)
                elif not found and depth < _SEARCH_DEPTH and len(below) < _SEARCH_FOLDERS:
                    below += map(
                        store.at, sorted(_without_clutter(store.folders("")))[:_SEARCH_FOLDERS]
                    )
            except DataError:
                if depth == 0:  # deeper folders may belong to other users, and be unreadable
                    raise
        if found:
            return found
        level = below[:_SEARCH_FOLDERS]
    return []


def _without_clutter(names: Iterable[str]) -> Iterator[str]:
    return (name for name in names if name[0] != "." and name not in _CLUTTER)


def _composed(name: str) -> str:
    return name if name.isascii() else unicodedata.normalize("NFC", name)


def _clean(name: str) -> str:
    name = _composed(name)
    stem, dot, extension = name.rpartition(".")
    return name if not dot or extension.islower() else stem + dot + extension.lower()
