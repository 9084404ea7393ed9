"""Colour steps. They act on the output window after the geometry, and never on padding."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np
from numpy.random import Generator

from densefeed.samples import Array
from densefeed.settings import Expect, NonNegative, Probability
from densefeed.transforms.kernels import color
from densefeed.transforms.step import Params
from densefeed.transforms.view import ImageStep, View

HueShift = Annotated[float, Expect("a share of a turn from 0 to 0.5", lambda x: 0 <= x <= 0.5)]
Spread = Annotated[
    float, Expect("a number from 0 to 2", lambda x: 0 <= x <= color.LARGEST_FACTOR - 1)
]
WholeRange = Annotated[
    tuple[int, int], Expect("[low,high], whole and from 1 up", lambda r: 1 <= r[0] <= r[1])
]


@dataclass
class _Recolor:
    """An edit that runs a program on the chosen frames, taken as one picture."""

    frames: slice
    program: list[tuple[int, float]]

    def __call__(self, frames: Array, spans: Array) -> None:
        color.recolor(frames[self.frames], spans[self.frames], np.array(self.program, np.float32))


def _recolor(view: View, frames: slice, program: list[tuple[int, float]]) -> None:
    last = view.edits[-1] if view.edits else None
    if isinstance(last, _Recolor) and last.frames == frames:
        last.program += program  # neighbouring steps share one pass
    elif program:
        view.edits.append(_Recolor(frames, program))


@dataclass
class ColorJitter(ImageStep):
    """torchvision's jitter: four operations in a random order.

    Attributes:
        brightness: Its factor is uniform within this of 1; likewise `contrast` and `saturation`.
        hue: The most that the hue turns either way, as a share of a full turn.
        asymmetric_p: The probability that each frame has a draw of its own.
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
        return {"draws": [self._amounts(rng) for _ in range(count)]}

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
class PhotometricDistortion(ImageStep):
    """mmsegmentation's colour step: four operations, each with probability `each_p`.

    Attributes:
        brightness: The most that is added or taken away, in levels of 255.
        contrast: Its gain is uniform within this of 1, and no mean is removed.
        saturation: Likewise for HSV's S.
        hue: The most that the hue turns, in whole units of 2 degrees.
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
            amounts["contrast"] = amounts.pop("contrast")  # last, not second
        return {name: amount for name, amount in amounts.items() if rng.random() < self.each_p}

    def apply(self, target: View, params: Params) -> None:
        _recolor(target, slice(None), [(self._OPERATIONS[n], a) for n, a in params.items()])


@dataclass
class RandomErase(ImageStep):
    """Fills rectangles of the last frame with its mean colour. The labels stay as they are.

    Attributes:
        count: The fewest and the most rectangles.
        side: The shortest and the longest side, in pixels.
    """

    count: WholeRange = (1, 2)
    side: WholeRange = (50, 99)

    def draw(self, target: View, rng: Generator) -> Params:
        def whole(low: int, high: int) -> int:
            return low + int(rng.random() * (high - low + 1))

        height, width = target.size
        boxes = [
            (whole(0, height - 1), whole(0, width - 1), whole(*self.side), whole(*self.side))
            for _ in range(whole(*self.count))
        ]
        return {"boxes": boxes}  # top, left, height, width

    def apply(self, target: View, params: Params) -> None:
        def erase(frames: Array, spans: Array) -> None:
            boxes = np.array(params["boxes"], np.int64)
            if target.window:  # padding has moved the picture since the draw
                boxes[:, :2] += target.window[:2]
            color.erase(frames[-1], spans[-1], boxes)

        target.edits.append(erase)
