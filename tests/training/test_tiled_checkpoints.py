"""What a model and its checkpoint must know of tiles and bands."""

import shutil

import numpy as np
import pytest
import torch

import densefeed
from densefeed import ConfigError
from densefeed.datamodules import SegmentationFolderDataModule
from densefeed.models.segmentation import SegmentationProbe
from densefeed.training import trained_on
from tests.support.batches import first
from tests.support.rasters import tiled, window_of, write_pair, write_raster

ALL = {"mode": "val_notrain", "val_split": 0}


def training_sets(dm):
    return trained_on.training_sets(dm, dm.catalog.sources("train"), ())


@pytest.mark.parametrize(("before", "after"), [(32, 24), (32, None), (None, 32)])
@pytest.mark.parametrize("name", ["a", "renamed"])
def test_a_trained_raster_is_recognised_at_any_tile_size(tmp_path, before, after, name):
    before, after = (side and (side, side) for side in (before, after))
    write_pair(tmp_path / "old", "a")
    sets = training_sets(tiled(tmp_path / "old", tile=before, mode="train_noval"))
    write_pair(tmp_path / "same", name)
    write_pair(tmp_path / "same", "z", seed=1)
    dm = tiled(tmp_path / "same", tile=after, **ALL)
    assert trained_on.overlap(dm, sets).samples == len(dm.ids("val")) / 2
    write_pair(tmp_path / "other", name, seed=2)
    assert trained_on.overlap(tiled(tmp_path / "other", tile=after, **ALL), sets) is None


@pytest.mark.parametrize("name", ["a", "renamed"])
def test_only_the_trained_area_of_a_single_raster_overlaps(tmp_path, name):
    write_pair(tmp_path / "old", "a", size := (160, 160))
    write_pair(tmp_path / "new", name, size)
    dm, seen = tiled(tmp_path / "old"), np.zeros(size, bool)
    for tile in dm.ids("train"):
        seen[window_of(tile)] = True
    sets = training_sets(dm)
    for side in (32, 16):  # these have the same blocks
        assert trained_on.overlap(tiled(tmp_path / "new", tile=(side, side)), sets) is None
    dm = tiled(tmp_path / "new", tile=(20, 20), **ALL)
    touching = sum(seen[window_of(tile, 20)].any() for tile in dm.ids("val"))
    assert trained_on.overlap(dm, sets).samples == touching < len(dm.ids("val"))


def test_validate_refuses_a_trained_raster_in_other_tiles(tmp_path, cli):
    write_pair(tmp_path / "data", "a")
    words = ["dataset=segmentation_folder", f"dataset.root={tmp_path / 'data'}", "num_workers=0"]
    training = ["dataset.tile=[32,32]", "mode=train_noval", "batch_size=2", "trainer.max_steps=1"]
    checkpoint = cli("command=fit", *words, *training).summary["checkpoint"]
    words += [f"ckpt_path={checkpoint}", "dataset.tile=[48,48]", "mode=val_notrain"]
    assert "trained on 4 of the 4 validation samples" in str(cli("command=validate", *words).error)


def test_a_tiled_val_dataset_gets_logits_to_blend(tmp_path):
    write_pair(tmp_path / "chips", "a")
    write_pair(tmp_path / "survey", "b", seed=1)
    tiles = {"classes": ["ground", "roof"], "tile": (32, 32), "tile_overlap": 8}
    survey = SegmentationFolderDataModule(root=tmp_path / "survey", **tiles, **ALL)
    dm = tiled(tmp_path / "chips", tile=None, mode="train_noval", val_dataset=survey)
    batch = dm.to_device(first(dm.val_dataloader()), "cpu")
    assert SegmentationProbe(dm).predict_step(batch, 0).shape == (4, 2, 32, 32)


@pytest.mark.parametrize(
    "settings",
    [{"bands": [3, 0]}, {"bands": [3]}, {"bands": [3, 0, 1], "value_range": (0, 4000)}],
)
def test_the_preprocessor_chooses_the_bands_of_a_tile(tmp_path, settings):
    write_pair(tmp_path / "data", "a", (64, 64))
    image = np.random.default_rng(0).integers(4000, size=(4, 64, 64), dtype=np.uint16)
    raster = write_raster(tmp_path / "data/images/a.tif", image)
    dm = tiled(tmp_path / "data", normalize="dataset", mode="train_noval", **settings)
    torch.save({"data": dm.state_dict()}, checkpoint := tmp_path / "run.ckpt")
    raster = shutil.move(raster, tmp_path / "new.tif")  # the statistics must not need the data
    chosen = image[settings["bands"]].astype(float)
    if "value_range" in settings:
        chosen = np.round(chosen * 255 / 4000)
    expected = (chosen - chosen.mean((1, 2), keepdims=True)) / chosen.std((1, 2), keepdims=True)
    if len(expected) == 1:
        expected = expected.repeat(3, 0)

    prepare = densefeed.preprocessor(checkpoint)
    chip = image[:, 32:, :32]
    for given in (chip, chip.transpose(1, 2, 0), write_raster(tmp_path / "chip.tif", chip)):
        np.testing.assert_allclose(prepare(given)["image"][0], expected[:, 32:, :32], atol=0.02)
    with pytest.raises(ConfigError, match="tile=None"):
        prepare(raster)
    whole = densefeed.preprocessor(checkpoint, tile=None)(raster)
    np.testing.assert_allclose(whole["image"][0], expected, atol=0.02)
