"""The sentences that go with a study's figures: the method, and the cautions."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator

from densefeed.errors import counted
from densefeed.study.inputs import described
from densefeed.study.report.comparison import (
    CANNOT_TELL,
    NOT_COMPARED,
    UNCLEAR,
    Comparison,
    conflicts,
    validated_alike,
)
from densefeed.study.report.results import Results
from densefeed.study.report.runs import RELEASE, Run

_MOST_NAMED = 4


def method(results: Results) -> list[str]:
    """Sentences that say how the figures were computed."""
    if not results.metric:
        return []
    lines = []
    for name in results.headline_metrics:
        if direction := results.better(name):
            lines.append(f"For {name}, {direction} is better.")
        else:
            lines.append(f"The direction of {name} is unknown. Set better=higher or better=lower.")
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
        lines.append("Where there is no clear difference, the interval shows how large one may be.")
    if folds:
        lines.append("Folds share training data, so the test is the corrected resampled t test.")
    return lines


def cautions(results: Results) -> list[str]:
    """Sentences that warn of limits of the comparison."""
    return [
        *_search_cautions(results),
        *_pairing_cautions(results),
        *_input_cautions(results),
        *_validation_cautions(results),
        *_run_cautions(results),
    ]


def _list_some(names: Iterable[str]) -> str:
    names = list(dict.fromkeys(names))
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")


def _search_cautions(results: Results) -> Iterator[str]:
    trials = [r for r in results.ranked() if any(j.summary.get("search") for j in r.variant.runs)]
    if trials:
        best = f", {trials[0].score} with {trials[0].variant.label},"
        yield (
            f"The best trial's score{best if results.better(results.metric) else ''} is optimistic:"
            f" it was picked from {counted(len(trials), 'trial')} on the data that scored it. Run"
            " it again with new seeds, and report it on other data."
        )


def _pairing_cautions(results: Results) -> Iterator[str]:
    rows = [row for row in results.answer if row.verdict == CANNOT_TELL and row.n]
    rows = [row for row in rows if not row.variant.crashed]  # `_run_cautions` explains lost runs
    if rows and not results.baseline.scores(results.metric, False):
        yield f"The baseline, {results.baseline.label}, has no result. Name another with baseline=."
    elif results.baseline.crashed or results.baseline.diverged(results.metric):
        rows = []
    elif rows and all(run.command in ("score", "validate") for run in results.runs):
        yield (
            "These jobs train nothing, so more seeds would give no measure of noise. For that,"
            " compare training runs with several seeds."
        )
        rows = []
    elif lone := [row.variant.label for row in rows if row.pairs < 2]:
        which = "" if len(lone) == len(results.variants) - 1 else f" for {_list_some(lone)}"
        # Seeds that another release ran would not be run again, so `_run_cautions` gives the fix.
        fix = "" if _left_out_by_release(results) else " Run more, as with seed=0,1,2,3,4."
        yield (
            "With one seed or fold in common with the baseline, or none, a difference cannot"
            f" be told from noise{which}.{fix}"
        )
    if fixed := [row.variant.label for row in rows if row.pairs > 1]:
        yield f"The seed changes nothing for {_list_some(fixed)}, so there is no measure of noise."
    whole = max((row.n for row in results.answer), default=0)
    if short := [row for row in results.answer if 1 < row.pairs < whole]:
        named = _list_some(f"{row.variant.label} ({row.pairs})" for row in short)
        yield f"Some differences rest on fewer than {whole} pairs: {named}."


def _input_cautions(results: Results) -> Iterator[str]:
    by_reason: dict[tuple[str, ...], list[str]] = {}
    for row in results.answer:
        if row.verdict == NOT_COMPARED and (names := conflicts(row.variant, results.baseline)):
            by_reason.setdefault(tuple(names), []).append(row.variant.label)
    for reason, labels in by_reason.items():
        if RELEASE in reason:
            what = "the release of densefeed that ran it"
            fix = "Run both in a new folder"
        else:
            what = described(reason)
            fix = "Sweep over both, which reruns the outdated jobs"
        yield (
            f"A variant that differs from the baseline in {what} is not compared:"
            f" {_list_some(labels)}. {fix}."
        )
    if marked := [variant.label for variant in results.variants if variant.mark]:
        yield (
            "A score marked (overlap) is optimistic, because allow_overlap=true let the model be"
            " scored on samples that it was also trained on. It is not compared with unmarked"
            f" scores: {_list_some(marked)}."
        )
    counting = (run for variant in results.variants for run in variant.finished.values())
    if accepted := list(dict.fromkeys(name for run in counting for name in run.inputs.harmless)):
        yield f"Some jobs ran before a change in {described(accepted)} that was declared harmless."


def _validation_cautions(results: Results) -> Iterator[str]:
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
        f" compared: {_list_some(variant.label for variant in apart)}."
    )
    for variant in [results.baseline, *apart[:_MOST_NAMED]]:
        sets = (
            run.validation + (f", files {run.digests['val']}" if "val" in run.digests else "")
            for run in variant.finished.values()
        )
        yield f"{variant.label} was validated on {_list_some(sets)}."


def _left_out_by_release(results: Results) -> list[Run]:
    return [
        run
        for variant in results.variants
        for run in variant.outdated
        if not run.replaced
        if any(RELEASE in run.conflicts(other) for other in variant.finished.values())
    ]


def _run_cautions(results: Results) -> Iterator[str]:
    if diverged := [run for v in results.variants for run in v.diverged(results.metric)]:
        yield (
            f"{results.metric} was not finite in {_list_some(map(results.describe, diverged))}. The"
            " mean of the remaining runs would be too good, so that variant gets no verdict."
        )
    if crashed := [run for v in results.variants if v.finished for run in v.crashed]:
        yield (
            "A variant with a failed job gets no verdict, since the job may have diverged:"
            f" {_list_some(map(results.describe, crashed))}. Run it again, or delete its folder."
        )
    counting = [run for variant in results.variants for run in variant.finished.values()]
    outdated = [run for variant in results.variants for run in variant.outdated]
    other_release = _left_out_by_release(results)
    if other_release:
        yield (
            "Jobs from different releases of densefeed are not counted together, so these are left"
            f" out: {_list_some(run.name for run in other_release)}. To count every seed, run the"
            " sweep with a new hydra.sweep.dir."
        )
    if edited := [run.name for run in outdated if run not in other_release]:
        yield (
            "A job is not counted if a later one has other data, weights or code:"
            f" {_list_some(edited)}."
        )
    again = [run.name for run in results.runs if run.metrics and run not in counting + outdated]
    if again:
        yield f"A job that repeats another's settings and seed is not counted: {_list_some(again)}."
    releases = {(name, version) for run in counting for name, version in run.versions.items()}
    names = sorted(name for name, _ in releases)
    if mixed := [name for name in names if names.count(name) > 1]:
        yield f"The runs were made with different versions of {_list_some(mixed)}."


def robustness(results: Results) -> Iterator[str]:
    """The mean change under corruptions, for each group of variants that differ in `corrupt`."""
    groups: dict[str, list[Comparison]] = defaultdict(list)
    for row in results.answer:
        settings = row.variant.settings.items()
        others = (f"{name}={value}" for name, value in settings if name.split(".")[0] != "corrupt")
        groups[" ".join(others)].append(row)
    for label, rows in groups.items():
        corrupted = [row for row in rows if row.variant.runs[0].config.get("corrupt.name")]
        if not (scores := [row.mean for row in corrupted if row.mean is not None]):
            continue
        mean = statistics.fmean(scores)
        start = f"With {label}, " if label else ""
        over = f"{mean:.4g} on average over {counted(len(scores), 'corruption')}"
        if missing := len(corrupted) - len(scores):
            over += f" ({missing} more had no score)"
        clean = next((r.mean for r in rows if r not in corrupted and r.mean is not None), None)
        if clean is None:
            yield f"{start}{results.metric} is {over}. Add corrupt=none to see the drop."
            continue
        change = f"a mean {'rise' if mean > clean else 'drop'} of {abs(mean - clean):.4g}"
        share = f", to {mean / clean:.1%} of the clean score" if clean else ""
        yield f"{start}{results.metric} is {clean:.4g} clean, and {over}: {change}{share}."
