"""A model's predictions beside the inputs and the truth."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps

from densefeed.datamodules.lidar.openpcdet import as_prediction
from densefeed.pictures import lidar
from densefeed.pictures.flow import flow_to_color
from densefeed.samples import IGNORE, Array, Batch, ignore_for
from densefeed.transforms.lidar.boxes import second_convention

_SIDE, _GAP, _LEAST_SCORE, _LEAST_SHARE = 224, 4, 0.3, 0.005
_WHITE, _GREY = (255, 255, 255), (150, 152, 158)


@dataclass(frozen=True)
class Example:
    """One sample. Its `panels` are the input, the truth and the prediction: uint8 RGB [H,W,3]."""

    panels: Sequence[Array]
    legend: Mapping[str, Sequence[int]] = field(default_factory=dict)
    note: str = ""


def compose_examples(examples: Sequence[Example]) -> Image.Image:
    """A column for each example, in three rows of equal height."""
    tallest = max(each.panels[0].shape[0] / each.panels[0].shape[1] for each in examples)
    size = (_SIDE, max(1, round(_SIDE * min(tallest, 1))))
    sheet = Image.new("RGB", (len(examples) * (_SIDE + _GAP) - _GAP, 3 * size[1]), _WHITE)
    for column, example in enumerate(examples):
        for row, panel in enumerate(example.panels):
            tile = ImageOps.pad(Image.fromarray(panel), size, Image.Resampling.BOX, _WHITE)
            sheet.paste(tile, (column * (_SIDE + _GAP), row * size[1]))
    return sheet


def _array(value: Any) -> Array:
    return np.asarray(torch.as_tensor(value).detach().cpu().double())


def _flow(dm: Any, sample: Any, batch: Batch, prediction: Any) -> Example:
    shown = ~batch["padding"][0, 0].numpy()
    picture = np.ix_(shown.any(1), shown.any(0))
    flow, valid = batch["flow"][0].permute(1, 2, 0).numpy(), batch["valid"][0].numpy()
    longest = float(np.hypot(flow[..., 0], flow[..., 1]).max()) or 1
    panels = (
        batch["images"][0, 0].permute(1, 2, 0).numpy(),
        flow_to_color(flow, valid, longest),
        flow_to_color(_array(prediction).transpose(1, 2, 0), np.ones_like(valid), longest),
    )
    note = "Hue is the direction, and saturation the length on the truth's scale. Black is unknown."
    return Example([panel[picture] for panel in panels], note=note)


def _segmentation(dm: Any, sample: Any, batch: Batch, prediction: Any) -> Example:
    ((predicted, truth),) = dm.at_source_size(batch, [torch.as_tensor(prediction).cpu()])
    colors = np.full((ignore_for(dm.num_classes) + 1, 3), _WHITE, np.uint8)
    colors[: dm.num_classes] = dm.palette
    shares = np.bincount(truth.numpy().ravel(), minlength=len(colors)) / truth.numel()
    common = np.flatnonzero(shares[: dm.num_classes] >= _LEAST_SHARE)
    return Example(
        (sample.frames[0], colors[truth.numpy()], colors[predicted.numpy()]),
        {dm.class_names[number]: colors[number].tolist() for number in common},
        "What has no label is white.",
    )


def _lidar(dm: Any, sample: Any, batch: Batch, prediction: Any) -> Example:
    points = batch["points"][:, 1:].numpy()
    views = [lidar.TopView(*lidar.extent(dm, points)) for _ in range(3)]
    for view in views:
        view.points(points, _GREY, size=3)
    palette = {name: lidar.class_color(number) for number, name in enumerate(dm.class_names)}
    note = "Seen from above."
    if isinstance(prediction, Mapping):
        prediction = as_prediction(prediction)
        sure = _array(prediction["scores"]) >= _LEAST_SCORE
        found = _array(prediction["boxes"]).reshape(-1, 7)[sure]
        found = second_convention(found) if dm.batch_format == "second" else found
        predicted = found, _array(prediction["classes"])[sure].astype(int)
        truth = lidar.true_boxes(batch, dm.batch_format)
        for view, (boxes, classes) in zip(views[1:], (truth, predicted), strict=True):
            view.boxes(boxes, [lidar.class_color(number - 1) for number in classes], thickness=5)
        note += f" Predicted boxes have scores of {_LEAST_SCORE} or more."
    else:
        colors = np.full((IGNORE + 1, 3), _GREY, np.uint8)
        named = [palette.get(name, _GREY) for name in dm.point_class_names]
        colors[: len(named)] = named
        for view, labels in zip(views[1:], (batch["point_labels"], prediction), strict=True):
            view.points(points, colors[_array(labels).astype(int)], size=4)
    return Example([view.pixels for view in views], palette, note)


DRAW: dict[str, Callable[[Any, Any, Batch, Any], Example]] = {
    "flow": _flow,
    "segmentation": _segmentation,
    "lidar": _lidar,
}
"""By task. Each takes the DataModule, a sample, a batch of it alone, and its prediction."""
