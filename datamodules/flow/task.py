"""The task object for optical flow."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from densefeed.datamodules.task import Task

if TYPE_CHECKING:
    from densefeed.checks import Examination
    from densefeed.datamodules.scoring.base import Scorer
    from densefeed.loading.files import Files
    from densefeed.models import BaselineModel
    from densefeed.pictures import Example, Shot, Strip
    from densefeed.samples import Batch


class FlowTask(Task):
    dense_output = "flow"

    def scorers(self, pipeline: Any) -> list[Scorer]:
        from densefeed.datamodules.scoring.flow import FlowScorer

        return [FlowScorer(pipeline)]

    def examine(self, sample: Any, files: Files, pipeline: Any) -> Examination:
        from densefeed.checks.flow import examine, wrong_encoding

        encoding = getattr(pipeline.reader, "png_encoding", None)
        return examine(sample, wrong_encoding(sample, files, encoding))

    def draw_sample(self, dm: Any, shot: Shot) -> Strip:
        from densefeed.pictures.flow import draw

        return draw(dm, shot)

    def draw_prediction(self, dm: Any, sample: Any, batch: Batch, prediction: Any) -> Example:
        from densefeed.pictures.flow import draw_prediction

        return draw_prediction(dm, sample, batch, prediction)

    def baseline_model(self, dm: Any) -> type[BaselineModel]:
        from densefeed.models.flow import FlowProbe

        return FlowProbe
