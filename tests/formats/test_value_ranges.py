"""Pictures that come out white or black because of `value_range`."""

import warnings

import cv2
import numpy as np
import pytest

from densefeed import DataError, DataWarning
from densefeed.datamodules import SegmentationFolderDataModule

SCENE = np.random.default_rng(0).integers(0, 4096, (24, 32, 3), "u2")
SCENE[0, 0] = 0, 4095, 4095
PHOTO = (SCENE >> 4).astype("u1")


def pictures(root, *files, **settings):
    for number, values in enumerate(files):
        if values.dtype.kind == "f":  # By default, OpenCV 4 writes three floats as lossy LogLuv.
            cv2.imwrite(root / f"{number}.tif", values, [cv2.IMWRITE_TIFF_COMPRESSION, 1])
        else:
            cv2.imwrite(root / f"{number}.png", values)
    settings |= {"classes": ["a", "b"], "mode": "test", "num_workers": 0, "batch_size": 1}
    dm = SegmentationFolderDataModule(root=root, **settings)
    return [batch["image"][0].permute(1, 2, 0).numpy()[..., ::-1] for batch in dm.test_dataloader()]


@pytest.mark.parametrize(
    ("values", "value_range", "message"),
    [
        (PHOTO, (0, 1), r"nearly white.* from 0 to 255.*value_range=\[0,255\]"),
        (SCENE, (0, 255), r"nearly white.* from 0 to 4095.*value_range=\[0,4095\]"),
        (SCENE, (5000, 9000), "nearly black"),
        ((PHOTO / 255).astype("f4"), (0, 4000), r"nearly black.*value_range=\[0,1\]"),
        (SCENE, "full", r"nearly black.*value_range=\[0,4095\].*value_range=\[0,65535\]"),
    ],
)
def test_a_range_that_ruins_the_pictures_stops_the_run(tmp_path, values, value_range, message):
    with pytest.raises(DataError, match=message):
        pictures(tmp_path, values, values[::-1], value_range=value_range)


def test_deep_files_are_judged_apart_from_eight_bit_ones(tmp_path):
    with pytest.raises(DataError, match=r"3\.png comes out nearly black"):
        pictures(tmp_path, PHOTO, PHOTO, PHOTO, SCENE, value_range="full")


def test_one_cloud_or_one_night_is_only_warned_of(tmp_path):
    with pytest.warns(DataWarning, match=r"0\.png comes out nearly white"):
        cloud, scene, _ = pictures(tmp_path, SCENE + 9000, SCENE, SCENE, value_range=(0, 4095))
    assert (cloud == 255).all()
    np.testing.assert_allclose(scene, SCENE * (255 / 4095), atol=0.51)
    with pytest.warns(DataWarning, match=r"0\.png comes out nearly black"):
        assert np.array_equal(
            pictures(tmp_path, SCENE, SCENE << 4, SCENE << 4, value_range="full")[1], PHOTO
        )


@pytest.mark.parametrize(
    ("values", "value_range"),
    [
        (np.where(PHOTO > 8, 250, 10).astype("u1"), (30, 220)),  # a page of text
        (SCENE, (0, 65535)),  # dark, as the user has confirmed
        (np.full_like(SCENE, 65535), (0, 4095)),  # blank
    ],
)
def test_pictures_that_are_meant_so_pass_in_silence(tmp_path, values, value_range):
    with warnings.catch_warnings(action="error", category=DataWarning):
        (picture,) = pictures(tmp_path, values, value_range=value_range)
    np.testing.assert_allclose(picture, np.interp(values, value_range, (0, 255)), atol=0.51)
