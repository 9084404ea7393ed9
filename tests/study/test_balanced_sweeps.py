"""The jobs that `without=balanced` launches."""

import itertools

import numpy as np
import pytest

from densefeed.study import design
from tests.support.runs import SMALL
from tests.support.studies import jobs


@pytest.mark.parametrize(("count", "runs"), [(1, 2), (2, 4), (3, 8), (4, 8), (7, 16), (9, 32)])
def test_no_step_is_confused_with_another_or_with_an_interaction_of_two(count, runs):
    steps = [f"step{n}" for n in range(count)]
    recipes = design.recipes(steps)
    assert recipes[0] == [] and len(set(map(tuple, recipes))) == len(recipes) == runs
    columns = [np.array([1 if step in recipe else -1 for recipe in recipes]) for step in steps]
    for size in (1, 2, 3):
        assert not any(np.prod(some, 0).sum() for some in itertools.combinations(columns, size))


@pytest.mark.slow
def test_a_balanced_sweep_reuses_jobs_and_more_seeds_extend_it(cli):
    words = ("-m", "dataset=synthetic_segmentation", "aug=heavy", *SMALL)
    folder = cli(*words, "aug.zoom.p=0", "aug.color.p=0", "seed=0").folder
    sweep = cli(*words, "without=balanced", "seed=0", folder=folder)
    assert sweep.error is None and "1 of 8 jobs have finished" in sweep.output
    sweep = cli(*words, "without=balanced", "seed=0,1", folder=folder)
    assert "8 of 16 jobs have finished" in sweep.output and len(jobs(folder)) == 16
    steps = ["hflip", "zoom", "rotate", "color"]
    for number, summary in enumerate(sweep.job_summaries):
        mark = design.read_mark(folder / str(number))
        assert mark["steps"] == steps
        assert [s for s in steps if "p=0.0" in summary["steps"][f"aug.{s}"]] == mark["without"]


def test_a_single_run_cannot_be_balanced(cli):
    assert "without=balanced stands for several runs" in cli("without=balanced").error
