"""Sweep folders that earlier releases wrote still open, report and resume."""

import json
import os
import sys
import tarfile
from pathlib import Path

import pytest

from densefeed.study.folder import StoredJob
from densefeed.study.report.notes import cautions
from densefeed.study.report.results import Results
from tests.study.released_sweeps.make import WORDS


@pytest.fixture(params=["6c2e2b8", "250ea93"])
def sweep(request, tmp_path, monkeypatch):
    """Jobs 0 to 2 have finished, and job 3 was killed in its second epoch."""
    with tarfile.open(Path(__file__).parent / f"released_sweeps/{request.param}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path / "sweep"
    sys.modules.pop("released_model", None)


def results_in(sweep):
    return [(sweep / f"{job}/summary.json").read_bytes() for job in range(3)]


@pytest.mark.slow
def test_it_reports_resumes_and_is_not_compared_with_new_runs(cli, sweep):
    before = results_in(sweep)
    assert cli("command=report", f"command.runs={sweep}").summary["runs"] == 4
    baseline, other = Results(sweep).answer
    assert (baseline.n, other.n, other.pairs) == (2, 1, 1) and other.difference > 0

    again = cli(*WORDS, folder=sweep)
    assert again.error is None and results_in(sweep) == before
    assert "3 of 4 jobs have finished" in again.output and "Resuming from" in again.output
    assert again.job_summaries[3]["inputs"]["results_versions"] == [1, 2]
    assert Results(sweep).answer[1].difference == other.difference

    assert cli(*WORDS[:-2], "batch_size=8", "seed=0", folder=sweep).error is None
    results = Results(sweep)
    assert [row.variant.label for row in results.answer] == [f"batch_size={n}" for n in (2, 4, 8)]
    assert results.answer[2].verdict == "not compared"
    assert "the release of densefeed" in " ".join(cautions(results))


def test_a_file_that_is_newer_than_an_old_job_counts_as_edited(cli, sweep):
    os.utime(sweep.parent / "released_model.py", (2**32, 2**32))
    again = cli(*WORDS[:-2], "batch_size=4", "seed=1", folder=sweep)
    assert "the code of released_model" in again.output and "Resuming" not in again.output
    assert again.error is None and (sweep / "4/summary.json").exists()


@pytest.mark.parametrize("sweep", ["6c2e2b8"], indirect=True)
@pytest.mark.parametrize(
    ("error", "trained", "mixed_up"),
    [
        ("sweep/3 holds an earlier run. Resume it with ckpt_path=...", False, True),
        ("There are no train samples.", False, True),
        ("The run was interrupted.", False, True),
        ("The run was interrupted.", True, False),
        ("ValueError: my cache holds an earlier run", True, False),
    ],
)
def test_a_checkpoint_does_not_belong_to_a_job_that_never_trained(sweep, error, trained, mixed_up):
    assert not any(StoredJob(sweep / str(number)).is_mixed_up for number in range(4))
    summary = json.loads((sweep / "2/summary.json").read_text())
    if not trained:  # the entries that 0.1.0 made before it ran the command
        summary = {key: summary[key] for key in ("format_version", "command", "dataset")}
    summary |= {"overrides": StoredJob(sweep / "3").overrides, "status": "failed", "error": error}
    (sweep / "3/summary.json").write_text(json.dumps(summary))
    assert StoredJob(sweep / "3").is_mixed_up is mixed_up
    (sweep / "3/checkpoints/last.ckpt").unlink()
    assert not StoredJob(sweep / "3").is_mixed_up
