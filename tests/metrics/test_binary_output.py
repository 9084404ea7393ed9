"""One channel for two classes: a probability is never scored or saved as if it were a logit."""

import math

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from PIL import Image
from sklearn.metrics import jaccard_score

from densefeed import ConfigError, DataWarning
from densefeed.datamodules import PredictionWriter, SegmentationFolderDataModule, SourceScores
from densefeed.metrics import MeanIoU, SegmentationScores

LOGITS = 3 * torch.randn(2, 1, 8, 8, generator=torch.Generator().manual_seed(0))
LABELS = (LOGITS[:, 0] > 1).long()
EXPECTED = jaccard_score(LABELS.ravel(), LOGITS.ravel() > 0, average="macro")
MASK = np.repeat([1, 0], [16, 48]).reshape(8, 8).astype(np.uint8)
SURE = torch.tensor(MASK * 8.0 - 4).float()
FAINT = torch.full((8, 8), 0.3)  # an untrained model's logits


def by_batch(outputs, **options):
    metric = MeanIoU(2, **options)
    for output, label in zip(outputs, LABELS, strict=True):
        metric.update(output[None], label[None])
    return metric.compute().item()


def by_sample(outputs, **options):
    scores = SegmentationScores(["skin", "lesion"], **options)
    for number, (output, label) in enumerate(zip(outputs, LABELS, strict=True)):
        scores.update(str(number), output, label)
    figures = scores.compute()
    if math.isnan(figures["miou"]):
        assert np.isnan(list(figures.values())).all()
        assert not scores.worst() and not scores.confusion().any()
    return figures["miou"]


@pytest.mark.parametrize("miou", [by_batch, by_sample])
def test_a_metric_decides_over_all_its_updates(miou):
    assert miou(LOGITS) == pytest.approx(EXPECTED)
    with pytest.warns(DataWarning, match="binary_output"):
        assert math.isnan(miou(LOGITS.sigmoid()))
    faint_first = torch.stack([FAINT[None], LOGITS[1]])
    expected = jaccard_score(LABELS.ravel(), faint_first.ravel() > 0, average="macro")
    assert miou(faint_first) == pytest.approx(expected)
    assert miou((LOGITS > 0).float()) == pytest.approx(EXPECTED)  # both readings agree


@pytest.mark.parametrize("miou", [by_batch, by_sample])
def test_a_metric_can_be_told(miou):
    assert miou(LOGITS.sigmoid(), binary_output="probability") == pytest.approx(EXPECTED)
    assert miou(FAINT.expand(2, 1, 8, 8), binary_output="logit") == pytest.approx(
        LABELS.float().mean() / 2
    )
    with pytest.raises(ConfigError, match="binary_output=logit"):
        miou(LOGITS, binary_output="probability")
    with pytest.raises(ConfigError, match="Choose from: logit, probability"):
        miou(LOGITS, binary_output="sigmoid")


class Fixed(pl.LightningModule):
    def __init__(self, **outputs):
        super().__init__()
        self.outputs = outputs

    def validation_step(self, batch):
        pass

    def predict_step(self, batch):
        return torch.stack([self.outputs[name][None] for name in batch["id"]])


def lesions(root):
    for folder in ("images", "masks"):
        (root / folder).mkdir(exist_ok=True, parents=True)
        for name in "ab":
            Image.fromarray(MASK).save(root / folder / f"{name}.png")
    return root


def run(root, method, callback, model, **settings):
    settings |= {"mode": "val_notrain", "batch_size": 1, "num_workers": 0}
    dm = SegmentationFolderDataModule(root=lesions(root), classes=["skin", "lesion"], **settings)
    trainer = pl.Trainer(accelerator="cpu", callbacks=[callback], logger=False)
    return getattr(trainer, method)(model, datamodule=dm)


def test_source_scores_decide_over_the_whole_pass(tmp_path):
    def dice(model, **settings):
        (logged,) = run(tmp_path, "validate", SourceScores(), model, **settings)
        return logged["val/source/dice/lesion"]

    assert dice(Fixed(a=FAINT, b=SURE)) == pytest.approx(2 * 32 / (32 + 80))
    with_sigmoid = Fixed(a=SURE.sigmoid(), b=SURE.sigmoid())
    with pytest.warns(DataWarning, match="binary_output"):
        assert math.isnan(dice(with_sigmoid))
    assert dice(with_sigmoid, binary_output="probability") == 1


def test_no_mask_is_saved_from_a_guess(tmp_path):
    def masks(model, **settings):
        run(tmp_path / "data", "predict", PredictionWriter(tmp_path / "out"), model, **settings)
        return [np.array(Image.open(path)) for path in sorted(tmp_path.glob("out/*/*.png"))]

    with_sigmoid = Fixed(a=SURE.sigmoid(), b=SURE.sigmoid())
    with pytest.raises(ConfigError, match="binary_output"):
        masks(with_sigmoid)
    assert not list(tmp_path.glob("out/*/*.png"))
    np.testing.assert_array_equal(masks(with_sigmoid, binary_output="probability"), [MASK, MASK])
    np.testing.assert_array_equal(masks(Fixed(a=SURE, b=FAINT)), [MASK, np.ones((8, 8))])
    np.testing.assert_array_equal(masks(Fixed(a=FAINT, b=FAINT), binary_output="logit"), 1)


class Sigmoid(pl.LightningModule):
    def forward(self, image):
        return (image[:, :1] * 255 * 8 - 4).sigmoid()  # the images are their own masks

    def predict_step(self, batch):
        return self(batch["image"])

    def validation_step(self, batch):
        return {"prediction": self(batch["image"])}


def test_the_command_line_takes_the_setting(tmp_path, cli):
    words = ["command=validate", "dataset=segmentation_folder", f"dataset.root={lesions(tmp_path)}"]
    words += ["dataset.classes=[skin,lesion]", "mode=val_notrain", "binary_output=probability"]
    words += ["model=custom", f"model._target_={__name__}.Sigmoid", "num_workers=0"]
    assert cli(*words).summary["metrics"]["val/source/miou"] == 1
    assert "need logits" in cli(*words, "inference.flip=true").error
