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
_CURTAIN, _RETURN, _UNCERTAIN = (70, 200, 255), (255, 90, 60), (120, 84, 170)
_CLASS_COLORS = (
    "50e65a", "3ca0ff", "ff8c32", "32e6dc", "aa78ff", "ff5050", "ffb4c8", "b4325a", "4646ff",
    "f0c8ff", "c85ab4", "a05a46", "ffc83c", "788c14", "28963c", "aa8246", "b4e68c", "fffac8",
    "148c8c",
)  # fmt: skip


class TopView:
    """The ground between the (x, y) corners `low` and `high`, with a range ring every 10 m."""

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

    def shade(self, uncertainty: Uncertainty) -> None:
        """Tint the ground by its entropy."""
        self.pixels = _tinted(self.pixels, self._under(uncertainty.bits, uncertainty.extent))

    def glow(self, heat: Array, extent: Any) -> None:
        """Draw the heatmap `heat` [Y,X], with values from 0 to 1, on the ground."""
        light = self._under(heat, extent)[..., None] * np.subtract(_ANCHOR, self.pixels)
        self.pixels = np.asarray(self.pixels + light, np.uint8)

    def _line(self, positions: Array, color: Color, thickness: int) -> None:
        fixed = (self._to_pixels(positions).clip(-1e5, 1e5) * 2**_SUBPIXEL_BITS).astype(np.int32)
        cv2.polylines(self.pixels, [fixed], False, color, thickness, cv2.LINE_AA, _SUBPIXEL_BITS)

    def _under(self, cells: Array, extent: Any) -> Array:
        """The value of the map `cells` [Y,X] at each pixel, or 0 off the map."""
        x, y = self._high[:, None, None] - (np.indices(self.pixels.shape[:2]) + 0.5) / self._zoom
        return np.asarray(np.append(cells, 0)[cells_of(x, y, cells.shape, extent)])

    def _to_pixels(self, positions: Array) -> Array:
        return np.asarray((self._high - positions)[..., ::-1] * self._zoom)


def draw(dm: Any, shot: Shot) -> Strip:
    sample, batch, partners = shot.sample, shot.batch, shot.plans[0].partners
    first = batch["points"][:, 0] == 0
    points = batch["points"][first, 1:].numpy()
    scene = sample.depth.cloud()[::4] if dm.curtain else sample.points
    ends = _extent(dm, scene, points, *(partner.sample.points for partner in partners))
    class_colors = [_class_color(number) for number in range(dm.num_classes)]
    by_label = [_POINT, *class_colors] if "boxes" in dm.traits else class_colors
    point_colors = _label_colors(by_label, _OBSTACLE)
    box_colors = [_OBSTACLE, *class_colors]

    def with_cloud(top: TopView, cloud: Array, labels: Array | None) -> Array:
        top.points(cloud, _POINT if labels is None else point_colors[labels])
        return top.pixels

    source, output, curtains = TopView(*ends), TopView(*ends), Strip({})
    caption = f"batch, {len(points):,} points"
    if dm.curtain:
        source.points(scene, _RING)
        curtains = _curtain_strip(dm, shot, ends, box_colors)
        caption = f"batch at step {shot.key.step}, {len(points):,} points"
    if "num_voxels" in batch:
        caption += f", {int(batch['num_voxels'][0]):,} voxels"
    with_cloud(source, sample.points, sample.point_labels)
    panels = {f"source, {len(sample.points):,} points": source.pixels, **curtains.panels}
    for partner in partners:
        picture = with_cloud(TopView(*ends), partner.sample.points, partner.sample.point_labels)
        panels[f"source of partner {partner.id}"] = picture
    labels = batch["point_labels"][first].numpy() if "point_labels" in batch else None
    panels[caption] = with_cloud(output, points, labels)
    if "voxel_labels" in batch:
        count = int(batch["num_voxels"][0])
        firsts = batch["voxels"].flatten(0, -3)[:count, 0].numpy()
        labels = batch["voxel_labels"].flatten()[:count].numpy()
        panels["voxels, by their labels"] = with_cloud(TopView(*ends), firsts, labels)
    if "range_image" in batch:
        panels["range image, in three parts"] = _range_view(batch, point_colors)
    if sample.boxes is None:
        shown = (each.sample.point_labels for each in (shot, *partners))
        present = sorted({k for each in shown if each is not None for k in np.unique(each)})
        legend = {dm.class_names[k]: class_colors[k] for k in present if k != IGNORE}
        return Strip(panels, {**legend, **curtains.legend}, curtains.keys)

    source.boxes(sample.boxes, [box_colors[k] for k in sample.classes])
    boxes, classes = _true_boxes(batch, dm.batch_format)
    colors, pasted = [box_colors[k] for k in classes], batch["box_pasted"][0, : len(boxes)].numpy()
    output.boxes(boxes[pasted] + np.array([0, 0, 0, 0.7, 0.7, 0, 0]), [_PASTED] * pasted.sum())
    output.boxes(boxes, colors)
    numbered = enumerate(dm.class_names, start=1)
    legend = {f"{name} {(classes == k).sum()}": box_colors[k] for k, name in numbered}
    legend |= {f"pasted {pasted.sum()}": _PASTED, "other classes": _OBSTACLE}
    if sample.velocities is not None and dm.batch_format != "second":
        is_pcdet = dm.batch_format == "openpcdet"
        velocities = batch["gt_boxes"][0, :, 7:9] if is_pcdet else batch["box_velocities"][0]
        source.velocities(sample.boxes, sample.velocities)
        output.velocities(boxes, velocities[: len(boxes)].numpy())
        legend["motion in one second"] = _VELOCITY
    targets = _target_strip(dm, batch, TopView(*ends), boxes, colors)
    legend = {**legend, **targets.legend, **curtains.legend}
    return Strip({**panels, **targets.panels}, legend, curtains.keys)


def _target_strip(dm: Any, batch: Batch, top: TopView, boxes: Array, colors: list[Color]) -> Strip:
    """A panel of the batch's anchors or heatmap, if it has either, under the true `boxes`."""
    if "heatmap" in batch:
        x0, y0, _, x1, y1, _ = dm.voxels.range
        top.glow(batch["heatmap"][0].amax(0).numpy(), (x0, y0, x1, y1))
        top.boxes(boxes, colors, thickness=1)
        caption = f"heatmap, {int(batch['center_mask'][0].sum())} centres"
        return Strip({caption: top.pixels}, {"heat": _ANCHOR})
    if dm.anchors is None:
        return Strip({})
    second = dm.batch_format == "second"
    labels = batch["labels" if second else "anchor_labels"][0].numpy()
    anchors = second_convention(dm.anchors.numpy()) if second else dm.anchors.numpy()
    cell, positive = math.ceil(_HEIGHT / dm.anchor_shape[2]), anchors[labels > 0]
    top.points(anchors[labels == 0], _BACKGROUND_ANCHOR, cell)
    top.boxes(positive, [_ANCHOR] * len(positive), thickness=1)
    top.boxes(boxes, colors)
    legend = {"positive anchors": _ANCHOR, "background anchors": _BACKGROUND_ANCHOR}
    return Strip({f"{len(positive)} positive anchors": top.pixels}, legend)


def _curtain_strip(dm: Any, shot: Shot, ends: tuple[Array, Array], colors: list[Color]) -> Strip:
    """One panel for each curtain step: the uncertainty before it, the curtain, and its returns."""
    sample, model, panels = shot.sample, dm.guiding_model(), {}
    seen = sample.points
    context = FinishContext(dm.loaders.seed, model)
    readings = sensing.all_readings(dm.curtain, shot.key, sample, context)
    for step, (uncertainty, curtain, returns) in enumerate(readings, start=1):
        top = TopView(*ends)
        if uncertainty is not None:
            top.shade(uncertainty)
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
    return np.asarray(pixels + bits[..., None] * np.subtract(_UNCERTAIN, _BACKGROUND), np.uint8)


def _label_colors(colors: Sequence[Color], other: Color) -> Array:
    """uint8 [256,3]: `colors` for the first labels, and `other` for the rest."""
    table = np.full((IGNORE + 1, 3), other, np.uint8)
    table[: len(colors)] = colors
    return table


def _range_view(batch: Batch, colors: Array) -> Array:
    """The range image, brighter where nearer. It is cut into three rows to fit the sheet."""
    ranges = batch["range_image"][0, 0].numpy()[..., None]
    color = colors[batch["range_labels"][0].numpy()] if "range_labels" in batch else _POINT
    brightness = 0.25 + 0.75 * 0.95**ranges
    picture = np.where(ranges < 0, _BACKGROUND, color * brightness).astype(np.uint8)
    wide = cv2.resize(picture, (3072, _HEIGHT // 3), interpolation=cv2.INTER_NEAREST)
    wide[-4:] = 255
    return np.concatenate(np.split(wide, 3, 1))


def _true_boxes(batch: Batch, batch_format: str | None) -> tuple[Array, Array]:
    """The first row's boxes in our convention, and their classes."""
    if batch_format == "second":
        boxes, classes = second_convention(batch["gt_boxes"][0].numpy()), batch["gt_classes"][0]
    elif batch_format == "openpcdet":
        boxes, classes = batch["gt_boxes"][0, :, :7].numpy(), batch["gt_boxes"][0, :, -1].long()
    else:
        boxes, classes = batch["boxes"][0].numpy(), batch["box_classes"][0]
    real = classes.numpy() > 0
    return boxes[real], classes.numpy()[real]


def _extent(dm: Any, *clouds: Array) -> tuple[Array, Array]:
    """The lowest and highest x, y to show: the range if there is one, else nearly all points."""
    if bounds := dm.point_range or (dm.voxels and dm.voxels.range):
        low, high = np.array(bounds[:2]), np.array(bounds[3:5])
    else:
        positions = np.concatenate([np.zeros((1, 2)), *(cloud[:, :2] for cloud in clouds)])
        low, high = np.percentile(positions[np.isfinite(positions).all(1)], [0.1, 99.9], axis=0)
    # There is a small margin, and neither side is under half the other, or under 2 m.
    half = np.maximum((high - low) * 0.52, max(*(high - low) / 4, 1))
    return (low + high) / 2 - half, (low + high) / 2 + half


def _class_color(number: int) -> Color:
    red, green, blue = bytes.fromhex(_CLASS_COLORS[number % len(_CLASS_COLORS)])
    return red, green, blue


def draw_prediction(dm: Any, sample: Any, batch: Batch, prediction: Any) -> Example:
    points = batch["points"][:, 1:].numpy()
    panels = [TopView(*_extent(dm, points)) for _ in range(3)]
    for top in panels:
        top.points(points, _GREY, size=3)
    palette = {name: _class_color(number) for number, name in enumerate(dm.class_names)}
    note = "Seen from above."
    if isinstance(prediction, Mapping):
        prediction = as_prediction(prediction)
        sure = as_float64(prediction["scores"]) >= _LEAST_SCORE
        found = as_float64(prediction["boxes"]).reshape(-1, 7)[sure]
        found = second_convention(found) if dm.batch_format == "second" else found
        predicted = found, as_float64(prediction["classes"])[sure].astype(int)
        truth = _true_boxes(batch, dm.batch_format)
        for top, (boxes, classes) in zip(panels[1:], (truth, predicted), strict=True):
            top.boxes(boxes, [_class_color(number - 1) for number in classes], thickness=5)
        note += f" Predicted boxes have scores of {_LEAST_SCORE} or more."
    else:
        colors = _label_colors([palette.get(name, _GREY) for name in dm.point_class_names], _GREY)
        for top, labels in zip(panels[1:], (batch["point_labels"], prediction), strict=True):
            top.points(points, colors[as_float64(labels).astype(int)], size=4)
    return Example([top.pixels for top in panels], palette, note)
