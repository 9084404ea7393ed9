"""Finds where each member of a zip or tar file lies."""

import bisect
import io
import posixpath
import shlex
import stat
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any, NamedTuple

from densefeed.errors import ConfigError, DataError
from densefeed.storage.store import Store
from densefeed.storage.volume import plain_key

# Beside zip's own numbers for its methods of compression.
FOLDER, IN_TAR, ENCRYPTED, SPARSE = -1, -2, -3, -4

_STREAMS = {b"\x1f\x8b": "gzip", b"BZh": "bzip2", b"\xfd7zXZ": "xz", b"\x28\xb5\x2f\xfd": "zstd"}
_LONGEST_PATH, _DEEPEST_LINK, _MOST_TAR_PADDING = 1024, 4, 1 << 22


class Member(NamedTuple):
    """`offset` is that of its header in a zip, and of its data in a tar."""

    offset: int
    packed: int
    size: int
    method: int
    crc: int


_A_FOLDER = Member(0, 0, 0, FOLDER, 0)
_Entries = Iterator[tuple[str, Member | str]]  # a link is the path of its target


def scan(host: Store, path: str, size: int) -> dict[str, Member]:
    """Every file and folder by its plain path. Links stand for their targets in the archive."""
    name, start = host.name(path), host.read(path, 0, tarfile.BLOCKSIZE)
    zipped = _is_zip(name, start)
    # A tar's headers are spread all through it, and a request costs as much as megabytes do.
    file = io.BufferedReader(_Ranges(host, path, size), 1 << (22 if host.remote else 12))
    members, links = {"": _A_FOLDER}, dict[str, str]()
    try:
        for stored, entry in _zip_entries(file) if zipped else _tar_entries(file, size):
            if (key := plain_key(stored)) and len(key) <= _LONGEST_PATH:
                if isinstance(entry, str):
                    links[key] = plain_key(entry) or ""
                else:
                    members[key] = entry
    except (
        zipfile.BadZipFile,
        tarfile.TarError,
        OSError,
        ValueError,
        NotImplementedError,
    ) as error:
        message = f"{name} is cut short or damaged at {size:,} bytes ({error}). Download it again."
        if zipped:
            message += " If it is one of several volumes, join them: zip -s 0 IN.zip --out OUT.zip"
        raise DataError(message) from None
    for _ in range(_DEEPEST_LINK):
        _add_folders(members)
        _follow(links, members)
    _add_folders(members)
    return members


def _is_zip(name: str, start: bytes) -> bool:
    """By its first bytes, since a browser may unzip a download and keep its name."""
    with suppress(tarfile.HeaderError):
        tarfile.TarInfo.frombuf(start, "utf-8", "surrogateescape")
        return False
    if start.startswith(b"PK"):
        return True
    for magic, tool in _STREAMS.items():
        if start.startswith(magic):
            file = shlex.quote(posixpath.basename(name))
            raise ConfigError(
                f"{name} is compressed as one stream, which cannot be read at random. Turn it into"
                f" a plain .tar, and give that: {tool} -dc {file} > data.tar"
            )
    if start.startswith((b"7z\xbc\xaf", b"Rar!")):
        raise ConfigError(f"{name} is neither a zip nor a tar. Unpack it, or pack it as one.")
    raise DataError(
        f"{name} is neither a zip nor a tar: it starts with {start[:16]!r}. Download it again."
    )


def _zip_entries(file: IO[bytes]) -> _Entries:
    with zipfile.ZipFile(file) as archive:
        for info in archive.infolist():
            path = info.filename
            if not info.flag_bits & 0x800:  # most tools write UTF-8 without saying so
                with suppress(UnicodeError):
                    path = path.encode("cp437").decode()
            path = path.replace("\\", "/")  # as Windows' Compress-Archive writes them
            method = ENCRYPTED if info.flag_bits & 1 else info.compress_type
            sizes = info.compress_size, info.file_size
            if min(info.header_offset, *sizes) < 0 or max(info.header_offset, *sizes) >> 62:
                raise zipfile.BadZipFile(f"{path} has no valid place")
            if path.endswith("/"):
                yield path, _A_FOLDER
            elif stat.S_ISLNK(info.external_attr >> 16) and method >= 0:
                with archive.open(info) as link:
                    target = link.read(_LONGEST_PATH).decode(errors="surrogateescape")
                yield path, posixpath.join(posixpath.dirname(path), target)
            else:
                yield path, Member(info.header_offset, *sizes, method, info.CRC)


def _tar_entries(file: IO[bytes], size: int) -> _Entries:
    with tarfile.open(fileobj=file, mode="r:", encoding="utf-8") as archive:
        while info := archive.next():
            vars(archive)["members"].clear()  # it would keep them all
            if info.isdir():
                yield info.name, _A_FOLDER
            elif info.islnk():
                yield info.name, info.linkname
            elif info.issym():
                yield info.name, posixpath.join(posixpath.dirname(info.name), info.linkname)
            elif info.isfile():
                method = SPARSE if info.issparse() else IN_TAR
                yield info.name, Member(info.offset_data, info.size, info.size, method, 0)
        # tarfile takes a cut or damaged header for the end, and would lose the rest in silence.
        file.seek(archive.offset)
        padded = tarfile.BLOCKSIZE <= size - archive.offset <= _MOST_TAR_PADDING
        if not padded or file.read(_MOST_TAR_PADDING).strip(b"\0"):
            raise tarfile.ReadError(f"no member and no proper end at byte {archive.offset:,}")


def _add_folders(members: dict[str, Member]) -> None:
    for folder in {key.rpartition("/")[0] for key in members}:
        while folder not in members:
            members[folder], folder = _A_FOLDER, folder.rpartition("/")[0]


def _follow(links: dict[str, str], members: dict[str, Member]) -> None:
    """A link that leads out of the archive, nowhere, or round a loop is left out."""
    keys = sorted(members) if links else []
    for link, target in links.items():
        if target and target in members and not link.startswith(f"{target}/"):
            members[link] = members[target]
            first, end = (bisect.bisect_left(keys, target + mark) for mark in "/0")
            members |= {link + key[len(target) :]: members[key] for key in keys[first:end]}


class _Ranges(io.RawIOBase):
    """A store's file, as zipfile and tarfile want it."""

    def __init__(self, host: Store, path: str, size: int) -> None:
        self._host, self._path, self._size, self._place = host, path, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if (place := (0, self._place, self._size)[whence] + offset) < 0:
            raise OSError("a place before its start")
        self._place = place
        return place

    def readinto(self, buffer: Any) -> int:
        count = min(len(buffer), self._size - self._place)
        data = self._host.read(self._path, self._place, count) if count > 0 else b""
        buffer[: len(data)] = data
        self._place += len(data)
        return len(data)
