"""The preview of a LiDAR sample, seen from above: x points up, and y to the left."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import cv2
import numpy as np

from densefeed.datamodules.lidar import sensing
from densefeed.datamodules.lidar.openpcdet import as_prediction
from densefeed.loading.pipeline import FinishContext
from densefeed.pictures.examples import Example, as_array
from densefeed.pictures.sheet import Shot, Strip
from densefeed.samples import IGNORE, Array, Batch
from densefeed.transforms.lidar.boxes import ground_corners, second_convention
from densefeed.transforms.lidar.curtain.uncertainty import Uncertainty, cells_of

Color: TypeAlias = tuple[int, int, int]

_HEIGHT, _SUBPIXEL_BITS = 840, 4
_NIGHT, _UNMASKED, _RING = (14, 16, 22), (38, 44, 66), (52, 56, 64)
_POINT, _OBSTACLE, _PASTED, _ANCHOR = (
    (205, 208, 214),
    (130, 130, 130),
    (255, 70, 220),
    (255, 235, 60),
)
_CURTAIN, _RETURN, _UNSURE = (70, 200, 255), (255, 90, 60), (120, 84, 170)
_GREY = (150, 152, 158)
_LEAST_SCORE = 0.3
_WAY = (255, 255, 150)
_CLASS_COLORS = (
    *(
        "50e65a",
        "3ca0ff",
        "ff8c32",
        "32e6dc",
        "aa78ff",
        "ff5050",
        "ffb4c8",
        "b4325a",
        "8c6ee6",
        "f0c8ff",
    ),
    *("c85ab4", "a05a46", "ffc83c", "e66e3c", "28963c", "aa8246", "b4e68c", "fffac8", "ff1e1e"),
)


class TopView:
    """A picture of the ground from x, y `low` to `high`, with a ring every 10 m."""

    def __init__(self, low: Array, high: Array) -> None:
        self._high, self._zoom = high, _HEIGHT / (high[0] - low[0])
        width = round((high[1] - low[1]) * self._zoom)
        self.pixels = np.full((_HEIGHT, width, 3), _NIGHT, np.uint8)
        sensor = self._to_pixels(np.zeros(2)).clip(-1e6, 1e6).astype(int).tolist()
        for metres in range(10, 130, 10):
            cv2.circle(self.pixels, sensor, int(metres * self._zoom), _RING, 1, cv2.LINE_AA)

    def points(self, points: Array, colors: Array | Color, size: int = 2) -> None:
        """Dots at [N,2 or more] `points`, in one colour or in [N,3]."""
        places = self._to_pixels(points[:, :2])
        shown = ((places >= 0) & (places < np.subtract(self.pixels.shape[1::-1], size))).all(1)
        columns, rows = places[shown].astype(int).T
        for down, across in np.ndindex(size, size):
            self.pixels[rows + down, columns + across] = np.broadcast_to(colors, (len(points), 3))[
                shown
            ]

    def boxes(self, boxes: Array, colors: Sequence[Color], thickness: int = 2) -> None:
        """Outlines of [G,7] boxes, each with a stroke from its centre to its front."""
        for corners, color in zip(ground_corners(boxes), colors, strict=True):
            front = (corners[0] + corners[3]) / 2
            line = self._to_pixels(np.array([corners.mean(0), front, *corners, front]))
            fixed = (line.clip(-1e5, 1e5) * 2**_SUBPIXEL_BITS).astype(np.int32)
            cv2.polylines(
                self.pixels, [fixed], False, color, thickness, cv2.LINE_AA, _SUBPIXEL_BITS
            )

    def ways(self, boxes: Array, velocities: Array) -> None:
        """A stroke from each box's centre to where it will be in a second, if that is known."""
        for line in self._to_pixels(np.stack([boxes[:, :2], boxes[:, :2] + velocities], 1)):
            if np.isfinite(line).all():
                fixed = (line.clip(-1e5, 1e5) * 2**_SUBPIXEL_BITS).astype(np.int32)
                cv2.polylines(self.pixels, [fixed], False, _WAY, 2, cv2.LINE_AA, _SUBPIXEL_BITS)

    def shade(self, unsure: Uncertainty) -> None:
        """Tint the ground by its entropy."""
        self.pixels = _tinted(self.pixels, self._under(unsure.bits, unsure.extent))

    def glow(self, heat: Array, extent: Any) -> None:
        """Light the ground by [Y,X] `heat`, from 0 to 1."""
        light = self._under(heat, extent)[..., None] * np.subtract(_ANCHOR, self.pixels)
        self.pixels = np.asarray(self.pixels + light, np.uint8)

    def _under(self, cells: Array, extent: Any) -> Array:
        x, y = self._high[:, None, None] - (np.indices(self.pixels.shape[:2]) + 0.5) / self._zoom
        return np.asarray(np.append(cells, 0)[cells_of(x, y, cells.shape, extent)])

    def _to_pixels(self, places: Array) -> Array:
        return np.asarray((self._high - places)[..., ::-1] * self._zoom)


def draw(dm: Any, shot: Shot) -> Strip:
    sample, batch = shot.sample, shot.batch
    first = batch["points"][:, 0] == 0
    points = batch["points"][first, 1:].numpy()
    scene = sample.depth.cloud()[::4] if dm.curtain else sample.points
    others = [partner.sample.points for partner in shot.plans[0].partners]
    ends, names = extent(dm, scene, points, *others), dm.class_names
    box_colors = [_OBSTACLE, *map(class_color, range(len(names)))]
    has_boxes = "boxes" in dm.traits
    point_colors = np.full((IGNORE + 1, 3), _OBSTACLE, np.uint8)
    point_colors[: len(names) + has_boxes] = [_POINT] * has_boxes + box_colors[1:]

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
        view, labels = TopView(*ends), partner.sample.point_labels
        view.points(partner.sample.points, _POINT if labels is None else point_colors[labels])
        panels[f"source of partner {partner.id}"] = view.pixels
    panels[caption] = output.pixels
    if "voxel_labels" in batch:
        view, count = TopView(*ends), int(batch["num_voxels"][0])
        firsts = batch["voxels"].flatten(0, -3)[:count, 0].numpy()
        view.points(firsts, point_colors[batch["voxel_labels"].flatten()[:count].numpy()])
        panels["voxels, by their labels"] = view.pixels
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
        theirs = dm.batch_format == "openpcdet"
        velocities = batch["gt_boxes"][0, :, 7:9] if theirs else batch["box_velocities"][0]
        source.ways(sample.boxes, sample.velocities)
        output.ways(boxes, velocities[: len(boxes)].numpy())
        legend["a second's way"] = _WAY
    if dm.anchors is not None:
        view, positives = _anchor_view(dm, batch, ends)
        view.boxes(boxes, [box_colors[k] for k in classes])
        panels[f"{positives} positive anchors"] = view.pixels
        legend |= {"positive anchors": _ANCHOR, "background anchors": _UNMASKED}
    if "heatmap" in batch:
        view, (x0, y0, _, x1, y1, _) = TopView(*ends), dm.voxels.range
        view.glow(batch["heatmap"][0].amax(0).numpy(), (x0, y0, x1, y1))
        view.boxes(boxes, [box_colors[k] for k in classes], thickness=1)
        panels[f"heatmap, {int(batch['center_mask'][0].sum())} centres"] = view.pixels
        legend["heat"] = _ANCHOR
    return Strip(panels, {**legend, **looks.legend}, looks.keys)


def _curtain_strip(dm: Any, shot: Shot, ends: tuple[Array, Array], colors: list[Color]) -> Strip:
    """For each step: the uncertainty before it, its curtain, and what came back."""
    sample, model, panels = shot.sample, dm.guiding_model(), {}
    seen = sample.points
    looks = sensing.all_looks(dm.curtain, shot.key, sample, FinishContext(dm.loaders.seed, model))
    for step, (unsure, curtain, returns) in enumerate(looks, start=1):
        view = TopView(*ends)
        if unsure is not None:
            view.shade(unsure)
        if sample.boxes is not None:
            view.boxes(sample.boxes, [colors[k] for k in sample.classes])
        view.points(seen, _POINT, size=3)
        view.points(np.stack([curtain, -curtain * sample.depth.camera.rightward], 1), _CURTAIN, 7)
        view.points(returns, _RETURN, size=4)
        panels[f"curtain {step}, {len(returns):,} returns"] = view.pixels
        seen = np.concatenate([seen, returns])
    keys = {}
    if sensing.follows_model(dm.curtain):
        origin = (
            sensing.NO_MODEL
            if model is None
            else f"It comes from the model, {type(model).__name__}."
        )
        ramp = _tinted(np.full((32, 96, 3), _NIGHT), np.linspace(0, 1, 96)[None])
        keys[f"The uncertainty before each curtain, from 0 to 1 bit.\n{origin}"] = ramp
    legend = {"whole scene": _RING, "seen so far": _POINT, "curtain": _CURTAIN}
    return Strip(panels, legend | {"its returns": _RETURN}, keys)


def _tinted(pixels: Array, bits: Array) -> Array:
    return np.asarray(pixels + bits[..., None] * np.subtract(_UNSURE, _NIGHT), np.uint8)


def _anchor_view(dm: Any, batch: Batch, ends: tuple[Array, Array]) -> tuple[TopView, int]:
    second, view = dm.batch_format == "second", TopView(*ends)
    labels = batch["labels" if second else "anchor_labels"][0].numpy()
    anchors = second_convention(dm.anchors.numpy()) if second else dm.anchors.numpy()
    view.points(anchors[labels == 0], _UNMASKED, size=-(-_HEIGHT // dm.anchor_shape[2]))
    positive = anchors[labels > 0]
    view.boxes(positive, [_ANCHOR] * len(positive), thickness=1)
    return view, len(positive)


def _range_view(batch: Batch, colors: Array) -> Array:
    """Brighter when nearer. It is too wide for one line, so it is read like three lines of text."""
    ranges = batch["range_image"][0, 0].numpy()[..., None]
    color = colors[batch["range_labels"][0].numpy()] if "range_labels" in batch else _POINT
    picture = np.where(ranges < 0, _NIGHT, color * (0.25 + 0.75 * 0.95**ranges)).astype(np.uint8)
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
        places = np.concatenate([np.zeros((1, 2)), *(cloud[:, :2] for cloud in clouds)])
        low, high = np.percentile(places[np.isfinite(places).all(1)], [0.1, 99.9], axis=0)
    half = np.maximum((high - low) * 0.52, max(*(high - low) / 4, 1))
    return (low + high) / 2 - half, (low + high) / 2 + half


def class_color(number: int) -> Color:
    red, green, blue = bytes.fromhex(_CLASS_COLORS[number % len(_CLASS_COLORS)])
    return red, green, blue


def draw_prediction(dm: Any, sample: Any, batch: Batch, prediction: Any) -> Example:
    points = batch["points"][:, 1:].numpy()
    views = [TopView(*extent(dm, points)) for _ in range(3)]
    for view in views:
        view.points(points, _GREY, size=3)
    palette = {name: class_color(number) for number, name in enumerate(dm.class_names)}
    note = "Seen from above."
    if isinstance(prediction, Mapping):
        prediction = as_prediction(prediction)
        sure = as_array(prediction["scores"]) >= _LEAST_SCORE
        found = as_array(prediction["boxes"]).reshape(-1, 7)[sure]
        found = second_convention(found) if dm.batch_format == "second" else found
        predicted = found, as_array(prediction["classes"])[sure].astype(int)
        truth = true_boxes(batch, dm.batch_format)
        for view, (boxes, classes) in zip(views[1:], (truth, predicted), strict=True):
            view.boxes(boxes, [class_color(number - 1) for number in classes], thickness=5)
        note += f" Predicted boxes have scores of {_LEAST_SCORE} or more."
    else:
        colors = np.full((IGNORE + 1, 3), _GREY, np.uint8)
        named = [palette.get(name, _GREY) for name in dm.point_class_names]
        colors[: len(named)] = named
        for view, labels in zip(views[1:], (batch["point_labels"], prediction), strict=True):
            view.points(points, colors[as_array(labels).astype(int)], size=4)
    return Example([view.pixels for view in views], palette, note)
