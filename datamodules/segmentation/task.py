"""The task object for semantic segmentation."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from densefeed.datamodules.labels.weights import count_classes
from densefeed.datamodules.task import Task

if TYPE_CHECKING:
    from densefeed.checks import Examination
    from densefeed.datamodules.scoring.base import Scorer
    from densefeed.loading.files import Files
    from densefeed.models import BaselineModel
    from densefeed.pictures import Example, Shot, Strip
    from densefeed.samples import Array, Batch


class SegmentationTask(Task):
    dense_output = "logits"
    has_class_list = True

    def scorers(self, pipeline: Any) -> list[Scorer]:
        from densefeed.datamodules.scoring.segmentation import MaskScorer

        return [MaskScorer(pipeline.reader, pipeline.classes, pipeline.first_class)]

    def examine(self, sample: Any, files: Files, pipeline: Any) -> Examination:
        from densefeed.checks.segmentation import examine

        return examine(sample)

    def count_classes(self, sample: Any) -> Array:
        return count_classes(sample)

    def draw_sample(self, dm: Any, shot: Shot) -> Strip:
        from densefeed.pictures.segmentation import draw

        return draw(dm, shot)

    def draw_prediction(self, dm: Any, sample: Any, batch: Batch, prediction: Any) -> Example:
        from densefeed.pictures.segmentation import draw_prediction

        return draw_prediction(dm, sample, batch, prediction)

    def baseline_model(self, dm: Any) -> type[BaselineModel]:
        from densefeed.models.segmentation import SegmentationProbe

        return SegmentationProbe
