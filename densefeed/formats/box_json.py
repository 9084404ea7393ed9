"""The JSON box files of labelCloud and SUSTechPOINTS."""

import math
import os
import unicodedata
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

import msgspec
import numpy as np

from densefeed.errors import DataError, warn
from densefeed.formats.limits import MAX_BOXES
from densefeed.formats.points import MAX_VALUE, SHORTEST_SIDE
from densefeed.samples import Array
from densefeed.storage.store import PathLike
from densefeed.storage.text import decode_text

AngleUnit: TypeAlias = Literal["degrees", "radians"]

LABELCLOUD_SETTINGS = "_classes.json"
_UNITS: dict[str, AngleUnit] = {"centroid_abs": "degrees", "centroid_rel": "radians"}
_NOTABLE_TILT, _MOST_TILT = 1, 30  # degrees; no road is steeper than 30
_CORRECT = "Correct it in the labelling tool, or leave the sample out with dataset.exclude."


class _Xyz(msgspec.Struct):
    x: float
    y: float
    z: float


class _Dimensions(msgspec.Struct):
    length: float
    width: float
    height: float


class _LabelCloudObject(msgspec.Struct):
    name: str
    centroid: _Xyz | None = None
    dimensions: _Dimensions | None = None
    rotations: _Xyz | None = None
    vertices: list[tuple[float, float, float]] = []


class _Psr(msgspec.Struct):
    position: _Xyz
    scale: _Xyz
    rotation: _Xyz


class _SustechObject(msgspec.Struct):
    obj_type: str
    psr: _Psr


class _File(msgspec.Struct):
    objects: list[_LabelCloudObject] | None = None
    objs: list[_SustechObject] | None = None  # some versions of SUSTechPOINTS wrap their list


class _Settings(msgspec.Struct):
    format: str = ""


class _Box(NamedTuple):
    """`numbers` are x, y, z, l, w, h and yaw; `upright` is the cosine of the box's tilt."""

    name: str
    numbers: tuple[float, ...]
    upright: float


def is_json(path: PathLike) -> bool:
    return os.fspath(path).lower().endswith(".json")


def decode_angle_unit(data: bytes, path: PathLike) -> AngleUnit | None:
    """The unit of angles that labelCloud's `_classes.json` implies, or None."""
    try:
        return _UNITS.get(msgspec.json.decode(decode_text(data, path), type=_Settings).format)
    except (msgspec.DecodeError, RecursionError) as error:
        raise DataError(
            f"{path} is not labelCloud's list of classes ({error}). Correct it, or set"
            " dataset.angle_unit."
        ) from None


def decode_json_boxes(
    data: bytes, path: PathLike, unit: AngleUnit | None
) -> tuple[list[str], Array]:
    """The class names and the float64 [G,7] boxes, without roll and pitch.

    `unit` is the unit of labelCloud's angles. SUSTechPOINTS always uses radians.
    Spaces in a name become underscores, since saved predictions put spaces between their fields.
    """
    names, boxes = [], []
    for number, entry in enumerate(_entries(data, path), start=1):
        where = f"{path} has a box, number {number},"
        if isinstance(entry, _SustechObject):
            psr = entry.psr
            box = _rotated_box(entry.obj_type, psr.position, psr.scale, psr.rotation, 1, where)
        else:
            box = _labelcloud_box(entry, unit, where)
        words = unicodedata.normalize("NFC", box.name).replace("\0", " ").split()
        if not (name := "_".join(words)):
            raise DataError(f"{where} with no class. {_CORRECT}")
        if min(box.numbers[3:6]) < SHORTEST_SIDE:
            raise DataError(f"{where} with a side under 1 mm. {_CORRECT}")
        tilt = math.degrees(math.acos(max(-1, min(1, box.upright))))
        if tilt > _MOST_TILT:
            raise DataError(
                f"{where} that is tilted by {tilt:.0f} degrees, but boxes here turn only about z,"
                f" which must point up. {_CORRECT}"
            )
        if tilt > _NOTABLE_TILT:
            warn(
                f"The roll and pitch of the boxes in {os.path.dirname(path)} are dropped. Each box"
                " stands upright, and keeps its centre, its size and its angle about z."
            )
        names.append(name)
        boxes.append(box.numbers)
    return names, np.array(boxes).reshape(-1, 7)


def _entries(data: bytes, path: PathLike) -> Sequence[_LabelCloudObject | _SustechObject]:
    try:
        text = decode_text(data, path)
        file = msgspec.json.decode(text, type=list[_SustechObject] | _File, strict=False)
    except msgspec.ValidationError as error:
        raise _other_format(path, str(error)) from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise DataError(f"{path} is not valid JSON ({error}). {_CORRECT}") from None
    if isinstance(file, list):
        file = _File(objs=file)
    entries = file.objs if file.objects is None else file.objects
    if entries is None:
        raise _other_format(path, "it has no list named objects")
    if len(entries) > MAX_BOXES:
        raise DataError(f"{path} has over {MAX_BOXES:,} boxes. Cut its cloud into tiles.")
    return entries


def _other_format(path: PathLike, cause: str) -> DataError:
    return DataError(
        f"{path} is neither labelCloud's nor SUSTechPOINTS' box file ({cause}). Correct it, or"
        " convert it to a .txt file with a line for each box: x y z l w h yaw class."
    )


def _labelcloud_box(entry: _LabelCloudObject, unit: AngleUnit | None, where: str) -> _Box:
    if len(entry.vertices) == 8:
        corners = np.array(entry.vertices)
        _check_numbers(corners.ravel().tolist(), where)
        # The base runs clockwise from the rear right corner, and the top repeats it.
        edges = corners[[3, 1, 4]] - corners[0]
        size, yaw = np.linalg.norm(edges, axis=1), math.atan2(edges[0, 1], edges[0, 0])
        upright = edges[2, 2] / max(size[2], SHORTEST_SIDE)
        return _Box(entry.name, (*corners.mean(0), *size, yaw), upright)
    if not (entry.centroid and entry.dimensions and entry.rotations):
        raise DataError(
            f"{where} with neither eight vertices nor a centroid, dimensions and rotations."
            f" {_CORRECT}"
        )
    if unit is None:
        raise DataError(
            f"{where} whose angles may be degrees or radians, and no {LABELCLOUD_SETTINGS} beside"
            " it says which. Set dataset.angle_unit=degrees for labelCloud's format centroid_abs,"
            " or radians for centroid_rel."
        )
    largest = max(map(abs, msgspec.structs.astuple(entry.rotations)))
    if unit == "radians" and largest > 2 * math.pi:
        raise DataError(
            f"{where} that is turned by {largest:g}, which is too much for radians. Set"
            " dataset.angle_unit=degrees."
        )
    scale = math.pi / 180 if unit == "degrees" else 1
    parts = entry.centroid, entry.dimensions, entry.rotations
    return _rotated_box(entry.name, *parts, scale, where)


def _rotated_box(
    name: str, centre: _Xyz, size: _Xyz | _Dimensions, angles: _Xyz, to_radians: float, where: str
) -> _Box:
    numbers = [value for part in (centre, size, angles) for value in msgspec.structs.astuple(part)]
    _check_numbers(numbers, where)
    roll, pitch, yaw = (angle * to_radians for angle in numbers[6:])
    return _Box(name, (*numbers[:6], yaw), math.cos(roll) * math.cos(pitch))


def _check_numbers(numbers: list[float], where: str) -> None:
    for number in numbers:
        if not abs(number) <= MAX_VALUE:
            raise DataError(
                f"{where} with {number:g} where a number within {MAX_VALUE:,.0f} of 0 belongs."
                f" {_CORRECT}"
            )
