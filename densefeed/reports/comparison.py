"""Each variant against the baseline: paired t intervals, and verdicts by Holm's method."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from densefeed.reports.variants import Variant

BASELINE, BETTER, WORSE, UNCLEAR = "baseline", "better", "worse", "no clear difference"
CANNOT_TELL, NOT_COMPARED, EXPLORATORY = "can't tell", "not compared", "exploratory"
_LEVEL = 0.05


@dataclass
class Comparison:
    """One variant on one metric. A figure that the runs cannot give is None.

    Attributes:
        n: The seeds, or the folds, that `mean` and `std` are over.
        pairs: Those that the baseline has too, which `difference` is the mean over.
        low: With `high`, the 95% interval of `difference`, taken alone.
        p: Two-sided; corrected for the number of variants where it has decided the verdict.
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

    @property
    def score(self) -> str:
        spread = "" if self.std is None else f" ± {self.std:.2g}"
        return "" if self.mean is None else f"{self.mean:.4g}{spread}"


def compare(variants: Sequence[Variant], baseline: Variant, metric: str) -> list[Comparison]:
    """One row for each variant, with no verdict of better or worse."""
    return [_compare(variant, baseline, metric) for variant in variants]


def judge(rows: Sequence[Comparison], better: str | None) -> None:
    """Give verdicts such that, were all variants alike, at most 5% of studies would have any."""
    for row in rows:
        if row.verdict == EXPLORATORY:
            row.verdict = CANNOT_TELL
    tested = sorted(((r.p, r) for r in rows if r.p is not None), key=lambda pair: pair[0])
    corrected = 0.0
    for rank, (p, row) in enumerate(tested):
        row.p = corrected = min(1.0, max(corrected, p * (len(tested) - rank)))
        way = "higher" if (row.difference or 0) > 0 else "lower"
        if corrected > _LEVEL:
            row.verdict = UNCLEAR
        elif better is None:
            row.verdict = f"{way}, direction unknown"
        else:
            row.verdict = BETTER if way == better else WORSE


def validated_alike(variant: Variant, baseline: Variant) -> bool:
    """Each run against the baseline's of its fold and seed, or else against any of its fold."""
    if not (variant.finished and baseline.finished):
        return True
    by_fold = {fold: run for (fold, _), run in baseline.finished.items()}
    pairs = [
        (run, baseline.finished.get(key, by_fold[key[0]]))
        for key, run in variant.finished.items()
        if key[0] in by_fold
    ]
    if not (variant.has_folds or baseline.has_folds):  # a seed with no partner is not used
        pairs = [(run, other) for run, other in pairs if run.seed == other.seed] or pairs
    return bool(pairs) and all(run.validated_like(other) for run, other in pairs)


def _compare(variant: Variant, baseline: Variant, metric: str) -> Comparison:
    values = list(variant.scores(metric, variant.has_folds).values())
    row = Comparison(variant, metric, len(values))
    row.mean = statistics.fmean(values) if values else None
    row.std = statistics.stdev(values) if len(values) > 1 else None
    if variant is baseline:
        row.verdict = BASELINE
    elif not validated_alike(variant, baseline):
        row.verdict = NOT_COMPARED
    else:
        by_fold = variant.has_folds or baseline.has_folds
        own, theirs = variant.scores(metric, by_fold), baseline.scores(metric, by_fold)
        _pair(row, [(own[unit], theirs[unit]) for unit in own if unit in theirs])
    return row


def _pair(row: Comparison, pairs: list[tuple[float, float]]) -> None:
    from scipy.stats import t  # here, so that --help need not import it

    differences = [own - theirs for own, theirs in pairs]
    row.pairs = count = len(pairs)
    if not pairs:
        return
    row.difference = mean = statistics.fmean(differences)
    if len(set(pairs)) == 1:  # one seed, or seeds that change nothing, as in validating
        return
    error = statistics.stdev(differences) / math.sqrt(count)
    margin = error * float(t.isf(_LEVEL / 2, count - 1))
    row.low, row.high = mean - margin, mean + margin
    row.p = 2 * float(t.sf(abs(mean) / error, count - 1)) if error else float(mean == 0)
