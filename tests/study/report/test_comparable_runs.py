"""Which runs get no verdict, and the intervals over folds."""

import numpy as np
import pytest
from scipy import stats

from densefeed.study.report import notes
from densefeed.study.report.results import Results
from densefeed.study.report.tables import write_tables
from tests.support.studies import write_job, write_study

PLAIN, GAIN = [0.40, 0.50, 0.45, 0.60], [0.45, 0.56, 0.50, 0.64]
DIGESTS = {"data/train": "a", "data/val": "b", "code/my_model": "c", "weights/init_from": "d"}


def inputs(results=(2,), **changed):
    digests = DIGESTS | {name.replace("_", "/", 1): value for name, value in changed.items()}
    return {"inputs": {"format_version": 1, "results_versions": results, "digests": digests}}


def cautions(results):
    return " ".join(notes.cautions(results))


@pytest.mark.parametrize(
    ("other", "reason"),
    [
        (inputs(data_train="x"), "the training data"),
        (inputs(code_my_model="x"), "the code of my_model"),
        (inputs(weights_init_from="x"), "the weights in init_from"),
        ({}, "the release of densefeed"),
        (inputs() | {"overlap": 3}, "also trained on"),
    ],
)
def test_variants_with_other_inputs_are_not_compared(tmp_path, other, reason):
    write_study(tmp_path, {"aug=none": PLAIN}, **inputs())
    results = Results(write_study(tmp_path, {"aug=heavy": GAIN}, **other))
    assert (results.answer[1].verdict, results.answer[1].difference) == ("not compared", None)
    assert reason in cautions(results)


@pytest.mark.parametrize(
    ("word", "other"),
    [("dataset.subset=9", inputs(data_train="x")), ("init_from=b", inputs(weights_init_from="x"))],
)
def test_inputs_may_differ_where_the_sweep_varies_them(tmp_path, word, other):
    write_study(tmp_path, {"aug=none": PLAIN}, **inputs())
    assert Results(write_study(tmp_path, {word: GAIN}, **other)).answer[1].verdict == "better"


def test_the_steps_of_a_mixtures_part_do_not_explain_other_data(tmp_path):
    write_study(tmp_path, {"dataset.parts.a.aug=none": PLAIN}, **inputs())
    write_study(tmp_path, {"dataset.parts.a.aug=heavy": GAIN}, **inputs(data_train="x"))
    assert Results(tmp_path).answer[1].verdict == "not compared"


def test_a_variant_does_not_pool_seeds_from_before_and_after_an_edit(tmp_path):
    write_study(tmp_path, {"aug=none": PLAIN}, **inputs())
    write_job(tmp_path, "aug=none seed=9", 0.9, **inputs(data_train="x"))
    results = Results(tmp_path)
    assert (results.answer[0].n, results.answer[0].mean) == (1, 0.9)
    assert "0, 1, 2, 3" in cautions(results)


def test_scores_on_samples_that_were_trained_on_are_marked_in_every_table(tmp_path):
    write_study(tmp_path, {"aug=none": PLAIN, "aug=heavy": GAIN}, overlap=3)
    write_tables(results := Results(tmp_path), tmp_path)
    assert results.answer[1].verdict == "better" and results.answer[1].score.endswith("(overlap)")
    for name in ("table.md", "table.tex", "comparison.csv"):
        assert "aug=heavy (overlap)" in (tmp_path / name).read_text("utf-8")


@pytest.mark.parametrize("lost_in", ["aug=none", "aug=heavy"])
@pytest.mark.parametrize(
    "lost",
    [
        {"score": None},
        {"name": "train/loss", "score": None},
        {"status": "failed", "error": "ValueError: The loss is NaN."},
    ],
    ids=["score", "loss and no score", "crash"],
)
def test_the_survivors_of_a_variant_give_no_verdict(tmp_path, lost_in, lost):
    write_study(tmp_path, {"aug=none": PLAIN, "aug=heavy": GAIN})
    write_job(tmp_path, f"{lost_in} seed=4", **lost)
    row = Results(tmp_path).answer[1]
    diverged = lost_in == "aug=heavy" and "error" not in lost
    assert (row.verdict, row.difference) == ("diverged" if diverged else "can't tell", None)


def test_folds_use_the_corrected_resampled_t_test(tmp_path):
    """Nadeau and Bengio multiply the variance by 1/n + validation size / training size."""
    for words, scores in {"aug=none": PLAIN, "aug=heavy": GAIN}.items():
        for fold, score in enumerate(scores):
            write_job(tmp_path, f"{words} dataset.folds=5 dataset.fold={fold}", score)
    row, differences = Results(tmp_path).answer[1], np.subtract(GAIN, PLAIN)
    error = np.sqrt((1 / 4 + 20 / 80) * differences.var(ddof=1))
    assert (row.low, row.high) == pytest.approx(stats.t.interval(0.95, 3, 0.05, error))
    assert row.p == pytest.approx(2 * stats.t.sf(0.05 / error, 3))


def test_a_sweep_that_a_later_release_extends_is_told_to_use_a_new_folder(tmp_path):
    write_study(tmp_path, {"aug=none": PLAIN[:2], "aug=heavy": GAIN[:2]})
    for aug in ("none", "heavy"):
        write_job(tmp_path, f"aug={aug} seed=2", **inputs())
    advice = cautions(Results(tmp_path))
    assert "left out: 0, 1, 2, 3. To count every seed, run the sweep with a new" in advice
    assert "Run more" not in advice
