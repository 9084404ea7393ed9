"""Blur, noise and other camera effects. They change the output window, but not its padding."""

import functools
import statistics
from dataclasses import dataclass
from typing import Annotated, ClassVar

import cv2
import numpy as np
from numpy.random import Generator

from densefeed.samples import Array
from densefeed.settings import Expect
from densefeed.transforms import bands
from densefeed.transforms.kernels import jpeg, tones
from densefeed.transforms.pixels import unpadded_frames
from densefeed.transforms.step import Params
from densefeed.transforms.view import ImageStep, View

PositiveRange = Annotated[
    tuple[float, float],
    Expect("[low,high] with 0 < low <= high <= 100", lambda r: 0 < r[0] <= r[1] <= 100),
]
Levels = Annotated[
    tuple[float, float],
    Expect("[low,high] in levels from 0 to 255", lambda r: 0 <= r[0] <= r[1] <= 255),
]
Qualities = Annotated[
    tuple[int, int], Expect("[low,high], whole and from 1 to 100", lambda r: 0 < r[0] <= r[1] < 101)
]


@dataclass
class RandomBlur(ImageStep):
    """A Gaussian blur with a radius of three sigmas. The image is mirrored at its edges.

    Attributes:
        sigma: The range that the Gaussian's deviation is drawn from, in pixels of the output.
    """

    sigma: PositiveRange = (0.1, 2.0)

    def draw(self, target: View, rng: Generator) -> Params:
        return {"sigma": rng.uniform(*self.sigma)}

    def apply(self, target: View, params: Params) -> None:
        side = 2 * int(3 * params["sigma"] + 0.5) + 1
        taps = cv2.getGaussianKernel(side, params["sigma"], cv2.CV_32F)

        def blur(frames: Array, spans: Array) -> None:
            for image in unpadded_frames(frames, spans):
                for plane in image:
                    cv2.sepFilter2D(plane, -1, taps, taps, dst=plane)  # faster than GaussianBlur

        target.edits.append(blur)


@dataclass
class RandomGray(ImageStep):
    """Converts to grey, by writing the BT.601 luma to all three channels."""

    needs_rgb8: ClassVar[bool] = True

    def apply(self, target: View, params: Params) -> None:
        def gray(frames: Array, spans: Array) -> None:
            for frame in frames:
                red, green, blue = frame.reshape(3, -1)
                luma = np.empty_like(red)
                tones.luma(red, green, blue, luma)
                frame[:] = luma.reshape(frame.shape[1:])

        if bands.has_colors(self, target.sample, "RandomGray"):
            target.edits.append(gray)


@dataclass
class RandomGamma(ImageStep):
    """Raises each value, on a scale of 0 to 1, to a power that is uniform within `gamma`."""

    gamma: PositiveRange = (0.8, 1.2)

    def draw(self, target: View, rng: Generator) -> Params:
        return {"gamma": rng.uniform(*self.gamma)}

    def apply(self, target: View, params: Params) -> None:
        def correct(frames: Array, spans: Array) -> None:
            if frames.dtype != np.uint8:
                bands.gamma(frames, spans, params["gamma"])
                return
            lookup = tones.gamma_table(params["gamma"])
            for frame in frames:
                tones.look_up(frame, lookup)

        target.edits.append(correct)


@dataclass
class RandomNoise(ImageStep):
    """Adds Gaussian noise, drawn independently for each channel of each frame.

    Attributes:
        std: The range that the deviation is drawn from, in levels of 255. For images that are not
            8-bit RGB, these levels span each band's range in the view.
    """

    std: Levels = (0.0, 10.0)

    def draw(self, target: View, rng: Generator) -> Params:
        return {"std": rng.uniform(*self.std), "seed": int(rng.integers(1 << 32))}

    def apply(self, target: View, params: Params) -> None:
        def add(frames: Array, spans: Array) -> None:
            # cv2.randn would use a generator that the model shares when there are no workers.
            bits = np.random.SFC64(params["seed"])
            levels = _normal_quantiles() * params["std"]
            if frames.dtype == np.uint8:
                tables, depth = [np.rint(levels).astype(np.int16)] * 3, cv2.CV_8U
            else:
                tables, depth = [levels * step for step in bands.levels(frames, spans)], cv2.CV_32F
            for frame in frames:
                for plane, table in zip(frame, tables, strict=True):
                    picks = bits.random_raw(plane.size // 4 + 1).view(np.uint16)[: plane.size]
                    noise = table.take(picks, mode="wrap").reshape(plane.shape)
                    cv2.add(plane, noise, dst=plane, dtype=depth)

        target.edits.append(add)


@functools.cache
def _normal_quantiles() -> Array:
    """float32 [65536]. Looking a quantile up is several times faster than a normal draw."""
    normal = statistics.NormalDist()
    return np.array([normal.inv_cdf((n + 0.5) / 65536) for n in range(65536)], np.float32)


@dataclass
class RandomJpeg(ImageStep):
    """Compresses the image as a JPEG, at a quality that is uniform within `quality`."""

    quality: Qualities = (30, 95)

    needs_rgb8: ClassVar[bool] = True

    def draw(self, target: View, rng: Generator) -> Params:
        return {"quality": int(rng.integers(*self.quality, endpoint=True))}

    def apply(self, target: View, params: Params) -> None:
        def compress(frames: Array, spans: Array) -> None:
            for image in unpadded_frames(frames, spans):
                jpeg.compress(image, params["quality"])

        if bands.has_colors(self, target.sample, "RandomJpeg"):
            target.edits.append(compress)
