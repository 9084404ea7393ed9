"""Labelled points as voxels and as a range image, and the ways back."""

import numpy as np
import pytest
import torch

from densefeed import ConfigError
from densefeed.transforms.lidar import RangeImage
from tests.support.plain_lidar import first, load

POINTS = ("segmentation=true", "aug=basic", "batch_size=2")
COARSE = ("voxels=second_car", "voxels.size=[0.8,0.8,1]", "voxels.max_voxels=300")


@pytest.mark.parametrize(
    ("rule", "more"),
    [
        ("first", "seg_keep_points=30000"),
        ("majority", "seed=1"),
        ("majority", "voxels.padded=true"),
    ],
)
def test_points_name_their_voxels_and_voxels_their_labels(streets, rule, more):
    dm = load(streets, *POINTS, *COARSE, f"voxel_labels={rule}", more)
    batch = dm.to_device(first(dm.train_dataloader()), "cpu")
    points, labels = batch["points"].numpy(), batch["point_labels"].numpy()
    coords, found = batch["voxel_coords"].reshape(-1, 4), batch["voxel_labels"].flatten()
    cells = np.floor((points[:, 1:4] - np.float32([0, -40, -3])) / np.float32([0.8, 0.8, 1]))
    rows = {tuple(cell): row for row, cell in enumerate(coords.tolist())}
    keys = np.column_stack([points[:, 0], cells[:, ::-1]]).tolist()
    voxels = np.array([rows.get(tuple(key), -1) for key in keys])
    assert batch["point_voxels"].tolist() == voxels.tolist() and (voxels < 0).any()
    held = [labels[voxels == row] for row in range(len(coords))]
    expected = [own[0] if rule == "first" else np.bincount(own).argmax() for own in held]
    assert found.tolist() == expected and found.dtype == torch.int64
    assert any(len(set(own)) > 1 for own in held)

    numbers = torch.arange(len(coords)).reshape(batch["voxel_labels"].shape)
    back = dm.voxels.to_points(batch, numbers).numpy()
    assert (back == voxels)[voxels >= 0].all()
    for lost in np.flatnonzero(voxels < 0)[::97]:
        gaps = np.linalg.norm(points[:, 1:4] - points[lost, 1:4], axis=1)
        gaps[(voxels < 0) | (points[:, 0] != points[lost, 0])] = np.inf
        assert back[lost] == voxels[gaps.argmin()]


def test_padding_and_the_test_set_have_no_voxel_labels(streets):
    dm = load(streets, *POINTS, *COARSE, "voxels.padded=true", "voxel_labels=first")
    batch, test = first(dm.val_dataloader()), first(dm.test_dataloader())
    assert torch.equal(batch["voxel_labels"] == 255, batch["voxel_num_points"] == 0)
    assert "point_voxels" in test and "voxel_labels" not in test
    with pytest.raises(ConfigError, match="one for each voxel"):
        dm.voxels.to_points(batch, torch.zeros(5))


def test_the_range_image_is_that_of_a_plain_version(streets):
    dm = load(streets, *POINTS, "range_image=semantic_kitti", "range_image.size=[32,512]")
    batch = first(dm.train_dataloader())
    for row in range(2):
        own = batch["points"][:, 0] == row
        points, pixels = batch["points"][own, 1:].numpy(), batch["point_pixels"][own].numpy()
        x, y, z = points[:, :3].astype(float).T
        ranges = np.linalg.norm(points[:, :3], axis=1)
        down = 32 * (3 - np.degrees(np.arctan2(z, np.hypot(x, y)))) / 28
        across = 512 * (180 - np.degrees(np.arctan2(y, x))) / 360
        assert abs(np.column_stack([down.clip(0, 32), across]) - pixels - 0.5).max() < 0.501
        index = np.full((32, 512), -1)
        for i in np.argsort(ranges, kind="stable")[::-1]:
            index[tuple(pixels[i])] = i
        assert np.array_equal(batch["range_index"][row], index)
        channels = np.where(index >= 0, np.vstack([ranges, points.T])[:, index], -1)
        np.testing.assert_allclose(batch["range_image"][row], channels, rtol=1e-6)
        labels = np.where(index >= 0, batch["point_labels"][own].numpy()[index], 255)
        assert np.array_equal(batch["range_labels"][row], labels)
        back = dm.range_image.to_points(batch, batch["range_image"])[own]
        assert np.array_equal(back[:, 1:], points[index[tuple(pixels.T)]])
    with pytest.raises(ConfigError, match=r"must have \[2,32,512\]"):
        dm.range_image.to_points(batch, torch.zeros(2, 64, 512))


def test_point_zero_the_origin_and_straight_behind_have_pixels():
    points, arrays = np.float32([[5, 0, 0], [0, 0, 0], [-5, -0.0, 9], [-5, 0, -9]]), {}
    pixels = RangeImage((4, 8), (-10, 30)).write(
        points[[0, 2, 3]], 3, None, lambda key, *kind: arrays.setdefault(key, np.empty(*kind))
    )
    assert pixels.tolist() == [[3, 4], [0, 7], [3, 0]] and arrays["range_index"][3, 4] == 0
    assert RangeImage().write(points[1:2], 1, None, lambda _, *kind: np.empty(*kind)).min() >= 0


def test_a_real_scan_fills_the_pixels_that_semantic_kittis_projection_does(real_kitti):
    words = ("range_image=semantic_kitti", "range_image.size=[64,1024]", "mode=val_notrain")
    batch = first(load(real_kitti, *words, "dataset.field_of_view=false").val_dataloader())
    assert (batch["range_index"][batch["id"].index("000008")] >= 0).sum() == 50945


def test_both_ways_back_end_in_semantic_kittis_files(real_data, tmp_path):
    words = ("voxels=sparse", "voxel_labels=first", "range_image=semantic_kitti")
    root = real_data / "lidar/derived/SemanticKITTI"
    dm = load(root, *words, "mode=val_notrain", dataset="semantic_kitti")
    dm.exclude = ["00/000700"]  # it lies 99 m from its sensor
    batch = first(dm.val_dataloader())
    for view, key in ((dm.voxels, "voxel_labels"), (dm.range_image, "range_labels")):
        back = view.to_points(batch, batch[key])
        assert (back == batch["point_labels"]).float().mean() > 0.95
        found = back.masked_fill(back == 255, 0).split(batch["num_points"].tolist())
        paths = dm.write_predictions(batch, found, tmp_path / key)
        assert [path.stat().st_size // 4 for path in paths] == batch["num_points"].tolist()


@pytest.mark.parametrize(
    ("words", "message"),
    [("segmentation=true", "needs voxels"), ("voxels=sparse", "Set segmentation=true")],
)
def test_voxel_labels_need_voxels_and_labelled_points(streets, words, message):
    with pytest.raises(ConfigError, match=message):
        load(streets, "voxel_labels=first", words).setup()
