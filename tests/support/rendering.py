"""A small image, and a function that renders it through some steps."""

import numpy as np
from PIL import Image

from densefeed.samples import Draws, ImageSample, read_only
from densefeed.transforms import (
    Affine,
    View,
)
from densefeed.transforms.step import Chain

SMALL = ("dataset.num_samples=8", "dataset.size=[32,48]")
GRAIN = np.random.default_rng(0).integers(256, size=(12, 16, 3), dtype=np.uint8)
PHOTO = np.asarray(Image.fromarray(GRAIN).resize((61, 47), Image.Resampling.BICUBIC))


def rendered(*steps, frames=(PHOTO,), size=None, dirt=0, seed=0):
    """int [F,H,W,3], and the padding [F,H,W]. `dirt` is what the memory held before."""
    view = View(ImageSample(tuple(map(read_only, frames))))
    view.move(Affine(x0=3.0, y0=5.0) if size else Affine(), size)
    Chain(dict(zip("abc", steps, strict=False))).run(view, Draws(seed, 0, 0))
    out = np.full((len(frames), 3, *view.size), dirt, np.uint8)
    view.render_frames(False, out, padding := np.empty(out[:, 0].shape, bool))
    return out.transpose(0, 2, 3, 1).astype(int), padding
