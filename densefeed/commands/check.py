"""`command=check`: reads every sample, continues after faults, and lists each with its fix."""

import functools
import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from densefeed.catalog.base import Catalog
from densefeed.catalog.exclusions import add_exclusions
from densefeed.catalog.missing_files import explain_missing
from densefeed.catalog.splits import Split
from densefeed.checks import across_samples
from densefeed.checks.across_samples import Entry
from densefeed.checks.files import file_problems
from densefeed.checks.findings import Finding, from_error
from densefeed.checks.loading import make_trial_batch
from densefeed.datamodules import DataModule
from densefeed.errors import ConfigError, DataError, Naming, counted, override, renamed
from densefeed.loading.cache import Cache
from densefeed.loading.pipeline import Source
from densefeed.loading.workers import map_records
from densefeed.samples import Array, Record
from densefeed.settings import Location
from densefeed.storage.urls import shared_folder
from densefeed.study.job import Command, Job
from densefeed.terminal import say, with_progress

_MOST_SHOWN = 200


class _Verdict(NamedTuple):
    """One sample's faults, its entry for the checks across samples, and its class counts."""

    findings: list[Finding]
    entry: Entry | None = None
    classes: Array | None = None


@dataclass
class _Report:
    """What was found in one split."""

    samples: int = 0
    findings: list[Finding] = field(default_factory=list)
    entries: list[Entry] = field(default_factory=list)


@dataclass
class Check(Command):
    exclude_file: Location | None = None

    def run(self, job: Job) -> None:
        dm = job.dm
        dm.prepare_data()
        if self.exclude_file:  # an unwritable list should fail before the samples are read
            add_exclusions(Path(self.exclude_file), {})
        reports = {split: _check_split(dm, split) for split in dict.fromkeys((*dm.splits, "test"))}
        findings = list(_all_findings(dm, reports))
        files_are_sound = all(finding.severity != "error" for finding in findings)
        findings += _loader_faults(dm, reports, files_are_sound)
        distinct: dict[tuple[str | None, str, str], Finding] = {}
        for finding in sorted(findings, key=lambda f: f.severity):  # splits may share a fault
            distinct.setdefault((finding.id, finding.file, finding.cause), finding)
        findings = list(distinct.values())
        checked = {split: report.samples for split, report in reports.items()}
        job.summary |= {"checked": checked, "findings": [each._asdict() for each in findings]}
        _show(findings)
        errors = [finding for finding in findings if finding.severity == "error"]
        others = len(findings) - len(errors)
        tally = f"{counted(len(errors), 'error')} and {counted(others, 'warning')}"
        outcome = f"Found {tally} in {counted(sum(checked.values()), 'sample')}."
        faulty = {error.id: f"{error.file} {error.cause}" for error in errors if error.id}
        if self.exclude_file:
            added = counted(add_exclusions(Path(self.exclude_file), faulty), "id")
            setting = override("dataset.exclude", self.exclude_file)
            outcome += f" Added {added} to the list for {setting}."
        elif faulty:
            outcome += " Add command.exclude_file=bad.txt to list them for dataset.exclude."
        if errors:
            raise DataError(f"{outcome} All are in {job.folder / 'summary.json'}")
        say(outcome)


def _loader_faults(dm: DataModule, reports: dict[Split, _Report], sound: bool) -> Iterator[Finding]:
    """The error of the first split that gives no batch.

    `sound` is false if faulty files were found. Only errors in the settings are then reported.
    """
    for split in dm.splits:
        try:
            if reports[split].samples:
                make_trial_batch(dm, split)
        except (ConfigError, DataError, RuntimeError) as error:
            if sound or isinstance(error, ConfigError):
                found = from_error(error, None, [_root(dm.catalog.provider(split))])
                cause = f"gives no {split} batch with these settings: {found.cause}"
                yield found._replace(cause=cause, fix=found.fix or "Fix the step that raised this.")
                return


def _all_findings(dm: DataModule, reports: dict[Split, _Report]) -> Iterator[Finding]:
    entries = [entry for split in dm.splits for entry in reports[split].entries]
    for split, report in reports.items():
        for finding in report.findings:
            # A faulty test set does not stop a mode that never reads it.
            yield finding if split in dm.splits else finding._replace(severity="warning")
    for split in dm.splits:
        provider, report = dm.catalog.provider(split), reports[split]
        if not (report.samples or report.findings) and (advice := provider.empty_advice(split)):
            # If another split has samples, another mode can use the data, so this is a warning.
            usable = any(reports[other].samples for other in dm.splits)
            cause = f"has no {split} samples"
            yield Finding("warning" if usable else "error", None, _root(provider), cause, advice)
        for dataset in provider.datasets().values():
            yield from across_samples.unusual_counts(dataset.listing)
            yield from across_samples.empty_boxes(entries, dataset.listing.store.root)
    if "train" in reports and "val" in reports:
        yield from across_samples.leaks(reports["train"].entries, reports["val"].entries)
    if "train" in reports and reports["train"].entries and reports["test"].entries:
        yield from across_samples.leaks_into_test(
            dm.catalog, reports["train"].entries, reports["test"].entries
        )
    if all(reports[split].samples for split in dm.splits):
        dm.catalog.warn_of_unknown_exclusions()


def _check_split(dm: DataModule, split: Split) -> _Report:
    root = _root(dm.catalog.provider(split))
    try:
        sources = dm.catalog.listed(split)
    except DataError as error:
        return _Report(findings=[from_error(error, None, [root])])
    report = _Report(sum(len(source.index) for source in sources))
    if not report.samples:
        return report
    for source in sources:
        for sample_id in source.index.ids() if source.index.ambiguous else ():
            if fault := source.index.ambiguous.get(sample_id):
                name = dm.catalog.exclusion_name(source.label(sample_id), split)
                report.findings.append(Finding("error", name, *fault))
    examine = functools.partial(_examine, dm, split)
    verdicts = map_records(examine, sources, dm.loaders.workers().count)
    totals = None
    for verdict in with_progress(verdicts, report.samples, f"Checking {split}"):
        report.findings += verdict.findings
        if verdict.entry:
            report.entries.append(verdict.entry)
        if verdict.classes is not None:
            totals = verdict.classes if totals is None else totals + verdict.classes
    if totals is not None and split != "test":
        names: Sequence[str] = dm.class_names  # type: ignore[attr-defined]
        report.findings += across_samples.absent_classes(
            dm.catalog.provider(split), names, totals, split, root
        )
    for source in sources:  # each part of a mixture may have its own sensor
        ours = [entry for entry in report.entries if entry.file.startswith(source.index.root)]
        report.findings += across_samples.thin_scans(ours)
    return report


def _examine(dm: DataModule, split: Split, source: Source, record: Record) -> _Verdict:
    name = dm.catalog.exclusion_name(source.label(record.id), split)
    files = source.files(record, Cache())  # an empty cache, so that the real files are read
    paths = [record.path(role) for role in record.files]
    if missing := [role for role in record.files if not files.store.stamp(record.files[role])]:
        why = {record.path(role): explain_missing(source, record, role) for role in missing}
        return _Verdict([Finding("error", name, path, *why[path]) for path in why])
    try:
        with Naming(source.where):
            sample = source.read(record, Cache())
    except DataError as error:
        return _Verdict([from_error(error, name, paths)])
    examination = dm.task_object.examine(sample, files, source.pipeline)
    # A problem's role may have no file, because labels may be stored in the scan itself.
    by_role = dict(zip(record.files, paths, strict=True))
    findings = [
        Finding(severity, name, by_role.get(role, paths[-1]), cause, renamed(fix, source.where))
        for severity, role, cause, fix in (*file_problems(files, sample), *examination.problems)
    ]
    # `unlabelled=val` trains on validation images by design. An ambiguous id is already reported.
    no_leak = not source.labelled or record.id in source.index.ambiguous
    content = None if no_leak else _digest(examination.content)
    classes = dm.task_object.count_classes(sample)
    entry = Entry(name, paths[0], content, examination.points, examination.boxes)
    return _Verdict(findings, entry, classes)


def _digest(arrays: Sequence[Array]) -> bytes | None:
    """A digest that ignores the arrays' order, since a reversed pair has the same frames."""
    buffers = (np.ascontiguousarray(array).data for array in arrays if array.size)
    hashes = (hashlib.sha1(buffer, usedforsecurity=False) for buffer in buffers)
    return b"".join(sorted(each.digest() for each in hashes)) or None


def _root(catalog: Catalog) -> str:
    """The folder that holds all of the catalog's datasets."""
    roots = [dataset.listing.store.root for dataset in catalog.datasets().values()]
    return shared_folder(roots) or ", ".join(roots)


def _show(findings: list[Finding]) -> None:
    for finding in findings[:_MOST_SHOWN]:
        style = "red" if finding.severity == "error" else "yellow"
        say(f"{finding.severity} in {finding.id}" if finding.id else finding.severity, style)
        for label in ("file", "cause", "fix"):
            if text := getattr(finding, label):
                say(f"  {label + ':':7}{text}")
    if len(findings) > _MOST_SHOWN:
        say(f"{len(findings) - _MOST_SHOWN:,} more are in summary.json.")
