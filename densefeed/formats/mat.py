"""Label maps in MATLAB files. A file is checked first, since a wrong type code crashes SciPy."""

import io
import math
import struct
import zlib
from collections.abc import Iterator

import numpy as np

from densefeed.errors import DataError, damaged
from densefeed.formats.limits import MAX_PIXELS, check_size, oversized
from densefeed.samples import Array
from densefeed.storage.store import MAX_FILE_BYTES, PathLike

_HEADER_BYTES = 128
_BYTE_ORDERS = {b"\0\1IM": "<", b"\1\0MI": ">"}  # the header's end in versions 5 to 7
_MATRIX, _COMPRESSED = 14, 15
_VALUE_TYPES = {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}
_SPARSE, _COMPLEX_FLAG = 5, 0x800
# For each MATLAB class that contains arrays, the number of elements that precede them.
_CONTAINERS = {1: 3, 2: 5, 3: 6, 16: 3, 17: 4}
_OPAQUE = 17  # the one class that has no shape
_VARIABLES = ("GTcls", "LabelMap", "S")
_AS_PNG = "Save the mask as a PNG of class numbers."
_SCIPY_ERRORS = (
    *(OSError, ValueError, TypeError, IndexError, ArithmeticError),
    *(NotImplementedError, UnboundLocalError, MemoryError, zlib.error),
)


def decode_label_map(data: bytes, path: PathLike) -> Array:
    """[H,W] as stored in SBD's `GTcls`, PASCAL Context's `LabelMap` or SIFT Flow's `S`."""
    from scipy.io import matlab  # here, because it is slow to import

    data = _inflated(data, path)
    try:
        for name, shape, _ in matlab.whosmat(io.BytesIO(data)):
            if name in _VARIABLES:
                check_size(path, shape[0], int(np.prod(shape[1:], dtype=object)))
                value = matlab.loadmat(io.BytesIO(data), variable_names=[name])[name]
                pixels = value["Segmentation"][0, 0] if name == "GTcls" else value
                if not isinstance(pixels, np.ndarray) or pixels.ndim != 2:
                    raise DataError(f"{path} holds a {name} that is not a map [H,W]. {_AS_PNG}")
                return pixels
    except (matlab.MatReadError, *_SCIPY_ERRORS):
        raise damaged(path, "is damaged, or is not a MATLAB file of version 7 or older") from None
    raise DataError(f"{path} holds none of the variables {', '.join(_VARIABLES)}. {_AS_PNG}")


def _inflated(data: bytes, path: PathLike) -> bytes:
    """Check the file's structure, and return the file uncompressed."""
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
                room -= len(body)
                _require(stream.eof and room > 0)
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
        if kind >> 16:  # a small element, whose type, size and data fit in eight bytes
            kind, size = kind & 0xFFFF, kind >> 16
            start, following = offset + 4, offset + 8
        else:
            start = offset + 8
            following = start + size + (0 if kind == _COMPRESSED else -size % 8)
        _require(start + size <= min(following, len(data)))
        yield kind, data[start : start + size]
        offset = following


def _check_array(body: memoryview, order: str, path: PathLike) -> None:
    if not (parts := list(_elements(body, order))):
        return
    flags, _ = struct.unpack(f"{order}II", parts[0][1])
    array_class = flags & 0xFF
    # A plain array's elements are its flags, shape, name and values. A sparse one adds two indices.
    plain = 6 if array_class == _SPARSE else 4
    if flags & _COMPLEX_FLAG:
        plain += 1  # the imaginary part
    count = _CONTAINERS.get(array_class, plain)
    values, members = parts[:count], parts[count:]
    _require(len(values) == count and all(kind in _VALUE_TYPES for kind, _ in values))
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
