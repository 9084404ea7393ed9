"""The mean effects of a balanced design, and what is said when there is no clear difference."""

import itertools
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from densefeed.study import design
from densefeed.study.folder import StoredJob
from densefeed.study.report import notes
from densefeed.study.report.comparison import compare, judge
from densefeed.study.report.effects import Design
from densefeed.study.report.page import publish
from densefeed.study.report.results import Results
from densefeed.study.report.runs import Run
from densefeed.study.report.variants import Variant
from tests.support.studies import read_csv, write_job, write_study

STEPS = ["hflip", "zoom", "rotate", "color"]
RECIPES = design.recipes(STEPS)
IS_OFF = np.array([[step in recipe for recipe in RECIPES] for step in STEPS])


def variant(scores):
    runs = [Run(Path(), {}, {"seed": n, "metrics": {"m": v}}) for n, v in enumerate(scores)]
    return Variant({}, runs)


def simulate(effects, studies, seeds=2, interactions=0):
    """Each study's design. The noise has a deviation of 1, and the interactions the given one."""
    rng = np.random.default_rng(0)
    steps = list(map(str, range(len(effects))))
    recipes = design.recipes(steps)
    levels = np.array([[0.5 if s in recipe else -0.5 for s in steps] for recipe in recipes])
    products = np.array([a * b for a, b in itertools.combinations(levels.T, 2)]).T
    for _ in range(studies):
        means = levels @ effects + products @ rng.normal(0, interactions, products.shape[1])
        scores = means[:, None] + rng.normal(0, 5, seeds) + rng.normal(0, 1, (len(recipes), seeds))
        yield Design(steps, dict(zip(map(tuple, recipes), map(variant, scores), strict=True)))


def simulate_each(effects, studies, seeds=3):
    """Each study's rows under `without=each`, with the same noise."""
    rng = np.random.default_rng(0)
    for _ in range(studies):
        noise = rng.normal(0, 5, seeds) + rng.normal(0, 1, (len(effects) + 1, seeds))
        variants = list(map(variant, np.c_[[0, *effects]] + noise))
        judge(rows := compare(variants, variants[0], "m"), "higher")
        yield rows[1:]


def judged(study):
    judge(rows := study.effects("m"), "higher")
    return rows


def width(studies):
    return np.mean([row.high - row.low for rows in studies for row in rows])


def write_design(sweep, scores, more="", **summary):
    """`scores` is [recipes, seeds]. Returns the jobs' folders, by seed and then by recipe."""
    blocks = []
    for seed, column in enumerate(np.array(scores).T.tolist()):
        names = (f"[{','.join(recipe)}]" if recipe else "null" for recipe in RECIPES)
        words = (f"{more} without={name} seed={seed}" for name in names)
        jobs = [write_job(sweep, *job, **summary) for job in zip(words, column, strict=True)]
        design.mark(jobs, STEPS)
        blocks.append(jobs)
    return blocks


def scores(seeds=2, seed=1):
    """Leaving out the zoom costs 0.1."""
    noise = np.random.default_rng(seed).normal(0, 0.005, (8, seeds))
    return 0.5 - 0.1 * IS_OFF[1, :, None] + 0.02 * np.arange(seeds) + noise


def verdicts(results):
    return [row.verdict for row in results.answer if row.is_effect]


def said(results):
    return " ".join([*notes.method(results), *notes.cautions(results)])


@pytest.mark.parametrize(("steps", "interactions"), [(4, 10), (7, 10)])
def test_errors_are_as_rare_as_stated_and_intervals_are_half_as_wide(steps, interactions):
    studies = list(map(judged, simulate([0] * steps, 500, interactions=interactions)))
    false = [any(row.verdict in ("better", "worse") for row in rows) for rows in studies]
    assert 0.025 <= np.mean(false) <= 0.075
    assert 0.93 <= np.mean([r.low <= 0 <= r.high for rows in studies for r in rows]) <= 0.97
    assert width(studies) <= width(simulate_each([0] * steps, 100)) / 2


def test_intervals_cover_true_effects_and_an_interaction_is_seldom_flagged_in_error():
    effects = [3, -1, 0, 0.5]
    studies = list(simulate(effects, 400))
    rows = list(map(judged, studies))
    covered = [r.low <= e <= r.high for each in rows for r, e in zip(each, effects, strict=True)]
    assert 0.93 <= np.mean(covered) <= 0.97
    assert np.mean([each[0].verdict == "better" for each in rows]) > 0.95
    assert 0.02 <= np.mean([bool(study.interactions("m")) for study in studies]) <= 0.075


def test_figures_are_those_of_a_two_way_analysis_of_variance(tmp_path):
    write_design(tmp_path, table := scores(seeds=3))
    residuals = table - table.mean(0) - table.mean(1)[:, None] + table.mean()
    error = np.sqrt((residuals**2).sum() / 14 * 4 / 24)
    results = Results(tmp_path)
    assert [row.variant.label for row in results.answer] == [
        "without=null",
        *(f"without={step} (mean effect)" for step in STEPS),
    ]
    for row, off in zip(results.answer[1:], IS_OFF, strict=True):
        effect = table[off].mean() - table[~off].mean()
        assert (row.low, row.high) == pytest.approx(stats.t.interval(0.95, 14, effect, error))
    assert verdicts(results)[1] == "worse" and verdicts(results).count("no clear difference") == 3
    assert "averaged over the other steps being on or off" in said(results)
    assert not notes.cautions(results)


def test_every_table_has_the_effects(tmp_path, capsys):
    write_design(tmp_path, scores(), metrics={"val/iou/road": 0.5})
    publish(Results(tmp_path), tmp_path)
    texts = [
        (tmp_path / name).read_text("utf-8") for name in ("table.md", "table.tex", "report.html")
    ]
    assert all("zoom (mean effect)" in text and "worse" in text for text in texts)
    assert "worse" in capsys.readouterr().out and "no result" not in texts[2]
    rows = read_csv(tmp_path / "comparison.csv")
    assert rows[-1]["difference"] == "0.0"  # the class's score is the same in every job
    assert rows[2]["verdict"] == "worse" and not rows[2]["largest"] and rows[1]["largest"]


def test_test_figures_have_effects_of_their_own(tmp_path):
    jobs = list(itertools.chain(*write_design(tmp_path, scores())))
    for job, score in zip(jobs[:-1], (1 - scores()).T.flat, strict=False):
        stored = {"format_version": 1, "summary_digest": StoredJob(job).summary_digest}
        stored["metric"] = {"name": "test/miou", "value": score}
        (job / "test.json").write_text(json.dumps(stored))
    results = Results(tmp_path)
    assert (verdicts(results)[1], verdicts(results.test)[1]) == ("worse", "better")
    assert results.test.answer[2].freedom == 6 and "leave out 1 finished job" in said(results.test)


def test_an_interaction_is_flagged_with_the_pairs_that_it_may_belong_to(tmp_path):
    write_design(tmp_path, scores() - 0.5 * (IS_OFF[0] & IS_OFF[1])[:, None])
    (caution,) = notes.cautions(Results(tmp_path))
    assert "leaving out hflip changes by -0.5 when zoom is left out" in caution
    assert "between rotate and color" in caution


def test_a_missing_job_does_not_let_its_seed_pass_for_an_effect(tmp_path):
    blocks = write_design(tmp_path, scores() + np.array([0, 10]))
    shutil.rmtree(blocks[1][3])
    rows = Results(tmp_path).answer[1:]
    assert [row.difference for row in rows] == pytest.approx([0, -0.1, 0, 0], abs=0.01)
    assert rows[1].verdict == "worse" and rows[1].freedom == 6
    shutil.rmtree(blocks[0][3])
    results = Results(tmp_path)
    assert verdicts(results) == ["can't tell"] * 4 and "need every variant" in said(results)


@pytest.mark.parametrize(
    ("old", "new", "verdict", "reason"),
    [
        ('"error": null', '"error": "No memory."', "can't tell", "failed or diverged"),
        ('"value": 0.25', '"value": null', "can't tell", "failed or diverged"),
        ("32 samples", "16 samples", "not compared", "differ from the full recipe"),
    ],
)
def test_a_lost_or_unlike_job_stops_the_verdicts(tmp_path, old, new, verdict, reason):
    table = scores(seeds=3)
    table[5, 1] = 0.25
    path = write_design(tmp_path, table)[1][5] / "summary.json"
    text = path.read_text().replace(old, new)
    path.write_text(
        text.replace('"val/miou": 0.25', '"val/miou": null') if "value" in old else text
    )
    results = Results(tmp_path)
    assert verdicts(results) == [verdict] * 4 and reason in said(results)


def test_replaced_jobs_are_left_out(tmp_path):
    for job in itertools.chain(*write_design(tmp_path, 1 - scores())):
        (job / ".replaced").touch()
    write_design(tmp_path, scores())
    assert Results(tmp_path).answer[2].difference == pytest.approx(-0.1, abs=0.01)


@pytest.mark.parametrize(("seeds", "reason"), [(1, "as with seed=0,1"), (2, "the seed changes no")])
def test_without_a_measure_of_noise_there_are_effects_but_no_verdicts(tmp_path, seeds, reason):
    write_design(tmp_path, np.repeat(scores(seeds=1), seeds, axis=1))
    results = Results(tmp_path)
    assert results.answer[2].difference == pytest.approx(-0.1, abs=0.01)
    assert verdicts(results) == ["can't tell"] * 4 and reason in said(results)


def test_each_fold_gives_one_estimate(tmp_path):
    tables = [scores(seed=fold) for fold in range(3)]
    for fold, table in enumerate(tables):
        words = f"dataset.folds=3 dataset.fold={fold}"
        write_design(tmp_path, table, words, scored_on=[f"fold {fold}"])
    results = Results(tmp_path)
    row, off = results.answer[1], IS_OFF[0]
    peer = stats.ttest_rel([t[off].mean() for t in tables], [t[~off].mean() for t in tables])
    low, high = peer.confidence_interval()
    assert row.high - row.low == pytest.approx((high - low) * (1 + 3 / 2) ** 0.5)
    assert "the largest effect" in said(results) and "more seed" not in said(results)


def test_each_value_of_another_setting_has_its_own_design(tmp_path):
    write_design(tmp_path, scores(), "arch=a")
    write_design(tmp_path, 1 - scores(), "arch=b")
    write_study(tmp_path, {"arch=c without=null": [0.1, 0.13]})
    found = {row.variant.label: row.verdict for row in Results(tmp_path).answer}
    assert len(found) == 3 + 8
    assert found["arch=a without=zoom (mean effect)"] == "worse"
    assert found["arch=b without=zoom (mean effect)"] == "better"


def test_no_clear_difference_comes_with_a_bound_and_a_number_of_seeds(tmp_path):
    plain, other = np.array([0.40, 0.50, 0.45]), np.array([0.40, 0.47, 0.44])
    results = Results(write_study(tmp_path, {"aug=none": plain, "aug=heavy": other}))
    row = results.answer[1]
    assert row.largest == pytest.approx(stats.ttest_rel(other, plain).confidence_interval().low)
    assert f"allows is -0.051. About {row.more_seeds} more seeds would settle" in said(results)

    def power(seeds):
        drawn = np.random.default_rng(0).normal(row.difference, 0.01528, (4000, seeds))
        return np.mean(stats.ttest_1samp(drawn, 0, axis=1).pvalue < 0.05)

    assert power(3 + row.more_seeds - 1) < 0.81 and power(3 + row.more_seeds) > 0.79


def test_the_seeds_that_a_balanced_study_asks_for_settle_it():
    rows = (row for study in simulate([1, 0, 0, 0], 20) for row in judged(study))
    row = next(row for row in rows if 2 <= (row.more_seeds or 0) <= 6)
    in_deviations = row.difference / (row.error * 2)  # 16 runs give an error of half a deviation
    studies = simulate([abs(in_deviations), 0, 0, 0], 300, seeds=2 + row.more_seeds)
    assert 0.75 <= np.mean([judged(study)[0].verdict == "better" for study in studies]) <= 0.95


def test_a_tiny_difference_is_said_to_need_very_many_seeds(tmp_path):
    study = write_study(tmp_path, {"aug=none": [0.4, 0.5, 0.6], "aug=heavy": [0.5, 0.4, 0.601]})
    assert "Over 100 more seeds" in said(Results(study))


@pytest.mark.parametrize("rounding", [0, 2**-53])
def test_equal_scores_are_said_to_be_equal_and_get_no_bound(tmp_path, rounding):
    plain = np.array([0.5, 0.6, 0.7])
    results = Results(write_study(tmp_path, {"aug=none": plain, "aug=heavy": plain + rounding}))
    row = results.answer[1]
    assert (row.difference, row.verdict) == (0, "no clear difference")
    assert "For aug=heavy, the difference is zero for every seed." in said(results)
    assert "largest effect" not in said(results)
