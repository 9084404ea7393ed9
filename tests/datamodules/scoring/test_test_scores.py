"""`trainer.test` and `command=score mode=test` score a labelled test set, and refuse any other."""

import numpy as np
import pytest
import pytorch_lightning as pl
from PIL import Image

import densefeed
from densefeed.datamodules import PredictionWriter, SourceScores
from densefeed.errors import DataError
from tests.support.export_trees import RECTANGLE, files, module

CAMVID = "sky,building,pole,road,pavement,tree,sign,fence,car,pedestrian,bicyclist"


class Brightness(pl.LightningModule):
    def __init__(self, classes):
        super().__init__()
        self.classes = classes

    def test_step(self, batch):
        pass

    def predict_step(self, batch):
        return (batch["image"].mean(1).abs() * 50).long() % self.classes


class NoMotion(pl.LightningModule):
    def test_step(self, batch):
        return {"prediction": 0 * batch["flow"]}


def trainer(callback):
    return pl.Trainer(callbacks=[callback], logger=False, enable_progress_bar=False, devices=1)


def scores_of(model, dm):
    return trainer(SourceScores()).test(model, datamodule=dm, verbose=False)[0]


def test_camvid_scores_equal_a_plain_computation_on_its_test_masks(real_data, tmp_path, cli):
    root = real_data / "segmentation/CamVid_half"
    words = ["dataset=segmentation_folder", f"dataset.root={root}", "dataset.ignore_values=[11]"]
    words += [f"dataset.classes=[{CAMVID}]", "mode=test", "num_workers=0"]
    dm, model = densefeed.load(*words), Brightness(11)
    logged = scores_of(model, dm)
    trainer(PredictionWriter(tmp_path)).predict(model, datamodule=dm, return_predictions=False)
    scored = cli("command=score", *words, f"prediction_dir={tmp_path}")
    assert scored.error is None, scored.error

    masks = sorted((root / "masks/test").iterdir())
    truth = np.stack([Image.open(path) for path in masks])
    guess = np.stack([Image.open(tmp_path / "test/test" / path.name) for path in masks])
    truth, guess = truth[truth != 11], guess[truth != 11]
    ious = [
        ((truth == n) & (guess == n)).sum() / ((truth == n) | (guess == n)).sum() for n in range(11)
    ]
    assert len(masks) == 233
    assert np.count_nonzero(ious) > 8
    for figures, start in ((logged, "test/source/"), (scored.summary["metrics"], "test/")):
        assert [figures[f"{start}iou/{name}"] for name in CAMVID.split(",")] == pytest.approx(ious)
        assert figures[f"{start}miou"] == pytest.approx(np.mean(ious))
    assert scored.summary["metric"]["name"] == "test/miou"
    assert scored.summary["metric"]["better"] == "higher"
    assert "overlap" not in scored.summary

    # CamVid's test set shares a drive with its training set.
    words += ["dataset.scene_pattern='/([^_]+)_'", f"prediction_dir={tmp_path}"]
    assert "allow_overlap=true" in cli("command=score", *words).error
    drives = {path.name.split("_")[0] for path in (root / "masks/train").iterdir()}
    shared = sum(path.name.split("_")[0] in drives for path in masks)
    assert cli("command=score", *words, "allow_overlap=true").summary["overlap"] == shared


def test_held_out_flow_is_scored_from_what_test_step_returns():
    dm = densefeed.load("dataset.num_samples=16", "dataset.test_split=0.2", "num_workers=0")
    lengths = [batch["flow"].norm(dim=1)[batch["valid"]] for batch in dm.test_dataloader()]
    expected = np.concatenate(lengths).mean()
    assert scores_of(NoMotion(), dm)["test/source/epe"] == pytest.approx(expected, rel=1e-5)


def test_an_unlabelled_test_set_is_refused(cli, tmp_path):
    words = ("dataset=synthetic_segmentation", "dataset.num_samples=16", "mode=test")
    with pytest.raises(DataError, match="has no labels, so it cannot be scored"):
        scores_of(Brightness(2), densefeed.load(*words))
    assert "has no labels" in cli("command=score", *words, f"prediction_dir={tmp_path}").error


class OwnFigure(pl.LightningModule):
    def __init__(self, figure):
        super().__init__()
        self.figure = figure

    def test_step(self, batch):
        self.log("figure", self.figure(batch), batch_size=1)


def test_ones_own_score_of_an_unlabelled_test_set_is_refused():
    def run(figure):
        dm = densefeed.load("dataset=synthetic_segmentation", num_samples=16, num_workers=0)
        return trainer(pl.Callback()).test(OwnFigure(figure), datamodule=dm, verbose=False)[0]

    for figure in (
        lambda batch: (batch["label"] == 1)[batch["label"] != 255].float().mean(),
        lambda batch: (batch["label"] == 1).float().mean(),
    ):
        with pytest.raises(DataError, match=r"has no labels.*figure is (nan|0).*test_split"):
            run(figure)
    assert run(lambda batch: float(batch["image"].shape[1])) == {"figure": 3}


def test_placeholder_masks_give_no_nan(tmp_path):
    files(tmp_path, "test/images/a.jpg", "test/masks/a.png", mask=np.full_like(RECTANGLE, 255))
    with pytest.raises(DataError, match="labels mark nothing that miou counts"):
        scores_of(Brightness(3), module(tmp_path, mode="test", classes=list("abc")))
