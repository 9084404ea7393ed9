"""A user's task whose labels have several channels, such as surface normals."""

import numpy as np
import pytest
import torch
from PIL import Image

from densefeed.pictures.preview import Preview
from tests.extensions.depth import DepthDataModule


def write_labels(root, label):
    for number in range(2):
        Image.new("RGB", (16, 8), (90, 90, 90)).save(root / f"{number}.png")
        np.save(root / f"{number}.npy", label)


@pytest.mark.parametrize(
    ("vector", "color"), [((-1, 1, 0), (0, 255, 127)), ((1, -1), (253, 231, 37))]
)
def test_the_default_pictures_show_them(tmp_path, vector, color):
    label = np.full((8, 16, len(vector)), vector, np.float32)
    label[0] = np.nan
    write_labels(tmp_path, label)
    dm = DepthDataModule(root=tmp_path, mode="val_notrain", batch_size=1)
    shot = next(iter(Preview(1).shots(dm)))
    drawn = dm.task_object.draw_sample(dm, shot).panels["depth"]
    example = dm.task_object.draw_prediction(dm, shot.sample, shot.batch, torch.tensor(label))
    for panel in (drawn, *example.panels[1:]):
        assert panel.shape == (8, 16, 3)
        assert not panel[0].any() and (panel[1:] == color).all()
