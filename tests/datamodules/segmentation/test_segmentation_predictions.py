"""mIoU, the prediction writer, and the reference model."""

import dataclasses

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn import functional
from torchmetrics.classification import MulticlassJaccardIndex

from densefeed import ConfigError
from densefeed.datamodules import (
    Ade20kDataModule,
    CityscapesDataModule,
    MixDataModule,
    Part,
    SegmentationFolderDataModule,
    SyntheticSegmentationDataModule,
    Voc2012DataModule,
)
from densefeed.metrics import MeanIoU
from densefeed.transforms import CenterCrop, FitCanvas, Pad, RandomFit, Resize
from tests.support import trees
from tests.support.batches import first
from tests.support.trees import blocks, masks_folder


def plain_miou(guess, truth):
    guess, truth = guess[truth != 255], truth[truth != 255]
    classes = np.union1d(guess, truth)
    return np.mean(
        [((guess == c) & (truth == c)).sum() / ((guess == c) | (truth == c)).sum() for c in classes]
    )


def test_miou_pools_the_split_and_skips_ignored_pixels_and_absent_classes():
    rng = np.random.default_rng(0)
    truth = rng.choice([0, 0, 0, 1, 2, 4, 255], (6, 9, 11)).astype("u1")
    truth[3] = 255
    guess = np.where(rng.random(truth.shape) < 0.6, truth % 255, rng.integers(0, 4, truth.shape))
    expected, guess, truth = plain_miou(guess, truth), torch.tensor(guess), torch.tensor(truth)
    scores = functional.one_hot(guess, 150).movedim(-1, 1).float()
    for metric, predictions, labels in (
        (MeanIoU(150), guess, truth),
        (MeanIoU(150), scores, truth.long()),
        (MeanIoU(151, ignore_index=0), guess + 1, truth + 1),
        (MulticlassJaccardIndex(150, ignore_index=255), guess, truth),
    ):
        for rows in (slice(0, 3), slice(3, 4), slice(4, 6)):
            metric.update(predictions[rows], labels[rows])
        assert metric.compute().item() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("guess", "truth", "message"),
    [
        ([[0, 3]], [[0, 1]], "predictions run from 0 to 3"),
        ([[0, 1]], [[-1, 1]], "labels run from -1 to 1"),
        ([[0.2, 0.9]], [[0, 1]], "must be whole numbers"),
        ([[[0.2], [0.9]]], [[0]], "scores with 3 classes"),
    ],
)
def test_miou_refuses_what_is_no_class(guess, truth, message):
    with pytest.raises(ConfigError, match=message):
        MeanIoU(3).update(torch.tensor(guess), torch.tensor(truth))


def two_sizes(root, **settings):
    masks = [blocks([0, 1, 2], (48, 72)), blocks([2, 0, 1], (40, 60)).T.copy()]
    masks_folder(root, masks)
    return masks, SegmentationFolderDataModule(
        root=root, classes=list("abc"), mode="val_notrain", **settings
    )


def written(dm, batch, predictions, folder):
    return [np.asarray(Image.open(p)) for p in dm.write_predictions(batch, predictions, folder)]


@pytest.mark.parametrize("as_scores", [False, True])
@pytest.mark.parametrize(
    ("settings", "least"),
    [
        ({}, 1),
        ({"pad": Pad(32, align="center")}, 1),
        ({"scale": RandomFit((120, 180)), "pad": Pad(32)}, 1),
        ({"scale": Resize((30, 24))}, 1),
        ({"scale": FitCanvas((160, 160))}, 0.98),
        ({"scale": FitCanvas((25, 25))}, 0.94),
        ({"label_stride": 4, "label_offset": 1, "pad": Pad(16, align="center")}, 0.94),
        ({"scale": FitCanvas((160, 160)), "label_stride": 2, "batch_format": "fcn"}, 0.98),
    ],
)
def test_labels_written_as_predictions_give_back_the_masks(tmp_path, settings, least, as_scores):
    masks, dm = two_sizes(tmp_path / "data", **settings)
    batch = dm.to_device(first(dm.val_dataloader()), "cpu")
    predictions = batch["label"]
    if as_scores:
        channels = 4 if dm.ignore_index == 0 else 3
        predictions = functional.one_hot(predictions, 256)[..., :channels].movedim(-1, 1).bfloat16()
    for result, mask in zip(written(dm, batch, predictions, tmp_path / "out"), masks, strict=True):
        assert result.shape == mask.shape and result.max() == 2
        assert (result == mask).mean() >= least


def test_scores_are_resized_before_the_class_is_chosen(tmp_path, monkeypatch):
    monkeypatch.setattr("densefeed.datamodules.segmentation.predictions._SCORES_AT_ONCE", 1000)
    masks, dm = two_sizes(tmp_path / "data", scale=Resize((13, 17)), pad=Pad(8))
    scores = torch.randn(2, 3, 16, 24, generator=torch.Generator().manual_seed(0))
    results = written(dm, first(dm.val_dataloader()), scores, tmp_path / "out")
    for row, (result, mask) in enumerate(zip(results, masks, strict=True)):
        resized = functional.interpolate(scores[[row], :, :13, :17], mask.shape, mode="bilinear")
        assert (result == resized[0].argmax(0).numpy()).mean() > 0.999


def test_pairs_for_scoring_hold_the_unresized_masks_and_no_filler(tmp_path):
    masks, part = two_sizes(tmp_path / "data", scale=Resize((96, 144)), batch_format="fcn")
    part = dataclasses.replace(part, mode="train_with_val")  # the mode is the mixture's to set
    dm = MixDataModule(parts={"p": Part(part)}, mode="val_notrain")
    batch = first(dm.val_dataloader())
    pairs = list(dm.at_source_size(batch, torch.full((2, 96, 144), 3)))
    for (guess, truth), mask in zip(pairs, masks, strict=True):
        np.testing.assert_array_equal(truth, mask)
        np.testing.assert_array_equal(guess, np.full_like(mask, 2))
    batch["is_filler"][0] = True
    assert [truth.shape for _, truth in dm.at_source_size(batch, batch["label"])] == [(60, 40)]
    with pytest.raises(ConfigError, match="one prediction for each sample"):
        next(dm.at_source_size(batch, batch["label"][:1]))


def test_what_a_crop_cut_off_is_written_as_ignored_and_cannot_be_submitted(tmp_path):
    dm = Voc2012DataModule(root=trees.voc(tmp_path / "data"), crop=CenterCrop((20, 30)))
    batch, ones = first(dm.val_dataloader()), np.ones((1, 20, 30), int)
    expected = np.pad(ones[0], ((14, 14), (17, 17)), constant_values=255)
    np.testing.assert_array_equal(written(dm, batch, ones, tmp_path / "out")[0], expected)
    ((_, truth),) = dm.at_source_size(batch, ones)
    np.testing.assert_array_equal(truth, np.where(expected == 1, blocks([0, 1, 15, 255]), 255))
    with pytest.raises(ConfigError, match="crop=none"):
        dm.write_predictions(batch, ones, tmp_path / "out", submission=True)


@pytest.mark.parametrize("batch_format", ["densefeed", "fcn"])
@pytest.mark.parametrize(
    ("cls", "tree", "name", "mode", "stored"),
    [
        (
            Voc2012DataModule,
            trees.voc,
            "results/VOC2012/Segmentation/comp6_test_cls/t.png",
            "P",
            [0, 13, 18],
        ),
        (
            CityscapesDataModule,
            trees.cityscapes,
            "ulm_000002_000019_pred_labelIds.png",
            "L",
            [7, 26, 33],
        ),
        (Ade20kDataModule, trees.ade20k, "ADE_test_00000001.png", "L", [1, 14, 19]),
    ],
)
def test_submissions(tmp_path, cls, tree, name, mode, stored, batch_format):
    dm = cls(
        root=tree(tmp_path / "data"),
        mode="test",
        scale=Resize((96, 192)),
        batch_format=batch_format,
    )
    classes = blocks([0, 13, 18]).repeat(2, 0).repeat(3, 1)[None] + (batch_format == "fcn")
    paths = dm.write_predictions(
        first(dm.test_dataloader()), classes, tmp_path / "out", submission=True
    )
    assert paths == [tmp_path / "out" / name]
    image = Image.open(paths[0])
    assert image.mode == mode
    np.testing.assert_array_equal(image, blocks(stored))


@pytest.mark.parametrize(
    ("prediction", "message"),
    [
        (torch.zeros(2, 48, 72).long(), r"shape \[48, 72\].*\[60, 72\].*padding included"),
        (torch.zeros(2, 4, 60, 72), r"scores \[3, 60, 72\]"),
        (torch.zeros(2, 60, 72), "whole numbers from 0 to 2"),
        (torch.full((2, 60, 72), 3), "whole numbers from 0 to 2"),
        (torch.full((2, 3, 60, 72), torch.nan), "NaN"),
    ],
)
def test_a_wrong_prediction_is_refused(tmp_path, prediction, message):
    _, dm = two_sizes(tmp_path / "data")
    with pytest.raises(ConfigError, match=message):
        dm.write_predictions(first(dm.val_dataloader()), prediction, tmp_path / "out")


def test_a_folder_has_no_submission_layout(tmp_path):
    _, dm = two_sizes(tmp_path / "data")
    batch = first(dm.val_dataloader())
    with pytest.raises(ConfigError, match="Only VOC, Cityscapes and ADE20K"):
        dm.write_predictions(batch, batch["label"], tmp_path / "out", submission=True)


def test_the_reference_model_learns_and_its_files_score_what_it_logged(cli):
    data = ("dataset=synthetic_segmentation", "dataset.num_samples=64", "dataset.size=[48,64]")
    fit = cli(*data, "command=fit", "trainer.max_epochs=8", "trainer.check_val_every_n_epoch=8")
    predict = cli(*data, "command=predict", f"ckpt_path={fit.summary['checkpoint']}")
    batch = first(SyntheticSegmentationDataModule(num_samples=64, size=(48, 64)).val_dataloader())
    truth = batch["label"].numpy()
    guess = np.stack([Image.open(predict.folder / f"predictions/val/{n}.png") for n in batch["id"]])
    assert fit.summary["metric"]["value"] == pytest.approx(plain_miou(guess, truth), abs=1e-3)
    assert plain_miou(guess, truth) > 3 * plain_miou(0 * truth, truth)
