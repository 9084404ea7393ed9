"""A mixture, which combines several datasets of one task."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Generic, TypeVar, cast

import torch

from densefeed.catalog.mixture import MixtureCatalog, Share
from densefeed.catalog.subsets import Subset, share_of
from densefeed.datamodules.base import DataModule
from densefeed.datamodules.dataset import DatasetModule, Folds, check_fold
from densefeed.datamodules.labels.weights import WeightRule
from densefeed.datamodules.run_settings import changed_settings, refuse_run_settings
from densefeed.errors import warn
from densefeed.loading.loaders import Loader
from densefeed.samples import Array, Batch
from densefeed.settings import (
    Count,
    Expect,
    Fraction,
    Location,
    Natural,
    Positive,
    SettingError,
    check_fields,
)
from densefeed.storage.locations import Root
from densefeed.transforms import lidar
from densefeed.transforms.lidar.curtain import LightCurtain
from densefeed.transforms.normalize import Normalize

_T = TypeVar("_T")


class _Shared(Generic[_T]):
    """A read-only attribute of a mixture, which has the value of the first part's attribute."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, mixture: "MixDataModule | None", owner: type) -> _T:
        return cast(_T, self if mixture is None else getattr(mixture._first, self._name))

    def __set__(self, mixture: "MixDataModule", value: object) -> None:
        raise AttributeError(f"A mixture takes {self._name} from its parts. Set it on them.")


@dataclass
class Part:
    """A dataset in a mixture.

    Attributes:
        weight: The part's share of the training samples, relative to the other parts' weights.
        repeat: How often each of the part's samples occurs in an epoch, if there are no weights.
    """

    dataset: DatasetModule
    weight: Positive | None = None
    repeat: Count = 1

    def __post_init__(self) -> None:
        check_fields(self)


@dataclass(kw_only=True, eq=False)
class MixDataModule(DataModule):
    """Trains on all its parts together, and validates on each part separately.

    Every part uses the mixture's mode. A part without a `root`, steps, `subset`, `folds` or
    `test_split` takes the mixture's. A part with `val_split=0` is used only for training.
    """

    parts: Annotated[
        Mapping[str, Part],
        Expect(
            "one or more named parts, such as '+dataset.parts.a={dataset:sintel,weight:2}'",
            lambda parts: bool(parts) and not any("/" in name for name in parts),
        ),
    ]
    # Each part checks these settings, and builds a named config option for its kind of data.
    aug: Any = None
    crop: Any = None
    scale: Any = None
    pad: Any = None
    normalize: Any = None
    strong: Any = None
    maps: Any = None
    backward: Any = None
    frames: Any = None
    test_split: Fraction | None = None
    subset: Subset | None = None
    folds: Folds | None = None
    fold: Natural | None = None

    inherited: ClassVar[tuple[str, ...]] = (
        *DataModule.inherited,
        *("crop", "scale", "pad", "normalize", "strong", "maps", "backward", "frames"),
    )

    # These come from the first part. One that its task does not have raises an AttributeError.
    traits = _Shared[tuple[str, ...]]()
    # Images
    default_size = _Shared[tuple[int, int]]()
    image_keys = _Shared[tuple[str, ...]]()
    channels = _Shared[int]()
    is_rgb8 = _Shared[bool]()
    normalization = _Shared[Normalize | None]()
    # Flow
    occlusions = _Shared[bool]()
    stride = _Shared[int]()
    get_samples = _Shared[Callable[..., tuple[Any, ...]]]()
    # Segmentation and LiDAR
    batch_format = _Shared[str | None]()
    classes = _Shared[Any]()
    class_names = _Shared[Sequence[str]]()
    num_classes = _Shared[int]()
    ignore_index = _Shared[int]()
    class_weighting = _Shared[WeightRule | Sequence[float] | None]()
    class_weights = _Shared[torch.Tensor]()
    rarity_threshold = _Shared[float]()
    # Segmentation
    palette = _Shared[Array]()
    label_stride = _Shared[int]()
    label_offset = _Shared[int]()
    binary_output = _Shared[str | None]()
    unlabelled = _Shared[Location | None]()
    rare_class_temperature = _Shared[float | None]()
    rare_class_pixels = _Shared[int | None]()
    unlabelled_dataloader = _Shared[Callable[..., Loader]]()
    at_source_size = _Shared[Callable[[Batch, Any], Iterator[tuple[torch.Tensor, torch.Tensor]]]]()
    # LiDAR
    curtain = _Shared[LightCurtain | None]()
    voxels = _Shared[lidar.Voxelizer | None]()
    targets = _Shared[lidar.AnchorTargets | lidar.CenterTargets | None]()
    range_image = _Shared[lidar.RangeImage | None]()
    point_range = _Shared[Sequence[float] | None]()
    field_of_view = _Shared[Any]()
    segmentation = _Shared[bool | None]()
    seg_keep_points = _Shared[int | tuple[int, int] | None]()
    bcl_keep_voxels = _Shared[int | tuple[int, int] | None]()
    class_balanced = _Shared[bool | None]()
    voxel_labels = _Shared[str | None]()
    num_point_features = _Shared[int]()
    point_class_names = _Shared[tuple[str, ...]]()
    anchors = _Shared[torch.Tensor | None]()
    anchor_shape = _Shared[tuple[int, int, int] | None]()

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
        for name in ("strong", "maps", "backward", "frames"):
            if getattr(self, name) and not all(hasattr(each, name) for each in datasets):
                problem = f"is set, but is not a setting for {self.task} data. Leave it out."
                raise SettingError(type(self).__name__, name, problem)
        if self.maps and all(getattr(each, "maps", None) is not None for each in datasets):
            warn("dataset.maps is not used: every part has its own.")
        if self.subset and all(each.subset for each in datasets):
            warn("dataset.subset is not used: every part has its own.")
        if self.folds and not any(map(_takes_folds, datasets)):
            warn("dataset.folds is not used: every part has its own, or val_split=0.")
        weighted = [part.weight is not None for part in self.parts.values()]
        has_repeats = any(part.repeat > 1 for part in self.parts.values())
        if any(weighted) and (has_repeats or not all(weighted)):
            problem = (
                "mixes `weight` with `repeat`, or with parts that have no weight. Give every part a"
                " weight, or none."
            )
            raise SettingError(type(self).__name__, "parts", problem)
        for name, part in self.parts.items():
            refuse_run_settings(changed_settings(part.dataset), f"parts.{name}")
        (first_name, first), *others = self.members.items()
        for name, member in others:
            first._require_same_conventions(member, f"part {first_name}", f"part {name}")

    @functools.cached_property
    def members(self) -> dict[str, DatasetModule]:
        """A copy of each part's dataset, with the settings that it inherits from the mixture."""
        members = {}
        for name, part in self.parts.items():
            dataset = part.dataset
            root = None if dataset.reader_class.generated else (dataset.root or self.root)
            where = f"{self._where}.parts.{name}"
            settings = {"mode": self.mode, "root": root, "subset": dataset.subset or self.subset}
            if self.folds and _takes_folds(dataset):
                settings |= {"folds": self.folds, "fold": self.fold}
            if self.test_split is not None and dataset.test_split is None:
                settings["test_split"] = 0 if dataset.val_split == 0 else self.test_split
            members[name] = self._handed_down(dataset, where, **settings)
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
        """The first part's steps, and then each step in which another part differs from them."""
        shared = self._first.describe_steps()
        described = dict(shared)
        for name, member in self.members.items():
            steps = dict.fromkeys(shared, "none") | member.describe_steps()
            for step, text in steps.items():
                if text != shared.get(step):
                    described[f"{name}: {step}"] = text
        return described

    def conventions(self) -> dict[str, Any]:
        return self._first.conventions()

    def guiding_model(self) -> Any:
        return self._first.guiding_model()

    def format_batch(self, batch: Batch) -> Batch:
        return self._first.format_batch(batch)

    def finish_batch(self, batch: Batch, dtype: torch.dtype) -> Batch:
        return self._first.finish_batch(batch, dtype)


def _takes_folds(part: DatasetModule) -> bool:
    """Whether the mixture's `folds` apply to a part: it has none itself, and it validates."""
    return not part.folds and part.val_split != 0
