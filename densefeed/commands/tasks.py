"""What the commands need to know about each task."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from densefeed.checks import flow as flow_checks
from densefeed.checks import lidar as lidar_checks
from densefeed.checks import segmentation as segmentation_checks
from densefeed.checks.examination import Examination
from densefeed.datamodules.labels.weights import count_classes
from densefeed.errors import ConfigError
from densefeed.models.flow import FlowProbe
from densefeed.models.pillars import PillarProbe
from densefeed.models.points import PointProbe
from densefeed.models.probe import Probe
from densefeed.models.segmentation import SegmentationProbe
from densefeed.pictures import flow as flow_pictures
from densefeed.pictures import lidar as lidar_pictures
from densefeed.pictures import maps as map_pictures
from densefeed.pictures import segmentation as segmentation_pictures
from densefeed.pictures.sheet import Shot, Strip
from densefeed.samples import Array


@dataclass(frozen=True)
class Task:
    """Each function takes the DataModule, or a sample as `Source.read` gives it.

    Attributes:
        draw: One sample's row of the preview.
        examine: The faults in a sample that reads without error.
        reference_model: The class of the model that `model=auto` stands for.
        count_classes: How often each of `dm.class_names` occurs in a sample, from index 0.
    """

    draw: Callable[[Any, Shot], Strip]
    examine: Callable[[Any], Examination]
    reference_model: Callable[[Any], type[Probe]]
    count_classes: Callable[[Any], Array] | None = None


def _lidar_model(dm: Any) -> type[Probe]:
    return PointProbe if dm.point_class_names else PillarProbe


def _no_model(dm: Any) -> type[Probe]:
    raise ConfigError(f"{dm.task} data has no reference model. Give one with model=custom.")


def task_of(dm: Any) -> Task:
    """A user's own task gets a plain preview and the checks that need to know nothing of it."""
    return _TASKS.get(dm.task) or Task(
        map_pictures.draw, lambda s: Examination(s.frames), _no_model
    )


_TASKS = {
    "flow": Task(flow_pictures.draw, flow_checks.examine, lambda _: FlowProbe),
    "segmentation": Task(
        segmentation_pictures.draw,
        segmentation_checks.examine,
        lambda _: SegmentationProbe,
        count_classes,
    ),
    "lidar": Task(
        lidar_pictures.draw, lidar_checks.examine, _lidar_model, lidar_checks.count_classes
    ),
}
