"""One tile of a large GeoTIFF, against rasterio's window."""

import functools
import statistics
import time
from pathlib import Path

import cv2
import numpy as np
import rasterio
import tifffile
from rasterio.windows import Window

from benchmarks.race import Settings, spread
from densefeed.datamodules import SegmentationFolderDataModule
from densefeed.loading.cache import Cache

_SIDE, _TILE, _OVERLAP = 4096, 512, 64
_TILED = {"tiled": True, "blockxsize": 256, "blockysize": 256}
_LAYOUTS = {
    "tiled, deflate": _TILED | {"compress": "deflate", "predictor": 2},
    "tiled, LZW": _TILED | {"compress": "lzw"},
    "tiled, uncompressed": _TILED,
    "strips, deflate": {"compress": "deflate"},
    "strips, uncompressed": {},
}


def tile(data: Path, scratch: Path, settings: Settings) -> None:
    """CPU time for a tile's array. Both sides keep the file open, and neither keeps its pixels."""
    print(f"\n### A {_TILE}x{_TILE} tile of a four-band 16-bit GeoTIFF\n")
    print("| file | densefeed, ms | rasterio, ms | cost relative to rasterio |\n|---|---|---|---|")
    values = _aerial(data)
    for number, (name, layout) in enumerate(_LAYOUTS.items()):
        path = _write(scratch / str(number) / "a.tif", values, layout)
        dm = SegmentationFolderDataModule(
            root=path.parent,
            classes=["a", "b"],
            bands="all",
            mode="test",
            tile=(_TILE, _TILE),
            tile_overlap=_OVERLAP,
        )
        (source,) = dm.catalog.sources("test")
        records = list(source.index)[::7]
        corners = (map(int, record.id.partition("@")[2].split("-")) for record in records)
        windows = [Window(left, top, _TILE, _TILE) for top, left in corners]
        # GDAL's block cache would hold this whole file, as it cannot hold a large one.
        with rasterio.Env(GDAL_CACHEMAX=1 << 23), rasterio.open(path) as file:
            ours = [functools.partial(source.read, record, Cache()) for record in records]
            theirs = [functools.partial(file.read, window=window) for window in windows]
            np.testing.assert_array_equal(ours[1]().frames[0], np.moveaxis(theirs[1](), 0, 2))
            times = [(_milliseconds(ours), _milliseconds(theirs)) for _ in range(settings.rounds)]
        mine, peer = map(statistics.median, zip(*times, strict=True))
        ratios = spread([first / second for first, second in times], ".2f")
        print(f"| {name} | {mine:.1f} | {peer:.1f} | {ratios} |", flush=True)


def _aerial(data: Path) -> np.ndarray:
    """uint16 [4,H,W]: a real aerial image, enlarged, with a sensor's noise."""
    real = tifffile.imread(data / "files/tiff/naip_rgbn.tif").astype(np.uint16) * 16
    noise = np.random.default_rng(0).integers(0, 32, (4, _SIDE, _SIDE), np.uint16)
    return np.moveaxis(cv2.resize(real, (_SIDE, _SIDE)), 2, 0) + noise


def _write(path: Path, values: np.ndarray, layout: dict) -> Path:
    path.parent.mkdir(exist_ok=True)
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(0.5, 0, 4e5, 0, -0.5, 5e6)}
    with rasterio.open(
        path, "w", "GTiff", _SIDE, _SIDE, len(values), dtype=values.dtype, **place, **layout
    ) as file:
        file.write(values)
    return path


def _milliseconds(reads: list) -> float:
    start = time.process_time()
    for read in reads:
        read()
    return 1000 * (time.process_time() - start) / len(reads)
