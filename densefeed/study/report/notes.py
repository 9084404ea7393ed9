"""What a reader must know to take a study's figures for what they are."""

from collections.abc import Iterable, Iterator

from densefeed.errors import counted
from densefeed.study.inputs import described
from densefeed.study.report.comparison import (
    CANNOT_TELL,
    NOT_COMPARED,
    UNCLEAR,
    conflicts,
    validated_alike,
)
from densefeed.study.report.results import Results
from densefeed.study.report.robustness import robustness
from densefeed.study.report.runs import RELEASE

_MOST_NAMED = 4


def method(results: Results) -> list[str]:
    """How the figures were made."""
    if not results.metric:
        return []
    lines = [
        f"For {name}, {way} is better."
        if (way := results.better(name))
        else f"It is unknown which way {name} points. Say so with better=higher or better=lower."
        for name in results.headline_metrics
    ]
    lines += robustness(results)
    if not (tested := sum(row.p is not None for row in results.answer)):
        return lines
    folds = any(variant.has_folds for variant in results.variants)
    pairing = "by fold, with the seeds averaged within each" if folds else "by seed"
    lines.append(
        f"Differences from {results.baseline.label} are paired {pairing}, with 95% t intervals."
    )
    if tested > 1:
        lines.append(
            f"Verdicts are corrected for {tested} comparisons (Holm), so an interval may miss zero"
            " and still be no clear difference."
        )
    if any(row.verdict == UNCLEAR for row in results.answer):
        lines.append(
            "No clear difference does not mean none: an interval shows how large one may be."
        )
    if folds:
        lines.append("Folds share training data, so the test is the corrected resampled t test.")
    return lines


def cautions(results: Results) -> list[str]:
    """What limits the comparison, or may mislead."""
    return [
        *_of_search(results),
        *_of_pairs(results),
        *_of_inputs(results),
        *_of_validation(results),
        *_of_runs(results),
    ]


def _some(names: Iterable[str]) -> str:
    names = list(dict.fromkeys(names))
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")


def _of_search(results: Results) -> Iterator[str]:
    trials = [r for r in results.ranked() if any(j.summary.get("search") for j in r.variant.runs)]
    if trials:
        best = f", {trials[0].score} with {trials[0].variant.label},"
        yield (
            f"The best trial's score{best if results.better(results.metric) else ''} is optimistic:"
            f" it was picked from {counted(len(trials), 'trial')} on the data that scored it. Run"
            " it again with new seeds, and report it on other data."
        )


def _of_pairs(results: Results) -> Iterator[str]:
    rows = [row for row in results.answer if row.verdict == CANNOT_TELL and row.n]
    rows = [row for row in rows if not row.variant.crashed]  # `_of_runs` explains lost runs
    if rows and not results.baseline.scores(results.metric, False):
        yield f"The baseline, {results.baseline.label}, has no result. Name another with baseline=."
    elif results.baseline.crashed or results.baseline.diverged(results.metric):
        rows = []
    elif rows and all(run.command in ("score", "validate") for run in results.runs):
        yield (
            "These jobs train nothing, so more seeds would give no measure of noise. For that,"
            " compare fits at several seeds."
        )
        rows = []
    elif lone := [row.variant.label for row in rows if row.pairs < 2]:
        which = "" if len(lone) == len(results.variants) - 1 else f" for {_some(lone)}"
        yield (
            "With one seed or fold in common with the baseline, or none, it can't tell a"
            f" difference from noise{which}. Run more, as with seed=0,1,2,3,4."
        )
    if fixed := [row.variant.label for row in rows if row.pairs > 1]:
        yield f"The seed changes nothing for {_some(fixed)}, so there is no measure of noise."
    whole = max((row.n for row in results.answer), default=0)
    if short := [row for row in results.answer if 1 < row.pairs < whole]:
        named = _some(f"{row.variant.label} ({row.pairs})" for row in short)
        yield f"Some differences rest on fewer than {whole} pairs: {named}."


def _of_inputs(results: Results) -> Iterator[str]:
    by_reason: dict[tuple[str, ...], list[str]] = {}
    for row in results.answer:
        if row.verdict == NOT_COMPARED and (names := conflicts(row.variant, results.baseline)):
            by_reason.setdefault(tuple(names), []).append(row.variant.label)
    for reason, labels in by_reason.items():
        what, fix = "the release of densefeed that ran it", "Run both in a new folder"
        if RELEASE not in reason:
            what, fix = (
                described(reason),
                "Sweep over both, which reruns what is out of date",
            )
        yield (
            f"A variant that differs from the baseline in {what} is not compared:"
            f" {_some(labels)}. {fix}."
        )
    if marked := [variant.label for variant in results.variants if variant.mark]:
        yield (
            "A score marked (overlap) is optimistic, because allow_overlap=true let the model be"
            " scored on samples that it was also trained on. It is not compared with unmarked"
            f" scores: {_some(marked)}."
        )
    counting = (run for variant in results.variants for run in variant.finished.values())
    if accepted := list(dict.fromkeys(name for run in counting for name in run.inputs.harmless)):
        yield f"Some jobs ran before a change in {described(accepted)} that was declared harmless."


def _of_validation(results: Results) -> Iterator[str]:
    apart = [
        row.variant
        for row in results.answer
        if row.verdict == NOT_COMPARED and not conflicts(row.variant, results.baseline)
        if not validated_alike(row.variant, results.baseline)
    ]
    if not apart:
        return
    yield (
        "Variants that were validated on different data or sizes than the baseline are not"
        f" compared: {_some(variant.label for variant in apart)}."
    )
    for variant in [results.baseline, *apart[:_MOST_NAMED]]:
        sets = (
            run.validation + (f", files {run.digests['val']}" if "val" in run.digests else "")
            for run in variant.finished.values()
        )
        yield f"{variant.label} was validated on {_some(sets)}."


def _of_runs(results: Results) -> Iterator[str]:
    if diverged := results.diverged():
        yield (
            f"{results.metric} was not finite in {_some(map(results.describe, diverged))}. The"
            " other runs of such a variant would flatter it, so its comparisons get no verdict."
        )
    if crashed := [run for v in results.variants if v.finished for run in v.crashed]:
        yield (
            "A variant with a failed job gets no verdict, since the job may have diverged:"
            f" {_some(map(results.describe, crashed))}. Run it again, or delete its folder."
        )
    counting = [run for variant in results.variants for run in variant.finished.values()]
    if outdated := [run for variant in results.variants for run in variant.outdated]:
        yield (
            "A job is not counted if a later one has other data, weights or code, or is from"
            f" another release: {_some(run.name for run in outdated)}."
        )
    again = [run.name for run in results.runs if run.metrics and run not in counting + outdated]
    if again:
        yield f"A job that repeats another's settings and seed is not counted: {_some(again)}."
    releases = {(name, version) for run in counting for name, version in run.versions.items()}
    names = sorted(name for name, _ in releases)
    if mixed := [name for name in names if names.count(name) > 1]:
        yield f"The runs were made with different versions of {_some(mixed)}."
