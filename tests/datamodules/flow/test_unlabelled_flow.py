"""Training flow on frames without labels, and `images_strong`."""

import shutil

import pytest
import torch
from support import trees
from support.checking import check
from support.videos import write_video

import densefeed
from densefeed.datamodules import FlowFolderDataModule, SintelDataModule
from densefeed.errors import ConfigError, DataError, DataWarning

pytestmark = pytest.mark.filterwarnings("ignore:.*has no official split")


def folder(root, **settings):
    return FlowFolderDataModule(root=root, num_workers=0, **settings)


@pytest.mark.parametrize("place", ["", "train"])
def test_bare_frames_train_only_if_that_is_asked_for(tmp_path, place):
    trees.flow_folder(tmp_path / place, extension=None)
    with pytest.raises(DataError, match="flow.* is missing" if place else "labelled=false"):
        folder(tmp_path).ids("train")
    dm = folder(tmp_path, labelled=False, backward=True, batch_size=4)
    (batch,) = dm.train_dataloader()
    assert batch["flow"].shape == (4, 2, *trees.SIZE)
    assert not any(batch[k].any() for k in ("flow", "valid", "flow_backward", "valid_backward"))
    assert not dm.ids("val")


def test_labels_that_are_there_are_not_read(tmp_path):
    trees.flow_folder(tmp_path)
    trees.save(tmp_path / "flow/a/9.flo", "damaged")
    dm = folder(tmp_path, labelled=False, batch_size=4)
    assert not next(iter(dm.train_dataloader()))["valid"].any()
    assert not check(dm)


def test_footage_joins_a_labelled_dataset_by_its_share(tmp_path):
    write_video(tmp_path / "footage/drive.mp4")
    trees.flow_folder(tmp_path / "footage/more", extension=None)
    dm = densefeed.load(
        *("dataset=sintel", f"dataset.root={trees.sintel(tmp_path / 'sintel')}"),
        *(f"unlabelled={tmp_path / 'footage'}", "labelled_share=0.5", "dataset.stride=2"),
        *("dataset.occlusions=true", "batch_size=4", "num_workers=0", "aug=raft"),
    )
    assert {"unlabelled/drive/000009_000011", "unlabelled/more/frames/a/9"} < set(dm.ids("train"))
    for batch in dm.train_dataloader():
        assert batch["is_labelled"].sum() == 2
        assert torch.equal(batch["valid"].flatten(1).any(1), batch["is_labelled"])
        assert not batch["occluded"][~batch["is_labelled"]].any()
    assert not [finding for finding in check(dm) if finding["id"].startswith("unlabelled")]


def test_a_copy_of_validation_footage_is_left_out(tmp_path):
    trees.flow_folder(tmp_path / "own/train", scenes="a")
    trees.flow_folder(tmp_path / "own/val", scenes="ab")
    shutil.rmtree(tmp_path / "own/val/frames/a"), shutil.rmtree(tmp_path / "own/val/flow/a")
    shutil.copytree(tmp_path / "own/val/frames/b", tmp_path / "footage/copy")
    write_video(tmp_path / "footage/new.mp4", 2)
    with pytest.warns(DataWarning, match="leaves out 2 validation images"):
        ids = folder(tmp_path / "own", unlabelled=tmp_path / "footage").ids("train")
    assert ids == ["train/a/9", "train/a/10", "unlabelled/new/000000_000001"]


def test_the_test_split_trains_as_clips_and_still_predicts_without_flow(tmp_path):
    dm = SintelDataModule(root=trees.sintel(tmp_path), unlabelled="test", frames=3, batch_size=1)
    dm.num_workers = 0
    bare = [batch for batch in dm.train_dataloader() if batch["id"][0].startswith("unlabelled")]
    assert bare
    assert all(b["valid"].shape[1] == 2 and not b["valid"].any() for b in bare)
    dm.mode = "test"
    assert "flow" not in next(iter(dm.predict_dataloader()))


@pytest.mark.parametrize("frames", [2, 3])
def test_strong_frames_lie_on_unchanged_frames(tmp_path, frames):
    trees.flow_folder(tmp_path, extension=None)
    settings = (
        *("dataset=flow_folder", f"dataset.root={tmp_path}", "dataset.labelled=false"),
        *(f"dataset.frames={frames}", "aug.hflip.p=0.5", "aug.rotate.p=1", "pad=zero"),
        *("batch_size=2", "num_workers=0"),
    )

    def batch(*more):
        dm = densefeed.load(*settings, *more)
        return dm.to_device(next(iter(dm.train_dataloader())), "cpu")

    plain = batch()
    erased = batch(
        "strong=raft",
        "strong.steps.color.p=0",
        "strong.steps.erase.p=1",
        "strong.steps.erase.side=[9,9]",
    )
    coloured = batch("strong=raft", "strong.steps.erase.p=0", "strong.steps.color.hue=0")
    assert torch.equal(plain["images"], erased["images"])
    assert torch.equal(plain["images"], coloured["images"])
    changed = (erased["images_strong"] != plain["images"]).any(2).sum((2, 3))
    assert not changed[:, :-1].any()
    assert 0 < changed[:, -1].max() <= 2 * 11**2
    strong = coloured["images_strong"]
    assert strong.dtype == torch.float32
    assert (strong != plain["images"]).any(2)[~plain["padding"]].float().mean() > 0.9
    greys = [each.mean(2)[0, 0][~plain["padding"][0, 0]] for each in (strong, plain["images"])]
    assert torch.corrcoef(torch.stack(greys))[0, 1] > 0.8


def test_settings_that_would_mislead_are_named(tmp_path, cli):
    trees.flow_folder(tmp_path)
    with pytest.raises(ConfigError, match="labelled is false, so unlabelled"):
        folder(tmp_path, labelled=False, unlabelled="test")
    with pytest.raises(ConfigError, match="strong=unimatch does not fit flow"):
        folder(tmp_path, strong="unimatch")
    with pytest.warns(DataWarning, match=r"aug.(color|erase) changes images too"):
        folder(tmp_path, strong="raft", aug="raft").ids("train")
    outcome = cli(
        "command=fit", "dataset=flow_folder", f"dataset.root={tmp_path}", "dataset.labelled=false"
    )
    assert "photometric loss" in outcome.error


def test_a_mixtures_part_without_labels_is_marked(tmp_path):
    write_video(tmp_path / "footage/drive.mp4")
    dm = densefeed.load(
        "dataset=mix",
        f"+dataset.parts.own={{dataset:flow_folder,root:{tmp_path}/footage,labelled:false}}",
        f"+dataset.parts.sintel={{dataset:sintel,root:{trees.sintel(tmp_path / 'sintel')}}}",
        *("labelled_share=0.5", "batch_size=4", "num_workers=0"),
    )
    batch = next(iter(dm.train_dataloader()))
    assert batch["is_labelled"].tolist() == [name.startswith("sintel") for name in batch["id"]]
    assert batch["is_labelled"].sum() == 2
