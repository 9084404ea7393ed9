"""Turns a scan into part of a batch: it runs the steps, and makes points, voxels and targets."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol, cast, runtime_checkable

import numpy as np
from numpy.random import Generator

from densefeed.datamodules.labels.classes import require_classes
from densefeed.datamodules.lidar import batch_formats, collation, openpcdet, predictions, sensing
from densefeed.datamodules.lidar.collation import CloudRow
from densefeed.datamodules.lidar.database import StoredObjects
from densefeed.datamodules.lidar.reader import LidarReader
from densefeed.errors import ConfigError
from densefeed.loading.files import Files
from densefeed.loading.order import Key, Rollout
from densefeed.loading.pipeline import FinishContext, Pipeline, Source
from densefeed.loading.rows import Row, Rows
from densefeed.samples import IGNORE, Array, Batch, Draws, LidarSample, read_only
from densefeed.transforms.lidar import PasteObjects, RangeImage, Scene, Voxelizer, point_sets
from densefeed.transforms.lidar.anchors import AnchorMap
from densefeed.transforms.lidar.curtain import LightCurtain
from densefeed.transforms.lidar.scene import Bounds, check_boxes, inside
from densefeed.transforms.lidar.targets import Objects, TargetMap
from densefeed.transforms.lidar.voxels import LabelRule, voxel_labels
from densefeed.transforms.step import Chain


class Detections(NamedTuple):
    """One scan's predicted boxes, float64 [K,7] in the scan's frame.

    `step` is the curtain step. `velocities` are float64 [K,2] in m/s, if the model gave any.
    """

    names: list[str]
    boxes: Array
    scores: Array
    step: int | None = None
    velocities: Array | None = None


@runtime_checkable
class JoinsDetections(Protocol):
    """A reader whose benchmark takes the boxes of all samples in one file."""

    def save_part(self, files: Files, found: Detections, folder: Path) -> Path: ...

    def join_parts(self, ids: Sequence[str], folder: Path) -> Path | None: ...


@dataclass(kw_only=True, eq=False)
class LidarPipeline(Pipeline[LidarSample, Scene]):
    """`draw`, `render` and `collate` read no files, so they work on any `LidarSample`.

    Attributes:
        point_classes: The number of classes of the point labels, or 0 without such labels.
        keep_points: The fixed numbers of points per sample, for training and for evaluation.
        keep_voxels: The same, for points or voxel means that get their own regression targets.
        with_velocities: Whether boxes that have no velocities get unknown ones, so that all the
            batches of a mixture have the same keys.
    """

    reader: LidarReader
    chain: Chain[Scene]
    class_names: tuple[str, ...]
    features: int
    cache_folder: Path
    curtain: LightCurtain | None = None
    point_range: Bounds | None = None
    voxelizer: Voxelizer | None = None
    target_map: TargetMap | None = None
    voxel_labels: LabelRule | None = None
    range_image: RangeImage | None = None
    point_classes: int = 0
    keep_points: tuple[int, int] | None = None
    keep_voxels: tuple[int, int] | None = None
    batch_format: batch_formats.BatchFormat = "densefeed"
    with_velocities: bool = False

    def __post_init__(self) -> None:
        self.roles = self.reader.roles()
        self.bounds = self.point_range or (self.voxelizer.range if self.voxelizer else None)
        self._objects: StoredObjects | None = None

    def rollout(self, training: bool) -> Rollout | None:
        return sensing.rollout_of(self.curtain, training) if self.curtain else None

    def prepare(self, training: Source, threads: int) -> None:
        pastes = any(isinstance(s, PasteObjects) and s.p for s in self.chain.steps.values())
        if pastes and not (self._objects and self._objects.index is training.index):
            beams = self.curtain and self.curtain.init_lidar_num_beams
            settings = (self.reader, self.roles, self.class_names, beams)
            self._objects = StoredObjects(
                training, settings, self.features, self.cache_folder, threads
            )

    def read(self, files: Files) -> LidarSample:
        sample: LidarSample
        if self.curtain:
            scene = self.reader.read_depth(files, self.class_names)
            sample = sensing.first_sweep(*scene, self.curtain.init_lidar_num_beams)
        else:
            sample = self.reader.read(files, self.class_names)
        sample.id = files.record.id
        return sample

    def verify(self, sample: LidarSample, files: Files) -> None:
        if files.has("point_labels") and sample.point_labels is not None:
            require_classes(sample.point_labels, len(self.class_names), files.path("point_labels"))

    def unlabel(self, sample: LidarSample) -> LidarSample:
        void = dataclasses.replace(sample, classes=None, difficulty=None, void=True)
        if sample.boxes is not None:
            void.boxes = sample.boxes[:0]
        if sample.velocities is not None:
            void.velocities = sample.velocities[:0]
        if sample.point_labels is not None:
            void.point_labels = np.full_like(sample.point_labels, IGNORE)
        return void

    def finish(
        self, keys: Sequence[Key], samples: Sequence[Any], context: FinishContext
    ) -> Sequence[Any]:
        return sensing.sense(self.curtain, keys, samples, context) if self.curtain else samples

    def draw(self, sample: LidarSample, draws: Draws | None) -> Scene:
        return self.draw_together([sample], [draws])[0]

    def draw_together(
        self, samples: Sequence[LidarSample], draws: Sequence[Draws | None]
    ) -> list[Scene]:
        scenes = [
            Scene(
                sample,
                self.class_names,
                bounds=self.bounds,
                database=self._objects.database if self._objects else None,
                label_points=bool(self.point_classes),
            )
            for sample in samples
        ]
        self.chain.run_together(scenes, draws)
        return scenes

    def render(self, plan: Scene, row: Row) -> None:
        scene, sample = plan, plan.sample
        training = plan.draws is not None
        points, rows = scene.cloud()
        if self.bounds and (self.point_range or self.keep_points or self.keep_voxels):
            within = inside(points, self.bounds, 3)
            points, rows = points[within], rows[within]
        part = row.part = CloudRow(sample, training, scene.matrix, points)
        check_boxes(scene.boxes)  # A step may have changed them in place.
        wanted = scene.traits["classes"] > 0
        boxes, traits = scene.boxes.compress(wanted, 0), scene.traits.compress(wanted)
        if sample.boxes is not None:
            part.per_box = {
                "boxes": boxes.astype(np.float32),
                "box_classes": traits["classes"],
                "box_difficulty": traits["difficulty"],
                "box_pasted": traits["pasted"],
            }
        if sample.velocities is not None or (self.with_velocities and sample.boxes is not None):
            known = part.per_box["box_velocity_valid"] = np.isfinite(traits["velocity"]).all(1)
            velocities = np.where(known[:, None], traits["velocity"], 0)
            part.per_box["box_velocities"] = velocities.astype(np.float32)

        real = len(points)  # Any rows after this many are repeats or padding.
        if sizes := self.keep_points or self.keep_voxels:
            rng = plan.draws.generator("points") if plan.draws else None
            size = sizes[0] if training else sizes[1]
            points, rows, real = self._fix_size(points, rows, size, rng)
        part.points = read_only(points, np.float32)
        if self.point_classes or sizes:
            self._label_points(scene, rows, part, real)
        labels = part.per_point.get("point_labels")
        if self.range_image:
            pixels = self.range_image.write(part.points, real, labels, row.array)
            part.per_point["point_pixels"] = pixels
        if self.keep_voxels:
            if sample.boxes is not None:
                self._target_points(boxes, traits, part, 0 if sample.void else real)
        elif self.voxelizer:
            part.grouping = self.voxelizer.group(part.points[:real], training)
            coords = part.grouping.coords
            if self.voxel_labels:
                voxels = part.point_voxels = self.voxelizer.locate(part.points, len(coords))
                if labels is not None:
                    votes = (voxels[:real], labels[:real])
                    part.voxel_labels = voxel_labels(self.voxel_labels, *votes, len(coords))
            if self.target_map:
                objects = Objects(boxes, traits, len(self.class_names), sample.void)
                self.target_map.write(None if sample.boxes is None else objects, coords, row.array)

    def _fix_size(
        self, points: Array, rows: Array, size: int, rng: Generator | None
    ) -> tuple[Array, Array, int]:
        """Return `size` points, their rows (-1 for padding), and the number of distinct points."""
        if self.keep_voxels and self.voxelizer:
            grouping = self.voxelizer.group(points, rng is not None)
            points, firsts = point_sets.voxel_means(points, grouping)
            rows = rows[firsts]
        if self.keep_voxels:
            chosen = point_sets.thin(np.arange(len(points)), size, rng)
        else:
            chosen = point_sets.keep_far(points, size, rng)
        fixed = np.zeros((size, points.shape[1]), np.float32)
        fixed_rows = np.full(size, -1, np.int32)
        fixed[: len(chosen)], fixed_rows[: len(chosen)] = points[chosen], rows[chosen]
        return fixed, fixed_rows, min(len(points), size)

    def _label_points(self, scene: Scene, rows: Array, part: CloudRow, real: int) -> None:
        own = len(scene.sample.points[: scene.sample.own_points])
        part.per_point["point_index"] = np.where(rows < own, rows, -1)
        if scene.point_labels is not None:
            labels = np.append(scene.point_labels, np.uint8(IGNORE))[rows]
            if not part.training:  # A repeated point must not be scored twice.
                labels[real:] = IGNORE
            part.per_point["point_labels"] = labels

    def _target_points(self, boxes: Array, traits: Array, part: CloudRow, real: int) -> None:
        owners, targets = point_sets.point_targets(part.points, boxes)
        classes = np.append(traits["classes"], 0)[owners].astype(np.int32)
        importance = np.append(traits["importance"], np.float32(1))[owners]
        classes[real:], targets[real:], importance[real:] = -1, 0, 0
        part.per_point["point_classes"] = classes
        part.per_point["point_targets"] = targets
        part.per_point["point_importance"] = importance

    def collate(self, rows: Rows) -> dict[str, Any]:
        parts, memory = rows.parts(), rows.memory
        batch = collation.join_clouds(parts, self.voxelizer, memory)
        batch |= collation.join_boxes(parts) | rows.stack()
        if self.batch_format == "second":
            anchors = self.target_map.anchors if isinstance(self.target_map, AnchorMap) else None
            fixed = bool(self.keep_points or self.keep_voxels)
            return batch_formats.as_second(batch, parts, self.class_names, anchors, fixed, memory)
        return openpcdet.as_openpcdet(batch, parts) if self.batch_format == "openpcdet" else batch

    def to_source(self, prediction: Any, batch: Batch, row: int, files: Files) -> Any:
        """`Detections`, or uint8 [N]: a class for each point of the scan."""
        if isinstance(prediction, Mapping):
            prediction = openpcdet.as_prediction(prediction)
            second = self.batch_format == "second"
            found = predictions.source_boxes(prediction, batch, row, self.class_names, second)
            step = int(batch["step"][row]) if self.curtain else None
            return Detections(*found, step, predictions.source_velocities(prediction, batch, row))
        if self.curtain:
            raise ConfigError(
                "Classes for points cannot be saved with light curtains, whose points are in no"
                " file. Predict boxes, or set curtain=none."
            )
        classes = self.point_classes or len(self.class_names) + 1
        sample = self.read(files)
        points = sample.points[: sample.own_points]
        return predictions.source_point_labels(prediction, batch, row, points, classes)

    def save(self, result: Any, files: Files, folder: Path, submission: bool) -> Path:
        """Predictions are always saved in the benchmark's layout, so `submission` has no effect."""
        if not isinstance(result, Detections):
            return self.reader.save_point_labels(files.record, result, folder)
        folder = folder if result.step is None else folder / f"step{result.step}"
        if isinstance(self.reader, JoinsDetections):
            return self.reader.save_part(files, result, folder)
        return self.reader.save_boxes(files, *result[:3], folder)

    def joins(self, result: Any) -> bool:
        return isinstance(result, Detections) and isinstance(self.reader, JoinsDetections)

    def join(self, ids: Sequence[str], folder: Path) -> Path | None:
        return cast(JoinsDetections, self.reader).join_parts(ids, folder)
