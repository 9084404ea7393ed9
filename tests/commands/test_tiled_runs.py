"""Tiles of a real aerial image, and a model with one output, through the commands."""

import shutil

import numpy as np
import pytest
import pytorch_lightning as pl
import rasterio
import torch

from densefeed.transforms import RandomElastic
from tests.support.rasters import tiled, window_of, write_raster
from tests.support.s3_server import S3Server


class OneOutput(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Conv2d(4, 1, 1)

    def training_step(self, batch):
        logits, label = self.predict_step(batch)[:, 0], batch["label"]
        known = label != 255
        return torch.nn.BCEWithLogitsLoss()(logits[known], label[known].float())

    def validation_step(self, batch):
        pass

    def predict_step(self, batch):
        return self.layer(batch["image"])

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.1)


@pytest.fixture
def aerial(real_data, tmp_path):
    """The image [4,H,W], copied to `tmp_path/data` with a mask of where infrared exceeds red."""
    (tmp_path / "data/images").mkdir(parents=True)
    path = shutil.copy(real_data / "files/tiff/naip_rgbn.tif", tmp_path / "data/images/a.tif")
    with rasterio.open(path) as file:
        image, place = file.read(), {"crs": file.crs, "transform": file.transform}
    write_raster(tmp_path / "data/masks/a.tif", (image[3] > image[0]).astype(np.uint8), **place)
    return image


def test_one_output_trains_is_reported_by_dice_and_predicts_a_file(aerial, tmp_path, cli):
    words = ["dataset=segmentation_folder", f"dataset.root={tmp_path / 'data'}", "num_workers=0"]
    words += ["dataset.tile=[32,32]", "dataset.tile_overlap=4", "dataset.bands=all"]
    words += ["normalize=dataset", "batch_size=4"]
    for command in ("check", "inspect"):
        assert not cli(f"command={command}", *words).error
    model = ["model=custom", f"model._target_={__name__}.OneOutput"]
    metric = "val/source/dice/1"
    fitted = cli("command=fit", *words, *model, "trainer.max_epochs=1", f"metric={metric}")
    assert not fitted.error and fitted.summary["worst_examples"]["values"]
    assert fitted.summary["metric"]["better"] == "higher"
    checkpoint, image = fitted.summary["checkpoint"], tmp_path / "data/images/a.tif"
    words = [f"ckpt_path={checkpoint}", f"dataset.root={image}", "mode=test", "num_workers=0"]
    predicted = cli("command=predict", *words, *model)
    assert not predicted.error
    (path,) = predicted.folder.rglob("*.tif")
    with rasterio.open(path) as ours, rasterio.open(image) as source:
        assert (ours.crs, ours.transform, ours.shape) == (
            source.crs,
            source.transform,
            source.shape,
        )


def test_a_warped_tile_is_replayed(aerial, tmp_path):
    dm = tiled(tmp_path / "data", bands="all", aug=[RandomElastic(p=1)])
    batch = next(iter(dm.train_dataloader()))
    assert not np.array_equal(batch["image"][1], aerial[window_of(batch["id"][1])])
    assert dm.replay(0, 1).batch["image"][0].equal(batch["image"][1])


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("weed"), reason="SeaweedFS's weed is not on PATH")
def test_tiles_come_from_a_bucket(aerial, tmp_path):
    (tmp_path / "weed").mkdir()
    with (server := S3Server(tmp_path / "weed")).environment(), server.running():
        dm = tiled(server.upload(tmp_path / "data", "aerial"), bands="all", num_workers=1)
        for batch in dm.train_dataloader():
            for name, image in zip(batch["id"], batch["image"], strict=True):
                np.testing.assert_array_equal(image, aerial[window_of(name)])
