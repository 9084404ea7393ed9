"""A cloud of any format as a batch needs it: chosen fields, in float32, about a nearby origin."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from densefeed.errors import DataError, suggest, warn
from densefeed.formats import npy
from densefeed.formats.cloud_fields import Fields, decode_fields, names_fields
from densefeed.formats.decoders import decoder
from densefeed.formats.point_labels import ClassValues, classes_of
from densefeed.formats.points import NPY_SIGNATURE, check_precision, decode_cloud, rounding_fault
from densefeed.samples import Array
from densefeed.storage.store import PathLike

Origin: TypeAlias = Literal["center"] | tuple[int, int, int]

_FAR = 1 << 15  # metres, beyond which float32 no longer keeps a millimetre
_INTENSITY = ("intensity", "reflectance", "reflectivity", "remission", "i")
_ORIGIN_BYTES = 24


@dataclass(frozen=True)
class ScanChoice:
    """What to take from a file. `LidarFolderDataModule` documents `fields` and `origin`."""

    fields: Sequence[str | int] | None = None
    origin: Origin | None = None
    labels: tuple[str | int, ClassValues] | None = None


class Scan(NamedTuple):
    """float32 [N,C] `points`, which lack the int64 [3] `origin`; and their uint8 [N] classes."""

    points: Array
    origin: Array | None = None
    labels: Array | None = None

    def packed(self) -> Array:
        """One array, as the caches take: the points alone, or the bytes of all three."""
        if self.origin is None:
            return self.points
        parts = (self.origin, self.points, self.labels)
        return np.concatenate([part.ravel().view(np.uint8) for part in parts if part is not None])

    @classmethod
    def unpacked(cls, array: Array, features: int, labelled: bool) -> "Scan":
        if array.ndim != 1 or array.dtype != np.uint8:
            return cls(array)
        count = (len(array) - _ORIGIN_BYTES) // (4 * features + labelled)
        origin, points, labels = np.split(array, np.cumsum([_ORIGIN_BYTES, 4 * features * count]))
        points = points.view(np.float32).reshape(count, features)
        return cls(points, origin.view(np.int64), labels if labelled else None)


# It shares the entries of `decode_cloud`, whose array it gives for every file that that one takes.
@decoder("formats.points.read_cloud", corrected=[""])
def decode_scan(
    data: bytes, path: PathLike, features: int, choice: ScanChoice | None = None
) -> Array:
    """A `Scan`, packed."""
    named, choice = names_fields(data, path), choice or ScanChoice()
    if named or choice.fields or choice.labels:
        if not (named or data.startswith(NPY_SIGNATURE)):
            raise DataError(
                f"{path} has no header, so it has no fields to choose from. Leave out"
                " dataset.fields, and give any labels in files, with dataset.point_labels=file."
            )
        fields = decode_fields(data, path)
        wanted = choice.fields or (_usual(fields, features, path) if named else range(features))
        columns = [_field(fields, name, path, "dataset.fields") for name in wanted]
    elif (values := _in_full(data, path, features, choice.origin)) is not None:
        columns = list(values.T)
    else:
        return decode_cloud(data, path, features)

    points = np.zeros((len(columns[0]), features), np.float32)
    with np.errstate(over="ignore", invalid="ignore"):  # such points are dropped like any NaN
        places = np.stack(columns[:3], dtype=np.float64).T
        origin = _origin(places, choice.origin)
        places -= origin
        check_precision(path, places)
        for number, column in enumerate([*places.T, *columns[3:]]):
            points[:, number] = column
    if not choice.labels:
        return Scan(points, origin).packed()
    stored = _field(fields, choice.labels[0], path, "dataset.point_labels")
    return Scan(points, origin, classes_of(stored, choice.labels[1], path)).packed()


def _in_full(data: bytes, path: PathLike, features: int, origin: Origin | None) -> Array | None:
    """The [N,features] values of a plain array, at their own precision, if it is to be moved."""
    if data.startswith(NPY_SIGNATURE):
        header = npy.decode_header(data, path)
        if header.shape[1:] == (features,) and not np.can_cast(header.dtype, np.float32):
            values = np.column_stack(list(decode_fields(data, path).values()))
            return values if origin or rounding_fault(values[:, :3]) else None
    return decode_cloud(data, path, features) if origin else None


def _origin(places: Array, asked: Origin | None) -> Array:
    if isinstance(asked, tuple):
        return np.array(asked, np.int64)
    some = places[:: 1 + len(places) // 4096]
    some = some[(np.abs(some) < 1e15).all(1)]  # without NaN too
    # The median, since a sensor's stray returns may lie anywhere.
    middle = np.median(some, 0).round().astype(np.int64) if len(some) else np.zeros(3, np.int64)
    return middle if asked or np.abs(middle).max() >= _FAR else np.zeros(3, np.int64)


def _usual(fields: Fields, features: int, path: PathLike) -> list[str]:
    """x, y, z and the intensity. Where a file has none, its column stays 0."""
    if features > 4:
        raise DataError(
            f"{path} names its fields, and dataset.num_features={features} does not say which to"
            f" read. Set dataset.fields, such as [x,y,z,intensity], from: {', '.join(fields)}."
        )
    present = set(map(_key, fields))
    intensity = [name for name in _INTENSITY if name in present][: features - 3]
    if features > 3 and not intensity:
        warn(
            f"Clouds in {os.path.dirname(path)} have no intensity, so the fourth value of their"
            f" points is 0. To read others or fewer, set dataset.fields from: {', '.join(fields)}."
        )
    return ["x", "y", "z", *intensity]


def _field(fields: Fields, name: str | int, path: PathLike, setting: str) -> Array:
    for own in (str(name), *(each for each in fields if _key(each) == _key(str(name)))):
        if own in fields:
            return np.asarray(fields[own])
    raise DataError(f"{path} has no field {name}. Set {setting}. {suggest(name, fields)}")


def _key(name: str) -> str:
    """PDAL writes ReturnNumber for return_number, and CloudCompare scalar_Return_Number."""
    return name.lower().removeprefix("scalar_").replace("_", "")
