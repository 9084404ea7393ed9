"""Easy slips in a user's own folder give the right labels, or a message with the way out."""

from contextlib import suppress

import numpy as np
import pytest
from PIL import Image

import densefeed
from densefeed import ConfigError, DataError
from densefeed.commands.check import Check
from densefeed.datamodules import SegmentationFolderDataModule
from densefeed.models.segmentation import SegmentationProbe
from densefeed.study.job import Job
from tests.support.batches import first
from tests.support.trees import SIZE, blocks, masks_folder, paletted, save, texture

NAMES, TRUE = ["bg", "red", "lime"], blocks([0, 1, 2])
BLACK, WHITE, RED, LIME = (0, 0, 0), (255, 255, 255), (255, 0, 0), (0, 255, 0)


def folder(root, **settings):
    usual = {"classes": NAMES, "mode": "val_notrain"}
    return SegmentationFolderDataModule(root=root, **usual | settings)


def findings(dm):
    with suppress(DataError):
        Check().run(job := Job(dm, {}, dm.listing.cache_folder))
    return job.summary["findings"]


@pytest.mark.parametrize(
    ("palettes", "refused"),
    [
        ([[RED, BLACK], [RED, BLACK]], ["0", "1"]),
        ([[WHITE, RED], [WHITE, LIME]], ["1"]),
        ([[BLACK], [BLACK, RED], [BLACK, LIME]], ["1", "2"]),
        ([[BLACK, RED, LIME], [BLACK, RED]], []),
    ],
)
def test_palettes_that_were_chosen_file_by_file(tmp_path, palettes, refused):
    masks_folder(tmp_path, [paletted(blocks(range(len(p))), p) for p in palettes])
    errors = [f for f in findings(folder(tmp_path)) if f["severity"] == "error"]
    assert [error["id"] for error in errors] == refused
    assert all("dataset.palette_masks=index" in error["fix"] for error in errors)
    labels = first(folder(tmp_path, palette_masks="index").val_dataloader())["label"]
    np.testing.assert_array_equal(labels, [blocks(range(len(p))) for p in palettes])


def test_check_reports_a_12_bit_photo_and_ignored_white(tmp_path):
    masks_folder(tmp_path, [blocks([0, 255])])
    save(tmp_path / "images/0.png", texture()[..., 0].astype("u2") * 16)
    (dark,) = findings(folder(tmp_path, value_range="full"))
    assert "nearly black" in dark["cause"] and dark["file"].endswith("0.png")
    (absent,) = findings(folder(tmp_path, value_range=(0, 4080)))
    assert "255 is ignored" in absent["fix"] and "download" not in absent["fix"]


def test_masks_are_not_taken_as_unlabelled_photos(tmp_path):
    dm = folder(masks_folder(tmp_path, [TRUE]), mode="train_noval", unlabelled=tmp_path)
    assert dm.ids("train") == ["0", "unlabelled/images/0"]


@pytest.mark.parametrize("below", ["", "images"])
def test_photos_alone_are_test_data(tmp_path, below):
    save(tmp_path / below / "a.png", texture())
    assert first(folder(tmp_path, mode="test").test_dataloader())["id"] == ["a"]
    with pytest.raises(DataError, match=r"no folder named masks.*mode=test"):
        folder(tmp_path).setup()


def test_formats_that_are_not_read(tmp_path):
    save(tmp_path / "images/a.tif", Image.fromarray(np.ones(SIZE, "f4")))
    save(tmp_path / "masks/a.npz", b"")
    with pytest.raises(DataError, match=r"a\.npz beside it is in a format .* Convert it to \.png"):
        folder(tmp_path).setup()
    save(tmp_path / "masks/a.png", TRUE)
    assert (first(folder(tmp_path).val_dataloader())["image"] == 1).all()


def test_a_mask_suffix_may_have_the_extension(tmp_path):
    save(tmp_path / "images/a.png", texture())
    save(tmp_path / "masks/a_mask.png", TRUE)
    batch = first(folder(tmp_path, mask_suffix="_mask.png").val_dataloader())
    np.testing.assert_array_equal(batch["label"][0], TRUE)


def test_settings_are_refused_with_their_own_fix(tmp_path):
    with pytest.raises(ConfigError, match=r"dataset\.first_value=1"):
        folder(tmp_path, ignore_values=[0])
    with pytest.raises(ConfigError, match="takes a list, not a mapping"):
        densefeed.load("dataset=segmentation_folder", "dataset.classes={bg:0,a:1}")
    with pytest.raises(ConfigError, match=r"batch_format is fcn.*Set batch_format=null"):
        SegmentationProbe(folder(tmp_path, batch_format="fcn"))
