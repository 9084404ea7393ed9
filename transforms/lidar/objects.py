"""Steps that act on single objects."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import numpy as np
from numpy.random import Generator

from densefeed.errors import ConfigError
from densefeed.samples import Array
from densefeed.settings import Count, Natural, NonNegative
from densefeed.transforms.lidar import boxes as kernels
from densefeed.transforms.lidar.scene import BOX_TRAITS, ObjectDatabase, Scene
from densefeed.transforms.step import SHOWN_IF_CHANGED, Params, Step

Difficulties: TypeAlias = tuple[Literal[-1, 0, 1, 2], ...]


@dataclass
class DropBoxes(Step[Scene]):
    """Removes boxes from the batch. They remain as obstacles to pasting and moving.

    Attributes:
        min_points: Boxes with fewer points are removed.
        difficulty: Boxes at these difficulty levels are removed.
    """

    min_points: Natural = 0
    difficulty: Difficulties = ()

    def apply(self, target: Scene, params: Params) -> None:
        dropped = np.isin(target.traits["difficulty"], self.difficulty)
        if self.min_points:
            dropped |= kernels.count_points(target.cloud()[0], target.boxes) < self.min_points
        target.traits["classes"][dropped] = 0


@dataclass
class PasteObjects(Step[Scene]):
    """Pastes objects from the training split's scans, each at its original position.

    An object that would overlap another is left out. If the sample has a road plane, the objects
    are placed on it.

    Attributes:
        up_to: How many objects of a class the scene should have: one number, or one per class.
        min_points: The fewest points that a pasted object may have: one number, or one per class.
        skip_difficulty: Objects at these levels are never pasted.
        rate: The share of the missing objects that the step tries to paste.
        clear: Whether the scene's own points in a pasted box are removed.
        importance: The weight of the anchors that a pasted box matches.
        count_present: Whether the scene's own objects count towards `up_to`.
    """

    up_to: Natural | Mapping[str, Natural] = 15
    min_points: Natural | Mapping[str, Natural] = 5
    skip_difficulty: Difficulties = (-1,)
    rate: NonNegative = 1.0
    clear: bool = True
    importance: NonNegative = 1.0
    count_present: bool = field(default=True, kw_only=True, metadata=SHOWN_IF_CHANGED)

    def draw(self, target: Scene, rng: Generator) -> Params:
        database = _database_of(target)
        chosen = [np.empty(0, np.int64)]
        present = target.traits["classes"].tolist() if self.count_present else []
        for number, name in enumerate(target.class_names, start=1):
            missing = round(self.rate * (_for_class(self.up_to, name) - present.count(number)))
            if missing > 0:
                min_points = _for_class(self.min_points, name)
                pool = database.pool(number, min_points, self.skip_difficulty)
                chosen.append(kernels.choose(pool, missing, kernels.draw_seed(rng)))
        objects = np.concatenate(chosen)
        boxes = database.boxes.take(objects, 0)
        admitted = kernels.admit(target.boxes, boxes, database.classes[objects])
        return {"objects": objects[admitted].tolist()}

    def apply(self, target: Scene, params: Params) -> None:
        if not params["objects"]:
            return
        database, objects = _database_of(target), np.array(params["objects"], np.int64)
        boxes, spans = database.boxes.take(objects, 0), database.spans.take(objects, 0)
        lifts = _lift(boxes, target.sample.ground)
        boxes = np.concatenate([target.boxes, boxes])
        points, columns = target.points, kernels.columns_of(database.points)
        if points.shape[1] != len(columns):
            raise ConfigError(
                f"The points have {points.shape[1]} features, and the objects to paste have"
                f" {len(columns)}. Put PasteObjects before the step that changes them."
            )
        joined, target.order, owners = kernels.paste(
            points, target.order, database.points, spans, lifts, boxes, self.clear, columns
        )
        target.adopt(joined)
        known, new = len(target.traits), database.traits.take(objects)
        new["importance"] = self.importance
        traits = np.empty(known + len(new), BOX_TRAITS)  # `np.concatenate` is slow on this dtype.
        traits[:known], traits[known:] = target.traits, new
        target.adopt_boxes(boxes)
        target.traits, target.owners = traits, owners
        if target.point_labels is not None:
            labels = np.repeat(new["classes"].astype(np.uint8), spans[:, 1] - spans[:, 0])
            target.point_labels = np.concatenate([target.point_labels, labels])


@dataclass
class RandomObjectMotion(Step[Scene]):
    """Rotates and shifts each object with its points, to a position where it overlaps no other.

    Attributes:
        std: The standard deviation of the normal shift along x, y and z, in metres.
        degrees: The rotation is uniform up to this angle, in either direction.
        tries: An object that finds no free position in this many draws stays where it is.
        clear: Whether background points at the new position are removed. SECOND leaves them.
    """

    std: tuple[NonNegative, NonNegative, NonNegative] = (1.0, 1.0, 0.5)
    degrees: NonNegative = 45.0
    tries: Count = 100
    clear: bool = False

    def draw(self, target: Scene, rng: Generator) -> Params:
        motions = kernels.choose_motions(
            target.boxes,
            target.traits["classes"].copy(),
            np.array(self.std),
            math.radians(self.degrees),
            self.tries,
            kernels.draw_seed(rng),
        )
        return {"motions": motions.tolist()}

    def apply(self, target: Scene, params: Params) -> None:
        motions = np.array(params["motions"], np.float64).reshape(len(target.boxes), 4)
        owners = target.owners
        points = target.points_to_change()
        target.adopt_boxes(kernels.move_objects(points, owners, target.boxes, motions))
        if (velocities := target.velocities) is not None:
            turned = (velocities[:, 0] + 1j * velocities[:, 1]) * np.exp(1j * motions[:, 3])
            velocities[:, 0], velocities[:, 1] = turned.real, turned.imag
        if self.clear:
            covered = (owners < 0) & (target.owners >= 0)
            target.order = target.order[~covered[target.order]]


def _for_class(setting: int | Mapping[str, int], name: str) -> int:
    return setting if isinstance(setting, int) else setting.get(name, 0)


def _database_of(scene: Scene) -> ObjectDatabase:
    if scene.database is None:
        raise ConfigError("PasteObjects needs a scene with a database. Use it in a dataset's aug.")
    return scene.database


def _lift(boxes: Array, ground: Array | None) -> Array:
    """Move each box up or down, in place, until it stands on the ground. Returns by how much."""
    if ground is None:
        return np.zeros(len(boxes))
    road = -(boxes[:, :2] @ ground[:2] + ground[3]) / ground[2]
    lifts = np.asarray(road - (boxes[:, 2] - boxes[:, 5] / 2))
    boxes[:, 2] += lifts
    return lifts
