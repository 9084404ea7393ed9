"""A velocity that is derived from a track uses no label of another split."""

import numpy as np
import pytest

from densefeed.datamodules import LidarFolderDataModule
from tests.support import drives
from tests.support.trees import save


@pytest.mark.filterwarnings("ignore::densefeed.DataWarning")
@pytest.mark.parametrize("split_by", ["lists", "scenes"])
def test_a_validation_label_does_not_change_a_training_velocity(tmp_path, split_by):
    drives.write(tmp_path, count=4, ending=" 7")
    settings = {"scene_pattern": r"^1?", "val_split": 0.5}  # 8 and 9, or 10 and 11
    if split_by == "lists":
        save(tmp_path / "ImageSets/val.txt", "10\n11\n")
        settings = {}
    for name in LidarFolderDataModule(root=tmp_path, **settings).ids("val"):
        save(tmp_path / f"labels/{name}.txt", "50 50 0 4 2 2 0 car 7\n")
    dm = LidarFolderDataModule(root=tmp_path, batch_size=1, num_workers=0, **settings)
    batches = list(dm.train_dataloader())
    assert len(batches) == 2
    for batch in batches:
        expected = drives.CAR_VELOCITY @ drives.pose(int(batch["id"][0]) - 8)[:3, :2]
        np.testing.assert_allclose(batch["box_velocities"][0, 0], expected, atol=1e-5)
