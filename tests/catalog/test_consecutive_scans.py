"""Neighbouring scans stay on one side of a split."""

import shutil

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from densefeed import ConfigError
from densefeed.datamodules import KittiObjectDataModule, LidarFolderDataModule
from tests.support import drives, scans
from tests.support.trees import save

pytestmark = pytest.mark.filterwarnings("ignore::densefeed.DataWarning")


def flat_folder(root, clouds):
    for number, cloud in enumerate(clouds):
        save(root / f"points/{number:03}.bin", cloud.astype("<f4").tobytes())
        save(root / f"labels/{number:03}.txt", scans.box_lines())
    return root


@pytest.fixture(scope="module")
def drive(real_data):
    """A real scan's street, seen from 20 places a metre apart. No two scans share a point."""
    street = np.fromfile(real_data / "lidar/KITTI/training/velodyne/000008.bin", "<f4")
    parts = np.split(np.random.default_rng(0).permutation(street.reshape(-1, 4))[:120_000], 20)
    for number, part in enumerate(parts):
        turn = Rotation.from_euler("z", number, degrees=True)
        part[:, :3] = turn.apply(part[:, :3] - (number - 10, 0, 0))
    return parts


@pytest.mark.parametrize("settings", [{}, {"folds": 4}, {"test_split": 0.2}])
def test_consecutive_clouds_stop_a_seeded_split(tmp_path, drive, settings):
    with pytest.raises(ConfigError, match="look like consecutive scans"):
        LidarFolderDataModule(root=flat_folder(tmp_path, drive), **settings).ids("val")


def test_shuffled_or_declared_clouds_are_split(tmp_path, drive):
    order = np.random.default_rng(1).permutation(20)
    shuffled = flat_folder(tmp_path / "shuffled", [drive[number] for number in order])
    assert len(LidarFolderDataModule(root=shuffled).ids("val")) == 2
    root = flat_folder(tmp_path / "drive", drive)
    assert len(LidarFolderDataModule(root=root, scene_pattern=".*").ids("val")) == 2
    held_out = LidarFolderDataModule(root=root, scene_pattern="(.*).$").ids("val")
    assert len(held_out) == 10 and len({name[:2] for name in held_out}) == 1


def test_clouds_with_poses_are_a_drive_however_few(tmp_path):
    with pytest.raises(ConfigError, match=r"they have a poses\.txt"):
        LidarFolderDataModule(root=drives.write(tmp_path, count=3)).ids("val")
    with pytest.raises(ConfigError, match=r"dataset\.sweeps joins them"):
        LidarFolderDataModule(root=tmp_path, sweeps=2, scene_pattern=".*").ids("val")


def scans_of(dm, split):
    files = [record.files for source in dm.catalog.sources(split) for record in source.index]
    return {path for each in files for path in each.values() if path.endswith(".bin")}


@pytest.mark.parametrize("way", ["lists", "pattern", "folds", "drives"])
def test_no_scan_is_in_two_splits(tmp_path, way):
    settings = {"sweeps": 4}
    if way == "drives":
        for shade, name in enumerate("abc"):
            drives.write(tmp_path / name, shade=shade)
        settings["val_split"] = 0.3
    else:
        drives.write(tmp_path, count=24, labelled=range(1, 24, 2))
    if way == "lists":
        save(tmp_path / "ImageSets/val.txt", "13\n15\n25\n")
    elif way != "drives":
        settings |= {"scene_pattern": "^.", "folds": 3 if way == "folds" else None}
    dm = LidarFolderDataModule(root=tmp_path, **settings)
    train, val = scans_of(dm, "train"), scans_of(dm, "val")
    assert len(train) > len(dm.ids("train")) or way == "drives"
    assert train and val and not train & val
    if way == "lists":
        assert val == {f"points/{number}.bin" for number in (12, 13, 14, 15, 24, 25)}


@pytest.mark.parametrize("settings", [{"folds": 2}, {"val_split": 0.3}, {"test_split": 0.2}])
def test_kittis_frames_are_split_by_drive_or_not_at_all(tmp_path, real_data, settings):
    root = scans.kitti_object(tmp_path, count=12)
    shutil.rmtree(root / "ImageSets")
    shutil.copy(real_data / "lidar/KITTI/training/calib/000000.txt", root / "training/calib")
    split = "test" if "test_split" in settings else "val"
    with pytest.raises(ConfigError, match=r"mapping/.*dataset\.split_by=frame"):
        KittiObjectDataModule(root=root, **settings).ids(split)
    assert KittiObjectDataModule(root=root, split_by="frame", **settings).ids(split)
    assert KittiObjectDataModule(root=root).ids("val")

    # As in the standard split, the first two drives are for training.
    members = [{0, 3}, {7, 9, 10, 11}, {1, 4, 6}, {2, 5, 8}]
    order = [frame for drive in members for frame in drive]
    lines = (f"2011_09_26 drive_{k}_sync {n:010}\n" for k, each in enumerate(members) for n in each)
    save(root / "mapping/train_mapping.txt", "".join(lines))
    save(root / "mapping/train_rand.txt", ",".join(str(order.index(n) + 1) for n in range(12)))
    held_out = set(map(int, KittiObjectDataModule(root=root, **settings).ids(split)))
    assert 0 < len(held_out) < 12
    assert all(drive <= held_out or not drive & held_out for drive in members)
