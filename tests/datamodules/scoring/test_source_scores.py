"""`fit` and `validate` log the benchmarks' figures, and `score` finds the same in saved files."""

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from torchmetrics.functional.classification import multiclass_jaccard_index

import densefeed
from densefeed.datamodules import SourceScores
from densefeed.errors import ConfigError

QUIET = ("+trainer.enable_progress_bar=false", "dataset.num_samples=24", "eval_batch_size=2")
MASKS = ("dataset=synthetic_segmentation", "dataset.num_samples=24", "eval_batch_size=2")
SHRUNK = ("scale=fixed", "scale.size=[40,56]", "pad=zero")
ORACLE = ("model=custom", f"model._target_={__name__}.TrueBoxes")


def at_source(outcome):
    assert outcome.error is None, outcome.error
    logged = outcome.summary["metrics"]
    return {n.removeprefix("val/source/"): v for n, v in logged.items() if "/source/" in n}


class Brightness(pl.LightningModule):
    """It spoils its batch in validation, and draws a random number in prediction."""

    def validation_step(self, batch, batch_idx):
        batch.pop("image" if "image" in batch else "data").zero_()

    def predict_step(self, batch):
        torch.rand(1)
        image = batch["image" if "image" in batch else "data"]
        return (image.mean(1) * 7).long() % 3 + ("data" in batch)


class TrueBoxes(pl.LightningModule):
    def validation_step(self, batch):
        pass

    def predict_step(self, batch):
        return [
            {"boxes": boxes[own > 0], "classes": own[own > 0], "scores": 1 / boxes[own > 0, 0]}
            for boxes, own in zip(batch["boxes"], batch["box_classes"], strict=True)
        ]


def validate(dm, model):
    trainer = pl.Trainer(
        callbacks=[SourceScores()], logger=False, enable_progress_bar=False, devices=1
    )
    return trainer.validate(model, datamodule=dm, verbose=False)[0]


@pytest.mark.parametrize("layout", ["null", "fcn_data"])
def test_the_callback_agrees_with_torchmetrics_on_the_masks_files(layout):
    dm, model = densefeed.load(*MASKS, *SHRUNK, f"batch_format={layout}"), Brightness()
    batches = [dm.to_device(batch, "cpu") for batch in dm.val_dataloader()]
    pairs = [pair for b in batches for pair in dm.at_source_size(b, model.predict_step(b))]
    guess, truth = (torch.cat([m.flatten() for m in own]) for own in zip(*pairs, strict=True))
    expected = multiclass_jaccard_index(guess, truth, dm.num_classes, None, 255)
    logged = validate(dm, model)
    found = [logged[f"val/source/iou/{name}"] for name in dm.class_names]
    assert expected.sum() > 0
    assert np.nan_to_num(found) == pytest.approx(expected.numpy())


def test_the_callback_refuses_a_model_that_gives_no_predictions():
    class Silent(pl.LightningModule):
        def validation_step(self, batch, batch_idx):
            pass

    with pytest.raises(ConfigError, match="give the model a predict_step"):
        validate(densefeed.load(*MASKS), Silent())


def test_fit_logs_each_class_and_shows_a_short_table(cli):
    outcome = cli("command=fit", *MASKS, QUIET[0], "trainer.max_steps=2")
    figures = at_source(outcome)
    assert outcome.summary["metric"]["name"] == "val/source/miou"
    assert figures["miou"] == pytest.approx(outcome.summary["metrics"]["val/miou"])
    assert sum(name.startswith("iou/") for name in figures) > 2
    assert "val/source/miou" in outcome.output
    assert "val/source/iou/" not in outcome.output


@pytest.mark.parametrize(
    ("words", "figure"),
    [
        (("dataset=synthetic_flow", *SHRUNK), "epe/s0-10"),
        (("dataset=synthetic_segmentation", *SHRUNK), "miou"),
        (("dataset=synthetic_lidar", *ORACLE), "ap_r40/3d/Car/moderate"),
        (("dataset=synthetic_lidar", "segmentation=true"), "miou"),
        (("dataset=synthetic_lidar", "curtain=fixed", *ORACLE), "step1/ap_r11/bev/Car/hard"),
    ],
)
@pytest.mark.usefixtures("untrained")
def test_validate_and_score_give_the_same_figures(cli, tmp_path, words, figure):
    words = (*words, *QUIET, f"prediction_dir={tmp_path}")
    figures = at_source(cli("command=validate", *words))
    assert figures[figure] > 0
    assert cli("command=predict", *words).error is None
    outcome = cli("command=score", *words)
    assert outcome.error is None
    scored = outcome.summary
    assert scored["metrics"] == pytest.approx(figures)
    assert not scored["extra_predictions"]
