"""A bucket of an object store. Each folder is listed once, which also gives its files' stamps."""

import hashlib
import io
import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from densefeed.storage.connection import Connection, NotFoundError, RefusedError
from densefeed.storage.obstore_setup import WORKS_AFTER_FORK
from densefeed.storage.store import MAX_FILE_BYTES, Stamp, absent_file, too_large
from densefeed.storage.turns import overlapped
from densefeed.storage.volume import Volume

_PAGE = 1000  # keys in one response
_CHUNK = 1 << 18  # bytes; a response is read in large chunks, because each one takes the GIL
_MANY_FOLDERS, _VISITS_BEFORE_PREFETCH = 8, 4


class _Contents(NamedTuple):
    files: dict[str, Stamp]
    folders: set[str]


class Bucket(Volume):
    """`url` names the bucket, and `prefix` the part of it that the user gave."""

    remote = True
    forkable = WORKS_AFTER_FORK

    def __init__(self, url: str, prefix: str) -> None:
        self.root, self._prefix, self._connection = url, prefix, Connection(url)
        self._contents: dict[str, _Contents] = {}
        self._listed: dict[str, bool] = {}  # each folder that was listed, and whether recursively
        self._visited: dict[str, set[str]] = defaultdict(set)
        self._unlisted: dict[str, Stamp | None] = {}  # objects requested by name, such as archives

    def contents(self, folder: str) -> tuple[Collection[str], Collection[str]]:
        if self._known(folder) is None:
            self._prefetch_siblings(folder)
        return self._known(folder) or self._list(folder)

    def is_folder(self, key: str) -> bool:
        above, _, name = key.rpartition("/")
        if key and above in self._contents:
            return name in self._contents[above].folders
        return any(self.contents(key))

    def stamp(self, key: str) -> Stamp | None:
        folder, _, name = key.rpartition("/")
        if key not in self._unlisted:
            if contents := self._known(folder):
                return contents.files.get(name)
            self._unlisted[key] = self._head(key)
        return self._unlisted[key]

    def read(self, key: str, start: int = 0, count: int | None = None) -> bytes:
        end = start + (MAX_FILE_BYTES if count is None else count)
        options = {"range": (start, end)} if start or count is not None else {}

        def get(client: Any) -> tuple[Stamp, bytes | None]:
            answer = client.get(key, options=options)
            stamp = _stamp(answer.meta)
            if count is None and stamp.size > MAX_FILE_BYTES:
                return stamp, None
            return stamp, _body(answer)

        if end <= start:
            return b""
        try:
            stamp, data = self._connection.ask(self.name(key), get)
        except NotFoundError:
            raise absent_file(self.name(key)) from None
        except RefusedError:
            # A server refuses a range that starts at or after the end of the object.
            if options and (current := self._head(key)) and start >= current.size:
                return b""
            raise
        if data is None:
            raise too_large(self.name(key), stamp.size)
        if key in self._unlisted:
            self._unlisted[key] = stamp
        return data

    def refresh(self) -> None:
        def list_again(folder: str) -> object:
            return self._list_recursively(folder) if listed[folder] else self._list(folder)

        for key in list(self._unlisted):
            self._unlisted[key] = self._head(key)
        listed = self._listed.copy()
        overlapped(list_again, listed, remote=True)

    def _known(self, folder: str) -> _Contents | None:
        """The folder's contents, or None if finding them would need a request."""
        if (contents := self._contents.get(folder)) or not folder:
            return contents
        above, _, name = folder.rpartition("/")
        parent = self._known(above) if self._in_prefix(above) else None
        return _Contents({}, set()) if parent and name not in parent.folders else None

    def _in_prefix(self, folder: str) -> bool:
        return not self._prefix or f"{folder}/".startswith(f"{self._prefix}/")

    def _head(self, key: str) -> Stamp | None:
        try:
            return _stamp(self._connection.ask(self.name(key), lambda client: client.head(key)))
        except NotFoundError:
            return None

    def _list(self, folder: str) -> _Contents:
        try:
            found = self._connection.ask(
                self.name(folder), lambda client: client.list_with_delimiter(folder)
            )
        except RefusedError:
            if self._in_prefix(folder):
                raise
            # Readers also look above the dataset, where the user may have no permission.
            found = {"objects": [], "common_prefixes": []}
        start = len(folder) + 1 if folder else 0
        # Some tools store an object for the folder itself. Its name is empty, so it is skipped.
        files = {n: _stamp(meta) for meta in found["objects"] if (n := meta["path"][start:])}
        folders = {name for path in found["common_prefixes"] if (name := path[start:])}
        self._contents[folder] = contents = _Contents(files, folders)
        self._listed.setdefault(folder, False)
        return contents

    def _prefetch_siblings(self, folder: str) -> None:
        """Once a reader has visited several folders of one parent, list them all in one request."""
        parts = folder.split("/") if folder else []
        for depth, name in enumerate(parts):
            visited = self._visited[above := "/".join(parts[:depth])]
            if name in visited or not self._in_prefix(above):
                continue
            visited.add(name)
            if len(visited) == _VISITS_BEFORE_PREFETCH:
                count = len((self._known(above) or self._list(above)).folders)
                if count >= _MANY_FOLDERS and self._list_recursively(above, most=count * _PAGE):
                    return

    def _list_recursively(self, top: str, most: int | None = None) -> bool:
        """List everything below `top`. Gives up and returns False at more than `most` keys."""

        def everything(client: Any) -> dict[str, _Contents] | None:
            found = {top: _Contents({}, set())}
            for pages, page in enumerate(client.list(top, chunk_size=_PAGE)):
                if most and pages * _PAGE >= most:
                    return None
                _add_page(page, top, found)
            return found

        if found := self._connection.ask(self.name(top), everything):
            # This listing replaces those below `top`. A folder that it lacks is now empty.
            below, requests = f"{top}/".lstrip("/"), list(self._listed.items())
            self._listed = {f: recursive for f, recursive in requests if not f.startswith(below)}
            self._listed[top] = True
            gone = (f for f in list(self._contents) if f.startswith(below) and f not in found)
            self._contents.update({folder: _Contents({}, set()) for folder in gone} | found)
        return bool(found)


def _body(answer: Any) -> bytes:
    """The body of a response. `answer.bytes()` would need a second buffer of the same size."""
    start, end = answer.range
    body = io.BytesIO(bytes(end - start))
    body.writelines(answer.stream(min_chunk_size=_CHUNK))
    body.truncate()
    return body.getvalue()


def _add_page(page: Iterable[Any], top: str, found: dict[str, _Contents]) -> None:
    for meta in (meta for meta in page if meta["path"] != top):
        folder, name = posixpath.split(meta["path"])
        found.setdefault(folder, _Contents({}, set())).files[name] = _stamp(meta)
        while folder != top:
            folder, name = posixpath.split(folder)
            found.setdefault(folder, _Contents({}, set())).folders.add(name)


def _stamp(meta: Any) -> Stamp:
    """An object's time has only whole seconds, so a digest of its ETag fills the nanoseconds."""
    tag = (meta["e_tag"] or "").strip('"').encode()
    digest = int.from_bytes(hashlib.blake2b(tag, digest_size=7).digest())
    seconds = int(meta["last_modified"].timestamp())
    return Stamp(meta["size"], seconds * 10**9 + digest % 10**9, digest)
