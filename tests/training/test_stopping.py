"""SIGTERM leaves a summary, and a checkpoint that resumes as if it had never come."""

import json
import sys

import pytest
import torch

from tests.support.runs import BY_STEPS, FIT, FORKED, weights


def stopped_at(folder):
    """The checkpoint that a stopped run's summary names, and its step."""
    summary = json.loads((folder / "summary.json").read_text())
    assert summary["error"] == "The run was interrupted."
    path = summary["checkpoint"]
    return f"ckpt_path={path}", torch.load(path, weights_only=True)["global_step"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "moments"),
    [
        (
            (),
            [
                ("init", 1, 1),
                ("train", 1, 2),
                ("validation", 1, 3),
                ("epoch_end", 1, 3),
                ("train", 5, 6),
            ],
        ),
        (BY_STEPS, [("validation", 2, 3), ("epoch_end", 1, 3), ("train", 3, 5)]),
        (("+trainer.val_check_interval=3",), [("validation", 1, 2)]),
        (("+trainer.val_check_interval=2",), [("validation", 1, 1), ("train", 2, 2)]),
        (("trainer.check_val_every_n_epoch=3",), [("train", 6, 3), ("validation", 1, 6)]),
    ],
    ids=["epochs", "steps", "validation in accumulation", "validation in epoch", "rare validation"],
)
def test_a_run_stopped_again_and_again_ends_as_a_whole_one(cli, whole_run, settings, moments):
    whole, resume = whole_run(*FIT, *settings), "ckpt_path=null"
    for hook, call, step in moments:
        stopped = cli(*FIT, *settings, resume, f"+model.hook={hook}", f"+model.call={call}")
        assert stopped.error == 130
        resume, saved_step = stopped_at(stopped.folder)
        assert saved_step == step
    resumed = cli(*FIT, *settings, resume)
    assert weights(resumed.folder).equal(weights(whole.folder))
    assert resumed.summary["metric"] == whole.summary["metric"]
    assert resumed.summary["curves"] == whole.summary["curves"]


@pytest.mark.parametrize(("every", "batches"), [(1, 3), (1, 6), ("null", 8)])
def test_routine_checkpoints_resume_with_the_same_dropout(
    cli, whole_run, monkeypatch, every, batches
):
    def crash(model, hook):
        if len(model.seen) == batches:
            raise MemoryError

    with monkeypatch.context() as patch:
        patch.setattr("tests.support.models.Dropping._reach", crash)
        sweep = cli("-m", *FIT, f"command.checkpoint_every={every}")
    resumed = cli(*FIT, f"ckpt_path={sweep.folder}/0/checkpoints/last.ckpt")
    assert weights(resumed.folder).equal(weights(whole_run(*FIT).folder))


def test_a_checkpoint_with_no_generators_resumes(cli, whole_run, tmp_path):
    first = whole_run(*FIT, "trainer.max_epochs=1")
    saved = torch.load(first.summary["checkpoint"], weights_only=True)
    path = tmp_path / "older.ckpt"
    del saved["densefeed_generators"]
    torch.save(saved, path)
    resumed = cli(*FIT, f"ckpt_path={path}").summary["checkpoint"]
    assert torch.load(resumed, weights_only=True)["global_step"] == 6


def test_another_command_stops_at_once_with_a_summary(cli):
    stopped = cli(*FIT, "command=validate", "+model.hook=init")
    assert stopped.error == 130 and stopped.summary["error"] == "The run was interrupted."


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="SIGTERM cannot be caught")
def test_ranks_stop_together_whichever_process_is_told(cli, start, finish, torchrun, tmp_path):
    ddp = (*FIT, "trainer=ddp")
    # The first start of these ranks dies, so the signal has come before the first step.
    early = cli(*ddp, "+model.hook=spawn", f"+model.to=[{tmp_path}/once]")
    resume, step = stopped_at(early.folder)
    assert (early.error, step) == (130, 1)
    parent = cli(*ddp, *FORKED, resume, "+model.hook=train", "+model.to=[parent]")
    resume, step = stopped_at(parent.folder)
    assert parent.error == 130 and step in (2, 3)
    one_rank = ("+model.hook=validation", "+model.rank=1", f"hydra.run.dir={tmp_path}/one")
    finish(start(*torchrun(2), "run.py", *ddp, resume, *one_rank), 1)
    resume, step = stopped_at(tmp_path / "one")
    assert step == 3
    resumed, whole = (cli(*ddp, *FORKED, start_at) for start_at in (resume, "ckpt_path=null"))
    assert weights(resumed.folder).equal(weights(whole.folder))
    states = torch.load(resumed.summary["checkpoint"])["densefeed_generators"]["states"]["cpu"]
    assert not states[0].equal(states[1])
