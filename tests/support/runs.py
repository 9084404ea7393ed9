"""Overrides for tiny training runs, and helpers that read what the runs leave."""

import signal
import sys

import pytest
import torch

SMALL = ("dataset.num_samples=16", "dataset.size=[32,48]", "batch_size=4", "trainer.max_epochs=1")
MORTAL = ("model=custom", "model._target_=tests.support.models.Mortal")
FIT = (
    *("command=fit", "dataset.num_samples=24", "dataset.size=[32,48]", "global_batch_size=4"),
    *("eval_batch_size=1", "trainer.max_epochs=2", "trainer.accumulate_grad_batches=2"),
    *("model=custom", "model._target_=tests.support.models.Dropping", "num_workers=0"),
    *("trainer.accelerator=cpu", "trainer.log_every_n_steps=1"),
)
BY_STEPS = ("trainer.max_epochs=null", "trainer.max_steps=7")
CAN_FORK = sys.platform == "linux" and not torch.cuda.is_available()
# Forked ranks start much sooner than spawned ones, since they need not import torch again.
FORKED = ("trainer.strategy=ddp_fork",) if CAN_FORK else ()


_outcomes = {}


@pytest.fixture
def whole_run(cli):
    """Like `cli`, but it runs each list of overrides once. Tests must not change the folder."""

    def run(*overrides):
        if overrides not in _outcomes:
            _outcomes[overrides] = cli(*overrides)
        return _outcomes[overrides]

    return run


@pytest.fixture(autouse=True)
def signals():
    """Lets a test send SIGINT and SIGTERM to its own process."""
    # Python installs no SIGINT handler in a background job.
    interrupt = signal.signal(signal.SIGINT, signal.default_int_handler)
    terminate = signal.signal(signal.SIGTERM, lambda *_: None)
    yield
    signal.signal(signal.SIGINT, interrupt)  # Lightning turns it off as it shuts down
    signal.signal(signal.SIGTERM, terminate)


def weights(folder):
    saved = torch.load(folder / "checkpoints/last.ckpt", weights_only=True)["state_dict"]
    return torch.cat([value.flatten() for value in saved.values()])


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
