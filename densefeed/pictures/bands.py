"""Converts a sample and its batch to 8-bit RGB, because the pictures can draw nothing else."""

import copy
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from densefeed.formats.stretch import Stretch
from densefeed.pictures.sheet import Shot
from densefeed.samples import Batch, ImageSample, is_rgb8, read_only
from densefeed.transforms.view import View


def as_rgb(dm: Any, sample: Any, batch: Batch) -> tuple[Any, Batch]:
    """Convert a sample, and a batch of only that sample, with the same contrast stretch."""
    if not isinstance(sample, ImageSample) or is_rgb8(sample.frames[0]):
        return sample, batch
    stretch = Stretch(sample.frames)
    return _sample(sample, stretch), _batch(dm, batch, stretch)


def shot_as_rgb(dm: Any, shot: Shot, bands: Sequence[int] | None) -> Shot:
    """Convert the source and the output with the same stretch, so colour changes stay visible."""
    if not isinstance(shot.sample, ImageSample) or (is_rgb8(shot.sample.frames[0]) and not bands):
        return shot
    stretch = Stretch(shot.sample.frames, bands)
    plans = [_view(view, stretch) for view in shot.plans]
    return Shot(shot.key, _sample(shot.sample, stretch), plans, _batch(dm, shot.batch, stretch))


def _sample(sample: ImageSample, stretch: Stretch) -> ImageSample:
    return dataclasses.replace(sample, frames=tuple(read_only(stretch(f)) for f in sample.frames))


def _view(view: View, stretch: Stretch) -> View:
    shown = copy.copy(view)
    shown.stored = _sample(view.stored, stretch)
    shown.sample = _sample(view.sample, stretch)
    shown.partners = tuple(_view(partner, stretch) for partner in view.partners)
    return shown


def _batch(dm: Any, batch: Batch, stretch: Stretch) -> Batch:
    shown = dict(batch)
    for key in batch.keys() & {*dm.image_keys, "image_strong", "partner_image"}:
        images = stretch(np.moveaxis(batch[key].numpy(), -3, -1))
        shown[key] = torch.from_numpy(np.moveaxis(images, -1, -3))
    return shown
