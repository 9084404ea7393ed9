"""The messages that a folder with no val/ or test/ gives."""

import numpy as np
import pytest

from densefeed import DataError
from densefeed.datamodules import SegmentationFolderDataModule
from densefeed.errors import DataWarning
from tests.support.trees import save, texture


@pytest.fixture
def dm(tmp_path):
    for seed in range(10):
        save(tmp_path / f"images/{seed}.png", texture((24, 32), seed))
        save(tmp_path / f"masks/{seed}.png", np.zeros((24, 32), "u1"))
    return SegmentationFolderDataModule(root=tmp_path, classes=["soil", "crop"])


def test_the_seeded_split_says_what_its_samples_are_for(dm):
    with pytest.warns(DataWarning, match="1 of its 10 labelled samples are held out for validat"):
        dm.setup()


def test_a_missing_test_set_advises_holding_one_out_before_other_layouts(dm):
    with pytest.raises(DataError, match=r"has one\. To hold .*test_split=0\.15\. For files"):
        dm.test_dataloader()
