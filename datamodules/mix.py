"""Several datasets of one task as one."""

import functools
import operator
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import torch

from densefeed.catalog.mixture import MixtureCatalog, Share
from densefeed.catalog.subsets import Subset, share_of
from densefeed.datamodules.base import DataModule
from densefeed.datamodules.dataset import DatasetModule, Folds, check_fold
from densefeed.datamodules.run_settings import changed_settings, refuse_run_settings
from densefeed.errors import warn
from densefeed.samples import Batch
from densefeed.settings import Count, Expect, Natural, Positive, SettingError, check_fields
from densefeed.storage.locations import Root


@dataclass
class Part:
    """A dataset in a mixture.

    Attributes:
        weight: Its share of the training samples, relative to the other parts' weights.
        repeat: In place of a weight, how often each of its samples occurs in an epoch.
    """

    dataset: DatasetModule
    weight: Positive | None = None
    repeat: Count = 1

    def __post_init__(self) -> None:
        check_fields(self)


@dataclass(kw_only=True, eq=False)
class MixDataModule(DataModule):
    """Trains on all its parts together, and validates on each apart.

    A part takes the mixture's mode, and the mixture's `root`, steps, `subset` and `folds` where it
    has none of its own. One with `val_split=0` is all for training in every fold.
    """

    parts: Annotated[
        Mapping[str, Part],
        Expect(
            "one or more named parts, such as '+dataset.parts.a={dataset:sintel,weight:2}'",
            lambda parts: bool(parts) and not any("/" in name for name in parts),
        ),
    ]
    aug: Any = None  # each part checks these, and builds an option's name for its own data
    crop: Any = None
    scale: Any = None
    pad: Any = None
    normalize: Any = None
    strong: Any = None
    maps: Any = None
    subset: Subset | None = None
    folds: Folds | None = None
    fold: Natural | None = None

    inherited: ClassVar[tuple[str, ...]] = (
        *DataModule.inherited,
        *("crop", "scale", "pad", "normalize", "strong", "maps"),
    )

    def check_settings(self) -> None:
        check_fields(self)
        dataset = next(iter(self.parts.values())).dataset
        vars(self).update(task=dataset.task, task_object=dataset.task_object)
        super().check_settings()
        check_fold(self)
        if self.subset and not share_of(self.subset):
            problem = (
                f"is {self.subset}, but a mixture takes a share. Give a count or a file to one"
                f" part, as +dataset.parts.{next(iter(self.parts))}.subset={self.subset}."
            )
            raise SettingError(type(self).__name__, "subset", problem)
        datasets = [part.dataset for part in self.parts.values()]
        for name in ("strong", "maps"):
            if getattr(self, name) and not all(hasattr(each, name) for each in datasets):
                problem = f"is set, but is no setting for {self.task} data. Leave it out."
                raise SettingError(type(self).__name__, name, problem)
        if self.maps and all(getattr(each, "maps", None) is not None for each in datasets):
            warn("dataset.maps is not used: every part has its own.")
        if self.subset and all(each.subset for each in datasets):
            warn("dataset.subset is not used: every part has its own.")
        if self.folds and not any(map(_takes_folds, datasets)):
            warn("dataset.folds is not used: every part has its own, or val_split=0.")
        weighted = [part.weight is not None for part in self.parts.values()]
        if any(weighted) and (not all(weighted) or any(p.repeat > 1 for p in self.parts.values())):
            problem = (
                "mixes `weight` with `repeat`, or with neither. Give every part a weight, or none."
            )
            raise SettingError(type(self).__name__, "parts", problem)
        for name, part in self.parts.items():
            refuse_run_settings(changed_settings(part.dataset), f"parts.{name}")
        (first_name, first), *others = self.members.items()
        for name, member in others:
            first._require_same_conventions(member, f"part {first_name}", f"part {name}")

    @functools.cached_property
    def members(self) -> dict[str, DatasetModule]:
        """Each part's dataset, with what it takes from the mixture."""
        members = {}
        for name, part in self.parts.items():
            root = None if part.dataset.reader_class.generated else part.dataset.root or self.root
            where = f"{self._where}.parts.{name}"
            own = part.dataset
            handed = {"mode": self.mode, "root": root, "subset": own.subset or self.subset}
            if self.folds and _takes_folds(own):
                handed |= {"folds": self.folds, "fold": self.fold}
            members[name] = self._handed_down(own, where, **handed)
        return members

    @property
    def _first(self) -> DatasetModule:
        return next(iter(self.members.values()))

    def _make_catalog(self, **selection: Any) -> MixtureCatalog:
        return MixtureCatalog(
            parts={name: member.catalog for name, member in self.members.items()},
            shares={name: Share(part.weight, part.repeat) for name, part in self.parts.items()},
            **selection,
        )

    def _can_take(self, root: Root) -> bool:
        rootless = [m for m in self.members.values() if not (m.root or m.reader_class.generated)]
        return not self.root and all(member._can_take(root) for member in rootless)

    def prepare_data(self) -> None:
        for member in self.members.values():
            member.prepare_data()

    def describe_steps(self) -> dict[str, str]:
        shared = self._first.describe_steps()
        return shared | {
            f"{name}: {step}": text
            for name, member in self.members.items()
            for step, text in (dict.fromkeys(shared, "none") | member.describe_steps()).items()
            if text != shared.get(step)
        }

    def conventions(self) -> dict[str, Any]:
        return self._first.conventions()

    def guiding_model(self) -> Any:
        return self._first.guiding_model()

    def format_batch(self, batch: Batch) -> Batch:
        return self._first.format_batch(batch)

    def finish_batch(self, batch: Batch, dtype: torch.dtype) -> Batch:
        return self._first.finish_batch(batch, dtype)


def _takes_folds(part: DatasetModule) -> bool:
    return not part.folds and part.val_split != 0


# What the tasks offer, on which a mixture's parts agree.
for _name in (
    *("traits", "default_size", "normalization", "occlusions", "get_samples", "batch_format"),
    *("class_names", "num_classes", "ignore_index", "palette", "class_weights", "class_weighting"),
    *("rarity_threshold", "label_stride", "label_offset", "unlabelled", "unlabelled_dataloader"),
    *("at_source_size", "classes", "curtain", "voxels", "targets", "point_range", "segmentation"),
    *("seg_keep_points", "bcl_keep_voxels", "field_of_view", "num_point_features", "anchors"),
    *("point_class_names", "anchor_shape", "image_keys"),
    *("rare_class_temperature", "rare_class_pixels", "class_balanced"),
    *("voxel_labels", "range_image"),
):
    setattr(MixDataModule, _name, property(operator.attrgetter(f"_first.{_name}")))
