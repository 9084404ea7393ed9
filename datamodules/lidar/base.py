"""The base class of the LiDAR DataModules, with the settings that they share."""

import functools
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar

import numpy as np
import torch

from densefeed.catalog.dataset import DatasetCatalog
from densefeed.datamodules.dataset import DatasetModule
from densefeed.datamodules.labels.weights import WeightRule, chosen_weights, totals_of
from densefeed.datamodules.lidar.balance import ClassBalancedSampling
from densefeed.datamodules.lidar.batch_formats import BatchFormat
from densefeed.datamodules.lidar.pipeline import LidarPipeline
from densefeed.datamodules.lidar.reader import LidarReader, decode_boxes
from densefeed.datamodules.statistics import training_sum
from densefeed.datamodules.task import LidarTask
from densefeed.errors import ConfigError, suggest
from densefeed.samples import IGNORE, Array, Batch, LidarSample
from densefeed.settings import NO_OPTION, Count, Expect, NonNegative, Option, Positive
from densefeed.storage.derived import cache_folder
from densefeed.transforms.lidar import (
    AnchorTargets,
    CenterTargets,
    PasteObjects,
    PolarMix,
    RangeImage,
    Scene,
    Voxelizer,
)
from densefeed.transforms.lidar.anchors import AnchorMap
from densefeed.transforms.lidar.curtain import LightCurtain
from densefeed.transforms.lidar.mixing import ScanMix
from densefeed.transforms.lidar.scene import Bounds
from densefeed.transforms.lidar.scene_steps import SceneMotion
from densefeed.transforms.lidar.targets import TargetMap
from densefeed.transforms.lidar.voxels import LabelRule
from densefeed.transforms.step import Chain, Step, named

_ClassNames = Annotated[
    Sequence[str],
    Expect("a list of 1 to 254 different names", lambda ns: 0 < len(set(ns)) == len(ns) < IGNORE),
]
# These settings shape a batch, so all parts of a mixture share them.
_BATCH_SETTINGS = (
    *("classes", "curtain", "voxels", "targets", "point_range", "segmentation"),
    *("seg_keep_points", "bcl_keep_voxels", "batch_format", "voxel_labels", "range_image"),
)
_LABELS = {
    *("anchor_labels", "dir_targets"),
    *("point_labels", "point_classes", "voxel_labels", "range_labels"),
}


@dataclass(kw_only=True, eq=False)
class LidarDataModule(DatasetModule):
    """Point clouds with boxes or with labels for their points. docs/lidar.md describes the batches.

    Attributes:
        classes: The wanted box classes. Names in label files match in any case. Objects of other
            classes are not in the batch, but nothing is pasted or moved onto them.
        point_range: The lowest and highest corner that points are cropped to, in every split.
        segmentation: Whether each point is labelled with its box's class, or 0, before any step.
        seg_keep_points: A fixed number of points, or one for training and one for evaluation.
            Points beyond 32 m are dropped last. If there are too few, some are repeated. Outside
            training, the choice is evenly spread, and repeats have no label.
        bcl_keep_voxels: A fixed number of points, as for `seg_keep_points`, but a short cloud is
            padded with zeros. With `voxels`, the points are voxel means.
            `point_classes` is the class inside a box with l and w halved, else 0, and -1 for
            padding. `point_targets` is d / (1 + d) of the distances to the box's front, back, left,
            right, top and bottom, and then its yaw over pi, from 0 to 1.
        class_balanced: Whether each class gets an equal share of an epoch, drawn with replacement
            from the scans that have a box of it. A scan with three classes counts three times in
            the epoch's length. Each part of a mixture is balanced alone.
        voxel_labels: A voxel takes its "first" point's label, or the "majority" of all its points'
            labels, where 255 votes too and the lowest wins a tie.
        batch_format: "second" or "openpcdet" gives that project's keys and conventions. OpenPCDet's
            `gt_boxes` is [B,G,8] with the class last, or [B,G,10] with vx and vy before it. It also
            gets `batch_size`, `frame_id` and `metadata`, and on KITTI `calib` and `image_shape`.
    """

    classes: _ClassNames | None = None
    curtain: Option[LightCurtain] = NO_OPTION
    voxels: Option[Voxelizer] = NO_OPTION
    targets: Option[AnchorTargets | CenterTargets] = NO_OPTION
    point_range: Bounds | None = None
    segmentation: bool | None = None
    seg_keep_points: Count | tuple[Count, Count] | None = None
    bcl_keep_voxels: Count | tuple[Count, Count] | None = None
    batch_format: BatchFormat | None = None
    class_weighting: WeightRule | Sequence[NonNegative] | None = None
    rarity_threshold: Positive = 0.015
    class_balanced: bool | None = None
    voxel_labels: LabelRule | None = None
    range_image: Option[RangeImage] = NO_OPTION

    task: ClassVar[str] = "lidar"
    task_object = LidarTask()
    reader_class: ClassVar[type[LidarReader]] = LidarReader
    traits: ClassVar[tuple[str, ...]] = ("boxes",)
    ignore_index: ClassVar[int] = IGNORE
    inherited: ClassVar[tuple[str, ...]] = (*DatasetModule.inherited, *_BATCH_SETTINGS)

    def check_settings(self) -> None:
        super().check_settings()
        self._chain  # noqa: B018 (building the chain checks the steps)
        if "boxes" in self.traits and "point_labels" in self.reader.roles():
            raise ConfigError(
                f"{type(self).__name__} has labels for points, and so no boxes. Give the class"
                " traits = ()."
            )
        if self.seg_keep_points and self.bcl_keep_voxels:
            raise ConfigError("seg_keep_points and bcl_keep_voxels are both set. Set one to null.")
        for name in ("classes", "curtain", "targets", "bcl_keep_voxels", "class_balanced"):
            value = self.chosen_box_classes if name == "classes" else getattr(self, name)
            if value and "boxes" not in self.traits:
                raise ConfigError(
                    f"{name} is set, but {self.listing.title} has no boxes. Leave it out."
                )
        if self.voxel_labels and (self.voxels is None or self.bcl_keep_voxels):
            raise ConfigError(
                "voxel_labels needs voxels in the batch. Set voxels, such as voxels=sparse, with"
                " bcl_keep_voxels=null; or set voxel_labels=null."
            )
        self._target_map  # noqa: B018 (building the map checks the targets)

    @property
    def _anchor_map(self) -> AnchorMap | None:
        return self._target_map if isinstance(self._target_map, AnchorMap) else None

    @property
    def chosen_box_classes(self) -> Sequence[str] | None:
        """The box classes that the user chose. A dataset may give `classes` another meaning."""
        return self.classes

    @property
    def num_point_features(self) -> int:
        """The number of values of each point, including x, y and z."""
        return 4 if self.curtain else int(self.reader.point_features)

    @functools.cached_property
    def class_names(self) -> tuple[str, ...]:
        """Box class k is `class_names[k - 1]`. Without boxes, these are the points' classes."""
        settings = self._class_settings()
        asked = {name for names in settings.values() for name in names}
        default = self.reader.default_classes(self.labelled_files())
        known = self.reader.known_classes(self.labelled_files(), asked, default)
        target_classes = self.targets.classes if self.targets else ()
        classes = tuple(self.chosen_box_classes or target_classes or default)
        roles = self.reader.roles()
        if not classes and ("point_labels" in roles or roles["labels"].decode is not decode_boxes):
            raise ConfigError(
                f"{self.listing.title} has no classes. Give its reader default_classes(self,"
                " samples), or set dataset.classes."
            )
        if len(classes) >= IGNORE:
            raise ConfigError(
                f"The labels in {self.listing.store.root} have {len(classes)} class names, over the"
                f" limit of {IGNORE - 1}. Choose some with dataset.classes."
            )
        for setting, names in settings.items():
            self._check_class_names(setting, names, known, classes)
        return classes

    def _class_settings(self) -> dict[str, Collection[str]]:
        """Each setting that names classes: in a list, or in a mapping with a number for each."""
        settings: dict[str, Collection[str]] = {"dataset.classes": self.chosen_box_classes or ()}
        if self.targets:
            settings[f"targets.{self.targets.classes_setting}"] = self.targets.classes
        for name, step in self._chain.steps.items():
            if isinstance(step, PasteObjects):
                for field in ("up_to", "min_points"):
                    if isinstance(by_class := getattr(step, field), Mapping):
                        settings[f"aug.{name}.{field}"] = by_class
            elif isinstance(step, PolarMix) and step.p:
                settings[f"aug.{name}.things"] = step.things
        return settings

    def _check_class_names(
        self, setting: str, names: Collection[str], known: Collection[str], used: Sequence[str]
    ) -> None:
        """Refuse a name that is not `known` to the dataset, or is spelt unlike the run's class."""
        advice = ""
        if isinstance(names, Mapping):
            if not (lacking := [name for name in used if name not in names]):
                return  # No class is misspelt, and a recipe may list more than a user has.
            advice = (
                f" It has no entry for {lacking[0]}. To give all classes one number, set"
                f" {setting}=5, for example."
            )
        spelling = {name.casefold(): name for name in (*known, *used)}
        for name in names:
            if name.casefold() not in map(str.casefold, known):
                raise ConfigError(
                    f"{setting} names the class {name}, which {self.listing.title} does not have."
                    f" {suggest(name, known)}{advice}"
                )
            if (other := spelling[name.casefold()]) != name and other in used:
                raise ConfigError(
                    f"{setting} names the class {name}, which is {other} in this run's classes."
                    " Spell it one way."
                )

    @property
    def num_classes(self) -> int:
        return len(self.class_names)

    @property
    def point_class_names(self) -> tuple[str, ...]:
        """The class names for `point_labels`. It is empty if batches have no point labels."""
        if "boxes" not in self.traits:
            return self.class_names
        labelled = self.segmentation or self.bcl_keep_voxels
        return ("background", *self.class_names) if labelled else ()

    @functools.cached_property
    def class_weights(self) -> torch.Tensor:
        """A float32 weight for each of `point_class_names`. All are 1 without `class_weighting`."""

        def measure(sample: LidarSample) -> Array:
            labels = Scene(sample, self.class_names, label_points=True).point_labels
            found = np.empty(0, np.uint8) if labels is None else labels
            return totals_of(np.bincount(found, minlength=IGNORE)[:IGNORE], len(found))

        def count() -> Array:
            readers = [part.listing.reader for part in self._top_level.catalog.datasets().values()]
            inputs = (readers, self.class_names, self.curtain and self.curtain.init_lidar_num_beams)
            return training_sum(self._top_level, "point-class-totals", measure, inputs)

        names = self.point_class_names
        return chosen_weights(self.class_weighting, self.rarity_threshold, names, count)

    @property
    def anchors(self) -> torch.Tensor | None:
        """float32 [A,7] in the batch format's box convention, or None without anchor targets."""
        return torch.tensor(self._anchor_map.anchors) if self._anchor_map else None

    @property
    def anchor_shape(self) -> tuple[int, int, int] | None:
        """The shape of the A anchors: kinds (by class, size and yaw), rows (y), columns (x)."""
        return self._anchor_map.shape if self._anchor_map else None

    @functools.cached_property
    def _chain(self) -> Chain[Scene]:
        steps = named(self.aug)
        moved_by = None
        for name, step in steps.items():
            module = type(step).__module__
            for_images = module.startswith("densefeed.") and ".transforms.lidar." not in module
            if for_images or not isinstance(step, Step):
                raise ConfigError(
                    f"aug.{name} is {type(step).__name__}, which is not a step for LiDAR. Use those"
                    " of densefeed.transforms.lidar, or subclass Step[Scene]."
                )
            if isinstance(step, ScanMix) and step.p and "boxes" in self.traits:
                raise ConfigError(
                    f"aug.{name} cuts scans apart, so the boxes of {self.listing.title} would not"
                    " stay true. It is for datasets that label points, such as semantic_kitti. Set"
                    f" aug.{name}.p=0; with boxes, aug=heavy pastes whole objects."
                )
            if isinstance(step, PasteObjects) and step.p:
                if "boxes" not in self.traits:
                    raise ConfigError(
                        f"aug.{name} pastes objects, but {self.listing.title} has no boxes. Use"
                        f" aug=basic or aug=heavy, or set aug.{name}.p=0."
                    )
                if moved_by:
                    raise ConfigError(
                        f"aug.{name} comes after aug.{moved_by}, but objects are pasted where they"
                        " stood in their own scans. Put it before the steps that move the scene."
                    )
            if isinstance(step, SceneMotion):
                moved_by = name
        return Chain(steps)

    @functools.cached_property
    def _target_map(self) -> TargetMap | None:
        if not (targets := self.targets):
            return None
        if self.voxels is None:
            raise ConfigError(
                "targets needs a voxel grid for its map. Set voxels, or targets=none."
            )
        if self.bcl_keep_voxels:
            raise ConfigError("bcl_keep_voxels gives targets for points. Set targets=none with it.")
        if self.classes and targets.classes and tuple(self.classes) != targets.classes:
            kind = targets.classes_setting
            raise ConfigError(
                f"dataset.classes is {list(self.classes)}, but targets has {kind} for"
                f" {list(targets.classes)}. Set dataset.classes=null, and it follows the {kind}."
            )
        return targets.over(self.voxels, second=self.batch_format == "second")

    def _make_catalog(self, **selection: Any) -> DatasetCatalog:
        balance = ClassBalancedSampling(cache_folder(self.cache_dir))
        return super()._make_catalog(sampling=balance if self.class_balanced else None, **selection)

    def make_pipeline(self) -> LidarPipeline:
        curtain = self.curtain
        for name in ("class_weighting", "voxel_labels"):
            if getattr(self, name) and not self.point_class_names:
                raise ConfigError(
                    f"{name} needs the classes of points, which have no labels here. Set"
                    f" segmentation=true, or {name}=null."
                )
        mixed = getattr(self._part_of, "members", {}).values()
        return LidarPipeline(
            reader=self.reader,
            curtain=curtain and replace(curtain, net=None),  # Workers do not need the model.
            chain=self._chain,
            class_names=self.class_names,
            features=self.num_point_features,
            cache_folder=cache_folder(self.cache_dir),
            point_range=self.point_range,
            voxelizer=self.voxels,
            target_map=self._target_map,
            voxel_labels=self.voxel_labels,
            range_image=self.range_image,
            point_classes=len(self.point_class_names),
            keep_points=_for_both(self.seg_keep_points),
            keep_voxels=_for_both(self.bcl_keep_voxels),
            batch_format=self.batch_format or "densefeed",
            with_velocities=any(part.has_velocities() for part in mixed),
        )

    def has_velocities(self) -> bool:
        """Whether this dataset's own labels give velocities."""
        return False

    def guiding_model(self) -> Any:
        net = self.curtain.net if self.curtain else None
        return super().guiding_model() if net is None else net

    def describe_steps(self) -> dict[str, str]:
        sensing = {"curtain": repr(self.curtain)} if self.curtain else {}
        stages = {"voxels": self.voxels, "targets": self.targets, "range_image": self.range_image}
        return sensing | self._chain.describe() | {name: repr(s) for name, s in stages.items() if s}

    def conventions(self) -> dict[str, Any]:
        settings = {name: getattr(self, name) or None for name in _BATCH_SETTINGS}
        # Released checkpoints lack these two unless they are set, and must resume with no warning.
        for name in ("voxel_labels", "range_image"):
            if settings[name] is None:
                del settings[name]
        return settings | {"classes": self.class_names, "num_features": self.num_point_features}

    def format_batch(self, batch: Batch) -> Batch:
        # DataParallel gives each device a slice of the batch, whose samples must count from 0.
        devices = self._top_level.num_gpus or 1
        padded = self.voxels and self.voxels.padded and "num_voxels" in batch
        if padded and devices > 1 and self._top_level.loaders.shard().world_size == 1:
            coords = batch["coordinates" if self.batch_format == "second" else "voxel_coords"]
            coords[..., 0] %= math.ceil(len(coords) / devices)
        return batch

    def finish_batch(self, batch: Batch, dtype: torch.dtype) -> Batch:
        """Convert class labels to int64, which losses expect. Coordinates stay float32."""
        return batch | {key: batch[key].long() for key in batch.keys() & _LABELS}


def _for_both(size: int | tuple[int, int] | None) -> tuple[int, int] | None:
    return (size, size) if isinstance(size, int) else size
