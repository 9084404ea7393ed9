"""`command.keep=best` reports the best validation, and keeps its weights."""

import pytest
import torch

from tests.support.runs import FORKED

FIT = (
    *("command=fit", "dataset.num_samples=12", "dataset.size=[32,48]", "global_batch_size=4"),
    *("trainer.max_epochs=4", "trainer.accelerator=cpu", "num_workers=0", "model=custom"),
    *("model._target_=tests.support.scripted.Scripted", "+model.scores=[1,5,5,2]"),
)
BEST = (*FIT, "command.keep=best", "better=higher")
CALLBACK = "+trainer.callbacks=[{{_target_:lightning.pytorch.callbacks.{},monitor:score,{}}}]"


def saved(outcome, name):
    checkpoint = torch.load(outcome.folder / f"checkpoints/{name}.ckpt", weights_only=True)
    return checkpoint["global_step"], checkpoint["state_dict"]["weight"].tolist()


def reported(outcome):
    assert outcome.error is None, outcome.output
    return outcome.summary["metric"]["value"], outcome.summary.get("best", {}).get("step")


def test_the_run_reports_and_keeps_its_best_epoch(whole_run):
    best, short = whole_run(*BEST), whole_run(*FIT, "trainer.max_epochs=2")
    assert best.summary["best"] == {
        "checkpoint": str(best.folder / "checkpoints/best.ckpt"),
        "metric": "score",
        "better": "higher",
        "value": 5,
        "epoch": 1,
        "step": 6,
    }
    assert best.summary["metrics"] == short.summary["metrics"]
    assert saved(best, "best") == saved(short, "last")
    assert saved(best, "last") == saved(whole_run(*FIT), "last")
    assert "optimistic" in best.output
    assert reported(whole_run(*FIT)) == (2, None)
    assert not (short.folder / "checkpoints/best.ckpt").exists()


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ([CALLBACK.format("EarlyStopping", "mode:max,patience:2")], (5, 6)),
        ([CALLBACK.format("ModelCheckpoint", "mode:min")], (1, 3)),
        (["+model.stops_itself=true"], (5, 6)),
        ([CALLBACK.format("EarlyStopping", "mode:max,patience:2"), "command.keep=last"], (2, None)),
        (["command.keep=best", "better=lower", "model.scores=[nan,3,1,nan]"], (1, 9)),
    ],
)
def test_which_epoch_is_reported(cli, settings, expected):
    assert reported(cli(*FIT, *settings)) == expected


def test_a_validation_within_an_epoch_can_be_the_best(cli):
    within = ("+trainer.val_check_interval=1", "+model.every=1", "trainer.max_epochs=1")
    best, short = cli(*BEST, *within), cli(*FIT, *within, "trainer.max_steps=2")
    assert reported(best) == (5, 2)
    assert saved(best, "best") == saved(short, "last")


def test_a_run_stopped_in_each_phase_ends_as_a_whole_one(cli, whole_run):
    resume = "ckpt_path=null"
    for hook in ("epoch_end", "validation", "epoch_end", "train"):
        stopped = cli(*BEST, resume, f"+model.hook={hook}")
        assert stopped.error == 130
        resume = f"ckpt_path={stopped.summary['checkpoint']}"
    whole = whole_run(*BEST)
    for start in (resume, f"ckpt_path={whole.summary['best']['checkpoint']}"):
        resumed = cli(*BEST, start)
        assert reported(resumed) == (5, 6)
        assert all(saved(resumed, name) == saved(whole, name) for name in ("best", "last"))


def test_a_finished_runs_best_stays_until_its_continuation_succeeds(cli):
    first = cli(*BEST, "trainer.max_epochs=1")
    before = saved(first, "best")
    resume = f"ckpt_path={first.summary['checkpoint']}"
    stopped = cli(*BEST, resume, "+model.hook=epoch_end", folder=first.folder)
    assert stopped.error == 130
    assert saved(first, "best") == before
    resume = f"ckpt_path={first.folder}/checkpoints/continued.ckpt"
    assert reported(cli(*BEST, resume, folder=first.folder)) == (5, 6)
    assert saved(first, "best")[0] == 6
    assert {path.stem for path in (first.folder / "checkpoints").iterdir()} == {"best", "last"}


def test_a_users_callback_that_writes_best_ckpt_chooses_it(cli, tmp_path):
    own = f"mode:min,dirpath:{tmp_path}/checkpoints,filename:best"
    outcome = cli(*BEST, CALLBACK.format("ModelCheckpoint", own), folder=tmp_path)
    assert reported(outcome) == (1, 3)
    assert saved(outcome, "best")[0] == 3


def test_a_best_epoch_needs_validation_and_a_direction(cli):
    assert "needs validation data" in cli(*BEST, "mode=train_noval").error
    assert "Set better=higher or better=lower" in cli(*FIT, "command.keep=best").error


@pytest.mark.slow
def test_two_ranks_keep_the_best_epoch(cli):
    outcome = cli(*BEST, "trainer.devices=2", *FORKED)
    assert reported(outcome) == (5, 6)
    assert saved(outcome, "best")[0] == 6
