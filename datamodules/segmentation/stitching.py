"""Saves each tile's prediction as a part, and joins a raster's parts into one GeoTIFF.

The parts are files, so that any rank can write them and no process holds a whole raster.
"""

import functools
import itertools
import math
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from densefeed.catalog.splits import Split
from densefeed.catalog.tiles import Span, Tile, TileStore, raster_id
from densefeed.datamodules.labels.classes import Classes
from densefeed.datamodules.segmentation.predictions import source_scores
from densefeed.errors import ConfigError, counted, warn
from densefeed.formats.georeferencing import Grid, require_same_grid
from densefeed.formats.tiff_windows import shared
from densefeed.loading.files import Files
from densefeed.loading.pipeline import Source
from densefeed.samples import Array, Batch, Record
from densefeed.storage.store import Store
from densefeed.storage.tree import Tree
from densefeed.storage.writing import replacing

_BLOCK = 512  # the side of the GeoTIFF's own tiles
_GDAL_NO_DATA = 42113
_CLASSIC_TIFF_BYTES = 1 << 31  # a file that may grow beyond this is written as a BigTIFF
_LOWEST_SCORE = -6e4  # within the range of float16


def save_part(
    source: Source, files: Files, classes: Array, output: tuple[Any, Batch, int], folder: Path
) -> Path:
    """Save a tile's `classes` [h,w], and the model's scores where other tiles overlap it.

    `output` is the model's own prediction, the batch, and the tile's row in it.
    """
    pipeline: Any = source.pipeline
    store: Any = files.store
    overlapped = _overlapped(store.tiles[files.record.files["image"]])
    part: dict[str, Any] = {"classes": classes}
    if overlapped.any() and (scores := source_scores(*output, pipeline.grid)) is not None:
        # Only the differences between a pixel's scores matter. float16 keeps small ones best.
        scores = np.nan_to_num(scores[:, overlapped])
        part["scores"] = np.maximum(scores - scores.max(0), _LOWEST_SCORE).astype(np.float16)
    path = _part_path(folder, files.record)
    with replacing(path) as partial:
        np.savez(partial, **part)
    return path


def stitch(source: Source, folder: Path) -> list[Path]:
    """Write each raster of `source` that has a part for every tile, and delete those parts."""
    store: Any = source.index.store
    pipeline: Any = source.pipeline
    parts: dict[Path, dict[Path, Tile]] = defaultdict(dict)
    for record in source.index:
        path = folder / side_of(record) / f"{raster_id(source.index, record.id)}.tif"
        parts[path][_part_path(folder, record)] = store.tiles[record.files["image"]]
    written = []
    for path, tiles in parts.items():
        if absent := sum(not part.is_file() for part in tiles):
            warn(
                f"{path} is not written: it lacks the predictions of {counted(absent, 'tile')}."
                " Predict on every batch, into a folder that all ranks share."
            )
            continue
        grid = store.windows_of(next(iter(tiles.values())).raster).grid
        try:
            _write(path, grid, tiles, pipeline.classes)
        except OSError as error:
            raise ConfigError(f"{path} cannot be written: {error.strerror}.") from None
        for part in tiles:
            part.unlink()
        with suppress(OSError):  # the folder stays while it holds another raster's parts
            part.parent.rmdir()
        written.append(path)
    return written


def in_tiles(predictions: Store, sources: Sequence[Source]) -> Store:
    """A store that serves each stitched raster in `predictions` in the same tiles as its labels."""
    tiled = [source for source in sources if isinstance(source.index.store, TileStore)]
    if not tiled:
        return predictions
    store, tree = TileStore(predictions), Tree(predictions)
    for source in tiled:
        labels: Any = source.index.store
        for record in source.index:
            if not (tile := labels.tiles.get(record.files["label"])):
                continue
            name = f"{raster_id(source.index, record.id)}.tif"
            for side in (side_of(record), ""):
                if path := tree.find(posixpath.join(source.name, side, name)):
                    require_same_grid(
                        store.windows_of(path).grid, labels.windows_of(tile.raster).grid
                    )
                    store.add(tile._replace(raster=path))
    return store


def stitched_name(record: Record) -> str | None:
    """The name that `in_tiles` gives to a tile's prediction. None if the record is not a tile."""
    window = re.search(r"\[\d+:\d+,\d+:\d+\]\.tif$", record.files["image"])
    return f"{record.id.rpartition('@')[0]}.tif{window[0]}" if window else None


def folder_of(part: Path, record: Record) -> Path:
    """The `folder` that `save_part` was given when it wrote `part`."""
    return part.parents[len(_part_path(Path(), record).parts) - 1]


def side_of(record: Record) -> Split:
    """The subfolder of a sample's prediction."""
    return "test" if record.split == "test" else "val"


def _part_path(folder: Path, record: Record) -> Path:
    path = folder / side_of(record) / f"{record.id}.npz"
    return path.parent / ".tiles" / path.name


def _overlapped(tile: Tile) -> Array:
    """bool [h,w]: the pixels that another tile covers too."""
    overlapped = np.ones((tile.rows.length, tile.columns.length), bool)
    overlapped[tile.rows.unshared, tile.columns.unshared] = False
    return overlapped


def _write(path: Path, grid: Grid, tiles: dict[Path, Tile], classes: Classes) -> None:
    colors = None
    if np.dtype(classes.dtype) == np.uint8:
        colors = np.zeros((3, 256), np.uint16)
        colors[:, : len(classes.palette)] = classes.palette.T.astype(np.uint16) * 257
    with replacing(path) as partial:
        tifffile.imwrite(
            partial,
            _blocks(grid.size, tiles, classes),
            shape=grid.size,
            dtype=classes.dtype,
            tile=(_BLOCK, _BLOCK),
            compression="zlib",
            colormap=colors,
            extratags=[*grid.tags, (_GDAL_NO_DATA, "s", 0, str(classes.ignore), True)],
            bigtiff=math.prod(grid.size) * np.dtype(classes.dtype).itemsize > _CLASSIC_TIFF_BYTES,
            metadata=None,
            maxworkers=1,  # with more, tifffile would gather many blocks first
        )


def _blocks(size: tuple[int, int], tiles: dict[Path, Tile], classes: Classes) -> Iterator[Array]:
    """The raster's classes, block by block. A pixel that no tile predicts is "ignore"."""
    touching = defaultdict(list)
    for part, tile in tiles.items():
        axes = (tile.rows, tile.columns)
        ranges = (range(s.start - s.start % _BLOCK, s.stop, _BLOCK) for s in axes)
        for corner in itertools.product(*ranges):
            touching[corner].append(part)

    @functools.lru_cache(8)  # the next block needs some of the same parts
    def load(part: Path) -> tuple[Array, Array, Array | None]:
        return _weighted(part, tiles[part], classes)

    for top, left in itertools.product(*(range(0, length, _BLOCK) for length in size)):
        block = np.full((_BLOCK, _BLOCK), classes.ignore, classes.dtype)
        blended = np.zeros(block.shape, bool)
        totals = np.zeros((len(classes.names), *block.shape), np.float32)
        for part in touching[top, left]:
            rows, columns = tiles[part].rows, tiles[part].columns
            y_tile, y = shared(rows.start, rows.length, slice(top, top + _BLOCK))
            x_tile, x = shared(columns.start, columns.length, slice(left, left + _BLOCK))
            own, overlapped, scores = load(part)
            own = own[y_tile, x_tile]
            np.copyto(block[y, x], own, where=own != classes.ignore)
            if scores is not None:
                blended[y, x] |= overlapped[y_tile, x_tile]
                totals[:, y, x] += scores[:, y_tile, x_tile]
        block[blended] = totals[:, blended].argmax(0)
        yield block


def _weighted(part: Path, tile: Tile, classes: Classes) -> tuple[Array, Array, Array | None]:
    """A part's classes [h,w], its pixels to blend [h,w], and their weighted scores [classes,h,w].

    A pixel's weight rises with its distance from the tile's edges, where a model sees least. A
    part with no scores votes for its classes.
    """
    overlapped, count = _overlapped(tile), len(classes.names)
    with np.load(part, allow_pickle=False) as saved:
        own = saved["classes"]
        if not overlapped.any():
            return own, overlapped, None
        scores = np.zeros((count, *own.shape), np.float32)
        if "scores" in saved:
            scores[:, overlapped] = saved["scores"]
        else:
            scores[:] = own == np.arange(count)[:, None, None]
    overlapped &= own != classes.ignore
    scores *= np.outer(_ramp(tile.rows), _ramp(tile.columns)) * overlapped
    return own, overlapped, scores


def _ramp(span: Span) -> Array:
    """float32 [length]: each pixel's distance from the nearer end of the tile, counting from 1."""
    steps = np.arange(1, span.length + 1, dtype=np.float32)
    return np.asarray(np.minimum(steps, steps[::-1]))
