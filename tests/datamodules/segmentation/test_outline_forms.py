"""The forms in which tools write outlines, crowds, sizes, ids and class names."""

import math

import numpy as np
import pytest
from PIL import Image

from densefeed import ConfigError, DataError
from tests.support.export_trees import (
    CORNERS,
    FRACTIONS,
    RECTANGLE,
    coco,
    files,
    labelme,
    labels,
    module,
    pixels,
)
from tests.support.trees import save

RUNS = {"size": [24, 32], "counts": [196, *[8, 16] * 11, 8, 300]}
CROWD = {"iscrowd": 1, "segmentation": RUNS}
NOTHING = {"segmentation": {"size": [24, 32], "counts": [768]}}
COMPOSED, DECOMPOSED = "caf\u00e9", "cafe\u0301"


@pytest.mark.parametrize(
    ("objects", "image", "number"),
    [
        ([CROWD | {"attributes": {"occluded": False}}], {}, 1),
        ([CROWD], {"coco_url": "http://images.cocodataset.org/val2017/a.jpg"}, 255),
        ([CROWD | {"id": 900100000001}], {}, 255),
        ([CROWD, NOTHING], {}, 255),
        ([{"iscrowd": 1}], {}, 255),
    ],
    ids=["cvat", "coco's url", "coco's id", "other run lengths", "polygon"],
)
def test_a_file_shows_what_iscrowd_means_and_the_setting_wins(tmp_path, objects, image, number):
    root = coco(tmp_path, *objects, image=image)
    for crowds, expected in ((None, number), ("fill", 1), ("ignore", 255)):
        settings = {"crowds": crowds} if crowds else {}
        label = labels(root, cache="disk", **settings)["a"]
        np.testing.assert_array_equal(label, expected * RECTANGLE)


def test_an_unclear_iscrowd_is_asked_about_before_any_sample_is_read(tmp_path):
    coco(tmp_path, {}, CROWD, image={"coco_url": ""})
    with pytest.raises(DataError, match=r"labels\.json .* dataset\.crowds=fill .*crowds=ignore"):
        module(tmp_path).setup()
    np.testing.assert_array_equal(labels(tmp_path, crowds="fill")["a"], RECTANGLE)


def test_stored_class_totals_follow_the_crowds_setting(tmp_path):
    def weights(crowds):
        dm = module(tmp_path, mode="train_noval", class_weighting="enet", crowds=crowds)
        return dm.class_weights.tolist()

    coco(tmp_path, CROWD)
    assert weights("ignore")[1] == 0
    assert weights("fill")[1] == pytest.approx(1 / math.log(1.02 + 96 / 768))


def test_crowds_applies_only_to_coco(tmp_path):
    with pytest.raises(ConfigError, match=r"dataset\.crowds is set, but does not apply"):
        labels(files(tmp_path, "images/a.jpg", "masks/a.png"), crowds="fill")


@pytest.mark.parametrize(
    "change",
    [
        {"segmentation": CORNERS.tolist()},
        {"segmentation": [CORNERS.tolist()]},
        {"segmentation": CORNERS.ravel().tolist()},
        {"segmentation": [[], [1, 1, 2, 2], CORNERS.ravel().tolist()]},
        {"segmentation": [FRACTIONS]},
        {"image_id": "1", "category_id": "1", "iscrowd": "0"},
        {"image_id": 1.0, "category_id": 1.0, "iscrowd": 0.0},
        {"segmentation": {key: list(map(str, numbers)) for key, numbers in RUNS.items()}},
        {"area": math.nan, "bbox": [math.inf] * 4, "iscrowd": math.nan},
    ],
)
def test_coco_forms_that_give_the_rectangle(tmp_path, change):
    np.testing.assert_array_equal(labels(coco(tmp_path, change))["a"], RECTANGLE)


@pytest.mark.parametrize(
    "outline", [[[]], [[8, 4, 12, 8]], [8, 4, 20, 12], [[0] * 8], None, math.nan]
)
def test_an_outline_that_covers_nothing_leaves_a_box(tmp_path, outline):
    coco(tmp_path, {"segmentation": outline})
    with pytest.raises(DataError, match=r"annotation 7.*dataset\.box_labels=fill"):
        labels(tmp_path)
    np.testing.assert_array_equal(labels(tmp_path, box_labels="fill")["a"], RECTANGLE)


def test_a_line_whose_box_is_empty_too_is_no_object(tmp_path):
    coco(tmp_path, {}, {"segmentation": [[2, 2, 2, 9]], "bbox": [2, 2, 0, 7]})
    np.testing.assert_array_equal(labels(tmp_path)["a"], RECTANGLE)


@pytest.mark.parametrize(
    ("change", "form"),
    [
        ({"segmentation": [FRACTIONS], "bbox": [0.25, 0.17, 0.38, 0.33]}, "from 0 to 1"),
        ({"segmentation": [], "bbox": [0.25, 0.17, 0.38, 0.33]}, "from 0 to 1"),
        ({"segmentation": [[8, 4, 12, 8]], "bbox": None}, "no bbox"),
        ({"segmentation": [[8, 4, 20, math.nan, 20, 12]]}, "not a number"),
    ],
)
def test_an_outline_that_cannot_be_placed_is_named(tmp_path, change, form):
    with pytest.raises(DataError, match=rf"labels\.json .*annotation 7.*{form}") as error:
        labels(coco(tmp_path, change), box_labels="fill")
    assert "download" not in str(error.value)


@pytest.mark.parametrize("size", [None, 0])
def test_a_coco_photo_without_a_size_takes_its_files(tmp_path, size):
    unsized = {"height": size, "width": size}
    np.testing.assert_array_equal(labels(coco(tmp_path, {}, image=unsized))["a"], RECTANGLE)
    (exif := Image.Exif())[274] = 6
    Image.fromarray(np.rot90(pixels("a"))).save(tmp_path / "a.jpg", exif=exif)
    with pytest.raises(DataError, match=r"dataset\.orientation=stored or upright"):
        labels(tmp_path)
    np.testing.assert_array_equal(labels(tmp_path, orientation="upright")["a"], RECTANGLE)


def test_labelme_has_one_class_for_both_unicode_forms(tmp_path):
    labelme(tmp_path / "a.json", COMPOSED), labelme(tmp_path / "b.json", DECOMPOSED)
    assert module(tmp_path).class_names == ["_background_", COMPOSED]
    for settings in ({}, {"classes": ["_background_", DECOMPOSED]}):
        np.testing.assert_array_equal([*labels(tmp_path, **settings).values()], [RECTANGLE] * 2)
    save(tmp_path / "labels.txt", DECOMPOSED)
    np.testing.assert_array_equal([*labels(tmp_path).values()], [RECTANGLE] * 2)


@pytest.mark.parametrize("name", [None, " "])
def test_a_labelme_shape_without_a_label_is_named(tmp_path, name):
    labelme(tmp_path / "a.json", "rust", name)
    with pytest.raises(DataError, match=r"a\.json has no label for shape 2"):
        labels(tmp_path)


def test_a_lone_labelme_file_that_is_damaged_is_named(tmp_path):
    labelme(path := tmp_path / "a.json", "rust")
    save(path, path.read_text()[:-1])
    with pytest.raises(DataError, match=r"a\.json is not a LabelMe file"):
        labels(tmp_path)


@pytest.mark.parametrize("kind", ["coco", "yolo", "labelme"])
def test_a_polygon_of_a_million_vertices_is_refused(tmp_path, kind):
    if kind == "coco":
        coco(tmp_path, {"segmentation": [[0, 0, 120, 9] * 500_000]})
    elif kind == "yolo":
        save(files(tmp_path, "images/a.jpg") / "labels/a.txt", "0" + " 0 0 1 1" * 500_000)
        save(tmp_path / "data.yaml", "train: images\nnames: [rust]")
    else:
        labelme(tmp_path / "a.json", "rust", points=[[0, 0], [30, 20]] * 500_000)
        save(tmp_path / "labels.txt", "rust")
    with pytest.raises(DataError, match=r"1,000,000 vertices.*Simplify"):
        labels(tmp_path)


ALIASES = "a0: &a0 [x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(9)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"train: images\nnames: {'[' * 2000}{']' * 2000}", "nested"),
        (f"{ALIASES}train: *a9\nnames: [rust]", "aliases"),
        (f"{ALIASES}path: *a9\ntrain: images\nnames: [rust]", "aliases"),
        (f"{ALIASES}train: images\nnames: *a9", "aliases"),
        ("train: {a: b}\nnames: [rust]", "train"),
        ("train: images\nnames:\n  0:\n  1: rust", "no name for class 0"),
        ("train: images\nnames:\n  0: paint\n  0: rust", "0 twice"),
    ],
    ids=["nested", "train", "path", "names", "mapping", "unnamed", "twice"],
)
def test_unusable_yolo_settings_are_refused(tmp_path, text, message):
    save(files(tmp_path, "images/a.jpg", "labels/a.txt") / "data.yaml", text)
    with pytest.raises(DataError, match=rf"data\.yaml .*{message}"):
        labels(tmp_path)
