"""nuScenes' detection task: its classes, its boxes in the global frame, and its results file."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from densefeed.errors import DataError, suggest
from densefeed.formats.json_stream import read_mapping
from densefeed.formats.nuscenes_tables import rotations
from densefeed.samples import Array
from densefeed.storage.store import Store

CLASSES = (
    *("car", "truck", "construction_vehicle", "bus", "trailer", "barrier"),
    *("motorcycle", "bicycle", "pedestrian", "traffic_cone"),
)
RACK = "bicycle_rack"
"""A rack is not a class, but bicycles and motorcycles that stand in one are not scored."""

CLASS_OF_CATEGORY = {
    **{f"vehicle.{name}": name for name in ("car", "truck", "trailer", "bicycle", "motorcycle")},
    **{f"vehicle.bus.{kind}": "bus" for kind in ("bendy", "rigid")},
    "vehicle.construction": "construction_vehicle",
    **{
        f"human.pedestrian.{kind}": "pedestrian"
        for kind in ("adult", "child", "construction_worker", "police_officer")
    },
    "movable_object.barrier": "barrier",
    "movable_object.trafficcone": "traffic_cone",
    "static_object.bicycle_rack": RACK,
}
RESULTS_FILE, MOST_RESULTS = "results.json", 500
WRITE_AGAIN = "Write it again, in the format of nuScenes' detection task."

_MOVING = 0.2  # m/s
_GUESSES = {  # each class's attribute at rest, and its attribute in motion
    **dict.fromkeys(CLASSES[:5], ("vehicle.parked", "vehicle.moving")),
    **dict.fromkeys(("motorcycle", "bicycle"), ("cycle.without_rider", "cycle.with_rider")),
    "bus": ("vehicle.stopped", "vehicle.moving"),
    "pedestrian": ("pedestrian.standing", "pedestrian.moving"),
}
_ATTRIBUTES = {"", "pedestrian.sitting_lying_down"}.union(*_GUESSES.values())
META = {f"use_{kind}": kind == "lidar" for kind in ("camera", "lidar", "radar", "map", "external")}
_VECTORS = {"translation": 3, "size": 3, "rotation": 4, "velocity": 2}


class GlobalBoxes(NamedTuple):
    """One frame's boxes in the global frame, as float64.

    Attributes:
        names: [K]: each one of `CLASSES`; for a label also `RACK`, or "" for another category.
        centres: [K,3] in metres.
        sizes: [K,3]: w, l, h.
        rotations: [K,4]: w, x, y, z.
        velocities: [K,2 or 3] in m/s; NaN where unknown.
        attributes: [K], "" for none.
        scores: [K]. Only results have them.
        points: int [K,2]: the number of lidar and radar points in each box. Only labels have them.
        position: The frame's position in its results file, which breaks ties between scores.
    """

    names: Sequence[str]
    centres: Array
    sizes: Array
    rotations: Array
    velocities: Array
    attributes: Sequence[str]
    scores: Array | None = None
    points: Array | None = None
    position: int = 0

    def fault(self) -> str:
        """Why these boxes are invalid, worded to follow a file's name. "" if they are valid."""
        if not all(np.isfinite(part).all() for part in (self.centres, self.sizes, self.rotations)):
            return "has a box whose translation, size or rotation is not finite"
        if (self.sizes <= 0).any() or not self.rotations.any(1).all():
            return "has a box whose size is not above 0, or whose rotation is all zeros"
        return ""

    def seen_from(self, pose: Array) -> tuple[Array, Array]:
        """Upright boxes [K,7] and velocities [K,2], in the frame that has this [4,4] pose."""
        turn = pose[:3, :3]
        heading = rotations(self.rotations)[:, :, 0] @ turn
        yaws = np.arctan2(heading[:, 1], heading[:, 0])
        centres = (self.centres - pose[:3, 3]) @ turn
        velocities = self.velocities @ turn[: self.velocities.shape[1], :2]
        return np.column_stack([centres, self.sizes[:, [1, 0, 2]], yaws]), velocities


def as_results(
    names: Sequence[str], boxes: Array, scores: Array, velocities: Array, pose: Array
) -> GlobalBoxes:
    """The inverse of `seen_from`. Each attribute is guessed from the class and the speed."""
    turn, half_yaws = pose[:3, :3], boxes[:, 6:] / 2
    w, x, y, z = Rotation.from_matrix(turn).as_quat(scalar_first=True)
    # This is the product of the pose's quaternion and that of each box's yaw.
    turned = np.cos(half_yaws) * (w, x, y, z) + np.sin(half_yaws) * (-z, y, -x, w)
    velocities = velocities @ turn[:2, :2].T
    moving = (np.hypot(*velocities.T) > _MOVING).tolist()
    guesses = [_GUESSES.get(n, ("", ""))[m] for n, m in zip(names, moving, strict=True)]
    centres = boxes[:, :3] @ turn.T + pose[:3, 3]
    return GlobalBoxes(names, centres, boxes[:, [4, 3, 5]], turned, velocities, guesses, scores)


def encode_frame(token: str, found: GlobalBoxes) -> bytes:
    """One frame's results as a JSON list."""
    keys = ("detection_name", *_VECTORS, "attribute_name", "detection_score")
    rows = zip(*(np.asarray(column).tolist() for column in found[:7]), strict=True)
    boxes = [dict(zip(keys, row, strict=True), sample_token=token) for row in rows]
    return json.dumps(boxes, separators=(",", ":")).encode()


def results_text(tokens: Sequence[str]) -> list[bytes]:
    """The text before, between and after the frames' lists in a results file."""
    first, *others = (f"\n{json.dumps(token)}:" for token in tokens)
    start = f'{{"meta":{json.dumps(META)},"results":{{{first}'
    return [text.encode() for text in (start, *(f",{key}" for key in others), "}}\n")]


def decode_frame(data: bytes, path: str) -> GlobalBoxes:
    try:
        boxes = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path} is not JSON ({error}). {WRITE_AGAIN}") from None
    return _frame(boxes, path)


def read_results(store: Store, path: str) -> dict[str, GlobalBoxes]:
    """A results file's boxes by sample token. The file may be huge, so it is read in pieces."""
    name = store.name(path)
    frames = {
        token: _frame(boxes, f"Sample {token} of {name}")._replace(position=position)
        for position, (token, boxes) in enumerate(read_mapping(store, path, "results", WRITE_AGAIN))
    }
    if not frames:
        raise DataError(f'{name} has no "results". {WRITE_AGAIN}')
    return frames


def _frame(boxes: Any, where: str) -> GlobalBoxes:
    try:
        if not isinstance(boxes, list):
            raise TypeError("a frame's results are a list")
        centres, sizes, turns, velocities = (
            np.array([box[key] for box in boxes], np.float64).reshape(len(boxes), width)
            for key, width in _VECTORS.items()
        )
        scores = np.array([float(box["detection_score"]) for box in boxes])
        names = _choices(boxes, "detection_name", CLASSES, where)
        attributes = _choices(boxes, "attribute_name", sorted(_ATTRIBUTES), where)
    except KeyError as error:
        raise DataError(f"{where} has a box with no {error}. {WRITE_AGAIN}") from None
    except (TypeError, ValueError, OverflowError) as error:
        raise DataError(f"{where} has boxes of a wrong form: {error}. {WRITE_AGAIN}") from None
    found = GlobalBoxes(names, centres, sizes, turns, velocities, attributes, scores)
    if fault := found.fault():
        raise DataError(f"{where} {fault}. {WRITE_AGAIN}")
    if not np.isfinite(scores).all():
        raise DataError(f"{where} has a score that is not finite. {WRITE_AGAIN}")
    if len(boxes) > MOST_RESULTS:
        raise DataError(
            f"{where} has {len(boxes):,} boxes, and nuScenes takes {MOST_RESULTS}. Keep the best."
        )
    return found


def _choices(boxes: list[Any], key: str, allowed: Sequence[str], where: str) -> list[str]:
    """Each box's value for `key`, which must be one of `allowed`."""
    shared = {value: value for value in allowed}  # so that millions of boxes share ten strings
    if unknown_values := {box[key] for box in boxes} - shared.keys():
        unknown = next(iter(unknown_values))
        raise DataError(f"{where} has the {key} {unknown!r}. {suggest(unknown, allowed)}")
    return [shared[box[key]] for box in boxes]
