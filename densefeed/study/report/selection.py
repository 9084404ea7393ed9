"""Cautions about scores that were used to choose, and about the test scores that confirm them."""

from collections.abc import Iterator

from densefeed.errors import counted
from densefeed.study.report.results import Results


def cautions(results: Results) -> Iterator[str]:
    runs = [run for variant in results.variants for run in variant.finished.values()]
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
