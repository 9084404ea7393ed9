"""A segmentation folder's split or labels are never replaced by a seeded split or background."""

import numpy as np
import pytest

from densefeed import ConfigError, DataError, DataWarning
from tests.support.export_trees import RECTANGLE, coco, files, labelme, labels, split_ids
from tests.support.trees import save


def yolo(root, settings, val="val"):
    save(root / "data.yaml", f"{settings}\nnames: [rust]")
    files(root, *(f"images/train/{n}.jpg" for n in "ab"), *(f"labels/train/{n}.txt" for n in "ab"))
    return files(root, f"images/{val}/v.jpg", f"labels/{val}/v.txt") if val else root


@pytest.mark.parametrize("keys", ["train validation", "Train Validation", "TRAINING Valid"])
def test_yolo_keys_in_any_spelling(tmp_path, keys):
    train, val = keys.split()
    yolo(tmp_path, f"{val}: images/val\n{train}: images/train")
    assert split_ids(tmp_path) == [["a", "b"], ["v"], []]


def test_a_yolo_split_that_is_absent_stops_a_run_that_needs_it(tmp_path):
    yolo(tmp_path, "train: images/train\nval: images/val", val=None)
    with pytest.raises(DataError, match=r"has val: images/val, which .*dataset\.val_split"):
        split_ids(tmp_path)
    with pytest.warns(DataWarning, match="has val: images/val"):
        assert list(map(len, split_ids(tmp_path, val_split=0.5))) == [1, 1, 0]
    yolo(tmp_path, "train: images/train\nval: [images/val, images/gone]")
    with pytest.raises(DataError, match="has val: images/gone"):
        split_ids(tmp_path, val_split=0.5)


@pytest.mark.parametrize(("line", "folder"), [("", "val"), ("eval: images/eval", "eval")])
def test_yolo_labels_that_no_key_names_are_not_replaced_by_a_seeded_split(tmp_path, line, folder):
    yolo(tmp_path, f"train: images/train\n{line}", folder)
    with pytest.raises(DataError, match=f"val: images/{folder}"):
        split_ids(tmp_path)


def test_absent_yolo_files_are_counted_and_a_split_needs_one(tmp_path):
    files(yolo(tmp_path, "train: images/train\nval: images/val"), "images/train/c.jpg")
    with pytest.warns(DataWarning, match=r"no label file for 1 of its 4 images.*train/c\.jpg"):
        assert not labels(tmp_path)["c"].any()
    (tmp_path / "labels/val/v.txt").rename(tmp_path / "labels/val/v.xml")
    with pytest.raises(DataError, match=r"no label file for any val image.*labels/val/v\.txt"):
        labels(tmp_path)


def test_a_coco_split_without_its_file_stops_a_run_that_needs_it(tmp_path):
    files(coco(tmp_path, {}, path="train/_annotations.coco.json", photo="train/a.jpg"), "val/b.jpg")
    with pytest.raises(DataError, match="val holds images, but there is no COCO file"):
        split_ids(tmp_path)


def test_a_labelme_split_without_its_files_stops_a_run_that_needs_it(tmp_path):
    labelme(tmp_path / "train/a.json", "rust"), files(tmp_path, "val/b.jpg")
    with pytest.raises(DataError, match=r"no LabelMe file for any val image"):
        split_ids(tmp_path)


@pytest.mark.parametrize("form", ["{kind}/{split}", "{split}/{kind}"])
def test_plain_split_folders_in_any_case_and_under_other_names(tmp_path, form):
    def split(root, name):
        images, masks = (form.format(kind=kind, split=name) for kind in ("images", "masks"))
        return files(root, f"{images}/a.jpg", f"{masks}/a.png")

    known = split(split(tmp_path / "known", "train"), "Validation")
    assert split_ids(known) == [["train/a"], ["val/a"], []]
    with pytest.raises(DataError, match=r"eval.* rename .* val"):
        split_ids(split(split(tmp_path / "other", "train"), "eval"))


@pytest.mark.parametrize("name", ["valid.txt", "Validation.txt"])
def test_plain_split_lists_in_any_spelling(tmp_path, name):
    files(tmp_path, *(f"images/{n}.jpg" for n in "abc"), *(f"masks/{n}.png" for n in "abc"))
    save(tmp_path / "Train.txt", "a"), save(tmp_path / name, "b\nc")
    assert split_ids(tmp_path) == [["a"], ["b", "c"], []]


@pytest.mark.parametrize("masks", ["masks", "labels"])
def test_an_empty_val_list_beside_unlisted_photos_is_refused(tmp_path, masks):
    files(tmp_path, *(f"images/{n}.jpg" for n in "abc"), *(f"{masks}/{n}.png" for n in "abc"))
    save(tmp_path / "train.txt", "a\nb"), save(tmp_path / "val.txt", "")
    with pytest.raises(DataError, match=r"val\.txt is empty"):
        split_ids(tmp_path)
    save(tmp_path / "train.txt", "a\nb\nc")
    assert list(map(len, split_ids(tmp_path))) == [2, 1, 0]


@pytest.mark.parametrize("entry", ["val.txt", "images/val"])
def test_an_empty_yolo_split_counts_as_absent(tmp_path, entry):
    save(yolo(tmp_path, f"train: images/train\nval: {entry}", val=None) / "val.txt", "")
    (tmp_path / "images/val").mkdir()
    with pytest.raises(DataError, match=f"has val: {entry}, which"):
        split_ids(tmp_path)


def test_white_among_spread_greys_is_asked_about(tmp_path):
    mask = 128 * RECTANGLE
    mask[0] = 255
    files(tmp_path, "images/a.jpg", "masks/a.png", mask=mask)
    with pytest.raises(ConfigError, match=r"ignore_values=\[\].*ignore_values=\[255\]"):
        labels(tmp_path)
    for ignored, white in (([], 2), ([255], 255)):
        label = labels(tmp_path, ignore_values=ignored)["a"]
        np.testing.assert_array_equal(label, np.where(mask == 255, white, RECTANGLE))


@pytest.mark.parametrize("kind", ["coco", "yolo"])
def test_an_export_with_no_object_stops_training_and_warns_validation(tmp_path, kind):
    if kind == "coco":
        coco(tmp_path)
    else:
        for path in yolo(tmp_path, "train: images/train\nval: images/val").glob("labels/*/*"):
            path.write_text("\n")
    with pytest.raises(DataError, match="has no object in any image"):
        split_ids(tmp_path)
    with pytest.warns(DataWarning, match="has no object in any image"):
        assert not np.any(list(labels(tmp_path).values()))


def test_yolo_labels_that_keep_the_images_extension_are_named(tmp_path):
    for path in list(yolo(tmp_path, "train: images/train\nval: images/val").glob("labels/*/*")):
        path.rename(path.with_suffix(".jpg.txt"))
    with pytest.raises(DataError, match=r"train/a\.jpg\.txt .* Rename it to a\.txt"):
        split_ids(tmp_path)


def test_a_yolo_row_with_a_confidence_is_named(tmp_path):
    yolo(tmp_path, "train: images/train\nval: images/val")
    save(tmp_path / "labels/val/v.txt", "0 0.1 0.1 0.9 0.1 0.5 0.8 0.93")
    with pytest.raises(DataError, match=r"v\.txt line 1 ends in an unpaired number.*confidence"):
        labels(tmp_path)
