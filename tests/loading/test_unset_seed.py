"""An unset `seed` follows `seed_everything`."""

import multiprocessing
import os

import pytest
import torch.distributed
from pytorch_lightning import seed_everything

import densefeed
from densefeed import ConfigError
from tests.support.batches import first, stream


@pytest.fixture(autouse=True)
def no_host_seed(monkeypatch):
    for name in ("PL_GLOBAL_SEED", "PL_SEED_WORKERS"):
        monkeypatch.setenv(name, "0")  # so that it is removed afterwards
        monkeypatch.delenv(name)


def data(*overrides):
    small = ("dataset.num_samples=18", "dataset.size=[48,64]", "batch_size=4", "num_workers=0")
    return densefeed.load(*small, "aug=basic", *overrides)


def test_it_follows_the_host_and_a_given_seed_does_not():
    zero, seven = (stream(data(f"seed={seed}").train_dataloader()) for seed in (0, 7))
    assert stream(data().train_dataloader()) == zero != seven
    made_before = data().train_dataloader()
    seed_everything(7)
    assert stream(made_before) == stream(data().train_dataloader()) == seven
    assert stream(data("seed=0").train_dataloader()) == zero


def test_seeding_again_in_the_middle_of_training_changes_nothing():
    seed_everything(7)
    epoch = stream(loader := data().train_dataloader())
    seed_everything(8)
    assert epoch + stream(loader) == stream(data("seed=7").train_dataloader(), 2)


def test_a_resumed_run_keeps_the_checkpoints_seed():
    """Up to 0.2.0, a program that called `seed_everything(7)` stored the seed 0."""
    first((saved := data("seed=0")).train_dataloader())
    seed_everything(7)
    loader = data().train_dataloader()
    loader.load_state_dict(saved.state_dict())
    assert stream(loader) == stream(data("seed=0").train_dataloader())[4:]
    with pytest.raises(ConfigError, match="seed saved"):
        data("seed=7").load_state_dict(saved.state_dict())


def test_ranks_that_add_their_rank_to_the_seed_share_rank_zeros(tmp_path):
    context = multiprocessing.get_context("fork")
    seeds, dm = context.Array("i", 4), data()

    def run(rank):
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        where = f"file://{tmp_path}/store"
        torch.distributed.init_process_group("gloo", where, world_size=2, rank=rank)
        for turn, seed in enumerate((40, 50)):
            seed_everything(seed + rank)
            seeds[2 * turn + rank] = dm.loaders.seed
        torch.distributed.barrier()

    ranks = [context.Process(target=run, args=(rank,)) for rank in range(2)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join(120)
    assert list(seeds) == [40, 40, 50, 50]
