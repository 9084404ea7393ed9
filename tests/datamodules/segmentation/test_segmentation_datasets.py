"""Each dataset's layout, split and classes."""

import shutil

import numpy as np
import pytest
import scipy.io
from PIL import Image

import densefeed
from densefeed import ConfigError, DataError
from densefeed.datamodules import SegmentationFolderDataModule
from densefeed.errors import DataWarning
from tests.support import trees
from tests.support.batches import first
from tests.support.trees import blocks, paletted, save, texture

SCENES = "spatial_envelope_256x256_static_8outdoorcategories"


def load(name, root, *words):
    return densefeed.load(f"dataset={name}", f"dataset.root={root}", "batch_size=1", *words)


def splits(dm):
    return dm.ids("train"), dm.ids("val")


def labels(dm):
    return {batch["id"][0]: batch["label"][0].numpy() for batch in dm.val_dataloader()}


def stripes(dm, name=None):
    """The classes of a `blocks` mask from left to right, by name."""
    row = labels(dm)[name or dm.ids("val")[0]][0].tolist()
    values = [value for x, value in enumerate(row) if not x or value != row[x - 1]]
    return [None if value == 255 else dm.class_names[value] for value in values]


def test_voc_goes_by_its_lists(tmp_path):
    root = trees.voc(tmp_path / "VOCdevkit/VOC2012")
    trees.voc(tmp_path / "VOCdevkit/VOC2007", train="x", val="y")
    save(root / "JPEGImages/detection_only.jpg", texture())
    dm = load("voc2012", tmp_path)
    assert (*splits(dm), dm.ids("test")) == (["a", "b"], ["c"], ["t"])
    assert stripes(dm) == ["background", "aeroplane", "person", None]
    assert dm.palette[[1, 15, 20]].tolist() == [[128, 0, 0], [192, 128, 128], [0, 64, 128]]
    test = first(dm.test_dataloader())
    assert test["is_test"].all() and (test["label"] == 255).all()
    assert load("voc2012", tmp_path, "mode=train_noval").ids("train") == ["a", "b", "c"]


def test_lists_may_have_a_byte_order_mark_windows_line_ends_and_two_columns(tmp_path):
    lines = "\ufeff/JPEGImages/a.jpg /SegmentationClass/a.png\r\n\r\nb \r\n"
    save(trees.voc(tmp_path) / "ImageSets/Segmentation/train.txt", lines)
    assert load("voc2012", tmp_path).ids("train") == ["a", "b"]


def test_a_missing_mask_is_named(tmp_path):
    (trees.voc(tmp_path) / "SegmentationClass/b.png").unlink()
    with pytest.raises(DataError, match=r"SegmentationClass.b\.png is missing"):
        load("voc2012", tmp_path).setup()


def test_sbd(tmp_path):
    trees.sbd(tmp_path / "benchmark_RELEASE/dataset")
    dm = load("sbd", tmp_path)
    assert splits(dm) == (["b", "c", "d"], ["e"])
    assert stripes(dm) == ["background", "car"]


def test_voc_aug_trains_on_no_voc_val_image_and_prefers_vocs_masks(tmp_path):
    voc = trees.voc(tmp_path / "VOCdevkit/VOC2012")
    sbd = trees.sbd(tmp_path / "benchmark_RELEASE/dataset")
    for dm in (load("voc_aug", tmp_path), load("voc_aug", voc, f"dataset.sbd_root={sbd}")):
        assert splits(dm) == (["a", "b", "d", "e"], ["c"])
    dm = load("voc_aug", tmp_path, "mode=val_notrain")
    assert stripes(dm, "b") == ["background", "aeroplane", "person", None]
    assert stripes(dm, "d") == ["background", "car"]
    with pytest.raises(DataError, match=r"dataset\.sbd_root"):
        load("voc_aug", voc).setup()


def test_voc_aug_reads_the_converted_copy_and_still_does_not_leak(tmp_path):
    save(trees.voc(tmp_path) / "ImageSets/Segmentation/trainaug.txt", "a\nc\nz\n")
    save(tmp_path / "JPEGImages/z.jpg", texture())
    save(tmp_path / "SegmentationClassAug/z.png", blocks([8, 255]))
    assert splits(load("voc_aug", tmp_path)) == (["a", "b", "z"], ["c"])
    assert stripes(load("voc_aug", tmp_path, "mode=val_notrain"), "z") == ["cat", None]


@pytest.mark.parametrize("folder", ["voc/ImageSets/Segmentation", "sbd"])
@pytest.mark.parametrize("name", ["train.txt", "val.txt"])
def test_voc_aug_needs_all_four_lists(tmp_path, folder, name):
    trees.voc(tmp_path / "voc"), trees.sbd(tmp_path / "sbd")
    (tmp_path / folder / name).unlink()
    with pytest.raises(DataError, match=f"{name} is missing or empty"):
        load("voc_aug", tmp_path).setup()


@pytest.mark.parametrize("annotations", ["", "VOCdevkit", "VOCdevkit/VOC2010"])
@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ((), [0, 255, 49, 58]),
        (("dataset.classes=60",), [1, 0, 50, 59]),
        (("dataset.order=voc_first",), [0, 255, 10, 58]),
        (("dataset.classes=60", "dataset.order=voc_first"), [1, 0, 11, 59]),
    ],
)
def test_pascal_context_in_both_sizes_and_orders(tmp_path, annotations, words, expected):
    for name, split in (("a", "train"), ("b", "val")):
        save(tmp_path / f"VOCdevkit/VOC2010/ImageSets/Main/{split}.txt", name)
        save(tmp_path / f"VOCdevkit/VOC2010/JPEGImages/{name}.jpg", texture())
        mask = blocks([2, 431, 397, 458], dtype="u2")
        save(tmp_path / annotations / f"trainval/{name}.mat", {"LabelMap": mask})
    dm = load("pascal_context", tmp_path, *words)
    assert splits(dm) == (["a"], ["b"])
    np.testing.assert_array_equal(labels(dm)["b"], blocks(expected))
    assert [stripes(dm)[n] for n in (0, 2, 3)] == ["aeroplane", "table", "wood"]
    assert len(set(dm.class_names)) == len(dm.palette) == expected[-1] + 1


def test_pascal_contexts_second_order_begins_with_vocs_classes(tmp_path):
    names = load(
        "pascal_context", tmp_path, "dataset.order=voc_first", "dataset.classes=60"
    ).class_names
    assert names[:21] == [n.replace("dining", "") for n in load("voc2012", tmp_path).class_names]


def test_sift_flow(tmp_path):
    for name in ("coast_a", "coast_b", "highway_bost181"):
        save(tmp_path / f"Images/{SCENES}/{name}.jpg", texture())
    for name in ("coast_a", "coast_b"):
        save(
            tmp_path / f"SemanticLabels/{SCENES}/{name}.mat", {"S": blocks([0, 1, 33], dtype="u2")}
        )
        save(tmp_path / f"GeoLabels/{SCENES}/{name}.mat", {"S": blocks([-1, 1, 3], dtype="i2")})
    save(tmp_path / "TestSet1.txt", f"{SCENES}\\coast_b.jpg\r\n")
    assert splits(load("sift_flow", tmp_path)) == (["coast_a"], ["coast_b"])
    assert stripes(load("sift_flow", tmp_path)) == [None, "awning", "window"]
    assert stripes(load("sift_flow", tmp_path, "dataset.labels=geometric")) == [
        None,
        "sky",
        "vertical",
    ]


@pytest.mark.parametrize("apart", [False, True])
def test_cityscapes(tmp_path, apart):
    trees.cityscapes(tmp_path)
    for name in ("leftImg8bit", "gtFine") if apart else ():
        shutil.move(tmp_path / name, tmp_path / f"{name}_trainvaltest" / name)
    dm = load("cityscapes", tmp_path)
    assert (*splits(dm), dm.ids("test")) == tuple([f"ulm_00000{n}_000019"] for n in range(3))
    assert stripes(dm) == ["road", "car", "bicycle", None]
    assert (dm.num_classes, dm.palette[13].tolist()) == (19, [0, 0, 142])


def test_ade20k_drops_the_zero_label_once(tmp_path):
    dm = load("ade20k", trees.ade20k(tmp_path))
    assert (*splits(dm), dm.ids("test")) == tuple(
        [f"ADE_{s}_00000001"] for s in ("train", "val", "test")
    )
    assert stripes(dm) == [None, "wall", "building", "flag"]
    assert dm.palette.shape == (150, 3)


def test_an_official_dataset_refuses_a_converted_mask(tmp_path):
    save(trees.voc(tmp_path) / "SegmentationClass/c.png", blocks([0, 38, 147, 220]))
    with pytest.raises(DataError, match=r"c\.png holds the values 0, 38, 147, 220.*as downloaded"):
        labels(load("voc2012", tmp_path))


# Real samples


def test_real_voc_and_sbd_equal_pillow_and_scipy(real_data):
    top = real_data / "segmentation"
    voc, sbd = top / "VOC2012/VOCdevkit/VOC2012", top / "SBD/benchmark_RELEASE/dataset"
    assert [len(ids) for ids in splits(load("voc_aug", top))] == [5, 12]
    dm = load("voc_aug", top, "mode=val_notrain")
    for name, label in labels(dm).items():
        if (sbd / f"cls/{name}.mat").exists():
            stored = scipy.io.loadmat(sbd / f"cls/{name}.mat", simplify_cells=True)["GTcls"]
            np.testing.assert_array_equal(label, stored["Segmentation"])
        else:
            stored = Image.open(voc / f"SegmentationClass/{name}.png")
            np.testing.assert_array_equal(label, stored)
            assert dm.palette.ravel().tolist() == stored.getpalette()[:63]


@pytest.mark.parametrize("order", ["ascending", "voc_first"])
def test_real_pascal_context_names_agree_with_its_label_list(real_data, order):
    root = real_data / "segmentation/PascalContext"
    official = dict(line.split(": ") for line in (root / "labels.txt").read_text().splitlines())
    dm = load("pascal_context", root, "mode=val_notrain", f"dataset.order={order}")
    assert [
        official[str(raw)] for raw in dm.reader.mask_classes().stored_values()
    ] == dm.class_names
    for name, label in labels(dm).items():
        raw = scipy.io.loadmat(root / f"trainval/{name}.mat")["LabelMap"]
        for value in np.unique(raw):
            word = official[str(value)]
            assert (
                label[raw == value] == (255 if value == 431 else dm.class_names.index(word))
            ).all()


@pytest.mark.parametrize(("kind", "folder"), [("semantic", "Semantic"), ("geometric", "Geo")])
def test_real_sift_flow_agrees_with_the_names_in_its_files(real_data, kind, folder):
    root = real_data / "segmentation/SIFTFlow"
    assert [len(ids) for ids in splits(load("sift_flow", root))] == [4, 2]
    dm = load("sift_flow", root, "mode=val_notrain", f"dataset.labels={kind}")
    for name, label in labels(dm).items():
        stored = scipy.io.loadmat(root / f"{folder}Labels/{SCENES}/{name}.mat", simplify_cells=True)
        assert [n[:4] for n in stored["names"]] == [n[:4] for n in dm.class_names]
        np.testing.assert_array_equal(label, np.where(stored["S"] > 0, stored["S"] - 1, 255))


def test_real_ade20k_agrees_with_its_class_list(real_data):
    root = real_data / "segmentation/ADE20K/ADEChallengeData2016"
    dm = load("ade20k", root, "mode=val")
    lines = (root / "objectInfo150.txt").read_text().splitlines()[1:]
    for name, line in zip(dm.class_names, lines, strict=True):
        assert line.split("\t")[-1].startswith(name)
    for name, label in labels(dm).items():
        stored = np.asarray(Image.open(root / f"annotations/validation/{name}.png"))
        np.testing.assert_array_equal(label, stored - np.uint8(1))


@pytest.mark.parametrize(
    ("name", "folder", "commonest"),
    [
        ("voc2012", "VOC2012", "background"),
        ("sbd", "SBD", "background"),
        ("pascal_context", "PascalContext", "grass"),
        ("sift_flow", "SIFTFlow", "sky"),
        ("ade20k", "ADE20K", "sky"),
    ],
)
def test_inspect_on_real_samples(real_data, cli, name, folder, commonest):
    root = real_data / "segmentation" / folder
    run = cli(f"dataset={name}", f"dataset.root={root}", "mode=val_notrain", "command.samples=1")
    shares = run.summary["class_shares"]["shares"]
    assert max(shares, key=shares.get) == commonest
    assert sum(shares.values()) == pytest.approx(1)
    assert np.asarray(Image.open(run.folder / "preview.png")).std() > 20


# A user's own folder


def own(root, *files, **settings):
    for path in files:
        photo = texture(seed=list(path.encode()))  # identical photos would be one scene
        save(root / path, paletted(blocks([0, 1])) if "masks/" in path else photo)
    return SegmentationFolderDataModule(root=root, classes=["soil", "crop"], **settings)


def pairs(*names, form="{kind}/{name}"):
    return [
        form.format(kind=kind, name=name) + ending
        for name in names
        for kind, ending in (("images", ".jpg"), ("masks", ".png"))
    ]


def test_a_plain_folder_gets_a_seeded_split(tmp_path):
    names = [f"field {n}/é.{n}" for n in range(10)]
    own(tmp_path, *pairs(*names))
    save(tmp_path / "images/._clutter.jpg", b""), save(tmp_path / "masks/Thumbs.db", b"")
    with pytest.warns(DataWarning, match="no official split"):
        train, val = splits(own(tmp_path, val_split=0.3))
    assert (len(val), sorted(train + val)) == (3, names)
    assert own(tmp_path, val_split=0.3, seed=5).ids("val") == val
    assert own(tmp_path, val_split=0.3, split_seed=5).ids("val") != val


@pytest.mark.parametrize("form", ["{split}/{{kind}}/{{name}}", "{{kind}}/{split}/{{name}}"])
@pytest.mark.parametrize(("train", "val"), [("train", "val"), ("training", "validation")])
def test_split_folders(tmp_path, form, train, val):
    files = [pairs("a", form=form.format(split=split)) for split in (train, val, "test")]
    dm = own(tmp_path, *files[0], *files[1], files[2][0])
    assert (*splits(dm), dm.ids("test")) == (["train/a"], ["val/a"], ["test/a"])
    assert stripes(dm) == ["soil", "crop"]


@pytest.mark.parametrize("test", ["test/images/t.jpg", "images/test/t.jpg"])
def test_a_test_folder_beside_unsplit_data(tmp_path, test):
    dm = own(tmp_path, *pairs("a", "b"), test, mode="train_noval")
    assert (dm.ids("train"), dm.ids("test")) == (["a", "b"], ["test/t"])


def test_images_outside_the_split_folders_are_not_skipped_in_silence(tmp_path):
    with pytest.warns(DataWarning, match="1 images .* no split's folder.*extra/c.jpg"):
        own(tmp_path, *pairs("train/a", "val/b", "extra/c")).setup()
    with pytest.raises(DataError, match="both images/val and images/valid"):
        own(tmp_path, *pairs("valid/d")).setup()


@pytest.mark.parametrize(
    "line", ["a b", "a b.jpg", "images/a b.jpg", ".\\images\\a b.jpg", "/old/place/images/a b.jpg"]
)
@pytest.mark.parametrize("other", ["c.1", "images/c.1.jpg masks/c.1.png", "c.1.jpg,c.1.png"])
def test_split_lists(tmp_path, line, other):
    save(tmp_path / "val.txt", f"{line}\r\n{other}\r\n"), save(tmp_path / "test.txt", "t")
    dm = own(tmp_path, *pairs("a b", "a", "c.1", "c"), "images/t.jpg")
    assert (*splits(dm), dm.ids("test")) == (["a", "c"], ["a b", "c.1"], ["t"])


def test_faults_in_split_lists(tmp_path):
    save(tmp_path / "train.txt", "a"), save(tmp_path / "val.txt", "b")
    with pytest.warns(DataWarning, match="in no list, and unused, such as c"):
        own(tmp_path, *pairs("a", "b", "c")).setup()
    save(tmp_path / "val.txt", "b\na")
    with pytest.raises(DataError, match=r"Sample a: .* in the lists for train and for val"):
        own(tmp_path).setup()
    save(tmp_path / "val.txt", "gone.jpg")
    with pytest.raises(DataError, match=r"images.gone\.jpg is missing"):
        own(tmp_path).setup()


def test_a_mask_suffix_is_asked_for_and_picks_among_several_masks(tmp_path):
    files = ("images/a.JPG", "masks/a_label.png", "masks/a_instances.png")
    with pytest.raises(DataError, match=r"a_instances\.png and a\.jpg.*dataset\.mask_suffix"):
        own(tmp_path, *files).setup()
    assert list(labels(own(tmp_path, mask_suffix="_label", mode="val_notrain"))) == ["a"]


@pytest.mark.parametrize("lost", ["images/b.jpg", "masks/b.png"])
def test_half_a_pair_is_an_error(tmp_path, lost):
    dm = own(tmp_path, *set(pairs("a", "b", "c")) - {lost})
    with pytest.raises(DataError, match=f"{lost} is missing"):
        dm.setup()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("dataset.classes=[road]",), "any background included"),
        (("dataset.classes=[a,a]",), "names a twice"),
        (("dataset.classes=[a,{name:b,value:0}]",), "gives 0 two meanings"),
        (("dataset.classes=[a,b]", "dataset.ignore_values=[0]"), "first_value=1"),
        (("dataset.classes=[a,{name:b,colour:red}]",), "a name, a value and a color"),
        (("dataset.classes=[a,{name:b,color:[0,0,300]}]",), "gives b the color"),
        (("dataset.classes=[a,{name:b,value:1.5}]",), "not a whole number"),
        (("dataset.classes=[a,b]", "dataset.transparent=c"), "Choose from: ignore, a, b"),
        (("dataset.classes=[a,b]", "class_weighting=[1,2,3]"), "3 weights, but there are 2"),
    ],
)
def test_wrong_classes_are_refused_at_once(tmp_path, words, message):
    with pytest.raises(ConfigError, match=message):
        load("segmentation_folder", tmp_path, *words)
