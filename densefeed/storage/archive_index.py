"""Where each member of a zip or tar file is. An archive is scanned once, and its index is cached.

The index's folder holds `keys.npy` (sorted bytes [N]: a member's folder, the byte 1, and its name)
and `members.npy` (int64 [N,5]: the fields of a `Member`).
"""

import bisect
import io
import posixpath
import shlex
import stat
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from densefeed.errors import ConfigError, DataError
from densefeed.storage.derived import derive, map_array, save_arrays
from densefeed.storage.store import Stamp, Store
from densefeed.storage.volume import plain_key

FORMAT_VERSION = 1

# Our values of `Member.method`. They are negative, because zip's compression methods start at 0.
FOLDER, IN_TAR, ENCRYPTED, SPARSE = -1, -2, -3, -4

_STREAMS = {b"\x1f\x8b": "gzip", b"BZh": "bzip2", b"\xfd7zXZ": "xz", b"\x28\xb5\x2f\xfd": "zstd"}
_LONGEST_PATH, _DEEPEST_LINK, _MOST_TAR_PADDING = 1024, 4, 1 << 22
_DAMAGE_ERRORS = (zipfile.BadZipFile, tarfile.TarError, OSError, ValueError, NotImplementedError)


class Member(NamedTuple):
    """A file in an archive. `offset` is the position of its header in a zip, or data in a tar."""

    offset: int
    packed: int
    size: int
    method: int
    crc: int


_A_FOLDER = Member(0, 0, 0, FOLDER, 0)
_Entries = Iterator[tuple[str, Member | str]]  # for a link, the path of its target


class ArchiveIndex:
    def __init__(self, host: Store, path: str, stamp: Stamp, cache: Path) -> None:
        def build(folder: Path) -> None:
            rows = sorted((_sort_key(k), m) for k, m in _scan(host, path, stamp.size).items())
            keys = np.array([key for key, _ in rows], np.bytes_)
            members = np.array([member for _, member in rows], np.int64)
            save_arrays(folder, [("keys", keys), ("members", members)])

        folder = derive(cache, "archive", (FORMAT_VERSION, host.resolve(path), stamp), build)
        self._keys, self._members = map_array(folder, "keys"), map_array(folder, "members")

    def find(self, key: str) -> Member | None:
        row = self._row(wanted := _sort_key(key))
        found = row < len(self._keys) and self._keys[row] == wanted
        return Member(*self._members[row].tolist()) if found else None

    def contents(self, folder: str) -> tuple[list[str], list[str]]:
        """The names of the files in `folder`, and the names of the folders in it."""
        start = folder.encode(errors="surrogateescape")
        # These bounds enclose the keys that are the folder, the byte 1, and any name.
        rows = slice(self._row(start + b"\1\1"), self._row(start + b"\2"))
        keys, is_folder = self._keys[rows], self._members[rows, 3] == FOLDER
        files, folders = (
            [key[len(start) + 1 :].decode(errors="surrogateescape") for key in part.tolist()]
            for part in (keys[~is_folder], keys[is_folder])
        )
        return files, folders

    def _row(self, key: bytes) -> int:
        width = self._keys.itemsize  # for a longer key, NumPy would copy the whole array
        return int(self._keys.searchsorted(key[:width], "right" if len(key) > width else "left"))


def _sort_key(key: str) -> bytes:
    """A form of the path that sorts the entries of one folder next to each other."""
    folder, _, name = key.rpartition("/")
    return f"{folder}\1{name}".encode(errors="surrogateescape")


def _scan(host: Store, path: str, size: int) -> dict[str, Member]:
    """Every file and folder, by its normalised path. A link is replaced by its target."""
    name, start = host.name(path), host.read(path, 0, tarfile.BLOCKSIZE)
    zipped = _is_zip(name, start)
    # A tar has a header before each file, so a remote one is read in large blocks to save requests.
    file = io.BufferedReader(Ranges(host, path, size), 1 << (22 if host.remote else 12))
    members = {"": _A_FOLDER}
    links: dict[str, str] = {}
    try:
        for stored, entry in _zip_entries(file) if zipped else _tar_entries(file, size):
            if (key := plain_key(stored)) and len(key) <= _LONGEST_PATH:
                if isinstance(entry, str):
                    links[key] = plain_key(entry) or ""
                else:
                    members[key] = entry
    except _DAMAGE_ERRORS as error:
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
    """True for a zip and False for a tar. Any other file is an error.

    The first bytes decide, because a browser may decompress a download and keep its name.
    """
    with suppress(tarfile.HeaderError):
        tarfile.TarInfo.frombuf(start, "utf-8", "surrogateescape")
        return False
    if start.startswith(b"PK"):
        return True
    for magic, tool in _STREAMS.items():
        if start.startswith(magic):
            # The output is named after the input, so that the command replaces no other archive.
            file = shlex.quote(posixpath.basename(name))
            raise ConfigError(
                f"{name} is compressed as one stream, which cannot be read at random. Turn it into"
                f" a plain .tar, and give that: {tool} -dc {file} > {file}.tar"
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
            if not info.flag_bits & 0x800:  # most tools write UTF-8 without setting this flag
                with suppress(UnicodeError):
                    path = path.encode("cp437").decode()
            path = path.replace("\\", "/")  # as Windows' Compress-Archive writes them
            method = ENCRYPTED if info.flag_bits & 1 else info.compress_type
            sizes = info.compress_size, info.file_size
            if min(info.header_offset, *sizes) < 0 or max(info.header_offset, *sizes) >> 62:
                raise zipfile.BadZipFile(f"{path} has an impossible position or size")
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
            vars(archive)["members"].clear()  # tarfile would keep every member in memory
            if info.isdir():
                yield info.name, _A_FOLDER
            elif info.islnk():
                yield info.name, info.linkname
            elif info.issym():
                yield info.name, posixpath.join(posixpath.dirname(info.name), info.linkname)
            elif info.isfile():
                method = SPARSE if info.issparse() else IN_TAR
                yield info.name, Member(info.offset_data, info.size, info.size, method, 0)
        # tarfile treats a damaged header as the end, which would silently drop the later files.
        file.seek(archive.offset)
        padded = tarfile.BLOCKSIZE <= size - archive.offset <= _MOST_TAR_PADDING
        if not padded or file.read(_MOST_TAR_PADDING).strip(b"\0"):
            raise tarfile.ReadError(f"no member and no proper end at byte {archive.offset:,}")


def _add_folders(members: dict[str, Member]) -> None:
    for folder in {key.rpartition("/")[0] for key in members}:
        while folder not in members:
            members[folder] = _A_FOLDER
            folder = folder.rpartition("/")[0]


def _follow(links: dict[str, str], members: dict[str, Member]) -> None:
    """Add each link to `members`, unless it leaves the archive, is broken, or forms a loop."""
    keys = sorted(members) if links else []
    for link, target in links.items():
        if target and target in members and not link.startswith(f"{target}/"):
            members[link] = members[target]
            # "0" follows "/" in ASCII, so these bounds enclose all the paths below the target.
            first, end = (bisect.bisect_left(keys, target + mark) for mark in "/0")
            members |= {link + key[len(target) :]: members[key] for key in keys[first:end]}


class Ranges(io.RawIOBase):
    """A file in a store, as the seekable file object that zipfile and other parsers need."""

    def __init__(self, host: Store, path: str, size: int) -> None:
        self._host, self._path, self._size, self._position = host, path, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = (0, self._position, self._size)[whence] + offset
        if position < 0:
            raise OSError("a position before the start of the file")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        count = min(len(buffer), self._size - self._position)
        data = self._host.read(self._path, self._position, count) if count > 0 else b""
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
