"""Makes a MATLAB file safe for SciPy, whose reader trusts type codes and crashes on a wrong one."""

import math
import struct
import zlib
from collections.abc import Iterator

from densefeed.errors import DataError
from densefeed.formats.limits import MAX_PIXELS, oversized
from densefeed.storage.store import MAX_FILE_BYTES, PathLike

_HEADER_BYTES = 128
_BYTE_ORDERS = {b"\0\1IM": "<", b"\1\0MI": ">"}  # of the format of versions 5 to 7
_MATRIX, _COMPRESSED = 14, 15
_VALUE_TYPES = {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}
_SPARSE, _COMPLEX_FLAG = 5, 0x800
_CONTAINERS = {1: 3, 2: 5, 3: 6, 16: 3, 17: 4}  # each class's parts before the arrays that it holds
_OPAQUE = 17  # has no shape


def inflated(data: bytes, path: PathLike) -> bytes:
    """The same file uncompressed, once its structure is found sound. Other versions pass as is."""
    if 0 in data[:4]:  # version 4, which SciPy reads in Python
        return data
    pieces: list[bytes | memoryview] = [data[:_HEADER_BYTES]]
    try:
        order = _BYTE_ORDERS[data[_HEADER_BYTES - 4 : _HEADER_BYTES]]
        room = MAX_FILE_BYTES
        for kind, body in _elements(memoryview(data)[_HEADER_BYTES:], order):
            if kind == _COMPRESSED:
                stream = zlib.decompressobj()
                ((kind, body),) = _elements(memoryview(stream.decompress(body, room)), order)
                _require(stream.eof and (room := room - len(body)) > 0)
            _require(kind == _MATRIX)
            _check_array(body, order, path)
            pieces += [struct.pack(f"{order}II", kind, len(body)), body]
    except (LookupError, ValueError, RecursionError, struct.error, zlib.error):
        raise DataError(
            f"{path} is damaged, or is not a MATLAB file of version 7 or older. Save it again with"
            " -v7, or leave the sample out with dataset.exclude."
        ) from None
    return b"".join(pieces)


def _elements(data: memoryview, order: str) -> Iterator[tuple[int, memoryview]]:
    offset = 0
    while offset < len(data):
        kind, size = struct.unpack_from(f"{order}II", data, offset)
        start, following = offset + 8, offset + 8 + size + (0 if kind == _COMPRESSED else -size % 8)
        if kind >> 16:  # up to four bytes share their tag's eight
            kind, size, start, following = kind & 0xFFFF, kind >> 16, offset + 4, offset + 8
        _require(start + size <= min(following, len(data)))
        yield kind, data[start : start + size]
        offset = following


def _check_array(body: memoryview, order: str, path: PathLike) -> None:
    if not (parts := list(_elements(body, order))):
        return
    flags, _ = struct.unpack(f"{order}II", parts[0][1])
    array_class = flags & 0xFF
    plain = (6 if array_class == _SPARSE else 4) + bool(flags & _COMPLEX_FLAG)
    own = _CONTAINERS.get(array_class, plain)
    values, members = parts[:own], parts[own:]
    _require(len(values) == own and all(kind in _VALUE_TYPES for kind, _ in values))
    _require(array_class in _CONTAINERS or not members)
    if array_class != _OPAQUE:
        shape = struct.unpack(f"{order}{len(parts[1][1]) // 4}I", parts[1][1])
        if max(*shape, math.prod(shape), 0) > MAX_PIXELS:
            size = "x".join(map(str, shape[:4]))
            raise oversized(path, f"claims {size} values, outside the limit of {MAX_PIXELS:,}")
        _require(array_class not in _CONTAINERS or math.prod(shape) <= max(1, len(members)))
    for kind, member in members:
        _require(kind == _MATRIX)
        _check_array(member, order, path)


def _require(condition: bool) -> None:
    if not condition:
        raise ValueError
