"""Unlabelled images from a second dataset, as DAFormer has them."""

import shutil

import pytest

import densefeed
from densefeed import ConfigError
from densefeed.datamodules import CityscapesDataModule, Gta5DataModule
from densefeed.transforms import Resize
from tests.support import trees
from tests.support.batches import first, stream

TARGET = "unlabelled/ulm_000000_000019"


@pytest.fixture
def root(tmp_path):
    trees.gta5(tmp_path / "game")
    shutil.rmtree(trees.cityscapes(tmp_path / "cityscapes") / "gtFine/train")  # never read
    return tmp_path


def daformer(root, *words):
    sizes = ("scale.size=[36,64]", "val_dataset.scale.size=[24,48]", "crop.size=[24,24]")
    words = (f"dataset.root={root}", "rare_class_pixels=100", *sizes, *words)
    return densefeed.load("experiment=daformer_gta5_cityscapes", *words)


def test_half_of_each_batch_is_the_other_datasets_at_its_own_scale(root):
    dm = daformer(root)
    assert dm.ids("train") == ["00001", "00002", "00003", TARGET]
    for batch in dm.train_dataloader():
        labelled = batch["is_labelled"]
        assert labelled.tolist() == [name != TARGET for name in batch["id"]]
        assert labelled.sum() == 2 and (batch["label"][~labelled] == 255).all()
        assert batch["transform"][:, 1, 1].tolist() == [0.75 if it else 0.5 for it in labelled]
        assert batch["image_strong"].shape == (4, 1, 3, 24, 24) and not batch["strong_box"].any()
    batch = first(dm.val_dataloader())
    assert batch["id"] == ["ulm_000001_000019"] and batch["label"].shape == (1, 24, 32)
    assert dm.replay(0, id=TARGET).params[0]["scale"]["size"] == (24, 32)
    assert first(dm.unlabelled_dataloader("val_dataset:train"))["id"] == [TARGET]


def test_its_batches_repeat_in_processes_and_after_a_resume(root):
    expected = stream(daformer(root, "steps_per_epoch=3").train_dataloader())
    dm = daformer(root, "steps_per_epoch=3", "worker_type=process", "num_workers=1")
    first(dm.train_dataloader())
    resumed = daformer(root, "steps_per_epoch=3", "cache=memory")
    resumed.load_state_dict(dm.state_dict())
    dm.teardown()
    assert stream(resumed.train_dataloader()) == expected[4:] != []


def test_a_mixture_takes_them_once(root):
    parts = [f"+dataset.parts.{name}={{dataset:gta5}}" for name in "ab"]
    names = daformer(root, "dataset=mix", *parts).ids("train")
    assert [name for name in names if "ulm" in name] == [f"a/{TARGET}"]


def test_in_python_the_val_dataset_brings_its_own_steps(root):
    other = CityscapesDataModule(scale=Resize((8, 16)))
    dm = Gta5DataModule(root=root, val_dataset=other, unlabelled="val_dataset:train", val_split=0)
    assert dm.replay(0, id=TARGET).params == [{"scale": {"size": (8, 16)}}]


@pytest.mark.parametrize(
    ("other", "fix"), [("none", "val_dataset=cityscapes"), ("gta5", "val_dataset.val_split=0.2")]
)
def test_a_val_dataset_with_no_training_part_gets_its_fix(root, other, fix):
    words = ("dataset=gta5", f"dataset.root={root}", "unlabelled=val_dataset:train")
    with pytest.raises(ConfigError, match=fix):
        densefeed.load(*words, f"val_dataset={other}").setup()
