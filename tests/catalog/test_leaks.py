"""Related samples stay on one side of a split."""

import json
import shutil
from contextlib import suppress

import numpy as np
import pytest

from densefeed import ConfigError, DataError
from densefeed import datamodules as D
from densefeed.commands.check import Check
from densefeed.datamodules.mix import Part
from densefeed.errors import DataWarning
from densefeed.storage.folder import Folder
from densefeed.study.job import Job
from tests.support import trees
from tests.support.trees import save, texture

MASK = np.zeros((24, 32), "u1")


def write_photos(root, names, pictures=None):
    for seed, name in enumerate(names):
        save(root / f"images/{name}.png", pictures[seed] if pictures else texture((24, 32), seed))
        save(root / f"masks/{name}.png", MASK)
    return root


def photos(root, **settings):
    return D.SegmentationFolderDataModule(root=root, classes=["a", "b"], **settings)


def sides(dm, scene_of):
    return [{scene_of(name) for name in dm.ids(split)} for split in ("train", "val")]


def folder_of(name):
    return name.rpartition("/")[0]


@pytest.mark.parametrize("settings", [{"val_split": 0.3}, {"folds": 3}])
def test_roboflows_versions_of_a_photo_stay_together(tmp_path, settings):
    names = [f"p{n}_jpg.rf.{3 * n + version:032x}" for n in range(10) for version in range(3)]
    dm = photos(write_photos(tmp_path, names), **settings)
    train, val = sides(dm, lambda name: name.partition(".")[0])
    assert not train & val and len(dm.ids("train") + dm.ids("val")) == 30


def test_identical_files_stay_together(tmp_path):
    pictures = [texture((24, 32), n % 10) for n in range(30)]
    dm = photos(write_photos(tmp_path, range(30), pictures), val_split=0.3)
    train, val = sides(dm, lambda name: int(name) % 10)
    assert (len(train), len(val), len(dm.ids("train"))) == (7, 3, 21)


def test_files_that_differ_only_at_their_ends_are_not_identical(tmp_path):
    for n, split in enumerate(("train", "val")):
        picture = texture((64, 64))
        picture[0, 0] = n
        save(tmp_path / f"{split}/images/a.bmp", picture)
        save(tmp_path / f"{split}/masks/a.png", MASK)
    assert photos(tmp_path).ids("train") == ["train/a"]


def test_a_subfolder_is_a_scene(tmp_path):
    root = write_photos(tmp_path, [f"drive{d}/{n}" for d in range(5) for n in range(4)])
    train, val = sides(photos(root, val_split=0.4), folder_of)
    assert (len(train), len(val)) == (3, 2)


@pytest.mark.parametrize(
    ("module", "columns"),
    [
        (D.FlowFolderDataModule, {"frame1": "a.png", "frame2": "b.png", "flow": "c.flo"}),
        (D.LidarFolderDataModule, {"scan": "a.bin", "labels": "b.txt"}),
    ],
)
def test_a_subfolder_is_a_scene_in_a_manifest(tmp_path, module, columns):
    rows = [",".join(columns)]
    for number in range(20):
        paths = [f"data/drive{number // 4}/{number}{name}" for name in columns.values()]
        for path in paths:
            save(tmp_path / path, path)
        rows.append(",".join(paths))
    table = save(tmp_path / "all.csv", "\n".join(rows))
    more = {"classes": ["car"]} if "scan" in columns else {}
    train, val = sides(module(manifest=table, val_split=0.4, **more), folder_of)
    assert (len(train), len(val)) == (3, 2)


def test_split_folders_are_no_scenes(tmp_path):
    root = write_photos(tmp_path, [f"{split}/{n}" for split in ("train", "val") for n in range(6)])
    assert len(photos(root, folds=4).ids("val")) == 3


def test_too_few_subfolders_for_the_share_are_asked_about(tmp_path):
    root = write_photos(tmp_path, [f"drive{d}/{n}" for d in range(3) for n in range(7)])
    with pytest.raises(ConfigError, match=r"(?s)3 scenes.*val_split=0\.333.*scene_pattern='\.\*'"):
        photos(root).setup()
    assert len(photos(root, val_split=0.333).ids("val")) == 7
    assert len(photos(root, scene_pattern=".*").ids("val")) == 3
    assert len(photos(root, mode="train_noval").ids("train")) == 21


def test_video_frames_in_a_flat_folder_are_asked_about(tmp_path):
    wide = [texture((24, 64), seed) for seed in range(3)]
    frames = {f"v{v}_{n}": wide[v][:, n : n + 32] for v in range(3) for n in range(12)}
    root = write_photos(tmp_path, frames, list(frames.values()))
    for settings in ({}, {"folds": 3}, {"mode": "val"}):
        with pytest.raises(ConfigError, match=r"(?s)frames of a video.*dataset\.scene_pattern"):
            photos(root, **settings).setup()
    assert len(photos(root, scene_pattern="(.*)_").ids("val")) == 12
    assert len(photos(root, scene_pattern=".*").ids("val")) == 4
    assert len(photos(root, mode="val_notrain").ids("val")) == 36


def test_camvid_is_asked_about_unless_its_names_are_shuffled(tmp_path, real_data):
    paths = sorted((real_data / "segmentation/CamVid_half/images/train").iterdir())
    shuffled = np.random.default_rng(0).permutation(len(paths))
    for folder, names in (("flat", [path.stem for path in paths]), ("shuffled", shuffled)):
        (tmp_path / folder / "images").mkdir(parents=True)
        for name, path in zip(names, paths, strict=True):
            (tmp_path / f"{folder}/images/{name}.jpg").symlink_to(path)
            save(tmp_path / f"{folder}/masks/{name}.png", b"")
    with pytest.raises(ConfigError, match="frames of a video"):
        photos(tmp_path / "flat", palette_masks="index").setup()
    photos(tmp_path / "shuffled", palette_masks="index").setup()


def test_unrelated_photos_load_with_no_question_and_keep_their_split(tmp_path):
    root = write_photos(tmp_path, range(40))
    with pytest.warns(DataWarning, match="one sample at a time"):
        assert photos(root).ids("val") == photos(root, scene_pattern=".*").ids("val")


def test_the_split_of_0_2_0_is_restored_by_declaring_samples_independent(tmp_path):
    names = [f"drive{d}/{n}" for d in range(5) for n in range(4)]
    root = write_photos(tmp_path, names, [texture((24, 32), n % 7) for n in range(20)])
    dm = photos(root, val_split=0.2, scene_pattern=".*")
    state = dm.state_dict()
    assert (
        state["data"] == "16 samples f3bd085e906bed70 x1"
    )  # as 0.2.0 saved it, with no scene_pattern
    with pytest.raises(ConfigError, match=r"(?s)scene_pattern='\.\*'.*allow_overlap=true"):
        photos(root, val_split=0.2).load_state_dict(state)


def test_copies_of_validation_photos_are_left_out_of_training(tmp_path):
    root = write_photos(tmp_path, ["train/a", "train/b", "val/c"])
    shutil.copy(root / "images/val/c.png", root / "images/train/b.png")
    with pytest.warns(DataWarning, match="leaves out 1 sample.*train/b.*val/c.*allow_overlap"):
        assert photos(root).ids("train") == ["train/a"]
    assert photos(root).catalog.kept_overlap() == 0
    kept = photos(root, allow_overlap=True)
    with pytest.warns(DataWarning, match="scores are too good"):
        assert kept.ids("train") == ["train/a", "train/b"]
    assert kept.catalog.kept_overlap() == 1
    assert photos(root, allow_overlap=True, mode="val").catalog.kept_overlap() == 1
    kept.allow_overlap = False
    assert kept.ids("train") == ["train/a"]


def test_a_declared_scene_on_both_sides_is_left_out_of_training(tmp_path):
    root = write_photos(tmp_path, ["x_1", "x_2", "y_1"])
    save(root / "val.txt", "x_2")
    assert photos(root).ids("train") == ["x_1", "y_1"]
    assert photos(root, scene_pattern="(.*)_").ids("train") == ["y_1"]
    rows = [("x_1", "train"), ("x_2", "val"), ("y_1", "train")]
    lines = [f"{name},images/{name}.png,masks/{name}.png,{split},{name[0]}" for name, split in rows]
    table = save(root / "all.csv", "\n".join(["id,image,label,split,scene", *lines]))
    assert photos(root, manifest=table).ids("train") == ["y_1"]


def test_flow_folders_that_only_share_a_name_are_different_scenes(tmp_path):
    for seed, split in enumerate(("train", "val")):
        first, second, flow = trees.moving_pair(seed=seed)
        files = {"frames/0/1.png": first, "frames/0/2.png": second, "flow/0/1.flo": flow}
        for name, content in files.items():
            save(tmp_path / split / name, content)
    assert D.FlowFolderDataModule(root=tmp_path).ids("train") == ["train/0/1"]


def test_validating_on_all_the_training_data_is_refused(tmp_path):
    root, sintel = trees.sintel(tmp_path / "a"), D.SintelDataModule
    copy = shutil.copytree(root, tmp_path / "b")
    for other in (sintel(root=root), sintel(root=root, pass_name="final"), sintel(root=copy)):
        with pytest.raises(ConfigError, match=r"All 4 training samples.*allow_overlap=true"):
            sintel(root=root, pass_name="clean", val_dataset=other).setup()
    dm = sintel(root=root, pass_name="clean", val_dataset=sintel(root=root), allow_overlap=True)
    assert len(dm.ids("train")) == dm.catalog.kept_overlap() == 4


def test_one_part_does_not_train_on_the_scene_that_another_validates_on(tmp_path):
    root, sintel = trees.sintel(tmp_path), D.SintelDataModule
    parts = {
        "clean": Part(sintel(pass_name="clean", val_split=0)),
        "final": Part(sintel(pass_name="final")),
    }
    train, val = sides(D.MixDataModule(root=root, parts=parts), lambda name: name.split("/")[1])
    assert (len(train), len(val)) == (2, 1)


def test_sbd_leaves_out_vocs_validation_photos(tmp_path):
    voc = D.Voc2012DataModule(root=trees.voc(tmp_path / "voc"))
    for name in ("c", "x"):
        save(tmp_path / f"sbd/img/{name}.jpg", texture(seed=ord(name)))
        save(tmp_path / f"sbd/cls/{name}.mat", b"")
    save(tmp_path / "sbd/train.txt", "c\nx")
    assert voc.ids("val") == ["c"]
    assert D.SbdDataModule(root=tmp_path / "sbd", val_dataset=voc).ids("train") == ["x"]


def test_a_benchmarks_split_stays_as_published_and_no_file_is_read(tmp_path, monkeypatch):
    root, things = trees.things(tmp_path), D.FlyingThings3DDataModule
    whole = things(root=root, allow_overlap=True).ids("train")
    # Its TRAIN and TEST folders both have a scene named A/0000.
    assert things(root=root, val_dataset=things(root=root)).ids("train") == whole
    trees.chairs(tmp_path / "chairs", split="12", pairs=[trees.moving_pair()] * 2)
    dm = D.FlyingChairsDataModule(root=tmp_path / "chairs")
    dm.ids("val")
    monkeypatch.delattr(Folder, "read")
    monkeypatch.delattr(Folder, "stamp")
    assert dm.ids("train") == ["pair_00001"]


def test_what_was_read_is_remembered_until_a_file_changes(tmp_path, monkeypatch):
    monkeypatch.setattr("densefeed.catalog.fingerprints._UNCACHED_BYTES", 0)
    root = write_photos(tmp_path, range(20), [texture((24, 32), n % 19) for n in range(20)])
    read, original = [], Folder.read
    monkeypatch.setattr(Folder, "read", lambda *a: read.append(a[1]) or original(*a))

    def photos_read():
        read.clear()
        photos(root).setup()
        return {path for path in read if path.startswith("images")}

    assert photos_read() and not photos_read()
    save(root / "images/3.png", texture((24, 32), 99))
    assert "images/3.png" in photos_read()


def test_check_compares_the_test_split_too(tmp_path):
    root = write_photos(tmp_path, ["train/x_1", "train/y_1", "val/z_1", "test/x_2", "test/w_1"])
    shutil.copy(root / "images/train/y_1.png", root / "images/test/w_1.png")
    job = Job(photos(root, scene_pattern="/(.)_"), {}, tmp_path)
    with suppress(DataError):
        Check().run(job)
    causes = {finding["id"]: finding["cause"] for finding in job.summary["findings"]}
    assert "same content as test sample test:test/w_1" in causes["train/y_1"], json.dumps(causes)
    assert "same scene as test sample test:test/x_2" in causes["train/x_1"]


def test_a_split_list_that_cuts_through_a_subfolder_is_an_overlap(tmp_path):
    root = write_photos(tmp_path, [f"drive{d}/{n}" for d in (1, 2) for n in range(3)])
    save(root / "val.txt", "drive1/0")
    with pytest.warns(DataWarning, match="leaves out 2 samples.*same scene"):
        assert photos(root).ids("train") == ["drive2/0", "drive2/1", "drive2/2"]
    assert len(photos(root, scene_pattern=".*").ids("train")) == 5
    save(root / "val.txt", "drive1/0\ndrive2/0")
    with pytest.raises(ConfigError, match=r"All 4 training.*scene_pattern='\.\*'"):
        photos(root).setup()


def test_a_pattern_that_makes_each_frame_a_scene_does_not_hide_a_video(tmp_path):
    wide = texture((24, 80))
    frames = {
        f"frame_{n:04}_jpg.rf.{2 * n + version:032x}": wide[:, n : n + 32]
        for n in range(36)
        for version in range(2)
    }
    root = write_photos(tmp_path, frames, list(frames.values()))
    with pytest.raises(ConfigError, match=r"frames of a video.*makes each of them a scene"):
        photos(root, scene_pattern="(.*)_").setup()
    assert len(photos(root, scene_pattern="frame_(...)", val_split=0.2).ids("val")) >= 15
    photos(root, scene_pattern=".*").setup()
