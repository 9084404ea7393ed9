"""`command=fit`, `validate`, `predict` and `benchmark`."""

import json
import signal

import pytest
import torch

from tests.support.runs import MORTAL, SMALL, weights


def test_fit_validate_and_predict_agree(cli, whole_run):
    fitted = whole_run("command=fit", *SMALL)
    metric, checkpoint = fitted.summary["metric"], fitted.summary["checkpoint"]
    assert metric["name"] == "val/source/epe" and fitted.summary["curves"]["val/source/epe"]
    assert weights(cli("command=fit", *SMALL).folder).equal(weights(fitted.folder))
    for setting in ("ckpt_path", "init_from"):
        validated = cli("command=validate", f"{setting}={checkpoint}", "seed=3", *SMALL)
        assert validated.summary["metric"] == metric
    for mode, count in (("val", 2), ("test", 1)):
        predicted = cli("command=predict", f"ckpt_path={checkpoint}", f"mode={mode}", *SMALL)
        assert len(list(predicted.folder.glob("predictions/**/*.flo"))) == count


@pytest.mark.slow
@pytest.mark.parametrize("end", ["trainer.max_steps=10", "trainer.max_epochs=3"])
def test_a_run_that_ends_between_validations_reports_its_last_weights(cli, end):
    rarely = ("trainer.max_epochs=null", "trainer.check_val_every_n_epoch=2")
    fitted = cli("command=fit", *SMALL, *rarely, end).summary
    validated = cli("command=validate", f"ckpt_path={fitted['checkpoint']}", *SMALL).summary
    assert fitted["metric"] == validated["metric"]


@pytest.mark.slow
def test_a_checkpoint_resumes_its_own_data_and_starts_any(cli, whole_run, tmp_path):
    checkpoint = whole_run("command=fit", *SMALL).summary["checkpoint"]
    other = ("command=fit", *SMALL, "trainer.max_epochs=2", "seed=1")
    assert "seed saved:   0" in cli(*other, f"ckpt_path={checkpoint}").error
    assert cli(*other, f"ckpt_path={checkpoint}", "restart_data=true").error is None
    assert cli(*other, f"init_from={checkpoint}").error is None
    assert "another model's" in cli(*other, *MORTAL, f"init_from={checkpoint}").error
    (tmp_path / "cut.ckpt").write_bytes(b"PK\3\4")
    assert "cut.ckpt is damaged" in cli(*other, f"ckpt_path={tmp_path}/cut.ckpt").error
    assert "not a file" in cli(*other, f"ckpt_path={tmp_path}").error


@pytest.mark.slow
def test_a_users_model_learns_the_class_count_and_names_its_metric(cli):
    words = ("command=fit", "dataset=synthetic_segmentation", *SMALL, "model=custom")
    assert "model._target_ is not set" in cli(*words).error
    words += ("model._target_=tests.support.models.Segmenter",)
    assert "missing a required argument: 'classes'" in cli(*words).error
    words += ("+model.classes=dm.num_classes",)
    assert 0 < cli(*words, "metric=my/iou").summary["metric"]["value"] < 1
    assert "Did you mean my/iou?" in cli(*words, "metric=my/miou").error


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_weights(cli, start, finish, tmp_path):
    words = ("command=fit", *SMALL, *MORTAL, "aug=raft", "batch_size=2", "trainer.max_epochs=3")
    words += ("trainer.accumulate_grad_batches=2", "command.checkpoint_every=1")
    killed = start("run.py", *words, "+model.dies_at=12", f"hydra.run.dir={tmp_path}")
    whole = weights(cli(*words).folder)
    finish(killed, -signal.SIGKILL)
    assert not weights(tmp_path).equal(whole)
    assert weights(cli(*words, f"ckpt_path={tmp_path}/checkpoints/last.ckpt").folder).equal(whole)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_an_interrupted_run_says_how_to_resume_and_keeps_its_curves(cli, whole_run, name):
    words = ("command=fit", *SMALL, *MORTAL, "trainer.max_epochs=3")
    stopped = cli(*words, "+model.dies_at=6", f"+model.of={name}")
    assert stopped.error == 130 and stopped.summary["status"] == "failed"
    resumed, whole = cli(*words, stopped.output.split("Resume with ")[1].strip()), whole_run(*words)
    assert weights(resumed.folder).equal(weights(whole.folder))
    assert resumed.summary["curves"] == whole.summary["curves"]


@pytest.mark.slow
def test_an_interrupted_sweep_reports_its_finished_jobs(cli):
    dying = ("+model.of=SIGINT", "+model.dies_at=null,2,null")
    sweep = cli("-m", "command=fit", *SMALL, *MORTAL, *dying)
    assert sweep.error == 130
    assert [job["status"] for job in sweep.job_summaries] == ["ok", "failed"]
    assert "interrupted" in (sweep.folder / "report.html").read_text("utf-8")


@pytest.mark.slow
@pytest.mark.parametrize("dying", ["+model.of=SIGINT", "+model.of=SIGTERM"])
def test_an_interrupted_sweep_names_a_setting_that_had_yet_to_vary(cli, dying):
    sweep = cli(
        "-m", "command=fit", *SMALL, *MORTAL, dying, "aug=none,basic", "+model.dies_at=null,2"
    )
    assert sweep.error == 130 and len(sweep.job_summaries) == 2
    assert (sweep.folder / "results.csv").read_text().startswith("job,aug,model.dies_at,status")


def test_a_run_that_counts_steps_shows_no_last_epoch(cli):
    shown = cli("command=fit", *SMALL, *MORTAL, "trainer.max_epochs=null", "trainer.max_steps=2")
    assert "Epoch 0" in shown.output and "/-" not in shown.output


@pytest.mark.parametrize(
    "word",
    [
        *("model.lr=-1", "model.lr=fast", "model.lr=1e300"),
        *("trainer.num_nodes=0", "trainer.num_nodes=two", f"trainer.devices={10**30}"),
    ],
)
def test_a_wild_setting_of_a_fit_is_named(cli, word):
    assert word.partition("=")[0] in cli("command=fit", *SMALL, word).error


@pytest.mark.slow
def test_slips_in_resuming_are_pointed_out(cli):
    first = cli("command=fit", *SMALL, "aug=basic")
    checkpoint = f"ckpt_path={first.summary['checkpoint']}"
    again = cli("command=fit", *SMALL, checkpoint).summary
    assert "aug.hflip saved:   HorizontalFlip(p=0.5)" in again["warnings"][0]
    assert "nothing was trained" in again["warnings"][1]
    assert again["metric"] == first.summary["metric"]
    padded = cli("command=validate", *SMALL, checkpoint, "pad=edge").summary
    assert "pad.fill saved" in padded["warnings"][0]
    assert checkpoint in cli("command=fit", *SMALL, folder=first.folder).error


def test_a_users_model_takes_no_argument_of_ours_and_may_keep_its_best_checkpoint(cli):
    best = "+trainer.callbacks=[{_target_:lightning.pytorch.callbacks.ModelCheckpoint,monitor:epe}]"
    fitted = cli("command=fit", *SMALL, MORTAL[1], best)
    assert {path.stem for path in fitted.folder.rglob("*.ckpt")} == {
        "last",
        "best",
        "epoch=0-step=4",
    }
    assert "models has no Mortall" in cli("command=fit", *SMALL, f"{MORTAL[1]}l").error


@pytest.mark.slow
def test_two_torchrun_nodes_train_as_one_process_does(cli, start, finish, torchrun, tmp_path):
    words = ("command=fit", *SMALL, *MORTAL, "num_gpus=2", "trainer.accelerator=cpu")
    launcher, here = torchrun(1, nodes=2), ("trainer.num_nodes=2", f"hydra.run.dir={tmp_path}")
    nodes = [start(*launcher, f"--node-rank={n}", "run.py", *words, *here) for n in (0, 1)]
    alone = cli(*words)
    for node in nodes:
        finish(node)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["metric"]["value"] == pytest.approx(alone.summary["metric"]["value"])
    torch.testing.assert_close(weights(tmp_path), weights(alone.folder))


@pytest.mark.parametrize("task", ["flow", "segmentation", "lidar"])
def test_the_benchmark_splits_the_time_by_stage(cli, task):
    words = (f"dataset=synthetic_{task}", "dataset.num_samples=8", "aug=heavy", "num_workers=1")
    summary = cli("command=benchmark", "command.seconds=0.01", *words).summary
    assert {"0", "1"} <= summary["samples_per_second_by_workers"].keys()
    assert {"read", "draw", "warp"} <= summary["milliseconds_per_sample"].keys()
    assert "Only 8 distinct samples" in summary["advice"][-1]
    assert "worker_type=process" not in str(summary["advice"])
