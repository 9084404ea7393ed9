"""Faults that read without an error, or that once hid the others from `command=check`."""

import shutil

import numpy as np
import pytest
from PIL import Image

import densefeed
from densefeed import ConfigError, DataError
from densefeed import datamodules as modules
from densefeed.transforms.lidar.curtain import CurtainDevice, LightCurtain, policies
from densefeed.transforms.lidar.curtain.depth import SCAN_CAMERA, DepthImage
from densefeed.transforms.lidar.curtain.uncertainty import prior
from tests.support import scans, trees
from tests.support.checking import FAR, LABELS, PHOTO, chairs, check, clouds, errors, kitti, voc
from tests.support.trees import save


@pytest.mark.parametrize("brightness", [0, 1])
def test_a_second_frame_of_another_scene_is_a_warning(tmp_path, brightness):
    dm = chairs(tmp_path / "d")
    save(tmp_path / "d/data/00004_img2.ppm", trees.texture(seed=99) * brightness)
    found = check(dm)
    assert {finding["id"] for finding in found} == {"pair_00004"}
    assert "no better than chance" in found[-1]["cause"]
    assert ("nearly black" in found[0]["cause"]) == (brightness == 0)


def test_a_jpeg_that_decodes_wrongly_is_named(tmp_path):
    dm, path = voc(tmp_path), tmp_path / PHOTO
    data = path.read_bytes()
    path.write_bytes(data[:-700] + bytes(500) + data[-200:])
    (finding,) = errors(dm)
    assert finding["file"] == str(path) and "damaged image" in finding["cause"]


@pytest.mark.parametrize(("mode", "progressive"), [("L", False), ("CMYK", False), ("RGB", True)])
def test_other_kinds_of_jpeg_pass(tmp_path, mode, progressive):
    dm, path = voc(tmp_path), tmp_path / PHOTO
    Image.open(path).convert(mode).save(path, progressive=progressive)
    assert not check(dm)


def test_ids_in_both_lists_are_all_named_and_can_be_left_out(tmp_path):
    root, bad = scans.kitti_object(tmp_path / "d"), tmp_path / "bad.txt"
    save(root / "ImageSets/train.txt", "000000\n000000\n000001\n000002\n")
    save(root / "ImageSets/val.txt", "000001\n000002\n000003\n")
    save(root / "training/calib/000002.txt", "")
    with pytest.raises(DataError, match=r"000001\.bin occurs twice.* lists all such"):
        modules.KittiObjectDataModule(root=root).setup()
    found = check(modules.KittiObjectDataModule(root=root), exclude_file=bad)
    assert [finding["id"] for finding in found] == ["000001", "000002", "000002"]
    dm = modules.KittiObjectDataModule(root=root, exclude=bad)
    assert (dm.ids("train"), dm.ids("val")) == (["000000"], ["000003"])


def test_two_files_for_one_id(tmp_path):
    for seed, name in enumerate("abc"):
        save(tmp_path / f"images/{name}.jpg", trees.texture(seed=seed))
        save(tmp_path / f"masks/{name}.png", trees.blocks([0, 1]))
    for name in "ab":
        shutil.copy(tmp_path / f"images/{name}.jpg", tmp_path / f"images/{name}.jpeg")

    def folder(**settings):
        return modules.SegmentationFolderDataModule(
            root=tmp_path, classes=["x", "y"], mode="train_noval", **settings
        )

    with pytest.raises(DataError, match=r"a\.jpeg has images/a\.jpg beside it"):
        folder().setup()
    assert [finding["id"] for finding in errors(folder())] == ["a", "b"]
    assert folder(exclude=["a", "b"]).ids("train") == ["c"]


def test_mostly_empty_boxes_are_an_error_of_the_dataset(tmp_path):
    dm = clouds(tmp_path)
    for path in tmp_path.glob("labels/*.txt"):
        save(path, scans.box_lines([scans.CENTRES[0], *FAR[:2]]))
    (finding,) = errors(dm)
    assert finding["id"] is None and "hold no points above the ground" in finding["cause"]


@pytest.mark.parametrize(
    ("make", "file", "fields", "factor", "cause"),
    [
        (kitti, LABELS, (8, 9, 10), 100, "has a box of"),
        (kitti, LABELS, (14,), None, "degrees"),
        (clouds, "labels/000001.txt", (3, 4, 5), 100, "has a box of"),
        (clouds, "labels/000001.txt", (6,), None, "degrees"),
    ],
)
def test_centimetres_and_degrees(tmp_path, make, file, fields, factor, cause):
    dm = make(tmp_path)
    words = (tmp_path / file).read_text().splitlines()[0].split()
    for field in fields:
        words[field] = str(float(words[field]) * factor if factor else -90)
    save(tmp_path / file, " ".join(words))
    (finding,) = errors(dm)
    assert finding["file"] == str(tmp_path / file) and cause in finding["cause"]


def test_settings_that_give_no_batch(tmp_path):
    curtain = LightCurtain(device=CurtainDevice(max_turn=0.001))
    for mode in ("train_noval", "val_notrain"):
        root = scans.lidar_folder(tmp_path / mode)
        found = errors(modules.LidarFolderDataModule(root=root, curtain=curtain, mode=mode))
        assert "batch with these settings: curtain.device.max_turn" in found[-1]["cause"]


def test_a_depth_image_that_is_all_too_far():
    far = DepthImage(np.full((8, 8), 500, np.uint16), 1, 10)
    for points in (far.cloud, lambda: far.lidar(1)):
        with pytest.raises(DataError, match=r"dataset\.depth_unit=1, .* 500 m away, .* 80 m"):
            points()
    assert not len(DepthImage(np.full((8, 8), 65535, np.uint16), 0.01, 10).cloud())  # all sky


def test_without_a_model_curtains_do_not_shrink_to_the_sensor():
    cloud, curtains = np.array([[4, 0, 0, 1], [6, 1, 0, 1]], np.float32), []
    for _ in range(3):
        unsure, rng = prior(cloud, curtains, SCAN_CAMERA), np.random.default_rng(0)
        curtains += [policies.place("DPOptimizedPolicy", unsure, CurtainDevice(), SCAN_CAMERA, rng)]
    assert np.nanmedian(curtains, axis=1).min() > 20


def test_a_class_is_no_net():
    with pytest.raises(ConfigError, match=r"net is the class dict\. Give a model"):
        LightCurtain(net=dict)


@pytest.mark.parametrize(
    ("word", "fix"),
    [
        ("curtain=DPOptimizedPolicy", "curtain.lc_policy=DPOptimizedPolicy"),
        ("lc_horizon=2", "Did you mean curtain.lc_horizon"),
        ("curtain.max_turn=1", "Did you mean curtain.device.max_turn"),
    ],
)
def test_a_setting_in_the_wrong_place(word, fix):
    with pytest.raises(ConfigError, match=fix):
        densefeed.load("experiment=light_curtain", word)
