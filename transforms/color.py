"""Colour steps. They change the output window after the geometry, and never its padding.

RAFT recolours and erases whole frames before it crops them. For flow, the same result comes from
placing rectangles in the source and taking means from a sample of the source's pixels.
"""

import functools
from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np
from numpy.random import Generator

from densefeed.samples import Array, ImageSample, is_rgb8
from densefeed.settings import Expect, NonNegative, Probability
from densefeed.transforms import bands
from densefeed.transforms.affine import shift
from densefeed.transforms.kernels import color
from densefeed.transforms.kernels.resample import find_spans
from densefeed.transforms.step import Params
from densefeed.transforms.view import ImageStep, View
from densefeed.transforms.warps import affine_part

HueShift = Annotated[float, Expect("a share of a turn from 0 to 0.5", lambda x: 0 <= x <= 0.5)]
Spread = Annotated[
    float, Expect("a number from 0 to 2", lambda x: 0 <= x <= color.LARGEST_FACTOR - 1)
]
WholeRange = Annotated[
    tuple[int, int], Expect("[low,high], whole and from 1 up", lambda r: 1 <= r[0] <= r[1])
]

_NEED_COLORS = ("hue", "saturation")
_FOR_ANY_BANDS = (color.MULTIPLY, color.ADD, color.CONTRAST)


@functools.cache
def _sample_spans(frames: int) -> Array:
    return np.full((frames, 1, 2), (0, color.SAMPLED_PIXELS), np.int32)


@dataclass
class _WholeFrames:
    """A flow sample's uncropped frames, and the colour edits made before the step that has this."""

    frames: tuple[Array, ...]
    edits: list["_Recolor"]
    # Holds the sampled pixels, from their first use. It is a list so that later edits can share it.
    sampled: list[Array]

    def sample(self, which: slice) -> tuple[Array, Array]:
        """Evenly spread pixels of the chosen frames after the edits, as frames and their spans."""
        if not self.sampled:
            self.sampled.append(np.empty((len(self.frames), 3, 1, color.SAMPLED_PIXELS), np.uint8))
            for frame, out in zip(self.frames, self.sampled[0], strict=True):
                color.sample_pixels(frame, out)
        pixels, spans = self.sampled[0].copy(), _sample_spans(len(self.frames))
        for edit in self.edits:
            color.recolor(pixels[edit.frames], spans[edit.frames], edit.lines())
        return pixels[which], spans[which]


@dataclass
class _Recolor:
    """An edit that runs a colour program on the chosen frames, treated as one image.

    The program is a list of operations from `kernels/color.py`, each with its amount.
    Contrast uses the mean of `source`. If `source` is None, it uses the mean of the output.
    """

    frames: slice
    program: list[tuple[int, float]]
    source: _WholeFrames | None

    def lines(self) -> Array:
        return np.array(self.program, np.float32)

    def __call__(self, frames: Array, spans: Array) -> None:
        output = frames[self.frames], spans[self.frames]
        if frames.dtype != np.uint8:
            _recolor_bands(*output, self.program)
            return
        reference = self.source.sample(self.frames) if self.source else output
        color.recolor_like(*output, self.lines(), *reference)


def _recolor_bands(frames: Array, spans: Array, program: list[tuple[int, float]]) -> None:
    """Run brightness and contrast on float32 frames, as one gain and one offset for each band."""
    black, white, mean = bands.extremes_and_means(frames, spans)
    gain, offset = 1.0, np.zeros_like(mean)
    for operation, amount in program:
        if operation == color.ADD:
            offset += amount * (white - black) / 255
        else:
            pivot = black if operation == color.MULTIPLY else gain * mean + offset
            gain, offset = amount * gain, amount * (offset - pivot) + pivot
    frames *= gain
    frames += offset


@dataclass
class _Erase:
    """An edit that fills boxes of the last frame with the mean of `source`, or of the output."""

    view: View
    boxes: list[tuple[int, int, int, int]]
    source: _WholeFrames | None

    def __call__(self, frames: Array, spans: Array) -> None:
        view = self.view
        # Later steps may have moved the image since the boxes were drawn.
        if _is_flow(view):
            to_canvas, (rows, columns) = affine_part(view.to_source[-1]), view.sample.size
        else:
            top, left, rows, columns = view.window or (0, 0, *view.size)
            to_canvas = shift(-left, -top)
        rectangles = np.empty((len(self.boxes), *spans.shape[1:]), np.int32)
        for (top, left, height, width), out in zip(self.boxes, rectangles, strict=True):
            size = min(height, rows - top), min(width, columns - left)
            to_box = shift(-left, -top) @ to_canvas
            find_spans(to_box.floats(), size, (0, 0, *frames.shape[2:]), out)
        pixels, inside = self.source.sample(slice(None)) if self.source else (frames, spans)
        if frames.dtype == np.uint8:
            color.erase(frames[-1], rectangles, pixels[-1], inside[-1])
            return
        x = np.arange(frames.shape[-1])
        erased = ((x >= rectangles[..., :1]) & (x < rectangles[..., 1:])).any(0)
        np.copyto(frames[-1], bands.extremes_and_means(frames[-1:], spans[-1:])[2], where=erased)


def _is_flow(view: View) -> bool:
    return len(view.to_source) > 1


def _source_of(view: View) -> _WholeFrames | None:
    """The frames that the next step takes its mean from, or None if it must use the output.

    The earlier edits must be repeated on these frames, which is possible only for colour programs.
    """
    if not _is_flow(view) or not is_rgb8(view.sample.frames[0]):
        return None
    if not all(isinstance(edit, _Recolor | _Erase) for edit in view.edits):
        return None
    recolors = [edit for edit in view.edits if isinstance(edit, _Recolor)]
    earlier = recolors[0].source if recolors else None
    if earlier and earlier.frames is view.sample.frames:
        return _WholeFrames(earlier.frames, recolors, earlier.sampled)
    return _WholeFrames(view.sample.frames, recolors, [])


def _recolor(view: View, frames: slice, program: list[tuple[int, float]]) -> None:
    if any(operation not in _FOR_ANY_BANDS for operation, _ in program):
        bands.require_rgb8(view.sample, "A change of hue or saturation")
    last = view.edits[-1] if view.edits else None
    if isinstance(last, _Recolor) and last.frames == frames:
        last.program += program  # Neighbouring steps share one pass over the pixels.
    elif program:
        view.edits.append(_Recolor(frames, program, _source_of(view)))


class _ColorStep(ImageStep):
    """A step with the settings `hue` and `saturation`, which need 8-bit RGB."""

    def check_bands(self, sample: ImageSample) -> None:
        if asked := [name for name in _NEED_COLORS if getattr(self, name)]:
            what = f"{type(self).__name__}'s {asked[0]}"
            bands.has_colors(self, sample, what, "Set its hue and saturation to 0")

    def _possible(self, view: View, amounts: Params) -> Params:
        """The drawn `amounts`, without hue and saturation if the frames are not 8-bit RGB."""
        if is_rgb8(view.sample.frames[0]):
            return amounts
        self.check_bands(view.sample)
        return {name: amount for name, amount in amounts.items() if name not in _NEED_COLORS}


@dataclass
class ColorJitter(_ColorStep):
    """torchvision's jitter: four operations in a random order.

    Contrast uses the mean of the whole source frames for flow, and of the output otherwise.

    Attributes:
        brightness: The factor is uniform in 1 +/- this. `contrast` and `saturation` work alike.
        hue: The largest hue shift in either direction, as a share of a full turn.
        asymmetric_p: The probability that each frame gets its own random values.
    """

    brightness: Spread = 0.4
    contrast: Spread = 0.4
    saturation: Spread = 0.4
    hue: HueShift = 0.5 / 3.14
    asymmetric_p: Probability = 0.0

    _OPERATIONS: ClassVar[dict[str, int]] = {
        "brightness": color.MULTIPLY,
        "contrast": color.CONTRAST,
        "saturation": color.SATURATION,
        "hue": color.HUE,
    }

    def draw(self, target: View, rng: Generator) -> Params:
        count = len(target.to_source) if rng.random() < self.asymmetric_p else 1
        return {"draws": [self._possible(target, self._amounts(rng)) for _ in range(count)]}

    def _amounts(self, rng: Generator) -> dict[str, float]:
        amounts = {}
        for name in sorted(self._OPERATIONS, key=lambda _: rng.random()):
            most = getattr(self, name)
            low, high = (-most, most) if name == "hue" else (max(0, 1 - most), 1 + most)
            amount = low + (high - low) * rng.random()
            if most:
                amounts[name] = amount
        return amounts

    def apply(self, target: View, params: Params) -> None:
        for frame, amounts in enumerate(params["draws"]):
            frames = slice(frame, frame + 1) if len(params["draws"]) > 1 else slice(None)
            _recolor(target, frames, [(self._OPERATIONS[n], a) for n, a in amounts.items()])


@dataclass
class PhotometricDistortion(_ColorStep):
    """mmsegmentation's colour step: four operations, each with probability `each_p`.

    Attributes:
        brightness: The largest value that is added or subtracted, on a scale of 0 to 255.
        contrast: The gain is uniform in 1 +/- this. The mean is not subtracted first.
        saturation: The gain of HSV's S is uniform in 1 +/- this.
        hue: The largest hue shift, in whole units of 2 degrees.
    """

    brightness: NonNegative = 32.0
    contrast: Probability = 0.5
    saturation: Probability = 0.5
    hue: Annotated[int, Expect("a whole number from 0 to 90", lambda n: 0 <= n <= 90)] = 18
    each_p: Probability = 0.5

    _OPERATIONS: ClassVar[dict[str, int]] = {
        "brightness": color.ADD,
        "contrast": color.MULTIPLY,
        "saturation": color.HSV_SATURATION,
        "hue": color.HUE,
    }

    def draw(self, target: View, rng: Generator) -> Params:
        amounts = {
            "brightness": self.brightness * (2 * rng.random() - 1),
            "contrast": 1 + self.contrast * (2 * rng.random() - 1),
            "saturation": 1 + self.saturation * (2 * rng.random() - 1),
            "hue": (int(2 * self.hue * rng.random()) - self.hue) / 180,
        }
        if rng.random() < 0.5:
            amounts["contrast"] = amounts.pop("contrast")  # This moves contrast to the end.
        taken = {name: amount for name, amount in amounts.items() if rng.random() < self.each_p}
        return self._possible(target, taken)

    def apply(self, target: View, params: Params) -> None:
        _recolor(target, slice(None), [(self._OPERATIONS[n], a) for n, a in params.items()])


@dataclass
class RandomErase(ImageStep):
    """Fills rectangles of the last frame with its mean colour. The labels stay as they are.

    For flow, the rectangles and the mean refer to the whole source frame, as in RAFT. A rectangle
    is then zoomed with the image, and may miss the crop. For other tasks they refer to the output.

    Attributes:
        count: The fewest and the most rectangles.
        side: The shortest and the longest side, in pixels.
    """

    count: WholeRange = (1, 2)
    side: WholeRange = (50, 99)

    def draw(self, target: View, rng: Generator) -> Params:
        def whole(low: int, high: int) -> int:
            return low + int(rng.random() * (high - low + 1))

        height, width = target.sample.size if _is_flow(target) else target.size
        boxes = [
            (whole(0, height - 1), whole(0, width - 1), whole(*self.side), whole(*self.side))
            for _ in range(whole(*self.count))
        ]
        return {"boxes": boxes}  # top, left, height, width

    def apply(self, target: View, params: Params) -> None:
        target.edits.append(_Erase(target, params["boxes"], _source_of(target)))
