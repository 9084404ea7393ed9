"""The task object, which supplies a task's scorers, pictures, checks and baseline model.

All four import the DataModules, so a task object imports them only inside its methods. That also
keeps them out of a program that only loads data.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, Literal, cast

from densefeed.datamodules.labels.weights import count_classes
from densefeed.errors import ConfigError

if TYPE_CHECKING:
    from PIL.Image import Image

    from densefeed.checks import Examination
    from densefeed.datamodules.scoring.base import Scorer
    from densefeed.loading.files import Files
    from densefeed.models import BaselineModel
    from densefeed.pictures import Example, Shot, Strip
    from densefeed.samples import Array, Batch


class Task:
    """A DataModule's `task_object`. The defaults suit a task with a label for each pixel.

    In these methods, `sample` is what the pipeline's `read` returns.
    """

    dense_output: ClassVar[Literal["logits", "flow"] | None] = None
    """What the model's `forward` returns, if the `inference` settings can average it."""
    has_class_list: ClassVar[bool] = False
    """Whether a reader may take its `classes` from a file that belongs to no sample."""

    def scorers(self, pipeline: Any) -> list[Scorer]:
        """One scorer for each kind of prediction that this dataset's labels can score."""
        return []

    def examine(self, sample: Any, files: Files, pipeline: Any) -> Examination:
        """Look for faults in a sample that was read without error, for `command=check`."""
        from densefeed.checks import Examination

        return Examination(sample.frames)

    def count_classes(self, sample: Any) -> Array | None:
        """How often each of `dm.class_names` occurs in a sample. None if there are no classes."""
        return None

    def draw_sample(self, dm: Any, shot: Shot) -> Strip:
        """One sample's row of the preview."""
        from densefeed.pictures import maps

        return maps.draw(dm, shot)

    def draw_prediction(self, dm: Any, sample: Any, batch: Batch, prediction: Any) -> Example:
        """A sample's input, label and prediction. `batch` holds only this sample."""
        from densefeed.pictures import maps

        return maps.draw_prediction(dm, sample, batch, prediction)

    def preview(self, dm: Any, title: str, **choice: Any) -> Image:
        """The whole preview. `choice` holds the arguments of `dm.preview`."""
        from densefeed.pictures.preview import Preview, picture

        preview = Preview(**choice)
        dm.prepare_data()
        dm.setup()
        return picture(dm, title, preview.shots(dm))

    def baseline_model(self, dm: Any) -> type[BaselineModel]:
        """The class of the model that `model=auto` builds."""
        raise ConfigError(f"{dm.task} data has no baseline model. Give a model with model=custom.")


class _BuiltInTask(Task):
    """Uses the task's own module in each of `scoring`, `checks` and `pictures`."""

    module_name: ClassVar[str]

    def _module(self, package: str) -> Any:
        return import_module(f"densefeed.{package}.{self.module_name}")

    def scorers(self, pipeline: Any) -> list[Scorer]:
        return list(self._module("datamodules.scoring").scorers(pipeline))

    def examine(self, sample: Any, files: Files, pipeline: Any) -> Examination:
        return cast("Examination", self._module("checks").examine(sample))

    def draw_sample(self, dm: Any, shot: Shot) -> Strip:
        return cast("Strip", self._module("pictures").draw(dm, shot))

    def draw_prediction(self, dm: Any, sample: Any, batch: Batch, prediction: Any) -> Example:
        draw = self._module("pictures").draw_prediction
        return cast("Example", draw(dm, sample, batch, prediction))


class FlowTask(_BuiltInTask):
    module_name = "flow"
    dense_output = "flow"

    def examine(self, sample: Any, files: Files, pipeline: Any) -> Examination:
        from densefeed.checks.flow import examine, wrong_encoding

        encoding = getattr(pipeline.reader, "png_encoding", None)
        return examine(sample, wrong_encoding(sample, files, encoding), files.record.files)

    def baseline_model(self, dm: Any) -> type[BaselineModel]:
        from densefeed.models.flow import FlowProbe

        return FlowProbe


class SegmentationTask(_BuiltInTask):
    module_name = "segmentation"
    dense_output = "logits"
    has_class_list = True

    def count_classes(self, sample: Any) -> Array:
        return count_classes(sample)

    def baseline_model(self, dm: Any) -> type[BaselineModel]:
        from densefeed.models.segmentation import SegmentationProbe

        return SegmentationProbe


class LidarTask(_BuiltInTask):
    module_name = "lidar"

    def count_classes(self, sample: Any) -> Array:
        from densefeed.checks.lidar import count_classes

        return count_classes(sample)

    def baseline_model(self, dm: Any) -> type[BaselineModel]:
        from densefeed.models.pillars import PillarProbe
        from densefeed.models.points import PointProbe

        return PointProbe if dm.point_class_names else PillarProbe
