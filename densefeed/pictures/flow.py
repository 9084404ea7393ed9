"""Flow as colours, and the preview and the example prediction of a flow sample."""

import math
from typing import Any

import cv2
import numpy as np
import torch

from densefeed.checks.flow import warp_difference
from densefeed.errors import ConfigError
from densefeed.formats.flow import split_valid
from densefeed.metrics.base import as_array, as_float64
from densefeed.metrics.grids import enlarged_flow
from densefeed.pictures.examples import Example
from densefeed.pictures.sheet import Shot, Strip, mark_padding
from densefeed.samples import Array, Batch
from densefeed.transforms.view import View
from densefeed.transforms.warps import Warped, stages_of, trace

# Middlebury's colour wheel. `_RUNS` gives the number of entries between two corner colours.
_CORNERS = np.array([[1, 0, 0], [1, 1, 0], [0, 1, 0], [0, 1, 1], [0, 0, 1], [1, 0, 1], [1, 0, 0]])
_RUNS = (15, 6, 4, 11, 13, 6)
_WHEEL = np.array(
    [
        255 * start + (end - start) * (255 * i // run)
        for start, end, run in zip(_CORNERS, _CORNERS[1:], _RUNS, strict=False)
        for i in range(run)
    ]
) / 255  # fmt: skip
_WORST_SHOWN = 64  # levels of warp error
_NOT_COMPARED = 70  # a grey level
_OUTLINE = (255, 220, 0)
_WIDE = 1.9  # a wider image gets a strip of two lines, which has room for source frame 2


def flow_to_color(
    flow: Array | torch.Tensor,
    valid: Array | torch.Tensor | None = None,
    longest: float | None = None,
) -> Array:
    """Flow [H,W,2] or [2,H,W] as uint8 RGB [H,W,3], by Middlebury's wheel. Unknown is black.

    Colours saturate at `longest` pixels, which by default is the longest known vector.
    """
    flow = as_array(flow)
    if flow.ndim != 3 or 2 not in (flow.shape[0], flow.shape[2]):
        raise ConfigError(
            f"flow has shape {list(flow.shape)}, but must be one sample's: [H,W,2] or [2,H,W]."
        )
    flow, known = split_valid(flow if flow.shape[2] == 2 else flow.transpose(1, 2, 0))
    if valid is not None:
        if (valid := as_array(valid)).shape != known.shape:
            raise ConfigError(
                f"valid has shape {list(valid.shape)}, but must be the flow's {list(known.shape)}."
            )
        known = known & (valid != 0)
    u, v = np.moveaxis(flow.astype(np.float64), -1, 0)
    length = np.hypot(u, v)
    length = length[..., None] / (longest or length[known].max(initial=0) or 1)
    position = (np.arctan2(-v, -u) / np.pi + 1) / 2 * (len(_WHEEL) - 1)
    first, blend = position.astype(int), (position % 1)[..., None]
    color = (1 - blend) * _WHEEL[first] + blend * _WHEEL[(first + 1) % len(_WHEEL)]
    color = np.where(length <= 1, 1 - length * (1 - color), 0.75 * color)
    return np.asarray(np.floor(255 * color) * known[..., None], np.uint8)


def draw(dm: Any, shot: Shot) -> Strip:
    batch, view = shot.batch, shot.plans[0]
    frames, padding = batch["images"][0].permute(0, 2, 3, 1).numpy(), batch["padding"][0].numpy()
    # If no step can apply, the source panels would only repeat the output.
    stepless = not view.params and (shot.key.epoch is None or not dm.describe_steps())
    panels, keys = ({}, {}) if stepless else _source_panels(view)
    panels[f"frame 1, {view.size[0]}x{view.size[1]}"] = mark_padding(frames[0], padding[0])
    for number in range(1, len(frames)):
        panels[f"frame {number + 1}"] = mark_padding(frames[number], padding[number])
    if "images_strong" in batch:
        for number, frame in enumerate(batch["images_strong"][0]):
            picture = frame.permute(1, 2, 0).numpy()
            panels[f"strong frame {number + 1}"] = mark_padding(picture, padding[number])
    if padding.any():
        stripes = mark_padding(np.zeros((34, 34, 3), np.uint8), np.ones((34, 34), bool))
        keys["Stripes\nmark padding."] = stripes
    if "flow" in batch and not _is_unlabelled(view):
        for number in range(len(frames) - 1):
            panels |= _label_panels(batch, view, number, number + 1)
            if "flow_backward" in batch:
                panels |= _label_panels(batch, view, number + 1, number)
        keys = _flow_keys() | keys
    return Strip(panels, keys=keys)


def _is_unlabelled(view: View) -> bool:
    """Whether no flow of the stored sample is known, so that its panels would all be black."""
    sample: Any = view.stored
    if sample.flow is None:
        return True
    flows = [sample.flow, *(labels["flow"] for labels in sample.other_pairs.values())]
    return all(np.isnan(flow).all() for flow in flows)


def _labels(batch: Batch, key: str, number: int) -> Array:
    """The first row's labels of one pair of frames. Only clips have an axis for the pairs."""
    labels: Array = batch[key][0].numpy()
    return labels[number] if batch["images"].shape[1] > 2 else labels


def _label_panels(batch: Batch, view: View, first: int, second: int) -> dict[str, Array]:
    """The flow from one frame to its neighbour, its warp error, and its occlusions."""
    ending = "" if first < second else "_backward"
    number = min(first, second)
    flow = _labels(batch, f"flow{ending}", number).transpose(1, 2, 0)
    valid = _labels(batch, f"valid{ending}", number)
    panels = _flow_panel("flow", flow, valid)
    if valid.any() or (first, second) == (0, 1):
        panels |= _error_panel(view.of_pair(first, second), flow, valid)
    if "occluded" in batch and not ending:
        occluded = _labels(batch, "occluded", number)
        panels[f"occluded, {_percent(occluded)}"] = np.dstack([occluded * np.uint8(255)] * 3)
    if "flow_backward" not in batch and len(view.to_source) == 2:
        return panels
    return {f"{first + 1} to {second + 1}: {caption}": each for caption, each in panels.items()}


def _source_panels(view: View) -> tuple[dict[str, Array], dict[str, Array]]:
    """The sample as it is stored, and the key to the outline if there is one."""
    sample: Any = view.stored
    height, width = sample.size
    panels = {f"source frame 1, {height}x{width}": _outlined(view, 0)}
    is_unlabelled = _is_unlabelled(view)
    if is_unlabelled or width > _WIDE * height:
        panels["source frame 2"] = _outlined(view, 1)
    if not is_unlabelled:
        panels |= _flow_panel("source flow", *split_valid(sample.flow))
    if np.array_equal(next(iter(panels.values())), sample.frames[0]):
        return panels, {}
    box = cv2.rectangle(np.full((34, 34, 3), 70, np.uint8), (6, 8), (27, 25), _OUTLINE, 2)
    return panels, {"The part of the source\nthat the output shows.": box}


def _outlined(view: View, frame: int) -> Array:
    """A source frame with the output's border drawn on it, unless the output shows all of it."""
    picture = np.array(view.stored.frames[frame])
    top, left, height, width = view.window or (0, 0, *view.size)
    corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * (width, height) + (left - 0.5, top - 0.5)
    to_stored = view.to_stored()[0][frame]
    steps = 32 if isinstance(to_stored, Warped) else 1  # A warp bends the sides.
    sides = np.linspace(corners, np.roll(corners, -1, 0), steps, endpoint=False, axis=1)
    border = np.array(sides.reshape(-1, 2).T, np.float32, order="C")
    trace(stages_of(to_stored), border)
    points = np.ascontiguousarray(border.T)
    last_y, last_x = (side - 1.0 for side in view.stored.size)
    extremes = ((x, y) for x in (0.0, last_x) for y in (0.0, last_y))
    if any(cv2.pointPolygonTest(points, point, False) < 0 for point in extremes):
        thickness = max(1, picture.shape[1] // 170)
        cv2.polylines(picture, [points.round().astype(np.int32)], True, _OUTLINE, thickness)
    return picture


def _flow_keys() -> dict[str, Array]:
    grid = np.dstack(np.meshgrid(*[np.linspace(-1, 1, 68)] * 2))
    wheel = flow_to_color(grid, longest=1)
    wheel[np.hypot(grid[..., 0], grid[..., 1]) > 1] = 250
    ramp = _heat(np.tile(np.linspace(0, _WORST_SHOWN, 68), (34, 1)))
    return {
        "Flow: the hue is its direction and the\nsaturation its length. Black is unknown.": wheel,
        "Warp error: frame 1 against frame 2 warped by the flow, before colour steps,\n"
        f"0 to {_WORST_SHOWN} levels. Occlusions show up in it. Grey is not compared.": ramp,
    }


def _flow_panel(name: str, flow: Array, valid: Array) -> dict[str, Array]:
    longest = float(np.hypot(flow[..., 0], flow[..., 1]).max())
    known = "" if valid.all() else f", {_percent(valid)} known"
    decimals = 0 if longest >= 9.95 else 1
    return {f"{name}, up to {longest:.{decimals}f} px{known}": flow_to_color(flow, valid)}


def _percent(mask: Array) -> str:
    """The mask's share. Near 0% and 100%, it has a decimal and is rounded down."""
    share = 100 * mask.mean()
    return f"{math.floor(10 * share) / 10:g}%" if not 1 <= share <= 99 else f"{share:.0f}%"


def _heat(difference: Array) -> Array:
    levels = (difference * (255 / _WORST_SHOWN)).clip(0, 255).astype(np.uint8)
    return cv2.applyColorMap(levels, cv2.COLORMAP_INFERNO)[..., ::-1].copy()


def _error_panel(view: View, flow: Array, valid: Array) -> dict[str, Array]:
    """The warp error of one pair. `view` has no colour edits, since they differ between frames."""
    planar, padding = np.empty((2, 3, *view.size), np.uint8), np.empty((2, *view.size), bool)
    view.render_frames(False, planar, padding)
    frames = tuple(np.ascontiguousarray(planar.transpose(0, 2, 3, 1)))
    masks = tuple(np.dstack([mask * np.uint8(255)] * 3) for mask in padding)
    valid = valid & (warp_difference(masks, flow, valid)[0] == 0)  # skip frame 2's padding
    difference, counted = warp_difference(frames, flow, valid)
    picture = _heat(difference)
    picture[~counted] = _NOT_COMPARED
    if not counted.any():
        return {"warp error: nothing to compare": picture}
    still = warp_difference(frames, 0 * flow, valid)[0][counted].mean()
    return {f"warp error {difference[counted].mean():.1f} (no flow: {still:.1f})": picture}


def draw_prediction(dm: Any, sample: Any, batch: Batch, prediction: Any) -> Example:
    shown = ~batch["padding"][0, 0].numpy()
    unpadded = np.ix_(shown.any(1), shown.any(0))
    flow, valid = _labels(batch, "flow", 0).transpose(1, 2, 0), _labels(batch, "valid", 0)
    if batch["images"].shape[1] > 2:  # a clip is shown by its first pair
        prediction = prediction[0]
    prediction = enlarged_flow(torch.as_tensor(prediction), valid.shape)
    longest = float(np.hypot(flow[..., 0], flow[..., 1]).max()) or 1
    panels = (
        batch["images"][0, 0].permute(1, 2, 0).numpy(),
        flow_to_color(flow, valid, longest),
        flow_to_color(as_float64(prediction).transpose(1, 2, 0), np.ones_like(valid), longest),
    )
    note = "Hue is the direction, and saturation the length on the truth's scale. Black is unknown."
    return Example([panel[unpadded] for panel in panels], note=note)
