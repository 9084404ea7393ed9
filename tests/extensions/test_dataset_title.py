"""`inspect` and the preview name a user's own dataset by its class."""

import numpy as np
from PIL import Image

from densefeed.commands import inspect


def test_a_dataset_given_by_its_target_is_titled_with_its_class(cli, tmp_path, monkeypatch):
    for number in range(4):
        Image.new("RGB", (40, 24), (number, 0, 0)).save(tmp_path / f"{number}.png")
        np.save(tmp_path / f"{number}.npy", np.ones((24, 40), np.float32))
    titles, draw = [], inspect.picture

    def record_title(dm, title, shots):
        titles.append(title)
        return draw(dm, title, shots)

    monkeypatch.setattr(inspect, "picture", record_title)
    target = "++dataset._target_=tests.extensions.depth.DepthDataModule"
    outcome = cli("dataset=none", target, f"++dataset.root={tmp_path}", "num_workers=0")

    assert outcome.error is None
    assert titles == ["DepthDataModule num_workers=0"]
    assert "DepthDataModule: depth" in outcome.output
    assert outcome.summary["dataset"] == "none"  # the stored summary still names the option
