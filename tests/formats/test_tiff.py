"""TIFFs give what their writer was handed, or a message."""

import json

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from densefeed import DataError
from densefeed.datamodules import SegmentationFolderDataModule
from tests.support.batches import first
from tests.support.decoding import read_binary_mask, read_depth, read_image, read_mask, read_upright
from tests.support.trees import blocks, save, texture

BANDS = np.random.default_rng(0).integers(0, 256, (21, 37, 5), "u1")
RGB = BANDS[..., :3]
LAYOUTS = {
    "plain": {},
    "strips": {"compression": "zlib", "rowsperstrip": 4},
    "big-endian": {"compression": "zlib", "byteorder": ">"},
    "tiles": {"compression": "zlib", "tile": (16, 16), "bigtiff": True},
    "plain tiles": {"tile": (16, 32)},
}
layouts = pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)


@pytest.fixture
def write(tmp_path):
    def write(values, name="a.tif", **options):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        tifffile.imwrite(path, values, **options)
        return path

    return write


def label(root, classes, **settings):
    save(root / "images/a.png", texture())
    dm = SegmentationFolderDataModule(root=root, classes=classes, mode="val_notrain", **settings)
    return first(dm.val_dataloader())["label"][0].numpy()


@pytest.mark.parametrize("name", ["naip_rgbn", "naip_rgbn_marked_alpha", "three_bands_uint16"])
def test_real_photos(real_data, name):
    golden = json.loads((real_data / "files/golden.json").read_text())[f"tiff/{name}.tif"]
    means = golden.get("band_means_of_top_8_bits", golden["band_means"])[:3]
    photo = read_image(real_data / f"files/tiff/{name}.tif")
    assert photo.mean((0, 1)) == pytest.approx(means, abs=1e-5)


def test_real_masks(real_data, caplog):
    golden = json.loads((real_data / "files/golden.json").read_text())
    pixels = read_mask(real_data / "files/tiff/land_cover_palette.tif").pixels
    counts = {str(value): (pixels == value).sum() for value in np.unique(pixels)}
    assert counts == golden["tiff/land_cover_palette.tif"]["class_counts"]
    slope = read_mask(real_data / "files/tiff/slope_classes_float32.tif")
    assert np.unique(slope.pixels).tolist() == [slope.no_data, 1, 2, 5]
    assert not caplog.records


@layouts
@pytest.mark.parametrize("extra", [[2], [0], [2, 0]])
def test_further_bands_leave_the_colours_alone(write, layout, extra):
    bands, options = BANDS[..., : 3 + len(extra)], {"photometric": "rgb", "extrasamples": extra}
    assert np.array_equal(read_image(write(bands, **options, **layout)), RGB)
    planes = np.moveaxis(bands, 2, 0).astype("u2") * 257
    assert np.array_equal(
        read_image(write(planes, planarconfig="separate", **options, **layout)), RGB
    )


@pytest.mark.parametrize("compression", ["tiff_lzw", "packbits", "raw"])
def test_alpha_and_pages_as_pillow_writes_them(tmp_path, compression):
    Image.fromarray(BANDS[..., :4]).save(path := tmp_path / "a.tif", compression=compression)
    assert np.array_equal(read_image(path), RGB)
    red, *others = Image.fromarray(RGB).split()
    red.save(path, compression=compression, save_all=True, append_images=others)
    assert np.array_equal(read_image(path), RGB)


def test_a_jpeg_tiff_equals_pillows(tmp_path):
    Image.fromarray(texture()).save(path := tmp_path / "a.tif", compression="jpeg")
    np.testing.assert_allclose(read_image(path).astype(int), Image.open(path), atol=2)


def test_grey_pages_are_colours_only_if_there_are_three(write):
    pages = np.moveaxis(BANDS, 2, 0)
    assert np.array_equal(read_image(write(pages[:3], photometric="minisblack")), RGB)
    with pytest.raises(DataError, match=r"a\.tif has 5 bands"):
        read_image(write(pages, photometric="minisblack"))
    with pytest.raises(DataError, match="has 3 bands"):
        read_image(write(pages[:3], imagej=True, metadata={"axes": "TYX"}))


def test_overviews_are_passed_over(write):
    write(BANDS[..., 0])
    path = write(BANDS[::2, ::2, 0], append=True, subfiletype=1)
    assert np.array_equal(read_image(path), BANDS[..., [0, 0, 0]])
    assert np.array_equal(read_mask(path).pixels, BANDS[..., 0])


def test_a_signed_photo_is_read_unless_it_is_negative(write):
    assert (read_image(write(np.full((4, 5), 20_000, "i2"))) == 20_000 >> 8).all()
    with pytest.raises(DataError, match=r"a\.tif holds values from -9999 to 300"):
        read_image(write(blocks([-9999, 300], dtype="i2")))


@layouts
@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "f4", "f8"])
def test_masks_hold_what_was_stored(write, layout, dtype):
    values = (BANDS[..., 0].astype(int) // 50 * 25 - 100).astype(dtype)
    predictor = "compression" in layout and values.dtype.kind in "iu" and values.itemsize < 8
    path = write(values, predictor=predictor, **layout)
    assert np.array_equal(read_mask(path).pixels, values)
    assert np.array_equal(read_binary_mask(path), values != 0)


@pytest.mark.parametrize(("dtype", "predictor"), [("i1", 2), ("i2", 2), ("u2", 1), ("f4", 3)])
def test_lzw_masks_from_opencv(tmp_path, dtype, predictor):
    values, path = BANDS[..., 0].view("i1").astype(dtype), tmp_path / "a.tif"
    cv2.imwrite(path, values, [259, 5, 317, predictor, 278, 4])  # LZW, in strips of four rows
    assert np.array_equal(read_mask(path).pixels, values)


@pytest.mark.parametrize("bits", [2, 4, 12])
def test_packed_values_are_not_scaled(write, bits):
    values = BANDS[..., 0] % 4
    each = (values[..., None] >> np.arange(bits)[::-1]) & 1
    path = write(np.packbits(each.reshape(len(values), -1), axis=1), metadata=None)
    with tifffile.TiffFile(path, mode="r+") as file:
        file.pages[0].tags["ImageWidth"].overwrite(values.shape[1])
        file.pages[0].tags["BitsPerSample"].overwrite(bits)
    assert np.array_equal(read_mask(path).pixels, values)
    assert bits < 12 or np.array_equal(read_depth(path), values)


def test_a_deep_mask_in_planes(write):
    values = blocks([0, 1, 300], dtype="u2")
    path = write(np.stack([values] * 3), photometric="rgb", planarconfig="separate")
    assert np.array_equal(read_mask(path).pixels, values)


def test_a_mask_where_zero_shows_as_white(tmp_path, write):
    write(blocks([0, 1, 2]), "masks/a.tif", photometric="miniswhite")
    assert np.array_equal(label(tmp_path, ["a", "b", "c"]), blocks([0, 1, 2]))
    write(blocks([0, 1]) > 0, "masks/a.tif")
    assert np.array_equal(label(tmp_path, ["a", "b"]), blocks([0, 1]))
    write(blocks([0, 1]) > 0, "masks/a.tif", software="Paint", metadata=None)
    with pytest.raises(DataError, match="palette_masks=index or color"):
        label(tmp_path, ["a", "b"])
    assert np.array_equal(label(tmp_path, ["a", "b"], palette_masks="index"), blocks([0, 1]))
    painted = [{"name": "a", "color": "black"}, {"name": "b", "color": "white"}]
    assert np.array_equal(label(tmp_path, painted), blocks([1, 0]))


def test_layers_are_not_cut_to_the_first(write):
    layers = np.moveaxis(BANDS, 2, 0).astype("u2")
    with pytest.raises(DataError, match=r"5 bands that differ.*a number of its own"):
        read_mask(write(layers, photometric="minisblack", planarconfig="separate"))
    for read in (read_depth, read_binary_mask, read_mask):
        with pytest.raises(DataError, match="has 5 pages"):
            read(write(layers, photometric="minisblack"))


@pytest.mark.parametrize("tag", range(1, 9))
def test_every_reader_turns_a_tiff_alike(write, tag):
    (picture := Image.fromarray(RGB)).getexif()[274] = tag
    upright = np.asarray(ImageOps.exif_transpose(picture))
    options = {"extratags": [(274, "H", 1, tag)], "tile": (16, 16), "compression": "zlib"}
    assert np.array_equal(read_upright(write(BANDS[..., :4], **options)), upright)
    path = write(RGB[..., 0].astype("u2"), **options)
    assert np.array_equal(read_depth(path), upright[..., 0])
    assert np.array_equal(read_mask(path).pixels, upright[..., 0])


def test_what_older_decoders_cached_is_not_served(tmp_path, write, monkeypatch):
    from densefeed.datamodules.segmentation import labels
    from densefeed.formats import rasters

    def results():
        dm = SegmentationFolderDataModule(
            root=tmp_path,
            classes=["a", "b"],
            mode="train_noval",
            normalize="mean",
            class_weighting="enet",
            cache="disk",
            cache_dir=tmp_path / "cache",
            batch_size=1,
        )
        batch = first(dm.train_dataloader())
        sums = [int(batch[key].sum()) for key in ("image", "label")]
        return *sums, dm.normalization.mean[0], int(dm.class_weights.argmax())

    write(np.full((4, 6, 4), 200, "u1"), "images/a.tif")
    write(blocks([0, 0, 1], (4, 6)) > 0, "masks/a.tif")
    with monkeypatch.context() as older:
        for decode in (rasters.decode_picture, labels.decode_label):
            older.setattr(decode, "corrected", [], raising=False)
        older.setattr(rasters, "to_picture", lambda *_: np.full((4, 6, 3), 157, "u1"))
        older.setattr(labels, "_look_up", lambda *_: blocks([1, 1, 0], (4, 6)))
        assert results() == (157 * 72, 16, 157, 0)
    assert results() == (200 * 72, 8, 200, 1)
