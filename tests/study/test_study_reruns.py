"""Which changes make a sweep run a job again, and what its report then follows."""

import itertools
import json
import os
from contextlib import nullcontext
from unittest import mock

import pytest
from omegaconf import OmegaConf

from densefeed.config.compose import compose
from densefeed.errors import ConfigError
from densefeed.study.composing import Composer, job_settings
from densefeed.study.digests import FileDigests
from densefeed.study.folder import JobSpec, write_inputs
from densefeed.study.identity import effective
from densefeed.study.inputs import Inputs
from densefeed.study.job_inputs import evaluated_digests
from densefeed.study.report.notes import cautions
from densefeed.study.report.results import Results
from densefeed.study.sweep_folder import SweepFolder
from tests.support import trees
from tests.support.models import Dropping
from tests.support.runs import FIT
from tests.support.studies import jobs, read_csv, write_job


@pytest.fixture
def place(tmp_path):
    """Gives the folders of a command's jobs, each of which then ends well."""
    clock = itertools.count(1)

    def current_inputs(job):
        return evaluated_digests(job.settings, FileDigests(tmp_path / "cache"))

    def folders(command, *jobs):
        own = {"command": {"_target_": command}, "hydra": {"job": {}, "sweep": {"subdir": "job"}}}
        configs = {str(job): own | job for job in jobs}
        composer = Composer(lambda words: OmegaConf.create(configs.get(words[0], {})))
        asked = [JobSpec([word], job_settings(composer.config([word]))) for word in configs]
        sweep = SweepFolder(tmp_path / "study", composer, current_inputs)
        found = [job.folder for job in sweep.jobs_for(asked)]
        for folder, job in zip(found, asked, strict=True):
            write_inputs(folder, Inputs({n: d.value for n, d in current_inputs(job).items()}))
        for summary in (folder / "summary.json" for folder in found):
            if not summary.exists():
                summary.write_text('{"status": "ok"}')
                os.utime(summary, (0, next(clock)))
        return found

    with mock.patch("densefeed.study.sweep_folder.resolving", nullcontext):
        yield folders


@pytest.mark.slow
def test_changed_predictions_are_scored_again_and_the_latest_command_is_followed(cli, tmp_path):
    found, study = tmp_path / "found", tmp_path / "study"
    data = ("dataset=voc2012", f"dataset.root={trees.voc(tmp_path / 'voc')}")

    def sweep(*words):
        outcome = cli("-m", "command=score", *data, f"prediction_dir={found}", *words, folder=study)
        row = read_csv(study / "comparison.csv")[:1]
        return outcome.error or (row[0]["metric"], float(row[0]["mean"]))

    assert "1 of 1 jobs failed" in sweep()
    trees.save(found / "c.png", trees.blocks([0, 1, 15, 0]))
    assert "names no variant" in sweep("metric=iou/person", "baseline=typo")
    assert sweep() == ("miou", 1) and jobs(study) == ["0"]
    trees.save(found / "c.png", trees.blocks([0, 0, 0, 0]))
    assert sweep("metric=iou/person") == ("iou/person", 0) and jobs(study) == ["0", "1"]
    assert Results(study).metric == "iou/person"
    assert json.loads((study / "0/summary.json").read_text())["metrics"]["miou"] == 1


@pytest.mark.parametrize("command", ["Validate", "Predict", "Fit"])
def test_a_changed_checkpoint_is_evaluated_again(place, tmp_path, command):
    job = {"ckpt_path": str(path := tmp_path / "m.ckpt")}
    path.write_text("a")
    assert (first := place(command, job)) == place(command, job)
    path.write_text("bb")
    assert (place(command, job) == first) is (command == "Fit")


def test_predictions_are_written_where_they_are_asked_for(place, capsys, tmp_path):
    a, b = ({"prediction_dir": str(tmp_path / name), "seed": 0} for name in "ab")
    for name in "ab":
        (tmp_path / name).mkdir()
    with pytest.raises(ConfigError, match="would overwrite"):
        place("Predict", a, a | {"seed": 1})
    first, second = place("Predict", a), place("Predict", b)
    assert first != second and place("Predict", a, b) == first + second
    place("Predict", a | {"seed": 1})
    assert "replaces files of the same names" in capsys.readouterr().err
    (tmp_path / "b").rmdir()
    assert place("Predict", a) != first and place("Predict", b) != second


def test_a_mistyped_metric_costs_no_training(cli, monkeypatch, tmp_path):
    words, hooks = ("-m", *FIT, "trainer.max_epochs=1"), []
    (failed,) = cli(*words, "metric=val/typo", folder=tmp_path).job_summaries
    assert "did not log" in failed["error"]
    monkeypatch.setattr(Dropping, "_reach", lambda model, hook: hooks.append(hook))
    (ended,) = cli(*words, folder=tmp_path).job_summaries
    assert ended["error"] is None and ended["metrics"] == failed["metrics"]
    assert set(hooks) <= {"init"}


def test_equivalent_settings_are_one_job_but_for_a_commands_own_combinations(place):
    def job(severity, p=0.5, without=None):
        corrupt = {"_option_": {"name": "none"}, "_target_": None, "severity": severity}
        flip = {"_target_": "Flip", "p": p}
        return {"corrupt": corrupt, "aug": {"hflip": flip}, "without": without}

    first, second = place("Fit", *(job(n, {"flow": 0.5}, "hflip") for n in (1, 3)))
    assert first != second and place("Fit", job(5, p=0)) == [first]
    assert place("Fit", job(1))[0] not in (first, second)


def test_equivalent_settings_are_one_variant(tmp_path):
    config = {"corrupt._option_.name": "none", "corrupt._target_": None}
    config |= {"aug.hflip._target_": "Flip", "aug.hflip.p": 0.5}
    for severity, words in enumerate(["", "", "without=hflip", "aug.hflip.p=0"]):
        write_job(tmp_path, f"{words} corrupt.severity={severity}", config=config)
    found = {v.label: len(v.runs) for v in Results(tmp_path, swept=["corrupt.severity"]).variants}
    assert found == {"defaults": 2, "without=hflip aug.hflip.p=0": 2}


@pytest.mark.parametrize("command", ["score", "validate", "fit"])
def test_more_seeds_are_advised_only_for_training(tmp_path, command):
    for words in ("aug=none", "aug=heavy"):
        write_job(tmp_path, words, command=command)
    assert ("Run more" in " ".join(cautions(Results(tmp_path)))) is (command == "fit")


@pytest.mark.parametrize(("option", "same"), [("random", True), ("fixed", False)])
def test_a_setting_counts_only_under_an_option_that_uses_it(option, same):
    def settings(side):
        words = [f"scale={option}", f"scale.size=[{side},{side}]"]
        return effective(job_settings(OmegaConf.create(compose(words))))

    assert (settings(8) == settings(16)) is same


def test_the_default_baseline_has_a_result(tmp_path):
    write_job(tmp_path, "aug=none", status="failed", error="It broke.")
    write_job(tmp_path, "aug=heavy")
    assert Results(tmp_path).baseline.label == "aug=heavy"
