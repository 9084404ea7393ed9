"""Estimates each step's mean effect, and the interactions, from the jobs of `without=balanced`."""

import itertools
from collections.abc import Sequence

import numpy as np

from densefeed.samples import Array
from densefeed.study import design
from densefeed.study.report import comparison
from densefeed.study.report.comparison import CANNOT_TELL, NOT_COMPARED, UNCLEAR, Comparison
from densefeed.study.report.variants import Variant


class Design:
    """The variants of one balanced design.

    Attributes:
        full: The variant that has every step.
        variants: The variant of each recipe, in the order of `design.recipes`. A recipe with no
            job has an empty one.
        unlike: The variants that cannot be compared with `full`.
    """

    def __init__(self, steps: Sequence[str], found: dict[tuple[str, ...], Variant]) -> None:
        recipes = design.recipes(steps)
        self.variants = [
            found.get(tuple(recipe)) or Variant({"without": f"[{','.join(recipe)}]"}, [])
            for recipe in recipes
        ]
        self.full = self.variants[0]
        self.unlike = [v for v in self.variants if not comparison.comparable(v, self.full)]
        self._is_off = {step: np.array([step in recipe for recipe in recipes]) for step in steps}
        runs = [run for variant in self.variants for run in variant.runs]
        # The report labels each row with a variant, so each step gets a placeholder variant.
        self._placeholders = {
            step: Variant(self.full.settings | {"without": f"{step} (mean effect)"}, runs)
            for step in steps
        }

    def effects(self, metric: str) -> list[Comparison]:
        """For each step, the mean of the recipes without it, minus that of the recipes with it."""
        halves = {self._placeholders[step]: off for step, off in self._is_off.items()}
        return self._contrasts(halves, metric)

    def interactions(self, metric: str) -> list[tuple[list[tuple[str, str]], float]]:
        """The interactions that are significant after Holm's correction.

        Each has the pairs of steps that the design cannot tell apart, and the amount by which the
        effect of leaving out one step of the pair changes when the other is left out too.
        """
        aliases: dict[tuple[bool, ...], list[tuple[str, str]]] = {}
        for (first, a), (second, b) in itertools.combinations(self._is_off.items(), 2):
            aliases.setdefault(tuple(a == b), []).append((first, second))
        rows = self._contrasts({Variant({}, []): np.array(half) for half in aliases}, metric)
        comparison.judge(rows, None)
        return [
            (pairs, 2 * row.difference)
            for pairs, row in zip(aliases.values(), rows, strict=True)
            if row.difference and row.p is not None and row.verdict != UNCLEAR
        ]

    def lacking(self, metric: str) -> list[Variant]:
        """The variants that have no score, or a run that crashed or diverged."""
        return [v for v in self.variants if v.crashed or v.diverged(metric) or not v.scores(metric)]

    def _contrasts(self, halves: dict[Variant, Array], metric: str) -> list[Comparison]:
        """For each mask in `halves`, bool [recipes], compare its recipes with the other recipes."""
        by_fold = any(variant.has_folds for variant in self.variants)
        scores = [variant.scores(metric, by_fold) for variant in self.variants]
        units = list(dict.fromkeys(itertools.chain(*scores)))
        table = np.array([[own.get(unit, np.nan) for unit in units] for own in scores])
        rows = [Comparison(variant, metric, len(units), is_effect=True) for variant in halves]
        if self.unlike or self.lacking(metric):
            for row in rows:
                row.verdict = NOT_COMPARED if self.unlike else CANNOT_TELL
        elif by_fold:  # an effect may differ from fold to fold, so each fold counts only once
            folds = table.T[~np.isnan(table).any(0)]
            size_ratio = comparison.validation_to_training(*self.variants)
            for row, half in zip(rows, halves.values(), strict=True):
                pairs = [(float(fold[half].mean()), float(fold[~half].mean())) for fold in folds]
                comparison.paired_test(row, pairs, size_ratio)
        else:
            _test_in_blocks(rows, list(halves.values()), table)
        return rows


def _test_in_blocks(rows: list[Comparison], halves: list[Array], table: Array) -> None:
    """The t tests of a randomised block design. `table` is [recipes,seeds], NaN where missing.

    Each recipe has a mean of its own in the model, so no interaction inflates the error.
    """
    from scipy.linalg import pinv  # imported late, to keep --help fast

    recipes, seeds = table.shape
    recipe, seed = np.nonzero(~np.isnan(table))
    model = np.hstack([np.eye(recipes)[recipe], np.eye(seeds)[seed, 1:]])
    inverse, rank = pinv(model, return_rank=True)
    if rank < model.shape[1]:  # some recipes share no seed with the rest
        return
    scores = table[recipe, seed]
    freedom = len(scores) - rank
    noise = np.linalg.norm(scores - model @ (inverse @ scores)) / np.sqrt(max(freedom, 1))
    rounding_error = comparison.ROUNDING_ERROR * np.abs(scores).max()
    for row, half in zip(rows, halves, strict=True):
        weights = np.where(half, 2, -2) / recipes @ inverse[:recipes]
        effect = float(weights @ scores)
        row.pairs = seeds
        row.difference = effect if abs(effect) > rounding_error else 0.0
        if noise > rounding_error:
            row.set_interval(float(noise * np.linalg.norm(weights)), freedom)


def designs(variants: Sequence[Variant]) -> list[Design]:
    """The balanced designs among the variants. A sweep over other settings has one for each."""
    owners = {run.folder.resolve(): variant for variant in variants for run in variant.runs}
    marks = {folder: mark for folder in owners if (mark := design.read_mark(folder))}
    found: dict[tuple[Variant, tuple[str, ...]], dict[tuple[str, ...], Variant]] = {}
    for folder, mark in marks.items():
        full = (folder / mark["full_recipe"]).resolve()
        if full in marks and not marks[full]["without"]:  # its folder may have been deleted
            members = found.setdefault((owners[full], tuple(mark["steps"])), {})
            members[tuple(mark["without"])] = owners[folder]
    return [Design(steps, members) for (_, steps), members in found.items()]


def compare(
    variants: Sequence[Variant], baseline: Variant, metric: str, balanced: Sequence[Design]
) -> list[Comparison]:
    """The report's rows. An ordinary variant gets one row.

    A balanced design gets one row for its full recipe, and one for each step's mean effect.
    """
    partial = {variant for each in balanced for variant in each.variants[1:]}
    partial -= {baseline, *(each.full for each in balanced)}
    rows = comparison.compare([v for v in variants if v not in partial], baseline, metric)
    return rows + [row for each in balanced for row in each.effects(metric)]
