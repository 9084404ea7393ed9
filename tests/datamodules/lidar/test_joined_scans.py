"""Poses, sweeps, velocities and tracks in a user's own drives and in SemanticKITTI."""

import numpy as np
import pytest
import torch

from densefeed import ConfigError, DataError
from densefeed.datamodules import LidarFolderDataModule, SemanticKittiDataModule
from densefeed.formats.poses import decode_poses
from densefeed.transforms import lidar
from tests.support import drives
from tests.support.checking import check
from tests.support.plain_lidar import assert_same, load
from tests.support.trees import save

MILLIMETRE = 1e-3
pytestmark = pytest.mark.filterwarnings("ignore::densefeed.DataWarning")


def module(root, kind=LidarFolderDataModule, **settings):
    return kind(root=root, **{"mode": "val_notrain", "batch_size": 1, "num_workers": 0} | settings)


def batches(dm):
    return {batch["id"][0]: batch for batch in dm.val_dataloader()}


def assert_accumulated(batch, key, count, world):
    """Each of the `count` scans lies on `world`, with its own intensity and time lag."""
    points = batch["points"][:, 1:].double().numpy().reshape(count, len(world), 5)
    origin = batch["origin"][0].numpy() if "origin" in batch else 0
    assert np.abs(points[..., :3] + origin - world).max() < MILLIMETRE
    numbers = key - np.arange(count)
    assert np.allclose(points[..., 3].T, numbers / 16)
    assert np.allclose(points[..., 4].T, drives.seconds(key) - drives.seconds(numbers), atol=1e-6)


def semantic_kitti(root, frames=range(6)):
    folder = root / "sequences/08"
    drives.write_poses(folder, 6, mounting=drives.MOUNTING)
    for number in frames:
        save(folder / f"velodyne/{number:06}.bin", drives.scan(number).tobytes())
        save(folder / f"labels/{number:06}.label", np.tile([10, 40], 150).astype("<u4").tobytes())
    return root


@pytest.mark.parametrize("origin", [None, "center", (5, -3, 1)])
@pytest.mark.parametrize("offset", [0, drives.UTM], ids=["local", "map"])
@pytest.mark.parametrize("kind", ["kitti", "tum"])
def test_a_static_world_accumulates_onto_itself(tmp_path, kind, offset, origin):
    for name in ("east", "west"):
        drives.write(tmp_path / name, kind=kind, offset=offset)
    found = batches(module(tmp_path, sweeps=5, origin=origin))
    assert len(found) == 12
    for key in range(6):
        world = drives.seen(drives.WORLD, key)
        assert_accumulated(found[f"west/{key + 8}"], key, min(key + 1, 5), world)


def test_clouds_in_map_coordinates_are_not_moved_twice(tmp_path):
    drives.write_poses(tmp_path, 3, "tum", drives.UTM)
    for number in range(3):
        # Strays in two of the scans give each cloud another median, and so another origin.
        world = np.concatenate([drives.WORLD, np.full((100, 3), 70.0 * (number - 1))]) + drives.UTM
        times = drives.START + 10 * number + np.arange(400) / 400
        (tmp_path / "points").mkdir(exist_ok=True)
        np.save(tmp_path / f"points/{number}.npy", np.column_stack([world, times]))
    *_, batch = module(tmp_path, sweeps=3, mode="test").test_dataloader()
    points = batch["points"][:, 1:].double().numpy().reshape(3, 400, 5)
    world = points[:, :300, :3] + batch["origin"][0].numpy() - drives.UTM
    assert np.abs(world - drives.WORLD).max() < MILLIMETRE
    times = points[:, 0, 3] + batch["field_origin"][0, 0].item()
    assert np.allclose(times - drives.START, [20, 10, 0], atol=1e-4)


def test_semantic_kittis_poses_are_the_cameras_and_follow_the_scans_numbers(tmp_path):
    root = semantic_kitti(tmp_path / "data", range(2, 6))
    dm = module(root, SemanticKittiDataModule, sweeps=3)
    batch = batches(dm)["08/000005"]
    assert_accumulated(batch, 5, 3, drives.seen(drives.WORLD, 5))
    assert batch["point_labels"].tolist() == [0, 8] * 150 + [255] * 600
    assert batch["point_index"].tolist() == [*range(300)] + [-1] * 600
    (path,) = dm.write_predictions(batch, [batch["point_labels"] % 255], tmp_path / "out")
    assert np.fromfile(path, "<u4").tolist() == [10, 40] * 150
    assert not check(dm)
    (root / "sequences/08/calib.txt").write_text("P0: 1 0 0 0 0 1 0 0 0 0 1 0")
    with pytest.raises(DataError, match=r"calib\.txt has no line Tr"):
        batches(module(root, SemanticKittiDataModule, sweeps=3))


def test_points_of_drives_have_label_files_and_added_points_have_none(tmp_path):
    drives.write(tmp_path / "a", count=3, labelled=())
    save(tmp_path / "a/labels/10.label", np.ones(300, "<u4").tobytes())
    dm = module(tmp_path, sweeps=3, point_labels="file", classes=["road", "tree"])
    assert {n: b["point_labels"].tolist() for n, b in batches(dm).items()} == {
        "a/10": [1] * 300 + [255] * 600
    }


def test_boxes_label_only_the_key_scan_which_alone_is_saved_and_scored(tmp_path, cli):
    root = drives.write(tmp_path / "logs", count=3, ending=" 1")
    dm = module(root, sweeps=2, segmentation=True)
    for batch in batches(dm).values():
        labels = batch["point_labels"]
        assert (labels[:20] == 1).all() and (labels[300:] == 255).all()
        dm.write_predictions(batch, [labels % 255], tmp_path / "out")
    words = ("dataset=lidar_folder", f"dataset.root={root}", "dataset.sweeps=2", "mode=val_notrain")
    outcome = cli("command=score", *words, "segmentation=true", f"prediction_dir={tmp_path}/out")
    assert outcome.error is None
    assert outcome.summary["metrics"]["miou"] == 1


@pytest.mark.parametrize("offset", [0, drives.UTM], ids=["local", "map"])
def test_tracks_give_velocities_over_the_ground_along_the_scans_axes(tmp_path, offset):
    drives.write(tmp_path / "a", offset=offset, ending=" 7", labelled=(0, 2, 5))
    drives.write(tmp_path / "b", count=1, ending=" 7")  # The same id is another object here.
    found = batches(module(tmp_path))
    for number in (0, 2, 5):
        batch, velocity = (
            found[f"a/{number + 8}"],
            drives.CAR_VELOCITY @ drives.pose(number)[:3, :2],
        )
        assert np.allclose(batch["box_velocities"][0, 0], velocity, atol=1e-5)
        assert batch["box_velocity_valid"].all()
    assert not found["b/8"]["box_velocity_valid"].any()


def test_a_lines_own_velocity_wins_and_other_boxes_have_none(tmp_path):
    drives.write(tmp_path, count=3, ending=" 1.5 -2 7")
    save(tmp_path / "labels/9.txt", "1 2 0 4 2 2 0 car\n9 2 0 4 2 2 0 car nan nan -1\n")
    save(tmp_path / "labels/10.txt", "")
    found = batches(module(tmp_path))
    assert found["8"]["box_velocities"].tolist() == [[[1.5, -2]]]
    assert found["9"]["box_velocity_valid"].tolist() == [[False, False]]
    assert "box_velocities" in found["10"]
    save(tmp_path / "ImageSets/test.txt", "8")
    (batch,) = module(tmp_path, mode="test").test_dataloader()
    assert batch["box_velocities"].tolist() == [[[1.5, -2]]]


def test_pasted_objects_follow_a_changed_rate(tmp_path):
    root = drives.write(tmp_path / "logs", count=2, ending=" 7")
    (root / "times.txt").unlink()
    with pytest.raises(ConfigError, match=r"dataset\.scan_rate"):
        batches(module(root))
    speeds = []
    for rate in (10, 20):
        dm = module(root, mode="train_noval", scan_rate=rate, aug=[lidar.PasteObjects()])
        dm.train_dataloader()
        speeds.append(dm.pipeline._objects.database.velocities)
    assert np.allclose(2 * speeds[0], speeds[1]) and np.abs(speeds[0]).min() > 0


@pytest.mark.parametrize(
    "ending", [" 0.93", " cone", " 1 2 3 4", " 1 nan", " 3\n1 1 1 1 1 1 0 a 3"]
)
def test_other_endings_of_a_label_line_are_refused(tmp_path, ending):
    with pytest.raises(DataError, match=r"8\.txt has .* on line"):
        batches(module(drives.write(tmp_path, count=1, ending=ending), classes=["car"]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# nothing", "is empty"),
        ("1 0 0 0 0 1 0 0 0 0 1", "11 fields on line 1"),
        ("1 0 0 0 0 1 0 0 0 0 1 0\n1 0 0 0 1 0 0 0 1 5 6 7", "not a rotation on line 2"),
        ("1 0 0 0 0 1 0 0 0 0 -1 0", "not a rotation"),
        ("0 0 0 0 1 5 6 7", "length is not 1"),
        ("0 0 0 nan 0 0 0 1", "NaN"),
        ("0,1 0 0 0 0 0 0 1", "text on line 1"),
        ("1 0 0 0 0 0 0 1\n1 0 0 0 0 0 0 1", "not later than the one before on line 2"),
        ("1700000000000000000 0 0 0 0 0 0 1", "too large for seconds"),
    ],
)
def test_faulty_poses_are_refused(text, message):
    with pytest.raises(DataError, match=message):
        decode_poses(text.encode(), "poses.txt")


def test_a_drive_needs_one_pose_for_each_cloud(tmp_path):
    drives.write(tmp_path, count=3)
    drives.write_poses(tmp_path, 4)
    with pytest.raises(DataError, match=r"has 4 poses, but .* has 3 clouds"):
        batches(module(tmp_path, sweeps=2))
    (tmp_path / "poses.txt").unlink()
    with pytest.raises(DataError, match=r"poses\.txt is missing.*dataset\.sweeps=1"):
        batches(module(tmp_path, sweeps=2))


def test_check_warns_of_poses_in_another_frame(tmp_path):
    drives.write(tmp_path, count=3, ending=" 1")
    assert not check(module(tmp_path, sweeps=2))
    drives.write_poses(tmp_path, 3, mounting=drives.MOUNTING)
    assert not check(module(tmp_path, sweeps=2))
    (tmp_path / "calib.txt").unlink()
    causes = [finding["cause"] for finding in check(module(tmp_path, sweeps=2))]
    assert len(causes) == 2 and all("after the poses are applied" in cause for cause in causes)


@pytest.mark.parametrize(
    "settings", [{"cache": "disk"}, {"num_workers": 1, "worker_type": "process"}]
)
def test_caches_and_workers_change_nothing_and_new_poses_count(tmp_path, settings):
    root = drives.write(tmp_path / "logs", count=3, ending=" 1")
    for tilt in (1.0, 3.0) if "cache" in settings else (1.0,):
        drives.write_poses(root, 3, tilt=tilt)
        plain, other = (batches(module(root, sweeps=3, **each)) for each in ({}, settings))
        assert_same(plain["10"], other["10"])


def test_centerpoints_recipe_runs_on_a_users_drives(tmp_path, cli):
    for shade, name in enumerate("ab"):
        drives.write(tmp_path / name, count=3, ending=" 4", tilt=0, shade=shade)
    words = ["experiment=centerpoint_nuscenes", "dataset.sweeps=10", "targets.heads=[[car]]"]
    words += ["dataset.val_split=0.5", "global_batch_size=1", "aug.paste.up_to=2"]
    batch = next(iter(load(tmp_path, *words, dataset="lidar_folder").train_dataloader()))
    assert batch["voxels"].shape[2] == 5
    scale = torch.linalg.norm(batch["transform"][0, 0, :3])
    speeds = batch["center_targets"][batch["center_mask"]][:, 8:].norm(dim=1)
    assert len(speeds) and np.allclose(speeds / scale, np.linalg.norm(drives.CAR_VELOCITY))
    outcome = cli("dataset=lidar_folder", f"dataset.root={tmp_path}", "num_workers=0", *words)
    assert outcome.error is None
    assert list(outcome.folder.glob("*.png"))
