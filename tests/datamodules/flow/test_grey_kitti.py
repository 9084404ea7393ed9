"""KITTI 2012 as its first archive has it, with grey frames alone."""

import numpy as np
import pytest
import torch

from densefeed import DataWarning
from densefeed.datamodules import KittiFlow2012DataModule
from tests.support import trees
from tests.support.batches import first, warp_error


def batch_of(root, mode="val_notrain", **settings):
    dm = KittiFlow2012DataModule(root=root, mode=mode, num_workers=0, **settings)
    return first(dm.test_dataloader() if mode == "test" else dm.val_dataloader())


@pytest.mark.parametrize("mode", ["val_notrain", "test"])
def test_image_0_is_read_unless_there_is_colour(tmp_path, mode):
    both = trees.kitti(tmp_path / "both", camera="colored_0")
    for part in ("training", "testing"):
        trees.save(both / part / "image_0/000000_10.png", np.zeros((4, 4), "u1"))
    with pytest.warns(DataWarning, match="grey frames"):
        grey = batch_of(trees.kitti(tmp_path / "grey", camera="image_0"), mode)
    assert torch.equal(grey["images"], batch_of(both, mode)["images"])


def test_the_real_pair(real_data):
    batch = batch_of(real_data / "flow/KITTI2012", flow_type="noc")
    flow = batch["flow"][0][:, batch["valid"][0]]
    assert batch["images"].shape == (1, 2, 3, 370, 1226) and flow.shape == (2, 116719)
    assert flow.mean(1).tolist() == pytest.approx([0.2193, 0.7459], abs=1e-4)
    assert warp_error(batch) == pytest.approx(3.48, abs=0.05)
