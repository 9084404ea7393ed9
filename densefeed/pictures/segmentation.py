"""The preview and the example prediction of a segmentation sample, and the classes' colours."""

import functools
import itertools
from typing import Any

import cv2
import numpy as np
import torch

from densefeed.catalog.splits import Split
from densefeed.datamodules.labels.classes import Classes, Color, voc_colors
from densefeed.datamodules.segmentation.strong import strong_padding
from densefeed.pictures.examples import WHITE, Example
from densefeed.pictures.sheet import Shot, Strip, mark_padding
from densefeed.samples import Array, Batch, ignore_for

_BOX = (255, 235, 60)
_LEVELS = range(30, 241, 30)  # of red, green and blue in the colours that classes can get
_MOST_NAMED, _MOST_NAMED_IN_PREDICTION = 60, 20
_IGNORED = np.array([(255, 255, 255), (255, 0, 255), (0, 255, 255), (128, 128, 128)], np.uint8)


def draw(dm: Any, shot: Shot) -> Strip:
    sample, batch = shot.sample, shot.batch
    ignore = ignore_for(dm.num_classes)
    colors = _label_colors(dm, dm.splits[0])
    image, padding = batch["image"][0].permute(1, 2, 0).numpy(), batch["padding"][0].numpy()
    source = {f"source, {sample.size[0]}x{sample.size[1]}": sample.frames[0]}
    output = {f"image, {image.shape[0]}x{image.shape[1]}": mark_padding(image, padding)}
    partners = {f"source of partner {p.id}": p.stored.frames[0] for p in shot.plans[0].partners}
    if sample.label is None:
        return Strip(source | partners | output | _strong_panels(batch))
    label = batch["label"][0].numpy()
    enlarged = cv2.resize(label, image.shape[1::-1], interpolation=cv2.INTER_NEAREST)
    source["source with its mask"] = _overlay(sample.frames[0], colors[sample.label])
    output["image with its label"] = _overlay(image, colors[enlarged])
    output[f"label, {label.shape[0]}x{label.shape[1]}"] = colors[enlarged]
    legend, counts = {}, np.bincount(label.ravel(), minlength=ignore + 1)
    present = np.union1d(sample.label, label)
    for value in np.sort(present[np.argsort(-counts[present], kind="stable")[:_MOST_NAMED]]):
        name = "ignored" if value == ignore else dm.class_names[value]
        share = counts[value] / label.size
        amount = f"{share:.0%}" if share >= 0.01 else "<1%"
        if not share:
            amount = "(source only)"
        legend[f"{name} {amount}"] = tuple(colors[value].tolist())
    return Strip(source | partners | output | _strong_panels(batch), legend)


def _strong_panels(batch: Batch) -> dict[str, Array]:
    if "image_strong" not in batch:
        return {}
    panels, boxes = {}, batch["strong_box"][0].numpy()
    views = batch["image_strong"][0].permute(0, 2, 3, 1).numpy()
    for number, padding in enumerate(strong_padding(batch)[0].numpy()):
        panel = np.ascontiguousarray(mark_padding(views[number], padding))
        if boxes[number].any():
            box = cv2.boundingRect(boxes[number].view(np.uint8))
            cv2.rectangle(panel, box, _BOX, max(1, max(padding.shape) // 160))
        panels[f"strong view {number + 1}"] = panel
    if boxes.any():
        image = batch["partner_image"][0].permute(1, 2, 0).numpy()
        panels["partner's weak view"] = mark_padding(image, batch["partner_padding"][0].numpy())
    return panels


def _label_colors(dm: Any, split: Split) -> Array:
    """uint8 RGB for each label. Ignored pixels are white, unless a class has a similar colour."""
    palette = class_colors(dm.catalog.sources(split)[0].pipeline.classes)
    distances = np.abs(_IGNORED[:, None].astype(int) - palette).max(2).min(1)
    ignored = _IGNORED[0 if distances[0] > 20 else distances.argmax()]
    colors = np.full((ignore_for(dm.num_classes) + 1, 3), ignored, np.uint8)
    colors[: dm.num_classes] = palette
    return colors


def _overlay(image: Array, colors: Array) -> Array:
    return cv2.addWeighted(np.ascontiguousarray(image), 0.5, colors, 0.5, 0)


def draw_prediction(dm: Any, sample: Any, batch: Batch, prediction: Any) -> Example:
    ((predicted, truth),) = dm.at_source_size(batch, [torch.as_tensor(prediction).cpu()])
    colors, masks = _label_colors(dm, "val"), np.stack([truth.numpy(), predicted.numpy()])
    counts = np.bincount(masks.ravel())
    largest = np.argsort(-counts, kind="stable")[:_MOST_NAMED_IN_PREDICTION]
    legend = {
        dm.class_names[label] if label < dm.num_classes else "unlabelled": colors[label].tolist()
        for label in np.sort(largest[counts[largest] > 0])
    }
    return Example((sample.frames[0], *colors[masks]), legend)


def class_colors(classes: Classes) -> Array:
    """uint8 RGB [classes,3]. The colours of a published dataset and the user's own ones are kept.

    Other classes have PASCAL VOC's colours in saved masks, but several of those look alike.
    """
    palette = classes.palette
    if not (classes.from_settings or list(classes.colors) == voc_colors(len(palette))):
        return palette
    given = set(classes.by_color.values())
    free = [number for number in range(1, len(palette)) if number not in given]  # 0 stays black
    kept = np.delete(palette, free, axis=0).tolist()
    palette[free] = _distinct_colors(len(free), (WHITE, *map(tuple, kept)))
    return palette


@functools.cache
def _distinct_colors(count: int, taken: tuple[Color, ...]) -> Array:
    """uint8 [count,3]. Each is the farthest in CIELAB from all before it (Glasbey et al., 2007)."""
    candidates = np.array(list(itertools.product(_LEVELS, repeat=3)), np.uint8)
    points = _lab(candidates)
    nearest = np.linalg.norm(points[:, None] - _lab(np.array(taken)), axis=2).min(1)
    chosen = []
    for _ in range(min(count, len(candidates))):
        chosen.append(farthest := nearest.argmax())
        nearest = np.minimum(nearest, np.linalg.norm(points - points[farthest], axis=1))
    return np.resize(candidates[chosen], (count, 3))  # a very long list of classes repeats them


def _lab(colors: Array) -> Array:
    lab = cv2.cvtColor(colors[None].astype(np.float32) / 255, cv2.COLOR_RGB2Lab)[0]
    # Plain CIELAB overstates the differences between vivid colours, so lightness counts double.
    return np.asarray(lab * (2, 1, 1))
