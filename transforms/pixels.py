"""Runs a user's own function as a step."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy.random import Generator

from densefeed.errors import ConfigError
from densefeed.samples import Array
from densefeed.settings import Expect
from densefeed.transforms.kernels.frames import fill_padding
from densefeed.transforms.step import Params
from densefeed.transforms.view import ImageStep, View


def unpadded_frames(frames: Array, spans: Array) -> Array:
    """Return the slice [F,C,h,w] of `frames` around the image, for edits that read neighbours.

    Padding inside the slice is filled with the image's edge. If everything is padding, the slice
    has no frames.
    """
    starts, ends = spans[..., 0], spans[..., 1]
    if (ends - starts).min() == frames.shape[-1]:
        return frames
    shown = starts < ends
    rows = np.flatnonzero(shown.any(0))
    if not len(rows):
        return frames[:0]
    box = frames[..., rows[0] : rows[-1] + 1, starts[shown].min() : ends[shown].max()]
    if (ends - starts)[shown].sum() < box[:, 0].size:
        fill_padding(frames, spans, True, np.empty(frames[:, 0].shape, bool))
    return box


@dataclass
class EditPixels(ImageStep):
    """Calls `function(frames, rng)` on the rendered frames, in training.

    The frames are uint8 RGB [F,H,W,3], two for flow and one for segmentation. Deeper images and
    other bands are float32 [F,H,W,C], in stored units. The result has the same shape and type. It
    must not move the image, since the labels would not follow. Padding repeats the image's edge
    during the call, and is restored after it.
    """

    function: Annotated[Callable[[Array, Generator], Array], Expect("a step, or a function")]

    def draw(self, target: View, rng: Generator) -> Params:
        return {"seed": int(rng.integers(1 << 32))}

    def apply(self, target: View, params: Params) -> None:
        def edit(frames: Array, spans: Array) -> None:
            fill_padding(frames, spans, True, np.empty(frames[:, 0].shape, bool))
            pixels = frames.transpose(0, 2, 3, 1)
            result = np.asarray(self.function(pixels.copy(), np.random.default_rng(params["seed"])))
            if result.shape != pixels.shape or result.dtype != frames.dtype:
                raise ConfigError(
                    f"{self.describe()} returned {result.dtype} {list(result.shape)}, but must"
                    f" return the frames as {frames.dtype} {list(pixels.shape)}."
                )
            pixels[...] = result

        target.edits.append(edit)
