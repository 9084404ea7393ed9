"""A bucket of an object store. Its listings are remembered, and give the stamps."""

import hashlib
import io
import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from densefeed.storage.connection import Connection, RefusedError
from densefeed.storage.obstore_import import WORKS_AFTER_FORK
from densefeed.storage.store import MAX_FILE_BYTES, Stamp, too_large
from densefeed.storage.volume import Volume

_PAGE = 1000  # keys in one answer
_CHUNK = 1 << 18  # bytes of an answer for each time that the GIL is taken
_MANY_FOLDERS, _VISITS_BEFORE_SWEEP, _LISTED_AT_ONCE = 8, 4, 16


class _Listing(NamedTuple):
    files: dict[str, Stamp]
    folders: set[str]


class Bucket(Volume):
    """`url` names the bucket, and `prefix` the part of it that the user gave."""

    remote = True
    forkable = WORKS_AFTER_FORK

    def __init__(self, url: str, prefix: str) -> None:
        self.name, self._prefix, self._connection = url, prefix, Connection(url)
        self._listings: dict[str, _Listing] = {}
        self._listed: dict[str, bool] = {}  # the requests behind them: whether with all below
        self._visited: dict[str, set[str]] = defaultdict(set)
        self._unlisted: dict[str, Stamp | None] = {}  # objects asked for by name, as an archive is

    def listing(self, folder: str) -> tuple[Collection[str], Collection[str]]:
        if self._known(folder) is None:
            self._sweep_around(folder)
        return self._known(folder) or self._list(folder)

    def is_folder(self, key: str) -> bool:
        above, _, name = key.rpartition("/")
        if key and above in self._listings:
            return name in self._listings[above].folders
        return any(self.listing(key))

    def stamp(self, key: str) -> Stamp | None:
        folder, _, name = key.rpartition("/")
        if key not in self._unlisted and (listing := self._known(folder)):
            return listing.files.get(name)
        if key not in self._unlisted:
            self._head(key)
        return self._unlisted[key]

    def read(self, key: str, start: int, count: int | None) -> bytes:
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
            stamp, data = self._connection.ask(self._name(key), get)
        except RefusedError as error:
            if error.status == 416:  # a range past its end
                return b""
            raise (self.absent(key) if error.status == 404 else error) from None
        if data is None:
            raise too_large(self._name(key), stamp.size)
        if key in self._unlisted:
            self._unlisted[key] = stamp
        return data

    def refresh(self) -> None:
        def again(request: tuple[str, bool]) -> None:
            folder, with_all_below = request
            (self._sweep if with_all_below else self._list)(folder)

        pool = ThreadPoolExecutor(_LISTED_AT_ONCE)
        try:
            for key in list(self._unlisted):
                self._head(key)
            list(pool.map(again, list(self._listed.items())))
        finally:
            pool.shutdown(cancel_futures=True)

    def _known(self, folder: str) -> _Listing | None:
        """Its listing, if that takes no request."""
        if (listing := self._listings.get(folder)) or not folder:
            return listing
        above, _, name = folder.rpartition("/")
        around = self._known(above) if self._is_ours(above) else None
        return _Listing({}, set()) if around and name not in around.folders else None

    def _is_ours(self, folder: str) -> bool:
        return not self._prefix or f"{folder}/".startswith(f"{self._prefix}/")

    def _head(self, key: str) -> None:
        try:
            meta = self._connection.ask(self._name(key), lambda client: client.head(key))
        except RefusedError as error:
            if error.status != 404:
                raise
            meta = None
        self._unlisted[key] = meta and _stamp(meta)

    def _list(self, folder: str) -> _Listing:
        try:
            found = self._connection.ask(
                self._name(folder), lambda client: client.list_with_delimiter(folder)
            )
        except RefusedError:
            if self._is_ours(folder):
                raise
            found = {"objects": [], "common_prefixes": []}  # a reader's look above the dataset
        start = len(folder) + bool(folder)  # an object for the folder itself has no name
        files = {n: _stamp(meta) for meta in found["objects"] if (n := meta["path"][start:])}
        folders = {name for path in found["common_prefixes"] if (name := path[start:])}
        self._listings[folder] = listing = _Listing(files, folders)
        self._listed.setdefault(folder, False)
        return listing

    def _sweep_around(self, folder: str) -> None:
        """A reader that goes from scene to scene would wait for a request in each."""
        parts = folder.split("/") if folder else []
        for depth, name in enumerate(parts):
            visited = self._visited[above := "/".join(parts[:depth])]
            if name in visited or not self._is_ours(above):
                continue
            visited.add(name)
            if len(visited) == _VISITS_BEFORE_SWEEP:
                count = len((self._known(above) or self._list(above)).folders)
                if count >= _MANY_FOLDERS and self._sweep(above, most=count * _PAGE):
                    return

    def _sweep(self, top: str, most: int | None = None) -> bool:
        """List all below `top`, unless that is over `most` keys."""

        def everything(client: Any) -> dict[str, _Listing] | None:
            listings = {top: _Listing({}, set())}
            for pages, page in enumerate(client.list(top, chunk_size=_PAGE)):
                if most and pages * _PAGE >= most:
                    return None
                _enter(page, top, listings)
            return listings

        if listings := self._connection.ask(self._name(top), everything):
            below, requests = f"{top}/".lstrip("/"), list(self._listed.items())
            self._listed = {f: all_ for f, all_ in requests if not f.startswith(below)}
            self._listed[top] = True
            gone = (f for f in list(self._listings) if f.startswith(below) and f not in listings)
            self._listings.update({folder: _Listing({}, set()) for folder in gone} | listings)
        return bool(listings)

    def _name(self, key: str) -> str:
        return f"{self.name}/{key}"


def _body(answer: Any) -> bytes:
    """Gathered in the one buffer that is returned: `answer.bytes()` would take a second."""
    start, end = answer.range
    body = io.BytesIO(bytes(end - start))
    body.writelines(answer.stream(min_chunk_size=_CHUNK))
    body.truncate()
    return body.getvalue()


def _enter(page: Iterable[Any], top: str, listings: dict[str, _Listing]) -> None:
    for meta in (meta for meta in page if meta["path"] != top):
        folder, name = posixpath.split(meta["path"])
        listings.setdefault(folder, _Listing({}, set())).files[name] = _stamp(meta)
        while folder != top:
            folder, name = posixpath.split(folder)
            listings.setdefault(folder, _Listing({}, set())).folders.add(name)


def _stamp(meta: Any) -> Stamp:
    """An object's time is in whole seconds, so a digest of its ETag stands for the rest."""
    tag = (meta["e_tag"] or "").strip('"').encode()
    digest = int.from_bytes(hashlib.blake2b(tag, digest_size=7).digest())
    seconds = int(meta["last_modified"].timestamp())
    return Stamp(meta["size"], seconds * 10**9 + digest % 10**9, digest)
