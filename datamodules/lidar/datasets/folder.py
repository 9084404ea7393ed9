"""A user's own clouds, with boxes or with a class for each point."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

from densefeed.catalog.scenes import INDEPENDENT
from densefeed.datamodules.lidar.base import LidarDataModule
from densefeed.datamodules.lidar.datasets.folder_reader import (
    DEPTH_ADVICE,
    NOT_INDEPENDENT,
    LidarFolderReader,
    LidarFolderSettings,
)
from densefeed.datamodules.lidar.datasets.folder_velocities import Velocities, find_velocities
from densefeed.datamodules.lidar.datasets.labelled_points import LabelledPointsReader
from densefeed.datamodules.lidar.pipeline import LidarPipeline
from densefeed.datamodules.lidar.reader import decode_boxes
from densefeed.errors import ConfigError
from densefeed.samples import IGNORE
from densefeed.settings import Expect, SettingError


@dataclass(kw_only=True, eq=False)
class LidarFolderDataModule(LidarFolderSettings, LidarDataModule):  # type: ignore[misc]
    """A user's own clouds, with boxes or with a class for each point.

    PCD files must be of version 0.7. A packed `rgb` gives the fields `red`, `green` and `blue`, and
    `VIEWPOINT` is not applied. A PLY file's points are its vertices. LAS fields have laspy's names,
    and withheld points are kept. Of several files with one name, the `.bin` or `.npy` is read,
    unless `fields` or `point_labels` is set.

    The intensity is the field `intensity`, `reflectance`, `reflectivity`, `remission` or `i`, or
    else 0 with a warning. Field names match in any case, with or without underscores and
    CloudCompare's `scalar_`. A plain array's fields are column numbers. A `.bin` has no header, so
    a wrong `num_features` is detected from how its values repeat. That check can miss the mistake
    if `num_features` divides the true number.

    labelCloud's folder has `pointclouds/` and `labels/`, in the format `centroid_abs` (degrees),
    `centroid_rel` (radians) or `vertices`. SUSTechPOINTS' has `lidar/` and `label/`, and the root
    may hold several such scenes. A cloud with no label file is test data in these folders, and in a
    drive with poses. The tools' track ids are not read.

    A file of point labels has its cloud's name, optionally with `_label` or `_labels`. It is a
    `.label` (the low 16 bits of a uint32 for each point), a `.npy`, or a `.txt`, `.labels` or
    `.seg` with a number on each line. A saved prediction stores each class as the first of its
    values, and stores 65535 for a point with NaN.

    With `origin` unset, a cloud is centred if its median is 32,768 m or more from zero along an
    axis. A plain array is centred only if float32 would move its points by over 1 mm. A `.bin` is
    never centred.

    Attributes:
        num_features: The number of float32 values of each point. The first three are x, y and z.
    """

    num_features: Annotated[int, Expect("a whole number, 3 to 256", lambda n: 3 <= n <= 256)] = 4

    reader_class = LidarFolderReader

    @property
    def chosen_box_classes(self) -> Sequence[str] | None:
        return None if self.point_labels else super().chosen_box_classes

    def check_settings(self) -> None:
        # `point_labels` overrides two class attributes for this instance.
        vars(self)["traits"] = () if self.point_labels else type(self).traits
        vars(self)["reader_class"] = (
            LabelledPointsReader if self.point_labels else type(self).reader_class
        )
        if self.point_labels and type(self).reader_class is not LidarFolderReader:
            raise self._refusal("point_labels", "does not suit a custom reader. Leave it out.")
        super().check_settings()
        if (self.focal_length is None) != (self.depth_unit is None):
            missing = "depth_unit" if self.focal_length else "focal_length"
            raise self._refusal(missing, f"is not set. {DEPTH_ADVICE}")
        if self.focal_length and self.num_features != 4:
            problem = f"is {self.num_features}, but the points of a depth image have 4."
            raise self._refusal("num_features", f"{problem} Leave it out.")
        for name in ("fields", "origin", "field_origin", "point_labels"):
            if self.focal_length and getattr(self, name):
                raise self._refusal(name, "is for clouds, not for depth images. Leave it out.")
        if self.fields and self.num_features not in (4, len(self.fields)):
            problem = f"is {self.num_features}, but fields names {len(self.fields)}. Leave it out."
            raise self._refusal("num_features", problem)
        further = self.reader.num_features - 3
        if self.field_origin and len(self.field_origin) != further:
            problem = f"has {len(self.field_origin)} numbers. Give {further}: one for each field"
            raise self._refusal("field_origin", f"{problem} after z.")
        self._check_classes()
        if self.sweeps > 1:
            for name in ("focal_length", "curtain", "manifest"):
                if getattr(self, name):
                    raise self._refusal("sweeps", f"does not work with {name}. Leave one out.")
            if self.scene_pattern == INDEPENDENT and (self.folds or self.test_split):
                raise ConfigError(NOT_INDEPENDENT)

    def _check_classes(self) -> None:
        entries = [entry for entry in self.classes or () if not isinstance(entry, str)]
        if not self.point_labels:
            given = {
                "classes": entries,
                "first_value": self.first_value,
                "ignore_values": self.ignore_values,
            }
            for name, value in given.items():
                if value:
                    problem = "gives stored values, which apply only to point labels."
                    raise self._refusal(name, f"{problem} Set point_labels too, or leave them out.")
        elif any("color" in entry for entry in entries):
            raise self._refusal("classes", "gives a color, but points are labelled by value alone.")
        elif self.classes:
            for value, number in self.reader.values:
                if number != IGNORE and not 0 <= value < 0xFFFF:  # Predictions are saved as uint16.
                    raise self._refusal("classes", f"has the value {value}. Give 0 to 65534.")

    def make_reader(self) -> Any:
        reader = super().make_reader()
        return replace(reader, num_features=len(self.fields)) if self.fields else reader

    def make_pipeline(self) -> LidarPipeline:
        pipeline = super().make_pipeline()
        if self._velocities:
            pipeline.reader = replace(self.reader, velocities=self._velocities)
        return pipeline

    def has_velocities(self) -> bool:
        return bool(self._velocities)

    @functools.cached_property
    def _velocities(self) -> Velocities | None:
        labels = self.reader.roles().get("labels")
        if not labels or labels.decode is not decode_boxes:
            return None
        held_out = set[str]()
        if self.mode in ("train_with_val", "val"):
            held_out.update(self.listing.division.part("val", self.mode).ids())
        return find_velocities(self.labelled_files(), held_out, self.reader.drive_of)

    def _refusal(self, name: str, problem: str) -> SettingError:
        return SettingError(type(self).__name__, name, problem)
