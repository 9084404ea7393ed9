"""The same command carries on: it keeps finished jobs, resumes cut ones and adds new ones."""

import errno
import gc
import itertools
import json
import multiprocessing
import os
import random
import signal
import sys

import pytest
from omegaconf import OmegaConf

from tests.support.models import Dropping
from tests.support.runs import BY_STEPS, CAN_FORK, FIT, SMALL, contents, weights
from tests.support.studies import jobs, rows

LOOK = (*SMALL, "command.samples=1")
forks = pytest.mark.skipif(not CAN_FORK, reason="forking is safe only on Linux with no GPU")


def forked(action):
    process = multiprocessing.get_context("fork").Process(target=action)
    process.start()
    return process


@pytest.fixture
def at_each_hook(monkeypatch):
    return lambda action: monkeypatch.setattr(Dropping, "_reach", action)


@pytest.mark.slow
def test_finished_jobs_are_kept_and_new_ones_take_the_next_numbers(cli, tmp_path):
    folder = cli("-m", *LOOK, "aug=basic", "seed=0,1").folder
    before = contents(folder / "0") | contents(folder / "1")
    incidental = ("num_workers=1", "cache=memory", f"prediction_dir={tmp_path}", "num_augments=1")
    again = cli("-m", "seed=2,1,0,2", *incidental, "aug=basic", *reversed(LOOK), folder=folder)
    assert again.error is None and "2 of 3 jobs have finished" in again.output
    other = cli("-m", *LOOK, "aug=basic", "aug.hflip.p=0.1", folder=folder)
    assert other.error is None and jobs(folder) == ["0", "1", "2", "3"]
    assert before == contents(folder / "0") | contents(folder / "1")
    assert [row["seed"] + row["status"] for row in rows(folder)] == ["0ok", "1ok", "2ok", "ok"]


def test_a_setting_that_changes_no_result_counts_where_it_is_swept(cli):
    sweep = cli("-m", *LOOK, "num_workers=0,1")
    assert [job["num_workers"] for job in sweep.job_summaries] == [0, 1]


def test_a_failed_job_is_tried_again_and_fails_only_the_commands_that_ask_for_it(cli, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("densefeed.commands.inspect.measure", None)
        folder = cli("-m", *LOOK, "seed=0,1").folder
    assert cli("-m", *LOOK, "seed=1", folder=folder).error is None
    assert [row["status"] for row in rows(folder)] == ["failed", "ok"]


def test_jobs_with_no_record_are_known_whatever_defaults_have_been_added_since(cli):
    folder = cli("-m", *LOOK, "aug=basic").folder
    (folder / "0/job.json").unlink()
    config = OmegaConf.load(folder / "0/.hydra/config.yaml")
    del config.without, config.logger, config.num_augments, config.dataset.split_seed
    OmegaConf.save(config, folder / "0/.hydra/config.yaml")
    before = contents(folder / "0")
    assert cli("-m", *LOOK, "aug=basic", "num_augments=1,2", folder=folder).error is None
    assert jobs(folder) == ["0", "1"] and contents(folder / "0") == before
    assert "num_augments=2" in (folder / "1/.hydra/overrides.yaml").read_text()


@pytest.mark.parametrize("change", [{"num_augments": 2}, {"aug": {"vflip": None}}])
def test_the_same_words_are_another_job_once_their_files_have_changed(cli, change):
    folder = cli("-m", *LOOK, "aug=basic").folder
    (folder / "0/job.json").unlink()
    path = folder / "0/.hydra/config.yaml"
    config = OmegaConf.merge(OmegaConf.load(path), change)
    OmegaConf.save(config, path)
    cli("-m", *LOOK, "aug=basic", folder=folder)
    assert jobs(folder) == ["0", "1"]


@pytest.mark.slow
def test_folders_named_after_settings_are_never_shared(cli):
    words = ("-m", *LOOK, "hydra.sweep.subdir=seed${seed}", "aug=none,basic")
    folder = cli(*words).folder
    assert "2 of 2 jobs have finished" in cli(*words, folder=folder).output
    assert jobs(folder) == ["seed0", "seed0-2"]


def test_a_record_from_a_later_release_is_refused(cli, tmp_path):
    (tmp_path / "0").mkdir()
    (tmp_path / "0/job.json").write_text('{"format_version": 99}')
    assert "from a later densefeed" in cli("-m", *LOOK, folder=tmp_path).error


@forks
def test_a_file_system_with_no_locks_gets_a_warning(cli, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("fcntl.lockf", refuse)
    with pytest.warns(UserWarning, match="has no locks"):
        assert cli("-m", *LOOK).error is None


@pytest.mark.parametrize("end", [(), BY_STEPS], ids=["epochs", "steps"])
def test_a_run_cut_after_its_last_checkpoint_reports_the_same(
    cli, whole_run, monkeypatch, tmp_path, end
):
    start = whole_run(*FIT, "trainer.max_epochs=1").summary["checkpoint"]
    words = (*FIT, *end, f"init_from={start}")
    whole = cli(*words).summary
    with monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr("densefeed.commands.fit.read_curves", None)
        cli(*words, folder=tmp_path)
    assert "holds an earlier run" in cli(*words, "seed=1", folder=tmp_path).error
    resumed = cli(*words, "num_workers=1", folder=tmp_path).summary
    assert all(resumed[key] == whole[key] for key in ("metrics", "curves", "warnings"))


@pytest.mark.slow
@forks
def test_a_sweep_killed_at_random_moments_ends_as_a_whole_one(cli, at_each_hook, tmp_path):
    words = ("-m", *FIT, "aug=basic", "aug.vflip.p=0", "without=each", "command.checkpoint_every=2")
    whole, rng = cli(*words), random.Random(0)

    def run_until(last):
        """A moment is a step of the model, or the making, writing or renaming of a file."""
        moments = itertools.count(1)

        def tick(*_):
            if next(moments) == last:
                os.kill(os.getpid(), signal.SIGKILL)

        def on_files(event, details):
            writes = event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR)
            if (writes or event in ("os.rename", "os.mkdir")) and str(tmp_path) in str(details[0]):
                tick()

        at_each_hook(tick)
        gc.freeze()  # or a collection would copy all of the parent's memory
        sys.addaudithook(on_files)
        sys.exit(cli(*words, folder=tmp_path).error)

    endings = []
    while 0 not in endings:
        last = rng.randint(1, 80 + 8 * len(endings))
        (process := forked(lambda last=last: run_until(last))).join()
        endings.append(process.exitcode)
        assert process.exitcode in (0, -signal.SIGKILL)
    assert len(endings) > 4 and jobs(tmp_path) == jobs(whole.folder) == ["0", "1"]
    for job, expected in enumerate(whole.job_summaries):
        summary = json.loads((tmp_path / f"{job}/summary.json").read_text())
        assert (summary["metrics"], summary["warnings"]) == (expected["metrics"], [])
        assert weights(tmp_path / str(job)).equal(weights(whole.folder / str(job)))
    assert [row["value"] for row in rows(tmp_path)] == [row["value"] for row in rows(whole.folder)]


@pytest.mark.slow
@forks
@pytest.mark.parametrize("killed", [False, True])
def test_two_commands_at_once_share_the_jobs(cli, at_each_hook, monkeypatch, tmp_path, killed):
    words, started = ("-m", *FIT, "trainer.max_epochs=1", "seed=0,1"), []
    holding, waited_for = (multiprocessing.get_context("fork").Event() for _ in range(2))

    def hold(model, hook):
        holding.set()
        assert waited_for.wait(120)
        if killed:
            os.kill(os.getpid(), signal.SIGKILL)

    at_each_hook(hold)
    other = forked(lambda: sys.exit(cli(*words, folder=tmp_path).error))
    assert holding.wait(120)
    at_each_hook(lambda model, hook: started.append(hook))
    monkeypatch.setattr("densefeed.study.attempt.say", lambda _: waited_for.set())
    ours = cli(*words, folder=tmp_path)
    other.join()
    assert (ours.error, other.exitcode) == (None, -signal.SIGKILL * killed)
    assert started.count("init") == 1 + killed and jobs(tmp_path) == ["0", "1"]
    assert [row["status"] for row in rows(tmp_path)] == ["ok", "ok"]


@pytest.mark.slow
def test_a_search_is_marked_goes_past_failures_and_carries_on(cli):
    pytest.importorskip("hydra_plugins.hydra_optuna_sweeper")
    search = ("hydra/sweeper=optuna", "hydra.sweeper.n_trials=4", "hydra.sweeper.sampler.seed=1")
    words = ("-m", "command=fit", *SMALL, *search, "aug=basic", "aug.hflip.p=interval(0,1.5)")
    sweep = cli(*words)
    assert sweep.error == "Error: 1 of 4 jobs failed."
    assert all(job["search"] is True for job in sweep.job_summaries)
    best = OmegaConf.load(sweep.folder / "optimization_results.yaml").best_value
    assert best == min(float(row["value"]) for row in rows(sweep.folder) if row["value"])
    longer = cli(*words, "hydra.sweeper.n_trials=5", folder=sweep.folder)
    assert longer.job_summaries[:4] == sweep.job_summaries[:4] and len(jobs(sweep.folder)) == 5
    assert "are kept" in longer.output
    wrong = cli(*words, "hydra.sweeper.n_trials=1", "hydra.sweeper.direction=maximize")
    assert "Set hydra.sweeper.direction=minimize" in wrong.error
    assert "search" not in cli("-m", *LOOK).job_summaries[0]
