"""Settings that are changed after construction, built by Hydra's `instantiate`, or extreme."""

import random

import numpy as np
import pytest
import torch
from hydra.utils import instantiate
from omegaconf import OmegaConf

import densefeed
from densefeed import ConfigError, DataError, DataWarning
from densefeed import transforms as T
from densefeed.datamodules import (
    MixDataModule,
    Part,
    SegmentationFolderDataModule,
    SyntheticFlowDataModule,
    SyntheticSegmentationDataModule,
)
from densefeed.formats.images import write_image
from densefeed.loading.rows import Memory
from densefeed.transforms import lidar as L
from tests.support.batches import first, stream
from tests.support.toy import toy_data


@pytest.mark.parametrize(
    "change",
    [
        {"crop": T.CenterCrop((16, 16))},
        {"aug": [T.ColorJitter()]},
        {"normalize": "signed"},
        {"mode": "train_noval"},
        {"exclude": ["train_0001/frames_0001_0002"]},
        {"occlusions": True},
        {"seed": 3},
        {"batch_size": 6},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_setting_that_is_changed_later_takes_effect(change):
    def batches(dm):
        return stream(dm.to_device(batch, "cpu") for batch in dm.train_dataloader())

    dm, fresh = toy_data(), toy_data(**change)
    assert batches(dm) != batches(fresh)
    setattr(dm, *next(iter(change.items())))
    assert batches(dm) == batches(fresh)


def test_a_wrong_change_is_refused_and_undone():
    dm = toy_data()
    for name, value in (("crop", (8, 8)), ("batch_size", 0), ("aug", [L.ShufflePoints()])):
        with pytest.raises(ConfigError, match=name):
            setattr(dm, name, value)
    assert stream(dm.train_dataloader()) == stream(toy_data().train_dataloader())


def test_a_mixture_hands_a_later_change_to_its_parts():
    parts = {n: Part(SyntheticSegmentationDataModule(num_samples=8, size=(32, 48))) for n in "ab"}
    dm = MixDataModule(parts=parts)
    first(dm.train_dataloader())
    dm.crop = T.CenterCrop((8, 8))
    assert first(dm.train_dataloader())["image"].shape[-2:] == (8, 8)


@pytest.mark.parametrize("form", [list, lambda steps: dict(zip("ab", steps, strict=True))])
def test_instantiate_builds_steps_and_parts_from_yaml(form):
    def node(name, **settings):
        return {"_target_": f"densefeed.{name}", **settings}

    steps = form([node("transforms.HorizontalFlip", p=0.5), node("transforms.RandomErase")])
    flow = node("datamodules.SyntheticFlowDataModule", num_samples=20, size=[32, 48], aug=steps)
    parts = {"a": node("datamodules.Part", dataset=flow)}
    config = OmegaConf.create(node("datamodules.MixDataModule", parts=parts, _convert_="all"))
    aug = form([T.HorizontalFlip(p=0.5), T.RandomErase()])
    flow = SyntheticFlowDataModule(num_samples=20, size=(32, 48), aug=aug)
    plain = MixDataModule(parts={"a": Part(flow)})
    assert stream(instantiate(config).train_dataloader()) == stream(plain.train_dataloader())


@pytest.mark.parametrize(
    "word", ["batch_size=1000000000", f"batch_size={10**400}", "num_workers=99999", "num_gpus=1e30"]
)
def test_a_huge_number_is_refused_by_name(word):
    with pytest.raises(ConfigError, match=word.partition("=")[0]):
        first(densefeed.load(word, "dataset.num_samples=8").train_dataloader())


def stops(frames, rng):
    return next(iter(()))


@pytest.mark.parametrize("workers", [{"num_workers": 0}, {}, {"worker_type": "process"}], ids=str)
def test_a_stopiteration_in_a_step_is_an_error(workers):
    with pytest.raises(RuntimeError, match=r"Sample train_.*StopIteration"):
        list(toy_data(aug=[stops], **workers).train_dataloader())


def draws_globally(frames, rng):
    legacy = np.random.randint(256)  # noqa: NPY002
    frames[:] = (random.randrange(256), legacy, int(torch.randint(256, ())))
    return frames


def test_global_generators_in_worker_processes_follow_the_sample():
    def colours(workers):
        dm = toy_data(aug=[draws_globally], worker_type="process", num_workers=workers)
        loader = dm.train_dataloader()
        return [torch.cat([batch["images"][:, 0, :, 0, 0] for batch in loader]) for _ in range(2)]

    one, two = colours(1), colours(2)
    assert all(map(torch.equal, one, two)) and (one[0] != one[1]).any(0).all()


@pytest.mark.parametrize("where", ["dataset.parts.mine", "val_dataset"])
def test_a_message_names_the_setting_of_the_dataset_at_fault(where, tmp_path):
    for name in "ab":
        write_image(tmp_path / f"images/{name}.png", np.full((8, 8, 3), ord(name), np.uint8))
        write_image(tmp_path / f"masks/{name}.png", np.full((8, 8), 9, np.uint8))
    sound = SyntheticSegmentationDataModule(num_samples=8, size=(32, 48))
    mine = SegmentationFolderDataModule(root=tmp_path, classes=sound.class_names)
    if where == "val_dataset":
        dm = SyntheticSegmentationDataModule(num_samples=8, size=(32, 48), val_dataset=mine)
    else:
        dm = MixDataModule(parts={"mine": Part(mine)})
    with pytest.raises(DataError, match=rf" {where}\.classes"):
        first(dm.val_dataloader())


@pytest.fixture
def pretend_pinning(monkeypatch):
    """Ordinary memory in place of pinned. Returns the address of each block that is asked for."""
    blocks, empty = [], torch.empty

    def pinned_empty(*shape, pin_memory=False, **settings):
        tensor = empty(*shape, **settings)
        blocks.extend([tensor.data_ptr()] * pin_memory)
        return tensor

    monkeypatch.setattr(torch, "empty", pinned_empty)
    monkeypatch.setattr(torch.Tensor, "is_pinned", lambda tensor: True)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    return blocks


@pytest.mark.parametrize(
    "view", [lambda a: a, lambda a: a[2:], lambda a: a.reshape(-1), lambda a: a.view(np.int32)]
)
def test_a_pinned_view_lies_on_the_storage_that_torch_gave_out(view, pretend_pinning):
    memory = Memory(pinned=True)
    array = memory.empty((4, 6), np.float32)
    array[:] = np.arange(24).reshape(4, 6)
    tensor = memory.tensor(view(array))
    assert tensor.untyped_storage().data_ptr() == pretend_pinning[0]
    assert tensor.data_ptr() == view(array).ctypes.data
    assert np.array_equal(tensor.numpy(), view(array))


@pytest.mark.parametrize(("setting", "pins"), [(None, True), (False, False)])
def test_pinning_is_decided_when_a_pass_begins(setting, pins, pretend_pinning, monkeypatch):
    loader = toy_data(pin_memory=setting, num_workers=0).train_dataloader()
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    first(loader)
    assert bool(pretend_pinning) == pins


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without CUDA")
def test_pinning_without_cuda_is_warned_of():
    with pytest.warns(DataWarning, match="pin_memory"):
        first(toy_data(pin_memory=True).train_dataloader())


def test_a_seed_of_any_size_trains(cli):
    small = ("dataset.num_samples=8", "dataset.size=[32,48]", "trainer.max_steps=1")
    assert cli("command=fit", f"seed={10**30}", *small).summary["status"] == "ok"


def test_a_file_with_a_line_break_in_its_name_is_listed(tmp_path):
    write_image(tmp_path / "a\nb.png", np.zeros((8, 8, 3), np.uint8))
    dm = SegmentationFolderDataModule(root=tmp_path, classes=["a", "b"], mode="test")
    assert dm.ids("test") == ["a\nb"]
