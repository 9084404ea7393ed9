"""Reads windows of a TIFF of any size. Only the strips or tiles that a window needs are fetched."""

import io
import itertools
import math
import struct
from collections.abc import Iterator
from typing import Any

import imagecodecs
import numpy as np
import tifffile
from tifffile import COMPRESSION, PHOTOMETRIC

from densefeed.errors import DataError, file_error
from densefeed.formats import tiff
from densefeed.formats.georeferencing import Grid, grid_of
from densefeed.formats.limits import MAX_PIXELS
from densefeed.samples import Array
from densefeed.storage.archive_index import Ranges
from densefeed.storage.store import Store, absent_file

_CONVERT = "Convert it to a tiled TIFF, as with gdal_translate -co TILED=YES."
_DIRECT_COLORS = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR)
_HEADER_BYTES = 1 << 16
_MOST_PAGES = 32  # enough to get past a file's overviews
_GDAL_TAGS = (42112, 42113)  # the metadata and the no-data value


class TiffWindows:
    """The first image of a TIFF in a store. Several threads may read windows at once.

    Attributes:
        grid: The image's size and georeferencing.
        no_data: GDAL's value for a pixel with no measurement. It may be NaN.
        shows_as_stored: Whether its values are 8-bit grey levels or colours, which need no mapping.
        may_lack_data: Whether it has a no-data value, or floats, which may be NaN.
    """

    def __init__(self, store: Store, path: str) -> None:
        """Read only the tags."""
        self._store, self._path, self._name = store, path, store.name(path)
        self._headers: dict[tuple[int, ...], bytes] = {}  # by the shape of a window
        if not (stamp := store.stamp(path)):
            raise absent_file(self._name)
        stream = io.BufferedReader(Ranges(store, path, stamp.size), _HEADER_BYTES)
        if not stream.peek(4).startswith(tiff.SIGNATURES):
            raise file_error(self._name, "is not a TIFF, which dataset.tile needs", _CONVERT)
        with tiff.parsing(self._name), tifffile.TiffFile(stream) as file:
            page: Any = file.pages.first
            self._page = page
            self.grid = grid_of(page, self._name)
            self.no_data = tiff.no_data_of(page)
            self.may_lack_data = self.no_data is not None or page.dtype.kind == "f"
            eight_bits = page.dtype == np.uint8 and page.bitspersample == 8
            self.shows_as_stored = eight_bits and page.photometric in _DIRECT_COLORS
            self._options = _writing_options(file)
            self._obstacle = _obstacle(file)
            tiff.correct_predictor(page)
            self._whole_bytes = page.bitspersample == 8 * page.dtype.itemsize
            usual_bits = self._whole_bytes and page.fillorder == 1
            plain = usual_bits and page.compression == COMPRESSION.NONE and page.predictor == 1
            self._plain = plain and all(page.databytecounts)
            self._lzw = usual_bits and page.compression == COMPRESSION.LZW
            if self._lzw:
                page.compression = COMPRESSION.NONE  # tifffile then only undoes the predictor
            self._decode = page.decode
            counts = {len(page.dataoffsets), len(page.databytecounts), math.prod(page.chunked)}
            if max(page.databytecounts) > stamp.size:
                raise ValueError("a strip or tile is longer than the file")
            if len(counts) > 1 or not min(self.grid.size):
                raise ValueError("the strips or tiles do not fit the image")

    def require_windows(self) -> None:
        """Refuse a file that can only be read whole."""
        if self._obstacle:
            cause = f"{self._obstacle}, so dataset.tile cannot read parts of it"
            raise file_error(self._name, cause, _CONVERT)

    def values(self, rows: slice, columns: slice) -> Array:
        """[h,w,bands] as stored."""
        page = self._page
        size = (rows.stop - rows.start, columns.stop - columns.start)
        window = np.empty((*size, page.samplesperpixel), page.dtype)
        with tiff.parsing(self._name):
            if self._plain and page.is_tiled:
                self._read_plain_tiles(rows, columns, window)
            elif self._plain:
                self._read_rows(rows, columns, window)
            else:
                self._read_chunks(rows, columns, window)
        return window

    def as_tiff(self, rows: slice, columns: slice) -> bytes:
        """The window as an uncompressed TIFF, with the tags that say what its values mean."""
        values = self.values(rows, columns)
        if not self._whole_bytes:  # tifffile must pack the bits
            return self._encoded(values)
        if values.shape not in self._headers:  # tifffile writes the values last
            self._headers[values.shape] = self._encoded(values)[: -values.nbytes]
        return b"".join([self._headers[values.shape], values.data])

    def _encoded(self, values: Array) -> bytes:
        pixels, buffer = values[..., 0] if values.shape[2] == 1 else values, io.BytesIO()
        if pixels.dtype == bool and "colormap" in self._options:
            pixels = pixels.astype(np.uint8)
        with tiff.parsing(self._name):
            tifffile.imwrite(buffer, pixels, **self._options)
        return buffer.getvalue()

    def _touched(self, rows: slice, columns: slice) -> dict[int, tuple[int, int, int]]:
        """Each strip or tile in the window, by its number: its plane, first row and column."""
        planes, _, height, width, _ = self._page.shaped
        high, wide = _chunk_size(self._page)
        down, across = math.ceil(height / high), math.ceil(width / wide)
        places = itertools.product(
            range(planes),
            range(rows.start // high, math.ceil(rows.stop / high)),
            range(columns.start // wide, math.ceil(columns.stop / wide)),
        )
        return {(p * down + y) * across + x: (p, y * high, x * wide) for p, y, x in places}

    def _read_chunks(self, rows: slice, columns: slice, window: Array) -> None:
        """Decode each strip or tile that the window touches."""
        page, touched = self._page, self._touched(rows, columns)
        (high, wide), bands = _chunk_size(page), page.shaped[-1]
        ranges = [(page.dataoffsets[n], page.databytecounts[n]) for n in touched]
        for number, data in zip(touched, self._fetch(ranges), strict=True):
            plane, top, left = touched[number]
            if (page.dataoffsets[number] == 0) != (not data):
                raise ValueError("a strip or tile is lost")
            if self._lzw and data:
                lines = high if page.is_tiled else min(high, page.imagelength - top)
                data = _lzw_by_libtiff(data, lines * wide * bands * window.itemsize)
            chunk, *_ = self._decode(
                data or None, number, jpegtables=page.jpegtables, jpegheader=page.jpegheader
            )
            (y_chunk, y), (x_chunk, x) = shared(top, high, rows), shared(left, wide, columns)
            target = window[y, x, plane : plane + bands]
            # GDAL may leave out a strip or tile that holds no data.
            target[...] = (self.no_data or 0) if chunk is None else chunk[0, y_chunk, x_chunk]

    def _read_plain_tiles(self, rows: slice, columns: slice, window: Array) -> None:
        """Read only the window's rows of each uncompressed tile."""
        page, touched = self._page, self._touched(rows, columns)
        (high, wide), bands = _chunk_size(page), page.shaped[-1]
        stored = page.dtype.newbyteorder(page.parent.byteorder)
        line, ranges = wide * bands * stored.itemsize, []
        for number, (_, top, _) in touched.items():
            y = shared(top, high, rows)[0]
            ranges.append((page.dataoffsets[number] + y.start * line, (y.stop - y.start) * line))
        for (plane, top, left), data in zip(touched.values(), self._fetch(ranges), strict=True):
            y, (x_tile, x) = shared(top, high, rows)[1], shared(left, wide, columns)
            values = np.frombuffer(data, stored).reshape(-1, wide, bands)
            window[y, x, plane : plane + bands] = values[:, x_tile]

    def _read_rows(self, rows: slice, columns: slice, window: Array) -> None:
        """Read an uncompressed file row by row, since one of its strips may be the whole image."""
        page = self._page
        planes, _, height, width, bands = page.shaped
        stored = page.dtype.newbyteorder(page.parent.byteorder)
        pixel, high = bands * stored.itemsize, page.rowsperstrip
        for plane in range(planes):
            first = plane * math.ceil(height / high)
            starts = (
                page.dataoffsets[first + y // high] + (y % high * width + columns.start) * pixel
                for y in range(rows.start, rows.stop)
            )
            data = b"".join(self._fetch([(start, window.shape[1] * pixel) for start in starts]))
            values = np.frombuffer(data, stored).reshape(*window.shape[:2], bands)
            window[..., plane : plane + bands] = values

    def _fetch(self, ranges: list[tuple[int, int]]) -> Iterator[bytes]:
        """The bytes of each (start, count)."""
        for (_, count), data in zip(ranges, self._store.ranges(self._path, ranges), strict=True):
            if len(data) != count:
                raise ValueError("the file is truncated")
            yield data


def _lzw_by_libtiff(data: bytes, size: int) -> bytes:
    """Decompress `size` bytes as a one-row TIFF. libtiff's LZW is much faster than tifffile's."""
    # The width, height, bits, compression, colour model, and the strip's offset and length.
    # The strip starts at byte 98, right after the header that is built here.
    tags = {256: size, 257: 1, 258: 8, 259: COMPRESSION.LZW, 262: 1, 273: 98, 279: len(data)}
    entries = [struct.pack("<HHII", code, 4, 1, value) for code, value in tags.items()]
    header = [struct.pack("<4sIH", tiff.SIGNATURES[0], 8, len(tags)), *entries, bytes(4)]
    return imagecodecs.tiff_decode(b"".join([*header, data])).tobytes()


def georeferenced_grid(store: Store, path: str) -> Grid | None:
    """A GeoTIFF's grid, from its tags alone. None for any other file."""
    try:
        grid = TiffWindows(store, path).grid
    except DataError:  # a missing or damaged file is reported when it is decoded
        return None
    return None if grid.transform is None else grid


def shared(start: int, length: int, window: slice) -> tuple[slice, slice]:
    """The overlap of a range and `window`, as a slice into the range and one into the window."""
    first, end = max(start, window.start), min(start + length, window.stop)
    return slice(first - start, end - start), slice(first - window.start, end - window.start)


def _chunk_size(page: Any) -> tuple[int, int]:
    if page.is_tiled:
        return page.tilelength, page.tilewidth
    return page.rowsperstrip, page.imagewidth


def _obstacle(file: tifffile.TiffFile) -> str:
    """Why windows cannot be read, or "" if they can."""
    page: Any = file.pages.first
    others = (other.aspage() for other in file.pages[1:_MOST_PAGES])
    if page.imagedepth > 1 or any(o.shape == page.shape and not o.is_mask for o in others):
        return "has several pages"
    if page.tags.valueof(tiff.ORIENTATION, 1) in range(2, 9):
        return "has an orientation tag"
    if page.photometric == PHOTOMETRIC.YCBCR and page.compression != COMPRESSION.JPEG:
        return "stores its colours as YCbCr"
    chunks_are_read_whole = page.is_tiled or page.compression != COMPRESSION.NONE
    if chunks_are_read_whole and math.prod(_chunk_size(page)) > MAX_PIXELS:
        return f"is stored in pieces of over {MAX_PIXELS:,} pixels"
    return ""


def _writing_options(file: tifffile.TiffFile) -> dict[str, Any]:
    """The arguments of `tifffile.imwrite` with which a window is read like the whole file."""
    page: Any = file.pages.first
    options: dict[str, Any] = {
        "photometric": page.photometric,
        "extrasamples": page.extrasamples or None,
        "extratags": [page.tags[code].astuple() for code in _GDAL_TAGS if code in page.tags],
        "software": "tifffile" if tiff.written_by_tifffile(file) else False,
        "metadata": None,
    }
    if page.samplesperpixel > 1:
        options["planarconfig"] = "contig"
    if page.photometric == PHOTOMETRIC.YCBCR:  # the JPEG decoder gives RGB
        options["photometric"] = PHOTOMETRIC.RGB
    if page.photometric == PHOTOMETRIC.PALETTE:
        unused = 2 ** (8 * page.dtype.itemsize) - page.colormap.shape[1]
        options["colormap"] = np.pad(page.colormap, [(0, 0), (0, unused)])
    elif page.dtype.kind == "u" and page.bitspersample != 8 * page.dtype.itemsize:
        options["bitspersample"] = page.bitspersample
    return options
