"""Scores boxes and labelled points in the frame of their scans."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from densefeed.datamodules.lidar.datasets.nuscenes import NuScenesReader
from densefeed.datamodules.lidar.datasets.semantic_kitti import SemanticKittiReader
from densefeed.datamodules.lidar.pipeline import Detections, LidarPipeline
from densefeed.datamodules.lidar.reader import class_numbers
from densefeed.datamodules.scoring.base import Scorer
from densefeed.datamodules.scoring.numbering import Numbering, counted_from_1
from densefeed.formats import nuscenes
from densefeed.formats.kitti_objects import decode_labels, decode_results, has_scores
from densefeed.formats.points import decode_box_lines, decode_point_ids
from densefeed.loading.files import Files
from densefeed.metrics import BoxScores, KittiScores, SegmentationScores
from densefeed.metrics.base import Scores
from densefeed.metrics.kitti import CLASSES
from densefeed.metrics.nuscenes import NuScenesScores
from densefeed.samples import IGNORE, Array, Record
from densefeed.storage.store import Store
from densefeed.transforms.lidar import Scene


@dataclass
class BoxScorer(Scorer):
    pipeline: LidarPipeline

    label_role = "labels"

    def new_scores(self) -> Scores:
        return BoxScores(self.pipeline.class_names, getattr(self.pipeline.reader, "min_iou", None))

    def kind(self) -> Hashable:
        scores = self.new_scores()
        return type(scores), getattr(scores, "min_iou", None)

    def truth(self, files: Files) -> dict[str, Any]:
        sample = self.pipeline.reader.read_boxes(files, self.pipeline.class_names)
        return {"labels": np.column_stack([np.asarray(sample.boxes), np.asarray(sample.classes)])}

    def takes(self, result: Any) -> bool:
        return isinstance(result, Detections)

    def from_result(self, result: Any, files: Files, truth: dict[str, Any]) -> Any:
        names, boxes, scores = result[:3]
        return np.column_stack([boxes, class_numbers(names, self.pipeline.class_names), scores])

    def saved_names(self, record: Record) -> list[str]:
        return [f"{record.id}.txt", f"data/{record.id}.txt"]  # as KITTI's devkit takes them

    def from_file(
        self, data: bytes, path: str, numbering: Numbering, files: Files, truth: dict[str, Any]
    ) -> Any:
        return self.from_result(self.pipeline.reader.decode_saved(data, path, files), files, truth)

    def has_confidences(self, data: bytes) -> bool | None:
        if self.pipeline.reader.kitti_labels:
            return has_scores(data)
        lines = decode_box_lines(data, "")
        return all(len(fields) > 8 for _, fields in lines) if lines else None


@dataclass
class KittiScorer(BoxScorer):
    classes: list[str]

    def new_scores(self) -> Scores:
        return KittiScores(self.classes)

    def truth(self, files: Files) -> dict[str, Any]:
        return {"labels": decode_labels(files.data("labels"), files.path("labels"))}

    def from_result(self, result: Any, files: Files, truth: dict[str, Any]) -> Any:
        """Encode and decode the boxes, so that they score exactly as their saved file does."""
        text = self.pipeline.reader.encode_boxes(files, *result[:3])
        return decode_results(text, f"The prediction for {files.record.id}")

    def from_file(
        self, data: bytes, path: str, numbering: Numbering, files: Files, truth: dict[str, Any]
    ) -> Any:
        return decode_results(data, path)


@dataclass
class NuScenesScorer(BoxScorer):
    reader: NuScenesReader

    label_endings = ()
    joined_names = (nuscenes.RESULTS_FILE, "results_nusc.json")  # OpenPCDet's and mmdetection3d's

    def new_scores(self) -> Scores:
        return NuScenesScores()

    def truth(self, files: Files) -> dict[str, Any]:
        frames = self.reader.frames_of(files)
        return {"labels": frames.labels(files.record.id), "ego": frames.ego(files.record.id)}

    def from_result(self, result: Any, files: Files, truth: dict[str, Any]) -> Any:
        return self.reader.results(files, result)

    def saved_names(self, record: Record) -> list[str]:
        return [f"{record.id}.json"]

    def from_file(
        self, data: bytes, path: str, numbering: Numbering, files: Files, truth: dict[str, Any]
    ) -> Any:
        return nuscenes.decode_frame(data, path)

    def from_joined(self, store: Store, path: str) -> dict[str, Any]:
        return nuscenes.read_results(store, path)

    def has_confidences(self, data: bytes) -> None:
        return None  # the format requires a score for every box


@dataclass
class PointScorer(Scorer):
    """With `from_boxes`, a point has the class of the box that it lies in."""

    pipeline: LidarPipeline
    from_boxes: bool

    label_role = "labels"
    label_endings = (".label",)

    def new_scores(self) -> Scores:
        names = self.pipeline.class_names
        return SegmentationScores(("background", *names) if self.from_boxes else names)

    def truth(self, files: Files) -> dict[str, Any]:
        if not self.from_boxes:
            return {"label": self.pipeline.reader.read_point_labels(files)}
        scene = Scene(self.pipeline.read(files), self.pipeline.class_names, label_points=True)
        labels = scene.point_labels
        return {"label": None if labels is None else labels[: scene.sample.own_points]}

    def takes(self, result: Any) -> bool:
        return not isinstance(result, Detections)

    def saved_names(self, record: Record) -> list[str]:
        return [self.pipeline.reader.point_labels_name(record)]

    def from_file(
        self, data: bytes, path: str, numbering: Numbering, files: Files, truth: dict[str, Any]
    ) -> Array:
        if numbering == "dataset":
            return self.pipeline.reader.decode_point_labels(data, path)
        values = decode_point_ids(data, path).astype(np.int32)
        return counted_from_1(values, IGNORE) if numbering == "from_1" else values

    def numbered_classes(self) -> int:
        # Labels that come from boxes are in no file, so they have only our numbering.
        return 0 if self.from_boxes else len(self.pipeline.class_names)

    def numberings(self, data: bytes, ours: bool) -> tuple[Numbering, ...]:
        if isinstance(self.pipeline.reader, SemanticKittiReader):
            return ("dataset", "from_0", "from_1")  # the last is its devkit's learning_map
        return ("dataset",) if self.from_boxes else ("dataset", "from_0")


def scorers(pipeline: LidarPipeline) -> list[Scorer]:
    if pipeline.point_classes == len(pipeline.class_names):  # no boxes, and so no background
        return [PointScorer(pipeline, from_boxes=False)]
    ours = {name.casefold() for name in pipeline.class_names}
    official = [name for name in CLASSES if name.casefold() in ours]
    boxes = BoxScorer(pipeline)
    if isinstance(pipeline.reader, NuScenesReader):
        boxes = NuScenesScorer(pipeline, pipeline.reader)
    elif official and pipeline.reader.kitti_labels:
        boxes = KittiScorer(pipeline, official)
    return [boxes, PointScorer(pipeline, from_boxes=True)]
