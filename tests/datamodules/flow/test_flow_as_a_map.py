"""A further map keeps its values, so it cannot carry flow through a flip."""

import numpy as np
import pytest
from PIL import Image

from densefeed import ConfigError
from densefeed.datamodules import FlowFolderDataModule
from densefeed.formats import write_flow


def test_flow_as_a_further_map_is_refused_only_under_steps(tmp_path):
    for folder in ("frames", "back_flow"):
        (tmp_path / folder).mkdir()
    for number in range(2):
        Image.new("RGB", (16, 12), (90 * number, 99, 99)).save(tmp_path / f"frames/{number}.png")
    write_flow(tmp_path / "flow/0.flo", np.ones((12, 16, 2)))
    np.save(tmp_path / "back_flow/0.npy", np.full((12, 16, 2), -1, np.float32))
    maps = {"back_flow": {"channels": 2}}
    settings = {"root": tmp_path, "mode": "train_noval", "maps": maps, "num_workers": 0}

    batch = next(iter(FlowFolderDataModule(**settings).train_dataloader()))
    assert (batch["back_flow"] == -1).all()
    with pytest.raises(ConfigError, match=r"dataset\.backward=true"):
        next(iter(FlowFolderDataModule(**settings, aug="basic").train_dataloader()))
