"""`command=check`, with each fault planted in a generated dataset."""

import os
import shutil
import sys

import cv2
import numpy as np
import pytest

import densefeed
from densefeed import ConfigError
from densefeed import datamodules as modules
from densefeed.datamodules.mix import Part
from densefeed.errors import DataWarning
from densefeed.formats import read_flow
from tests.support import scans, trees
from tests.support.checking import (
    FAR,
    LABELS,
    PHOTO,
    chairs,
    check,
    check_all,
    clouds,
    errors,
    kitti,
    voc,
)
from tests.support.decoding import read_image
from tests.support.trees import save


@pytest.fixture
def root(tmp_path):
    return tmp_path / "Dr. Who [2]"  # a full stop in a path must not cut a message short


def semantic(root):
    return modules.SemanticKittiDataModule(root=scans.semantic_kitti(root))


def cut(size):
    return lambda path: os.truncate(path, size if size >= 0 else path.stat().st_size + size)


def become(content):
    return lambda path: save(path, content)


def dangle(path):
    path.unlink()
    path.symlink_to("unmounted/file")


def flow(u, v):
    return become(trees.constant_flow(u, v))


FLO, FRAME = "data/00004_flow.flo", "data/00004_img2.ppm"  # this pair moves by (4, -2)
MASK = "SegmentationClass/b.png"
SCAN = "training/velodyne/000001.bin"
CALIB, POINT_LABELS = "training/calib/000001.txt", "sequences/00/labels/000001.label"
IDS = {chairs: "pair_00004", voc: "b", kitti: "000001", clouds: "000001", semantic: "00/000001"}
ERRORS = [
    (chairs, FLO, os.remove, "is missing"),
    (chairs, FRAME, os.remove, "is missing"),
    (chairs, FRAME, dangle, "is missing (a link to unmounted/file)"),
    (chairs, FLO, cut(-8), "holds 24,580 bytes, but 48x64 needs 24,588"),
    (chairs, FRAME, cut(-1), "claims 48x64 pixels, more than it holds"),
    (chairs, FRAME, cut(0), "is not an image"),
    (chairs, FRAME, become(trees.texture((48, 60))), "_img1.ppm is 48x64"),
    (chairs, FLO, become(trees.constant_flow(4, -2, (64, 48))), "is 64x48, but"),
    (chairs, FLO, flow(-4, 2), "is negated"),
    (chairs, FLO, flow(-2, 4), "has u and v swapped"),
    (chairs, FLO, flow(-4, -2), "has u negated"),
    (chairs, FLO, flow(4, 2), "has v negated"),
    (chairs, FLO, flow(-9, 7), "seems to belong to another pair"),
    (voc, MASK, os.remove, "is missing"),
    (voc, MASK, cut(-20), "is a truncated PNG"),
    (voc, PHOTO, cut(-400), "is a truncated or damaged image"),
    (voc, MASK, become(trees.blocks([0, 1], (48, 60))), "is 48x60, but"),
    (voc, MASK, become(trees.paletted(trees.blocks([0, 21]))), "21"),
    (kitti, CALIB, os.remove, "is missing"),
    (kitti, CALIB, cut(-9), "has 8 numbers for Tr_velo_to_cam"),
    (kitti, SCAN, cut(-4), "not a whole number of points"),
    (kitti, SCAN, cut(0), "has no usable point"),
    (kitti, LABELS, cut(-12), "fields on line 3"),
    (kitti, LABELS, become(scans.kitti_lines(FAR)), "has 3 of 3 boxes that hold no points"),
    (kitti, "training/planes/000001.txt", cut(-4), "four numbers"),
    (kitti, "training/image_2/000001.png", cut(30), "is not a PNG"),
    (clouds, "points/000001.bin", os.remove, "is missing"),
    (clouds, "labels/000001.txt", become("1 2 3 4 -1 2 0 Car"), "has a box of size 4 x -1 x 2"),
    (clouds, "labels/000001.txt", become(scans.box_lines(FAR)), "3 of 3 boxes that hold no points"),
    (semantic, POINT_LABELS, cut(-4), "has 299 labels, but"),
    (semantic, POINT_LABELS, become(np.full(300, 7, "<u4").tobytes()), "holds the id 7"),
]
WARNINGS = [
    (chairs, FLO, flow(np.nan, np.nan), "has no known vector"),
    (chairs, FLO, flow(2.5, -1), "fits its frames poorly"),
    (voc, MASK, become(trees.blocks([255])), "labels no pixel"),
    (kitti, LABELS, become(scans.kitti_lines([*scans.CENTRES, FAR[2]])), "1 of 4 boxes"),
    (clouds, "points/000001.bin", become(scans.cloud(1)[::3].tobytes()), "has 100 points, where"),
    (
        clouds,
        "points/000001.bin",
        become(scans.cloud(1).tobytes() + np.full(8, np.nan, "<f4").tobytes()),
        "has 2 points with NaN",
    ),
    (semantic, POINT_LABELS, become(bytes(1200)), "labels no point"),
]


@pytest.mark.parametrize("make", IDS)
def test_a_sound_dataset_has_no_fault(root, make):
    assert not check(dm := make(root))
    assert not errors(dm)


@pytest.mark.parametrize(
    ("severity", "make", "file", "plant", "cause"),
    [*(("error", *fault) for fault in ERRORS), *(("warning", *fault) for fault in WARNINGS)],
    ids=[f"{make.__name__}: {cause}" for make, _, _, cause in ERRORS + WARNINGS],
)
def test_a_planted_fault_is_the_one_finding(root, severity, make, file, plant, cause):
    dm = make(root)
    plant(root / file)
    (finding,) = check(dm)
    assert (finding["severity"], finding["id"]) == (severity, IDS[make])
    assert finding["file"] == str(root / file)
    assert cause in finding["cause"]


def test_counts_and_absent_classes_are_warnings(root):
    findings = check_all(voc(root))
    assert {finding["severity"] for finding in findings} == {"warning"}
    causes = [finding["cause"] for finding in findings]
    assert "has 2 train samples, and the official release has 1,464" in causes
    (absent,) = [cause for cause in causes if "never occur in train" in cause]
    assert len(names := absent.split(": ")[1].split(", ")) == 18
    assert not {"background", "aeroplane", "person"} & set(names)
    causes = [finding["cause"] for finding in check_all(kitti(root / "kitti"))]
    assert "has classes that never occur in val: Pedestrian, Cyclist" in causes


@pytest.mark.parametrize(
    ("make", "val", "copies"),
    [
        (chairs, "00005_", ["00001_", "00003_"]),
        (voc, "c.", ["a.", "b."]),
        (kitti, "000003.", ["000000.", "000002."]),
    ],
)
def test_each_training_copy_of_a_validation_sample_is_an_error(root, make, val, copies):
    dm = make(root)
    for path in list(root.rglob(f"{val}*")):
        for name in copies:
            shutil.copy(path, path.with_name(path.name.replace(val, name)))
    found = errors(dm)
    assert [os.path.basename(f["file"])[: len(val)] for f in found] == copies
    assert all("same content as validation sample" in finding["cause"] for finding in found)


def test_a_validation_pair_that_runs_backward_in_training_is_a_leak(root):
    first, second, forward = trees.moving_pair()
    trees.chairs(root, split="12", pairs=[(second, first, -forward), (first, second, forward)])
    assert [finding["id"] for finding in errors(chairs(root))] == ["pair_00001"]


def test_validating_on_the_training_files_is_one_warning(root):
    dm = chairs(root, mode="train_noval", val_dataset=chairs(root))
    (shared,) = [finding for finding in check_all(dm) if "official" not in finding["cause"]]
    assert (shared["severity"], shared["id"]) == ("warning", None)
    assert "one of 2 files" in shared["cause"]


def test_unlabelled_validation_images_are_no_leak(root):
    assert not [f for f in check_all(voc(root, unlabelled="val")) if "validation" in f["cause"]]


def test_faults_in_the_test_set_are_errors_only_where_it_is_used(root):
    dm = voc(root)
    os.truncate(root / "JPEGImages/t.jpg", 99)
    assert [(f["severity"], f["id"]) for f in check(dm)] == [("warning", "test:t")]
    testing = modules.Voc2012DataModule(root=root, mode="test")
    assert [(f["severity"], f["id"]) for f in check(testing)] == [("error", "test:t")]
    save(root / "ImageSets/Segmentation/test.txt", b"\xff\xfet\0")
    assert not errors(modules.Voc2012DataModule(root=root))


def test_a_list_that_cannot_be_indexed_is_a_finding(root):
    dm = voc(root)
    save(root / "ImageSets/Segmentation/train.txt", b"\xff\xfea\0")
    (finding,) = [f for f in check_all(dm) if "UTF-8" in f["cause"]]
    assert finding["severity"] == "error"


def test_an_empty_split_is_an_error_only_if_nothing_is_left(root):
    trees.chairs(root, split="111111")
    assert not errors(chairs(root))
    assert "has no val samples" in [finding["cause"] for finding in check_all(chairs(root))]
    assert [f["cause"] for f in errors(chairs(root, mode="val"))] == ["has no val samples"]


def test_the_files_are_read_and_not_the_cache(root):
    dm = chairs(root, cache="memory", batch_size=4)
    next(iter(dm.train_dataloader()))
    dm.loaders.cache.fetch = None
    assert not errors(dm)


def test_true_flow_passes_in_fog_and_under_changing_light(root):
    pairs = []
    for seed in range(6):
        *frames, motion = trees.moving_pair(seed - 3, 2, (96, 128), seed)
        fog = [cv2.blur(trees.texture((96, 128), seed + k), (41, 41)) for k in (10, 20)]
        pairs.append((frames[0] // 4 + fog[0] // 2, frames[1] // 6 + fog[1] // 2 + 40, motion))
    pairs.append((*np.full((2, 48, 64, 3), 90, "u1"), trees.constant_flow(5, 5)))  # nothing to see
    assert not check(chairs(trees.chairs(root, pairs=pairs)))


def test_sparse_flow_is_judged_by_its_known_vectors(root):
    trees.kitti(root)
    path = root / "training/flow_occ/000001_10.png"
    vectors, known = read_flow(path)
    save(path, np.where(known[..., None], -vectors, np.float32("nan")))
    (finding,) = check(modules.KittiFlow2015DataModule(root=root))
    assert (finding["file"], finding["cause"][:10]) == (str(path), "is negated")


# The exclusion list


def test_exit_status_summary_and_the_round_trip(cli, root, tmp_path):
    words = ["command=check", "dataset=flying_chairs", f"dataset.root={root}"]
    trees.chairs(root, split="111122")
    sound = cli(*words)
    assert sound.error is None
    assert [finding["severity"] for finding in sound.summary["findings"]] == ["warning"]

    os.remove(root / "data/00001_img1.ppm")
    os.truncate(root / "data/00003_flow.flo", 50)
    save(root / "data/00006_flow.flo", trees.constant_flow(-1, 2))
    failed = cli(*words, f"command.exclude_file={tmp_path / 'bad.txt'}")
    assert "Found 3 errors and 1 warning in 6 samples" in failed.error
    assert failed.summary["status"] == "failed"
    assert failed.summary["checked"] == {"train": 4, "val": 2, "test": 0}
    for finding in failed.summary["findings"]:
        assert all(finding[part] in failed.output for part in ("file", "cause", "fix"))

    words.append(f"dataset.exclude={tmp_path / 'bad.txt'}")
    assert cli(*words).error is None
    dm = densefeed.load(*words[1:], "batch_size=2")
    assert sorted(next(iter(dm.train_dataloader()))["id"]) == ["pair_00002", "pair_00004"]
    assert dm.ids("val") == ["pair_00005"]


def test_what_a_list_holds_already_stays(root, tmp_path):
    own = "\ufeff# mine\r\n\r\npair_00002\tblurred\r\n  pair_00001".encode()
    listing, dm = save(tmp_path / "bad.txt", own), chairs(root)
    for number in (1, 3):
        os.remove(root / f"data/{number:05}_flow.flo")
    for _ in range(2):
        check(dm, exclude_file=listing)
    added = f"\npair_00003\t{root}/data/00003_flow.flo is missing\n"
    assert listing.read_bytes() == own + added.encode()
    assert chairs(root, exclude=listing).ids("train") == ["pair_00004"]


def test_odd_ids_survive_the_list(root, tmp_path):
    names = ["#1", "two words ", "ünï", "\\a", "fine"]
    if sys.platform == "linux":  # where a name need not be UTF-8
        names.append(os.fsdecode(b"caf\xe9"))
    for seed, name in enumerate(names):
        save(root / f"images/{name}.png", trees.texture(seed=seed))
        save(root / f"masks/{name}.png", trees.blocks([0, 1 if name == "fine" else 9]))
    settings = {"root": root, "classes": ["a", "b", "c"], "mode": "train_noval"}
    check(modules.SegmentationFolderDataModule(**settings), exclude_file=tmp_path / "new/bad.txt")
    dm = modules.SegmentationFolderDataModule(**settings, exclude=tmp_path / "new/bad.txt")
    assert dm.ids("train") == ["fine"]


def test_a_mixtures_list_names_the_part(tmp_path):
    def mixture(**settings):
        parts = {"a": chairs(tmp_path / "a"), "b": modules.SintelDataModule(root=tmp_path / "b")}
        return modules.MixDataModule(parts={k: Part(dm) for k, dm in parts.items()}, **settings)

    trees.sintel(tmp_path / "b")
    before = {*mixture().ids("train"), *mixture().ids("val")}
    os.remove(tmp_path / "a/data/00002_flow.flo")
    os.truncate(tmp_path / "b/training/clean/cave_2/frame_0003.png", 99)
    faulty = {"a/pair_00002", "b/cave_2/frames_0002_0003"}
    assert {f["id"] for f in check(mixture(), exclude_file=tmp_path / "bad.txt")} == faulty
    assert not errors(mended := mixture(exclude=tmp_path / "bad.txt"))
    assert {*mended.ids("train"), *mended.ids("val")} == before - faulty


def test_a_val_dataset_keeps_its_own_ids(tmp_path):
    def both(**settings):
        other = chairs(tmp_path / "b")
        return chairs(tmp_path / "a", mode="train_noval", val_dataset=other, **settings)

    trees.chairs(tmp_path / "b", split="222", pairs=[trees.moving_pair(seed=n) for n in (7, 8, 9)])
    dm = both()
    os.remove(tmp_path / "a/data/00001_flow.flo")
    os.remove(tmp_path / "b/data/00002_flow.flo")
    found = check(dm, exclude_file=tmp_path / "bad.txt")
    assert [finding["id"] for finding in found] == ["pair_00001", "val_dataset:pair_00002"]
    mended = both(exclude=tmp_path / "bad.txt")
    assert mended.ids("train")[0] == "pair_00002"
    assert mended.ids("val") == ["pair_00001", "pair_00003"]


def test_mistakes_with_a_list(root, tmp_path):
    with pytest.warns(DataWarning, match="has 1 id that no sample has, such as pair_7"):
        check(chairs(root, exclude=["pair_00001", "pair_7"]))
    with pytest.raises(ConfigError, match=r"command\.exclude_file .* cannot be written"):
        check(chairs(root), exclude_file=tmp_path)
    with pytest.raises(ConfigError, match=r"dataset\.exclude .* is not a file"):
        chairs(root, exclude=tmp_path / "absent.txt").setup()
    later = save(tmp_path / "bad.txt", "# densefeed exclusion list, version 2\n")
    with pytest.raises(ConfigError, match="Upgrade"):
        chairs(root, exclude=later).setup()


# Real samples

REAL = [
    ("FlyingChairs", "flow/FlyingChairs_release", {}),
    ("FlyingChairs2", "flow/FlyingChairs2", {}),
    ("Sintel", "flow/MPI-Sintel", {"occlusions": True}),
    ("Sintel", "flow/MPI-Sintel", {"pass_name": "final"}),
    ("KittiFlow2015", "flow/KITTI2015", {}),
    ("Middlebury", "flow/Middlebury", {}),
    ("Voc2012", "segmentation/VOC2012", {}),
    ("Sbd", "segmentation/SBD", {}),
    ("VocAug", "segmentation", {}),
    ("PascalContext", "segmentation/PascalContext", {}),
    ("SiftFlow", "segmentation/SIFTFlow", {}),
    ("Ade20k", "segmentation/ADE20K", {}),
    ("KittiObject", "lidar/KITTI", {}),
    ("SemanticKitti", "lidar/SemanticKITTI", {}),
    ("SemanticKitti", "lidar/derived/SemanticKITTI", {}),
]


@pytest.mark.parametrize(("name", "folder", "settings"), REAL, ids=[row[1] for row in REAL])
def test_real_samples_have_no_fault(real_data, name, folder, settings):
    dm = getattr(modules, f"{name}DataModule")(root=real_data / folder, **settings)
    assert not [f for f in check_all(dm) if f["id"] or f["severity"] == "error"]


def test_wrong_flow_on_real_frames(real_data, root):
    def real(number):
        stem = real_data / f"flow/FlyingChairs_release/data/{number:05}"
        frames = (read_image(f"{stem}_img{n}.ppm") for n in (1, 2))
        return *frames, read_flow(f"{stem}_flow.flo")[0]

    a, b, c, d = map(real, (1, 2, 5, 6))
    pairs = [(*a[:2], -a[2]), (*b[:2], b[2][..., ::-1]), (*c[:2], d[2]), (*d[:2], c[2])]
    found = errors(chairs(trees.chairs(root, pairs=pairs), mode="train_noval"))
    causes = ["is negated", "has u and v swapped", *["seems to belong to another pair"] * 2]
    assert [f["cause"][: len(cause)] for f, cause in zip(found, causes, strict=True)] == causes


def test_a_nearly_black_frame_is_a_warning(root):
    pairs = [trees.moving_pair(seed=seed) for seed in range(6)]
    pairs[0] = (pairs[0][0] // 16, pairs[0][1] // 16, pairs[0][2])
    (finding,) = check(chairs(trees.chairs(root, pairs=pairs)))
    assert finding["severity"] == "warning" and "nearly black" in finding["cause"]
