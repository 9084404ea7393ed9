"""`command=check`: read every sample, go on past faults, and list each with its fix."""

import dataclasses
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from densefeed.commands.job import Command, Job
from densefeed.commands.tasks import TASKS, Task
from densefeed.commands.terminal import say, with_progress
from densefeed.datamodules import DataModule
from densefeed.datamodules.exclusions import exclusion_name, write_exclusions
from densefeed.datamodules.splits import Split
from densefeed.errors import DataError
from densefeed.formats.files import RESTORE
from densefeed.loading.cache import Cache
from densefeed.loading.pipeline import Source
from densefeed.loading.workers import map_records
from densefeed.samples import Array, Record
from densefeed.settings import Location

_MOST_SHOWN = 200


@dataclass(frozen=True)
class Finding:
    """One fault. `id` is as an exclusion list has it, or None if no one sample is at fault."""

    severity: Literal["error", "warning"]
    id: str | None
    file: str
    cause: str
    fix: str


class _Verdict(NamedTuple):
    name: str
    file: str
    findings: list[Finding]
    content: bytes | None = None
    classes: Array | None = None


@dataclass
class Check(Command):
    exclude_file: Location | None = None

    def run(self, job: Job) -> None:
        dm = job.dm
        dm.prepare_data()
        findings, checked = list(_unusual_counts(dm)), {}
        contents: dict[Split, dict[bytes, tuple[str, str]]] = {}
        for split in dict.fromkeys((*dm.splits, "test")):
            sources = dm._unchecked_sources(split)
            checked[split] = sum(len(source.index) for source in sources)
            if checked[split]:
                findings += _examine_split(dm, split, sources, contents.setdefault(split, {}))
            elif split in dm.splits and (advice := dm._provider(split)._empty_advice(split)):
                findings.append(Finding("error", None, "", f"There are no {split} samples", advice))
        findings += _leaks(contents.get("train", {}), contents.get("val", {}))
        errors = [finding for finding in findings if finding.severity == "error"]
        job.summary |= {"checked": checked, "findings": list(map(dataclasses.asdict, findings))}
        _show(findings)
        tally = f"{len(errors)} errors and {len(findings) - len(errors)} warnings"
        outcome = f"{tally} in {sum(checked.values())} samples."
        faulty = {finding.id: finding.cause for finding in errors if finding.id}
        if self.exclude_file:
            write_exclusions(Path(self.exclude_file).expanduser(), faulty)
            say(f"{len(faulty)} samples are listed for dataset.exclude={self.exclude_file}")
        elif faulty:
            outcome += " Add command.exclude_file=bad.txt to list them for dataset.exclude."
        if errors:
            raise DataError(f"{outcome} All are in {job.folder / 'summary.json'}")
        say(outcome)


def _examine_split(
    dm: DataModule, split: Split, sources: list[Source], contents: dict[bytes, tuple[str, str]]
) -> list[Finding]:
    task, findings, totals = TASKS[dm.task], [], None
    total = sum(len(source.index) for source in sources)
    verdicts = map_records(lambda s, r: _examine(task, s, r), sources, dm._workers().count)
    for verdict in with_progress(verdicts, total, f"Checking {split}"):
        findings += verdict.findings
        if verdict.content:
            contents[verdict.content] = (verdict.name, verdict.file)
        if verdict.classes is not None:
            totals = verdict.classes if totals is None else totals + verdict.classes
    if totals is not None and split != "test":
        names: list[str] = dm.class_names  # type: ignore[attr-defined]
        if absent := [name for name, count in zip(names, totals, strict=False) if not count]:
            cause = f"These classes never occur in {split}: {', '.join(absent)}"
            fix = "See that the download is whole and that the classes fit the labels."
            findings.append(Finding("warning", None, sources[0].index.root, cause, fix))
    if split not in dm.splits:  # this run would not read the test set
        findings = [dataclasses.replace(finding, severity="warning") for finding in findings]
    return findings


def _examine(task: Task, source: Source, record: Record) -> _Verdict:
    name = exclusion_name(source.label(record.id), record.split)
    paths = [record.path(role) for role in record.files]
    if missing := [path for path in paths if not Path(path).exists()]:
        return _Verdict(
            name, paths[0], [Finding("error", name, p, "is missing", RESTORE) for p in missing]
        )
    try:
        sample = source.pipeline.read(record, Cache())  # the files themselves, never a cache
    except DataError as error:
        return _Verdict(name, paths[0], [_from_error(error, name, paths)])
    examination = task.examine(sample)
    findings = [
        Finding(problem.severity, name, record.path(problem.role), problem.cause, problem.fix)
        for problem in examination.problems
    ]
    digest = hashlib.sha1(usedforsecurity=False)
    for array in examination.content:
        digest.update(np.ascontiguousarray(array).data)
    content = digest.digest() if any(array.size for array in examination.content) else None
    classes = task.count_classes(sample) if task.count_classes else None
    return _Verdict(name, paths[0], findings, content, classes)


def _from_error(error: DataError, name: str, paths: list[str]) -> Finding:
    """Split a reader's message, which reads "FILE CAUSE. FIX", into its parts."""
    text = str(error)
    file = next((path for path in paths if text.startswith(path)), None)
    cause, _, fix = text.removeprefix(file or "").strip(" :,").partition(". ")
    return Finding("error", name, file or paths[0], cause, fix)


def _leaks(
    train: dict[bytes, tuple[str, str]], val: dict[bytes, tuple[str, str]]
) -> Iterator[Finding]:
    for content, (val_name, _) in val.items():
        if content in train:
            cause = f"has the same content as validation sample {val_name}"
            fix = "Remove one of the two, or leave it out with dataset.exclude."
            yield Finding("error", *train[content], cause, fix)


def _unusual_counts(dm: DataModule) -> Iterator[Finding]:
    dataset: Any
    for dataset in (
        d
        for split in ("train", "val")
        for d in dm._provider(split)._datasets().values()
        if split == "train" or dm.val_dataset
    ):
        labelled = dataset._division.index
        found = {split: int(labelled.in_split(split).sum()) for split in ("train", "val")}
        found |= {"labelled": len(labelled), "test": len(dataset._test_index)}
        for kind, official in dataset.official_counts().items():
            if found[kind] != official and (found[kind] or kind != "test"):
                cause = f"has {found[kind]} {kind} samples, and the official release has {official}"
                fix = "Download the rest, unless a subset is what you want."
                yield Finding("warning", None, labelled.root, cause, fix)


def _show(findings: list[Finding]) -> None:
    for finding in sorted(findings, key=lambda finding: finding.severity)[:_MOST_SHOWN]:
        style = "red" if finding.severity == "error" else "yellow"
        say(f"{finding.severity}{f' in {finding.id}' if finding.id else ''}", style)
        for label in ("file", "cause", "fix"):
            if text := getattr(finding, label):
                say(f"  {label + ':':7}{text}")
    if len(findings) > _MOST_SHOWN:
        say(f"{len(findings) - _MOST_SHOWN} more are in summary.json.")
