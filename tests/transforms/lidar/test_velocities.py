"""A box that moves along its heading goes on doing so, whatever the steps do."""

import numpy as np
import pytest
import torch

from densefeed.datamodules.lidar.predictions import source_velocities
from densefeed.errors import ConfigError
from densefeed.samples import Draws, LidarSample
from densefeed.transforms import lidar
from densefeed.transforms.lidar.scene import ObjectDatabase
from densefeed.transforms.step import Chain


def driving(boxes):
    """Two lengths a second."""
    return 2 * boxes[:, 3:4] * np.column_stack([np.cos(boxes[:, 6]), np.sin(boxes[:, 6])])


def row_of_boxes(y):
    return np.array([[10.0 * k, y, 0, 3 + k / 4, 2, 1.5, k - 2.0] for k in range(6)])


def scene_after(steps, seed):
    boxes, stored, ones = row_of_boxes(0), row_of_boxes(15), np.ones(6, np.int64)
    velocities = driving(boxes)
    velocities[1] = np.nan
    points = np.float32(boxes[:, :4])
    sample = LidarSample(points, boxes, ones, np.arange(6) % 3, velocities=velocities)
    spans = np.arange(6)[:, None] + [0, 1]
    database = ObjectDatabase(np.float32(stored[:, :4]), spans, stored, ones, ones, driving(stored))
    scene = lidar.Scene(sample, ("car",), bounds=(-40, -40, -3, 40, 40, 3), database=database)
    Chain(dict(zip("abcdefghij", steps, strict=False))).run(scene, Draws(seed, 0, 0))
    return scene


@pytest.mark.parametrize("seed", range(4))
def test_velocities_follow_every_step(seed):
    steps = [
        lidar.DropBoxes(difficulty=(2,)),
        lidar.PasteObjects(up_to=9, min_points=1),
        lidar.RandomSceneFlip("x"),
        lidar.RandomSceneRotation(),
        lidar.RandomObjectMotion(),
        lidar.RandomSceneFlip("y"),
        lidar.RandomSceneScale((0.8, 1.2)),
        lidar.RandomSceneShift((1, 1, 1)),
        lidar.RangeFilter(),
    ]
    for count in range(len(steps) + 1):
        scene = scene_after(steps[:count], seed)
        known = np.isfinite(scene.velocities).all(1)
        assert np.flatnonzero(~known).tolist() == [1]
        np.testing.assert_allclose(scene.velocities[known], driving(scene.boxes)[known], atol=1e-9)
    assert scene.traits["pasted"].any()
    assert len(scene.boxes) < 11


def test_predicted_velocities_go_back_to_the_source():
    steps = [lidar.RandomSceneFlip(p=1), lidar.RandomSceneRotation(), lidar.RandomSceneScale()]
    scene = scene_after([*steps, lidar.RandomSceneShift()], 0)
    batch = {"id": ["a"], "transform": torch.tensor(scene.matrix[None])}
    prediction = {"scores": np.ones(6), "velocities": scene.velocities}
    back = source_velocities(prediction, batch, 0)
    np.testing.assert_allclose(back, scene.sample.velocities, atol=1e-9)
    with pytest.raises(ConfigError, match=r"must be \(6, 2\)"):
        source_velocities(prediction | {"velocities": np.ones((6, 3))}, batch, 0)
