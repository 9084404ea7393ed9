"""Groups runs into variants by their settings, and labels each variant by its overrides."""

import functools
import math
import re
import shlex
import statistics
from collections import ChainMap
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from densefeed.errors import ConfigError
from densefeed.study.identity import REPEATS, is_ignored, is_within
from densefeed.study.report.runs import Run


@dataclass(eq=False)
class Variant:
    """Runs that differ only in seed and fold. `settings` holds the overrides in its label."""

    settings: dict[str, str]
    runs: list[Run]

    @property
    def label(self) -> str:
        parts = (f"{name}={value}" if value else name for name, value in self.settings.items())
        return " ".join(parts) or "defaults"

    @property
    def short_label(self) -> str:
        """The label, with the long numbers of a search rounded to four digits."""
        return re.sub(
            r"(?<==)-?\d+\.\d{9,}(e-?\d+)?(?!\S)", lambda n: f"{float(n[0]):.4g}", self.label
        )

    @property
    def overrides(self) -> dict[str, str]:
        """All the overrides of its runs. Where the runs differ, the earliest run wins."""
        return dict(ChainMap(*(run.settings for run in self.runs)))

    @functools.cached_property
    def finished(self) -> dict[tuple[str, str], Run]:
        """The successful runs by fold and seed. If a job was run twice, the first run counts."""
        runs: dict[tuple[str, str], Run] = {}
        for run in self.runs:
            if run.error is None and run not in self.outdated:
                runs.setdefault((run.fold, run.seed), run)
        return runs

    @functools.cached_property
    def outdated(self) -> list[Run]:
        """The runs whose inputs differ from those of the variant's latest run."""
        done = [run for run in self.runs if run.error is None and not run.replaced]
        # A job that one release began and another resumed matches no other, so it comes last.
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
        """A suffix for the label or score, if the variant was scored on its training samples."""
        return " (overlap)" if any(run.overlaps for run in self.finished.values()) else ""

    @functools.cached_property
    def has_folds(self) -> bool:
        return len({fold for fold, _ in self.finished}) > 1

    def scores(self, metric: str, by_fold: bool = False) -> dict[str, float]:
        """The metric for each seed, or with `by_fold` each fold's mean over its seeds."""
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
        return f"{len(runs) - failed} done, {failed} failed" if failed else str(len(runs))


def group(runs: Sequence[Run], swept: Collection[str] = ()) -> list[Variant]:
    """Group runs into variants, in the order of their runs. `swept` keys are always in labels."""
    variants: list[Variant] = []
    asked = set(swept)
    for run in runs:  # settings such as num_workers make variants only when swept
        asked |= {key for key in run.swept if key in run.settings and not run.defines_variant(key)}
    asked -= set(REPEATS)

    def is_repeat(run: Run, other: Run) -> bool:
        incidental = (key for key in asked if not run.defines_variant(key))  # such as cache
        same_values = all(run.settings.get(key) == other.settings.get(key) for key in incidental)
        return same_values and not _differences(other, run)

    for run in runs:
        alike = (v for v in variants if is_repeat(run, v.runs[0]) and is_repeat(run, v.runs[-1]))
        if not (same := next(alike, None)):
            same = Variant({}, [])
            variants.append(same)
        same.runs.append(run)
    _add_labels(variants, runs, asked)
    _make_labels_unique(variants)
    return variants


def _add_labels(variants: Sequence[Variant], runs: Sequence[Run], asked: Collection[str]) -> None:
    """Label each variant with the overrides that set it apart, and with those in `asked`."""
    firsts = [variant.runs[0] for variant in variants]
    typed = [variant.overrides for variant in variants]
    known = {name for run in runs for name in run.config}
    differing = {name for run in firsts[1:] for name in _differences(firsts[0], run)}
    # `_differences` misses `without`, since a run's `identity` writes it as p=0.
    if len({str(run.config.get("without")) for run in firsts}) > 1:
        differing.add("without")

    def tells_apart(key: str) -> bool:
        reached = [name for name in known if is_within(name, key.lstrip("~"))]
        if reached and differing.isdisjoint(reached):  # the override only repeats a default
            return False
        return len({own.get(key) for own in typed}) > 1

    keys = dict.fromkeys(
        k for run in runs for k in run.settings if run.defines_variant(k) or k in asked
    )
    naming = [key for key in keys if key in asked or tells_apart(key)]
    for variant, own in zip(variants, typed, strict=True):
        used = (key for key in naming if not is_ignored(key, variant.runs[0].config))
        variant.settings = {key: own[key] for key in used if key in own}


def find(variants: Sequence[Variant], label: str) -> Variant:
    """The variant that `label` names. It may be a whole label, a part of one, or only values."""
    wanted = [part.lstrip("+") for part in label.split()]

    def matches(variant: Variant) -> bool:
        own = variant.overrides | variant.settings
        names = {*variant.settings.values(), *(f"{name}={value}" for name, value in own.items())}
        return label in names or names.issuperset(wanted)

    found = [v for v in variants if v.label == label] or list(filter(matches, variants))
    if len(found) == 1:
        return found[0]
    choices = ", ".join(shlex.quote(variant.label) for variant in (found or variants)[:20])
    problem = f"{len(found)} variants" if found else "no variant"
    raise ConfigError(f"baseline is {label}, which names {problem}. Choose from: {choices}.")


def _differences(first: Run, second: Run) -> list[str]:
    """The names of the settings that make two runs different variants."""
    a, b = first.identity, second.identity
    names = [name for name in a | b if a.get(name) != b.get(name)]
    if first.digests and first.digests == second.digests:  # the same files were moved
        names = [name for name in names if not name.endswith(".root")]
    same_version = first.versions.get("densefeed") == second.versions.get("densefeed")
    if same_version and first.inputs.results_versions == second.inputs.results_versions:
        return names
    # A setting that only one release has is an added default, unless the user overrode it.
    ours, theirs = first.settings, second.settings
    keys = {key for key in ours | theirs if ours.get(key) != theirs.get(key)}
    return [
        name
        for name in names
        if (name in a and name in b)
        or name.startswith("aug.")
        or any(is_within(name, key.lstrip("~")) for key in keys)
    ]


def _make_labels_unique(variants: Sequence[Variant]) -> None:
    """Extend equal labels. The same overrides give new settings after a config file is edited."""
    by_label: dict[str, list[Variant]] = {}
    for variant in variants:
        by_label.setdefault(variant.label, []).append(variant)
    for first, *others in by_label.values():
        names: list[str] = []
        for other in others:
            run = other.runs[0]
            names += _differences(first.runs[0], run) or _differences(first.runs[-1], run)
        for variant in (first, *others):
            config = variant.runs[-1].config | variant.runs[-1].identity
            variant.settings |= {name: str(config.get(name, "null")) for name in names}
