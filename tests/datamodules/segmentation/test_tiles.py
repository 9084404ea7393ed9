"""Large rasters as tiles: the samples, the splits and what is read."""

import itertools
import pickle
import zipfile

import numpy as np
import pytest
import rasterio
import tifffile
from PIL import Image

from densefeed.catalog.tiles import spans
from densefeed.errors import ConfigError, DataError
from densefeed.storage.folder import Folder
from tests.support.checking import errors
from tests.support.packing import pack
from tests.support.rasters import TILED, tiled, window_of, write_pair, write_raster


def covered(ids, size):
    count = np.zeros(size, int)
    for sample_id in ids:
        count[window_of(sample_id)] += 1
    return count


def rows(loader):
    for batch in loader:
        yield from zip(batch["id"], batch["image"].numpy(), batch["label"].numpy(), strict=True)


def test_the_scored_parts_of_tiles_cover_an_axis_once():
    for length, tile, overlap in itertools.product(range(1, 30), (5, 8), range(5)):
        scored, shown = np.zeros((2, length), int)
        for span in (found := spans(0, length, tile, overlap)):
            scored[span.window][span.scored] += 1
            shown[span.window] += 1
        assert (scored == 1).all()
        for span in found:
            assert (shown[span.window] == 1).sum() == len(range(span.length)[span.unshared])


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"cache": "memory"},
        {"cache": "disk"},
        {"num_workers": 2},
        {"archive": "a.tar"},
        {"archive": "a.zip"},
    ],
)
def test_an_epoch_covers_the_raster_with_its_own_values(tmp_path, settings):
    image, mask = write_pair(root := tmp_path / "data", "a", compress="deflate")
    if archive := settings.pop("archive", None):
        root = pack(root, tmp_path / archive)
    dm = tiled(root, mode="train_noval", val_split=0, tile_overlap=8, **settings)
    for _ in range(2):
        seen = list(rows(dm.train_dataloader()))
        assert len(seen) == 12 and covered([name for name, *_ in seen], mask.shape).all()
        for name, pixels, label in seen:
            np.testing.assert_array_equal(pixels, image[window_of(name)])
            np.testing.assert_array_equal(label, mask[window_of(name)])


@pytest.mark.parametrize(("bands", "dtype"), [(1, "int16"), (4, "uint16"), (12, "float32")])
def test_tiles_keep_their_depth_and_bands(tmp_path, bands, dtype):
    write_pair(tmp_path, "a")
    image = (np.random.default_rng(0).random((bands, 70, 90)) * 9000).astype(dtype)
    write_raster(tmp_path / "images/a.tif", image, **TILED, compress="deflate")
    for name, pixels, _ in rows(tiled(tmp_path, bands="all").train_dataloader()):
        np.testing.assert_array_equal(pixels, image[window_of(name)])


def test_a_tile_reads_only_its_part_of_a_raster_over_the_limit(tmp_path, monkeypatch):
    size = (9000, 9000)
    for folder in ("images", "masks"):
        (tmp_path / folder).mkdir()
        tifffile.imwrite(tmp_path / folder / "a.tif", shape=size, dtype=np.uint8)  # a sparse file
    with pytest.raises(DataError, match=r"dataset\.tile=\[512,512\]"):
        next(iter(tiled(tmp_path, tile=None, mode="val_notrain").val_dataloader()))
    with pytest.raises(DataError, match=r"dataset\.tile=\[512,512\]"):
        tiled(tmp_path, tile=None, classes=()).num_classes  # noqa: B018
    counts, read = [], Folder.read
    monkeypatch.delattr(Folder, "ranges")  # as in an archive or a bucket, all goes through read

    def counting(*arguments):
        counts.append(len(data := read(*arguments)))
        return data

    dm = tiled(tmp_path / "images", tile=(256, 256), mode="test", batch_size=1)
    monkeypatch.setattr(Folder, "read", counting)
    assert next(iter(dm.test_dataloader()))["image"].shape == (1, 3, 256, 256)
    assert 0 < sum(counts) < 0.1 * 9000**2


def test_a_seeded_split_keeps_a_raster_on_one_side(tmp_path):
    for number in range(5):
        write_pair(tmp_path, f"site{number // 2}_{number}", seed=number)
    for settings, count in [({}, 1), ({"folds": 5}, 1), ({"scene_pattern": r"\d$"}, 1)]:
        dm = tiled(tmp_path, val_split=0.2, **settings)
        train, val = ({i.partition("@")[0] for i in dm.ids(split)} for split in ("train", "val"))
        assert (len(train), len(val)) == (5 - count, count) and not train & val
    dm = tiled(tmp_path, scene_pattern="(.*)_")
    train, val = ({name[:5] for name in dm.ids(split)} for split in ("train", "val"))
    assert len(train | val) == 3 and not train & val


def test_one_raster_is_split_into_blocks_that_no_tile_straddles(tmp_path):
    write_pair(tmp_path, "a", size := (260, 300))
    areas = []
    for overlap in (0, 12):
        dm = tiled(tmp_path, tile_overlap=overlap, test_split=0.2)
        sides = [covered(dm.ids(split), size) > 0 for split in ("train", "val", "test")]
        assert (np.sum(sides, 0) == 1).all()
        assert [round(side.mean(), 2) for side in sides] == [0.72, 0.08, 0.2]
        dm.catalog.require_scorable("test")
        areas.append(sides[1])
    np.testing.assert_array_equal(*areas)
    assert not errors(dm)


def test_tiles_with_no_label_are_left_out_of_training_and_validation_gets_labels(tmp_path):
    _, mask = write_pair(tmp_path, "a", (160, 160))
    mask[32:], mask[:, 96:] = 255, 255
    write_raster(tmp_path / "masks/a.tif", mask)
    dm = tiled(tmp_path, classes=())
    assert len(dm.ids("train")) == 2 and dm.class_names == ["0", "1"]
    assert sorted(dm.ids("train") + dm.ids("val")) == ["a@0-0", "a@0-32", "a@0-64"]


def test_validation_labels_count_each_pixel_once(tmp_path):
    _, mask = write_pair(tmp_path, "a")
    counted = np.zeros(mask.shape, int)
    dm = tiled(tmp_path, mode="val_notrain", val_split=0, tile_overlap=20)
    for name, _, label in rows(dm.val_dataloader()):
        counted[window_of(name)] += label == mask[window_of(name)]
    assert (counted == 1).all()
    assert pickle.loads(pickle.dumps(dm.catalog.sources("val")[0].index)).store.scoring


@pytest.mark.parametrize("tile", [(32, 32), None])
@pytest.mark.parametrize(
    "other",
    [{"transform": rasterio.Affine(0.5, 0, 400_000.5, 0, -0.5, 5e6)}, {"crs": "EPSG:32634"}],
)
def test_a_mask_on_another_grid_is_an_error_that_names_both(tmp_path, tile, other):
    write_pair(tmp_path, "good", seed=1)
    write_raster(tmp_path / "masks/a.tif", write_pair(tmp_path, "a")[1], **other)
    dm = tiled(tmp_path, tile=tile, mode="val_notrain")
    with pytest.raises(DataError, match=r"masks/a\.tif is on another grid than .*images/a\.tif"):
        list(dm.val_dataloader())
    assert {finding["id"] for finding in errors(dm)} == {"a"}
    assert list(tiled(tmp_path, tile=tile, mode="val_notrain", exclude=["a"]).val_dataloader())


def test_an_exclusion_names_a_tile_or_its_raster(tmp_path, recwarn):
    write_pair(tmp_path, "a", (32, 64))
    write_pair(tmp_path, "b", (32, 64), seed=1)
    dm = tiled(tmp_path, mode="train_noval", exclude=["a", "b@0-0"])
    dm.setup("fit")
    assert dm.ids("train") == ["b@0-32"] and not recwarn


def test_a_copy_of_a_validation_raster_is_left_out_of_training(tmp_path):
    write_pair(tmp_path / "train", "a")
    write_pair(tmp_path / "train", "b", seed=1)
    write_pair(tmp_path / "val", "copy")
    assert {name.partition("@")[0] for name in tiled(tmp_path).ids("train")} == {"train/b"}


def test_further_maps_are_cut_like_their_image(tmp_path):
    write_pair(tmp_path, "a")
    heights = np.random.default_rng(0).random((70, 90), np.float32)
    write_raster(tmp_path / "height/a.tif", heights, **TILED)
    batch = next(iter(tiled(tmp_path, maps={"height": {}}, batch_size=1).train_dataloader()))
    np.testing.assert_array_equal(batch["height"][0], heights[window_of(batch["id"][0])])


def test_unlabelled_rasters_are_tiles_too(tmp_path):
    write_pair(tmp_path / "data", "a")
    write_pair(tmp_path / "more", "b", (32, 64), seed=1)
    ids = tiled(tmp_path / "data", unlabelled=tmp_path / "more/images").ids("train")
    assert ids[-2:] == ["unlabelled/b@0-0", "unlabelled/b@0-32"]


def test_mistakes_are_refused_by_name(tmp_path):
    _, mask = write_pair(tmp_path, "a")
    for settings in ({"tile_overlap": 32}, {"tile": None, "tile_overlap": 4}):
        with pytest.raises(ConfigError, match="tile_overlap"):
            tiled(tmp_path, **settings)
    with pytest.raises(ConfigError, match="67,108,864"):
        tiled(tmp_path, tile=(9000, 9000))
    write_raster(tmp_path / "masks/a.tif", mask[1:])
    with pytest.raises(DataError, match=r"69x90 pixels.*70x90 pixels"):
        tiled(tmp_path).ids("train")
    (tmp_path / "masks/a.tif").unlink()
    Image.fromarray(mask).save(tmp_path / "masks/a.png")
    with pytest.raises(DataError, match=r"a\.png is not a TIFF, which dataset\.tile needs"):
        tiled(tmp_path).ids("train")


@pytest.mark.parametrize("merged", [False, True])
def test_a_raster_that_its_zip_compresses_is_refused(tmp_path, merged):
    write_pair(data := tmp_path / "data", "a")
    root = pack(data, tmp_path / "a.zip", "top", zipfile.ZIP_DEFLATED, "images" if merged else "")
    if merged:
        root = [root, pack(data, tmp_path / "b.zip", "top", only="masks")]
    with pytest.raises(DataError, match=r"a\.tif is compressed in its zip.*Unpack.*zip -0"):
        tiled(root).ids("train")
    assert list(tiled(root, tile=None, mode="val_notrain").val_dataloader())
