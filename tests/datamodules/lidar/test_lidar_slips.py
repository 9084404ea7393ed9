"""Easy slips in settings and files give the right boxes, or a message with the way out."""

import shutil

import numpy as np
import pytest

from densefeed import ConfigError, DataError
from densefeed.checks.lidar import examine
from densefeed.samples import LidarSample
from tests.support import scans
from tests.support.decoding import read_cloud
from tests.support.plain_lidar import first, load
from tests.support.trees import save

RECIPES = {
    "second_car": ("Car",),
    "second_all": ("Car", "Cyclist", "Pedestrian", "Van"),
    "pointpillars_car": ("Car",),
    "pointpillars_ped_cycle": ("Cyclist", "Pedestrian"),
}


@pytest.fixture
def root(tmp_path):
    return scans.kitti_object(tmp_path / "KITTI")


@pytest.mark.parametrize("name", RECIPES)
def test_an_experiment_keeps_its_classes_without_anchors(root, name):
    assert load(root, f"experiment={name}").class_names == RECIPES[name]
    assert load(root, f"experiment={name}", "targets=none").class_names == RECIPES[name]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("targets=second_all", RECIPES["second_all"]),
        ("targets=none dataset.classes=[Van]", ("Van",)),
        ("+targets.anchors.Truck={sizes:[[10,2.6,3.2]],z:-0.3}", ("Car", "Truck")),
    ],
)
def test_other_settings_replace_an_experiments_classes(root, words, expected):
    assert load(root, "experiment=second_car", *words.split()).class_names == expected


def test_class_names_in_files_may_have_any_case(root, tmp_path):
    dont_care = "dontcare -1 -1 -10 1 2 3 4 -1 -1 -1 -1000 -1000 -1000 -10\n"
    save(root / "training/label_2/000003.txt", scans.kitti_lines().lower() + dont_care)
    own = scans.lidar_folder(tmp_path / "own")
    save(own / "labels/000003.txt", scans.box_lines().lower())
    by_default = load(own, dataset="lidar_folder")
    assert by_default.class_names == ("Car",)
    for dm in (load(root), by_default, load(own, "dataset.classes=[CAR]", dataset="lidar_folder")):
        assert first(dm.val_dataloader())["box_classes"].tolist() == [[1, 1, 1]]
    with pytest.raises(ConfigError, match="names the class Car, which is car"):
        load(root, "dataset.classes=[car]", "aug=second", "aug.paste.up_to={Car:3}").setup()


@pytest.mark.parametrize(("stored", "read"), [(5, 4), (3, 4), (6, 4), (4, 5), (4, 3), (8, 4)])
def test_check_finds_the_number_of_features(stored, read):
    points = np.column_stack([scans.cloud(0), np.tile([64, 0.01, 0.02, 900], (300, 1))])
    points = np.ascontiguousarray(points[:, :stored], np.float32)
    assert not examine(LidarSample(points)).problems
    (problem,) = examine(LidarSample(points.reshape(-1, read))).problems
    assert f"dataset.num_features={stored}." in problem.fix


def test_a_raw_cloud_of_float64_is_refused(tmp_path):
    with pytest.raises(DataError, match=r"a\.bin has coordinates beyond .* float64"):
        read_cloud(save(tmp_path / "a.bin", scans.cloud(0).astype("f8").tobytes()))


def test_lists_beside_the_object_folder(root):
    shutil.move(root / "training", root / "object/training")
    save(root / "ImageSets/train.txt", "000001")
    for given in (root, root / "object"):
        assert (load(given).ids("train"), load(given).ids("val")) == (["000001"], ["000003"])


def test_an_id_in_both_lists(root):
    save(root / "ImageSets/val.txt", "000001")
    with pytest.raises(DataError, match=r"000001: .*lists for train and for val"):
        load(root).setup()


@pytest.mark.parametrize(
    ("folder", "to", "words"),
    [
        ("image_2", "gone", "whole folder .*image_2.*dataset.field_of_view=false"),
        ("planes", "gone", "whole folder .*planes.*dataset.road_planes=false"),
        ("calib", "data_object_calib/training/calib", "Merge .*data_object_calib into .*KITTI"),
    ],
)
def test_an_absent_folder(root, folder, to, words):
    shutil.move(root / "training" / folder, root.parent / to)
    with pytest.raises(DataError, match=words):
        load(root, "dataset.road_planes=true").setup()


def test_predictions_as_people_pass_them(root, tmp_path):
    dm = load(root)
    batch = first(dm.val_dataloader())
    (path,) = dm.write_predictions(batch, [{"boxes": [], "classes": [], "scores": []}], tmp_path)
    assert path.read_text() == ""
    named = {"boxes": batch["boxes"][0, :1], "classes": ["Car"], "scores": [1]}
    for wrong, words in ((named, "classes by number"), ({"pred_boxes": []}, "keys .*pred_boxes")):
        with pytest.raises(ConfigError, match=words):
            dm.write_predictions(batch, [wrong], tmp_path)
