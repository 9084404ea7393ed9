"""Tiles' predictions are blended into one GeoTIFF, and scored with each pixel counted once."""

import shutil

import numpy as np
import pytest
import pytorch_lightning as pl
import rasterio
import torch
from sklearn.metrics import f1_score

from benchmarks import large_raster
from densefeed.datamodules import (
    MixDataModule,
    Part,
    PredictionWriter,
    SegmentationFolderDataModule,
    SourceScores,
)
from densefeed.errors import DataWarning
from densefeed.transforms import Resize
from tests.support.rasters import CRS, TRANSFORM, tiled, window_of, write_pair, write_raster

WHOLE = {"mode": "val_notrain", "val_split": 0}


class RedIsRoof(pl.LightningModule):
    """One logit, which is positive where red is over 120."""

    def predict_step(self, batch, batch_idx=0, dataloader_idx=0):
        return batch["image"][:, :1] * 255 - 120.5

    def validation_step(self, batch):
        pass


def trainer(*callbacks):
    off = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar"), False)
    return pl.Trainer(accelerator="cpu", callbacks=list(callbacks), **off)


def read(path):
    with rasterio.open(path) as file:
        assert (file.crs, file.transform, file.nodata) == (CRS, TRANSFORM, 255)
        assert file.block_shapes == [(512, 512)]
        return file.read(1)


def test_one_logit_is_scored_like_sklearn_and_stitched_with_the_georeferencing(tmp_path, cli):
    root, out = tmp_path / "data", tmp_path / "out"
    sizes = {"a": (40, 530), "b": (20, 50)}
    pairs = [write_pair(root, name, size, size[0]) for name, size in sizes.items()]
    truths = [mask for _, mask in pairs]
    guesses = [image[0] > 120 for image, _ in pairs]
    dm = tiled(root, tile_overlap=9, **WHOLE)
    trainer(PredictionWriter(out)).predict(RedIsRoof(), datamodule=dm)
    assert sorted(path.name for path in out.rglob("*")) == ["a.tif", "b.tif", "val"]
    for name, guess in zip(sizes, guesses, strict=True):
        np.testing.assert_array_equal(read(out / f"val/{name}.tif"), guess)

    pooled = [np.concatenate(each, axis=None) for each in (truths, guesses)]
    by_scene = [f1_score(t.ravel(), g.ravel()) for t, g in zip(truths, guesses, strict=True)]
    expected = {
        "dice": f1_score(*pooled, average="macro"),
        "dice/roof": f1_score(*pooled),
        "scene_dice/roof": np.mean(by_scene),
    }
    (logged,) = trainer(SourceScores()).validate(RedIsRoof(), datamodule=dm, verbose=False)
    assert {name: logged[f"val/source/{name}"] for name in expected} == pytest.approx(expected)
    words = ["dataset=segmentation_folder", f"dataset.root={root}", "dataset.classes=[ground,roof]"]
    words += ["dataset.tile=[16,64]", "mode=val_notrain", f"prediction_dir={out}", "metric=dice"]
    summary = cli("command=score", *words).summary
    assert {name: summary["metrics"][name] for name in expected} == pytest.approx(expected)
    assert summary["metric"]["better"] == "higher" and not summary["extra_predictions"]


@pytest.mark.parametrize("votes", [False, True])
def test_overlaps_are_blended_like_whole_logits(tmp_path, votes):
    write_pair(tmp_path / "data", "a")
    dm = tiled(tmp_path / "data", classes=["a", "b", "c"], tile_overlap=20, **WHOLE)
    ramp = np.minimum(np.arange(1, 33), np.arange(32, 0, -1))
    total, generator = np.zeros((3, 70, 90)), torch.Generator().manual_seed(0)
    for batch in dm.val_dataloader():
        logits = torch.randint(-999, 999, (len(batch["id"]), 3, 32, 32), generator=generator) / 8
        given = logits.argmax(1) if votes else logits
        dm.write_predictions(batch, given, tmp_path / "out")
        if votes:
            logits = torch.nn.functional.one_hot(given, 3).movedim(3, 1)
        for name, each in zip(batch["id"], logits.numpy(), strict=True):
            total[window_of(name)] += each * np.outer(ramp, ramp)
    (path,) = dm.join_predictions()
    np.testing.assert_array_equal(read(path), total.argmax(0))


def test_scaled_tiles_of_the_validation_blocks_leave_the_rest_without_data(tmp_path):
    write_pair(tmp_path / "data", "a", (200, 200))
    dm = tiled(tmp_path / "data", scale=Resize((16, 16)))
    expected = np.full((200, 200), 255)
    for batch in dm.val_dataloader():
        dm.write_predictions(
            batch, torch.full((len(batch["id"]), 1, 16, 16), 3.0), tmp_path / "out"
        )
        for name in batch["id"]:
            expected[window_of(name)] = 1
    np.testing.assert_array_equal(read(*dm.join_predictions()), expected)


@pytest.mark.parametrize("scale", [None, Resize((24, 24))])
def test_pixels_without_data_are_neither_trained_on_scored_nor_predicted(tmp_path, scale):
    root = tmp_path / "data"
    _, mask = write_pair(root, "a")
    image = np.full((4, 70, 90), 60_000, np.uint16)
    image[:, :41, :37] = 0
    write_raster(root / "images/a.tif", image, nodata=0)
    known = image[0] > 0
    assert "a@0-0" not in tiled(root, bands="all", mode="train_noval", val_split=0).ids("train")
    dm = tiled(root, bands="all", tile_overlap=8, scale=scale, **WHOLE)
    trainer(PredictionWriter(tmp_path / "out")).predict(RedIsRoof(), datamodule=dm)
    predicted = read(tmp_path / "out/val/a.tif")
    np.testing.assert_array_equal(predicted == 255, ~known)
    (logged,) = trainer(SourceScores()).validate(RedIsRoof(), datamodule=dm, verbose=False)
    expected = f1_score(mask[known], np.ones(known.sum()))
    assert logged["val/source/dice/roof"] == pytest.approx(expected, abs=0.005 if scale else 1e-6)


def test_a_raster_with_missing_tiles_is_not_written(tmp_path):
    write_pair(tmp_path / "data", "a")
    dm = tiled(tmp_path / "data", **WHOLE)
    batch = next(iter(dm.val_dataloader()))
    dm.write_predictions(batch, torch.zeros(4, 32, 32, dtype=torch.long), tmp_path / "out")
    with pytest.warns(DataWarning, match="lacks the predictions of 5 tiles"):
        assert dm.join_predictions() == []


def test_each_part_of_a_mixture_gets_its_rasters(tmp_path):
    images = {n: write_pair(tmp_path / n, "sub/a", seed=ord(n))[0] for n in "xy"}
    own = {"classes": ["ground", "roof"], "tile": (32, 32), "val_split": 0}
    parts = {
        name: Part(SegmentationFolderDataModule(root=tmp_path / name, **own)) for name in images
    }
    dm = MixDataModule(parts=parts, mode="val_notrain", batch_size=4, num_workers=0)
    trainer(PredictionWriter(tmp_path / "out")).predict(RedIsRoof(), datamodule=dm)
    for name, image in images.items():
        np.testing.assert_array_equal(read(tmp_path / f"out/{name}/val/sub/a.tif"), image[0] > 120)


def test_a_four_band_raster_trains_validates_and_predicts(tmp_path):
    assert large_raster.run(tmp_path, 500, tile=32, workers=0) > 0.8
    with rasterio.open(tmp_path / "data/masks/scene.tif") as mask:
        assert (read(tmp_path / "out/test/scene.tif") == mask.read(1)).mean() > 0.8


@pytest.mark.slow
def test_two_ranks_write_what_one_does(tmp_path, cli, start, finish):
    write_pair(tmp_path / "data", "a", (100, 130))
    words = ["dataset=segmentation_folder", f"dataset.root={tmp_path / 'data'}", "num_workers=0"]
    words += ["dataset.tile=[32,32]", "dataset.tile_overlap=8", "batch_size=2"]
    fitted = cli("command=fit", *words, "trainer.max_epochs=2")
    shutil.copytree(tmp_path / "data/images", tmp_path / "new")
    words = ["command=predict", f"ckpt_path={fitted.summary['checkpoint']}", "mode=test"]
    words += [f"dataset.root={tmp_path / 'new'}", "dataset.classes=['0','1']", "num_workers=0"]
    alone = read(cli(*words).folder / "predictions/test/a.tif")
    ranks = ["trainer.devices=2", "trainer.accelerator=cpu", f"hydra.run.dir={tmp_path / 'run'}"]
    finish(start("run.py", *words, *ranks))
    assert set(np.unique(alone)) == {0, 1}
    np.testing.assert_array_equal(read(tmp_path / "run/predictions/test/a.tif"), alone)
