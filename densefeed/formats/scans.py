"""Reads a cloud of any format for a batch: chosen fields, in float32, relative to an origin."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from densefeed.errors import DataError, suggest, warn
from densefeed.formats import npy
from densefeed.formats.cloud_fields import Fields, decode_fields, names_fields
from densefeed.formats.cloud_precision import less_origin, loses_precision, whole_middle
from densefeed.formats.decoders import decoder
from densefeed.formats.point_labels import ClassValues, classes_of
from densefeed.formats.points import check_precision, decode_cloud, rounding_fault
from densefeed.samples import Array
from densefeed.storage.store import PathLike

Origin: TypeAlias = Literal["center"] | tuple[int, int, int]

_FAR = 1 << 15  # metres, beyond which float32 no longer keeps a millimetre
_INTENSITY = ("intensity", "reflectance", "reflectivity", "remission", "i")


@dataclass(frozen=True)
class ScanChoice:
    """What to take from a file. `LidarFolderDataModule` documents the settings."""

    fields: Sequence[str | int] | None = None
    origin: Origin | None = None
    labels: tuple[str | int, ClassValues] | None = None
    field_origin: Sequence[int] | None = None


class Scan(NamedTuple):
    """A cloud's points, what was subtracted from them, and their classes.

    Attributes:
        points: float32 [N,C].
        origin: int64 [3], subtracted from x, y and z.
        labels: uint8 [N].
        field_origin: int64 [C-3], subtracted from the further values.
    """

    points: Array
    origin: Array | None = None
    labels: Array | None = None
    field_origin: Array | None = None

    def packed(self) -> Array:
        """The scan as one array, as the caches require: just the points, or all parts as bytes.

        The bytes are int8 if they include `field_origin`, and uint8 if they do not.
        """
        if self.origin is None:
            return self.points
        parts = (self.origin, self.field_origin, self.points, self.labels)
        kind = np.uint8 if self.field_origin is None else np.int8
        return np.concatenate([part.ravel().view(kind) for part in parts if part is not None])

    @classmethod
    def unpacked(cls, array: Array, features: int, labelled: bool) -> "Scan":
        if array.ndim != 1:
            return cls(array)
        has_field_origin = array.dtype == np.int8
        start = 8 * (features if has_field_origin else 3)
        point_bytes = 4 * features + (1 if labelled else 0)
        count = (len(array) - start) // point_bytes
        origins, points, labels = np.split(array, [start, start + 4 * features * count])
        origins = origins.view(np.int64)
        return cls(
            points.view(np.float32).reshape(count, features),
            origins[:3],
            labels.view(np.uint8) if labelled else None,
            origins[3:] if has_field_origin else None,
        )


# A .bin gives the same array as in `decode_cloud`, so the two share a key and its cache entries.
@decoder(
    "formats.points.read_cloud", corrected=["", (".npy", ".pcd", ".ply", ".las", ".laz"), ".bin"]
)
def decode_scan(
    data: bytes, path: PathLike, features: int, choice: ScanChoice | None = None
) -> Array:
    """The array that `Scan.packed` makes."""
    named, choice = names_fields(data, path), choice or ScanChoice()
    wanted: Sequence[str | int] = range(features)
    if named or choice.fields or choice.labels:
        if not (named or data.startswith(npy.SIGNATURE)):
            raise DataError(
                f"{path} has no header, so it has no fields to choose from. Leave out"
                " dataset.fields, and give any labels in files, with dataset.point_labels=file."
            )
        fields = decode_fields(data, path)
        wanted = choice.fields or (_default_fields(fields, features, path) if named else wanted)
        columns = [_field(fields, name, path, "dataset.fields") for name in wanted]
    elif (values := _needing_origin(data, path, features, choice)) is not None:
        columns = list(values.T)
    else:
        return decode_cloud(data, path, features)

    points = np.zeros((len(columns[0]), features), np.float32)
    shifts = np.zeros(features - 3, np.int64)
    with np.errstate(over="ignore", invalid="ignore"):  # points that overflow are dropped later
        xyz = np.stack(columns[:3], dtype=np.float64).T
        origin = _origin(xyz, choice.origin)
        xyz -= origin
        check_precision(path, xyz)
        points[:, :3] = xyz
        for number, column in enumerate(columns[3:]):
            if choice.field_origin:
                shift = choice.field_origin[number]
            else:
                shift = _field_origin(str(wanted[3 + number]), column, path)
            points[:, 3 + number] = less_origin(column, shift) if shift else column
            shifts[number] = shift
    labels = None
    if choice.labels:
        stored = _field(fields, choice.labels[0], path, "dataset.point_labels")
        labels = classes_of(stored, choice.labels[1], path)
    reported = features > 3 and (choice.fields or choice.field_origin or shifts.any())
    return Scan(points, origin, labels, shifts if reported else None).packed()


def _needing_origin(data: bytes, path: PathLike, features: int, choice: ScanChoice) -> Array | None:
    """A plain array's [N,features] values at full precision, or None if they need no origin."""
    asked = choice.origin or choice.field_origin
    if data.startswith(npy.SIGNATURE):
        header = npy.decode_header(data, path)
        if header.shape[1:] == (features,) and not np.can_cast(header.dtype, np.float32):
            values = np.column_stack(list(decode_fields(data, path).values()))
            blurred = any(loses_precision("", column) for column in values.T[3:])
            return values if asked or blurred or rounding_fault(values[:, :3]) else None
    return decode_cloud(data, path, features) if asked else None


def _field_origin(name: str, values: Array, path: PathLike) -> int:
    """The number to subtract from a field so that float32 keeps its precision. Usually 0."""
    if not loses_precision(name, values):
        return 0
    origin = whole_middle(values)
    if loses_precision(name, less_origin(values, origin)):
        raise DataError(
            f"{path} has values from {np.nanmin(values)} to {np.nanmax(values)} in the field"
            f" {name}, which float32 would round even with an origin subtracted. Leave it out of"
            " dataset.fields, or accept the rounding by setting dataset.field_origin to a whole"
            " number for each field after z."
        )
    return origin


def _origin(xyz: Array, asked: Origin | None) -> Array:
    if isinstance(asked, tuple):
        return np.array(asked, np.int64)
    some = xyz[:: 1 + len(xyz) // 4096]  # at most 4096 points
    some = some[(np.abs(some) < 1e15).all(1)]  # this drops NaN too
    # The median is used, since a sensor's stray returns may lie anywhere.
    middle = np.median(some, 0).round().astype(np.int64) if len(some) else np.zeros(3, np.int64)
    return middle if asked or in_map_coordinates(middle) else np.zeros(3, np.int64)


def in_map_coordinates(position: Array) -> bool:
    """Whether a [3] position is too far from 0 to be in a sensor's own frame."""
    return bool(np.abs(position).max() >= _FAR)


def _default_fields(fields: Fields, features: int, path: PathLike) -> list[str]:
    """x, y, z and the intensity. If a file has no intensity, that column stays 0."""
    if features > 4:
        raise DataError(
            f"{path} names its fields, and dataset.num_features={features} does not say which to"
            f" read. Set dataset.fields, such as [x,y,z,intensity], from: {', '.join(fields)}."
        )
    present = set(map(_key, fields))
    if features == 3:
        return ["x", "y", "z"]
    intensity = [name for name in _INTENSITY if name in present][:1]
    if not intensity:
        warn(
            f"Clouds in {os.path.dirname(path)} have no intensity, so the fourth value of their"
            f" points is 0. To read others or fewer, set dataset.fields from: {', '.join(fields)}."
        )
    return ["x", "y", "z", *intensity]


def _field(fields: Fields, name: str | int, path: PathLike, setting: str) -> Array:
    for spelling in (str(name), *(each for each in fields if _key(each) == _key(str(name)))):
        if spelling in fields:
            return np.asarray(fields[spelling])
    raise DataError(f"{path} has no field {name}. Set {setting}. {suggest(name, fields)}")


def _key(name: str) -> str:
    """A field's name in a form that is the same for every tool's spelling.

    PDAL writes return_number as ReturnNumber, and CloudCompare writes scalar_Return_Number.
    """
    return name.lower().removeprefix("scalar_").replace("_", "")
