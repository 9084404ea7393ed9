"""Takes a model's predictions back to the frame and the points of the source scan."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from scipy.spatial import KDTree

from densefeed.errors import ConfigError
from densefeed.samples import IGNORE, Array, Batch
from densefeed.transforms.lidar.boxes import second_convention
from densefeed.transforms.lidar.scene import moved_boxes, moved_velocities

_KEYS = ("boxes", "classes", "scores")


def source_boxes(
    prediction: Mapping[str, Any], batch: Batch, row: int, class_names: Sequence[str], second: bool
) -> tuple[list[str], Array, Array]:
    """The names, float64 [K,7] boxes and scores of one sample's detections."""
    name = batch["id"][row]
    if not prediction.keys() >= set(_KEYS):
        raise ConfigError(
            f"The prediction for {name} has the keys {list(prediction)}, but must hold"
            " boxes [K,7], classes [K] and scores [K]."
        )
    parts = {key: _array(prediction[key], f"{key} for {name}") for key in _KEYS}
    if parts["boxes"].shape == (0,):
        parts["boxes"] = np.empty((0, 7))
    count = parts["scores"].size
    shapes = {key: array.shape for key, array in parts.items()}
    if shapes != {"boxes": (count, 7), "classes": (count,), "scores": (count,)}:
        raise ConfigError(
            f"The prediction for {name} holds {shapes}, but must hold boxes [K,7],"
            " classes [K] and scores [K]."
        )
    if not all(np.isfinite(array).all() for array in parts.values()):
        raise ConfigError(f"The prediction for {name} holds NaN or infinite values.")
    classes = _classes(parts["classes"], 1, len(class_names), name)
    boxes = second_convention(parts["boxes"]) if second else parts["boxes"]
    boxes = moved_boxes(boxes, _inverse_transform(batch, row))
    if "origin" in batch:
        boxes[:, :3] += batch["origin"][row].cpu().numpy()
    return [class_names[number - 1] for number in classes], boxes, parts["scores"]


def source_velocities(prediction: Mapping[str, Any], batch: Batch, row: int) -> Array | None:
    """float64 [K,2], if the detections have velocities."""
    if prediction.get("velocities") is None:
        return None
    name = batch["id"][row]
    velocities = _array(prediction["velocities"], f"velocities for {name}")
    shape = (len(prediction["scores"]), 2)
    is_empty = velocities.size == 0 and shape[0] == 0  # An empty list has no second axis.
    if not (velocities.shape == shape or is_empty) or np.isinf(velocities).any():
        raise ConfigError(
            f"The predicted velocities for {name} have shape {velocities.shape}, but"
            f" must be {shape}: x and y for each box, finite, or NaN where unknown."
        )
    return moved_velocities(velocities.reshape(shape), _inverse_transform(batch, row))


def _inverse_transform(batch: Batch, row: int) -> Array:
    return np.linalg.inv(batch["transform"][row].cpu().double().numpy())


def source_point_labels(
    prediction: Any, batch: Batch, row: int, points: Array, num_classes: int
) -> Array:
    """uint8 [N]: a class for each of the scan's `points`.

    A point that is not in the batch gets its nearest neighbour's class. A NaN point gets `IGNORE`.
    """
    name = batch["id"][row]
    if "point_index" not in batch:
        raise ConfigError(
            f"The prediction for {name} must be a dict of boxes, classes and scores."
            " To predict a class for each point, set segmentation=true."
        )
    rows = batch["point_index"][batch["points"][:, 0] == row].cpu().numpy()
    predicted = _array(prediction, f"classes for {name}")
    if predicted.shape != rows.shape:
        raise ConfigError(
            f"The prediction for {name} has shape {predicted.shape}, but must hold a"
            f" class for each of its {len(rows)} points. Split by batch['num_points']."
        )
    real = np.flatnonzero(rows >= 0)[::-1]  # Reversed, so that a point overwrites its repeats.
    labels = np.full(len(points), IGNORE, np.uint8)
    labels[rows[real]] = _classes(predicted[real], 0, num_classes - 1, name)
    known = labels != IGNORE
    missing = ~known & np.isfinite(points[:, :3]).all(1)
    if known.any() and missing.any():
        labels[missing] = labels[known][KDTree(points[known, :3]).query(points[missing, :3])[1]]
    return labels


def _classes(values: Array, lowest: int, highest: int, sample_id: str) -> Array:
    if (wrong := ~np.isin(values, np.arange(lowest, highest + 1))).any():
        raise ConfigError(
            f"The prediction for {sample_id} holds class {values[wrong][0]:g}, but the classes are"
            f" {lowest} to {highest}."
        )
    return values.astype(np.int64)


def _array(value: Any, what: str) -> Array:
    value = value.detach().cpu().double().numpy() if isinstance(value, torch.Tensor) else value
    try:
        return np.array(value, np.float64, order="C")
    except (ValueError, TypeError):
        raise ConfigError(
            f"The predicted {what} are not an array of numbers. Give classes by number, as the"
            " batch does. A box's number is dm.class_names.index(name) + 1."
        ) from None
