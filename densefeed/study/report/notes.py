"""The sentences that go with a study's figures: the method, and the cautions."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator

from densefeed.errors import counted, some
from densefeed.study.inputs import described
from densefeed.study.report.comparison import (
    CANNOT_TELL,
    MOST_SEEDS,
    NOT_COMPARED,
    Comparison,
    conflicts,
    validated_alike,
)
from densefeed.study.report.results import Results
from densefeed.study.report.runs import RELEASE, Run

_MOST_NAMED, _MOST_UNCLEAR = 4, 8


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
    lines += _robustness(results)
    if any(row.is_effect for row in results.answer):
        lines.append(
            "The design is balanced. A step's mean effect is the change from leaving it out,"
            " averaged over the other steps being on or off. Every run informs every effect,"
            " and n is the number of seeds or folds."
        )
    if not (tested := [row for row in results.answer if row.p is not None]):
        return lines
    folds = any(variant.has_folds for variant in results.variants)
    pairing = "by fold, with the seeds averaged within each" if folds else "by seed"
    if not all(row.is_effect for row in tested):
        lines.append(
            f"Differences from {results.baseline.label} are paired {pairing}, with 95% t intervals."
        )
    if any(row.is_effect for row in tested):
        blocks = f"are paired {pairing}" if folds else "take the seeds as blocks"
        lines.append(f"Mean effects {blocks}, with 95% t intervals.")
    if len(tested) > 1:
        lines.append(
            f"Verdicts are corrected for {len(tested)} comparisons (Holm), so an interval may miss"
            " zero and still be no clear difference."
        )
    if folds:
        lines.append("Folds share training data, so the test is the corrected resampled t test.")
    return [*lines, *_unclear_answers(tested)]


def _unclear_answers(rows: list[Comparison]) -> Iterator[str]:
    """What can still be said of each row that has no clear difference."""
    unclear = [row for row in rows if row.largest is not None]
    for row in unclear[:_MOST_UNCLEAR]:
        label = row.variant.short_label
        bound = f"For {label}, the largest effect that the interval allows is {row.largest:+.2g}."
        if row.largest == 0:
            unit = "fold" if row.by_fold else "seed"
            yield (
                f"For {label}, the difference is zero for every {unit}. Check that the setting"
                " takes effect."
            )
        elif row.by_fold or not row.difference:
            yield bound
        else:
            seeds = f"Over {MOST_SEEDS} more seeds"
            if more := row.more_seeds:
                seeds = f"About {counted(more, 'more seed')}"
            yield f"{bound} {seeds} would settle an effect of the size seen, {row.difference:+.2g}."
    if others := len(unclear[_MOST_UNCLEAR:]):
        yield f"The comparison's CSV file has these figures for {counted(others, 'more row')}."


def cautions(results: Results) -> list[str]:
    """Sentences that warn of limits of the comparison."""
    return [
        *_selection_cautions(results),
        *_search_cautions(results),
        *_design_cautions(results),
        *_ablation_cautions(results),
        *_pairing_cautions(results),
        *_input_cautions(results),
        *_validation_cautions(results),
        *_run_cautions(results),
    ]


def _list_some(names: Iterable[str]) -> str:
    return some(list(dict.fromkeys(names)), _MOST_NAMED)


def _selection_cautions(results: Results) -> Iterator[str]:
    """Scores that were used to choose an epoch or a setting are optimistic."""
    runs = results.counted_runs
    if results.split == "test":
        if untested := results.untested:
            yield (
                f"The test figures leave out {counted(untested, 'finished job')} with no test"
                " score. Run command=test on this study again."
            )
        if again := sum(bool(run.summary.get("earlier")) for run in runs):
            yield (
                f"{counted(again, 'job')} had been tested before, with other settings or test"
                " files. If those scores guided a choice, these are optimistic."
            )
        return
    chosen_by = [run.summary.get("best", {}).get("metric") for run in runs]
    if count := sum(name is not None for name in chosen_by):
        fix = "Report the test scores." if results.test else "Confirm it with command=test."
        yield (
            "A best validation score is optimistic, because the same data chose the epoch and"
            f" scored it. That applies to {count} of {counted(len(runs), 'run')}. {fix}"
        )
    if len(set(chosen_by)) > 1:
        ways = (f"the best by {name}" if name else "the last" for name in dict.fromkeys(chosen_by))
        yield (
            f"The runs chose their epochs in different ways: {', or '.join(ways)}. That alone can"
            " make a difference. Give them the same command.keep and metric."
        )


def _search_cautions(results: Results) -> Iterator[str]:
    trials = [r for r in results.ranked() if any(j.summary.get("search") for j in r.variant.runs)]
    if trials:
        best = ""
        if results.better(results.metric):
            best = f", {trials[0].score} with {trials[0].variant.label},"
        yield (
            f"The best trial's score{best} is optimistic: it was picked from"
            f" {counted(len(trials), 'trial')} on the data that scored it. Run it again with new"
            " seeds, and report it on other data."
        )


def _design_cautions(results: Results) -> Iterator[str]:
    if not results.metric:
        return
    for design in results.designs:
        where = f" with {design.full.label}" if len(results.designs) > 1 else ""
        if design.unlike:
            yield (
                f"The steps' effects{where} are not estimated, because these variants differ from"
                " the full recipe in their data, weights, code or release:"
                f" {_list_some(variant.label for variant in design.unlike)}. Run the sweep again,"
                " in a new folder if the release has changed."
            )
        elif lacking := design.lacking(results.metric):
            yield (
                f"The steps' effects{where} need every variant of the design, and these have no"
                f" {results.metric}, or have a job that failed or diverged:"
                f" {_list_some(variant.label for variant in lacking)}."
            )
        elif (row := design.effects(results.metric)[0]).p is None:
            if row.pairs > 1 and all(len(variant.finished) > 1 for variant in design.variants):
                reason = "the seed changes no difference between the variants"
            else:
                reason = "that takes two complete seeds or folds. Run more, as with seed=0,1"
            yield f"The steps' effects{where} cannot be told from noise, because {reason}."
        for pairs, change in design.interactions(results.metric):
            (first, second), *others = pairs
            text = (
                f"There is a clear interaction{where}: the effect of leaving out {first} changes by"
                f" {change:+.2g} when {second} is left out too."
            )
            if others:
                named = ", or ".join(f"{a} and {b}" for a, b in others)
                text += f" It may equally be between {named}, as the design cannot tell them apart."
            yield text


def _ablation_cautions(results: Results) -> Iterator[str]:
    """Name a random scale or crop that a sweep over `without` leaves in every variant."""
    left_out = {name for run in results.runs for name in run.config.get("without") or ()}
    if not any("without" in variant.settings for variant in results.variants):
        return
    for group, fixed in (("scale", ("none", "fixed", "fit")), ("crop", ("none", "center"))):
        options = {run.config.get(f"{group}._option_.name") or "none" for run in results.runs}
        if len(options) == 1 and group not in left_out and (option := options.pop()) not in fixed:
            yield (
                f"No variant leaves out {group}={option}, so the table does not show its effect."
                f" without=each covers a {group} only if the batch keeps its shape without it."
            )


def _variant_rows(results: Results) -> list[Comparison]:
    return [row for row in results.answer if not row.is_effect]


def _pairing_cautions(results: Results) -> Iterator[str]:
    rows = [row for row in _variant_rows(results) if row.verdict == CANNOT_TELL and row.n]
    rows = [row for row in rows if not row.variant.crashed]  # `_run_cautions` explains lost runs
    if rows and not results.baseline.scores(results.metric):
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
        # A sweep would skip the seeds that another release ran. `_run_cautions` advises on that.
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
    for row in _variant_rows(results):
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
    if accepted := [name for run in results.counted_runs for name in run.inputs.harmless]:
        yield f"Some jobs ran before a change in {described(accepted)} that was declared harmless."


def _validation_cautions(results: Results) -> Iterator[str]:
    apart = [
        row.variant
        for row in _variant_rows(results)
        if row.verdict == NOT_COMPARED and not conflicts(row.variant, results.baseline)
        if not validated_alike(row.variant, results.baseline)
    ]
    if not apart:
        return
    split = results.split
    scored = "tested" if split == "test" else "validated"
    yield (
        f"Variants that were {scored} on different data or sizes than the baseline are not"
        f" compared: {_list_some(variant.label for variant in apart)}."
    )
    for variant in [results.baseline, *apart[:_MOST_NAMED]]:
        sets = (
            run.validation + (f", files {run.digests[split]}" if split in run.digests else "")
            for run in variant.finished.values()
        )
        yield f"{variant.label} was {scored} on {_list_some(sets)}."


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
    used = results.counted_runs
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
    again = [run.name for run in results.runs if run.metrics and run not in used + outdated]
    if again:
        yield f"A job that repeats another's settings and seed is not counted: {_list_some(again)}."
    releases = {(name, version) for run in used for name, version in run.versions.items()}
    names = sorted(name for name, _ in releases)
    if mixed := [name for name in names if names.count(name) > 1]:
        yield f"The runs were made with different versions of {_list_some(mixed)}."


def _robustness(results: Results) -> Iterator[str]:
    """The mean change under corruptions, for each group of variants that differ in `corrupt`."""
    groups: dict[str, list[Comparison]] = defaultdict(list)
    for row in _variant_rows(results):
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
