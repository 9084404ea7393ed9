"""A zip or tar file, read without unpacking it. Threads can read byte ranges of it at once."""

import bz2
import lzma
import struct
import weakref
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import deflate

from densefeed.errors import DataError, damaged
from densefeed.storage.archive_index import ENCRYPTED, FOLDER, IN_TAR, SPARSE, ArchiveIndex, Member
from densefeed.storage.store import (
    MAX_FILE_BYTES,
    PIECE_BYTES,
    Stamp,
    Store,
    absent_file,
    too_large,
)
from densefeed.storage.volume import Volume

_HEADER = struct.Struct("<4s22xHH")  # a zip member's magic, and the lengths of its name and extras
_ROOM_FOR_HEADER = 1024
# A small member is read together with its header. For a larger local one, a second read is faster
# than the copy that removes the header.
_SMALL_BYTES = 1 << 16
_UNREADABLE = {ENCRYPTED: "is encrypted", SPARSE: "is stored as a sparse file", 9: "is Deflate64"}
_WRONG_CRC = "is damaged: it does not match the CRC that the archive gives"
_READABLE = (IN_TAR, zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)

_open_indexes = weakref.WeakValueDictionary[tuple[str, Stamp], ArchiveIndex]()


class Archive(Volume):
    """The archive at `path` in the store `host`. Its index is saved in the folder `cache`.

    A read fails if the file has changed since `stamp` was taken.
    """

    def __init__(self, host: Store, path: str, stamp: Stamp, cache: Path) -> None:
        self._host, self._path, self._stamp, self._cache = host, path, stamp, cache
        self.root, self.remote, self.forkable = host.name(path), host.remote, host.forkable
        self._open()

    def contents(self, folder: str) -> tuple[Collection[str], Collection[str]]:
        return self._index.contents(folder)

    def is_folder(self, key: str) -> bool:
        return (member := self._index.find(key)) is not None and member.method == FOLDER

    def stamp(self, key: str) -> Stamp | None:
        member = self._index.find(key)
        return member and self._stamp._replace(size=member.size)

    def crc(self, key: str) -> int | None:
        member = self._index.find(key)
        return member.crc if member and member.method >= zipfile.ZIP_STORED else None

    def is_compressed(self, key: str) -> bool:
        member = self._index.find(key)
        return member is not None and member.method > zipfile.ZIP_STORED

    def read(self, key: str, start: int = 0, count: int | None = None) -> bytes:
        member, name = self._index.find(key), self.name(key)
        if member is None or member.method == FOLDER:
            raise absent_file(name)
        if member.method not in _READABLE:
            problem = _UNREADABLE.get(member.method, f"is compressed by method {member.method}")
            raise DataError(f"{name} {problem}. Unpack the archive, or make a plain zip or tar.")
        end = member.size if count is None else min(member.size, start + count)
        compressed = member.method > zipfile.ZIP_STORED
        needed = max(member.packed, member.size) if compressed else end - start
        if needed > MAX_FILE_BYTES:
            raise too_large(name, needed)
        if end <= start:
            return b""
        if member.method == IN_TAR:
            return self._range(member.offset + start, end - start)
        if end - start < member.size and (part := self._part(name, member, start, end)):
            return part
        data = _inflated(self._packed(name, member, 0, member.packed), member)
        if len(data) != member.size or deflate.crc32(data) != member.crc:
            raise damaged(name, _WRONG_CRC)
        return data[start:end]

    def pieces(self, key: str) -> Iterator[bytes]:
        """Inflate a member in one pass. Reading it by ranges would restart the stream each time."""
        member, name = self._index.find(key), self.name(key)
        if member is None or member.method != zipfile.ZIP_DEFLATED:
            yield from super().pieces(key)
            return
        inflater, size, crc = zlib.decompressobj(-15), 0, 0
        with suppress(zlib.error):
            for start in range(0, member.packed, PIECE_BYTES):
                packed = self._packed(name, member, start, min(PIECE_BYTES, member.packed - start))
                while size <= member.size and (piece := inflater.decompress(packed, PIECE_BYTES)):
                    packed = inflater.unconsumed_tail
                    crc = deflate.crc32(piece, crc)
                    size += len(piece)
                    yield piece
        if (size, crc) != (member.size, member.crc):
            raise damaged(name, _WRONG_CRC)

    def refresh(self) -> None:
        self._host.refresh()
        self._require_unchanged()

    def _part(self, name: str, member: Member, start: int, end: int) -> bytes | None:
        """A range of a zip member, with no CRC check. None if the whole member must be read."""
        if member.method == zipfile.ZIP_STORED:
            return self._packed(name, member, start, end - start)
        enough = 2 * end + 1024  # compressed bytes that nearly always inflate to `end` bytes
        if member.method == zipfile.ZIP_DEFLATED and enough < member.packed:
            with suppress(zlib.error):
                packed = self._packed(name, member, 0, enough)
                data = zlib.decompressobj(-15).decompress(packed, end)
                return data[start:] if len(data) == end else None
        return None

    def _packed(self, name: str, member: Member, start: int, count: int) -> bytes:
        """A range of a zip member's compressed bytes. They follow a header of unknown length."""
        first_read = _ROOM_FOR_HEADER
        if start < _SMALL_BYTES and (self.remote or count < _SMALL_BYTES):
            first_read += start + count
        data = self._range(member.offset, first_read)
        magic, *lengths = _HEADER.unpack_from(data.ljust(_HEADER.size))
        if magic != b"PK\3\4":
            raise damaged(name, "is damaged: it is not where the archive's table says")
        start += _HEADER.size + sum(lengths)
        if start + count <= len(data):
            return data[start : start + count]
        return self._range(member.offset + start, count)

    def _range(self, start: int, count: int) -> bytes:
        data = self._host.read(self._path, start, count)
        self._require_unchanged()
        return data

    def _require_unchanged(self) -> None:
        # Only the size and the modification time are compared, since a chmod does no harm.
        now = self._host.stamp(self._path)
        if not now or now.size != self._stamp.size or now.modified != self._stamp.modified:
            raise DataError(f"{self.root} has changed since it was opened. Start the run again.")

    def _open(self) -> None:
        index = _open_indexes.get((self.root, self._stamp))
        self._index = index or ArchiveIndex(self._host, self._path, self._stamp, self._cache)
        _open_indexes[self.root, self._stamp] = self._index

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_index"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._open()


def _inflated(packed: bytes, member: Member) -> bytes:
    """The member's bytes, cut to the size that the archive declares. Empty if they are damaged."""
    try:
        if member.method == zipfile.ZIP_DEFLATED:
            return bytes(deflate.deflate_decompress(packed, member.size))
        if member.method == zipfile.ZIP_BZIP2:
            return bz2.BZ2Decompressor().decompress(packed, member.size)
        if member.method == zipfile.ZIP_LZMA:  # rewrite the header as that of an .lzma file
            alone = packed[4:9] + b"\xff" * 8 + packed[9:]
            unpacker = lzma.LZMADecompressor(lzma.FORMAT_ALONE, MAX_FILE_BYTES)
            return unpacker.decompress(alone, member.size)
    except (deflate.DeflateError, OSError, lzma.LZMAError):
        return b""
    return packed
