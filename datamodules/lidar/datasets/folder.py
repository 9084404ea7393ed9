"""A user's own clouds, with boxes or with a class for each point."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

from densefeed.datamodules.dataset import ScenePattern
from densefeed.datamodules.lidar.base import LidarDataModule
from densefeed.datamodules.lidar.datasets.folder_readers import (
    DEPTH_ADVICE,
    LabelledPointsReader,
    LidarFolderReader,
)
from densefeed.formats.box_json import AngleUnit
from densefeed.samples import IGNORE
from densefeed.settings import Count, Expect, Location, Natural, Positive, SettingError

_Classes = Annotated[
    Sequence[str | Mapping[str, Any]],
    Expect(
        "a list of 1 to 254 different names",
        lambda entries: 0 < len(set(map(str, entries))) == len(entries) < IGNORE,
    ),
]
_Fields = Annotated[
    Sequence[str | Natural],
    Expect("3 to 256 names, such as [x,y,z,intensity]", lambda names: 3 <= len(names) <= 256),
]
_Iou = Annotated[float, Expect("a number above 0, up to 1", lambda iou: 0 < iou <= 1)]
_Origins = Annotated[
    Sequence[int],
    Expect("whole numbers, such as [0,1700000000]", lambda each: all(abs(n) < 4e18 for n in each)),
]
_Place = Annotated[
    tuple[int, int, int], Expect("[x,y,z] in whole metres", lambda xyz: max(map(abs, xyz)) < 1e15)
]


@dataclass(kw_only=True, eq=False)
class LidarFolderDataModule(LidarDataModule):
    """A user's own clouds, with boxes or with a class for each point.

    Attributes:
        num_features: The float32 values of each point, of which the first three are x, y and z.
        fields: Those values, by their names in the files, or by their columns in a plain `.npy`.
        origin: What to subtract from points and boxes, in float64. "center" is each cloud's median,
            in whole metres. None does that to a cloud that lies too far out for float32.
        field_origin: What to subtract from each field after z. None subtracts a cloud's median from
            a field that float32 would otherwise blur, such as a time.
        angle_unit: That of labelCloud's angles. None takes it from `labels/_classes.json`.
        point_labels: The field with each point's class, or "file". There are then no boxes, and
            `classes`, `first_value` and `ignore_values` are as for `SegmentationFolderDataModule`.
        focal_length: In pixels. With it, the scenes are 16-bit `depth/<id>.png` and not clouds.
        depth_unit: The metres that a value of 1 stands for in those files.
        min_iou: The 3D IoU that a detection needs in the scores: one for all classes, or by class.
            The default is 0.7 for vehicles and 0.5 for other classes.
        scene_pattern: A regular expression that finds a sample's scene in its id.
        manifest: A table that lists the samples, with a column for each role, in any layout.
    """

    classes: _Classes | None = None  # type: ignore[assignment]
    num_features: Annotated[int, Expect("a whole number, 3 to 256", lambda n: 3 <= n <= 256)] = 4
    fields: _Fields | None = None
    origin: Literal["center"] | _Place | None = None
    field_origin: _Origins | None = None
    angle_unit: AngleUnit | None = None
    point_labels: Annotated[str, Expect("a field's name, or file", bool)] | Count | None = None
    first_value: Natural = 0
    ignore_values: Sequence[int] | None = None
    focal_length: Positive | None = None
    depth_unit: Positive | None = None
    min_iou: _Iou | Mapping[str, _Iou] | None = None
    scene_pattern: ScenePattern | None = None
    manifest: Location | None = None

    reader_class = LidarFolderReader

    @property
    def chosen_box_classes(self) -> Sequence[str] | None:
        return None if self.point_labels else super().chosen_box_classes

    def check_settings(self) -> None:
        for name, value in {"traits": (), "reader_class": LabelledPointsReader}.items():
            vars(self)[name] = value if self.point_labels else getattr(type(self), name)
        if self.point_labels and type(self).reader_class is not LidarFolderReader:
            raise self._refusal("point_labels", "is for our own reader_class. Leave it out.")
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

    def _check_classes(self) -> None:
        entries = [entry for entry in self.classes or () if not isinstance(entry, str)]
        if not self.point_labels:
            given = {"classes": entries, "first_value": self.first_value}
            for name, value in (given | {"ignore_values": self.ignore_values}).items():
                if value:
                    problem = "gives stored values, which are for classes of points."
                    raise self._refusal(name, f"{problem} Set point_labels too, or leave them out.")
        elif any("color" in entry for entry in entries):
            raise self._refusal("classes", "gives a color, but points are labelled by value alone.")
        elif self.classes:
            for value, number in self.reader.values:
                if number != IGNORE and not 0 <= value < 0xFFFF:  # as saved predictions hold them
                    raise self._refusal("classes", f"has the value {value}. Give 0 to 65534.")

    def make_reader(self) -> Any:
        reader = super().make_reader()
        return replace(reader, num_features=len(self.fields)) if self.fields else reader

    def _refusal(self, name: str, problem: str) -> SettingError:
        return SettingError(type(self).__name__, name, problem)
