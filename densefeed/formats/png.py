"""Checks on every PNG, and a fast decoder for the usual ones: 8 bits a channel, not interlaced."""

import struct
from collections.abc import Iterator

import deflate
import numpy as np

from densefeed.compiled import kernel
from densefeed.errors import DataError, damaged
from densefeed.formats.limits import MOST_INFLATION, check_size, overclaimed
from densefeed.samples import Array
from densefeed.storage.store import PathLike

SIGNATURE = b"\x89PNG\r\n\x1a\n"
HEADER_BYTES = 33
GREY, RGB, PALETTE = 0, 2, 3
_HEADER = SIGNATURE + b"\0\0\0\rIHDR"
_CHANNELS = {GREY: 1, RGB: 3, PALETTE: 1, 4: 2, 6: 4}
_CRITICAL = (b"IHDR", b"PLTE", b"IDAT")
_NOTES = (b"tEXt", b"zTXt", b"iTXt", b"iCCP")


def read_size(data: bytes, path: PathLike) -> tuple[int, int]:
    """The height and width in the first `HEADER_BYTES` of a PNG, checked against the limits."""
    intact = len(data) >= HEADER_BYTES and deflate.crc32(data[12:29]) == int.from_bytes(data[29:33])
    if not (intact and data.startswith(_HEADER) and data[25] in _CHANNELS):
        raise damaged(path, "is not a PNG, or its header is damaged")
    width, height = struct.unpack_from(">II", data, 16)
    check_size(path, height, width)
    return height, width


def verified(data: bytes, path: PathLike) -> bytes:
    """The PNG without its text and colour profile, since Pillow and OpenCV refuse long ones.

    This also checks the size and the checksums, which Pillow does not do when it reads pixels.
    """
    height, width = read_size(data, path)
    chunks = list(_walk(data, path))
    packed = sum(len(chunk) - 12 for kind, chunk in chunks if kind == b"IDAT")
    if height * width * data[24] * _CHANNELS[data[25]] > 8 * MOST_INFLATION * packed:
        raise overclaimed(path, height, width)
    # Some programs write the orientation in a text chunk named exif, so that chunk is kept.
    kept = [c for kind, c in chunks if kind not in _NOTES or bytes(c[8:13]) == b"exif\0"]
    end = len(SIGNATURE) + sum(len(chunk) for _, chunk in chunks)
    return data if len(kept) == len(chunks) else b"".join([SIGNATURE, *kept, data[end:]])


def is_plain(data: bytes, color_type: int) -> bool:
    """Whether `data` is a PNG of that colour type which `decode_plain` reads."""
    # Depth, colour type, compression, filter method, interlace.
    return data.startswith(_HEADER) and data[24:29] == bytes([8, color_type, 0, 0, 0])


def decode_plain(data: bytes, path: PathLike) -> Array:
    """uint8 [H,W,3] for RGB; [H,W] of grey values or palette indices."""
    height, width = read_size(data, path)
    channels = _CHANNELS[data[25]]
    compressed, expected = b"".join(_chunks(data, path, b"IDAT")), height * (1 + channels * width)
    if expected > MOST_INFLATION * len(compressed):
        raise overclaimed(path, height, width)
    try:
        filtered = np.frombuffer(deflate.zlib_decompress(compressed, expected), np.uint8)
    except deflate.DeflateError:  # which includes a wrong checksum
        raise damaged(path, "is a PNG with damaged pixel data") from None
    pixels = np.empty((height, channels * width), np.uint8)
    if len(filtered) != expected or not _unfilter(filtered.reshape(height, -1), pixels, channels):
        raise damaged(path, "is a PNG with damaged pixel data")
    return pixels.reshape(height, width, 3) if channels == 3 else pixels


def palette(data: bytes, path: PathLike) -> Array:
    """uint8 [n,3]."""
    entries = b"".join(_chunks(data, path, b"PLTE"))
    return np.frombuffer(entries, np.uint8, len(entries) // 3 * 3).reshape(-1, 3)


def _chunks(data: bytes, path: PathLike, wanted: bytes) -> Iterator[memoryview]:
    """The bodies of one kind of chunk."""
    return (chunk[8:-4] for kind, chunk in _walk(data, path) if kind == wanted)


def _walk(data: bytes, path: PathLike) -> Iterator[tuple[bytes, memoryview]]:
    """Each chunk before IEND, with its kind. Checksums are verified on the way."""
    view, offset = memoryview(data), len(SIGNATURE)
    while offset + 12 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, offset)
        if kind == b"IEND":
            return
        if (end := offset + 8 + length) + 4 > len(data):
            break
        # A kind in lower case is optional. Of those, only tRNS and eXIf affect the pixels here.
        matters = kind[:1].isupper() or kind in (b"tRNS", b"eXIf")
        if matters and deflate.crc32(view[offset + 4 : end]) != int.from_bytes(view[end : end + 4]):
            raise damaged(path, "is a damaged PNG: a checksum is wrong")
        if kind[:1].isupper() and kind not in _CRITICAL:
            raise DataError(
                f"{path} has the chunk {kind.decode('latin-1')!r}, which is not part of the"
                " standard and may change what its pixels mean. Save it again as a standard PNG."
            )
        yield kind, view[offset : end + 4]
        offset = end + 4
    raise damaged(path, "is a truncated PNG")


@kernel
def _unfilter(filtered: Array, pixels: Array, channels: int) -> bool:
    """Undo each row's prediction filter. False if a row names an unknown one."""
    above = np.zeros(pixels.shape[1], np.uint8)
    for y in range(len(pixels)):
        kind, deltas, row = filtered[y, 0], filtered[y, 1:], pixels[y]
        if kind == 0:
            for x in range(len(row)):
                row[x] = deltas[x]
        elif kind == 2:
            for x in range(len(row)):
                row[x] = deltas[x] + above[x]
        elif kind <= 4 and channels == 1:
            _undo_single(kind, deltas, above, row)
        elif kind == 1:
            _undo_left(deltas, row)
        elif kind == 3:
            _undo_average(deltas, above, row)
        elif kind == 4:
            _undo_paeth(deltas, above, row)
        else:
            return False
        above = row
    return True


@kernel
def _undo_single(kind: int, deltas: Array, above: Array, row: Array) -> None:
    left = corner = 0
    for x in range(len(row)):
        up = 0 + above[x]  # Adding 0 makes it a signed integer, as in `_undo_paeth`.
        guess = left if kind == 1 else (left + up) >> 1 if kind == 3 else _paeth(left, up, corner)
        left, corner = (deltas[x] + guess) & 255, up
        row[x] = left


# Each byte depends on its left neighbour, so these kernels keep the three channels in registers.


@kernel
def _undo_left(deltas: Array, row: Array) -> None:
    r = g = b = 0
    for x in range(len(row) // 3):
        r, g, b = r + deltas[3 * x], g + deltas[3 * x + 1], b + deltas[3 * x + 2]
        row[3 * x], row[3 * x + 1], row[3 * x + 2] = r, g, b


@kernel
def _undo_average(deltas: Array, above: Array, row: Array) -> None:
    r = g = b = 0
    for x in range(len(row) // 3):
        r = (deltas[3 * x] + ((r + above[3 * x]) >> 1)) & 255
        g = (deltas[3 * x + 1] + ((g + above[3 * x + 1]) >> 1)) & 255
        b = (deltas[3 * x + 2] + ((b + above[3 * x + 2]) >> 1)) & 255
        row[3 * x], row[3 * x + 1], row[3 * x + 2] = r, g, b


@kernel
def _undo_paeth(deltas: Array, above: Array, row: Array) -> None:
    r = g = b = corner_r = corner_g = corner_b = 0
    for x in range(len(row) // 3):
        up_r, up_g, up_b = 0 + above[3 * x], 0 + above[3 * x + 1], 0 + above[3 * x + 2]
        r = (deltas[3 * x] + _paeth(r, up_r, corner_r)) & 255
        g = (deltas[3 * x + 1] + _paeth(g, up_g, corner_g)) & 255
        b = (deltas[3 * x + 2] + _paeth(b, up_b, corner_b)) & 255
        row[3 * x], row[3 * x + 1], row[3 * x + 2] = r, g, b
        corner_r, corner_g, corner_b = up_r, up_g, up_b


@kernel
def _paeth(left: int, up: int, corner: int) -> int:
    """The neighbour nearest to left + up - corner. Bit masks are faster here than branches."""
    to_left, to_up = abs(up - corner), abs(left - corner)
    to_corner = abs(left + up - 2 * corner)
    other = up ^ ((up ^ corner) & ((to_corner - to_up) >> 63))
    return left ^ ((left ^ other) & ((min(to_up, to_corner) - to_left) >> 63))
