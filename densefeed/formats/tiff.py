"""Reads a TIFF's stored values with tifffile. Pillow and OpenCV only give the displayed colours."""

import io
import itertools
import logging
import math
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, PHOTOMETRIC

from densefeed.errors import ConfigError, DataError, damaged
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
_ORIENTATION, _EXTRA_SAMPLES, _PRIVATE, _GDAL_NO_DATA = 274, 338, 33000, 42113

# tifffile logs each unusual tag, and would do so for every sample in every epoch.
_parsing = ContextVar("parsing", default=False)
logging.getLogger("tifffile").addFilter(lambda _: not _parsing.get())


@dataclass(frozen=True)
class Tiff:
    """A file's first image. Overviews and thumbnails are skipped.

    Attributes:
        pages: That image's page, and every other page of the same size.
        kind: NumPy's letter for the type of the values: "u", "i" or "f".
        alpha: Whether the last band is tagged as opacity.
        inverted: Whether 0 shows as white.
        series: Whether the metadata says that the pages are time points or slices.
        readable: Whether `values` can read the image. It must be grey or RGB, and not JPEG or fax.
        common: Whether OpenCV can read the image: it has all its tiles and a common compression.
        indexed: Whether the image has a palette, and `values` can read the indices.
        inks: Whether the image is CMYK.
        no_data: GDAL's value for a pixel with no measurement. It may be NaN.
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
        with _refusing(self.path), tifffile.TiffFile(io.BytesIO(self.data)) as file:
            pages = (file.pages[page.index].aspage() for page in self.pages)
            values = [_values(page, self.no_data or 0) for page in pages]
            return turned(np.concatenate(values, axis=2), self.orientation)

    def raster(self) -> Raster:
        """The values as a `Raster`. Extra grey pages are bands. Extra colour pages are dropped."""
        file = self if self.grey else replace(self, pages=self.pages[:1])
        values, layers = file.values(), self.bands - self.alpha
        colors = [band for band in range(values.shape[2]) if band % self.bands < layers]
        if not self.grey or (len(file.pages) == 1 and layers <= 2):
            colors = colors[: 1 if self.grey or self.indexed else 3]
        clear = len(colors) in (1, 3) and not (self.series and len(file.pages) > 1)
        return Raster(values, self.bits, self.no_data, colors if clear else None, self.inverted)

    def palette(self) -> Array:
        """uint8 [n,3], if it is `indexed`."""
        with _refusing(self.path), tifffile.TiffFile(io.BytesIO(self.data)) as file:
            return np.asarray(np.asarray(file.pages.first.colormap).T >> 8, np.uint8)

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
        with _refusing(self.path), tifffile.TiffFile(buffer := io.BytesIO(self.data)) as file:
            tags = file.pages.first.tags
            if self.orientation != 1:
                tags[_ORIENTATION].overwrite(1)
            if self.alpha and _EXTRA_SAMPLES in tags:
                tags[_EXTRA_SAMPLES].overwrite((1,) * tags[_EXTRA_SAMPLES].count)
            data, form, start = bytearray(buffer.getvalue()), file.tiff, file.pages.first.offset
            if private:  # end the list of tags, and the list of pages, at the first private tag
                count = (private[-1].offset - start - form.tagnosize) // form.tagsize
                struct.pack_into(form.tagnoformat, data, start, count)
                struct.pack_into(form.offsetformat, data, private[-1].offset, 0)
            return bytes(data)


def parse(data: bytes, path: PathLike) -> Tiff:
    """Read only the tags, and check the image's size against the limits."""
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
        numbers = numbers and first.compression in _READABLE
        untagged_alpha = rgb and bands == 4 and not first.extrasamples
        # tifffile tags every boolean array as MINISWHITE, though its author means 1 as white.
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


@contextmanager
def _refusing(path: PathLike) -> Iterator[None]:
    token = _parsing.set(True)
    try:
        yield
    except (ConfigError, DataError):
        raise
    except Exception:  # a damaged tag may hold any type, so tifffile may raise any exception
        raise damaged(path, "is a truncated or damaged TIFF") from None
    finally:
        _parsing.reset(token)


def _values(page: Any, blank: float) -> Array:
    """[H,W,bands]. GDAL may leave out the strips or tiles that hold nothing but `blank`."""
    pieces = list(zip(page.dataoffsets, page.databytecounts, strict=True))
    # tifffile would fill in pieces that are lost, and would allocate whatever size a tile claims.
    lost = any((offset == 0) != (count == 0) for offset, count in pieces)
    bits = len(pieces) * math.prod(page.chunks) * page.bitspersample
    if lost or len(pieces) != math.prod(page.chunked) or bits > 8 * MAX_FILE_BYTES:
        raise ValueError("the strips or tiles do not fit the image")
    if page.predictor == 2 and page.compression in (COMPRESSION.NONE, COMPRESSION.PACKBITS):
        page.predictor = 1  # libtiff has no predictor for these, whatever the tag says
    page.nodata = blank
    (planes,) = page.asarray(squeeze=False, maxworkers=1).swapaxes(0, 1)  # one slice in depth
    values = np.concatenate(planes, axis=2)
    return values.astype(np.uint8) if values.dtype == bool else values
