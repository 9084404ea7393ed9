"""The catalog of one dataset."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from densefeed.catalog.base import Catalog
from densefeed.catalog.listing import Listing
from densefeed.catalog.manifest import OTHER_LAYOUT
from densefeed.catalog.split_checks import require_clear_split, require_clear_test_split
from densefeed.catalog.splits import Split
from densefeed.catalog.subsets import share_of
from densefeed.errors import Naming, renamed, warn
from densefeed.loading.pipeline import Pipeline, Sampling, Source


@dataclass(kw_only=True, eq=False)
class DatasetCatalog(Catalog):
    """One dataset's listing, divided into splits according to the mode.

    Attributes:
        pipeline: Makes the pipeline of the sources. It is called only when they are needed.
        additions: Makes further training sources, given this catalog and the run's catalog.
        sampling: Chooses among the labelled training samples, in place of shuffling them.
    """

    listing: Listing
    pipeline: Callable[[], Pipeline[Any, Any]]
    additions: Callable[["DatasetCatalog", Catalog], list[Source]] | None = None
    sampling: Sampling | None = None

    _split_explained = False

    def own_sources(self, split: Split, run: Catalog) -> list[Source]:
        listing = self.listing
        with Naming(listing.where):
            if listing.test_split and not listing.holds_out_test:
                warn(
                    f"dataset.test_split is not used: {listing.store.root} has a labelled test set."
                )
            if split != "test":
                self._explain_split()
            sampling = None
            if split == "train":
                index, sampling = listing.training(self.mode)[0], self.sampling
            elif split == "val":
                index = listing.for_scoring(listing.division.part(split, self.mode))
            else:
                index = listing.for_scoring(listing.test)
            pipeline = self.pipeline()
            rollout = pipeline.rollout(training=split == "train")
            sources = [
                Source(index, pipeline, rollout=rollout, where=listing.where, sampling=sampling)
            ]
            if split == "train" and self.additions and len(index):
                sources += self.additions(self, run)
        return sources

    def require_clear_split(self, split: Split) -> None:
        with Naming(self.listing.where):
            require_clear_test_split(self.listing)
            if split == "val" and self.mode in ("train_with_val", "val"):
                require_clear_split(self.listing)

    def left_by_subset(self) -> list[Source]:
        with Naming(where := self.listing.where):
            return [Source(self.listing.training(self.mode)[1], self.pipeline(), where=where)]

    def datasets(self) -> dict[str, Any]:
        return {"": self}

    def for_validation(self) -> Self:
        # A `val_dataset` with no official split is scored whole, as RAFT and others do.
        listing = self.listing
        with Naming(listing.where):
            chosen = listing.val_split is not None or listing.folds
            if self.mode != "val" and not chosen and not listing.division.official:
                return self.in_mode("val_notrain")
        return super().for_validation()

    def origin(self, split: Split) -> str:
        listing, whole = self.listing, self._origin_of_whole(split)
        if split != "train" or not listing.subset:
            return whole
        kept, left = map(len, listing.training(self.mode))
        drawn = share_of(listing.subset) or isinstance(listing.subset, int)
        seed = f", split_seed={listing.split_seed}" if drawn else ""
        return f"{kept} of {kept + left} (subset={listing.subset}{seed}) from {whole}"

    def _origin_of_whole(self, split: Split) -> str:
        listing = self.listing
        if split == "test":
            if listing.holds_out_test:
                return f"held out (test_split={listing.test_split})"
            labelled = any(map(listing.has_labels, listing.test))
            return "the dataset's own test set" if labelled else "unlabelled"
        divided = self.mode not in ("train_noval", "val_notrain")
        if divided and listing.folds:
            fold = f"fold {listing.fold} (folds={listing.folds}, split_seed={listing.split_seed})"
            return fold if split == "val" else f"all but {fold}"
        if divided and listing.division.official:
            return "the standard split" if listing.division.standard else "the dataset's own split"
        if not divided or listing.val_split == 0:
            return "all labelled samples"
        return f"seeded split (val_split={listing.division.share}, split_seed={listing.split_seed})"

    def empty_advice(self, split: Split) -> str:
        listing, folder = self.listing, self.listing.store.root
        if self.exclusions and any(len(source.index) for source in self.own_sources(split, self)):
            return f"{listing.where}.exclude leaves all of them out."
        if split == "test" and listing.holds_out_test and len(listing.labelled):
            return (
                f"{listing.where}.test_split={listing.test_split} holds none out. It needs a share"
                " above 0, and two or more scenes outside the dataset's own validation split."
            )
        if split == "test" or not len(listing.division.index):
            advice = self._layout_advice(split)
            if split == "test" and len(listing.labelled):
                advice += " To hold out a labelled test set, train with dataset.test_split=0.15."
            if not listing.manifest and "dataset.manifest" not in advice:
                advice += f" {OTHER_LAYOUT}"
            return renamed(advice, listing.where)
        if split == "val" and listing.val_split == 0 and self.mode == "train_with_val":
            return ""
        other = "validation" if split == "train" else "training"
        return (
            f"All {len(listing.division.index)} labelled samples in {folder} are {other} data. Use"
            " mode=train_noval to train on all of them, or mode=val_notrain to validate on all."
        )

    def _layout_advice(self, split: Split) -> str:
        listing, folder = self.listing, self.listing.store.root
        if advice := listing.layout_advice(split == "test"):
            return advice
        if split == "test":
            fix = "Download it if the dataset has one"
            if self.mode == "test":
                fix += ", or change mode"
            return f"{folder} holds no test set. {fix}."
        fix = "Use mode=test" if len(listing.test) else "See docs/datasets.md for its layout"
        return f"{folder} holds no labelled samples. {fix}."

    def _explain_split(self) -> None:
        listing, division = self.listing, self.listing.division
        if self._split_explained or not len(division.index):
            return
        self._split_explained = True
        folder = listing.store.root
        if self.mode not in ("train_with_val", "val"):
            if listing.folds:
                warn(f"dataset.folds is not used: mode={self.mode} takes all labelled samples.")
        elif listing.folds:
            if listing.val_split is not None:
                warn("dataset.val_split is not used: dataset.folds divides the samples.")
            if not division.index.in_split("").all():
                warn(
                    f"{folder} has its own split, but dataset.folds divides all its labelled"
                    " samples anew. The scores cannot be compared with those on that split."
                )
        elif division.standard:
            total = len(listing.reader.standard_split())
            if len(listing.labelled) < total and not division.held_out.all():
                warn(
                    f"{folder} has no split list and {len(listing.labelled):,} of the {total:,}"
                    " samples, which are divided as in the standard split. If this is other data"
                    " in the same layout, set dataset.val_split=0.1 for a seeded split."
                )
            elif listing.split_seed and not listing.subset:
                warn("dataset.split_seed is not used: the standard split applies.")
        elif division.official:
            # Without labels, val_split is 0 by default.
            if listing.val_split is not None and getattr(listing.reader, "labelled", True):
                warn(f"dataset.val_split is not used: {folder} has its own split.")
        elif division.held_out.any():
            grouped = len(set(listing.scenes)) < len(division.index)
            message = (
                f"{folder} has no official split, so {division.held_out.sum()} of its"
                f" {len(division.index)} labelled samples are held out for validation,"
                f" {'whole scenes' if grouped else 'one sample'} at a time"
                f" (dataset.val_split={division.share}, dataset.split_seed={listing.split_seed})."
                " This seeded split is not a standard split."
            )
            if listing.val_split and listing.reader.standard_split():
                message += " For the standard one, leave dataset.val_split out."
            elif listing.reader.split_list:
                message += f" For the official one, add {listing.reader.split_list}."
            warn(message)
