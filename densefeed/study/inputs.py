"""A job's inputs: the data, weights and code that its result depends on, beside its settings."""

import dataclasses
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

import msgspec

from densefeed.errors import ConfigError, suggest
from densefeed.study.digests import Digest
from densefeed.study.identity import Settings, identifies_job, is_within

FORMAT_VERSION = 1

RESULTS_VERSION = 2
"""Increase this in each release that corrects a result. Releases up to 0.2.0 count as 1."""

KINDS = ("data", "code", "weights", "predictions")

_DATA_SETTINGS = ("dataset", "val_dataset", "mode", "unlabelled", "segmentation", "allow_overlap")
# A dataset's steps and its weight in a mixture do not change which files it has.
_NON_FILE_SETTINGS = re.compile(r".*\.(aug|crop|scale|pad|normalize|weight|repeat)(\..*)?")
_SPLIT_SETTINGS = (
    *("mode", "unlabelled", "val_dataset", "allow_overlap", "dataset.subset", "dataset.exclude"),
    *("dataset.folds", "dataset.fold", "dataset.val_split", "dataset.split_seed"),
    *("dataset.scene_pattern", "dataset.test_split"),
)
_NAMES = {
    "data/train": "the training data",
    "data/val": "the validation data",
    "data/test": "the test data",
    "data/labels": "the labels",
    "data/classes": "the dataset's classes",
    "data": "the dataset's files",
    "code": "the code of {}",
    "weights": "the weights in {}",
    "predictions": "the files in {}",
}


@dataclass(frozen=True)
class Inputs:
    """The digests of what a job read.

    Attributes:
        digests: Keyed by "kind/name", such as "data/train", "code/my_model" or "weights/init_from".
        results_versions: The `RESULTS_VERSION` of each release that ran or resumed the job.
        known_at: Set for jobs of 0.2.0 or earlier, whose digests had another format. A file that
            was modified after this time, in seconds, counts as changed.
        harmless: For each input, its earlier digests from before edits declared harmless.
    """

    digests: dict[str, str] = field(default_factory=dict)
    results_versions: tuple[int, ...] = (RESULTS_VERSION,)
    known_at: float | None = None
    harmless: dict[str, list[str]] = field(default_factory=dict)

    def as_json(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION} | dataclasses.asdict(self)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Inputs":
        return msgspec.convert(stored, cls)

    def changed_in(self, current: dict[str, Digest]) -> list[str]:
        """The names of the inputs whose `current` digests differ from the stored ones."""
        if self.known_at is not None:
            return [name for name, digest in current.items() if digest.modified > self.known_at]
        shared = (name for name in current if name in self.digests)
        return [name for name in shared if self.digests[name] != current[name].value]

    def accepting(self, digests: dict[str, str]) -> "Inputs":
        """A copy with new `digests`, which records the earlier ones as harmless."""
        earlier = {name: [*self.harmless.get(name, ()), self.digests[name]] for name in digests}
        return dataclasses.replace(
            self, digests=self.digests | digests, harmless=self.harmless | earlier
        )


def kind_of(name: str) -> str:
    return name.partition("/")[0]


def harmless_kinds(value: object) -> Collection[str]:
    """The kinds of input that the setting `harmless` names."""
    if value is None:
        return []
    kinds: list[Any] = value if isinstance(value, list) else [value]
    for kind in kinds:
        if kind not in KINDS:
            raise ConfigError(f"harmless has an unknown input, {kind}. {suggest(kind, KINDS)}")
    return kinds


def as_harmless(names: Iterable[str]) -> str:
    """The override that declares changes to the named inputs harmless, quoted for a shell."""
    kinds = list(dict.fromkeys(map(kind_of, names)))
    return f"harmless={kinds[0]}" if len(kinds) == 1 else f"'harmless=[{','.join(kinds)}]'"


def described(names: Collection[str]) -> str:
    """Describe inputs for a message, as in "the training data and the code of my_model"."""
    if {"data/train", "data/val"} & set(names):  # these are more specific than data/all
        names = [name for name in names if name != "data/all"]
    texts = [_NAMES.get(n) or _NAMES[kind_of(n)].format(n.partition("/")[2]) for n in names]
    return " and ".join(dict.fromkeys(texts))


def data_settings(settings: Settings) -> Settings:
    """The settings that choose which files are in each split."""
    return {
        name: value
        for name, value in settings.items()
        if name.partition(".")[0] in _DATA_SETTINGS and value is not None
        if identifies_job(name, "") and not _NON_FILE_SETTINGS.fullmatch(name)
    }


def should_agree(name: str, first: Settings, second: Settings) -> bool:
    """Whether both jobs name the same input, so that different digests mean it was edited."""
    kind, _, setting = name.partition("/")
    if kind == "code":
        return True
    if kind != "data":
        return first.get(setting) == second.get(setting)
    ours, theirs = data_settings(first), data_settings(second)
    differing = [key for key in ours | theirs if ours.get(key) != theirs.get(key)]
    if name == "data/all":  # it covers the whole dataset, however that is split
        return all(any(is_within(key, group) for group in _SPLIT_SETTINGS) for key in differing)
    return not differing
