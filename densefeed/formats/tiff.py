"""What a TIFF stores, where Pillow and OpenCV give what a viewer would show.

tifffile reads the tags. Its pixels need imagecodecs for LZW, packed bits and predicted floats, so
Pillow's libtiff inflates the bytes.
"""

import io
import logging
import math
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np
import tifffile
from PIL import Image
from tifffile import COMPRESSION, PHOTOMETRIC

from densefeed.errors import DataError, damaged
from densefeed.formats.limits import check_size, overclaimed
from densefeed.samples import Array
from densefeed.storage.store import MAX_FILE_BYTES, PathLike

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
SUFFIXES = (".tif", ".tiff")

_GREY = (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK)
_OF_BYTES = (
    *(COMPRESSION.NONE, COMPRESSION.LZW, COMPRESSION.PACKBITS, COMPRESSION.LZMA),
    *(COMPRESSION.DEFLATE, COMPRESSION.ADOBE_DEFLATE, COMPRESSION.ZSTD),
)
_MOST_PAGES = 1000
_BYTES_AT_ONCE = 1 << 25  # well below what Pillow takes for a bomb
_ORIENTATION, _EXTRA_SAMPLES = 274, 338

# tifffile logs each odd tag, which would be once for every sample of every epoch.
_parsing = ContextVar("parsing", default=False)
logging.getLogger("tifffile").addFilter(lambda _: not _parsing.get())


@dataclass(frozen=True)
class Tiff:
    """A file's first picture. Overviews and thumbnails are passed over.

    Attributes:
        pages: That picture's page, and every other of its size.
        kind: NumPy's letter for its values: "u", "i" or "f".
        alpha: Whether its last band is tagged as opacity.
        inverted: Whether 0 shows as white.
        series: Whether the pages are said to be moments or slices.
        readable: Whether `values` can read it: it is grey or RGB, and no JPEG or fax.
    """

    data: bytes
    path: PathLike
    pages: Sequence[Any]
    bands: int
    bits: int
    kind: str
    grey: bool
    alpha: bool
    inverted: bool
    series: bool
    readable: bool
    orientation: int

    def values(self) -> Array:
        """[H,W,bands] as stored but upright, with each page's bands in turn."""
        with _refusing(self.path):
            pages = [_values(page, self.data) for page in self.pages]
            return turned(np.concatenate(pages, axis=2), self.orientation)

    def require_one_page(self, what: str) -> None:
        if len(self.pages) > 1:
            raise DataError(
                f"{self.path} has {len(self.pages)} pages, and a {what} has one. Save the page"
                f" that is the {what} as a file of its own."
            )

    def for_display(self) -> bytes:
        """The file, less the tags that make libtiff turn it or multiply it by its last band."""
        if self.orientation == 1 and not self.alpha:
            return self.data
        with _refusing(self.path), tifffile.TiffFile(buffer := io.BytesIO(self.data)) as file:
            tags = file.pages.first.tags
            if self.orientation != 1:
                tags[_ORIENTATION].overwrite(1)
            if self.alpha and _EXTRA_SAMPLES in tags:
                tags[_EXTRA_SAMPLES].overwrite((1,) * tags[_EXTRA_SAMPLES].count)
            return buffer.getvalue()


def parse(data: bytes, path: PathLike) -> Tiff:
    """Read the tags alone, and hold them to the limits."""
    with _refusing(path), tifffile.TiffFile(io.BytesIO(data)) as file:
        first = file.pages.first
        size = int(first.imagelength), int(first.imagewidth)
        check_size(path, *size)
        pages = [first]
        for page in (page.aspage() for page in file.pages[1:_MOST_PAGES]):
            if (page.imagelength, page.imagewidth) == size and not page.is_mask:
                pages.append(page)
        bands, bits = int(first.samplesperpixel), int(np.max(first.bitspersample))
        plain = first.compression == COMPRESSION.NONE
        least = 1 if first.photometric == PHOTOMETRIC.YCBCR else bands  # colour may be subsampled
        if math.prod(size) * least * bits > 8 * (len(data) if plain else MAX_FILE_BYTES):
            raise overclaimed(path, *size)
        grey, rgb = first.photometric in _GREY, first.photometric == PHOTOMETRIC.RGB
        readable = (grey or (rgb and bands >= 3)) and first.compression in _OF_BYTES
        untagged_alpha = rgb and bands == 4 and not first.extrasamples
        # tifffile tags every boolean array so, with no thought of how it shows.
        boolean = bits == 1 and (file.is_shaped or str(first.software).startswith("tifffile"))
        imagej = file.imagej_metadata or {}
        orientation = first.tags.valueof(_ORIENTATION, 1)
        return Tiff(
            data,
            path,
            pages,
            bands,
            bits,
            kind={2: "i", 3: "f"}.get(first.sampleformat, "u"),
            grey=grey,
            alpha=untagged_alpha or any(first.extrasamples[-1:]),
            inverted=first.photometric == PHOTOMETRIC.MINISWHITE and not boolean,
            series=max(imagej.get("frames", 1), imagej.get("slices", 1)) > 1,
            readable=readable and isinstance(first.bitspersample, int) and first.dtype is not None,
            orientation=int(orientation) if orientation in range(1, 9) else 1,
        )


def turned(pixels: Array, orientation: int) -> Array:
    """[H,W,...] as a viewer shows it, by TIFF's orientation from 1 to 8, which is EXIF's too."""
    if orientation >= 5:
        pixels = pixels.swapaxes(0, 1)
    down = -1 if orientation in (3, 4, 7, 8) else 1
    across = -1 if orientation in (2, 3, 6, 7) else 1
    return np.ascontiguousarray(pixels[::down, ::across])


@contextmanager
def _refusing(path: PathLike) -> Iterator[None]:
    token = _parsing.set(True)
    try:
        yield
    except DataError:
        raise
    except Exception:  # a damaged tag may hold any type, so tifffile fails in every way
        raise damaged(path, "is a truncated or damaged TIFF") from None
    finally:
        _parsing.reset(token)


def _values(page: Any, data: bytes) -> Array:
    height, width = page.imagelength, page.imagewidth
    planes = page.samplesperpixel if page.planarconfig == 2 else 1
    bands = page.samplesperpixel // planes
    rows, columns = (
        (page.tilelength, page.tilewidth) if page.is_tiled else (page.rowsperstrip, width)
    )
    down, across = math.ceil(height / rows), math.ceil(width / columns)
    row_bytes = math.ceil(columns * bands * page.bitspersample / 8)
    length = down * across * rows if page.is_tiled else height  # a last strip is not filled up
    pieces = list(zip(page.dataoffsets, page.databytecounts, strict=True))
    if len(pieces) != planes * down * across or planes * length * row_bytes > MAX_FILE_BYTES:
        raise ValueError("the strips or tiles do not fit the picture")
    step, inflated = max(1, _BYTES_AT_ONCE // (rows * row_bytes)), []
    for plane in range(planes):
        own = pieces[plane * down * across : (plane + 1) * down * across]
        for start in range(0, len(own), step):
            packed = [data[at : at + count] for at, count in own[start : start + step]]
            shape = (min(step * rows, length - start * rows), row_bytes)
            inflated.append(_inflate(packed, shape, rows, page))
    values = _numbers(np.concatenate(inflated), columns, bands, page)
    values = values.reshape(planes, -1, across, rows if page.is_tiled else 1, columns, bands)
    values = values.transpose(1, 3, 2, 4, 0, 5).reshape(-1, across * columns, planes * bands)
    return values[:height, :width]


def _inflate(pieces: list[bytes], shape: tuple[int, int], rows: int, page: Any) -> Array:
    """uint8 of `shape`. Pillow is given the pieces as the strips of an 8-bit grey TIFF."""
    counts = [len(piece) for piece in pieces]
    body = b"".join(pieces)
    offsets = np.cumsum([8 + 8 * len(pieces), *counts[:-1]]).tolist()
    lists = (8, 8 + 4 * len(pieces)) if len(pieces) > 1 else (offsets[0], counts[0])
    tags = {256: shape[1], 257: shape[0], 258: 8, 259: page.compression, 262: 1}
    tags |= {266: page.fillorder, 273: lists[0], 278: rows, 279: lists[1]}
    if page.compression == COMPRESSION.NONE and sum(counts) < math.prod(shape):
        raise ValueError("the strips are too short")
    parts = [
        struct.pack(f"<4sI{2 * len(pieces)}I", b"II*\0", offsets[0] + len(body), *offsets, *counts),
        body,
        struct.pack("<H", len(tags)),
        *(
            struct.pack("<HHII", tag, 4, len(pieces) if tag in (273, 279) else 1, value)
            for tag, value in tags.items()
        ),
        bytes(4),
    ]
    return np.asarray(Image.open(io.BytesIO(b"".join(parts)), formats=["TIFF"]))


def _numbers(rows: Array, columns: int, bands: int, page: Any) -> Array:
    """Rows of bytes as [rows,columns,bands], in this machine's byte order."""
    bits, shape = page.bitspersample, (len(rows), columns, bands)
    dtype = np.dtype(np.uint8 if bits == 1 else page.dtype).newbyteorder("=")
    if bits != 8 * dtype.itemsize:
        if dtype.kind != "u" or page.predictor != 1:
            raise ValueError("packed values are read only if they are plain and unsigned")
        each = np.unpackbits(rows, axis=1, count=columns * bands * bits).reshape(*shape, bits)
        return np.asarray(each @ (1 << np.arange(bits)[::-1]).astype(dtype))
    if page.predictor == 3:  # differences of bytes, with every value's first byte first
        rows = rows.reshape(len(rows), -1, bands).cumsum(1, np.uint8)
        rows = rows.reshape(len(rows), dtype.itemsize, -1).swapaxes(1, 2).copy()
        return rows.view(dtype.newbyteorder(">")).astype(dtype).reshape(shape)
    values = rows.view(dtype.newbyteorder(page.parent.byteorder)).astype(dtype).reshape(shape)
    if page.predictor == 1 or page.compression in (COMPRESSION.NONE, COMPRESSION.PACKBITS):
        return values
    if page.predictor != 2:
        raise ValueError("an unknown predictor")
    whole = np.dtype(f"u{dtype.itemsize}")
    return values.view(whole).cumsum(1, whole).view(dtype)
