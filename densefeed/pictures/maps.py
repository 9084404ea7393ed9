"""Pictures of per-pixel maps: the default for a user's task, and the `dataset.maps` panels."""

import dataclasses
from typing import Any

import cv2
import numpy as np

from densefeed.errors import counted
from densefeed.metrics.base import as_float64
from densefeed.pictures.examples import Example
from densefeed.pictures.sheet import Shot, Strip, mark_padding
from densefeed.samples import Array, Batch


def draw(dm: Any, shot: Shot) -> Strip:
    batch, panels = shot.batch, {"source": shot.sample.frames[0]}
    padding = batch["padding"][0].numpy()
    frames = batch[dm.image_keys[0]][0].numpy().reshape(-1, 3, *padding.shape[-2:])
    first_padding = padding.reshape(-1, *padding.shape[-2:])[0]
    panels["image"] = mark_padding(frames[0].transpose(1, 2, 0), first_padding)
    for name, (values, _) in shot.sample.maps().items():
        known = values[np.isfinite(values)]
        if name in batch and len(known):
            ends = float(known.min()), float(known.max())
            panels[f"source {name}, {ends[0]:.3g} to {ends[1]:.3g}"] = _shades(values, ends)
            panels[name] = _shades(batch[name][0].numpy(), ends)
    return Strip(panels)


def draw_prediction(dm: Any, sample: Any, batch: Batch, prediction: Any) -> Example:
    """Colour the sample's first map and its prediction, each [H,W,...], on one scale."""
    name = next(iter(sample.maps()))
    truth = as_float64(batch[name][0])
    known = truth[np.isfinite(truth)]
    ends = (known.min(), known.max()) if len(known) else (0, 1)
    image = batch[dm.image_keys[0]][0].reshape(-1, 3, *truth.shape[:2])[0].permute(1, 2, 0)
    panels = (image.numpy(), _shades(truth, ends), _shades(as_float64(prediction), ends))
    return Example(panels, note=f"Colours span each sample's true {name}. Black is unknown.")


def with_further_maps(strip: Strip, shot: Shot) -> Strip:
    """Add a panel to `strip` for each map in `dataset.maps`. It shows the map's first channel."""
    panels = dict(strip.panels)
    for name, each in getattr(shot.sample, "further", {}).items():
        values = shot.batch[name][0].numpy()
        values = values.reshape(-1, *values.shape[-2:])[0]
        known = np.isfinite(values) & (values != each.fill)
        if each.instances:  # the golden ratio gives consecutive ids different colours
            ids, ranks = np.unique(values[known], return_inverse=True)
            levels = np.full(values.shape, np.nan)
            levels[known] = ranks * 0.618 % 1
            panels[f"{name}, {counted(len(ids), 'id')}"] = _shades(levels, (0, 1))
        else:
            ends = (values[known].min(), values[known].max()) if known.any() else (0, 0)
            span = f"{ends[0]:.4g} to {ends[1]:.4g}" if known.any() else "all unknown"
            panels[f"{name}, {span}"] = _shades(np.where(known, values, np.nan), ends)
    return dataclasses.replace(strip, panels=panels)


def _shades(values: Array, ends: tuple[float, float]) -> Array:
    """Colour a map [H,W,...] from `ends[0]` to `ends[1]`. Values that are not finite are black.

    Three channels are shown as red, green and blue. Otherwise only the first channel is shown.
    """
    values = values.reshape(*values.shape[:2], -1)
    if values.shape[2] != 3:
        values = values[..., :1]
    colors = np.interp(np.nan_to_num(values), ends, (0, 255)).astype(np.uint8)
    if values.shape[2] == 1:
        colors = np.asarray(cv2.applyColorMap(colors, cv2.COLORMAP_VIRIDIS))[..., ::-1]
    return np.where(np.isfinite(values).all(2, keepdims=True), colors, 0).astype(np.uint8)
