"""`inference.*` on the command line, and predictions on a coarser grid."""

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from PIL import Image
from torch.nn import functional

import densefeed
from densefeed.inference import Inference
from densefeed.metrics import EndPointError, FlowScores, MeanIoU, SegmentationScores

MASKS = ("dataset=synthetic_segmentation", "dataset.num_samples=8")
VIEWS = ("inference.window=[48,48]", "inference.scales=[0.5,1]", "inference.flip=true")


class QuarterSize(pl.LightningModule):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layer = torch.nn.Conv2d(3, 5, 4, 4)

    def forward(self, image):
        return self.layer(image - 0.5)

    def validation_step(self, batch):
        return {"prediction": self(batch["image"])}

    def predict_step(self, batch):
        return self(batch["image"])


class TwoFrames(pl.LightningModule):
    """Its flow is the width of what it sees, to the right."""

    def forward(self, first, second, multiple):
        assert first.shape == second.shape
        assert first.shape[-1] % multiple == 0
        return torch.ones_like(first[:, :2]) * torch.tensor([first.shape[-1], 0]).view(2, 1, 1)

    def predict_step(self, batch):
        return self(*batch["images"].unbind(1), multiple=8)


def custom(name):
    return "model=custom", f"model._target_={name if '.' in name else f'{__name__}.{name}'}"


def test_predict_and_validate_see_a_custom_model_through_the_views(cli, tmp_path):
    words = (*MASKS, *custom("QuarterSize"), f"prediction_dir={tmp_path}")
    assert cli("command=predict", *words, *VIEWS).error is None
    dm = densefeed.load(*MASKS)
    batch = dm.to_device(next(iter(dm.val_dataloader())), "cpu")
    infer = Inference(QuarterSize(), window=(48, 48), scales=(0.5, 1), flip=True)
    saved = np.array(Image.open(tmp_path / "val" / f"{batch['id'][0]}.png"))
    assert np.array_equal(saved, infer(batch["image"])[0].argmax(0))
    viewed, plain = (cli("command=validate", *words, *own).summary for own in (VIEWS, ()))
    scored = cli("command=score", *words).summary["metrics"]["miou"]
    assert viewed["metrics"]["val/source/miou"] == pytest.approx(scored)
    assert plain["metrics"]["val/source/miou"] != pytest.approx(scored)


def test_a_flow_model_may_take_its_frames_apart_and_gets_the_pads_multiple(cli, tmp_path):
    words = ("dataset.num_samples=8", "pad=raft", "inference.window=[60,60]")
    outcome = cli("command=predict", *custom("TwoFrames"), *words, f"prediction_dir={tmp_path}")
    assert outcome.error is None
    flow = np.fromfile(next(tmp_path.rglob("*.flo")), "<f4")[3:].reshape(-1, 2)
    assert np.allclose(flow, (64, 0))


def test_fit_validates_through_the_views_and_trains_as_without(cli):
    words = ("command=fit", "dataset.num_samples=8", "trainer.max_epochs=2")
    viewed, plain = (cli(*words, *own) for own in (["inference.flip=true"], []))
    assert viewed.summary["metric"] != plain.summary["metric"]
    weights = [torch.load(run.summary["checkpoint"])["state_dict"] for run in (viewed, plain)]
    torch.testing.assert_close(*weights, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("dataset=synthetic_lidar", "dataset.num_samples=24"), "not lidar"),
        ((*MASKS, "inference.stride=[8,8]"), "inference.stride is given with no window"),
        ((*MASKS, *custom("tests.support.models.Segmenter"), "+model.classes=5"), "did not call"),
    ],
)
@pytest.mark.usefixtures("untrained")
def test_views_that_would_be_ignored_are_refused(cli, words, message):
    assert message in cli("command=validate", "inference=mmseg_tta", *words).error


def test_quarter_size_logits_count_as_if_resized_first():
    dm = densefeed.load(*MASKS, "scale=fixed", "scale.size=[50,70]", "pad=zero")
    batch = dm.to_device(next(iter(dm.val_dataloader())), "cpu")
    coarse = QuarterSize()(batch["image"]).detach()
    fine = functional.interpolate(coarse, batch["label"].shape[1:], mode="bilinear")
    found = []
    for logits in (coarse, fine):
        (scores := SegmentationScores(dm.class_names)).update("a", logits[0], batch["label"][0])
        back = next(dm.to_source(batch, logits))[1]
        found.append((back, MeanIoU(5)(logits, batch["label"]).item(), scores.confusion()))
    np.testing.assert_equal(*found)


def test_coarse_flow_is_in_its_own_grids_pixels():
    dm = densefeed.load("dataset.num_samples=8", "eval_batch_size=1")
    batch = next(iter(dm.val_dataloader()))
    coarse, truth = torch.ones_like(batch["flow"][..., ::8, ::8]), torch.full_like(batch["flow"], 8)
    assert np.allclose(next(dm.to_source(batch, coarse))[1], 8)
    assert EndPointError()(coarse, truth, batch["valid"]) == 0
    (scores := FlowScores()).update("a", coarse[0], truth[0])
    assert scores.compute()["epe"] == 0
