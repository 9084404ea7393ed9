"""The preview of a task that has none of its own: a sample's frames, and each of its maps."""

import dataclasses
from typing import Any

import cv2
import numpy as np

from densefeed.errors import counted
from densefeed.pictures.sheet import Shot, Strip, mark_padding
from densefeed.samples import Array


def draw(dm: Any, shot: Shot) -> Strip:
    batch, panels = shot.batch, {"source": shot.sample.frames[0]}
    padding = batch["padding"][0].numpy()
    frames = batch[dm.image_keys[0]][0].numpy().reshape(-1, 3, *padding.shape[-2:])
    first_padding = padding.reshape(-1, *padding.shape[-2:])[0]
    panels["image"] = mark_padding(frames[0].transpose(1, 2, 0), first_padding)
    for name, (values, _) in shot.sample.maps().items():
        if values.ndim == 2 and name in batch and len(known := values[np.isfinite(values)]):
            ends = float(known.min()), float(known.max())
            panels[f"source {name}, {ends[0]:.3g} to {ends[1]:.3g}"] = _shades(values, ends)
            panels[name] = _shades(batch[name][0].numpy(), ends)
    return Strip(panels)


def with_further_maps(strip: Strip, shot: Shot) -> Strip:
    """Any task's strip, and then the first channel of each map that the settings name."""
    panels = dict(strip.panels)
    for name, each in getattr(shot.sample, "further", {}).items():
        values = shot.batch[name][0].numpy()
        values = values.reshape(-1, *values.shape[-2:])[0]
        known = np.isfinite(values) & (values != each.fill)
        if each.instances:  # by rank, and spread out, so that neighbours differ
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
    """Black where a value is not finite."""
    levels = np.interp(np.nan_to_num(values), ends, (0, 255)).astype(np.uint8)
    colors = cv2.applyColorMap(levels, cv2.COLORMAP_VIRIDIS)[..., ::-1]
    return np.where(np.isfinite(values)[..., None], colors, 0).astype(np.uint8)
