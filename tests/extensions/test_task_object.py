"""A user's task gets scores, pictures, checks and a baseline model through public names."""

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from PIL import Image

from densefeed import ConfigError
from densefeed import transforms as T
from densefeed.checks import Examination, Problem
from densefeed.datamodules import MixDataModule, Part, SourceScores, Task
from densefeed.pictures import Strip
from tests.extensions.depth import DepthDataModule, DepthTask
from tests.support.checking import check

QUIET = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}


@pytest.fixture
def depths(tmp_path):
    """A pixel's depth is a tenth of its red value, and the top row has no depth."""
    rng, root = np.random.default_rng(0), tmp_path / "depths"
    root.mkdir()
    for number in range(8):
        pixels = rng.integers(0, 256, (24, 40, 3), np.uint8)
        depth = pixels[..., 0] / np.float32(10)
        depth[0] = np.nan
        Image.fromarray(pixels).save(root / f"{number}.png")
        np.save(root / f"{number}.npy", depth)
    return root


class TooDeep(pl.LightningModule):
    """Predicts 2 more than the true depth, and learns nothing."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))

    def training_step(self, batch):
        return self.weight * 0

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        pass

    def predict_step(self, batch):
        return batch["image"][:, 0] * 25.5 + 2

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


def validate(dm):
    trainer = pl.Trainer(callbacks=[SourceScores()], accelerator="cpu", **QUIET)
    return trainer.validate(TooDeep(), datamodule=dm, verbose=False)[0]


def test_fit_and_score_give_the_same_figure_and_fit_draws_examples(depths, cli, tmp_path):
    target = "++dataset._target_=tests.extensions.depth.DepthDataModule"
    data = ("dataset=none", target, f"++dataset.root={depths}", "++dataset.val_split=0.25")
    model = ("model=custom", f"model._target_={__name__}.TooDeep")
    fit = cli("command=fit", *data, *model, "trainer.max_epochs=1", "batch_size=2")
    assert fit.error is None, fit.error
    assert fit.summary["metric"]["name"] == "val/source/mae"
    assert fit.summary["metric"]["value"] == pytest.approx(2)
    assert len(fit.summary["examples"]["ids"]) == 2
    assert (fit.folder / "preview.png").exists()

    folder = f"prediction_dir={tmp_path / 'predicted'}"
    checkpoint = f"ckpt_path={fit.summary['checkpoint']}"
    assert cli("command=predict", *data, *model, checkpoint, folder).error is None
    score = cli("command=score", *data, folder)
    assert score.error is None, score.error
    assert score.summary["metrics"] == {"mae": pytest.approx(2)}


def test_a_mixture_is_scored_by_part_and_as_a_whole(depths):
    parts = {name: Part(DepthDataModule(root=depths)) for name in "ab"}
    logged = validate(MixDataModule(parts=parts, mode="val_notrain", pad=T.Pad(32)))
    assert logged == pytest.approx({f"val/source/{part}mae": 2 for part in ("", "a/", "b/")})


def test_a_crop_that_hides_labelled_pixels_is_refused(depths):
    with pytest.raises(ConfigError, match="does not show all the labelled pixels"):
        validate(DepthDataModule(root=depths, mode="val_notrain", crop=T.CenterCrop((16, 16))))


def test_the_default_example_colours_the_label_and_the_prediction_alike(depths):
    dm = DepthDataModule(root=depths, mode="val_notrain", batch_size=1)
    batch, (source,) = next(iter(dm.val_dataloader())), dm.catalog.sources("val")
    sample = source.read(source.index[0], dm.loaders.cache)
    example = dm.task_object.draw_prediction(dm, sample, batch, batch["image"][0, 0] / 10)
    image, label, prediction = example.panels
    assert np.array_equal(image, sample.frames[0])
    assert np.array_equal(label[1:], prediction[1:]) and np.ptp(label[1:]) > 200
    assert not label[0].any() and prediction[0].any()


class Fussy(DepthTask):
    def examine(self, sample, files, pipeline):
        return Examination(sample.frames, [Problem("warning", "depth", "has holes", "Fill them.")])

    def draw_sample(self, dm, shot):
        return Strip({"magenta": np.full((8, 8, 3), (255, 0, 255), np.uint8)})


def test_a_task_object_supplies_its_own_checks_and_preview(depths, monkeypatch):
    monkeypatch.setattr(DepthDataModule, "task_object", Fussy())
    dm = DepthDataModule(root=depths, mode="val_notrain")
    assert [finding["cause"] for finding in check(dm)] == ["has holes"] * 8
    assert (np.array(dm.preview(1)) == (255, 0, 255)).all(2).any()


def test_a_task_with_no_scorer_is_told_how_to_get_one(depths, monkeypatch):
    monkeypatch.setattr(DepthDataModule, "task_object", Task())
    with pytest.raises(ConfigError, match=r"no scorer.*task_object"):
        validate(DepthDataModule(root=depths, mode="val_notrain"))
