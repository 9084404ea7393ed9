"""Writes GeoTIFFs with rasterio, and folders of them."""

import numpy as np
import rasterio

from densefeed.datamodules import SegmentationFolderDataModule

CRS = "EPSG:32633"
TRANSFORM = rasterio.Affine(0.5, 0, 400_000, 0, -0.5, 5_000_000)
TILED = {"tiled": True, "blockxsize": 16, "blockysize": 16}


def write_raster(path, values, colormap=None, **options):
    """`values` is [H,W] or [bands,H,W]."""
    values = values.reshape(-1, *values.shape[-2:])
    shape = dict(zip(("count", "height", "width"), values.shape, strict=True))
    options = {"crs": CRS, "transform": TRANSFORM, "dtype": values.dtype} | shape | options
    path.parent.mkdir(parents=True, exist_ok=True)
    with rasterio.open(path, "w", "GTiff", **options) as file:
        file.write(values)
        if colormap:
            file.write_colormap(1, colormap)
    return path


def write_pair(root, name, size=(70, 90), seed=0, **options):
    """A random RGB image [3,H,W], and a mask [H,W] that is 1 where its red is bright."""
    image = np.random.default_rng(seed).integers(0, 256, (3, *size), np.uint8)
    mask = (image[0] > 150).astype(np.uint8)
    write_raster(root / f"images/{name}.tif", image, **TILED, **options)
    write_raster(root / f"masks/{name}.tif", mask, **options)
    return image, mask


def tiled(root, **settings):
    usual = {"classes": ["ground", "roof"], "tile": (32, 32), "batch_size": 4, "num_workers": 0}
    return SegmentationFolderDataModule(root=root, **usual | settings)


def window_of(sample_id, size=32):
    top, left = map(int, sample_id.rpartition("@")[2].split("-"))
    return np.s_[..., top : top + size, left : left + size]
