"""Lays tiles over a raster, and serves each tile as a file of its own."""

import copy
import functools
import itertools
import posixpath
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from densefeed.errors import DataError
from densefeed.formats.tiff_windows import TiffWindows
from densefeed.loading.index import Index
from densefeed.samples import Array, Record, read_only
from densefeed.storage.store import Stamp, Store


class Span(NamedTuple):
    """A tile's extent along one axis of its raster, in pixels.

    Attributes:
        before: How many of its first pixels the previous tile covers too.
        after: How many of its last pixels the next tile covers too.
    """

    start: int
    stop: int
    before: int
    after: int

    @property
    def length(self) -> int:
        return self.stop - self.start

    @property
    def window(self) -> slice:
        return slice(self.start, self.stop)

    @property
    def scored(self) -> slice:
        """The part of the tile that scores count. It ends in the middle of each overlap."""
        return slice(self.before // 2, self.length - self.after + self.after // 2)

    @property
    def unshared(self) -> slice:
        """The part of the tile that no other tile covers. It may be empty."""
        return slice(self.before, self.length - self.after)


def spans(start: int, stop: int, tile: int, overlap: int) -> list[Span]:
    """Tiles that cover `start` to `stop`. The last is moved back, so that it has the full size."""
    tile = min(tile, stop - start)
    starts = [*range(start, stop - tile, max(tile - overlap, 1)), stop - tile]
    overlaps = [0, *(first + tile - second for first, second in itertools.pairwise(starts)), 0]
    return [Span(first, first + tile, *overlaps[n : n + 2]) for n, first in enumerate(starts)]


class Tile(NamedTuple):
    """A window of the file `raster`, which has `raster_pixels` pixels."""

    raster: str
    raster_pixels: int
    rows: Span
    columns: Span

    @property
    def path(self) -> str:
        """The tile's name as a file, such as a.tif[0:512,448:960].tif."""
        rows, columns = self.rows, self.columns
        return f"{self.raster}[{rows.start}:{rows.stop},{columns.start}:{columns.stop}].tif"


class TileStore(Store):
    """A store in which tiles, as small TIFFs, stand in for the rasters that they are cut from.

    Decoders, caches and checks can therefore treat a tile like any other file.

    Attributes:
        tiles: The tiles by their paths.
        scoring: Whether labels are for scores, which must count a pixel in only one tile.
    """

    def __init__(self, whole: Store) -> None:
        self.whole, self.root = whole, whole.root
        self.remote, self.forkable = whole.remote, whole.forkable
        self.tiles: dict[str, Tile] = {}
        self.scoring = False

    def add(self, tile: Tile) -> str:
        """Serve `tile`, and return its path."""
        self.tiles[path := tile.path] = tile
        return path

    def for_scoring(self) -> "TileStore":
        store = copy.copy(self)
        store.scoring = True
        return store

    def scored_part(self, path: str, label: Array, ignore: int) -> Array:
        """A tile's `label` [h,w], with `ignore` at the pixels that another tile's scores count."""
        if not (tile := self.tiles.get(path)):
            return label
        scored, part = np.full_like(label, ignore), (tile.rows.scored, tile.columns.scored)
        scored[part] = label[part]
        return read_only(scored)

    def raster_path(self, path: str) -> str:
        """The path of the file that a tile is cut from. Any other path is returned unchanged."""
        return self.tiles[path].raster if path in self.tiles else path

    def windows_of(self, raster: str) -> TiffWindows:
        return _opened(self, raster, self.whole.stamp(raster))

    def names(self, folder: str) -> Iterable[str]:
        paths = [path for path in self.tiles if path.rpartition("/")[0] == folder]
        rasters = {posixpath.basename(self.tiles[path].raster) for path in paths}
        return (set(self.whole.names(folder)) - rasters).union(map(posixpath.basename, paths))

    def read(self, path: str, start: int = 0, count: int | None = None) -> bytes:
        if not (tile := self.tiles.get(path)):
            return self.whole.read(path, start, count)
        data = self.windows_of(tile.raster).as_tiff(tile.rows.window, tile.columns.window)
        return data[start : None if count is None else start + count]

    def pieces(self, path: str) -> Iterator[bytes]:
        return iter([self.read(path)]) if path in self.tiles else self.whole.pieces(path)

    def stamp(self, path: str) -> Stamp | None:
        """A tile has its raster's times, and its share of the raster's size."""
        stamp = self.whole.stamp(self.raster_path(path))
        if stamp and (tile := self.tiles.get(path)):
            pixels = tile.rows.length * tile.columns.length
            return stamp._replace(size=1 + stamp.size * pixels // tile.raster_pixels)
        return stamp

    def folders(self, folder: str) -> Iterable[str]:
        return self.whole.folders(folder)

    def is_folder(self, path: str) -> bool:
        return self.whole.is_folder(path)

    def at(self, folder: str) -> Store:
        return self.whole.at(folder)

    def name(self, path: str) -> str:
        return self.whole.name(path)

    def resolve(self, path: str) -> str:
        return self.whole.resolve(path)

    def local_paths(self, path: str) -> list[str]:
        return self.whole.local_paths(self.raster_path(path))

    def refresh(self) -> None:
        self.whole.refresh()


@functools.lru_cache(256)
def _opened(store: TileStore, raster: str, stamp: Stamp | None) -> TiffWindows:
    """The tags are read once for each `stamp` of a file."""
    if store.whole.is_compressed(raster):
        raise DataError(
            f"{store.name(raster)} is compressed in its zip file, so dataset.tile would inflate it"
            " again for each tile. Unpack the archive, or pack it with zip -0 or as a tar file."
        )
    return TiffWindows(store.whole, raster)


def tile_id(raster: str, rows: Span, columns: Span) -> str:
    return f"{raster}@{rows.start}-{columns.start}"


def raster_path(index: Index, path: str) -> str:
    """The file that a path of `index` is a tile of. A whole image's path is its own."""
    return index.store.raster_path(path) if isinstance(index.store, TileStore) else path


def raster_id(index: Index, sample_id: str) -> str:
    """The id of the raster that a sample of `index` is a tile of. A whole image's id is its own."""
    if not isinstance(index.store, TileStore):
        return sample_id
    return re.sub(r"@\d+-\d+$", "", sample_id)


def uncut(index: Index, record: Record) -> tuple[Record, Tile | None]:
    """The record of a sample's whole raster, and its tile. A whole image has no tile."""
    if not isinstance(index.store, TileStore):
        return record, None
    files = {role: index.store.raster_path(path) for role, path in record.files.items()}
    whole = record._replace(id=raster_id(index, record.id), files=files)
    return whole, index.store.tiles.get(next(iter(record.files.values())))
