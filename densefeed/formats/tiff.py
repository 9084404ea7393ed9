"""What a TIFF stores, where Pillow and OpenCV give what a viewer would show.

tifffile reads the tags. Its pixels need imagecodecs for LZW, packed bits and predicted floats, so
Pillow's libtiff inflates the bytes. Only rare kinds of compression are left to that large package.
"""

import functools
import importlib.util
import io
import itertools
import logging
import math
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

import numpy as np
import tifffile
from PIL import Image
from tifffile import COMPRESSION, PHOTOMETRIC

from densefeed.errors import ConfigError, DataError, damaged
from densefeed.extras import missing
from densefeed.formats.levels import Raster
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
_RARE = (
    *(COMPRESSION.LERC, COMPRESSION.WEBP, COMPRESSION.JPEGXL, COMPRESSION.JPEGXL_DNG),
    *(COMPRESSION.JPEG2000, COMPRESSION.PNG),
)
_NOT_IN_OPENCV = {COMPRESSION.ZSTD, COMPRESSION.LZMA, *_RARE} - {COMPRESSION.WEBP}
_MOST_PAGES = 1000
_BYTES_AT_ONCE = 1 << 25  # well below what Pillow takes for a bomb
_ORIENTATION, _EXTRA_SAMPLES, _PRIVATE, _GDAL_NO_DATA = 274, 338, 33000, 42113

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
        common: Whether viewers read it too: it has all its tiles, and a usual compression.
        indexed: Whether it has a palette, whose indices `values` can read.
        inks: Whether it is CMYK.
        no_data: The value that GDAL has put where nothing was measured, which may be NaN.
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
    common: bool
    indexed: bool
    inks: bool
    no_data: float | None
    orientation: int

    def values(self) -> Array:
        """[H,W,bands] as stored but upright, with each page's bands in turn."""
        with _refusing(self.path):
            pages = [self._values_of(page) for page in self.pages]
            return turned(np.concatenate(pages, axis=2), self.orientation)

    def raster(self) -> Raster:
        """Its `values`. Further pages of grey are bands, but those of colour are other pictures."""
        file = self if self.grey else replace(self, pages=self.pages[:1])
        values, layers = file.values(), self.bands - self.alpha
        colors = [band for band in range(values.shape[2]) if band % self.bands < layers]
        if not self.grey or (len(file.pages) == 1 and layers <= 2):
            colors = colors[: 1 if self.grey or self.indexed else 3]
        said = len(colors) in (1, 3) and not (self.series and len(file.pages) > 1)
        return Raster(values, self.bits, self.no_data, colors if said else None, self.inverted)

    def palette(self) -> Array:
        """uint8 [n,3], if it is `indexed`."""
        with _refusing(self.path), tifffile.TiffFile(io.BytesIO(self.data)) as file:
            return np.asarray(np.asarray(file.pages.first.colormap).T >> 8, np.uint8)

    def _values_of(self, page: Any) -> Array:
        if page.compression in _OF_BYTES and (page.compression != COMPRESSION.ZSTD or _has_zstd()):
            return _values(page, self.data, self.no_data or 0)
        if not importlib.util.find_spec("imagecodecs"):
            kind = f"{self.path}, compressed by {COMPRESSION(page.compression).name},"
            raise missing("imagecodecs", kind, "formats")
        with tifffile.TiffFile(io.BytesIO(self.data)) as file:
            planes = file.pages[page.index].aspage().asarray(squeeze=False, maxworkers=1)
        return np.asarray(np.concatenate(planes[:, 0], axis=2))

    def require_one_page(self, what: str) -> None:
        if len(self.pages) > 1:
            raise DataError(
                f"{self.path} has {len(self.pages)} pages, and a {what} has one. Save the page"
                f" that is the {what} as a file of its own."
            )

    def for_display(self) -> bytes:
        """The file, less the tags that make libtiff turn it or multiply it by its last band, and
        less private ones, such as GeoTIFF's, of which OpenCV would warn at every read."""
        entries = list(self.pages[0].tags.values())
        private = list(itertools.takewhile(lambda tag: tag.code >= _PRIVATE, entries[::-1]))
        if self.orientation == 1 and not self.alpha and not private:
            return self.data
        with _refusing(self.path), tifffile.TiffFile(buffer := io.BytesIO(self.data)) as file:
            tags = file.pages.first.tags
            if self.orientation != 1:
                tags[_ORIENTATION].overwrite(1)
            if self.alpha and _EXTRA_SAMPLES in tags:
                tags[_EXTRA_SAMPLES].overwrite((1,) * tags[_EXTRA_SAMPLES].count)
            data, form, start = bytearray(buffer.getvalue()), file.tiff, file.pages.first.offset
            if private:  # end the list of tags, and of pages, where they begin
                count = (private[-1].offset - start - form.tagnosize) // form.tagsize
                struct.pack_into(form.tagnoformat, data, start, count)
                struct.pack_into(form.offsetformat, data, private[-1].offset, 0)
            return bytes(data)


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
        numbers = isinstance(first.bitspersample, int) and first.dtype is not None
        numbers = numbers and first.compression in (*_OF_BYTES, *_RARE)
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
            readable=numbers and (grey or (rgb and bands >= 3)),
            common=first.compression not in _NOT_IN_OPENCV and all(first.databytecounts),
            indexed=numbers and first.photometric == PHOTOMETRIC.PALETTE,
            inks=first.photometric == PHOTOMETRIC.SEPARATED,
            no_data=_no_data(first) if numbers else None,
            orientation=int(orientation) if orientation in range(1, 9) else 1,
        )


def _no_data(page: Any) -> float | None:
    """The tag's text as a value of the page's type, or None if it can be none."""
    try:
        text = str(page.tags.valueof(_GDAL_NO_DATA)).replace(",", ".").strip()
        value = int(text) if text.lstrip("-").isdigit() else float(text)
    except ValueError:
        return None
    if page.dtype.kind == "f":
        top = float(np.finfo(page.dtype).max)
        if math.isclose(abs(value), top, rel_tol=1e-5):  # it is often written with few digits
            return math.copysign(top, value)
        return None if top < abs(value) < math.inf else float(page.dtype.type(value))
    limits = np.iinfo(np.uint8 if page.dtype == bool else page.dtype)
    return int(value) if limits.min <= value <= limits.max and not value % 1 else None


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
    except (ConfigError, DataError):
        raise
    except Exception:  # a damaged tag may hold any type, so tifffile fails in every way
        raise damaged(path, "is a truncated or damaged TIFF") from None
    finally:
        _parsing.reset(token)


def _values(page: Any, data: bytes, blank: float) -> Array:
    """GDAL may leave out the pieces that hold nothing but `blank`, with no offset and no bytes."""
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
    absent = [number for number, piece in enumerate(pieces) if piece == (0, 0)]
    step, inflated = 1 if absent else max(1, _BYTES_AT_ONCE // (rows * row_bytes)), []
    for plane in range(planes):
        own = pieces[plane * down * across : (plane + 1) * down * across]
        for start in range(0, len(own), step):
            packed = [data[at : at + count] for at, count in own[start : start + step]]
            shape = (min(step * rows, length - start * rows), row_bytes)
            left_out = own[start] == (0, 0)
            inflated.append(
                np.zeros(shape, np.uint8) if left_out else _inflate(packed, shape, rows, page)
            )
    values = _numbers(np.concatenate(inflated), columns, bands, page)
    values = values.reshape(planes, -1, across, rows if page.is_tiled else 1, columns, bands)
    values = values.transpose(1, 3, 2, 4, 0, 5).reshape(-1, across * columns, planes * bands)
    for number in absent:
        plane, y, x = map(int, np.unravel_index(number, (planes, down, across)))
        piece = values[y * rows : (y + 1) * rows, x * columns : (x + 1) * columns]
        piece[..., plane * bands : (plane + 1) * bands] = blank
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


@functools.cache
def _has_zstd() -> bool:
    """Older builds of Pillow lack it, and list no such feature."""
    one_byte = bytes.fromhex("28b52ffd 2001 090000 00")
    try:
        _inflate([one_byte], (1, 1), 1, SimpleNamespace(compression=COMPRESSION.ZSTD, fillorder=1))
    except OSError:
        return False
    return True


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
