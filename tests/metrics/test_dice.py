"""Dice against scikit-learn's F1, and two classes with one logit."""

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from PIL import Image
from sklearn.metrics import f1_score, jaccard_score

from densefeed.datamodules import SegmentationFolderDataModule, SourceScores
from densefeed.errors import ConfigError, DataWarning
from densefeed.metrics import MeanIoU, SegmentationScores
from densefeed.study.metric import direction_by_name


def test_dice_is_f1_pooled_and_by_scene():
    labels, guesses = np.random.default_rng(0).integers(0, 3, (2, 4, 9, 9))
    labels[3], guesses[3] = labels[3] % 2, guesses[3] % 2  # the last scene lacks class c
    labels[:, 0] = 255
    scores = SegmentationScores(["a", "b", "c", "absent"], scenes={"0": "p", "1": "p"})
    for number in range(4):
        scores.update(str(number), guesses[number], labels[number])

    def f1(samples):
        return f1_score(labels[samples, 1:].ravel(), guesses[samples, 1:].ravel(), average=None)

    by_scene = np.nanmean([f1([0, 1]), f1([2]), [*f1([3]), np.nan]], 0)
    figures = scores.compute()
    for figure, expected in (("dice", f1([0, 1, 2, 3])), ("scene_dice", by_scene)):
        assert [figures[f"{figure}/{name}"] for name in "abc"] == pytest.approx(expected)
        assert figures[figure] == pytest.approx(expected.mean())
        assert np.isnan(figures[f"{figure}/absent"])
        assert direction_by_name(f"val/source/{figure}/loss") == "higher"


def test_metrics_take_one_logit_for_two_classes():
    logits = torch.randn(2, 1, 8, 8, generator=torch.Generator().manual_seed(0))
    labels = (logits[:, 0] > 0.5).long()
    expected = jaccard_score(labels.ravel(), logits.ravel() > 0, average="macro")
    assert MeanIoU(2)(logits, labels).item() == pytest.approx(expected)
    with pytest.raises(ConfigError, match="scores with 3 classes"):
        MeanIoU(3)(logits, labels)
    with pytest.warns(DataWarning, match="ends in a sigmoid"):
        assert MeanIoU(2)((5 * logits).sigmoid(), labels).isnan()


class AlwaysLesion(pl.LightningModule):
    def validation_step(self, batch):
        return {"prediction": torch.full_like(batch["image"][:, :1], 2)}


@pytest.mark.parametrize(("separator", "pattern"), [("/", None), ("_", "(.*)_")])
def test_a_patient_is_a_scene(tmp_path, separator, pattern):
    lesions = {"ann 0": 1, "ann 1": 7, "bob 0": 2, "bob 1": 0}  # in rows, of 8
    for name, rows in lesions.items():
        mask = np.zeros((8, 8), np.uint8)
        mask[:rows] = 1
        for folder in ("images", "masks"):
            path = tmp_path / folder / f"{name.replace(' ', separator)}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(mask).save(path)
    dm = SegmentationFolderDataModule(
        root=tmp_path, classes=["skin", "lesion"], scene_pattern=pattern, mode="val_notrain"
    )
    trainer = pl.Trainer(accelerator="cpu", callbacks=[SourceScores()], logger=False)
    (logged,) = trainer.validate(AlwaysLesion(), datamodule=dm, verbose=False)
    assert logged["val/source/scene_dice/lesion"] == pytest.approx((16 / 24 + 4 / 18) / 2)
    assert logged["val/source/dice/lesion"] == pytest.approx(20 / 42)
