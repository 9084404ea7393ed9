"""The preview of a flow sample."""

import copy
from typing import Any

import cv2
import numpy as np

from densefeed.checks.flow import warp_difference
from densefeed.formats.flow import split_valid
from densefeed.pictures.sheet import Shot, Strip, mark_padding
from densefeed.samples import Array
from densefeed.transforms.render import render_frames
from densefeed.transforms.view import View

# Middlebury's wheel: from each of these colours to the next in so many entries.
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


def flow_to_color(flow: Array, valid: Array, longest: float) -> Array:
    """uint8 RGB [H,W,3] by Middlebury's wheel, saturated at `longest` pixels. Unknown is black."""
    u, v = np.moveaxis(flow.astype(np.float64) / longest, -1, 0)
    length = np.hypot(u, v)[..., None]
    place = (np.arctan2(-v, -u) / np.pi + 1) / 2 * (len(_WHEEL) - 1)
    first, blend = place.astype(int), (place % 1)[..., None]
    color = (1 - blend) * _WHEEL[first] + blend * _WHEEL[(first + 1) % len(_WHEEL)]
    color = np.where(length <= 1, 1 - length * (1 - color), 0.75 * color)
    return np.asarray(np.floor(255 * color) * valid[..., None], np.uint8)


def draw(dm: Any, shot: Shot) -> Strip:
    sample, batch = shot.sample, shot.batch
    frames = tuple(np.ascontiguousarray(batch["images"][0].permute(0, 2, 3, 1)))
    padding = batch["padding"][0].numpy()
    height, width = sample.size
    source = {f"source frame 1, {height}x{width}": sample.frames[0]}
    output = {
        f"frame 1, {padding.shape[1]}x{padding.shape[2]}": mark_padding(frames[0], padding[0]),
        "frame 2": mark_padding(frames[1], padding[1]),
    }
    if sample.flow is None:
        return Strip(source | {"source frame 2": sample.frames[1]} | output)
    flow, valid = batch["flow"][0].permute(1, 2, 0).numpy(), batch["valid"][0].numpy()
    source |= _flow_panel("source flow", *split_valid(sample.flow))
    return Strip(
        source
        | output
        | _flow_panel("flow", flow, valid)
        | _error_panel(shot.plans[0], flow, valid)
    )


def _flow_panel(name: str, flow: Array, valid: Array) -> dict[str, Array]:
    longest = float(np.hypot(flow[..., 0], flow[..., 1]).max())
    known = "" if valid.all() else f", {valid.mean():.0%} known"
    return {f"{name}, up to {longest:.0f} px{known}": flow_to_color(flow, valid, longest + 1e-5)}


def _error_panel(view: View, flow: Array, valid: Array) -> dict[str, Array]:
    """The error of the geometry alone: colour steps differ between the frames on purpose."""
    view = copy.copy(view)
    view.edits = []
    planar, padding = np.empty((2, 3, *view.size), np.uint8), np.empty((2, *view.size), bool)
    render_frames(view, False, planar, padding)
    frames = tuple(np.ascontiguousarray(planar.transpose(0, 2, 3, 1)))
    masks = tuple(np.dstack([mask * np.uint8(255)] * 3) for mask in padding)
    valid = valid & (warp_difference(masks, flow, valid)[0] == 0)  # not into frame 2's padding
    difference, counted = warp_difference(frames, flow, valid)
    heat = (difference * (255 / _WORST_SHOWN)).clip(0, 255).astype(np.uint8)
    picture = cv2.applyColorMap(heat, cv2.COLORMAP_INFERNO)[..., ::-1].copy()
    picture[~counted] = 70
    if not counted.any():
        return {"warp error: nothing to compare": picture}
    still = warp_difference(frames, 0 * flow, valid)[0][counted].mean()
    return {f"warp error {difference[counted].mean():.1f} (no flow: {still:.1f})": picture}
