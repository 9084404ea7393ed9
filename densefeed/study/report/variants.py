"""Which runs repeat one another: told apart by their settings, and named by the user's words."""

import functools
import math
import re
import shlex
import statistics
from collections import ChainMap
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from densefeed.errors import ConfigError
from densefeed.study.identity import REPEATS, is_ignored
from densefeed.study.report.runs import Run


@dataclass(eq=False)
class Variant:
    """The runs that differ only in seed and fold. `settings` are the words that set it apart."""

    settings: dict[str, str]
    runs: list[Run]

    @property
    def label(self) -> str:
        words = (f"{name}={value}" if value else name for name, value in self.settings.items())
        return " ".join(words) or "defaults"

    @property
    def short_label(self) -> str:
        """With the long numbers of a search cut to four digits."""
        return re.sub(
            r"(?<==)-?\d+\.\d{9,}(e-?\d+)?(?!\S)", lambda n: f"{float(n[0]):.4g}", self.label
        )

    @property
    def words(self) -> dict[str, str]:
        """All that its runs were started with. Where they differ, the earliest run's."""
        return dict(ChainMap(*(run.settings for run in self.runs)))

    @functools.cached_property
    def finished(self) -> dict[tuple[str, str], Run]:
        """By fold and seed. A job that was run twice is no second opinion, so its first counts."""
        runs: dict[tuple[str, str], Run] = {}
        for run in self.runs:
            if run.error is None and run not in self.outdated:
                runs.setdefault((run.fold, run.seed), run)
        return runs

    @functools.cached_property
    def outdated(self) -> list[Run]:
        """The jobs whose inputs were not those of the variant's latest job."""
        done = [run for run in self.runs if run.error is None and not run.replaced]
        # A job that was resumed under a later release agrees with no other, so it comes last.
        done.sort(key=lambda run: (len(run.inputs.results_versions) == 1, run.ended))
        current: list[Run] = []
        for run in reversed(done):
            if not any(map(run.conflicts, current)):
                current.append(run)
        stale = set(done).difference(current)
        return [run for run in self.runs if run.replaced or run in stale]

    def diverged(self, metric: str) -> list[Run]:
        return [run for run in self.finished.values() if run.diverged(metric)]

    @functools.cached_property
    def crashed(self) -> list[Run]:
        """The jobs that ended in an error, at a fold and seed that has no result."""
        failed = (run for run in self.runs if run.crashed and not run.replaced)
        return [run for run in failed if (run.fold, run.seed) not in self.finished]

    @property
    def mark(self) -> str:
        """What follows its name or its score, if it trained on samples that it was scored on."""
        return " (overlap)" if any(run.overlaps for run in self.finished.values()) else ""

    @functools.cached_property
    def has_folds(self) -> bool:
        return len({fold for fold, _ in self.finished}) > 1

    def scores(self, metric: str, by_fold: bool) -> dict[str, float]:
        """The metric for each seed; or for each fold, as the mean over its seeds."""
        values: dict[str, list[float]] = {}
        for (fold, seed), run in self.finished.items():
            if not math.isnan(value := run.metrics.get(metric, math.nan)):
                values.setdefault(fold if by_fold else seed, []).append(value)
        return {unit: statistics.fmean(each) for unit, each in values.items()}

    @property
    def rate(self) -> str:
        rates = [run.rate for run in self.runs if run.rate and run.error is None]
        return f"{statistics.median(rates):,.0f}" if rates else ""

    @property
    def outcome(self) -> str:
        runs = [run for run in self.runs if run not in self.outdated]
        failed = sum(run.error is not None for run in runs)
        return f"{len(runs) - failed}" + (f" done, {failed} failed" if failed else "")


def group(runs: Sequence[Run], swept: Collection[str] = ()) -> list[Variant]:
    """In order of their first runs. The `swept` words name a variant, whatever they change."""
    variants: list[Variant] = []
    asked = set(swept).difference(REPEATS)
    for run in runs:  # such as workers, which set variants apart only in a sweep over them
        asked |= {w for w in run.swept if w in run.settings and not run.counts(w)} - set(REPEATS)

    def repeats(run: Run, other: Run) -> bool:
        idle = (word for word in asked if not run.counts(word))  # as in cache=none,disk
        same_words = all(run.settings.get(word) == other.settings.get(word) for word in idle)
        return same_words and not _differences(other, run)

    for run in runs:
        alike = (v for v in variants if repeats(run, v.runs[0]) and repeats(run, v.runs[-1]))
        if not (same := next(alike, None)):
            variants.append(same := Variant({}, []))
        same.runs.append(run)
    firsts = [variant.runs[0] for variant in variants]
    typed = [variant.words for variant in variants]
    known = {name for run in runs for name in run.config}
    differing = {name for run in firsts[1:] for name in _differences(firsts[0], run)}
    if len({str(run.config.get("without")) for run in firsts}) > 1:  # which `identity` spells out
        differing.add("without")

    def tells_apart(word: str) -> bool:
        reached = [name for name in known if _within(name, word)]
        if reached and differing.isdisjoint(reached):  # a default, spelled out
            return False
        return len({own.get(word) for own in typed}) > 1

    words = dict.fromkeys(w for run in runs for w in run.settings if run.counts(w) or w in asked)
    naming = [word for word in words if word in asked or tells_apart(word)]
    for variant, own in zip(variants, typed, strict=True):
        used = (word for word in naming if not is_ignored(word, variant.runs[0].config))
        variant.settings = {word: own[word] for word in used if word in own}
    _make_labels_unique(variants)
    return variants


def find(variants: Sequence[Variant], words: str) -> Variant:
    """The variant that `words` name: its label, part of that, or just the values."""
    wanted = [word.lstrip("+") for word in words.split()]

    def answers(variant: Variant) -> bool:
        own = variant.words | variant.settings
        names = {*variant.settings.values(), *(f"{name}={value}" for name, value in own.items())}
        return words in names or names.issuperset(wanted)

    found = [v for v in variants if v.label == words] or list(filter(answers, variants))
    if len(found) == 1:
        return found[0]
    choices = ", ".join(shlex.quote(variant.label) for variant in (found or variants)[:20])
    problem = f"{len(found)} variants" if found else "no variant"
    raise ConfigError(f"baseline is {words}, which names {problem}. Choose from: {choices}.")


def _within(name: str, word: str) -> bool:
    return f"{name}.".startswith(f"{word.lstrip('~')}.")


def _release(run: Run) -> tuple[object, ...]:
    return run.versions.get("densefeed"), run.inputs.results_versions


def _differences(first: Run, second: Run) -> list[str]:
    a, b = first.identity, second.identity
    names = [name for name in a | b if a.get(name) != b.get(name)]
    if first.digests and first.digests == second.digests:  # the same files, in another place
        names = [name for name in names if not name.endswith(".root")]
    if _release(first) == _release(second):
        return names
    # What only one release knows, and nobody asked for, is a default that was added.
    words = {
        word
        for word in first.settings | second.settings
        if first.settings.get(word) != second.settings.get(word)
    }
    return [
        name
        for name in names
        if (name in a and name in b)
        or name.startswith("aug.")
        or any(_within(name, word) for word in words)
    ]


def _make_labels_unique(variants: Sequence[Variant]) -> None:
    """The same words mean other settings once a config file has been edited."""
    namesakes: dict[str, list[Variant]] = {}
    for variant in variants:
        namesakes.setdefault(variant.label, []).append(variant)
    for first, *others in namesakes.values():
        names = [
            name
            for other in others
            for name in _differences(first.runs[0], other.runs[0])
            or _differences(first.runs[-1], other.runs[0])
        ]
        for variant in (first, *others):
            config = variant.runs[-1].config | variant.runs[-1].identity
            variant.settings |= {name: str(config.get(name, "null")) for name in names}
