"""Sweeps under each launcher, and the table, spreadsheet and page that they end with."""

import html
import re
import statistics

import pytest

from tests.support.runs import FORKED, SMALL
from tests.support.studies import rows


def test_a_sweep_ends_with_the_mean_and_spread_over_seeds(cli):
    sweep = cli("-m", "command=fit", "aug=none,heavy", "seed=0,1", *SMALL)
    values = [job["metric"]["value"] for job in sweep.job_summaries]
    table, page = rows(sweep.folder), (sweep.folder / "report.html").read_text(encoding="utf-8")
    assert [row["aug"] + row["seed"] for row in table] == ["none0", "none1", "heavy0", "heavy1"]
    assert [float(row["value"]) for row in table] == values
    for seeds in (values[:2], values[2:]):
        score = f"{statistics.mean(seeds):.4g} ± {statistics.stdev(seeds):.2g}"
        assert score in sweep.output and score in page
    # Previews; input, truth and two predictions; and each variant's worst samples in three rows.
    assert page.count('src="data:image') == 2 + 4 + 2 * 3
    assert page.count("<polyline") == page.count("<polygon") == 2 * 3  # variants, charts
    assert "lower is better" in page and "not compared" not in page
    assert not re.search(r"https?:|<script|<link", page)


@pytest.mark.usefixtures("untrained")
def test_jobs_scored_at_other_sizes_are_pointed_out(cli):
    sweep = cli("-m", "command=validate", "scale=none,fixed", "scale.size=[16,24]", *SMALL)
    for text in (sweep.output, (sweep.folder / "report.html").read_text("utf-8")):
        assert "validated on different data or sizes" in text and "(16, 24)" in text


def test_a_failed_job_is_listed_and_its_text_stays_text(cli):
    roots = ["=1+1", "<img src=x onerror=alert(1)>", "@SUM(A1)"]
    sweep = cli("-m", "dataset=sintel", f"dataset.root={','.join(roots)}")
    assert sweep.error == "Error: 3 of 3 jobs failed."
    table, page = rows(sweep.folder), (sweep.folder / "report.html").read_text(encoding="utf-8")
    assert [row["dataset.root"] for row in table] == ["'=1+1", roots[1], "'@SUM(A1)"]
    assert all("which is not a folder" in row["error"] for row in table)
    assert "<img" not in page and html.escape(roots[1]) in page


def test_a_sweep_goes_on_past_a_failed_job(cli):
    sweep = cli("-m", "aug=second,basic", *SMALL)
    assert [row["status"] for row in rows(sweep.folder)] == ["failed", "ok"]
    assert "does not fit flow data" in sweep.output


@pytest.mark.parametrize(
    "launch",
    [
        pytest.param(
            ("hydra/launcher=parallel", "worker_type=process", "num_workers=1"),
            marks=pytest.mark.slow,
        ),
        pytest.param(("hydra/launcher=submitit_local",), marks=pytest.mark.slow),
        ("trainer=ddp", "trainer.accelerator=cpu", *FORKED),
    ],
    ids=lambda words: words[0],
)
def test_launchers_and_ddp_run_each_job_once_on_one_cache(
    launch, cli, whole_run, start, finish, tmp_path
):
    model = ("model=custom", "model._target_=tests.support.models.Mortal")
    words = ("-m", "command=fit", "aug=none,heavy", *SMALL, *model, "num_gpus=2", "cache=disk")
    places = (f"hydra.sweep.dir={tmp_path}/sweep", f"cache.dir={tmp_path}/cache")
    if launch[0] == "hydra/launcher=parallel":  # whose workers would outlive the test
        finish(start("run.py", *words, *launch, *places))
    else:
        assert cli(*words, *launch, places[1], folder=tmp_path / "sweep").error is None
    again = cli(*words, *launch, folder=tmp_path / "sweep")
    assert "2 of 2 jobs have finished" in again.output
    expected = whole_run(*words, "cache=none", "trainer.accelerator=cpu")
    values = [float(row["value"]) for row in rows(tmp_path / "sweep")]
    assert values == pytest.approx([job["metric"]["value"] for job in expected.job_summaries])
    entries = [p for p in tmp_path.glob("cache/decoded-*/*/*") if p.is_file()]
    assert len(entries) == 3 * (16 + 2)


def test_the_slurm_launcher_composes(cli):
    shown = cli(
        "hydra/launcher=slurm",
        "trainer.num_nodes=2",
        "--cfg=all",
        "--resolve",
        "-p",
        "hydra.launcher",
    )
    assert "SlurmLauncher" in shown.output and "nodes: 2" in shown.output
