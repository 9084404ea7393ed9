"""Reads a TIFF's stored values with tifffile. Pillow and OpenCV only give the displayed colours."""

import io
import itertools
import logging
import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, PHOTOMETRIC

from densefeed.errors import ConfigError, DataError, OutageError, damaged
from densefeed.formats.levels import Raster
from densefeed.formats.limits import check_size, overclaimed
from densefeed.samples import Array
from densefeed.storage.store import MAX_FILE_BYTES, PathLike

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
SUFFIXES = (".tif", ".tiff")

_GREY = (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK)
_NOT_IN_OPENCV = {
    *(COMPRESSION.ZSTD, COMPRESSION.LZMA, COMPRESSION.LERC, COMPRESSION.PNG),
    *(COMPRESSION.JPEGXL, COMPRESSION.JPEGXL_DNG, COMPRESSION.JPEG2000),
}
_READABLE = _NOT_IN_OPENCV | {
    *(COMPRESSION.NONE, COMPRESSION.LZW, COMPRESSION.PACKBITS),
    *(COMPRESSION.DEFLATE, COMPRESSION.ADOBE_DEFLATE, COMPRESSION.WEBP),
}
_MOST_PAGES = 1000
ORIENTATION, _EXTRA_SAMPLES, _PRIVATE, _GDAL_NO_DATA = 274, 338, 33000, 42113

# tifffile logs each unusual tag, and would do so for every sample in every epoch.
_parsing = ContextVar("parsing", default=False)
logging.getLogger("tifffile").addFilter(lambda _: not _parsing.get())


class Tiff:
    """A file's first image. Overviews and thumbnails are skipped.

    Attributes:
        pages: That image's page, and every other page of the same size.
        kind: NumPy's letter for the type of the values: "u", "i" or "f".
        alpha: Whether the last band is tagged as opacity.
        inverted: Whether 0 shows as white.
        series: Whether the metadata says that the pages are time points or slices.
        readable: Whether `values` can read the image. It must be grey or RGB, and not JPEG or fax.
        opencv_reads: Whether the image has all its tiles, and a compression that OpenCV knows.
        indexed: Whether the image has a palette, and `values` can read the indices.
        cmyk: Whether the image is CMYK.
        no_data: GDAL's value for a pixel with no measurement. It may be NaN.
    """

    def __init__(self, data: bytes, path: PathLike) -> None:
        """Read only the tags, and check the image's size against the limits."""
        self.data, self.path = data, path
        with parsing(path):
            file = tifffile.TiffFile(io.BytesIO(data))  # it stays open, for the pages to read from
            first = file.pages.first
            size = int(first.imagelength), int(first.imagewidth)
            check_size(path, *size)
            self.pages: list[Any] = [first]
            for page in (page.aspage() for page in file.pages[1:_MOST_PAGES]):
                if (page.imagelength, page.imagewidth) == size and not page.is_mask:
                    self.pages.append(page)
            self.bands, self.bits = int(first.samplesperpixel), int(np.max(first.bitspersample))
            photometric, compression = first.photometric, first.compression
            least = 1 if photometric == PHOTOMETRIC.YCBCR else self.bands  # it may be subsampled
            most_bytes = len(data) if compression == COMPRESSION.NONE else MAX_FILE_BYTES
            if math.prod(size) * least * self.bits > 8 * most_bytes:
                raise overclaimed(path, *size)

            self.kind = {2: "i", 3: "f"}.get(first.sampleformat, "u")
            self.grey, rgb = photometric in _GREY, photometric == PHOTOMETRIC.RGB
            untagged_alpha = rgb and self.bands == 4 and not first.extrasamples
            self.alpha = untagged_alpha or any(first.extrasamples[-1:])
            # tifffile tags every boolean array as MINISWHITE, though its author means 1 as white.
            boolean = self.bits == 1 and written_by_tifffile(file)
            self.inverted = photometric == PHOTOMETRIC.MINISWHITE and not boolean
            imagej = file.imagej_metadata or {}
            self.series = max(imagej.get("frames", 1), imagej.get("slices", 1)) > 1
            numbers = isinstance(first.bitspersample, int) and first.dtype is not None
            numbers = numbers and compression in _READABLE
            self.readable = numbers and (self.grey or (rgb and self.bands >= 3))
            self.opencv_reads = compression not in _NOT_IN_OPENCV and all(first.databytecounts)
            self.indexed = numbers and photometric == PHOTOMETRIC.PALETTE
            self.cmyk = photometric == PHOTOMETRIC.SEPARATED
            self.no_data = no_data_of(first) if numbers else None
            orientation = first.tags.valueof(ORIENTATION, 1)
            self.orientation = int(orientation) if orientation in range(1, 9) else 1

    def values(self, most_pages: int | None = None) -> Array:
        """The stored values [H,W,bands], rotated upright. Don't write to the result.

        The bands of each page follow those of the page before.
        """
        with parsing(self.path):
            pages = self.pages[:most_pages]
            values = [_values(page, self.data, self.no_data or 0) for page in pages]
            joined = values[0] if len(values) == 1 else np.concatenate(values, axis=2)
            return turned(joined, self.orientation)

    def raster(self) -> Raster:
        """The values as a `Raster`. Extra grey pages are bands. Extra colour pages are dropped."""
        pages = len(self.pages) if self.grey else 1
        values, layers = self.values(pages), self.bands - self.alpha
        colors = [band for band in range(values.shape[2]) if band % self.bands < layers]
        if not self.grey or (pages == 1 and layers <= 2):
            colors = colors[: 1 if self.grey or self.indexed else 3]
        are_colors = len(colors) in (1, 3) and not (self.series and pages > 1)
        chosen = colors if are_colors else None
        return Raster(values, self.bits, self.no_data, chosen, self.inverted, self.alpha)

    def palette(self) -> Array:
        """uint8 [n,3], if it is `indexed`."""
        with parsing(self.path):
            return np.asarray(np.asarray(self.pages[0].colormap).T >> 8, np.uint8)

    def require_one_page(self, what: str) -> None:
        if len(self.pages) > 1:
            raise DataError(
                f"{self.path} has {len(self.pages)} pages, and a {what} has one. Save the page"
                f" that is the {what} as a file of its own."
            )

    def for_display(self) -> bytes:
        """The file prepared for OpenCV, with its orientation, alpha and private tags neutralised.

        libtiff would otherwise rotate the image and multiply it by its last band, and OpenCV would
        warn of each private tag, such as GeoTIFF's, at every read.
        """
        entries = list(self.pages[0].tags.values())
        private = list(itertools.takewhile(lambda tag: tag.code >= _PRIVATE, entries[::-1]))
        if self.orientation == 1 and not self.alpha and not private:
            return self.data
        with parsing(self.path), tifffile.TiffFile(buffer := io.BytesIO(self.data)) as file:
            tags = file.pages.first.tags
            if self.orientation != 1:
                tags[ORIENTATION].overwrite(1)
            if self.alpha and _EXTRA_SAMPLES in tags:
                tags[_EXTRA_SAMPLES].overwrite((1,) * tags[_EXTRA_SAMPLES].count)
            data, form, start = bytearray(buffer.getvalue()), file.tiff, file.pages.first.offset
            if private:  # end the list of tags, and the list of pages, at the first private tag
                count = (private[-1].offset - start - form.tagnosize) // form.tagsize
                struct.pack_into(form.tagnoformat, data, start, count)
                struct.pack_into(form.offsetformat, data, private[-1].offset, 0)
            return bytes(data)


@contextmanager
def parsing(path: PathLike) -> Iterator[None]:
    """In this context tifffile logs nothing, and its errors become a DataError."""
    token = _parsing.set(True)
    try:
        yield
    except (ConfigError, DataError, OutageError):
        raise
    except Exception:  # a damaged tag may hold any type, so tifffile may raise any exception
        raise damaged(path, "is a truncated or damaged TIFF") from None
    finally:
        _parsing.reset(token)


def written_by_tifffile(file: tifffile.TiffFile) -> bool:
    return file.is_shaped or str(file.pages.first.software).startswith("tifffile")


def correct_predictor(page: Any) -> None:
    """libtiff applies no predictor to uncompressed or PackBits data, whatever the tag says."""
    if page.predictor == 2 and page.compression in (COMPRESSION.NONE, COMPRESSION.PACKBITS):
        page.predictor = 1


def no_data_of(page: Any) -> float | None:
    """GDAL's no-data value, or None if it is absent or does not fit the page's type."""
    try:
        text = str(page.tags.valueof(_GDAL_NO_DATA)).replace(",", ".").strip()
        value = int(text) if text.lstrip("-").isdigit() else float(text)
    except ValueError:
        return None
    if page.dtype.kind == "f":
        top = float(np.finfo(page.dtype).max)
        if math.isclose(abs(value), top, rel_tol=1e-5):  # the maximum is often written rounded
            return math.copysign(top, value)
        return None if top < abs(value) < math.inf else float(page.dtype.type(value))
    limits = np.iinfo(np.uint8 if page.dtype == bool else page.dtype)
    return int(value) if limits.min <= value <= limits.max and not value % 1 else None


def turned(pixels: Array, orientation: int) -> Array:
    """[H,W,...] rotated and flipped by an orientation from 1 to 8, as TIFF and EXIF define it."""
    if orientation >= 5:
        pixels = pixels.swapaxes(0, 1)
    down = -1 if orientation in (3, 4, 7, 8) else 1
    across = -1 if orientation in (2, 3, 6, 7) else 1
    return np.ascontiguousarray(pixels[::down, ::across])


def _values(page: Any, data: bytes, blank: float) -> Array:
    """[H,W,bands]. GDAL may leave out the strips or tiles that hold nothing but `blank`."""
    offsets, counts = page.dataoffsets, page.databytecounts
    # tifffile would fill in pieces that are lost, and would allocate whatever size a tile claims.
    lost = list(map(bool, offsets)) != list(map(bool, counts))
    bits = len(offsets) * math.prod(page.chunks) * page.bitspersample
    if lost or len(offsets) != math.prod(page.chunked) or bits > 8 * MAX_FILE_BYTES:
        raise ValueError("the strips or tiles do not fit the image")
    correct_predictor(page)
    page.nodata = blank
    dtype = page.dtype.newbyteorder(page.parent.byteorder)
    if page.is_final and dtype.isnative and all(counts) and offsets[0] % dtype.itemsize == 0:
        stored = np.frombuffer(data, page.dtype, page.size, offsets[0]).reshape(page.shaped)
    else:
        stored = page.asarray(squeeze=False, maxworkers=1)
    (planes,) = stored.swapaxes(0, 1)  # one slice in depth
    values = planes[0] if len(planes) == 1 else np.concatenate(planes, axis=2)
    return values.astype(np.uint8) if values.dtype == bool else values
