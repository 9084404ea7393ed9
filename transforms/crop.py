"""Crops. A crop only selects a window, so a later rotation or zoom may show pixels outside it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar

import cv2
import numpy as np
from numpy.random import Generator

from densefeed.errors import ConfigError
from densefeed.samples import Array, SegmentationSample, read_only
from densefeed.settings import Expect, Natural, Probability, Size
from densefeed.transforms.affine import Affine, resize, shift
from densefeed.transforms.render import count_labels, is_balanced
from densefeed.transforms.step import SHOWN_IF_CHANGED, Params
from densefeed.transforms.view import ImageStep, View

Level = Annotated[int, Expect("a grey level from 0 to 255", lambda n: 0 <= n <= 255)]
ObjectClasses = Annotated[Sequence[str | int], Expect("a list of class names or numbers", bool)]

_TRIES = 10


@dataclass
class Crop(ImageStep):
    """A window of `size` (height, width). A smaller image is padded."""

    size: Size

    def apply(self, target: View, params: Params) -> None:
        target.move(shift(-params["left"], -params["top"]), self.size)


@dataclass
class CenterCrop(Crop):
    """Crops the middle of the image. It also applies in validation and test."""

    deterministic: ClassVar[bool] = True

    def draw(self, target: View, rng: Generator) -> Params:
        return self.settle(target)

    def settle(self, target: View) -> Params:
        top, left = (
            int((side - crop) / 2) for side, crop in zip(target.size, self.size, strict=True)
        )
        return {"top": top, "left": left}


@dataclass
class RandomCrop(Crop):
    """Crops at a uniform offset. With rare-class sampling, the offset is drawn up to ten more
    times, until the window shows the class that the sample was chosen for.

    Attributes:
        margin_bottom: Pixels by which the draw may overshoot the bottom before it is clamped,
            which favours that edge, as RAFT's sparse recipe does.
        margin_sides: The same for left and right.
        max_class_share: Below 1, try up to ten times for a window in which no class takes this
            share of the labelled pixels, as mmsegmentation's `cat_max_ratio` does.
        last_offset: Whether the window may touch the bottom or the right edge of a larger image
            without a margin. RAFT's crop never does.
        fill: The grey level that a smaller image is padded with. None leaves it to `Pad`.
    """

    margin_bottom: Natural = 0
    margin_sides: Natural = 0
    max_class_share: Probability = 1.0
    last_offset: bool = field(default=True, kw_only=True, metadata=SHOWN_IF_CHANGED)
    fill: Level | None = field(default=None, kw_only=True, metadata=SHOWN_IF_CHANGED)

    def apply(self, target: View, params: Params) -> None:
        super().apply(target, params)
        target.crop_fill = self.fill

    def draw(self, target: View, rng: Generator) -> Params:
        window = self._balanced_window(target, rng)
        if not (target.draws and target.draws.wanted):
            return window
        wanted, pixels = target.draws.wanted
        for _ in range(_TRIES):
            if self._count_classes(target, window)[wanted] > pixels:
                break
            window = self._balanced_window(target, rng)
        return window | {"for_class": wanted}

    def _count_classes(self, view: View, window: Params) -> Array:
        sample: Any = view.sample
        to_source = view.to_source[0] @ shift(window["left"], window["top"])
        return count_labels(sample.label, to_source, self.size)[:-1]  # without the ignore value

    def _balanced_window(self, target: View, rng: Generator) -> Params:
        label = getattr(target.sample, "label", None)
        if self.max_class_share < 1 and label is not None:
            for _ in range(_TRIES):
                window = self._window(target, rng)
                to_source = target.to_source[0] @ shift(window["left"], window["top"])
                if is_balanced(label, to_source, self.size, self.max_class_share):
                    return window
        return self._window(target, rng)

    def _window(self, view: View, rng: Generator) -> Params:
        def offset(room: int, before: int, after: int) -> int:
            room = max(room, 0)
            choices = before + room + max(after, int(self.last_offset))
            return min(max(int(rng.random() * choices) - before, 0), room)

        return {
            "top": offset(view.size[0] - self.size[0], 0, self.margin_bottom),
            "left": offset(view.size[1] - self.size[1], self.margin_sides, self.margin_sides),
        }


@dataclass
class ForegroundCrop(RandomCrop):
    """A random crop that, with `foreground_p`, contains a labelled object.

    It chooses one of the object classes that the image has, then a pixel of that class, and then
    a window that contains the pixel, each uniformly. An image with no object gets a uniform window.
    A later step, such as a rotation, may move the object out again.

    Attributes:
        foreground_p: The probability that the window is made to contain an object.
        classes: The names or numbers of the object classes. The default is every class but the one
            named background, or but class 0 if none has that name.
    """

    foreground_p: Probability = field(default=0.5, kw_only=True)
    classes: ObjectClasses | None = field(default=None, kw_only=True)

    # No task takes it in `aug`. Only the `crop` setting turns its class names into numbers.
    tasks: ClassVar[tuple[str, ...]] = ()

    def _window(self, view: View, rng: Generator) -> Params:
        window = super()._window(view, rng)
        if rng.random() >= self.foreground_p or not (found := self._object_pixel(view, rng)):
            return window
        number, pixel = found
        for key, at, side, length in zip(("top", "left"), pixel, view.size, self.size, strict=True):
            first, last = max(at - length + 1, 0), min(at, max(side - length, 0))
            window[key] = int(rng.integers(first, last, endpoint=True))
        return window | {"with_class": number}

    def _object_pixel(self, view: View, rng: Generator) -> tuple[int, tuple[int, int]] | None:
        """A class and the (y, x) of one of its pixels in the output so far, if there is one."""
        if not isinstance(view.sample, SegmentationSample):
            raise ConfigError("ForegroundCrop needs segmentation labels. Use crop=random.")
        if (label := view.sample.label) is None:
            return None
        to_output = resize(view.sample.size, view.size)
        # A shrink can lose a thin object, and a canvas can cut it off, so look at what is left.
        if view.to_source[0] != to_output.inverse() or min(to_output.xx, to_output.yy) < 1:
            label, to_output = read_only(view.render_map("label")), Affine()
        counts = count_labels(label, Affine(), label.shape[:2])[:-1]  # without the ignore value
        present = np.flatnonzero(counts).tolist()
        objects = [n for n in present if (n in self.classes if self.classes else n > 0)]
        if not objects:
            return None
        number = objects[rng.integers(len(objects))]
        y, x = _nth_pixel(label == number, int(rng.integers(counts[number])))
        xx, _, x0, _, yy, y0 = to_output
        return number, (round(yy * y + y0), round(xx * x + x0))


def _nth_pixel(mask: Array, n: int) -> tuple[int, int]:
    """The (y, x) of the n-th true pixel of bool [H,W]. Listing them all would be far slower."""
    ends = cv2.reduce(mask.view(np.uint8), 1, cv2.REDUCE_SUM, dtype=cv2.CV_32S).cumsum()
    y = int(np.searchsorted(ends, n, side="right"))
    return y, int(np.flatnonzero(mask[y])[n - ends[y]])
