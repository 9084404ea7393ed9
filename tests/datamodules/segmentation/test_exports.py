"""Exports load from their root alone, with the pixels that their own tools give."""

import base64
import io
import json
import shutil

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_mask

from densefeed import ConfigError, DataError
from densefeed.datamodules import MixDataModule, Part, SegmentationFolderDataModule
from densefeed.errors import DataWarning
from densefeed.formats.coco import paint
from tests.support.batches import first, stream
from tests.support.trees import SIZE, blocks, save, texture

REAL = (
    *("Roboflow_masks", "Roboflow_coco", "Roboflow_yolo", "CVAT_masks"),
    *("LabelMe", "LabelMe_shapes", "COCOInstances"),
)
H, W = SIZE
TRUE = blocks([0, 1, 2])


def module(root, **settings):
    usual = {"mode": "val_notrain", "num_workers": 0, "eval_batch_size": 1}
    return SegmentationFolderDataModule(root=root, **usual | settings)


def labels(dm):
    return {batch["id"][0]: batch["label"][0].numpy() for batch in dm.val_dataloader()}


def splits(root, **settings):
    dm = module(root, mode="train_with_val", **settings)
    return {
        s: [n for part in dm.catalog.listed(s) for n in part.index.ids()]
        for s in ("train", "val", "test")
    }


def on_windows(root):
    """Notepad's byte-order mark and line ends, and backslashes in paths."""
    for path in root.rglob("*"):
        if path.suffix in (".txt", ".csv", ".yaml", ".json"):
            text = path.read_text().replace("/images\n", "\\images\n")
            path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    return root


def copied(source, root):
    shutil.copytree(source, root, copy_function=shutil.copyfile)
    for folder in (root, *root.rglob("*/")):
        folder.chmod(0o755)
    return root


@pytest.mark.parametrize("windows", [False, True])
@pytest.mark.parametrize("name", REAL)
def test_real_exports_match_their_tools(real_data, tmp_path, name, windows):
    root = real_data / "exports" / name
    golden = json.loads((root / "golden.json").read_text())
    root = on_windows(copied(root, tmp_path / name)) if windows else root
    dm = module(root)
    assert dm.class_names == golden["classes"]
    found = labels(dm) | (labels(module(root / "test")) if (root / "test").exists() else {})
    assert found.keys() == golden["samples"].keys()
    sides = {sample: split for split, ids in splits(root).items() for sample in ids}
    for sample, expected in golden["samples"].items():
        counts = np.bincount(found[sample].ravel(), minlength=256)
        pixels = {name: counts[n] for n, name in enumerate(golden["classes"]) if counts[n]}
        slack = int(sample == "2011_000006")  # LabelMe's mask is from an older Pillow
        assert pixels | {"ignore": counts[255]} == pytest.approx(expected["pixels"], abs=slack)
        assert list(found[sample].shape) == expected["size"]
        assert expected["split"] in (sides[sample], "all")


def test_labelme_equals_its_own_masks(real_data):
    for name, label in labels(module(real_data / "exports/LabelMe")).items():
        theirs = Image.open(real_data / f"exports/LabelMe_expected/{name}.png")
        assert np.count_nonzero(label != np.asarray(theirs)) <= (name == "2011_000006")


@pytest.mark.parametrize("name", REAL)
def test_check_and_inspect_take_a_real_export(real_data, cli, name):
    words = ("dataset=segmentation_folder", f"dataset.root={real_data / 'exports' / name}")
    words += ("num_workers=0", f"mode={'val_notrain' if 'LabelMe' in name else 'val'}")
    assert cli(*words, "command=check").error is None
    outcome = cli(*words, "command.samples=1")
    tool = {"Roboflow_coco": "COCO", "Roboflow_yolo": "YOLO", "COCOInstances": "COCO"}
    assert f"Recognised dataset as {tool.get(name, name.split('_')[0])}" in outcome.output
    assert (outcome.folder / "preview.png").exists()


# Generated exports


def square(left, top, side):
    return [left, top, left + side, top, left + side, top + side, left, top + side]


def painted(*squares):
    label = np.zeros(SIZE, "u1")
    for number, left, top, side in squares:
        label[top : top + side, left : left + side] = number
    return label


def coco(
    root,
    objects,
    path="annotations/instances_train2017.json",
    photo="train2017/a.jpg",
    named="a.jpg",
):
    save(root / photo, texture())
    file = {
        "images": [{"id": 5, "file_name": named, "height": H, "width": W}],
        "categories": [{"id": 10, "name": "window"}, {"id": 3, "name": "wall"}],
        "annotations": [{"image_id": 5, "category_id": 3} | each for each in objects],
    }
    save(root / path, json.dumps(file))
    return root


def yolo(root, rows, settings="train: ../train/images\nnames: [wall, window]"):
    save(root / "data.yaml", settings)
    save(root / "train/images/a.jpg", texture())
    save(root / "train/labels/a.txt", rows)
    return root


def yolo_row(number, *place):
    return " ".join(map(str, [number, *(np.array(square(*place)) / ([W, H] * 4))]))


def labelme(path, shapes, **more):
    file = {"shapes": shapes, "imagePath": "a.jpg", "imageHeight": H, "imageWidth": W}
    return save(path, json.dumps(file | more))


WALL, WINDOW = (
    {"segmentation": [square(2, 2, 20)]},
    {"segmentation": [square(6, 6, 4)], "category_id": 10},
)
FACADE = painted((1, 2, 2, 20), (2, 6, 6, 4))
CORNERS = {"label": "wall", "shape_type": "rectangle", "points": [[21, 21], [2, 2]]}


def test_the_smaller_object_wins_and_a_crowd_is_unlabelled(tmp_path):
    crowd = painted((1, 12, 12, 14))
    edges = np.flatnonzero(np.diff(crowd.T.ravel(), prepend=0, append=2))
    listed = {"size": SIZE, "counts": np.diff(edges, prepend=0).tolist()}
    packed = coco_mask.encode(np.asfortranarray(painted((1, 6, 6, 4))))
    packed["counts"] = packed["counts"].decode()
    objects = [WINDOW | {"segmentation": packed}, WALL, {"segmentation": listed, "iscrowd": 1}]
    expected = painted((255, 12, 12, 14), (1, 2, 2, 20), (2, 6, 6, 4))
    np.testing.assert_array_equal(labels(module(coco(tmp_path, objects)))["a"], expected)


@pytest.mark.parametrize(
    ("path", "photo", "named"),
    [
        ("result.json", "images/a.jpg", "C:\\Users\\me\\a.jpg"),
        ("annotations/instances_default.json", "images/default/a.JPG", "a.JPG"),
        ("train/labels.json", "train/data/a.jpg", "a.jpg"),
        ("train.json", "train/a.jpg", "./train/a.jpg"),
    ],
)
def test_a_coco_files_photos_are_found(tmp_path, path, photo, named):
    (label,) = labels(module(coco(tmp_path, [WINDOW, WALL], path, photo, named))).values()
    np.testing.assert_array_equal(label, FACADE)


def test_coco_splits_may_share_names_and_rival_files_are_asked_about(tmp_path):
    coco(tmp_path, [WALL]), coco(tmp_path, [WINDOW], "annotations/instances_val.json", "val/a.jpg")
    coco(tmp_path, [], "annotations/person_keypoints_train2017.json")
    assert splits(tmp_path) == {"train": ["train/a"], "val": ["val/a"], "test": []}
    assert [label.max() for label in labels(module(tmp_path)).values()] == [1, 2]
    coco(tmp_path, [WINDOW], "annotations/stuff_train2017.json")
    with pytest.raises(DataError, match=r"in both .*dataset\.annotations=annotations/stuff_\*"):
        module(tmp_path).setup()
    assert labels(module(tmp_path, annotations="*/stuff_*"))["a"].max() == 2


def test_packed_run_lengths_equal_pycocotools():
    rng = np.random.default_rng(0)
    for share in (0, 0.001, 0.1, 0.9, 1):
        mask = np.asfortranarray(rng.random((90, 70)) < share, "u1")
        packed = {"size": [90, 70], "counts": coco_mask.encode(mask)["counts"].decode()}
        np.testing.assert_array_equal(paint((90, 70), [(1, packed)], 0, 255, "a"), mask)


def test_a_coco_file_is_parsed_once_and_again_when_it_changes(tmp_path, monkeypatch):
    settings = {"cache": "disk", "cache_dir": tmp_path / "cache"}
    before = stream(module(root := coco(tmp_path / "d", [WALL]), **settings).val_dataloader())
    with monkeypatch.context() as patch:
        patch.setattr("densefeed.formats.coco.split_by_image", None)
        assert stream(module(root, cache_dir=tmp_path / "cache").val_dataloader()) == before
        coco(root, [WALL, WINDOW])
        with pytest.raises(TypeError, match="not callable"):
            module(root, **settings).setup()
    np.testing.assert_array_equal(labels(module(root, **settings))["a"], FACADE)
    for shapes in (tmp_path / "cache").glob("derived-v1/coco-*/shapes"):
        shapes.write_bytes(b"")
    with pytest.raises(DataError, match="Delete it"):
        labels(module(root, cache_dir=tmp_path / "cache"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"segmentation": [[0, 0, 1e9, 0, 5, 5]]}, "far outside"),
        ({"segmentation": [[0, 0, 9, 0, 5]]}, "alternating x and y"),
        ({"segmentation": {"size": SIZE, "counts": [5, 10**6]}}, "do not add up"),
        ({"segmentation": {"size": SIZE, "counts": "5oo0oo0"}}, "cannot be drawn"),
        ({"segmentation": {"size": SIZE, "counts": "55"}}, "cannot be drawn"),
        ({"segmentation": {"size": [2, 2], "counts": [4]}}, r"run lengths for \[2, 2\]"),
        ({"category_id": 4}, "category_id 4"),
        ({"image_id": None}, r"not a COCO file.*annotations\[0\]\.image_id"),
    ],
)
def test_a_bad_annotation_is_named(tmp_path, change, message):
    with pytest.raises(DataError, match=rf"instances_train2017\.json .*{message}"):
        labels(module(coco(tmp_path, [WALL | change])))


@pytest.mark.parametrize("kind", ["coco", "yolo"])
def test_a_box_without_an_outline_is_asked_about(tmp_path, kind):
    if kind == "coco":
        coco(tmp_path, [{"segmentation": [], "bbox": [2, 2, 20, 20]}, WINDOW])
    else:
        yolo(tmp_path, f"0 {12 / W} {12 / H} {20 / W} {20 / H}\n{yolo_row(1, 6, 6, 4)}")
    with pytest.raises(DataError, match=r"dataset\.box_labels=fill"):
        labels(module(tmp_path))
    for choice, number in (("fill", 1), ("ignore", 255)):
        label = labels(module(tmp_path, box_labels=choice, cache="disk"))["a"]
        np.testing.assert_array_equal(label, painted((number, 2, 2, 20), (2, 6, 6, 4)))


def test_given_classes_are_matched_by_name(tmp_path):
    def label(**settings):
        return labels(module(coco(tmp_path, [WALL, WINDOW]), **settings))["a"]

    reordered = label(classes=["_background_", "door", "window", "wall"])
    np.testing.assert_array_equal(reordered, np.array([0, 3, 2])[FACADE])
    merged = label(classes=["background", {"name": "house", "value": [1, 2]}])
    np.testing.assert_array_equal(merged, FACADE > 0)
    np.testing.assert_array_equal(label(ignore_values=[0]), np.array([255, 0, 1])[FACADE])
    chosen = label(classes=["background", "window"], ignore_values=[1])
    np.testing.assert_array_equal(chosen, np.array([0, 255, 1])[FACADE])
    with pytest.raises(DataError, match="class wall, whose value 1 no class has"):
        label(classes=["background", "window"])
    with pytest.raises(ConfigError, match=r"has walls, .* lacks wall\. .*\{name:walls,value:1\}"):
        label(classes=["background", "walls", "window"])
    with pytest.raises(ConfigError, match="no shape covers"):
        label(classes=["wall", "window"])
    with pytest.raises(
        ConfigError, match=r"dataset\.transparent is set, but does not apply to COCO"
    ):
        label(transparent="ignore")


def test_yolo_with_a_stale_path_a_list_and_photos_without_objects(tmp_path):
    rows = f"{yolo_row(1, 6, 6, 4)}\n{yolo_row(0, 2, 2, 20)}"
    settings = (
        "path: D:\\me\\set\ntrain: train\nval: val.txt\ntest: gone\nnames:\n  1: 007\n  0: no"
    )
    yolo(tmp_path, rows, settings), save(tmp_path / "train/images/b.png", texture())
    save(tmp_path / "val.txt", "data/images/val/c.jpg")
    exif = Image.Exif()
    exif[274] = 6
    save(tmp_path / "labels/val/c.txt", rows), (tmp_path / "images/val").mkdir(parents=True)
    Image.fromarray(np.rot90(texture())).save(tmp_path / "images/val/c.jpg", exif=exif)
    assert splits(tmp_path) == {"train": ["a", "b"], "val": ["c"], "test": []}
    dm = module(tmp_path)
    assert dm.class_names == ["background", "no", "007"]
    np.testing.assert_array_equal([*labels(dm).values()], [FACADE, 0 * FACADE, FACADE])
    save(tmp_path / "train/labels/d.txt", rows)
    with pytest.raises(DataError, match=r"d\.jpg is missing"):
        module(tmp_path).setup()


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("0 10 10 20 10 20 20", "is not a polygon"),
        ("0 .1 .1 .5 .1 .5 .5 0.93", "ends in an unpaired number"),
        ("0 0,1 0,1 0,5 0,1 0,5 0,5", "is not a polygon"),
        ("2 .1 .1 .5 .1 .5 .5", "has a shape of the class 2, which the export does not list"),
    ],
)
def test_a_bad_yolo_row_is_named(tmp_path, row, message):
    with pytest.raises(DataError, match=rf"a\.txt line 2 {message}"):
        labels(module(yolo(tmp_path, f"\n{row}")))


def test_labelme_finds_its_photos_and_classes(tmp_path):
    window = CORNERS | {"label": "window", "points": [[6, 6], [9, 9]]}
    labelme(tmp_path / "json/a.json", [CORNERS, window]), save(tmp_path / "p/a.png", texture())
    labelme(tmp_path / "json/b.json", [window, CORNERS], imagePath="..\\p\\other.png")
    save(tmp_path / "p/other.png", texture()), save(tmp_path / "p/new.png", texture())
    inside = base64.b64encode(save(tmp_path / ".c.png", texture(seed=3)).read_bytes()).decode()
    labelme(tmp_path / "c.json", [], imageData=inside, imagePath="c.png")
    with pytest.warns(DataWarning, match=r"1 image with no LabelMe file, such as p/new\.png"):
        dm = module(tmp_path)
        assert dm.class_names == ["_background_", "wall", "window"]
    found = labels(dm)
    np.testing.assert_array_equal([found["p/a"], found["json/b"]], [FACADE, FACADE > 0])
    np.testing.assert_array_equal(
        first(dm.val_dataloader())["image"][0].permute(1, 2, 0), texture(seed=3)
    )
    assert dm.ids("test") == ["p/new"]
    save(tmp_path / "labels.txt", "__ignore__\n_background_\nwall\nwindows")
    with pytest.raises(DataError, match=r"a\.json has a shape of the class window.*mean windows"):
        labels(module(tmp_path))


@pytest.mark.parametrize("outlines", ["coco", "labelme"])
def test_outlines_of_more_than_255_classes(tmp_path, outlines):
    names = [f"c{number}" for number in range(1, 301)]
    if outlines == "coco":
        path = (
            coco(tmp_path, [WALL | {"category_id": 255}]) / "annotations/instances_train2017.json"
        )
        categories = [{"id": number, "name": name} for number, name in enumerate(names, 1)]
        save(path, json.dumps(json.loads(path.read_text()) | {"categories": categories}))
    else:
        labelme(tmp_path / "a.json", [CORNERS | {"label": "c255"}])
        save(tmp_path / "a.jpg", texture()), save(tmp_path / "labels.txt", "\n".join(names))
    dm = module(tmp_path)
    assert dm.ignore_index == 65535
    np.testing.assert_array_equal(labels(dm)["a"], painted((255, 2, 2, 20)))


@pytest.mark.parametrize(
    ("photo", "mask"),
    [
        ("img_dir/{}/s/a{}.jpg", "ann_dir/{}/s/a{}.png"),
        ("images/{}/s/a{}.jpg", "annotations/{}/s/a{}_mask.png"),
        ("{}/s/a{}.png", "{}/s/a{}_gt.png"),
        ("{}/s/a{}.jpg", "{}/s/a{}.png"),
    ],
)
def test_masks_that_name_no_classes_give_their_values(tmp_path, photo, mask):
    for number, split in enumerate(("training", "val")):
        save(tmp_path / photo.format(split, number), texture())
        save(tmp_path / mask.format(split, number), blocks([0, 1 + 2 * number, 255]))
    with pytest.warns(DataWarning, match="masks hold: 0, 1, 2, 3. 255 is unlabelled"):
        assert splits(tmp_path) == {"train": ["s/a0"], "val": ["s/a1"], "test": []}
    np.testing.assert_array_equal(labels(module(tmp_path))["s/a1"], blocks([0, 3, 255]))
    named = module(tmp_path, classes=list("abc"), first_value=1, ignore_values=[0, 255])
    np.testing.assert_array_equal(labels(named)["s/a1"], blocks([255, 2, 255]))


@pytest.mark.parametrize(
    ("stored", "names"),
    [([0, 255], ["0", "255"]), ([[0, 0, 0], [0, 128, 255]], ["#000000", "#0080ff"])],
)
def test_white_and_colours_become_classes(tmp_path, stored, names):
    save(tmp_path / "images/a.png", texture())
    save(tmp_path / "masks/a.png", np.array(stored, "u1")[blocks([0, 1])])
    dm = module(tmp_path)
    assert dm.class_names == names
    np.testing.assert_array_equal(labels(dm)["a"], blocks([0, 1]))


def test_the_top_of_sixteen_bits_is_unlabelled_among_few_classes(tmp_path):
    save(tmp_path / "images/a.png", texture())
    save(tmp_path / "masks/a.png", blocks([0, 1, 65535], dtype="u2"))
    with pytest.warns(DataWarning, match="masks hold: 0, 1. 65535 is unlabelled"):
        np.testing.assert_array_equal(labels(module(tmp_path))["a"], blocks([0, 1, 255]))


def test_a_root_inside_an_export_points_to_the_folder_above(tmp_path):
    with pytest.raises(ConfigError, match=r"has no labels .* the folder above"):
        labels(module(yolo(tmp_path, "") / "train"))


def test_a_coco_split_that_lost_its_file_is_warned_of(tmp_path, recwarn):
    for split in ("train", "valid"):
        coco(tmp_path, [WALL], f"{split}/_annotations.coco.json", f"{split}/a.jpg")
    save(tmp_path / "test/b.jpg", texture())
    assert len(module(tmp_path).ids("val")) == 2
    assert not [each for each in recwarn if "no COCO file" in str(each.message)]
    (tmp_path / "valid/_annotations.coco.json").unlink()
    with pytest.warns(DataWarning, match="valid holds images, but there is no COCO file"):
        assert module(tmp_path).ids("val") == ["a"]


def test_cvat_with_a_default_list_and_the_background_last(tmp_path):
    save(tmp_path / "labelmap.txt", "# label\nsign: stop:255,0,0::\nbackground:0,0,0::\n")
    save(tmp_path / "ImageSets/Segmentation/default.txt", "my a\n")
    save(tmp_path / "JPEGImages/my a.jpg", texture())
    save(
        tmp_path / "SegmentationClass/my a.png", np.uint8([[255, 0, 0], [0, 0, 0]])[blocks([0, 1])]
    )
    dm = module(tmp_path)
    assert dm.class_names == ["sign: stop", "background"]
    np.testing.assert_array_equal(labels(dm)["my a"], blocks([0, 1]))
    ordered = module(tmp_path, classes=["background", "sign: stop"])
    np.testing.assert_array_equal(labels(ordered)["my a"], blocks([1, 0]))


def test_two_readings_are_asked_about(tmp_path):
    save(tmp_path / "train/masks/a.png", TRUE), yolo(tmp_path, yolo_row(0, 2, 2, 20))
    with pytest.raises(ConfigError, match=r"2 ways.*\n.*layout=yolo: YOLO.*\n.*layout=folders"):
        module(tmp_path).setup()
    np.testing.assert_array_equal(labels(module(tmp_path, layout="yolo"))["a"], FACADE > 0)
    for settings in ({"layout": "folders"}, {"classes": list("abc")}):
        np.testing.assert_array_equal(labels(module(tmp_path, **settings))["a"], TRUE)
    with pytest.raises(ConfigError, match="does not hold CVAT's masks"):
        module(tmp_path, layout="cvat").setup()


def test_masks_of_two_kinds_are_asked_about(tmp_path):
    for name in ("a.jpg", "a_mask.png", "a_gt.png"):
        save(tmp_path / name, texture() if name == "a.jpg" else TRUE)
    with pytest.raises(DataError, match=r"several kinds.*dataset\.mask_suffix=_"):
        module(tmp_path).setup()
    np.testing.assert_array_equal(labels(module(tmp_path, mask_suffix="_gt"))["a"], TRUE)


def test_with_classes_labelled_photos_can_still_be_predicted_on(tmp_path):
    labelme(tmp_path / "a.json", [CORNERS]), save(tmp_path / "a.jpg", texture())
    assert module(tmp_path, classes=["x", "y"], mode="test").ids("test") == ["a"]


def test_an_archive_and_processes_give_the_same_batches(tmp_path):
    for kind in ("coco", "yolo"):
        root = tmp_path / kind
        coco(root, [WALL, WINDOW]) if kind == "coco" else yolo(root, yolo_row(0, 2, 2, 20))
        archive = shutil.make_archive(root, "zip", tmp_path, kind)
        other = module(archive, num_workers=1, worker_type="process")
        assert stream(other.val_dataloader()) == stream(module(root).val_dataloader())
        other.teardown()


def test_exports_mix_and_weigh_their_classes(tmp_path):
    rows = f"{yolo_row(1, 6, 6, 4)}\n{yolo_row(0, 2, 2, 20)}"
    roots = {"c": coco(tmp_path / "c", [WALL, WINDOW]), "y": yolo(tmp_path / "y", rows)}
    parts = {name: Part(SegmentationFolderDataModule(root=root)) for name, root in roots.items()}
    dm = MixDataModule(parts=parts, mode="train_noval", batch_size=2, num_workers=0)
    np.testing.assert_array_equal(first(dm.train_dataloader())["label"], [FACADE, FACADE])
    weights = module(roots["c"], mode="train_noval", class_weighting="enet").class_weights
    assert weights.argsort().tolist() == [0, 1, 2]


@pytest.mark.parametrize("encoding", ["utf-16", None])
def test_a_split_that_cannot_be_read_is_not_passed_over(tmp_path, encoding):
    path = coco(coco(tmp_path, [WALL]), [WALL], "val.coco.json", "val/a.jpg") / "val.coco.json"
    path.write_bytes(path.read_text().encode(encoding) if encoding else b"")
    with pytest.raises(DataError, match=r"val\.coco\.json is not a COCO file in UTF-8"):
        module(tmp_path).setup()


def test_predictions_are_scored_against_outlines(tmp_path, cli):
    save(tmp_path / "out/a.png", painted((1, 2, 2, 20)))
    words = (
        f"dataset.root={coco(tmp_path / 'd', [WALL, WINDOW])}",
        f"prediction_dir={tmp_path}/out",
    )
    outcome = cli("dataset=segmentation_folder", *words, "mode=val_notrain", "command=score")
    assert outcome.error is None
    assert outcome.summary["metrics"]["miou"] == pytest.approx((1 + 384 / 400) / 3)


def test_jpeg_masks_are_read_only_on_request(tmp_path):
    def label(stored, classes, **settings):
        save(tmp_path / "images/a.png", texture())
        Image.fromarray(np.array(stored, "u1")[truth]).save(buffer := io.BytesIO(), "JPEG")
        save(tmp_path / "masks/a.jpg", buffer.getvalue())
        return labels(module(tmp_path, classes=classes, **settings))["a"]

    truth, white = painted((1, 3, 5, 18)), ["soil", {"name": "crop", "value": 255}]
    with pytest.raises(DataError, match=r"a\.jpg is a JPEG, whose compression.*jpeg_masks=true"):
        label([0, 255], white)
    with pytest.raises(DataError, match=r"white may be crop or unlabelled"):
        label([0, 255], ["soil", "crop"], jpeg_masks=True)
    np.testing.assert_array_equal(label([0, 255], white, jpeg_masks=True), truth)
    colors = [{"name": "soil", "color": "black"}, {"name": "crop", "color": "yellow"}]
    np.testing.assert_array_equal(label([[0, 0, 0], [255, 255, 0]], colors, jpeg_masks=True), truth)
