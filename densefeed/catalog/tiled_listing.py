"""A listing whose samples are the tiles of another listing's rasters."""

import copy
import functools
import itertools
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from densefeed.catalog.listing import Listing
from densefeed.catalog.scenes import INDEPENDENT
from densefeed.catalog.splits import hold_out_share
from densefeed.catalog.tiles import Tile, TileStore, raster_id, spans, tile_id
from densefeed.errors import DataError
from densefeed.formats.decoders import cache_name
from densefeed.formats.georeferencing import require_same_grid
from densefeed.loading.cache import Cache
from densefeed.loading.cores import default_worker_count
from densefeed.loading.files import Files
from densefeed.loading.index import Index, file_stamps
from densefeed.loading.threads import thread_pool
from densefeed.samples import Array, Record
from densefeed.storage.derived import derive, map_array, save_arrays
from densefeed.storage.store import Store
from densefeed.storage.tree import Tree

# A single raster is split into blocks. They do not depend on the tiles' size, so that runs with
# different tiles validate on the same area.
_BLOCKS_A_SIDE = 5


@dataclass(kw_only=True, eq=False)
class TiledListing(Listing):
    """The tiles of `rasters`. A tile belongs to its raster's scene.

    If there is only one raster to split, it is divided into blocks, and each block is a scene.

    Attributes:
        tile: The height and width of a tile in pixels.
        overlap: How many pixels neighbouring tiles share.
    """

    rasters: Listing
    tile: tuple[int, int]
    overlap: int

    def __post_init__(self) -> None:
        self._block_of: dict[str, str] = {}  # by a tile's id

    @classmethod
    def of(cls, rasters: Listing, tile: tuple[int, int], overlap: int) -> "TiledListing":
        settings = {f.name: getattr(rasters, f.name) for f in fields(Listing) if f.init}
        return cls(**settings, rasters=rasters, tile=tile, overlap=overlap)

    @functools.cached_property
    def store(self) -> Store:
        return self.rasters.store

    @functools.cached_property
    def labelled(self) -> Index:
        return self._tiles_of(self.rasters.labelled, self._in_blocks)

    @functools.cached_property
    def own_test(self) -> Index:
        return self._tiles_of(self.rasters.own_test, in_blocks=False)

    def samples_of(self, files: Index) -> Index:
        return self._tiles_of(files, in_blocks=False)

    def for_scoring(self, index: Index) -> Index:
        scored: Any = copy.copy(index)
        scored.store = scored.store.for_scoring()
        return scored  # type: ignore[no-any-return]

    @functools.cached_property
    def has_scenes(self) -> bool:
        return self._in_blocks or self.rasters.has_scenes

    @property
    def may_split_copies(self) -> bool:
        return not self._in_blocks and super().may_split_copies

    def scored_scenes(self, index: Index) -> list[str]:
        rasters = self.rasters.own_test if self._is_own_test(index) else self.rasters.labelled
        return self._by_tile(index, rasters, self.rasters.scored_scenes(rasters))

    @functools.cached_property
    def _in_blocks(self) -> bool:
        """Whether a seeded split must divide a single raster."""
        rasters = self.rasters.labelled
        if len(rasters) != 1 or self.scene_pattern not in (None, INDEPENDENT):
            return False
        return bool(self.folds or self.test_split or (self.val_split != 0 and not rasters[0].split))

    def _scenes(self, pattern: str | None) -> list[str]:
        if self._in_blocks:
            return [self._block_of.get(name, name) for name in self.labelled.ids()]
        return self._by_tile(self.labelled, self.rasters.labelled, self.rasters._scenes(pattern))

    @functools.cached_property
    def _all_subfolders(self) -> list[str]:
        return self._by_tile(self.labelled, self.rasters.labelled, self.rasters._all_subfolders)

    def _by_tile(self, tiles: Index, rasters: Index, values: list[str]) -> list[str]:
        """Given one of `values` for each raster, return the value of each tile's raster."""
        by_raster = dict(zip(rasters.ids(), values, strict=True))
        return [by_raster[raster_id(tiles, name)] for name in tiles.ids()]

    def _hold_out(self) -> Array:
        if not self._in_blocks or self.folds or not self.division.share:
            return super()._hold_out()
        # Labels may cover a small part of a raster, and validation must get some of that part.
        scenes = np.array(self.scenes)
        useful = np.isin(scenes, scenes[self._has_label[~self.in_test]])
        held_out = np.zeros(len(scenes), bool)
        share = self.division.share
        held_out[useful] = hold_out_share(scenes[useful].tolist(), share, self.split_seed)
        return held_out

    def _trainable(self, index: Index) -> Index:
        empty = set(itertools.compress(self.labelled.ids(), ~self._has_label))
        kept = index.select(np.array([name not in empty for name in index.ids()], bool))
        if len(index) and not len(kept):
            raise DataError(
                f"None of the {len(index):,} training tiles of {self.store.root} has a label. Check"
                " that dataset.classes and dataset.ignore_values fit the masks."
            )
        return kept

    @functools.cached_property
    def _has_label(self) -> Array:
        """bool [N]: the `labelled` tiles in which some pixel has both data and a class."""
        reader: Any = self.reader
        index, roles, classes = self.labelled, self.roles, reader.mask_classes()

        def has_label(record: Record) -> bool:
            with suppress(DataError):  # a faulty mask is reported with its sample
                label = reader.scored_label(Files(record, roles, index.store, Cache()), classes)
                return bool((label != classes.ignore).any())
            return True

        def build(folder: Path) -> None:
            with thread_pool(default_worker_count(1), remote=index.store.remote) as pool:
                save_arrays(folder, [("values", np.fromiter(pool.map(has_label, index), bool))])

        decoders = [(cache_name(role.decode, ".tif"), role.arguments) for role in roles.values()]
        inputs = (file_stamps(index), reader.label_meaning(), decoders)
        return map_array(derive(self.cache_folder, "labelled-tiles", inputs, build), "values")

    def _tiles_of(self, rasters: Index, in_blocks: bool) -> Index:
        store, faults = TileStore(rasters.store), dict(rasters.ambiguous)
        records: list[Record] = []
        for record in rasters:
            # A faulty raster stays one sample, which the catalog reports unless it is excluded.
            pieces = [record]
            try:
                if record.id not in faults:
                    pieces = list(self._cut(record, store, in_blocks)) or pieces
            except DataError as error:
                if not error.parts:
                    raise
                faults[record.id] = error.parts
            records += pieces
        index = Index(Tree(store), records)
        index.ambiguous = faults
        return index

    def _cut(self, record: Record, store: TileStore, in_blocks: bool) -> Iterator[Record]:
        """The record's tiles. A missing file keeps its path, so that the index can report it."""
        present = {role: path for role, path in record.files.items() if store.stamp(path)}
        if not (files := [store.windows_of(path) for path in present.values()]):
            return
        for file in files:
            file.require_windows()
            require_same_grid(file.grid, files[0].grid)
        size, axes = files[0].grid.size, []
        for length, tile in zip(size, self.tile, strict=True):
            count = min(_BLOCKS_A_SIDE, max(length // tile, 1)) if in_blocks else 1
            edges = itertools.pairwise(length * n // count for n in range(count + 1))
            blocks = (spans(start, stop, tile, self.overlap) for start, stop in edges)
            axes.append([(n, span) for n, block in enumerate(blocks) for span in block])
        for (down, rows), (across, columns) in itertools.product(*axes):
            tiles = {role: Tile(p, math.prod(size), rows, columns) for role, p in present.items()}
            paths = record.files | {role: store.add(tile) for role, tile in tiles.items()}
            piece = record._replace(id=tile_id(record.id, rows, columns), files=paths)
            if in_blocks:
                self._block_of[piece.id] = f"block {down}-{across}"
                piece = piece._replace(scene="")
            yield piece
