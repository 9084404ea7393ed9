"""Pictures of a LiDAR sample, seen from above: x points up, and y to the left."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import cv2
import numpy as np

from densefeed.datamodules.lidar import sensing
from densefeed.datamodules.lidar.openpcdet import as_prediction
from densefeed.loading.pipeline import FinishContext
from densefeed.metrics.base import as_float64
from densefeed.pictures.examples import Example
from densefeed.pictures.sheet import Shot, Strip
from densefeed.samples import IGNORE, Array, Batch
from densefeed.transforms.lidar.boxes import ground_corners, second_convention
from densefeed.transforms.lidar.curtain.uncertainty import Uncertainty, cells_of

Color: TypeAlias = tuple[int, int, int]

_HEIGHT, _SUBPIXEL_BITS = 840, 4
_LEAST_SCORE = 0.3  # of the predicted boxes that are drawn
_BACKGROUND, _BACKGROUND_ANCHOR, _RING = (14, 16, 22), (38, 44, 66), (52, 56, 64)
_POINT, _OBSTACLE, _GREY = (205, 208, 214), (130, 130, 130), (150, 152, 158)
_PASTED, _ANCHOR, _VELOCITY = (255, 70, 220), (255, 235, 60), (255, 255, 150)
_CURTAIN, _RETURN, _UNSURE = (70, 200, 255), (255, 90, 60), (120, 84, 170)
_CLASS_COLORS = (
    "50e65a", "3ca0ff", "ff8c32", "32e6dc", "aa78ff", "ff5050", "ffb4c8", "b4325a", "4646ff",
    "f0c8ff", "c85ab4", "a05a46", "ffc83c", "788c14", "28963c", "aa8246", "b4e68c", "fffac8",
    "148c8c",
)  # fmt: skip


class TopView:
    """A picture of the ground from x, y `low` to `high`, with a ring every 10 m."""

    def __init__(self, low: Array, high: Array) -> None:
        self._high, self._zoom = high, _HEIGHT / (high[0] - low[0])
        width = round((high[1] - low[1]) * self._zoom)
        self.pixels = np.full((_HEIGHT, width, 3), _BACKGROUND, np.uint8)
        sensor = self._to_pixels(np.zeros(2)).clip(-1e6, 1e6).astype(int).tolist()
        for metres in range(10, 130, 10):
            cv2.circle(self.pixels, sensor, int(metres * self._zoom), _RING, 1, cv2.LINE_AA)

    def points(self, points: Array, colors: Array | Color, size: int = 2) -> None:
        """Dots at [N,2 or more] `points`, in one colour or in [N,3]."""
        positions = self._to_pixels(points[:, :2])
        limits = np.subtract(self.pixels.shape[1::-1], size)
        shown = ((positions >= 0) & (positions < limits)).all(1)
        columns, rows = positions[shown].astype(int).T
        colors = np.broadcast_to(colors, (len(points), 3))[shown]
        for down, across in np.ndindex(size, size):
            self.pixels[rows + down, columns + across] = colors

    def boxes(self, boxes: Array, colors: Sequence[Color], thickness: int = 2) -> None:
        """Outlines of [G,7] boxes, each with a stroke from its centre to its front."""
        for corners, color in zip(ground_corners(boxes), colors, strict=True):
            front = (corners[0] + corners[3]) / 2
            self._line(np.array([corners.mean(0), front, *corners, front]), color, thickness)

    def velocities(self, boxes: Array, velocities: Array) -> None:
        """A stroke from each box's centre to where it will be in a second, if that is known."""
        for line in np.stack([boxes[:, :2], boxes[:, :2] + velocities], 1):
            if np.isfinite(line).all():
                self._line(line, _VELOCITY, 2)

    def shade(self, unsure: Uncertainty) -> None:
        """Tint the ground by its entropy."""
        self.pixels = _tinted(self.pixels, self._under(unsure.bits, unsure.extent))

    def glow(self, heat: Array, extent: Any) -> None:
        """Light the ground by [Y,X] `heat`, from 0 to 1."""
        light = self._under(heat, extent)[..., None] * np.subtract(_ANCHOR, self.pixels)
        self.pixels = np.asarray(self.pixels + light, np.uint8)

    def _line(self, positions: Array, color: Color, thickness: int) -> None:
        fixed = (self._to_pixels(positions).clip(-1e5, 1e5) * 2**_SUBPIXEL_BITS).astype(np.int32)
        cv2.polylines(self.pixels, [fixed], False, color, thickness, cv2.LINE_AA, _SUBPIXEL_BITS)

    def _under(self, cells: Array, extent: Any) -> Array:
        x, y = self._high[:, None, None] - (np.indices(self.pixels.shape[:2]) + 0.5) / self._zoom
        return np.asarray(np.append(cells, 0)[cells_of(x, y, cells.shape, extent)])

    def _to_pixels(self, positions: Array) -> Array:
        return np.asarray((self._high - positions)[..., ::-1] * self._zoom)


def draw(dm: Any, shot: Shot) -> Strip:
    sample, batch = shot.sample, shot.batch
    first = batch["points"][:, 0] == 0
    points = batch["points"][first, 1:].numpy()
    scene = sample.depth.cloud()[::4] if dm.curtain else sample.points
    others = [partner.sample.points for partner in shot.plans[0].partners]
    ends, names = extent(dm, scene, points, *others), dm.class_names
    box_colors = [_OBSTACLE, *map(class_color, range(len(names)))]
    point_colors = np.full((IGNORE + 1, 3), _OBSTACLE, np.uint8)
    by_label = [_POINT, *box_colors[1:]] if "boxes" in dm.traits else box_colors[1:]
    point_colors[: len(by_label)] = by_label

    source, output = TopView(*ends), TopView(*ends)
    if dm.curtain:
        source.points(scene, _RING)
    labels = sample.point_labels
    source.points(sample.points, _POINT if labels is None else point_colors[labels])
    labels = batch["point_labels"][first].numpy() if "point_labels" in batch else None
    output.points(points, _POINT if labels is None else point_colors[labels])
    caption = f"batch{f' at step {shot.key.step}' if dm.curtain else ''}, {len(points):,} points"
    if "num_voxels" in batch:
        caption += f", {int(batch['num_voxels'][0]):,} voxels"
    looks = _curtain_strip(dm, shot, ends, box_colors) if dm.curtain else Strip({})
    panels = {f"source, {len(sample.points):,} points": source.pixels, **looks.panels}
    for partner in shot.plans[0].partners:
        top, labels = TopView(*ends), partner.sample.point_labels
        top.points(partner.sample.points, _POINT if labels is None else point_colors[labels])
        panels[f"source of partner {partner.id}"] = top.pixels
    panels[caption] = output.pixels
    if "voxel_labels" in batch:
        top, count = TopView(*ends), int(batch["num_voxels"][0])
        firsts = batch["voxels"].flatten(0, -3)[:count, 0].numpy()
        top.points(firsts, point_colors[batch["voxel_labels"].flatten()[:count].numpy()])
        panels["voxels, by their labels"] = top.pixels
    if "range_image" in batch:
        panels["range image, in three parts"] = _range_view(batch, point_colors)
    if sample.boxes is None:
        shown = (each.sample.point_labels for each in (shot, *shot.plans[0].partners))
        present = sorted({k for each in shown if each is not None for k in np.unique(each)})
        legend = {names[k]: box_colors[k + 1] for k in present if k != IGNORE}
        return Strip(panels, {**legend, **looks.legend}, looks.keys)

    boxes, classes = true_boxes(batch, dm.batch_format)
    pasted = batch["box_pasted"][0, : len(boxes)].numpy()
    source.boxes(sample.boxes, [box_colors[k] for k in sample.classes])
    output.boxes(boxes[pasted] + np.array([0, 0, 0, 0.7, 0.7, 0, 0]), [_PASTED] * pasted.sum())
    output.boxes(boxes, [box_colors[k] for k in classes])
    legend = {f"{name} {(classes == k).sum()}": box_colors[k] for k, name in enumerate(names, 1)}
    legend |= {f"pasted {pasted.sum()}": _PASTED, "other classes": _OBSTACLE}
    if sample.velocities is not None and dm.batch_format != "second":
        is_pcdet = dm.batch_format == "openpcdet"
        velocities = batch["gt_boxes"][0, :, 7:9] if is_pcdet else batch["box_velocities"][0]
        source.velocities(sample.boxes, sample.velocities)
        output.velocities(boxes, velocities[: len(boxes)].numpy())
        legend["motion in one second"] = _VELOCITY
    if dm.anchors is not None:
        top, positives = _anchor_view(dm, batch, ends)
        top.boxes(boxes, [box_colors[k] for k in classes])
        panels[f"{positives} positive anchors"] = top.pixels
        legend |= {"positive anchors": _ANCHOR, "background anchors": _BACKGROUND_ANCHOR}
    if "heatmap" in batch:
        top, (x0, y0, _, x1, y1, _) = TopView(*ends), dm.voxels.range
        top.glow(batch["heatmap"][0].amax(0).numpy(), (x0, y0, x1, y1))
        top.boxes(boxes, [box_colors[k] for k in classes], thickness=1)
        panels[f"heatmap, {int(batch['center_mask'][0].sum())} centres"] = top.pixels
        legend["heat"] = _ANCHOR
    return Strip(panels, {**legend, **looks.legend}, looks.keys)


def _curtain_strip(dm: Any, shot: Shot, ends: tuple[Array, Array], colors: list[Color]) -> Strip:
    """One panel for each curtain step: the uncertainty before it, the curtain, and its returns."""
    sample, model, panels = shot.sample, dm.guiding_model(), {}
    seen = sample.points
    looks = sensing.all_readings(
        dm.curtain, shot.key, sample, FinishContext(dm.loaders.seed, model)
    )
    for step, (unsure, curtain, returns) in enumerate(looks, start=1):
        top = TopView(*ends)
        if unsure is not None:
            top.shade(unsure)
        if sample.boxes is not None:
            top.boxes(sample.boxes, [colors[k] for k in sample.classes])
        top.points(seen, _POINT, size=3)
        top.points(np.stack([curtain, -curtain * sample.depth.camera.rightward], 1), _CURTAIN, 7)
        top.points(returns, _RETURN, size=4)
        panels[f"curtain {step}, {len(returns):,} returns"] = top.pixels
        seen = np.concatenate([seen, returns])
    keys = {}
    if sensing.follows_model(dm.curtain):
        origin = sensing.NO_MODEL
        if model is not None:
            origin = f"It comes from the model, {type(model).__name__}."
        ramp = _tinted(np.full((32, 96, 3), _BACKGROUND), np.linspace(0, 1, 96)[None])
        keys[f"The uncertainty before each curtain, from 0 to 1 bit.\n{origin}"] = ramp
    legend = {"whole scene": _RING, "seen so far": _POINT, "curtain": _CURTAIN}
    return Strip(panels, legend | {"returns": _RETURN}, keys)


def _tinted(pixels: Array, bits: Array) -> Array:
    return np.asarray(pixels + bits[..., None] * np.subtract(_UNSURE, _BACKGROUND), np.uint8)


def _anchor_view(dm: Any, batch: Batch, ends: tuple[Array, Array]) -> tuple[TopView, int]:
    second, top = dm.batch_format == "second", TopView(*ends)
    labels = batch["labels" if second else "anchor_labels"][0].numpy()
    anchors = second_convention(dm.anchors.numpy()) if second else dm.anchors.numpy()
    top.points(
        anchors[labels == 0], _BACKGROUND_ANCHOR, size=math.ceil(_HEIGHT / dm.anchor_shape[2])
    )
    positive = anchors[labels > 0]
    top.boxes(positive, [_ANCHOR] * len(positive), thickness=1)
    return top, len(positive)


def _range_view(batch: Batch, colors: Array) -> Array:
    """The range image, brighter where nearer. It is cut into three rows to fit the sheet."""
    ranges = batch["range_image"][0, 0].numpy()[..., None]
    color = colors[batch["range_labels"][0].numpy()] if "range_labels" in batch else _POINT
    brightness = 0.25 + 0.75 * 0.95**ranges
    picture = np.where(ranges < 0, _BACKGROUND, color * brightness).astype(np.uint8)
    wide = cv2.resize(picture, (3072, _HEIGHT // 3), interpolation=cv2.INTER_NEAREST)
    wide[-4:] = 255
    return np.concatenate(np.split(wide, 3, 1))


def true_boxes(batch: Batch, batch_format: str | None) -> tuple[Array, Array]:
    """The first row's boxes in our convention, and their classes."""
    if batch_format == "second":
        boxes, classes = second_convention(batch["gt_boxes"][0].numpy()), batch["gt_classes"][0]
    elif batch_format == "openpcdet":
        boxes, classes = batch["gt_boxes"][0, :, :7].numpy(), batch["gt_boxes"][0, :, -1].long()
    else:
        boxes, classes = batch["boxes"][0].numpy(), batch["box_classes"][0]
    real = classes.numpy() > 0
    return boxes[real], classes.numpy()[real]


def extent(dm: Any, *clouds: Array) -> tuple[Array, Array]:
    """The lowest and highest x, y to show: the range if there is one, else nearly all points."""
    if bounds := dm.point_range or (dm.voxels and dm.voxels.range):
        low, high = np.array(bounds[:2]), np.array(bounds[3:5])
    else:
        positions = np.concatenate([np.zeros((1, 2)), *(cloud[:, :2] for cloud in clouds)])
        low, high = np.percentile(positions[np.isfinite(positions).all(1)], [0.1, 99.9], axis=0)
    half = np.maximum((high - low) * 0.52, max(*(high - low) / 4, 1))
    return (low + high) / 2 - half, (low + high) / 2 + half


def class_color(number: int) -> Color:
    red, green, blue = bytes.fromhex(_CLASS_COLORS[number % len(_CLASS_COLORS)])
    return red, green, blue


def draw_prediction(dm: Any, sample: Any, batch: Batch, prediction: Any) -> Example:
    points = batch["points"][:, 1:].numpy()
    panels = [TopView(*extent(dm, points)) for _ in range(3)]
    for top in panels:
        top.points(points, _GREY, size=3)
    palette = {name: class_color(number) for number, name in enumerate(dm.class_names)}
    note = "Seen from above."
    if isinstance(prediction, Mapping):
        prediction = as_prediction(prediction)
        sure = as_float64(prediction["scores"]) >= _LEAST_SCORE
        found = as_float64(prediction["boxes"]).reshape(-1, 7)[sure]
        found = second_convention(found) if dm.batch_format == "second" else found
        predicted = found, as_float64(prediction["classes"])[sure].astype(int)
        truth = true_boxes(batch, dm.batch_format)
        for top, (boxes, classes) in zip(panels[1:], (truth, predicted), strict=True):
            top.boxes(boxes, [class_color(number - 1) for number in classes], thickness=5)
        note += f" Predicted boxes have scores of {_LEAST_SCORE} or more."
    else:
        colors = np.full((IGNORE + 1, 3), _GREY, np.uint8)
        named = [palette.get(name, _GREY) for name in dm.point_class_names]
        colors[: len(named)] = named
        for top, labels in zip(panels[1:], (batch["point_labels"], prediction), strict=True):
            top.points(points, colors[as_float64(labels).astype(int)], size=4)
    return Example([top.pixels for top in panels], palette, note)
