"""Compares each variant with the baseline, by paired t tests with Holm's correction."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from densefeed.study.report.runs import Run
from densefeed.study.report.variants import Variant

BASELINE, BETTER, WORSE, UNCLEAR = "baseline", "better", "worse", "no clear difference"
CANNOT_TELL, NOT_COMPARED, EXPLORATORY = "can't tell", "not compared", "exploratory"
DIVERGED = "diverged"
MOST_SEEDS = 100
ROUNDING_ERROR = 1e-12  # scores that are relatively closer than this are equal
_LEVEL, _POWER = 0.05, 0.8


@dataclass
class Comparison:
    """One variant on one metric. A figure that the runs cannot give is None.

    Attributes:
        n: The number of seeds or folds that `mean` and `std` cover.
        pairs: The number of seeds or folds shared with the baseline.
        difference: The mean difference from the baseline, over those pairs.
        low: The lower end of the uncorrected 95% interval of `difference`. `high` is the upper.
        p: The two-sided p-value. `judge` corrects it for the number of variants.
        error: The standard error of `difference`, which has `freedom` degrees of freedom.
        tests: The number of comparisons that `judge` has corrected for.
        is_effect: Whether the row is a step's mean effect in a balanced design. It has no `mean`.
    """

    variant: Variant
    metric: str
    n: int
    mean: float | None = None
    std: float | None = None
    pairs: int = 0
    difference: float | None = None
    low: float | None = None
    high: float | None = None
    p: float | None = None
    verdict: str = EXPLORATORY
    error: float = 0
    freedom: int = 0
    tests: int = 1
    by_fold: bool = False
    is_effect: bool = False

    @property
    def score(self) -> str:
        spread = "" if self.std is None else f" ± {self.std:.2g}"
        return "" if self.mean is None else f"{self.mean:.4g}{spread}{self.variant.mark}"

    @property
    def largest(self) -> float | None:
        """With no clear difference, the end of the interval that is further from zero."""
        if self.verdict != UNCLEAR or self.low is None or self.high is None:
            return None
        return max(self.low, self.high, key=abs)

    @property
    def more_seeds(self) -> int | None:
        """With no clear difference, how many more seeds would detect it with a power of 80%.

        None if over `MOST_SEEDS` are needed. Also None with folds, since more seeds do not reduce
        the differences between folds.
        """
        from scipy.stats import nct, t  # imported late, to keep --help fast

        if self.verdict != UNCLEAR or self.by_fold or not (self.difference and self.error):
            return None
        more = np.arange(1, MOST_SEEDS + 1)
        seeds = self.pairs + more
        freedom = self.freedom * (seeds - 1) / (self.pairs - 1)
        expected = abs(self.difference) / self.error * np.sqrt(seeds / self.pairs)
        power = nct.sf(t.isf(_LEVEL / 2 / self.tests, freedom), freedom, expected)
        return next(map(int, more[power >= _POWER]), None)

    def set_interval(self, error: float, freedom: int) -> None:
        """Run the t test of `difference`, given its standard error."""
        from scipy.stats import t  # imported late, to keep --help fast

        mean = self.difference or 0
        margin = error * float(t.isf(_LEVEL / 2, freedom))
        self.error, self.freedom = error, freedom
        self.low, self.high = mean - margin, mean + margin
        self.p = 2 * float(t.sf(abs(mean) / error, freedom)) if error else float(mean == 0)


def compare(variants: Sequence[Variant], baseline: Variant, metric: str) -> list[Comparison]:
    """One row for each variant. `judge` adds the verdicts of better or worse."""
    return [_compare(variant, baseline, metric) for variant in variants]


def judge(rows: Sequence[Comparison], better: str | None) -> None:
    """Set the verdicts. If all variants are equal, at most 5% of studies find a difference."""
    for row in rows:
        if row.verdict == EXPLORATORY:
            row.verdict = CANNOT_TELL
    tested = sorted(((r.p, r) for r in rows if r.p is not None), key=lambda pair: pair[0])
    corrected = 0.0
    for rank, (p, row) in enumerate(tested):
        row.tests = len(tested)
        row.p = corrected = min(1.0, max(corrected, p * (len(tested) - rank)))
        direction = "higher" if (row.difference or 0) > 0 else "lower"
        if corrected > _LEVEL:
            row.verdict = UNCLEAR
        elif better is None:
            row.verdict = f"{direction}, direction unknown"
        else:
            row.verdict = BETTER if direction == better else WORSE


def validated_alike(variant: Variant, baseline: Variant) -> bool:
    if not (variant.finished and baseline.finished):
        return True
    pairs = _partners(variant, baseline)
    return bool(pairs) and all(run.validated_like(other) for run, other in pairs)


def conflicts(variant: Variant, baseline: Variant) -> list[str]:
    """The inputs that differ between the two, although their settings name the same ones."""
    found = (name for run, other in _partners(variant, baseline) for name in run.conflicts(other))
    return list(dict.fromkeys(found))


def comparable(variant: Variant, baseline: Variant) -> bool:
    alike = variant.mark == baseline.mark or not (variant.finished and baseline.finished)
    return alike and not conflicts(variant, baseline) and validated_alike(variant, baseline)


def _partners(variant: Variant, baseline: Variant) -> list[tuple[Run, Run]]:
    """Pair each run with the baseline's run of the same fold and seed, or else of that fold."""
    by_fold = {fold: run for (fold, _), run in baseline.finished.items()}
    pairs = [
        (run, baseline.finished.get(key, by_fold[key[0]]))
        for key, run in variant.finished.items()
        if key[0] in by_fold
    ]
    if not (variant.has_folds or baseline.has_folds):  # a seed with no partner is not used
        pairs = [(run, other) for run, other in pairs if run.seed == other.seed] or pairs
    return pairs


def _compare(variant: Variant, baseline: Variant, metric: str) -> Comparison:
    values = list(variant.scores(metric, variant.has_folds).values())
    row = Comparison(variant, metric, len(values))
    row.mean = statistics.fmean(values) if values else None
    row.std = statistics.stdev(values) if len(values) > 1 else None
    if variant is baseline:
        row.verdict = BASELINE
    elif not comparable(variant, baseline):
        row.verdict = NOT_COMPARED
    elif variant.diverged(metric):
        row.verdict = DIVERGED
    elif baseline.diverged(metric) or variant.crashed or baseline.crashed:
        row.verdict = CANNOT_TELL  # the runs that survive may be the lucky ones
    else:
        by_fold = variant.has_folds or baseline.has_folds
        own, theirs = variant.scores(metric, by_fold), baseline.scores(metric, by_fold)
        pairs = [(own[unit], theirs[unit]) for unit in own if unit in theirs]
        paired_test(row, pairs, validation_to_training(variant, baseline) if by_fold else 0)
    return row


def validation_to_training(*variants: Variant) -> float:
    """The size of a fold's validation set, divided by that of its training set."""
    runs = (run for variant in variants for run in variant.finished.values())
    return 1 / (min(int(run.config["dataset.folds"]) for run in runs if run.fold) - 1)


def paired_test(row: Comparison, pairs: list[tuple[float, float]], size_ratio: float) -> None:
    """Run the paired t test. `size_ratio` corrects for folds (Nadeau and Bengio, 2003)."""
    differences = [
        0.0 if math.isclose(own, theirs, rel_tol=ROUNDING_ERROR) else own - theirs
        for own, theirs in pairs
    ]
    row.pairs = count = len(pairs)
    row.by_fold = size_ratio > 0
    if not pairs:
        return
    row.difference = statistics.fmean(differences)
    if len(set(pairs)) == 1:  # there is one seed, or the seed has no effect
        return
    row.set_interval(statistics.stdev(differences) * math.sqrt(1 / count + size_ratio), count - 1)
