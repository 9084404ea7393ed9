"""A test set carries its labels if it has any, and nothing that trains or selects reads them."""

from pathlib import Path

import numpy as np
import pytest

import densefeed
from densefeed.errors import ConfigError, DataError, DataWarning
from densefeed.storage.folder import Folder
from tests.support import checking, nuscenes_tree, scans, trees
from tests.support.export_trees import RECTANGLE, coco, files, labelme, module, pixels
from tests.support.trees import save

CLASSES = {"classes": ["background", "rust"]}
SPLITS = ("train", "val", "test")


def load(dataset, root, *words):
    return densefeed.load(f"dataset={dataset}", f"dataset.root={root}", "num_workers=0", *words)


def plain(root, images="{}/images", masks="{}/masks"):
    for split in SPLITS:
        files(root, f"{images.format(split)}/{split}1.jpg", f"{masks.format(split)}/{split}1.png")
    return root


def lists(root):
    for split in SPLITS:
        save(root / f"{split}.txt", f"{split}1\n")
    return plain(root, "images", "masks")


def manifest(root):
    rows = [f"a/{split}1.jpg,b/{split}1.png,{split}\n" for split in SPLITS]
    save(root / "table.csv", "".join(["image,mask,split\n", *rows]))
    return plain(root, "a", "b")


def yolo(root):
    save(root / "data.yaml", "names: [rust]\n" + "".join(f"{s}: {s}/images\n" for s in SPLITS))
    return files(root, *(f"{s}/{n}" for s in SPLITS for n in ("images/a.jpg", "labels/a.txt")))


def coco_files(root):
    for split in SPLITS:
        coco(root, {}, path=f"{split}/_annotations.coco.json", photo=f"{split}/a.jpg")
    return root


def labelme_files(root):
    for split in SPLITS:
        labelme(root / f"{split}/{split}1.json", "rust")
    return root


def drives(root, count=20):
    """Drives of three frames, each in a subfolder."""
    for drive in range(count):
        for frame in range(3):
            name = f"drive{drive}/{frame}"
            files(root, f"images/{name}.jpg", f"masks/{name}.png")
    return root


def scenes_of(ids):
    return {name.split("/")[0] for name in ids}


@pytest.fixture
def reads(monkeypatch):
    """The paths of the files that have been read."""
    paths, read = [], Folder.read

    def counting(self, path, *arguments):
        paths.append(Path(self.name(path)))
        return read(self, path, *arguments)

    monkeypatch.setattr(Folder, "read", counting)
    return paths


@pytest.mark.parametrize("mode", ["train_with_val", "test"])
@pytest.mark.parametrize(
    ("write", "settings"),
    [
        (plain, CLASSES),
        (lists, {}),
        (manifest, {"manifest": "table.csv"}),
        (lambda root: plain(root, "img_dir/{}", "ann_dir/{}"), CLASSES),
        (lambda root: plain(root, "{}/photos", "{}/gt"), {}),
        (yolo, CLASSES),
        (coco_files, {}),
        (labelme_files, {}),
    ],
)
def test_each_layout_of_masks_gives_its_test_labels(tmp_path, write, settings, mode):
    dm = module(write(tmp_path), mode=mode, **settings)
    dm.catalog.require_scorable("test")
    (batch,) = dm.test_dataloader()
    assert batch["is_test"].all()
    assert np.array_equal(batch["label"][0], RECTANGLE)


def test_a_folder_of_flow_gives_its_test_labels(tmp_path):
    trees.flow_folder(tmp_path / "test")
    dm = load("flow_folder", tmp_path, "mode=test")
    dm.catalog.require_scorable("test")
    (batch,) = dm.test_dataloader()
    assert len(batch["id"]) == 4
    assert batch["flow"].mean((0, 2, 3)).tolist() == [2, 1]
    assert "flow" not in next(iter(dm.predict_dataloader()))


def test_a_folder_of_boxes_gives_its_test_labels(tmp_path):
    scans.lidar_folder(tmp_path, 5)
    scans.lists(tmp_path, 4)
    save(tmp_path / "ImageSets/test.txt", "000004\n")
    dm = load("lidar_folder", tmp_path, "mode=test")
    dm.catalog.require_scorable("test")
    (batch,) = dm.test_dataloader()
    assert batch["boxes"][0, :, :3].tolist() == [list(centre) for centre in scans.CENTRES]


@pytest.mark.parametrize("way", ["list", "test_split", "placeholder", "every cloud"])
def test_labels_in_a_field_count_only_in_a_real_test_set(tmp_path, way):
    for number in range(4):
        value = 9 if way == "placeholder" and number == 3 else 1
        rows = "".join(f"{n + number} 1 0 {value}\n" for n in range(5))
        fields = "".join(f"property float {name}\n" for name in ("x", "y", "z", "kind"))
        header = f"ply\nformat ascii 1.0\nelement vertex 5\n{fields}end_header\n"
        save(tmp_path / f"points/{number}.ply", header + rows)
    if way in ("list", "placeholder"):
        save(tmp_path / "ImageSets/test.txt", "3\n")
    words = ["dataset.point_labels=kind", "dataset.classes=[a,b]", "dataset.fields=[x,y,z]"]
    words += ["dataset.test_split=0.25"] if way == "test_split" else []
    dm = load("lidar_folder", tmp_path, "mode=test", *words)
    (batch,) = dm.test_dataloader()
    if way in ("list", "test_split"):
        dm.catalog.require_scorable("test")
        assert batch["point_labels"].flatten().tolist() == [1] * 5
        assert checking.errors(dm) == []
    else:
        assert "point_labels" not in batch
        with pytest.raises(DataError, match="has no labels"):
            dm.catalog.require_scorable("test")


def test_nuscenes_reads_held_out_samples_from_its_labelled_tables(tmp_path):
    nuscenes_tree.write(tmp_path, scenes=("scene-0061", "scene-0553", "scene-0103"), frames=2)
    dm = load("nuscenes", tmp_path, "dataset.test_split=0.3", "dataset.sweeps=1")
    assert dm.ids("val") == ["scene-0103-0", "scene-0103-1"]
    (batch,) = dm.test_dataloader()
    assert len(batch["id"]) == len(dm.ids("train")) == 2
    assert (batch["box_classes"] > 0).any(1).all()
    dm.mode = "test"
    assert next(iter(dm.predict_dataloader()))["id"] == batch["id"]


@pytest.mark.parametrize("write", [plain, yolo, coco_files])
def test_a_test_set_that_was_only_listed_is_not_scored(tmp_path, write):
    write(tmp_path)
    if write is plain:
        (tmp_path / "test/masks/test1.png").unlink()
    elif write is yolo:
        save(tmp_path / "test/labels/a.txt", "")
    else:
        coco(tmp_path, path="test/_annotations.coco.json", photo="test/a.jpg")
    dm = module(tmp_path, mode="test")
    assert (next(iter(dm.test_dataloader()))["label"] == 255).all()
    with pytest.raises(DataError, match=r"has no labels, .* dataset\.test_split=0\.15"):
        dm.catalog.require_scorable("test")


def test_a_partly_labelled_test_set_loads_without_labels_until_the_rest_is_excluded(tmp_path):
    files(plain(tmp_path), "test/images/new.jpg")
    dm = module(tmp_path, mode="test")
    assert all((batch["label"] == 255).all() for batch in dm.test_dataloader())
    with pytest.raises(DataError, match=r"no labels for 1 of its 2 .* as in test:test/new"):
        dm.catalog.require_scorable("test")
    dm.exclude = ["test:test/new"]
    dm.catalog.require_scorable("test")
    assert np.array_equal(next(iter(dm.test_dataloader()))["label"][0], RECTANGLE)


def test_held_out_scenes_stay_the_same_under_every_other_setting(tmp_path):
    drives(tmp_path)
    held_out = module(tmp_path, test_split=0.15).ids("test")
    assert len(held_out) == 9
    assert len(scenes_of(held_out)) == 3
    folds = [{"folds": 3, "fold": fold} for fold in range(3)]
    others = [{"subset": 0.5}, {"split_seed": 4}, {"val_split": 0.3}, {"mode": "train_noval"}]
    validated = []
    for settings in [*folds, *others, {"mode": "val_notrain"}]:
        dm = module(tmp_path, test_split=0.15, **{"mode": "train_with_val"} | settings)
        assert dm.ids("test") == held_out
        used = [name for split in dm.splits for name in dm.ids(split)]
        assert not scenes_of(used) & scenes_of(held_out)
        assert len(used) == 51 or "subset" in settings
        validated += dm.ids("val") if "fold" in settings else []
        dm.catalog.require_scorable("test")
    assert len(set(validated)) == len(validated) == 51
    assert module(tmp_path, test_split=0.15, exclude=held_out[:1]).ids("test") == held_out[1:]


def test_test_split_replaces_an_unlabelled_test_set_and_leaves_the_own_splits_whole(tmp_path):
    usual = densefeed.load("dataset=synthetic_segmentation", "dataset.num_samples=16")
    dm = densefeed.load(
        "dataset=synthetic_segmentation", "dataset.num_samples=16", "dataset.test_split=0.2"
    )
    assert dm.ids("val") == usual.ids("val")
    assert len(dm.ids("test")) == 4  # a fifth of 18, rounded up
    assert sorted(dm.ids("train") + dm.ids("test")) == usual.ids("train")
    with pytest.warns(DataWarning, match="test_split is not used"):
        assert module(plain(tmp_path), test_split=0.5).ids("test") == ["test/test1"]


def test_scenes_that_are_too_large_for_the_share_stop_training(tmp_path):
    for name in (f"{drive}/{frame}" for drive in "abc" for frame in range(10)):
        files(tmp_path, f"images/{name}.jpg", f"masks/{name}.png")
    with pytest.raises(ConfigError, match=r"test set would get 10 of the 30 .*test_split=0\.333"):
        module(tmp_path, mode="train_noval", test_split=0.05).ids("train")


def test_a_mixture_holds_out_from_each_part_that_is_not_only_for_training():
    part = "{dataset:synthetic_flow,num_samples:%d%s}"
    parts = {"a": (8, ""), "b": (9, ""), "c": (10, ",val_split:0")}
    words = [f"+dataset.parts.{name}={part % values}" for name, values in parts.items()]
    dm = densefeed.load("dataset=mix", *words, "dataset.test_split=0.2", "allow_overlap=true")
    assert scenes_of(dm.ids("test")) == {"a", "b"}
    assert not set(dm.ids("test")) & set(dm.ids("train"))
    assert all(next(iter(loader))["valid"].any() for loader in dm.test_dataloader())


@pytest.mark.parametrize("held_out", [True, False])
def test_training_on_masks_reads_no_test_mask(tmp_path, reads, held_out):
    root = drives(tmp_path / "data", 8)
    words = ["dataset.test_split=0.25"] if held_out else []
    if not held_out:
        save(root / "test.txt", "".join(f"drive0/{frame}\n" for frame in range(3)))
    words += ["dataset.val_split=0.2", f"cache.dir={tmp_path / 'cache'}", "crop=none"]
    ids = load("segmentation_folder", root, *words).ids("test")
    masks = {save(root / f"masks/{name}.png", 2 * RECTANGLE) for name in ids}
    reads.clear()
    words += ["normalize=mean", "class_weighting=median_frequency", "rare_class_temperature=0.1"]
    dm = load("segmentation_folder", root, *words, "rare_class_pixels=9", "unlabelled=test")
    dm.setup("fit")
    assert len(dm.class_weights) == 2  # the class 2 occurs only in the test set
    loaders = [dm.train_dataloader(), dm.val_dataloader(), dm.unlabelled_dataloader("test")]
    seen = {name for loader in loaders for batch in loader for name in batch["id"]}
    assert seen >= {f"unlabelled/{name}" for name in ids}
    dm = load("segmentation_folder", root, *words, "mode=test")
    assert [name for batch in dm.predict_dataloader() for name in batch["id"]] == ids
    assert any("masks" in path.parts for path in reads)
    assert not masks & set(reads)
    with pytest.raises(DataError, match="2"):
        list(dm.test_dataloader())
    assert masks & set(reads)


def test_labelme_finds_its_classes_without_the_held_out_files(tmp_path):
    for number in range(8):
        labelme(tmp_path / f"{number}.json", "rust")
    ids = module(tmp_path, test_split=0.25).ids("test")
    for name in ids:
        labelme(tmp_path / f"{name}.json", "rust", "secret")
    assert len(ids) == 2
    assert module(tmp_path, test_split=0.25).class_names == ["_background_", "rust"]


def test_training_on_boxes_reads_no_test_label(tmp_path, reads):
    root = scans.lidar_folder(tmp_path / "data", 8)
    words = ("dataset.test_split=0.25", f"cache.dir={tmp_path / 'cache'}", "aug=second")
    dm = load("lidar_folder", root, *words, "batch_size=2")
    dm.setup("fit")
    assert len([*dm.train_dataloader(), *dm.val_dataloader()]) > 1
    read = {path.stem for path in reads if path.parent == root / "labels"}
    assert len(dm.ids("test")) == 2
    assert read == {*dm.ids("train"), *dm.ids("val")}


@pytest.mark.parametrize(
    ("leak", "cause"),
    [
        ("train", "same file content as sample train/copy"),
        ("val", "same file content as sample val/copy"),
        ("scene", "same scene as sample"),
        ("unlabelled", "as the unlabelled training image"),
    ],
)
def test_overlap_with_the_test_set_is_refused_or_counted(tmp_path, leak, cause):
    plain(tmp_path)
    settings = {"scene": {"scene_pattern": "/(t|v)"}, "unlabelled": {"unlabelled": "test"}}
    if leak in SPLITS:
        save(tmp_path / f"{leak}/images/copy.jpg", pixels("test/images/test1.jpg"))
        files(tmp_path, f"{leak}/masks/copy.png")
    dm = module(tmp_path, mode="test", **settings.get(leak, {}))
    with pytest.raises(ConfigError, match=f"{cause}.* test:test/test1, or set allow_overlap"):
        dm.setup("test")
    dm.allow_overlap = True
    with pytest.warns(DataWarning, match="too good"):
        dm.setup("test")
    assert dm.catalog.kept_overlap("test") == 1


def test_another_pass_of_a_held_out_scene_is_overlap(tmp_path):
    words = ["dataset.test_split=0.3", "+dataset.parts.a={dataset:sintel,pass_name:clean}"]
    other = "+dataset.parts.b={dataset:sintel,pass_name:final%s}"
    load("mix", trees.sintel(tmp_path), *words, other % "").catalog.require_scorable("test")
    dm = load("mix", tmp_path, *words, other % ",val_split:0")
    with pytest.raises(ConfigError, match=r"2 samples in common .* same scene as sample b/"):
        dm.catalog.require_scorable("test")
