"""A DataModule over one dataset's folder: finding it, indexing it and splitting it."""

import dataclasses
import functools
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

from densefeed.datamodules.base import DataModule
from densefeed.datamodules.splits import DEFAULT_VAL_SPLIT, Division, Split, divide
from densefeed.errors import ConfigError, DataError, warn
from densefeed.loading.index import Index
from densefeed.loading.pipeline import Pipeline, Source
from densefeed.loading.tree import Tree, find_folders
from densefeed.samples import Batch, Record
from densefeed.settings import Fraction, Location, Natural


class TaskPipeline(Pipeline[Any, Any]):
    """A pipeline that can also map a prediction back to its sample, and save it."""

    def write(
        self,
        record: Record,
        batch: Batch,
        row: int,
        prediction: Any,
        folder: Path,
        submission: bool,
    ) -> Path:
        raise NotImplementedError


@dataclass(kw_only=True, eq=False)
class DatasetModule(DataModule):
    """A dataset says what marks its folder and lists its records; its task gives the pipeline."""

    root: Location | None = None
    val_split: Fraction | None = None
    split_seed: Natural = 0

    markers: ClassVar[tuple[str, ...]] = ()
    """Paths, any of which shows that a folder is this dataset's. The last part may hold `*`.
    With none, `root` is taken as it is."""
    folder_name: ClassVar[str] = ""
    """What the folder is usually called, to choose among several that fit."""
    _split_list: ClassVar[str] = ""
    """The file that gives the official split, where that is a separate download."""
    traits: ClassVar[tuple[str, ...]] = ()
    """Words beside the task that a config value can vary by, such as "sparse"."""

    def labelled_records(self, tree: Tree) -> Iterable[Record]:
        """Every labelled sample, in a fixed order, even one that lacks a file: we report that."""
        raise NotImplementedError

    def test_records(self, tree: Tree) -> Iterable[Record]:
        """The unlabelled test set."""
        return ()

    def official_counts(self) -> dict[str, int]:
        """How many samples a full download has: "labelled", or "train" and "val"; and "test"."""
        return {}

    def _make_pipeline(self) -> TaskPipeline:
        raise NotImplementedError

    def _can_take(self, root: str | Path) -> bool:
        # With no markers, any folder would pass for this dataset's, even the training data's.
        start = Path(root).expanduser()
        return bool(not self.root and self.markers and find_folders(start, self.markers))

    def _find_folder(self) -> Path:
        given = self.root or (self.markers and os.environ.get("DENSEFEED_DATA"))
        name = type(self).__name__.removesuffix("DataModule")
        setting = f"{self._where}.root"
        leave = f" To leave the part out, set {self._where}=null." if "." in self._where else ""
        if not given:
            other = ", or set $DENSEFEED_DATA to the folder that holds your datasets"
            raise ConfigError(
                f"{setting} is not set for {name}. Give the dataset's folder"
                f"{other if self.markers else ''}.{leave}"
            )
        start = Path(given).expanduser().absolute()
        giver = self._owner if getattr(self._owner, "root", None) == self.root else self
        where = f"{f'{giver._where}.root' if self.root else '$DENSEFEED_DATA'} is {start}"
        if not start.is_dir():
            raise DataError(f"{where}, which is not a folder. Set {setting} to {name}'s folder.")
        if not self.markers:
            return start
        found = find_folders(start, self.markers)
        found = [path for path in found if path.name == self.folder_name] or found
        if not found:
            raise DataError(
                f"{where}, but neither it nor a folder below it holds {' or '.join(self.markers)}."
                f" Set {setting} to {name}'s folder, or to the one that it was unpacked into."
                f"{leave}"
            )
        if len(found) > 1:
            raise DataError(
                f"{where}, under which several folders look like {name}:"
                f" {', '.join(map(str, found))}. Set {setting} to one of them."
            )
        return found[0]

    @functools.cached_property
    def _folder(self) -> Path:
        return self._find_folder()

    @functools.cached_property
    def _pipeline(self) -> TaskPipeline:
        return self._make_pipeline()

    @functools.cached_property
    def _division(self) -> Division:
        tree = Tree(self._folder)
        index = Index(tree, self.labelled_records(tree))
        del tree  # its listings outweigh the index
        return divide(index, self._held_out_share, self.split_seed)

    @property
    def _held_out_share(self) -> float:
        return DEFAULT_VAL_SPLIT if self.val_split is None else self.val_split

    @functools.cached_property
    def _test_index(self) -> Index:
        tree = Tree(self._folder)
        return Index(tree, (record._replace(split="test") for record in self.test_records(tree)))

    def prepare_data(self) -> None:
        """Find the folder; generated datasets write theirs here."""
        self._folder  # noqa: B018

    def _own_sources(self, split: Split) -> list[Source]:
        if split == "test":
            return [Source(self._test_index, self._pipeline)]
        if self.mode in ("train_with_val", "val"):
            self._say_how_split()
        return [Source(self._division.part(split, self.mode), self._pipeline)]

    def _say_how_split(self) -> None:
        if vars(self).setdefault("_said", False) or not len(self._division.index):
            return
        self._said = True
        if self._division.official and self.val_split is not None:
            warn(f"{self._where}.val_split is not used: {self._folder} has its own split.")
        elif not self._division.official and self._division.held_out.any():
            fix = self._split_list and f" For the official one, add {self._split_list}."
            warn(
                f"{self._folder} has no official split, so {self._division.held_out.sum()} of its"
                f" {len(self._division.index)} labelled samples are held out by a seeded one, whole"
                f" scenes at a time ({self._where}.val_split={self._held_out_share},"
                f" {self._where}.split_seed={self.split_seed}). It is not a standard split.{fix}"
            )

    def _split_origin(self, split: Split) -> str:
        if split == "test":
            return "unlabelled"
        if self.mode in ("train_noval", "val_notrain"):
            return "all labelled samples"
        if self._division.official:
            return "the dataset's own split"
        if self.val_split == 0:
            return "all labelled samples"
        return f"seeded split (val_split={self._held_out_share}, split_seed={self.split_seed})"

    def _for_validation(self) -> Self:
        # RAFT and others score on all of a set that they don't train on and that has no split.
        if self.mode != "val" and self.val_split is None and not self._division.official:
            return dataclasses.replace(self, mode="val_notrain")
        return super()._for_validation()

    def _empty_advice(self, split: Split) -> str:
        if self._exclusions and any(len(source.index) for source in self._own_sources(split)):
            return f"{self._where}.exclude leaves all of them out."
        if split == "test":
            return f"{self._folder} holds no test set. Download it if there is one, or change mode."
        if not (count := len(self._division.index)):
            fix = (
                "Use mode=test" if len(self._test_index) else "See docs/datasets.md for its layout"
            )
            return f"{self._folder} holds no labelled samples. {fix}."
        if split == "val" and self.val_split == 0 and self.mode == "train_with_val":
            return ""
        other = "validation" if split == "train" else "training"
        return (
            f"All {count} labelled samples in {self._folder} are {other} data. Use"
            " mode=train_noval to train on all of them, or mode=val_notrain to validate on all."
        )
