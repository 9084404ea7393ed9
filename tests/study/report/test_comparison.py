"""Which runs are one variant, and what may be said of the differences between variants."""

import os
import re
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from densefeed.study.metric import direction_by_name
from densefeed.study.report import notes
from densefeed.study.report.comparison import compare, judge
from densefeed.study.report.results import Results
from densefeed.study.report.runs import Run
from densefeed.study.report.variants import Variant
from tests.support.studies import write_job, write_study

PLAIN, GAIN, NOISE = [0.40, 0.50, 0.45, 0.60], [0.45, 0.56, 0.50, 0.64], [0.42, 0.47, 0.46, 0.61]


def verdicts(results):
    return {row.variant.label: row.verdict for row in results.answer}


def cautions(results):
    return " ".join(notes.cautions(results))


def simulate(effects, studies, seeds=5):
    """Each study's rows but the baseline's. A paired difference has a deviation of 1."""
    rng = np.random.default_rng(0)
    for _ in range(studies):
        shared = rng.normal(0, 5, seeds)
        scores = np.c_[[0, *effects]] + shared + rng.normal(0, 0.5**0.5, (len(effects) + 1, seeds))
        variants = [
            Variant(
                {}, [Run(Path(), {}, {"seed": n, "metrics": {"m": v}}) for n, v in enumerate(row)]
            )
            for row in scores.tolist()
        ]
        judge(rows := compare(variants, variants[0], "m"), "higher")
        yield rows[1:]


@pytest.mark.parametrize(("variants", "seeds"), [(2, 3), (6, 5)])
def test_one_study_in_twenty_finds_an_effect_where_there_is_none(variants, seeds):
    studies = simulate([0] * (variants - 1), 1000, seeds)
    share = np.mean([any(r.verdict in ("better", "worse") for r in rows) for rows in studies])
    assert 0.03 <= share <= 0.065


def test_intervals_cover_a_known_effect_and_a_large_one_is_found():
    effects = [3, 0, 0, 0, 0]
    studies = list(simulate(effects, 600))
    covered = [r.low <= e <= r.high for rows in studies for r, e in zip(rows, effects, strict=True)]
    assert 0.935 <= np.mean(covered) <= 0.965
    assert np.mean([rows[0].verdict == "better" for rows in studies]) > 0.8


def test_figures_are_those_of_scipys_paired_test(tmp_path):
    write_study(tmp_path, {"aug=none": PLAIN})
    for seed in (3, 1, 0, 2):
        write_job(tmp_path, f"aug=heavy seed={seed}", GAIN[seed])
    write_job(tmp_path, "aug=heavy seed=9", 0.9)  # has no partner
    row, peer = Results(tmp_path).answer[1], stats.ttest_rel(GAIN, PLAIN)
    assert (row.n, row.pairs, row.verdict) == (5, 4, "better")
    assert (row.mean, row.std) == pytest.approx((np.mean([*GAIN, 0.9]), stats.tstd([*GAIN, 0.9])))
    assert (row.low, row.high, row.p) == pytest.approx((*peer.confidence_interval(), peer.pvalue))


def test_a_verdict_must_survive_the_number_of_variants(tmp_path):
    slight = [0.41, 0.53, 0.47, 0.62]
    write_study(tmp_path, {"aug=none": PLAIN, "aug=slight": slight})
    assert verdicts(Results(tmp_path))["aug=slight"] == "better"
    write_study(tmp_path, {f"aug=other{n}": NOISE for n in range(4)})
    row = Results(tmp_path).answer[1]
    assert row.low > 0 and row.verdict == "no clear difference"


def test_folds_are_paired_after_averaging_their_seeds(tmp_path):
    scores = np.random.default_rng(0).uniform(size=(2, 3, 2))
    for (variant, fold, seed), score in np.ndenumerate(scores):
        words = f"aug=a{variant} dataset.folds=3 dataset.fold={fold} seed={seed}"
        write_job(tmp_path, words, score, scored_on=[f"fold {fold}"])
    results = Results(tmp_path)
    row, peer = results.answer[1], stats.ttest_rel(scores[1].mean(1), scores[0].mean(1))
    assert (row.variant.label, row.n) == ("aug=a1", 3)
    low, high = peer.confidence_interval()
    assert row.high - row.low == pytest.approx((high - low) * (1 + 3 / 2) ** 0.5)
    assert "paired by fold" in " ".join(notes.method(results))
    for fold in range(3):
        words = f"aug=a2 dataset.folds=3 dataset.fold={fold}"
        write_job(tmp_path, words, scored_on=[f"fold {min(fold, 1)}"])
    assert verdicts(Results(tmp_path))["aug=a2"] == "not compared"


@pytest.mark.parametrize(
    "difference",
    [
        {"scored_on": ["32 samples 0123456789abcdef, scale {'size': (16, 24)}"]},
        {"data_digests": {"val": "other files of the same names"}},
        {"config": {"trainer.limit_val_batches": 2}},
    ],
)
def test_variants_validated_on_other_data_are_not_compared(tmp_path, difference):
    write_study(tmp_path, {"aug=none": PLAIN}, data_digests={"val": "files"})
    results = Results(write_study(tmp_path, {"aug=heavy": GAIN}, **difference))
    row = results.answer[1]
    assert (row.n, row.verdict, row.difference, row.low) == (4, "not compared", None, None)
    assert re.search("different data or sizes|in the validation data", cautions(results))


@pytest.mark.parametrize(
    ("scores", "reason"),
    [(([0.1], [0.9]), "With one seed"), (([0.1] * 3, [0.9] * 3), "seed changes nothing")],
)
def test_with_no_measure_of_noise_it_cannot_tell(tmp_path, scores, reason):
    results = Results(write_study(tmp_path, {"aug=none": scores[0], "aug=heavy": scores[1]}))
    row = results.answer[1]
    assert (row.verdict, row.difference, row.low) == ("can't tell", pytest.approx(0.8), None)
    assert reason in cautions(results)


def test_equal_variants_show_no_difference(tmp_path):
    results = Results(write_study(tmp_path, {"aug=none": PLAIN, "aug=idle": PLAIN}))
    assert verdicts(results)["aug=idle"] == "no clear difference"


def test_a_diverged_or_failed_run_is_left_out_and_named(tmp_path):
    write_study(tmp_path, {"aug=none": PLAIN, "aug=heavy": [*GAIN[:3], None]})
    write_job(tmp_path, "aug=heavy seed=4", 0.99, status="failed", error="No memory.")
    results = Results(tmp_path)
    assert results.answer[1].n == 3 and "not finite in aug=heavy seed=3" in cautions(results)


@pytest.mark.parametrize(
    ("name", "better", "verdict"),
    [
        ("val/miou", None, "better"),
        ("val/epe", None, "worse"),
        ("my/score", None, "higher, direction unknown"),
        ("my/score", "lower", "worse"),
        ("val/1px", {"val/1px": "higher"}, "better"),
    ],
)
def test_the_verdict_knows_which_way_a_metric_points(tmp_path, name, better, verdict):
    write_study(tmp_path, {"aug=none": PLAIN, "aug=heavy": GAIN}, name=name)
    assert verdicts(Results(tmp_path, better=better))["aug=heavy"] == verdict


def test_directions_by_name():
    names = {
        "higher": "val/miou val/iou/loss val/accuracy val/ap val/ap_3d/Car val/wauc val/bev_ap",
        "lower": "val/epe val/epe/clean val/fl_all val/fl val/1px train/loss_step iou_loss",
        None: "val/flatness lr val/apples val/iou_gap",
    }
    for way, listed in names.items():
        assert {direction_by_name(name) for name in listed.split()} == {way}


def test_only_settings_that_can_change_a_score_make_a_variant(tmp_path):
    repeats = [
        "aug=heavy seed=0",
        "seed=1 num_workers=3 worker_type=process aug=heavy prefetch_mb=1 pin_memory=true",
        "aug=heavy seed=2 cache=disk logger=wandb ckpt_path=last.ckpt prediction_dir=x",
        "aug=heavy seed=3 batch_size=null without=null baseline=aug=heavy",
    ]
    for words in [*repeats, "aug=none batch_size=null", "aug=heavy +trainer.gradient_clip_val=1"]:
        write_job(tmp_path, words)
    assert {v.label: len(v.runs) for v in Results(tmp_path).variants} == {
        "aug=heavy": 4,
        "aug=none": 1,
        "aug=heavy trainer.gradient_clip_val=1": 1,
    }


def test_a_value_is_the_same_however_it_was_reached(tmp_path):
    config = {"recipe.side": 64, "crop.side": "${..recipe.side}", "model.seed": "${seed}"}
    write_job(tmp_path, "seed=0 dataset.root=data", config=config)
    write_job(tmp_path, "seed=1 dataset.root=./data/ crop.side=64", config=config)
    write_job(tmp_path, "seed=1 dataset.root=data crop.side=32", config=config)
    found = {v.label: len(v.runs) for v in Results(tmp_path).variants}
    assert found == {"crop.side=64": 2, "crop.side=32": 1}


def test_a_sweep_over_workers_has_a_row_for_each(tmp_path):
    write_study(tmp_path, {"num_workers=1": PLAIN, "num_workers=2": PLAIN})
    assert len(Results(tmp_path, swept=["num_workers", "seed"]).variants) == 2


def test_workers_and_checkpoints_count_where_they_are_the_subject(tmp_path):
    for words in ("num_workers=1", "num_workers=2"):
        write_job(tmp_path, words, command="benchmark")
    for words in ("ckpt_path=a", "ckpt_path=b"):
        write_job(tmp_path, words, command="validate")
    assert len(Results(tmp_path).variants) == 4


def test_a_default_of_a_later_release_makes_no_variant_but_an_edited_config_does(tmp_path):
    later = {"versions": {"densefeed": "9"}}
    write_job(tmp_path, "aug=mine seed=0", config={"aug.hflip.p": 0.5})
    write_job(tmp_path, "aug=mine seed=1", config={"aug.hflip.p": 0.5, "new": 1}, **later)
    write_job(tmp_path, "aug=mine seed=1", config={"aug.hflip.p": 0.9, "new": 1}, **later)
    found = {v.label: len(v.runs) for v in Results(tmp_path).variants}
    assert found == {"aug.hflip.p=0.5": 2, "aug.hflip.p=0.9": 1}


def test_a_job_in_two_folders_counts_once(tmp_path):
    first = write_study(tmp_path / "a", {"aug=none": PLAIN})
    second = write_study(tmp_path / "b", {"aug=none": PLAIN, "aug=heavy": GAIN})
    results = Results([first, second, first / "0"])
    assert len(results.runs) == 12 and [row.n for row in results.answer] == [4, 4]
    assert "is not counted" in cautions(results)


def test_copied_and_damaged_folders_are_read(tmp_path):
    write_study(tmp_path, {"aug=none": PLAIN})
    os.utime(tmp_path / "0/summary.json", (0, 0))
    (tmp_path / "1/summary.json").write_text('{"status": "o')
    (tmp_path / "2/.hydra/config.yaml").write_text("{")
    failures = Results(tmp_path).failures
    assert [run.name for run in failures] == ["1"] and "cannot be read" in failures[0].error


@pytest.mark.parametrize("words", ["aug=heavy scale=b", "scale=b aug=heavy", "b", "scale=b"])
def test_the_baseline_is_named_by_its_words(tmp_path, words):
    scores = {"aug=none scale=a": PLAIN, "aug=heavy scale=a": NOISE, "aug=heavy scale=b": GAIN}
    results = Results(write_study(tmp_path, scores), baseline=words)
    assert list(verdicts(results).values())[::2] == ["worse", "baseline"]
    assert "names 2 variants" in next(iter(Results(tmp_path, baseline="heavy").problems))


def test_steps_in_another_order_are_another_variant(tmp_path):
    for order in ("ab", "ba"):
        job = write_job(tmp_path, [f"+aug.{step}._target_=my.step" for step in order])
        steps = ", ".join(f"{step}: {{_target_: my.step}}" for step in order)
        (job / ".hydra/config.yaml").write_text(f"aug: {{{steps}}}")
    assert [v.label for v in Results(tmp_path).variants] == ["aug.order=a,b", "aug.order=b,a"]
