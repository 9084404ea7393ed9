"""Segmentation exports from public bug reports, and label formats that are not read."""

import json

import numpy as np
import pytest
from PIL import Image

from densefeed import ConfigError, DataError
from densefeed.datamodules import Bdd100kDataModule
from tests.support.export_trees import RECTANGLE, YOLO_ROW, files, labels, module, split_ids
from tests.support.trees import save


@pytest.mark.parametrize(
    "name", ["cvat_brush", "coco_pairs", "coco_fractions", "coco_empty", "label_studio_yolo"]
)
def test_the_rectangle_is_read(real_data, name):
    root = real_data / "reported" / name
    settings = {"box_labels": "fill"} if name == "coco_empty" else {}
    assert module(root).class_names == ["background", "rust"]
    np.testing.assert_array_equal(labels(root, **settings)["a"], RECTANGLE)


def test_yolo_validation(real_data):
    expected = [[f"{split}{n}" for n in range(3)] for split in ("train", "validation")]
    assert split_ids(real_data / "reported/yolo_validation") == [*expected, []]


@pytest.mark.parametrize("classes", [(), ("background", "rust")])
def test_cvat_xml(real_data, classes):
    with pytest.raises(DataError, match=r'annotations\.xml .*"Segmentation mask 1\.1"'):
        labels(real_data / "reported/cvat_xml", classes=classes)


def test_labelme_voc(real_data):
    root = real_data / "reported/labelme_voc"
    assert module(root).class_names == (root / "class_names.txt").read_text().splitlines()
    (batch,) = module(root).val_dataloader()
    mask = Image.open(root / "SegmentationClass/2011_000025.png")
    np.testing.assert_array_equal(batch["label"][0], np.asarray(mask))
    photo = np.asarray(Image.open(root / "JPEGImages/2011_000025.jpg"), float)
    assert np.abs(batch["image"][0].permute(1, 2, 0).numpy() - photo).mean() < 1


def test_unet_membrane(real_data):
    root = real_data / "reported/unet_membrane"
    found = labels(root, classes=["membrane", {"name": "cell", "value": 255}])
    assert list(found) == ["0", "1"]
    for name, label in found.items():
        mask = np.asarray(Image.open(root / f"train/label/{name}.png"))
        np.testing.assert_array_equal(label, mask / 255)


@pytest.mark.parametrize(
    ("path", "text", "tool"),
    [
        ("annotations.xml", '<annotations><image name="a.jpg"/></annotations>', "CVAT"),
        ("xml/a.xml", "<annotation><object><name>rust</name></object></annotation>", "VOC"),
        ("via.json", '{"a.jpg1": {"regions": [{"shape_attributes": {}}]}}', "VIA"),
        ("via.csv", "filename,file_size,region_shape_attributes\n", "VIA"),
        ("ann/a.jpg.json", '{"objects": [{"classTitle": "rust"}]}', "Supervisely"),
        ("a.json", '{"item": {"slots": []}, "annotations": [{"name": "rust"}]}', "Darwin"),
        ("p.json", '[{"annotations": [{"result": [{"from_name": "x"}]}]}]', "Label Studio"),
        ("train.csv", "ImageId,EncodedPixels\na.jpg,1 3\n", "run lengths"),
        ("train.csv", "img;rle_mask\na.jpg;1 3\n", "run lengths"),
        ("labels/a.txt", YOLO_ROW, "YOLO"),
    ],
)
def test_a_format_that_is_not_read_is_named(tmp_path, path, text, tool):
    save(files(tmp_path, "images/a.jpg") / path, text)
    with pytest.raises(DataError, match=rf"{path} .*{tool}.*dataset\.manifest"):
        labels(tmp_path)
    assert module(tmp_path, classes=["a", "b"], mode="test").ids("test") == ["a"]


@pytest.mark.parametrize(
    ("paths", "settings"),
    [
        (["x/a.jpg", "y/a.png"], {}),
        (["x/a.jpg", "y/a.png"], {"classes": ["a", "b"]}),
        (["masks/a.png", "test.txt"], {"classes": ["a", "b"]}),
        (["images/a.jpg", "masks/b.png"], {}),
        (["image/a.jpg", "label/b.png"], {}),
        (["a.jpg", "a_gt.png", "a_mask.png"], {}),
        (["a.jpg", "a_gt.png"], {"layout": "coco"}),
        (["a.jpg", "a_gt.png"], {"annotations": "b.json"}),
        (["a.jpg", "a_gt.png"], {"images": "photos", "masks": "painted"}),
        (["images/a.jpg", "masks/a.png", "annotations/a.png"], {}),
    ],
)
def test_a_refused_layout_mentions_the_manifest(tmp_path, paths, settings):
    with pytest.raises((ConfigError, DataError), match=r"dataset\.manifest"):
        labels(files(tmp_path, *paths), **settings)


def test_label_studio_numbers_its_yolo_classes_in_notes(tmp_path):
    save(files(tmp_path, "images/a.jpg") / "labels/a.txt", f"5{YOLO_ROW[1:]}")
    save(tmp_path / "classes.txt", "paint\nrust\n")
    categories = [{"id": 1, "name": "paint"}, {"id": 5, "name": "rust"}]
    save(tmp_path / "notes.json", json.dumps({"categories": categories}))
    np.testing.assert_array_equal(labels(tmp_path)["a"], 2 * RECTANGLE)
    save(tmp_path / "classes.txt", "rust\npaint\n")
    with pytest.raises(DataError, match=r"notes\.json .* classes\.txt"):
        labels(tmp_path)


@pytest.mark.parametrize("form", ["{kind}/{split}", "{split}/{kind}"])
def test_yolo_with_only_a_class_list_keeps_its_splits(tmp_path, form):
    for split in ("train", "val"):
        files(tmp_path, f"{form.format(kind='images', split=split)}/{split[0]}.jpg")
        files(tmp_path, f"{form.format(kind='labels', split=split)}/{split[0]}.txt")
    save(tmp_path / "classes.txt", "rust\n\n")
    assert split_ids(tmp_path) == [["t"], ["v"], []]
    save(tmp_path / "classes.txt", "rust\n\npaint")
    with pytest.raises(DataError, match=r"classes\.txt line 2 is empty"):
        labels(tmp_path)


def test_bdd100k_as_its_present_zips_unpack_less_the_portrait_photos(tmp_path):
    portrait = {"train": "3d581db5-2564fb7e", "val": "80a9e37d-e4548ac1"}
    for split, turned in portrait.items():
        for name in (split, turned):
            files(tmp_path, f"10k/{split}/{name}.jpg", f"labels/{split}/{name}_train_id.png")
    dm = Bdd100kDataModule(root=files(tmp_path, "10k/test/test.jpg"), num_workers=0)
    assert [dm.ids(split) for split in ("train", "val", "test")] == [["train"], ["val"], ["test"]]
    np.testing.assert_array_equal(next(iter(dm.val_dataloader()))["label"][0], RECTANGLE)
