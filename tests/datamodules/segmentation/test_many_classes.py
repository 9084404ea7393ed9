"""Over 255 classes. The same masks with 200 classes, which are uint8 throughout, are the model."""

import functools

import numpy as np
import pytest
import torch
from PIL import Image

from densefeed import ConfigError, DataError
from densefeed import transforms as T
from densefeed.datamodules import SegmentationFolderDataModule
from densefeed.metrics import MeanIoU, SegmentationScores
from densefeed.pictures.confusion import draw_confusion
from tests.support.batches import first
from tests.support.trees import texture

FEW, MANY = np.array([0, 7, 100, 101, 199, 255]), np.array([0, 7, 255, 256, 699, 65535])
NAMES = [f"c{number}" for number in range(700)]


def write(root, values, count):
    rng = np.random.default_rng(0)
    for kind in ("images", "masks"):
        (root / kind).mkdir()
    for number in range(4):
        mask = values[rng.integers(6, size=(5 + number, 6)).repeat(6, 0).repeat(7, 1)]
        Image.fromarray(mask.astype("u1" if count < 256 else "u2")).save(
            root / f"masks/{number}.png"
        )
        Image.fromarray(texture(mask.shape)).save(root / f"images/{number}.png")
    settings = {"batch_size": 4, "num_workers": 0, "mode": "train_noval"}
    return functools.partial(
        SegmentationFolderDataModule, root=root, classes=NAMES[:count], **settings
    )


@pytest.fixture(scope="module")
def few(tmp_path_factory):
    return write(tmp_path_factory.mktemp("few"), FEW, 200)


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    return write(tmp_path_factory.mktemp("many"), MANY, 700)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"crop": T.RandomCrop((40, 20), max_class_share=0.3), "label_stride": 3},
        {
            "aug": [T.RandomRotation(), T.CutMix(), T.HorizontalFlip(), T.ClassMix()],
            "strong": "unimatch",
        },
        {"crop": T.RandomCrop((12, 12)), "rare_class_temperature": 0.1, "rare_class_pixels": 80},
    ],
    ids=["padded", "balanced", "mixed", "rare"],
)
def test_labels_move_as_those_of_few_classes_do(few, many, settings):
    narrow, wide = (first(make(**settings).train_dataloader()) for make in (few, many))
    assert torch.equal(narrow["image"], wide["image"])
    for key in narrow.keys() & {"label", "partner_label"}:
        assert (narrow[key].dtype, wide[key].dtype) == (torch.uint8, torch.int32)
        np.testing.assert_array_equal(wide[key], MANY[np.searchsorted(FEW, narrow[key].numpy())])


def test_ignore_and_weights(few, many):
    narrow, wide = few(class_weighting="enet"), many(class_weighting="enet")
    assert (narrow.ignore_index, wide.ignore_index) == (255, 65535)
    assert [many(classes=NAMES[:count]).ignore_index for count in (255, 256)] == [255, 65535]
    with pytest.warns(UserWarning, match="never occur"):
        assert torch.equal(narrow.class_weights[FEW[:-1]], wide.class_weights[MANY[:-1]])
    assert len(np.unique(wide.palette, axis=0)) == 700
    fcn = first(many(batch_format="fcn").train_dataloader())["label"]
    assert fcn.unique().tolist() == [0, 1, 8, 256, 257, 700]
    with pytest.raises(DataError, match="none of the 300 classes has 699"):
        first(many(classes=NAMES[:300]).train_dataloader())


def test_predictions_are_saved_and_scored(many, tmp_path, cli):
    dm = many(mode="val_notrain")
    batch = dm.to_device(first(dm.val_dataloader()), "cpu")
    guess = batch["label"].where(batch["label"] != 65535, 3)
    guess[guess == 256] = 255
    paths = dm.write_predictions(batch, guess, tmp_path)
    assert np.array_equal(Image.open(paths[3]), guess[3])

    with pytest.raises(ConfigError, match="one of MeanIoU's 700 classes"):
        MeanIoU(700, 255)
    (whole := MeanIoU(700)).update(guess, batch["label"])
    scores = SegmentationScores(NAMES)
    for name, pair in zip(batch["id"], dm.at_source_size(batch, guess), strict=True):
        scores.update(name, *pair)
    right, wrong = ((batch["label"] == value).sum().item() for value in (255, 256))
    expected = (3 + right / (right + wrong)) / 5
    assert (whole.compute(), scores.compute()["miou"]) == pytest.approx((expected, expected))
    assert max(draw_confusion(scores.confusion(), NAMES).size) < 2000

    classes = f"dataset.classes=[{','.join(NAMES)}]"
    words = ("dataset=segmentation_folder", f"dataset.root={dm.root}", classes, "mode=val_notrain")
    scored = cli(*words, "command=score", f"prediction_dir={tmp_path}")
    assert scored.error is None, scored.output
    assert f"{100 * expected:.2f}" in scored.output
    assert "c699" in scored.output and "c698" not in scored.output
