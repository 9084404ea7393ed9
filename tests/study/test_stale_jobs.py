"""A job is run again once its data, weights or code have changed, and never resumes on them."""

import importlib
import json
import os
import sys

import numpy as np
import pytest
import torch
from PIL import Image

from densefeed.study.report.results import Results

MODEL = '''
import os

import lightning
import torch

from my_parts import rate


class Net(lightning.LightningModule):
    """The first docstring."""

    metric_name = "val/loss"

    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Conv2d(3, 2, 1)

    def training_step(self, batch):
        if self.current_epoch == 1 and os.environ.get("BREAK"):
            raise KeyboardInterrupt
        return torch.nn.functional.cross_entropy(self.layer(batch["image"]), batch["label"])

    def validation_step(self, batch):
        loss = torch.nn.functional.cross_entropy(self.layer(batch["image"]), batch["label"])
        self.log("val/loss", loss, batch_size=1)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), rate.RATE)
'''


class Project:
    """A user's data, model and first weights."""

    def __init__(self, folder, cli):
        self.folder, self.study, self._cli = folder, folder / "study", cli
        rng = np.random.default_rng(0)
        for split in ("train", "val"):
            for number in range(4):
                self.save(f"images/{split}/{split}{number}.png", rng.integers(0, 255, (8, 8, 3)))
                self.save(f"masks/{split}/{split}{number}.png", rng.integers(0, 2, (8, 8)))
        (folder / "my_parts").mkdir()
        self.write("my_model.py", MODEL)
        self.write("my_parts/rate.py", "RATE = 0.1")
        self.save_weights(0.0)

    def save(self, name, pixels):
        (path := self.folder / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.astype(np.uint8)).save(path)

    def write(self, name, text):
        (self.folder / name).write_text(text)
        forget_modules()

    def save_weights(self, value):
        weights = {"layer.weight": torch.full((2, 3, 1, 1), value), "layer.bias": torch.zeros(2)}
        torch.save(weights, self.folder / "first.ckpt")

    def edit(self, kind):
        if kind == "data":
            for number in range(4):
                self.save(f"masks/train/train{number}.png", np.ones((8, 8)))
        elif kind == "code":
            self.write("my_parts/rate.py", "RATE = 0.25")
        else:
            self.save_weights(0.5)

    def fit(self, *words):
        return self._cli(
            *("command=fit", "dataset=segmentation_folder", f"dataset.root={self.folder}/data"),
            *("dataset.classes=[a,b]", "model=custom", "model._target_=my_model.Net"),
            *("batch_size=2", "num_workers=0", "trainer.max_epochs=2", "trainer.accelerator=cpu"),
            *(f"init_from={self.folder}/first.ckpt", *words),
            folder=self.study,
        )

    def cut(self, *words):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("BREAK", "1")
            assert self.fit(*words).error == 130

    @property
    def jobs(self):
        return sorted(path.name for path in self.study.iterdir() if path.is_dir())

    @property
    def counted(self):
        return [[run.name for run in v.finished.values()] for v in Results(self.study).variants]


def forget_modules():
    for name in ("my_model", "my_parts", "my_parts.rate"):
        sys.modules.pop(name, None)
    importlib.invalidate_caches()


@pytest.fixture
def project(tmp_path, cli, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield Project(tmp_path, cli)
    forget_modules()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "named"),
    [("data", "the training data"), ("code", "my_parts.rate"), ("weights", "init_from")],
)
def test_a_job_runs_again_after_an_edit_and_its_old_result_stays(project, kind, named):
    (before,) = project.fit("-m").job_summaries
    project.edit(kind)
    again = project.fit("-m")
    assert again.error is None and again.job_summaries[0] == before
    assert project.counted == [["1"]]
    said_first = again.output.split("Job 1:")[0]
    assert named in said_first and f"harmless={kind}" in said_first


@pytest.mark.slow
def test_comments_and_formatting_are_no_edit_and_an_undone_edit_finds_the_old_job(project):
    project.fit("-m")
    project.write("my_model.py", MODEL.replace("first", "second").replace('"label"', "'label'"))
    project.write("my_parts/rate.py", "# The step size.\nRATE = (\n    0.1\n)\n")
    os.utime(project.folder / "data/masks/train/train0.png", (0, 0))
    assert "1 of 1 jobs have finished" in project.fit("-m").output
    project.edit("code")
    project.fit("-m")
    project.write("my_parts/rate.py", "RATE = 0.1")
    assert "1 of 1 jobs have finished" in project.fit("-m").output
    assert project.jobs == ["0", "1"] and project.counted == [["0"]]


@pytest.mark.slow
def test_an_edit_that_is_declared_harmless_stays_so(project):
    project.fit("-m", "aug=none")
    project.edit("code")
    project.fit("-m", "aug=basic", "harmless=code")
    assert Results(project.study).answer[1].verdict == "can't tell"
    assert "2 of 2 jobs have finished" in project.fit("-m", "aug=none,basic").output
    project.edit("data")
    assert "2 of 2 jobs" in project.fit("-m", "aug=none,basic", "harmless=[data,code]").output
    project.edit("weights")
    project.fit("-m", "aug=none", "harmless=data")
    assert project.jobs == ["0", "1", "2"]
    assert "Did you mean code?" in project.fit("-m", "harmless=cod").error


@pytest.mark.slow
def test_a_variant_from_before_an_edit_is_not_compared_even_on_another_subset(project):
    project.fit("-m", "dataset.subset=2,3")
    assert Results(project.study).answer[1].verdict == "can't tell"
    project.edit("data")
    output = project.fit("-m", "dataset.subset=null").output
    assert Results(project.study).answer[2].verdict == "not compared"
    assert "differs from the baseline in the dataset's files" in output


@pytest.mark.slow
def test_a_killed_job_of_a_sweep_starts_afresh_on_edited_data(project):
    project.cut("-m")
    project.edit("data")
    again = project.fit("-m")
    assert again.error is None and "Resuming" not in again.output
    assert project.counted == [["1"]] and not Results(project.study).failures
    assert (project.study / "0/checkpoints/last.ckpt").exists()


def test_a_killed_run_resumes_on_edited_data_only_if_that_is_declared_harmless(project):
    project.cut()
    project.edit("data")
    by_name = ("init_from=null", f"ckpt_path={project.study}/checkpoints/last.ckpt")
    for words in ((), by_name):
        error = project.fit(*words).error
        assert "the training data" in error and "harmless=data" in error
    resumed = project.fit("harmless=data")
    assert resumed.error is None and "Resuming" in resumed.output


def test_a_refused_fit_leaves_the_settings_and_summary_of_a_killed_one(project):
    project.cut()
    files = [*(project.study / ".hydra").glob("*.yaml"), *project.study.glob("*.json")]
    before = [file.read_bytes() for file in files]
    assert "holds an earlier run" in project.fit("aug=heavy").error
    assert [file.read_bytes() for file in files] == before
    assert project.fit().error is None
    assert "aug" not in Results(project.study).runs[0].settings


@pytest.mark.slow
def test_stored_jobs_are_known_wherever_our_classes_were(project):
    project.fit("-m")
    record = json.loads((path := project.study / "0/job.json").read_text())
    record["settings"]["command._target_"] = "densefeed.no.longer.here.Fit"
    record["settings"]["dataset._target_"] = "densefeed.gone.SegmentationFolderDataModule"
    path.write_text(json.dumps(record))
    assert "1 of 1 jobs have finished" in project.fit("-m", "seed=0").output
    project.fit("-m", "seed=1")
    assert project.counted == [["0", "1"]]
