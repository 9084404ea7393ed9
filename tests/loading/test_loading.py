"""Order, workers, memory and the promise that a sample depends on (seed, epoch, position) alone."""

import gc
import os
import pickle
import random
import signal
import threading
import time
from collections import Counter

import cv2
import numpy as np
import pytest
import torch

import densefeed
from densefeed import ConfigError, DataError, DataWarning
from densefeed import transforms as T
from densefeed.datamodules import SyntheticFlowDataModule
from densefeed.loading.order import Shard, evaluation_batches
from densefeed.loading.rows import Memory
from tests.support import trees
from tests.support.batches import fingerprints, first, stream


def small(*words):
    recipe = ["aug=raft", "scale=random", "crop=random", "crop.size=[32,40]", "batch_size=4"]
    return densefeed.load("dataset.num_samples=18", "dataset.size=[48,64]", *recipe, *words)


def workers():
    return [thread for thread in threading.enumerate() if thread.name.startswith("densefeed")]


@pytest.mark.parametrize(
    "words",
    [
        ["num_workers=1"],
        ["num_workers=5", "prefetch_mb=0.001"],
        ["num_workers=2", "worker_type=thread"],
        ["num_workers=5", "worker_type=thread", "prefetch_mb=0.001"],
        ["cache=memory"],
        ["cache=disk"],
        ["batch_size=2", "num_gpus=2"],
        ["batch_size=null", "global_batch_size=8", "num_gpus=4"],
    ],
)
def test_no_setting_of_the_machinery_changes_a_bit(words):
    expected = stream(small("num_workers=0").train_dataloader(), 2)
    assert len(set(expected)) == 32
    assert stream(small(*words).train_dataloader(), 2) == expected


def test_another_seed_gives_other_samples():
    assert not set(stream(small().train_dataloader())) & set(
        stream(small("seed=1").train_dataloader())
    )


def test_global_state_is_neither_read_nor_written():
    def states():
        legacy = np.random.get_state()[1].tobytes()  # noqa: NPY002
        return random.getstate(), legacy, torch.get_rng_state().tolist(), cv2.getNumThreads()

    before = states()
    expected = stream(small().train_dataloader())
    stream(small("worker_type=thread").val_dataloader())
    assert states() == before
    random.seed(5), np.random.seed(5), torch.manual_seed(5)  # noqa: NPY002
    assert stream(small().train_dataloader()) == expected


def test_plain_constructors_give_what_the_command_lines_words_give():
    aug = [T.HorizontalFlip(p=0.5), T.VerticalFlip(p=0.5)]
    dm = SyntheticFlowDataModule(
        num_samples=18, size=(48, 64), crop=T.RandomCrop((32, 40)), aug=aug, batch_size=4
    )
    assert stream(dm.train_dataloader()) == stream(
        small("aug=basic", "scale=none").train_dataloader()
    )
    assert stream(pickle.loads(pickle.dumps(dm)).train_dataloader()) == stream(
        dm.train_dataloader()
    )


def test_each_iterator_is_the_next_epoch_and_drops_the_partial_batch():
    loader = small().train_dataloader()
    iter(loader)  # one that is never used does not count
    assert first(loader)["epoch"].tolist() == [0] * 4
    batches = list(loader)
    assert len(batches) == len(loader) == 4
    assert torch.cat([b["position"] for b in batches]).tolist() == list(range(16))
    assert {int(b["epoch"][0]) for b in batches} == {1}
    assert len({name for b in batches for name in b["id"]}) == 16


def test_steps_per_epoch_cuts_one_endless_stream():
    loader = small("steps_per_epoch=3").train_dataloader()
    names = [name for _ in range(3) for batch in loader for name in batch["id"]]
    assert len(names) == 36 and len(set(names[:18])) == len(set(names[18:])) == 18
    assert names[:18] != names[18:]


def test_fewer_samples_than_a_batch_repeat_with_a_warning():
    with pytest.warns(DataWarning, match="18 samples, fewer than one batch of 40"):
        [batch] = small("batch_size=40").train_dataloader()
    assert set(Counter(batch["id"]).values()) == {2, 3}
    assert len(set(fingerprints(batch))) == 40


def test_validation_is_never_random():
    dm = small("mode=val_notrain")
    assert stream(dm.val_dataloader()) == stream(
        small("mode=val_notrain", "seed=3").val_dataloader()
    )
    assert first(dm.val_dataloader())["flow"].shape == (4, 2, 48, 64)


@pytest.mark.parametrize("size", [1, 2, 7, 12, 13])
@pytest.mark.parametrize("world", [1, 2, 3])
def test_each_validation_sample_counts_once_and_ranks_stay_in_step(size, world):
    ranks = [list(evaluation_batches(size, Shard(2 * world, rank, world))) for rank in range(world)]
    assert len({tuple(map(len, batches)) for batches in ranks}) == 1
    keys = [key for batches in ranks for batch in batches for key in batch]
    assert sorted(key.record for key in keys if not key.filler) == list(range(size))
    assert sum(key.filler for key in keys) < world


def test_a_held_batch_or_a_view_of_it_is_never_overwritten():
    loader = densefeed.load("dataset.num_samples=16", "aug=raft", "batch_size=2").train_dataloader()
    held = [(batch["flow"][1, :, 5:], batch["flow"][1, :, 5:].clone()) for batch in loader]
    stream(loader, 2)
    assert all(view.equal(copy) for view, copy in held)


def test_memory_is_reused_once_it_is_let_go():
    memory = Memory()
    tensor = memory.tensor(memory.empty((1 << 20,), np.uint8))[5:]
    address = tensor.data_ptr() - 5
    assert memory.empty((1 << 20,), np.uint8).ctypes.data != address
    del tensor
    assert memory.empty((1 << 20,), np.uint8).ctypes.data == address


def test_the_threads_prefetch_is_bounded_in_bytes():
    made = []

    def count(frames, rng):
        made.append(1)
        return frames

    settings = {"num_samples": 18, "size": (48, 64), "batch_size": 1, "num_workers": 4}
    settings["worker_type"] = "thread"
    for _ in SyntheticFlowDataModule(**settings, aug=[count], prefetch_mb=0.01).train_dataloader():
        threading.Event().wait(0.05)
        break
    assert len(made) <= 2


def explode(frames, rng):
    raise KeyError("boom")


@pytest.mark.parametrize("settings", [{"num_workers": 0}, {}, {"worker_type": "thread"}])
def test_a_workers_error_reaches_the_caller_with_the_samples_id(tmp_path, settings):
    dm = SyntheticFlowDataModule(num_samples=18, size=(48, 64), aug=[explode], **settings)
    with pytest.raises(RuntimeError, match=r"Sample train_\d+/frames_0001_0002: KeyError: 'boom'"):
        first(dm.train_dataloader())
    trees.save(trees.chairs(tmp_path) / "data/00003_flow.flo", b"PIEH")
    chairs = densefeed.datamodules.FlyingChairsDataModule(
        root=tmp_path, mode="val_notrain", **settings
    )
    with pytest.raises(DataError, match=r"^Sample pair_00003: .*00003_flow\.flo is not a \.flo"):
        list(chairs.val_dataloader())
    assert not workers()


def test_breaking_out_or_ctrl_c_leaves_no_thread():
    gc.collect()
    loader = small("num_workers=3", "worker_type=thread").train_dataloader()
    for _ in loader:
        assert workers()
        break
    assert not workers()

    def interrupt(frames, rng):
        if once.acquire(blocking=False):
            os.kill(os.getpid(), signal.SIGINT)
        return frames

    once = threading.Lock()
    dm = SyntheticFlowDataModule(
        num_samples=18, size=(48, 64), aug=[interrupt], worker_type="thread"
    )
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        stream(dm.train_dataloader(), 100)
    signal.signal(signal.SIGINT, previous)
    for _ in range(500):  # one that was being started ends by itself, and cannot be joined yet
        if not workers():
            break
        time.sleep(0.01)
    assert not workers()


def test_replay_gives_the_loaders_sample_and_moves_nothing():
    dm = small("num_augments=2")
    loader = dm.train_dataloader()
    stream(loader)
    state = dm.state_dict()
    by_position = dm.replay(1, 5)
    assert dm.state_dict() == state
    batch = list(loader)[1]
    assert fingerprints(by_position.batch) == fingerprints(batch)[2:4]
    assert by_position.params[0] != by_position.params[1]
    assert dm.replay(1, id=batch["id"][2]).position == 5
    with pytest.raises(ConfigError, match="positions 0 to 15"):
        dm.replay(0, 16)
    with pytest.raises(ConfigError, match="no sample 'nope'"):
        dm.replay(0, id="nope")


@pytest.mark.parametrize("stop", [1, 4, 6])
def test_a_plain_loop_resumes_exactly(stop):
    expected = stream(small().train_dataloader(), 3)
    dm, seen = small(), []
    for batch in (batch for _ in range(2) for batch in dm.train_dataloader()):
        seen += fingerprints(batch)
        if len(seen) == 4 * stop:
            break
    resumed = small("batch_size=2", "num_gpus=2")
    resumed.load_state_dict(dm.state_dict())
    assert seen + stream(resumed.train_dataloader(), 3 - stop // 4) == expected


@pytest.mark.parametrize(
    ("word", "both"),
    [
        ("seed=7", r"saved: +0\n.*current: 7"),
        ("dataset.num_samples=16", r"18 samples.*\n.*16 samples"),
    ],
)
def test_a_state_from_other_data_is_refused_with_both_values(word, both):
    dm = small()
    first(dm.train_dataloader())
    with pytest.raises(ConfigError, match=both + r"(.|\n)*restart_data=true"):
        small(word).load_state_dict(dm.state_dict())
    afresh = small(word, "restart_data=true")
    afresh.load_state_dict(dm.state_dict())
    assert first(afresh.train_dataloader())["position"][0] == 0


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("unit", lambda x: x / 255),
        ("uint8", lambda x: x),
        ("float255", lambda x: x.float()),
        ("signed", lambda x: x / 127.5 - 1),
        (
            "imagenet",
            lambda x: (
                (x / 255 - torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1))
                / torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1)
            ),
        ),
    ],
)
def test_to_device_normalises_once(name, expected):
    dm = small(f"normalize={name}")
    batch = first(dm.val_dataloader())
    once = dm.to_device(batch, "cpu")
    torch.testing.assert_close(once["images"], expected(batch["images"]))
    assert dm.to_device(once, "cpu")["images"].equal(once["images"])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("kind", ["thread", "process"])
def test_pinned_batches_reach_the_gpu_intact(kind):
    torch.cuda.init()
    dm, reference = small(f"worker_type={kind}"), small("num_workers=0")
    torch.cuda._sleep(200_000_000)  # copies queue up behind this, while later batches are made
    moved = []
    for batch in dm.train_dataloader():
        assert batch["images"].is_pinned() and batch["flow"].is_pinned()
        moved.append(dm.to_device(batch, "cuda"))
    for on_gpu, batch in zip(moved, reference.train_dataloader(), strict=True):
        assert on_gpu["flow"].is_cuda and on_gpu["flow"].cpu().equal(batch["flow"])
        torch.testing.assert_close(on_gpu["images"].cpu(), batch["images"] / 255)
