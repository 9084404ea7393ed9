"""Which samples a DataModule has: its mode's splits, a `val_dataset`, and exclusions."""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self, get_args

import numpy as np

from densefeed.datamodules.absences import explain_absence
from densefeed.datamodules.exclusions import listed_name, read_exclusions
from densefeed.datamodules.lightning.hooks import TrainerHooks
from densefeed.datamodules.run_settings import changed_settings, refuse_run_settings
from densefeed.datamodules.splits import SPLITS_OF_MODE, Mode, Split
from densefeed.errors import ConfigError, DataError, Naming, counted, renamed, suggest, warn
from densefeed.loading.pipeline import Source
from densefeed.samples import Record
from densefeed.settings import Expect, Location, check_fields
from densefeed.transforms.step import Steps


@dataclass(kw_only=True, eq=False)
class Selection(TrainerHooks):
    """A dataset or a mixture gives its own sources; this chooses among them and checks them."""

    mode: Mode = "train_with_val"
    aug: Annotated[Steps, Expect("a list of steps, or steps by name")] | None = None
    val_dataset: TrainerHooks | None = None
    exclude: Location | Sequence[str] | None = None

    task: ClassVar[str]
    """"flow", "segmentation" or "lidar"."""
    _inherited: ClassVar[tuple[str, ...]] = ("aug", "cache_dir")
    """The settings that a mixture's part, or a `val_dataset`, takes over where its own is None."""
    _without: ClassVar[dict[str, str]] = {}
    """By a file's role, the setting that does without it."""

    def __post_init__(self) -> None:
        TrainerHooks.__init__(self)
        check_fields(self)
        self._owner: Any = self  # the mixture, for one of its parts
        self._where = "dataset"  # what the command line calls it
        self._checked: dict[Split, list[Source]] = {}
        other = self.val_dataset
        if other is not None and getattr(other, "task", None) != self.task:
            raise ConfigError(
                f"val_dataset is {type(other).__name__}, but must be a {self.task} dataset."
            )
        if isinstance(other, Selection):
            refuse_run_settings(changed_settings(other), "val_dataset", other.mode)

    def _own_sources(self, split: Split) -> list[Source]:
        """The split's samples in this mode, before exclusions and the check for missing files."""
        raise NotImplementedError

    def _datasets(self) -> dict[str, Any]:
        """The datasets behind our sources, by the name that prefixes their ids."""
        return {"": self}

    def _empty_advice(self, split: Split) -> str:
        """Why `split` has no samples, and the fix."""
        raise NotImplementedError

    def _for_validation(self) -> Self:
        """This dataset in the mode that suits a `val_dataset`."""
        return dataclasses.replace(
            self, mode="val_notrain" if self.mode == "val_notrain" else "val"
        )

    def _named(self, where: str) -> Self:
        """This dataset, with its errors naming its settings as `where`.x."""
        self._where = where
        return self

    def _can_take(self, root: str | Path) -> bool:
        """Whether this dataset has no root of its own, and is to be found under `root`."""
        return False

    def _split_origin(self, split: Split) -> str:
        """A few words on where the split comes from."""
        raise NotImplementedError

    def _conventions(self) -> dict[str, Any]:
        """The settings that shape a batch's keys and meaning, which datasets must share to mix."""
        return {}

    def _steps(self) -> dict[str, str]:
        """Each step's name and settings, in order."""
        raise NotImplementedError

    @property
    def splits(self) -> tuple[Split, ...]:
        """The splits that this mode uses."""
        splits = SPLITS_OF_MODE[self.mode]
        return ("train", "val") if self.val_dataset and "train" in splits else splits

    def ids(self, split: Split) -> list[str]:
        """The ids of a split's samples, in their unshuffled order."""
        return [source.label(i) for source in self._sources(split) for i in source.index.ids()]

    def _handed_down(self, child: Any, **settings: Any) -> Any:
        """A copy of `child` that takes over our steps where it has none of its own."""
        unset = [name for name in child._inherited if getattr(child, name) is None]
        ours = {name: getattr(self, name) for name in unset if name in self._inherited}
        copy = dataclasses.replace(child, **ours | settings)
        copy._owner = self
        return copy

    @functools.cached_property
    def _validator(self) -> "Selection":
        other: Any = self.val_dataset
        root = getattr(self, "root", None)
        settings = {"root": root} if root and other._can_take(root) else {}
        validator: Selection = self._handed_down(other, **settings)._named("val_dataset")
        self._require_same_conventions(validator, "dataset", "val_dataset")
        return validator._for_validation()._named("val_dataset")

    def _require_same_conventions(self, other: "Selection", our_name: str, its_name: str) -> None:
        with Naming(other._where):
            theirs = {"task": other.task, **other._conventions()}
        with Naming(self._where):
            ours = {"task": self.task, **self._conventions()}
        for setting, value in ours.items():
            if theirs[setting] != value:
                raise ConfigError(
                    f"{our_name} and {its_name} feed one model, so they must agree on {setting}:\n"
                    f"  {our_name}: {value}\n  {its_name}: {theirs[setting]}"
                )

    def _provider(self, split: Split) -> Any:
        return self._validator if split == "val" and self.val_dataset else self

    def _unchecked_sources(self, split: Split) -> list[Source]:
        if split not in (*self.splits, "test"):
            modes = [mode for mode, splits in SPLITS_OF_MODE.items() if split in splits]
            fix = (
                f"Use mode={' or mode='.join(modes)}." if modes else suggest(split, get_args(Split))
            )
            raise ConfigError(f"mode={self.mode} has no {split} data. {fix}")
        provider = self._provider(split)
        sources: list[Source]
        if provider is self:
            with Naming(self._where):
                sources = self._own_sources(split)
            if self._datasets() == {"": self}:
                sources = [dataclasses.replace(source, where=self._where) for source in sources]
        else:
            sources = provider._unchecked_sources(split)
        if not self._exclusions:
            return sources
        return [self._without_exclusions(source, split) for source in sources]

    @functools.cached_property
    def _exclusions(self) -> set[str]:
        return read_exclusions(self.exclude)

    def _exclusion_name(self, sample_id: str, split: Split) -> str:
        """How a list names a sample. A test set or a `val_dataset` often reuses training's ids."""
        other = split == "val" and self.val_dataset
        name = listed_name(sample_id)
        return ("test:" if split == "test" else "val_dataset:" if other else "") + name

    def _without_exclusions(self, source: Source, split: Split) -> Source:
        names = (self._exclusion_name(source.label(i), split) for i in source.index.ids())
        kept = np.fromiter((name not in self._exclusions for name in names), bool)
        return dataclasses.replace(source, index=source.index.select(kept))

    def _sources(self, split: Split) -> list[Source]:
        """The split's sources that have samples, all of whose files are there."""
        if split not in self._checked:
            sources = [source for source in self._unchecked_sources(split) if len(source.index)]
            if not sources and (advice := self._provider(split)._empty_advice(split)):
                raise DataError(f"There are no {split} samples. {advice}")
            for source in sources:
                unclear = source.index.ambiguous
                if unclear and (ids := unclear.keys() & source.index.ids()):
                    path, cause, fix = unclear[min(ids)]
                    more = " command=check lists all such samples." * (len(ids) > 1)
                    raise DataError(f"Sample {source.label(min(ids))}: {path} {cause}. {fix}{more}")
                if missing := source.index.missing():
                    (record, role), others = missing[0], len(missing) - 1
                    more = f" {others} more samples lack files: command=check lists them."
                    cause, fix = self._absence(split, source, record, role)
                    raise DataError(
                        f"Sample {source.label(record.id)}: {record.path(role)} {cause}."
                        f" {fix}{more if others else ''}"
                    )
            self._checked[split] = sources
        return self._checked[split]

    def _absence(self, split: Split, source: Source, record: Record, role: str) -> tuple[str, str]:
        dataset = self._provider(split)._datasets().get(source.name, self)
        cause, fix = explain_absence(record, role, dataset._without.get(role))
        return cause, renamed(fix, source.where)

    def _training_sources(self) -> list[Source]:
        """The data that statistics are taken from, in any mode: a whole mixture's, for a part."""
        owner: Selection = self._owner
        if "train" not in owner.splits:
            owner = dataclasses.replace(owner, mode="train_with_val")
        return owner._sources("train")

    def _locate(self, sample_id: str, split: Split) -> tuple[Source, Record]:
        """The source and record behind an id in a batch."""
        places = vars(self).setdefault("_places", {})
        if split not in places:
            places[split] = {
                source.label(name): (source, number)
                for source in self._sources(split)
                for number, name in enumerate(source.index.ids())
            }
        if sample_id not in places[split]:
            fix = (
                "Predictions are for this DataModule's validation and test batches. To predict on"
                " its training samples, use mode=val_notrain."
            )
            fix = "dm.ids('train') lists them." if split == "train" else fix
            raise ConfigError(f"The {split} data has no sample {sample_id!r}. {fix}")
        source, number = places[split][sample_id]
        return source, source.index[number]

    def _warn_of_unknown_exclusions(self) -> None:
        if not self._exclusions or self.mode in ("val", "test"):  # these see too few of the ids
            return
        unused = ("test:",) if self.val_dataset else ("test:", "val_dataset:")
        unknown = {name for name in self._exclusions if not name.startswith(unused)}
        for split in self.splits:
            for source in self._provider(split)._own_sources(split):
                labels = map(source.label, source.index.ids())
                unknown.difference_update(self._exclusion_name(label, split) for label in labels)
        if unknown:
            warn(
                f"dataset.exclude has {counted(len(unknown), 'id')} that no sample has, such as"
                f" {min(unknown)}."
            )
