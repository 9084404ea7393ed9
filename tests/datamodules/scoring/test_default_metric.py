"""A run reports its score at the source, unless the user names another metric."""

import math

import numpy as np
import pytest
import pytorch_lightning as pl
import torch

import densefeed
from densefeed.datamodules import SourceScores
from densefeed.errors import DataWarning
from tests.support import scans, trees

QUIET = ("+trainer.enable_progress_bar=false", "num_workers=0", "batch_size=2")
FIT = ("command=fit", "trainer.max_steps=1", *QUIET)
VALIDATE = ("command=validate", "model=custom", *QUIET)


class NoMotion(pl.LightningModule):
    def validation_step(self, batch):
        self.log("mine", 7.0, batch_size=1)

    def predict_step(self, batch):
        return torch.zeros_like(batch["flow"])


class NamesItsMetric(NoMotion):
    metric_name = "mine"


class TrueBoxes(pl.LightningModule):
    def __init__(self, lift=0.0):
        super().__init__()
        self.lift = torch.tensor([0, 0, lift, 0, 0, 0, 0])

    def validation_step(self, batch):
        pass

    def predict_step(self, batch):
        return [
            {"boxes": boxes[own > 0] + self.lift, "classes": own[own > 0], "scores": own[own > 0]}
            for boxes, own in zip(batch["boxes"], batch["box_classes"], strict=True)
        ]


class NotANumber(pl.LightningModule):
    def validation_step(self, batch):
        return {
            "prediction": torch.full(
                (len(batch["id"]), self.trainer.datamodule.num_classes, *batch["label"].shape[1:]),
                math.nan,
            )
        }


def model(cls):
    return f"model._target_={__name__}.{cls.__name__}"


def metric(outcome):
    assert outcome.error is None, outcome.error
    return outcome.summary["metric"]


def test_a_reference_model_at_half_size_reports_the_error_in_the_files_pixels(cli):
    outcome = cli(*FIT, "dataset.num_samples=8", "scale=fixed", "scale.size=[64,96]")
    found = metric(outcome)
    assert (found["name"], found["better"]) == ("val/source/epe", "lower")
    assert found["value"] == pytest.approx(2 * outcome.summary["metrics"]["val/epe"], rel=0.05)


@pytest.mark.parametrize("scale", ["scale=fixed", "scale=fcn"])
def test_a_users_model_gets_the_true_epe_unless_it_names_a_metric(cli, tmp_path, scale):
    root = trees.flow_folder(tmp_path)
    dm = densefeed.load("dataset=flow_folder", f"dataset.root={root}", "mode=val_notrain")
    true = np.mean([np.hypot(*flow.T) for flow in dm.get_samples(1, split="val")[1]])
    words = (*VALIDATE, "dataset=flow_folder", f"dataset.root={root}", "mode=val_notrain")
    words += (scale, "scale.size=[19,19]")
    assert metric(cli(*words, model(NoMotion)))["value"] == pytest.approx(true)
    assert metric(cli(*words, model(NamesItsMetric))) == {"name": "mine", "value": 7}


def test_kittis_epe_is_a_mean_over_images(cli, tmp_path):
    many, few = trees.constant_flow(1, 0, (47, 70)), trees.constant_flow(9, 0, (48, 69))
    few[1:] = np.nan
    root = trees.kitti(tmp_path, count=2)
    for number, flow in enumerate((many, few)):
        trees.save(root / f"training/flow_occ/{number:06}_10.png", flow)
    words = ("dataset=kitti_flow_2015", f"dataset.root={root}", "mode=val_notrain")
    outcome = cli(*VALIDATE, model(NoMotion), *words)
    assert metric(outcome) == {"name": "val/source/epe_per_image", "value": 5, "better": "lower"}
    pooled = (47 * 70 + 9 * 69) / (47 * 70 + 69)
    assert outcome.summary["metrics"]["val/source/epe"] == pytest.approx(pooled)


@pytest.mark.parametrize(
    ("dataset", "name"), [("kitti_object", "ap_r40/3d/Car/moderate"), ("lidar_folder", "ap_3d")]
)
def test_the_reference_detector_reports_the_3d_ap(cli, tmp_path, dataset, name):
    root = getattr(scans, dataset)(tmp_path)
    outcome = cli(
        *FIT, f"dataset={dataset}", f"dataset.root={root}", "point_range=[0,-8,-3,32,8,1]"
    )
    assert metric(outcome) == {"name": f"val/source/{name}", "value": 0, "better": "higher"}
    if dataset == "kitti_object":
        assert "Even perfect results score below 100" in "".join(outcome.summary["warnings"])


@pytest.mark.parametrize(("lift", "setting", "ap"), [(10, "null", 0), (0.5, "{Car:0.4}", 1)])
def test_lifted_boxes_miss_unless_their_class_has_a_low_threshold(cli, tmp_path, lift, setting, ap):
    words = ("dataset=lidar_folder", f"dataset.root={scans.lidar_folder(tmp_path)}")
    words += (f"+model.lift={lift}", f"dataset.min_iou={setting}")
    outcome = cli(*VALIDATE, model(TrueBoxes), *words)
    assert metric(outcome)["value"] == ap
    assert outcome.summary["metrics"]["val/source/unofficial_bev_ap"] == 1


def test_light_curtains_report_their_last_step(cli):
    words = ("dataset=synthetic_lidar", "dataset.num_samples=8", "curtain=fixed")
    outcome = cli(*VALIDATE, model(TrueBoxes), *words)
    last = max(name.split("/")[2] for name in outcome.summary["metrics"])
    assert metric(outcome)["name"] == f"val/source/{last}/ap_r40/3d/Car/moderate"


@pytest.mark.parametrize("dataset", ["synthetic_flow", "synthetic_segmentation"])
def test_a_crop_that_hides_labels_stops_the_run_before_it_trains(cli, dataset):
    words = (
        *FIT,
        f"dataset={dataset}",
        "dataset.num_samples=8",
        "crop=center",
        "crop.size=[32,32]",
    )
    outcome = cli(*words)
    assert "crop=none" in outcome.error and "metric=val/epe" in outcome.error
    assert not list(outcome.folder.rglob("*.ckpt"))
    outcome = cli(*words, "metric=train/loss")
    assert metric(outcome)["name"] == "train/loss"
    assert "no scores at the source" in "".join(outcome.summary["warnings"])


@pytest.mark.parametrize(
    ("dataset", "net", "name"),
    [
        ("synthetic_segmentation", NotANumber(), "miou"),
        ("synthetic_lidar", TrueBoxes(math.inf), "ap_r40/3d/Car/moderate"),
    ],
)
def test_a_diverged_model_scores_nan(dataset, net, name):
    dm = densefeed.load(f"dataset={dataset}", "dataset.num_samples=8", "num_workers=0")
    trainer = pl.Trainer(
        callbacks=[SourceScores()], logger=False, enable_progress_bar=False, devices=1
    )
    with pytest.warns(DataWarning, match="the scores at the source are NaN"):
        (logged,) = trainer.validate(net, datamodule=dm, verbose=False)
    assert math.isnan(logged[f"val/source/{name}"])
