"""Roots, splits, modes and `val_dataset`."""

import os
import warnings

import pytest

import densefeed
from densefeed import ConfigError, DataError
from densefeed import datamodules as D
from densefeed import transforms as T
from densefeed.errors import DataWarning
from tests.support import trees
from tests.support.batches import first

Chairs, Sintel = D.FlyingChairsDataModule, D.SintelDataModule
TRAIN, VAL = [f"pair_0000{n}" for n in (1, 2, 4, 5)], ["pair_00003", "pair_00006"]


def loaded(loader):
    return sorted(name for batch in loader for name in batch["id"])


def empty_sintel(root, scenes):
    """Only names matter to a split."""
    for scene in range(scenes):
        for number in (1, 2, 3):
            trees.save(root / f"training/clean/s{scene}/frame_{number:04}.png", b"")
            trees.save(root / f"training/final/s{scene}/frame_{number:04}.png", b"")
            if number < 3:
                trees.save(root / f"training/flow/s{scene}/frame_{number:04}.flo", b"")
    return root


def scenes_of(dm, split):
    return {name.split("/")[-2] for name in dm.ids(split)}


# Roots


@pytest.mark.parametrize("below", ["", "FlyingChairs_release", "FlyingChairs_release/data"])
def test_the_root_may_be_the_folder_or_the_one_it_was_unpacked_into(downloads, below):
    assert Chairs(root=downloads / below).ids("val") == VAL


def test_the_environment_gives_the_root(downloads, monkeypatch):
    with pytest.raises(ConfigError, match=r"dataset\.root is not set.*DENSEFEED_DATA"):
        Sintel().setup()
    monkeypatch.setenv("DENSEFEED_DATA", str(downloads))
    assert Chairs().ids("val") == VAL


def test_a_root_may_start_at_home_or_be_a_link(downloads, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "chairs [v1]").symlink_to(downloads / "FlyingChairs_release")
    assert Chairs(root="~/chairs [v1]").ids("val") == Chairs(root="~").ids("val") == VAL


def test_two_copies_under_a_root_are_not_guessed_between(tmp_path):
    for name in ("old", "new"):
        empty_sintel(tmp_path / name, 2)
    with pytest.raises(DataError, match=r"several folders look like Sintel: .*new, .*old"):
        Sintel(root=tmp_path).setup()


def test_nothing_is_written_to_the_root(tmp_path, cli):
    root = trees.sintel(tmp_path / "Sintel")
    paths = [root, *root.rglob("*")]
    for path in paths:
        path.chmod(0o555)
    before = {path: os.stat(path).st_mtime_ns for path in paths}  # chmod doesn't bind a superuser
    words = ["dataset=sintel", f"dataset.root={root}", "aug=raft", "normalize=mean"]
    try:
        assert not cli(*words, "cache=disk", f"cache.dir={tmp_path / 'cache'}").error
        assert {path: os.stat(path).st_mtime_ns for path in [root, *root.rglob("*")]} == before
        assert any((tmp_path / "cache").rglob("*"))
    finally:
        for path in paths:
            path.chmod(0o755)


# Official splits


@pytest.mark.parametrize(
    "place", ["FlyingChairs_train_val.txt", "chairs/FlyingChairs_train_val.txt", "chairs_split.txt"]
)
def test_chairs_split_file_is_found_in_the_folder_or_beside_it(tmp_path, place):
    trees.chairs(tmp_path / "chairs", count=3)
    trees.save(tmp_path / place, "1\r\n2\r\n1\r\n2\r\n")
    with warnings.catch_warnings(action="error"):
        assert Chairs(root=tmp_path / "chairs").ids("val") == ["pair_00002"]


@pytest.mark.parametrize(
    ("split", "problem"), [("12", "none is for pair 00003"), ("1x1", "line 2 is 'x'")]
)
def test_a_split_file_that_does_not_fit_is_refused(tmp_path, split, problem):
    with pytest.raises(DataError, match=problem):
        Chairs(root=trees.chairs(tmp_path, count=3, split=split)).setup()


@pytest.mark.parametrize(
    ("cls", "settings", "sizes", "prefix"),
    [
        (D.FlyingChairs2DataModule, {}, [2, 1], "val_"),
        (D.FlyingThings3DDataModule, {}, [4, 2], "TEST_"),
        (D.FlyingThings3DDataModule, {"edition": "subset"}, [2, 2], "val_"),
    ],
)
def test_a_split_by_folders_is_followed_whatever_val_split_says(
    downloads, cls, settings, sizes, prefix
):
    dm = cls(root=downloads, val_split=0.9, **settings)
    with pytest.warns(DataWarning, match="val_split is not used"):
        assert [len(dm.ids(split)) for split in ("train", "val")] == sizes
    assert all(name.startswith(prefix) for name in dm.ids("val"))


# Seeded splits


def test_a_seeded_split_keeps_scenes_whole_and_says_so(tmp_path):
    root = empty_sintel(tmp_path, 20)
    dm = Sintel(root=root, pass_name="both", val_split=0.25)
    with pytest.warns(DataWarning, match="no official split, so 20 of its 80"):
        held_out = scenes_of(dm, "val")
    assert len(held_out) == 5
    assert not held_out & scenes_of(dm, "train")
    for same in ({"pass_name": "clean"}, {"pass_name": "final"}, {"seed": 7}):
        assert scenes_of(Sintel(root=root, val_split=0.25, **same), "val") == held_out
    assert scenes_of(Sintel(root=root, val_split=0.25, split_seed=1), "val") != held_out
    assert scenes_of(Sintel(root=root), "val") < held_out


def test_the_seeded_split_never_changes_between_versions(tmp_path):
    assert scenes_of(Sintel(root=empty_sintel(tmp_path, 20)), "val") == {"s0", "s16"}


def test_a_share_that_divides_evenly_is_met_exactly(tmp_path):
    assert len(Sintel(root=empty_sintel(tmp_path, 50), val_split=0.14).ids("val")) == 14


@pytest.mark.parametrize(
    ("cls", "settings", "scene"),
    [
        (D.HD1KDataModule, {}, slice(7, 13)),
        (D.SpringDataModule, {}, slice(4)),
        (D.FlyingThings3DDataModule, {"edition": "half_res", "camera": "both"}, slice(6)),
        (D.FlowFolderDataModule, {}, slice(1)),
    ],
)
def test_no_scene_is_on_both_sides(downloads, cls, settings, scene):
    dm = cls(root=downloads / ("mine" if cls is D.FlowFolderDataModule else ""), **settings)
    train, val = ({name[scene] for name in dm.ids(split)} for split in ("train", "val"))
    assert train and val and not train & val


def test_val_split_zero_trains_on_everything(downloads):
    dm = Sintel(root=downloads, val_split=0)
    assert (len(dm.ids("train")), dm.val_dataloader()) == (6, [])


# Modes


@pytest.mark.parametrize(
    ("mode", "train", "val"),
    [
        ("train_with_val", TRAIN, VAL),
        ("train_noval", sorted(TRAIN + VAL), []),
        ("val", None, VAL),
        ("val_notrain", None, sorted(TRAIN + VAL)),
    ],
)
def test_what_each_labelled_mode_loads(downloads, mode, train, val):
    words = ["dataset=flying_chairs", f"dataset.root={downloads}", "batch_size=2"]
    dm = densefeed.load(*words, f"mode={mode}")
    dm.setup()
    assert loaded(dm.val_dataloader()) == val
    if train:
        assert loaded(dm.train_dataloader()) == train
    else:
        with pytest.raises(ConfigError, match=f"mode={mode} has no train data. Use mode="):
            dm.train_dataloader()


def test_mode_test_needs_no_training_folder(tmp_path):
    for number, frame in enumerate(trees.moving_pair()[:2], start=1):
        trees.save(tmp_path / f"test/clean/wall/frame_{number:04}.png", frame)
    dm = Sintel(root=tmp_path, mode="test")
    dm.setup()
    assert loaded(dm.test_dataloader()) == loaded(dm.predict_dataloader())
    assert dm.ids("test") == ["wall/frames_0001_0002"]
    with pytest.raises(ConfigError, match="mode=test has no val data"):
        dm.val_dataloader()


# val_dataset


@pytest.mark.parametrize("mode", ["train_with_val", "train_noval"])
def test_a_val_dataset_without_a_split_is_used_whole_and_takes_our_steps(downloads, mode):
    steps = {"crop": T.RandomCrop((20, 20)), "pad": T.Pad(32), "mode": mode, "batch_size": 6}
    dm = Chairs(root=downloads, val_dataset=Sintel(root=downloads), **steps)
    assert len(dm.ids("train")) == (4 if mode == "train_with_val" else 6)
    assert first(dm.val_dataloader())["flow"].shape == (6, 2, 64, 64)


def test_a_val_dataset_with_a_split_gives_its_held_out_part(downloads):
    assert Sintel(root=downloads, val_dataset=Chairs(root=downloads)).ids("val") == VAL
    seeded = Sintel(root=downloads, val_split=0.2)
    assert Chairs(root=downloads, val_dataset=seeded).ids("val") == seeded.ids("val")


def test_val_dataset_on_the_command_line_gets_steps_that_suit_it(downloads):
    words = ["experiment=raft_chairs", f"dataset.root={downloads}", "eval_batch_size=1"]
    dm = densefeed.load(*words, "val_dataset=kitti_flow_2015", f"val_dataset.root={downloads}")
    batches = list(dm.val_dataloader())
    assert len(batches) == 3
    padding = batches[2]["padding"][0, 0]  # 49x68: KITTI's padding is all at the bottom
    assert padding.shape == (56, 72)
    assert not padding[:49, 2:70].any()


def test_a_val_dataset_must_give_the_same_kind_of_batch(downloads):
    with pytest.raises(ConfigError, match="must be a flow dataset"):
        Chairs(val_dataset=D.Voc2012DataModule())
    other = Sintel(root=downloads, normalize="signed")
    with pytest.raises(ConfigError, match="must agree on normalize"):
        Chairs(root=downloads, val_dataset=other).setup()
