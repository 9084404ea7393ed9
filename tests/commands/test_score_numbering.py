"""`command=score` on files that could be read in more than one way."""

import re

import numpy as np
import pytest

from tests.support import scans, trees

CITY = "found/ulm_000001_000019_leftImg8bit.png"


@pytest.fixture
def score(cli, tmp_path):
    def run(dataset, root, *words):
        places = (f"dataset={dataset}", f"dataset.root={root}", f"prediction_dir={tmp_path}/found")
        return cli("command=score", *places, *words)

    return run


def miou(outcome):
    assert outcome.error is None, outcome.error
    return outcome.summary["metrics"]["miou"]


def test_the_reported_train_ids_score_1(cli, real_data):
    folder = real_data / "reported/train_ids"
    places = (f"dataset.root={folder / 'data'}", f"prediction_dir={folder / 'results'}")
    assert miou(cli("command=score", "dataset=cityscapes", "mode=val_notrain", *places)) == 1


@pytest.mark.parametrize(
    ("dataset", "name", "values"),
    [
        ("cityscapes", CITY, [0, 13, 18, 0]),
        ("cityscapes", CITY, [7, 26, 33, 7]),
        ("cityscapes", "found/ulm_000001_000019_pred_labelIds.png", [0, 13, 18, 255]),
        ("cityscapes", "found/val/ulm_000001_000019.png", [7, 26, 33, 7]),
        ("ade20k", "found/ADE_val_00000001.png", [5, 0, 1, 149]),
        ("ade20k", "found/ADE_val_00000001.png", [5, 1, 2, 150]),
    ],
)
def test_perfect_masks_score_1_in_either_numbering(score, tmp_path, dataset, name, values):
    trees.save(tmp_path / name, trees.blocks(values))
    assert miou(score(dataset, getattr(trees, dataset)(tmp_path / "data"))) == 1


@pytest.mark.parametrize("foreground", [1, 255])
def test_binary_masks_may_hold_1_or_the_stored_255(score, tmp_path, foreground):
    root = trees.masks_folder(tmp_path / "data", [trees.blocks([0, 255])])
    trees.save(tmp_path / "found/0.png", trees.blocks([0, foreground]))
    classes = "dataset.classes=[membrane,{name:cell,value:255}]"
    assert miou(score("segmentation_folder", root, classes, "mode=val_notrain")) == 1


@pytest.mark.parametrize("stored", [1, 255])
@pytest.mark.parametrize("found", [(1, 1, 255), (255, 255, 1)])
def test_binary_masks_that_mix_1_and_255_are_refused(score, tmp_path, stored, found):
    labels = [trees.blocks([0] * n + [stored]) for n in (1, 2, 3)]
    root = trees.masks_folder(tmp_path / "data", labels)
    for number, foreground in enumerate(found):
        trees.save(tmp_path / f"found/{number}.png", (labels[number] > 0) * np.uint8(foreground))
    classes = f"dataset.classes=[membrane,{{name:cell,value:{stored}}}]"
    error = score("segmentation_folder", root, classes, "mode=val_notrain").error
    assert re.search(r"found/\d.png", error)


def test_masks_that_are_mostly_wrong_either_way_need_the_setting(score, tmp_path):
    root = trees.cityscapes(tmp_path / "data")
    trees.save(tmp_path / CITY, trees.blocks([7, 13, 11, 11]))
    assert "command.numbering=from_0" in score("cityscapes", root).error
    for numbering, right in (("dataset", "iou/road"), ("from_0", "iou/car")):
        found = score("cityscapes", root, f"command.numbering={numbering}").summary["metrics"]
        assert [name for name in found if name.startswith("iou/") and found[name]] == [right]


@pytest.mark.parametrize("values", [[1, 14, 19, 1], [1, 14, 18, 1]])
def test_train_ids_from_1_need_the_setting(score, tmp_path, values):
    root = trees.cityscapes(tmp_path / "data")
    trees.save(tmp_path / CITY, trees.blocks(values))
    assert "command.numbering=from_1" in score("cityscapes", root).error
    assert score("cityscapes", root, "command.numbering=from_1").summary["metrics"]["iou/car"] == 1


@pytest.mark.parametrize(
    ("stored", "usual", "odd"),
    [
        ([2, 1, 0], [2, 1, 0], [0, 1, 2]),  # every value has a class in both numberings
        ([1, 2, 3], [1, 2, 3], [0, 1, 2]),
        ([1, 2, 3], [0, 1, 2], [1, 2, 3]),
    ],
)
def test_a_folder_that_mixes_numberings_is_refused(score, tmp_path, stored, usual, odd):
    root = trees.masks_folder(tmp_path / "data", [trees.blocks([*stored, stored[0]])] * 3)
    for number, values in enumerate([usual, odd, usual]):
        trees.save(tmp_path / f"found/{number}.png", trees.blocks([*values, values[0]]))
    classes = ",".join(f"{{name:c{value},value:{value}}}" for value in stored)
    error = score("segmentation_folder", root, f"dataset.classes=[{classes}]", "mode=val_notrain")
    assert "1.png seems to hold" in error.error and "command.numbering" in error.error


def test_a_model_that_predicts_one_class_is_not_taken_to_count_from_1(score, tmp_path):
    root = trees.masks_folder(tmp_path / "data", [trees.blocks([0, 0, 0, 1])])
    trees.save(tmp_path / "found/0.png", trees.blocks([1, 1, 1, 1]))
    words = ("dataset.classes=[ground,tree]", "mode=val_notrain")
    assert miou(score("segmentation_folder", root, *words)) == 0.125


def test_train_ids_with_a_stray_value_are_not_taken_for_label_ids(score, tmp_path):
    trees.save(tmp_path / CITY, trees.blocks([0, 13, 19, 0]))
    assert "from 0 to 19" in score("cityscapes", trees.cityscapes(tmp_path / "data")).error


@pytest.mark.parametrize("values", [(10, 40, 10), (0, 8, 0), (1, 9, 0)])
def test_semantic_kittis_points_score_1_in_its_three_numberings(score, tmp_path, values):
    data = np.repeat(np.array(values, "<u4"), 100).tobytes()
    trees.save(tmp_path / "found/sequences/08/predictions/000000.label", data)
    assert miou(score("semantic_kitti", scans.semantic_kitti(tmp_path / "data"))) == 1


@pytest.mark.parametrize("values", [(1, 2, 1), (0, 1, 0)])
def test_a_users_points_score_1_as_values_or_as_class_numbers(score, tmp_path, values):
    trees.save(tmp_path / "data/points/a.bin", scans.cloud(0).tobytes())
    for name, own in (("data/labels/a.label", (1, 2, 1)), ("found/a.label", values)):
        trees.save(tmp_path / name, np.repeat(np.array(own, "<u4"), 100).tobytes())
    words = ("dataset.point_labels=file", "dataset.classes=[ground,tree]", "dataset.first_value=1")
    assert miou(score("lidar_folder", tmp_path / "data", "mode=val_notrain", *words)) == 1


def test_two_files_for_one_sample_are_refused(score, tmp_path):
    for name in (CITY, "found/ulm_000001_000019_pred_labelIds.png"):
        trees.save(tmp_path / name, trees.blocks([7, 26, 33, 7]))
    error = score("cityscapes", trees.cityscapes(tmp_path / "data")).error
    assert "two predictions" in error and "_pred_labelIds.png" in error and "8bit.png" in error


def test_kitti_results_with_their_sizes_in_another_order_are_refused(score, tmp_path):
    trees.save(tmp_path / "found/000003.txt", scans.kitti_lines().replace("1.5 1.8 4", "4 1.5 1.8"))
    assert "h, w, l" in score("kitti_object", scans.kitti_object(tmp_path / "data")).error
