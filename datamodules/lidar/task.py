"""The task object for LiDAR detection and point segmentation."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from densefeed.datamodules.task import Task

if TYPE_CHECKING:
    from densefeed.checks import Examination
    from densefeed.datamodules.scoring.base import Scorer
    from densefeed.loading.files import Files
    from densefeed.models import BaselineModel
    from densefeed.pictures import Example, Shot, Strip
    from densefeed.samples import Array, Batch


class LidarTask(Task):
    def scorers(self, pipeline: Any) -> list[Scorer]:
        from densefeed.datamodules.scoring.lidar import lidar_scorers

        return lidar_scorers(pipeline)

    def examine(self, sample: Any, files: Files, pipeline: Any) -> Examination:
        from densefeed.checks.lidar import examine

        return examine(sample)

    def count_classes(self, sample: Any) -> Array:
        from densefeed.checks.lidar import count_classes

        return count_classes(sample)

    def draw_sample(self, dm: Any, shot: Shot) -> Strip:
        from densefeed.pictures.lidar import draw

        return draw(dm, shot)

    def draw_prediction(self, dm: Any, sample: Any, batch: Batch, prediction: Any) -> Example:
        from densefeed.pictures.lidar import draw_prediction

        return draw_prediction(dm, sample, batch, prediction)

    def baseline_model(self, dm: Any) -> type[BaselineModel]:
        from densefeed.models.pillars import PillarProbe
        from densefeed.models.points import PointProbe

        return PointProbe if dm.point_class_names else PillarProbe
