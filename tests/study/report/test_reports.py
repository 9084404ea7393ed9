"""`command=report` and its files, and what runs record for it."""

import html
import re
import shlex
import shutil
import subprocess

import lightning
import numpy as np
import pytest
import torch
from PIL import Image

from densefeed.models.flow import FlowProbe
from tests.support.models import Mortal
from tests.support.studies import read_csv, write_job, write_study

PLAIN, GAIN = [0.40, 0.50, 0.45, 0.60], [0.45, 0.56, 0.50, 0.64]
SMALL = ("dataset.num_samples=16", "batch_size=4", "trainer.max_epochs=1", "num_workers=0")
IMAGES = (*SMALL, "dataset.size=[32,48]")
HOSTILE = [
    r"\input{/nowhere}\end{tabular}",
    "a_b & 100% $x^2$ #1 ~{",
    '<script>alert("x")</script> | `b` *c* [d](e)',
    "Straße 道 \U0001f600 þ\nnext--line",
]


@pytest.fixture
def hostile(cli, tmp_path):
    for number, name in enumerate(HOSTILE):
        for seed, score in enumerate(PLAIN):
            words, metrics = [f"[key]={name}", f"seed={seed}"], {f"val/iou/{name}": score}
            write_job(tmp_path, words, score + number / (seed + 9), name="=m_1%", metrics=metrics)
    return cli("command=report", f"command.runs={tmp_path}").folder


def test_a_report_joins_sweeps_and_single_runs_and_only_reads_them(cli, tmp_path):
    sweep = write_study(tmp_path / "my study", {"aug=none": PLAIN}, metrics={"train/loss": 2.0})
    write_study(tmp_path / "2024", {"aug=heavy": GAIN}, metrics={"train/loss": 1.0})
    before = sorted(tmp_path.rglob("*"))
    singles = ",".join(str(tmp_path / "2024" / str(job)) for job in range(4))
    report = cli("command=report", f"command.runs=[{sweep},{singles}]")
    assert report.error is None and sorted(tmp_path.rglob("*")) == before
    rows = read_csv(report.folder / "comparison.csv")
    columns = "variant metric n mean std difference low high verdict largest more_seeds"
    assert list(rows[0]) == columns.split()
    assert [(row["variant"], row["metric"], row["verdict"]) for row in rows] == [
        ("aug=none", "val/miou", "baseline"),
        ("aug=heavy", "val/miou", "better"),
        ("aug=none", "train/loss", "baseline"),
        ("aug=heavy", "train/loss", "exploratory"),
    ]
    jobs = read_csv(report.folder / "results.csv")
    columns = "job aug seed status metric value samples_per_second error val/miou train/loss"
    assert list(jobs[0]) == columns.split() and jobs[-1]["train/loss"] == "1.0"
    line = "| aug=heavy | 4 | 0.537 ± 0.082 | +0.050 | [+0.037, +0.063] | better |"
    assert line in (report.folder / "table.md").read_text("utf-8")


def test_a_report_takes_the_baseline_the_metric_and_its_direction(cli, tmp_path):
    for size, scores in (("[1,2]", PLAIN), ("[3,4]", GAIN)):
        for seed, score in enumerate(scores):
            write_job(tmp_path, f"crop.size={size} seed={seed}", metrics={"mine": score})
    choices = ("baseline=crop.size=[3,4]", "metric=mine", "better=lower", "aug=heavy")
    report = cli("command=report", f"command.runs=[{tmp_path}]", *choices)
    rows = read_csv(report.folder / "comparison.csv")[:2]
    assert [(r["metric"], r["verdict"]) for r in rows] == [("mine", "better"), ("mine", "baseline")]
    assert "aug=heavy has no effect" in report.output


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("command.runs=[]", "command.runs is empty"),
        ("command.runs=[nowhere]", "nowhere, which is not a folder"),
        ("baseline=aug=light", "Choose from: aug=none, aug=heavy"),
        ("metric=val/mio", "Did you mean val/miou?"),
        ("better=up", "Write better=higher or better=lower"),
        ("better={val/mio:lower}", "Did you mean val/miou?"),
    ],
)
def test_a_report_refuses_what_it_cannot_use(cli, tmp_path, word, message):
    write_study(tmp_path, {"aug=none": PLAIN, "aug=heavy": GAIN})
    assert message in cli("command=report", f"command.runs={tmp_path}", word).error


def test_names_stay_text_in_every_file(hostile):
    page = (hostile / "report.html").read_text("utf-8")
    assert "<script" not in page and html.escape(HOSTILE[1]) in page
    assert {row["metric"] for row in read_csv(hostile / "comparison.csv")[:4]} == {"'=m_1%"}
    table = (hostile / "table.md").read_text("utf-8").split("\n\n")[0]
    assert [len(re.findall(r"(?<!\\)\|", line)) for line in table.splitlines()] == [7] * 6
    assert "<" not in table
    assert r"a\_b \& 100\% \$x\textasciicircum{}2\$ \#1" in (hostile / "table.tex").read_text(
        "utf-8"
    )


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex and booktabs")
def test_the_latex_table_compiles(hostile):
    paper = (
        r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{table}\end{document}"
    )
    (hostile / "paper.tex").write_text(paper)
    words = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    done = subprocess.run(words, cwd=hostile, capture_output=True)
    assert done.returncode == 0, done.stdout


def test_a_search_with_many_metrics_stays_short_and_is_called_optimistic(cli, tmp_path):
    for trial in range(30):
        metrics = {f"val/iou/class{n}": n * trial / 3000 for n in range(100)}
        write_job(tmp_path, f"aug.hflip.p={trial}", trial / 30, metrics=metrics, search=True)
    report = cli("command=report", f"command.runs={tmp_path}")
    page = (report.folder / "report.html").read_text("utf-8")
    for text in (report.output, page, (report.folder / "table.md").read_text("utf-8")):
        assert "with aug.hflip.p=29, is optimistic" in text
    assert "class99" not in report.output and page.index("class99") < page.index("class98")
    assert page.count("<td title") == 100 * 8


class Witness(FlowProbe):
    starts = []  # noqa: RUF012

    def on_fit_start(self):
        self.starts.append((torch.nn.utils.parameters_to_vector(self.parameters()).tolist(), []))

    def training_step(self, batch):
        self.starts[-1][1].extend(batch["id"])
        return super().training_step(batch)


@pytest.mark.slow
def test_variants_at_one_seed_share_their_first_weights_and_order_of_samples(cli, monkeypatch):
    monkeypatch.setattr(Witness, "starts", [])
    model = ("model=custom", f"model._target_={__name__}.Witness")
    sweep = cli(
        "-m", "command=fit", "seed=0,1", "aug=none,heavy", "baseline=heavy", *IMAGES, *model
    )
    none0, heavy0, none1, heavy1 = Witness.starts
    assert sweep.error is None
    assert none0 == heavy0 and none1 == heavy1 and len(none0[1]) == 16
    assert none0[0] != none1[0] and none0[1] != none1[1]
    assert read_csv(sweep.folder / "comparison.csv")[1]["verdict"] == "baseline"

    jobs = sweep.job_summaries
    assert len({str(job["data_digests"]) + str(job["examples"]) for job in jobs}) == 1
    assert jobs[0]["versions"]["torch"] in torch.__version__
    assert cli(*shlex.split(jobs[3]["command_line"])[1:]).summary["metric"] == jobs[3]["metric"]


@pytest.mark.parametrize(
    "words",
    [
        ("dataset=synthetic_segmentation", *IMAGES, "scale=fixed", "scale.size=[20,30]"),
        ("dataset=synthetic_lidar", "dataset.num_samples=8"),
        ("dataset=synthetic_lidar", "dataset.num_samples=8", "segmentation=true"),
        ("experiment=light_curtain", "dataset.num_samples=8", "num_workers=0"),
    ],
    ids=["segmentation", "boxes", "points", "curtains"],
)
@pytest.mark.usefixtures("untrained")
def test_each_task_saves_its_predictions_beside_the_truth(cli, words):
    run = cli("command=validate", *words)
    assert run.summary["examples"]["ids"] and run.summary["examples"]["legend"]
    inputs, truth, predicted = np.split(np.array(Image.open(run.folder / "examples.png")), 3)
    assert (inputs != truth).any() and (truth != predicted).any()


class Oracle(Mortal):
    def predict_step(self, batch, batch_idx):
        return batch["flow"]


class Mute(Mortal):
    predict_step = lightning.LightningModule.predict_step


class Broken(Mortal):
    def predict_step(self, batch):
        raise KeyError("depth")


def test_a_perfect_prediction_is_drawn_as_the_truth_is(cli):
    model = ("model=custom", f"model._target_={__name__}.Oracle")
    run = cli("command=validate", *IMAGES, "pad=raft", "pad.multiple=20", *model)
    _, truth, predicted = np.split(np.array(Image.open(run.folder / "examples.png")), 3)
    assert truth.std() > 5 and np.array_equal(truth, predicted)


@pytest.mark.parametrize("model", ["Mute", "Broken"])
def test_a_model_that_cannot_predict_still_finishes(cli, model):
    run = cli("command=validate", *IMAGES, "model=custom", f"model._target_={__name__}.{model}")
    assert run.summary["status"] == "ok" and "examples" not in run.summary
    assert ("no predictions" in run.output) == (model == "Broken")
