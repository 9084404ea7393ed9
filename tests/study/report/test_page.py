"""The report's test figures, curves, small numbers, names and commands."""

import html
import json
import re
import shlex

import numpy as np
import pytest
from scipy import stats

from densefeed.config.overrides import as_typed, prepare
from densefeed.study.folder import StoredJob
from densefeed.study.report.charts import mean_curve
from densefeed.study.report.page import publish
from densefeed.study.report.results import Results
from densefeed.terminal import show_table
from tests.support.studies import read_csv, write_job, write_study

PLAIN, GAIN = [0.40, 0.50, 0.45, 0.60], [0.45, 0.56, 0.50, 0.64]
TESTED = [0.30, 0.41, 0.33, 0.52, 0.27, 0.37, 0.31, 0.48]


def published(study):
    publish(Results(study), study)
    return (study / "report.html").read_text("utf-8")


def write_test(folder, score, digest="a", **more):
    stored = {
        "format_version": 1,
        "summary_digest": StoredJob(folder).summary_digest,
        "command": "test",
        "metric": {"name": "test/miou", "value": score},
        "metrics": {"test/miou": score},
        "scored_on": ["9 samples"],
        "inputs": {"digests": {"data/test": digest, "weights/ckpt_path": folder.name}},
    }
    (folder / "test.json").write_text(json.dumps(stored | more))


@pytest.fixture
def tested(tmp_path):
    write_study(tmp_path, {"aug=none": PLAIN, "aug=heavy": GAIN})
    for job, score in enumerate(TESTED):
        write_test(tmp_path / str(job), score)
    return tmp_path


def test_test_figures_get_their_own_comparison_and_tables(tested, capsys):
    validation, test = published(tested).split('<h2 id="test">')
    assert "Better:" in validation and "Worse:" not in validation and "test/" not in validation
    assert "Worse:" in test and "Better:" not in test
    assert "Test scores" in capsys.readouterr().out
    assert {row["metric"] for row in read_csv(tested / "comparison.csv")} == {"val/miou"}
    _, row = read_csv(tested / "test_comparison.csv")
    expected = stats.ttest_rel(TESTED[4:], TESTED[:4]).confidence_interval()
    assert (row["metric"], row["verdict"]) == ("test/miou", "worse")
    assert [float(row["low"]), float(row["high"])] == pytest.approx(list(expected))
    assert [float(job["value"]) for job in read_csv(tested / "test_results.csv")] == TESTED
    for name in ("table.md", "table.tex"):
        assert "test/miou" in (tested / f"test_{name}").read_text("utf-8")
        assert "test/miou" not in (tested / name).read_text("utf-8")


def test_the_baseline_and_the_direction_hold_for_the_test_figures(tested):
    test = Results(tested, baseline="heavy", better="lower").test
    assert [row.verdict for row in test.answer] == ["worse", "baseline"]


def test_untested_and_retested_jobs_are_counted_in_cautions(tested):
    write_job(tested, "aug=heavy seed=4", 0.9)
    write_job(tested, "aug=basic seed=0", 0.9)
    write_test(tested / "0", TESTED[0], earlier=[{"metrics": {"test/miou": 0.2}}])
    page = published(tested)
    assert "leave out 2 finished jobs" in page and "1 job had been tested before" in page
    assert [row["n"] for row in read_csv(tested / "test_comparison.csv")] == ["4", "4", "0"]


def test_variants_tested_on_other_files_are_not_compared(tested):
    for job in range(4, 8):
        write_test(tested / str(job), TESTED[job], digest="b")
    results = Results(tested)
    assert (results.answer[1].verdict, results.test.answer[1].verdict) == ("better", "not compared")


def test_test_tables_go_when_the_test_figures_do(tested):
    published(tested)
    for path in tested.glob("*/test.json"):
        path.unlink()
    assert "Test scores" not in published(tested) and not list(tested.glob("test_*"))


def test_a_best_validation_score_is_called_optimistic(tmp_path):
    write_study(tmp_path, {"aug=none": PLAIN}, best={"metric": "val/miou"})
    page = published(tmp_path)
    assert "best validation score is optimistic" in page and "different ways" not in page
    assert "is optimistic" in (tmp_path / "table.md").read_text("utf-8")
    write_study(tmp_path, {"aug=heavy": GAIN})
    assert "different ways: the best by val/miou, or the last" in published(tmp_path)


def test_a_mean_curve_goes_on_to_the_end_of_its_longest_run(tmp_path):
    write_job(tmp_path, "seed=0", curves={"loss": [[0, 1], [10, 2], [20, 9]]})
    write_job(tmp_path, "seed=1", curves={"loss": [[0, 3], [5, None], [10, 6]]})
    curve = mean_curve("loss", Results(tmp_path).variants[0])
    np.testing.assert_allclose(curve, [[0, 10, 20], [2, 4, 9], [2**0.5, 8**0.5, 0], [1, 1, 0.5]])
    assert "stroke-dasharray" in published(tmp_path)


def test_a_small_difference_is_not_rounded_to_zero_in_any_table(tmp_path, capsys):
    for seed, (score, gain) in enumerate(zip(PLAIN, [2e-5, 3e-5, 3e-5, 4e-5], strict=True)):
        for words, value in (("aug=none", score), ("aug=heavy", score + gain)):
            write_job(tmp_path, f"{words} seed={seed}", value, metrics={"val/iou/car": value})
    page = published(tmp_path)
    files = [(tmp_path / name).read_text("utf-8") for name in ("table.md", "table.tex")]
    for text in (page, *files, capsys.readouterr().out):
        assert "+0.00003" in text and "[+0.00002, +0.00004]" in text
        assert not re.search(r"[+-]0\.0+\b", text)


def test_long_names_break_only_between_words(tmp_path, capsys):
    name = "aug.color_jitter.brightness"
    write_study(tmp_path, {f"{name}=0.25": PLAIN, f"{name}=0.75": GAIN})
    assert "aug.<wbr>color_<wbr>jitter.<wbr>brightness=<wbr>0.75<" in published(tmp_path)
    capsys.readouterr()
    show_table("Study", [name, "a", "b", "c", "d"], [["1", *["some words " * 9] * 4]])
    table = capsys.readouterr().out
    assert name in table and max(map(len, table.splitlines())) <= 120


@pytest.mark.parametrize(
    "typed",
    [
        "dataset.root=/data/CamVid_half 'dataset.classes=[sky,road]' hydra.run.dir=2024",
        "'dataset.root=/my data/a,b' 'command.runs=[studies/a,b]' baseline=aug=basic",
        "-m dataset.root=/a,/b seed=0,1",
        "-m \"dataset.root='/a,b'\" \"model.name='1'\"",
    ],
)
def test_a_command_is_shown_as_it_was_typed(typed):
    assert as_typed(prepare(shlex.split(typed), sweep="-m" in typed)) == typed


@pytest.mark.parametrize(
    "word", ["model.name='a $b `c` \"d\" !e'", "dataset.root=/it's", "a='${b}'"]
)
def test_a_command_gives_the_same_overrides_again(word):
    line = as_typed(stored := prepare([word]))
    assert prepare(shlex.split(line)) == stored
    assert not re.search(r'^"[^"]*[$`!]', line)


def test_a_stored_command_is_shown_with_plain_quotes(tmp_path):
    write_job(tmp_path, "seed=0", command_line=shlex.join(["densefeed", "dataset.root='/data'"]))
    text = html.unescape(re.sub("<[^>]*>", "", published(tmp_path)))
    assert "densefeed dataset.root=/data\n" in text
