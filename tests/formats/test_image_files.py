"""Pictures of many bands and bits, and masks with no-data values, through the folder datasets."""

import json
import shutil
import warnings

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from densefeed import ConfigError, DataError, DataWarning
from densefeed.datamodules import FlowFolderDataModule, SegmentationFolderDataModule
from tests.support.batches import first
from tests.support.decoding import read_binary_mask, read_image, read_mask
from tests.support.trees import SIZE, blocks, constant_flow, save, texture

DEEP = np.random.default_rng(0).integers(0, 4096, (*SIZE, 6), "u2")
GREY = {"photometric": "minisblack", "planarconfig": "contig"}


def write(path, values, no_data=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    tags = [] if no_data is None else [(42113, "s", 0, no_data)]
    tifffile.imwrite(path, values, extratags=tags, **options)
    return path


def folder(root, mode="val_notrain", classes=("a", "b", "c"), **settings):
    return SegmentationFolderDataModule(
        root=root, classes=classes, mode=mode, num_workers=0, **settings
    )


def picture(root, **settings):
    batch = first(folder(root, "test", **settings).test_dataloader())
    return batch["image"][0].permute(1, 2, 0).numpy()


def label(root, **settings):
    save(root / "images/a.png", texture())
    return first(folder(root, **settings).val_dataloader())["label"][0].numpy()


def spread(values, low, high):
    return np.interp(values, (low, high), (0, 255))


@pytest.fixture(scope="module")
def golden(real_data):
    entries = json.loads((real_data / "files/golden.json").read_text())
    return lambda name: (real_data / f"files/tiff/{name}.tif", entries[f"tiff/{name}.tif"])


@pytest.mark.parametrize("name", ["naip_rgbn", "naip_rgbn_marked_alpha", "three_bands_uint16"])
def test_any_band_of_a_real_photo(golden, tmp_path, name):
    path, truth = golden(name)
    shutil.copy(path, tmp_path)
    (height, width, count), top = truth["shape"], np.iinfo(truth["dtype"]).max
    bands = [count - 1, 0, 1]
    image = picture(tmp_path, bands=bands, value_range=(0, top))
    means, centre = (spread(truth[key], 0, top)[bands] for key in ("band_means", "centre_pixel"))
    assert image.mean((0, 1)) == pytest.approx(means, abs=0.1 if top > 255 else 1e-5)
    assert image[height // 2, width // 2].tolist() == centre.round().tolist()


def test_the_range_that_the_error_gives_is_not_set_by_a_glint(tmp_path):
    values = np.full((*SIZE, 3), 1000, "u2")
    values[0, 0] = 65535
    cv2.imwrite(tmp_path / "a.png", values)
    with pytest.raises(DataError, match=r"from 1000 to 65535.*value_range=\[0,2000\]"):
        picture(tmp_path, value_range="full")


def test_a_real_scene_in_sixteen_bits_is_warned_of(golden, tmp_path):
    shutil.copy(golden("three_bands_uint16")[0], tmp_path)
    with pytest.warns(DataWarning, match="nearly black"):
        picture(tmp_path, value_range="full")


@pytest.mark.parametrize("options", [{}, {"bigtiff": True, "byteorder": ">"}])
def test_a_geotiffs_tags_are_passed_over_in_silence(tmp_path, capfd, options):
    assert np.array_equal(
        read_image(write(tmp_path / "a.tif", texture(), "7", **options)), texture()
    )
    assert not capfd.readouterr().err


@pytest.mark.parametrize("name", ["land_cover_palette", "slope_classes_float32"])
def test_a_real_mask_is_counted_checked_and_shown(golden, tmp_path, name, cli):
    path, truth = golden(name)
    save(tmp_path / "masks/a.tif", path.read_bytes())
    save(tmp_path / "images/a.png", texture(truth["shape"]))
    values = [value for value in truth["class_counts"] if value.isdigit()]
    classes = [{"name": f"c{value}", "value": int(value)} for value in values]
    labels = first(folder(tmp_path, classes=classes).val_dataloader())["label"]
    found = dict(zip(*(each.tolist() for each in labels.unique(return_counts=True)), strict=True))
    numbers = {value: number for number, value in enumerate(values)}
    assert found == {numbers.get(value, 255): n for value, n in truth["class_counts"].items()}
    listed = ",".join(f"{{name:c{value},value:{value}}}" for value in values)
    words = ("dataset=segmentation_folder", f"dataset.root={tmp_path}", "mode=val_notrain")
    words += (f"dataset.classes=[{listed}]",)
    assert cli(*words, "command=check").summary["findings"] == []
    assert (cli(*words).folder / "preview.png").exists()


@pytest.mark.parametrize("dtype", ["u2", "i2", "u4", "i8", "f4", "f8"])
def test_bands_and_a_range_make_a_picture(tmp_path, dtype):
    write(tmp_path / "a.tif", DEEP.astype(dtype), compression="zlib", tile=(16, 16), **GREY)
    image = picture(tmp_path, bands=[3, 0, 5], value_range=[500, 3000])
    np.testing.assert_allclose(image, spread(DEEP[..., [3, 0, 5]], 500, 3000), atol=0.501)
    assert np.array_equal(
        picture(tmp_path, bands=[3], value_range=[500, 3000]), image[..., [0] * 3]
    )


def test_what_cannot_be_guessed_gets_its_range_and_its_setting(tmp_path):
    write(path := tmp_path / "a.tif", DEEP, **GREY)
    with pytest.raises(DataError, match=r"a\.tif has 6 bands.*dataset\.bands=all"):
        picture(tmp_path)
    with pytest.raises(DataError, match=r"has 6 bands, and dataset\.bands asks for number 6"):
        picture(tmp_path, bands=[6])
    write(path, blocks([-9999, 0.25, 0.5], dtype="f4"), "-9999")
    with pytest.raises(DataError, match=r"from 0\.25 to 0\.5.*dataset\.value_range=\[0,0\.5\]"):
        picture(tmp_path, value_range="full")
    assert np.array_equal(picture(tmp_path, value_range=(-2e4, 0))[..., 0], blocks([0, 255, 255]))
    for wrong in ({"bands": []}, {"bands": [-1]}, {"value_range": [4000, 0]}):
        with pytest.raises(ConfigError, match=next(iter(wrong))):
            picture(tmp_path, **wrong)


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_twelve_bits_in_sixteen_ask_for_their_range(tmp_path, suffix):
    cv2.imwrite(tmp_path / f"a.{suffix}", np.zeros((*SIZE, 3), "u2"))  # as at a scene's edge
    cv2.imwrite(tmp_path / f"b.{suffix}", DEEP[..., 2::-1])
    with pytest.raises(DataError, match=r"b\.\w+ comes out nearly black.*value_range=\[0,4095\]"):
        first(folder(tmp_path, "test", value_range="full").test_dataloader())
    images = first(folder(tmp_path, "test", value_range=(0, 65535)).test_dataloader())["image"]
    np.testing.assert_allclose(images[1].permute(1, 2, 0), DEEP[..., :3] / 256, atol=1)
    (tmp_path / f"a.{suffix}").unlink()
    with warnings.catch_warnings(action="error", category=DataWarning):
        image = picture(tmp_path, value_range=(0, 4095))
        np.testing.assert_allclose(image, spread(DEEP[..., :3], 0, 4095), atol=0.501)
        cv2.imwrite(tmp_path / f"b.{suffix}", texture() // 20)  # night, in 8 bits
        assert picture(tmp_path).max() < 16


def test_bands_are_turned_with_their_photo(tmp_path):
    (exif := Image.Exif())[274] = 6
    Image.fromarray(texture()).save(tmp_path / "a.png", exif=exif)
    assert np.array_equal(picture(tmp_path, bands=[2, 1, 0]), np.rot90(texture(), -1)[..., ::-1])


def test_the_cache_and_the_mean_follow_the_settings(tmp_path):
    write(tmp_path / "data/images/a.tif", DEEP, **GREY)
    save(tmp_path / "data/masks/a.png", blocks([0, 1]))
    shared = {"normalize": "mean", "cache": "disk", "cache_dir": tmp_path / "cache"}
    for band, top in ((0, 4000), (1, 4000), (1, 9000)):
        dm = folder(tmp_path / "data", "train_noval", bands=[band], value_range=(0, top), **shared)
        expected = spread(DEEP[..., band], 0, top)
        np.testing.assert_allclose(first(dm.train_dataloader())["image"][0, 0], expected, atol=0.51)
        assert dm.normalization.mean[0] == pytest.approx(expected.mean(), abs=0.05)


def test_a_checkpoint_warns_of_another_range(tmp_path):
    save(tmp_path / "images/a.png", texture())
    save(tmp_path / "masks/a.png", blocks([0, 1]))
    state = folder(tmp_path, "train_noval", value_range=(0, 99)).state_dict()
    with pytest.warns(DataWarning, match=r"value_range saved: +\[0\.0, 99\.0\]"):
        folder(tmp_path, "train_noval").load_state_dict(state)


def test_deep_frames_with_flow_in_arrays(tmp_path):
    for number in range(2):
        write(tmp_path / f"frames/{number}.tif", np.roll(DEEP, number, 1), **GREY)
    (tmp_path / "flow").mkdir()
    np.save(tmp_path / "flow/0.npy", constant_flow(1, 0))
    settings = {"bands": [4], "value_range": (0, 4095), "mode": "val_notrain"}
    batch = first(FlowFolderDataModule(root=tmp_path, **settings).val_dataloader())
    assert batch["images"][0, 0].roll(1, 2).equal(batch["images"][0, 1])
    np.testing.assert_allclose(batch["images"][0, 0, 1], spread(DEEP[..., 4], 0, 4095), atol=0.501)
    assert np.array_equal(batch["flow"][0].permute(1, 2, 0), constant_flow(1, 0))


@pytest.mark.parametrize(
    ("dtype", "no_data"),
    [("u1", "200"), ("i2", "-9999"), ("u8", str(2**64 - 1)), ("f4", "nan"), ("f8", "-0.5")],
)
def test_no_data_is_unlabelled(tmp_path, dtype, no_data):
    values = blocks([0, 2, 1]).astype(dtype)
    values[values == 2] = np.dtype(dtype).type(no_data)
    write(tmp_path / "masks/a.tif", values, no_data)
    assert np.array_equal(label(tmp_path), blocks([0, 255, 1]))


def test_a_class_keeps_a_value_that_is_said_to_be_no_data(tmp_path):
    write(tmp_path / "masks/a.tif", blocks([0, 1, 2]), "0")
    assert np.array_equal(label(tmp_path), blocks([0, 1, 2]))
    assert np.array_equal(label(tmp_path, first_value=1), blocks([255, 0, 1]))


def test_tiles_that_were_left_out_hold_no_data(tmp_path):
    tiles = [np.ones((16, 16), "u1"), None] * 6
    options = {"shape": SIZE, "dtype": "u1", "tile": (16, 16), "compression": "zlib"}
    write(tmp_path / "masks/a.tif", iter(tiles), "9", **options)
    assert np.array_equal(label(tmp_path), blocks([1, 255, 1, 255]))


@pytest.mark.parametrize("compression", ["zstd", "lzma", "lerc", "jpegxl", "png"])
def test_other_compressions(tmp_path, compression):
    options = {"compression": compression, "tile": (16, 32)}
    path = write(tmp_path / "a.tif", texture(), **options)
    assert np.array_equal(read_image(path), texture())
    assert np.array_equal(read_mask(path).pixels, texture())
    assert np.array_equal(read_mask(write(path, DEEP[..., 0], **options)).pixels, DEEP[..., 0])
    colors = np.random.default_rng(0).integers(256, size=(3, 256), dtype="u2")
    write(path, texture()[..., 0], colormap=colors * 257, **options)
    assert np.array_equal(read_mask(path).pixels, texture()[..., 0])
    assert np.array_equal(read_image(path), colors.T[texture()[..., 0]])


@pytest.mark.parametrize("dtype", ["?", "u1", ">i2", "i8", "f4"])
@pytest.mark.parametrize("shape", [SIZE, (1, *SIZE), (*SIZE, 1)])
def test_masks_in_arrays(tmp_path, dtype, shape):
    (tmp_path / "masks").mkdir()
    np.save(path := tmp_path / "masks/a.npy", blocks([0, 1], dtype=dtype).reshape(shape).copy("F"))
    assert np.array_equal(label(tmp_path), blocks([0, 1]))
    assert np.array_equal(read_binary_mask(path), blocks([0, 1]))


def test_arrays_in_mmsegs_folders_give_their_own_classes(tmp_path):
    write(tmp_path / "img_dir/a.tif", DEEP, **GREY)
    (tmp_path / "ann_dir").mkdir()
    np.save(tmp_path / "ann_dir/a.npy", blocks([0, 1, 2], dtype="i8"))
    dm = folder(tmp_path, classes=(), bands=[0], value_range=(0, 4095))
    assert np.array_equal(first(dm.val_dataloader())["label"][0], blocks([0, 1, 2]))


def test_the_classes_that_masks_show_leave_out_no_data(tmp_path):
    write(tmp_path / "masks/a.tif", blocks([1, -9999, 2], dtype="f4"), "-9999")
    assert np.array_equal(label(tmp_path, classes=()), blocks([1, 255, 2]))


def test_an_array_that_is_no_mask(tmp_path):
    (tmp_path / "masks").mkdir()
    for values, problem in [
        (np.eye(3, dtype="u1")[blocks([0, 1, 2])], "has layers"),
        (np.full(SIZE, 0.5), "not whole numbers"),
        (np.zeros(9), r"has the shape \(9,\)"),
        (np.array([{}]), "does not hold numbers"),
    ]:
        np.save(tmp_path / "masks/a.npy", values)
        with pytest.raises(DataError, match=rf"a\.npy .*{problem}"):
            label(tmp_path)
    np.save(tmp_path / "masks/weights.npy", np.ones(3))
    save(tmp_path / "masks/a.png", blocks([0, 2]))  # beside which arrays are passed over
    assert np.array_equal(label(tmp_path), blocks([0, 2]))
