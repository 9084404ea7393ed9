"""COCO-Stuff, LoveDA, and the driving sets that share Cityscapes' classes."""

import numpy as np
import pytest
from PIL import Image

import densefeed
from densefeed import DataError
from densefeed.samples import SegmentationSample
from densefeed.transforms import View
from tests.support import trees
from tests.support.batches import first
from tests.support.trees import blocks, save, texture

# The words, and the pixels of each class in the real sample's last mask.
REAL = {
    "coco_stuff": {
        "tv": 8509,
        "laptop": 10031,
        "mouse": 664,
        "keyboard": 4083,
        "desk-stuff": 15314,
        "light": 512,
        "paper": 558,
        "plastic": 12466,
        "wall-concrete": 15875,
        "window-blind": 8366,
        None: 422,
    },
    "bdd100k": {
        "road": 292425,
        "sidewalk": 1550,
        "building": 50392,
        "fence": 40216,
        "pole": 91390,
        "traffic sign": 1414,
        "vegetation": 10248,
        "terrain": 36507,
        "sky": 159178,
        "car": 12098,
        None: 226182,
    },
    "loveda": {
        "background": 226400,
        "building": 3503,
        "road": 2485,
        "water": 244616,
        "forest": 43126,
        "agriculture": 528446,
        None: 0,
    },
    "mapillary": {"Road": 2554957, "Truck": 2225544, "Traffic Sign (Front)": 283877, None: 151557},
    "mapillary labels=v2.0": {"Road": 2554981, "Truck": 2225544, "Static": 26549, None: 0},
    "mapillary labels=cityscapes": {"road": 2554957 + 58375, "pole": 23754 + 2796, "car": 15133},
}


def load(words, root, *more):
    name, *options = words.split()
    options = (f"dataset.{option}" for option in (*options, f"root={root}"))
    return densefeed.load(f"dataset={name}", *options, "batch_size=1", "num_workers=0", *more)


@pytest.mark.parametrize("words", REAL)
def test_real_masks_are_found_among_the_others_and_have_their_classes(real_data, words):
    dm = load(words, real_data / "segmentation", "mode=val_notrain")
    *_, batch = dm.val_dataloader()
    counts = np.bincount(batch["label"].flatten(), minlength=256).tolist()
    found = dict(zip(dm.class_names, counts, strict=False)) | {None: counts[255]}
    assert {name: found[name] for name in REAL[words]} == REAL[words]


def test_the_classes_are_those_of_the_real_lists_and_palettes(real_data):
    root = real_data / "segmentation"
    dm = load("coco_stuff", root)
    lines = (root / "COCOStuff/labels.txt").read_text().splitlines()
    stored = dm.reader.mask_classes().stored_values()
    assert dm.num_classes == 171 and dm.class_names.index("clouds") == 94
    assert dm.class_names == [lines[value + 1].partition(": ")[2] for value in stored]
    for version in ("v1.2", "v2.0"):
        dm, top = load(f"mapillary labels={version}", root), root / "MapillaryVistas"
        assert dm.class_names == (top / f"classes_{version}.txt").read_text().splitlines()[:-1]
        with Image.open(next(top.glob(f"training/{version}/labels/*.png"))) as mask:
            assert dm.palette.ravel().tolist() == mask.getpalette()[: dm.palette.size]


# The words, the paths of a photo and its mask, and the folders of the splits.
LAYOUTS = [
    ("coco_stuff", "images/{s}/{n}.jpg annotations/{s}/{n}.png", "train2017 val2017 test2017"),
    ("coco_stuff", "{s}/{n}.jpg {s}/{n}.png", "train2017 val2017 test2017"),
    ("bdd100k", "images/10k/{s}/{n}.jpg labels/sem_seg/masks/{s}/{n}.png", "train val test"),
    ("bdd100k", "seg/images/{s}/{n}.jpg seg/labels/{s}/{n}_train_id.png", "train val test"),
    ("loveda", "{s}/Rural/images_png/{n}.png {s}/Rural/masks_png/{n}.png", "Train Val Test"),
    (
        "loveda domain=urban",
        "{s}/Urban/images_png/{n}.png {s}/Urban/masks_png/{n}.png",
        "Train Val Test",
    ),
    ("mapillary", "{s}/images/{n}.jpg {s}/labels/{n}.png", "training validation testing"),
    ("mapillary", "{s}/images/{n}.jpg {s}/v1.2/labels/{n}.png", "training validation testing"),
]


@pytest.mark.parametrize(("words", "paths", "folders"), LAYOUTS)
def test_each_layout_gives_its_splits_and_reports_a_missing_file(tmp_path, words, paths, folders):
    for number, folder in enumerate(folders.split()):
        photo, mask = (tmp_path / path for path in paths.format(s=folder, n=number).split())
        save(photo, texture(seed=number))
        if number < 2:
            save(mask, blocks([1, 2]))
            last = mask
    dm = load(words, tmp_path)
    assert [dm.ids(split) for split in ("train", "val", "test")] == [["0"], ["1"], ["2"]]
    expected = [0, 1] if "loveda" in words else [1, 2]
    assert first(dm.val_dataloader())["label"].unique().tolist() == expected
    last.rename(last.with_name(last.name.replace("1", "7")))
    with pytest.raises(DataError, match=f"{last.name} is missing"):
        load(words, tmp_path).setup()


def test_loveda_leaves_the_other_domain_out(tmp_path):
    for number, domain in enumerate(("Rural", "Urban")):
        save(tmp_path / f"Val/{domain}/images_png/{number}.png", texture())
        save(tmp_path / f"Val/{domain}/masks_png/{number}.png", blocks([0, 7]))
    dm = load("loveda domain=rural", tmp_path, "mode=val")
    assert dm.ids("val") == ["0"]
    assert first(dm.val_dataloader())["label"].unique().tolist() == [6, 255]


def test_a_slip_in_the_root_or_the_domain_is_named(tmp_path):
    save(tmp_path / "Val/Rural/images_png/0.png", texture())
    save(tmp_path / "Val/Rural/masks_png/0.png", blocks([1]))
    with pytest.raises(DataError, match=r"has no Train/Urban or Val/Urban.*dataset\.domain"):
        load("loveda domain=urban", tmp_path, "mode=val").val_dataloader()
    with pytest.raises(DataError) as caught:
        load("loveda", tmp_path / "Val").setup()
    assert f"The folder above it, {tmp_path}, would do." in str(caught.value)


def test_coco_stuff_is_told_from_cocos_photos_beside_it(tmp_path):
    for name in ("coco", "stuff"):
        save(tmp_path / name / "val2017/1.jpg", texture())
    save(tmp_path / "stuff/annotations/val2017/1.png", blocks([1, 2]))
    dm = load("coco_stuff", tmp_path, "mode=val")
    assert first(dm.val_dataloader())["label"].unique().tolist() == [1, 2]


def test_gta5_has_cityscapes_classes_and_leaves_out_its_flawed_samples(tmp_path):
    trees.cityscapes(tmp_path / "cityscapes")
    root = trees.gta5(tmp_path / "game", numbers=(1, 15188, 20800, 20801, 20860, 20861))
    save(root / "labels/00001_labelTrainIds.png", blocks([0]))
    dm = load("gta5", tmp_path, "val_dataset=cityscapes", "mode=train_noval")
    assert dm.ids("train") == ["00001", "20800", "20861"]
    assert first(dm.train_dataloader())["label"].equal(first(dm.val_dataloader())["label"])
    others = ("cityscapes", "bdd100k", "mapillary labels=cityscapes")
    for other in (load(words, tmp_path) for words in others):
        assert other.class_names == dm.class_names and (other.palette == dm.palette).all()


def test_mask2former_takes_sixteen_short_sides_and_bounds_the_long_one():
    scale, rng = densefeed.load("experiment=mask2former_ade20k").scale, np.random.default_rng(0)
    tall, wide = (View(SegmentationSample((texture(size),), None)) for size in ((40, 30), (10, 50)))
    drawn = {scale.draw(tall, rng)["size"] for _ in range(200)}
    assert sorted(width for _, width in drawn) == [512 * tenths // 10 for tenths in range(5, 21)]
    assert all(abs(height - width * 4 / 3) <= 0.5 for height, width in drawn)
    assert (scale.settle(tall)["size"], scale.settle(wide)["size"]) == ((683, 512), (410, 2048))
