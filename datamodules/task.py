"""The task object, which supplies a task's scorers, pictures, checks and baseline model.

All four import the DataModules, so a task object imports them only inside its methods. That also
keeps them out of a program that only loads data.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar, Literal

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
    """A DataModule's `task_object`. The defaults suit a task with one value for each pixel.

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
