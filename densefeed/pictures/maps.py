"""The preview of a task that has none of its own: a sample's frames, and each of its maps."""

from typing import Any

import cv2
import numpy as np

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


def _shades(values: Array, ends: tuple[float, float]) -> Array:
    """Black where a value is not finite."""
    levels = np.interp(np.nan_to_num(values), ends, (0, 255)).astype(np.uint8)
    colors = cv2.applyColorMap(levels, cv2.COLORMAP_VIRIDIS)[..., ::-1]
    return np.where(np.isfinite(values)[..., None], colors, 0).astype(np.uint8)
