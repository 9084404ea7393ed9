"""Windows of a TIFF, against rasterio and against our decoders on the whole file."""

import numpy as np
import pytest
import rasterio
import tifffile
from rasterio.windows import Window

from densefeed.errors import DataError
from densefeed.formats.georeferencing import require_same_grid
from densefeed.formats.masks import decode_mask
from densefeed.formats.rasters import decode_raster
from densefeed.formats.tiff_windows import TiffWindows
from densefeed.storage.folder import Folder
from tests.support.rasters import TILED, TRANSFORM, write_raster

WINDOWS = [np.s_[0:16, 0:16], np.s_[5:37, 13:50], np.s_[30:45, 41:61], np.s_[0:45, 0:61]]
LAYOUTS = [
    {},
    {"blockysize": 45},
    {"blockysize": 7, "interleave": "band", "endianness": "big"},
    {"blockysize": 7, "compress": "lzw", "predictor": 2},
    {"blockysize": 7, "compress": "lzw", "interleave": "band", "endianness": "big"},
    TILED,
    TILED | {"interleave": "band", "endianness": "big"},
    TILED | {"compress": "lzw", "predictor": 2},
    TILED | {"compress": "deflate", "interleave": "band", "endianness": "big"},
    TILED | {"compress": "zstd", "bigtiff": "yes"},
]


def opened(path):
    return TiffWindows(Folder(str(path.parent)), path.name)


def assert_like_rasterio(path, most_difference=0):
    ours = opened(path)
    with rasterio.open(path) as file:
        for rows, columns in WINDOWS:
            theirs = np.moveaxis(file.read(window=Window.from_slices(rows, columns)), 0, 2)
            values = ours.values(rows, columns).astype(float)
            np.testing.assert_allclose(values, theirs, rtol=0, atol=most_difference)
        np.testing.assert_allclose(ours.grid.transform.ravel(), file.transform[:6])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_window_has_rasterios_values(tmp_path, layout):
    for bands, dtype in [(1, "int16"), (4, "uint16"), (12, "float32"), (3, "uint8")]:
        values = (np.random.default_rng(0).random((bands, 45, 61)) * 250).astype(dtype)
        assert_like_rasterio(write_raster(tmp_path / "a.tif", values, **layout))


def test_floats_with_their_own_predictor(tmp_path):
    values = np.random.default_rng(0).random((2, 45, 61), np.float32)
    for compress in ("lzw", "deflate"):
        path = write_raster(tmp_path / "a.tif", values, **TILED, compress=compress, predictor=3)
        assert_like_rasterio(path)


def test_windows_of_real_files(real_data):
    paths = sorted((real_data / "files/tiff").glob("*.tif"))
    assert paths
    for path in paths:
        assert_like_rasterio(path)
        whole = decode_raster(path.read_bytes(), path, indices=True)
        part = decode_raster(opened(path).as_tiff(*WINDOWS[1]), path, indices=True)
        np.testing.assert_array_equal(part.values, whole.values[WINDOWS[1]])
        assert repr(part[1:]) == repr(whole[1:])


def test_jpeg_tiles_give_rgb(tmp_path):
    ramp = np.arange(61, dtype=np.uint8) * np.ones((3, 45, 1), np.uint8)
    ramp[0] += 150
    path = write_raster(tmp_path / "a.tif", ramp, **TILED, compress="jpeg", photometric="ycbcr")
    assert_like_rasterio(path, most_difference=2)
    part = decode_raster(opened(path).as_tiff(*WINDOWS[0]), path)
    assert abs(part.values[0, 0].astype(int) - (150, 0, 0)).max() < 6


def test_tiles_that_gdal_left_out_hold_no_data(tmp_path):
    values = np.full((45, 61), 9, np.uint16)
    values[20:24, 20:24] = 1
    for layout in (TILED, {"blockysize": 4}):
        path = write_raster(tmp_path / "a.tif", values, **layout, nodata=9, sparse_ok=True)
        assert_like_rasterio(path)


@pytest.mark.parametrize(
    "options",
    [
        {"nbits": 1},
        {"nbits": 2},
        {"nodata": 1},
        {"colormap": {0: (1, 2, 3), 1: (200, 0, 0)}},
        {"colormap": {0: (1, 2, 3), 1: (200, 0, 0)}, "nbits": 4},
        {"colormap": {0: (1, 2, 3), 1: (200, 0, 0)}, "nbits": 1},
    ],
)
def test_a_window_of_a_mask_means_what_the_mask_does(tmp_path, options):
    values = np.random.default_rng(0).integers(0, 2, (45, 61), np.uint8)
    path = write_raster(tmp_path / "a.tif", values, **options)
    whole = decode_mask(path.read_bytes(), path)
    part = decode_mask(opened(path).as_tiff(*WINDOWS[1]), path)
    np.testing.assert_array_equal(part.pixels, whole.pixels[WINDOWS[1]])
    assert (part.white, part.no_data) == (whole.white, whole.no_data)
    if whole.palette is not None:
        np.testing.assert_array_equal(part.palette[:2], whole.palette[:2])


def test_a_truncated_file_is_an_error(tmp_path):
    path = tmp_path / "a.tif"
    for layout in ({}, {"tile": (16, 16)}, {"tile": (16, 16), "compression": "lzw"}):
        tifffile.imwrite(path, np.ones((45, 61), np.uint8), **layout)
        path.write_bytes(path.read_bytes()[:-100])
        with pytest.raises(DataError, match=r"a\.tif is a truncated"):
            opened(path).values(*WINDOWS[3])


def test_a_file_that_has_no_windows_is_refused(tmp_path):
    path, values = tmp_path / "a.tif", np.ones((2, 45, 61), np.uint8)
    tifffile.imwrite(path, values)
    with pytest.raises(DataError, match="several pages"):
        opened(path).require_windows()
    tifffile.imwrite(path, values[0], extratags=[(274, "H", 1, 3, True)])
    with pytest.raises(DataError, match="orientation tag"):
        opened(path).require_windows()


def test_grids_are_compared_as_gdal_reads_them(tmp_path):
    values, turned = np.ones((45, 61), np.uint8), rasterio.Affine(0.4, 0.3, 4e5, 0.3, -0.4, 5e6)
    for transform in (TRANSFORM, turned):
        area = write_raster(tmp_path / "area.tif", values, transform=transform)
        point = write_raster(tmp_path / "point.tif", values, transform=transform)
        with rasterio.open(point, "r+") as file:
            file.update_tags(AREA_OR_POINT="Point")
        assert_like_rasterio(point)
        require_same_grid(opened(area).grid, opened(point).grid)
