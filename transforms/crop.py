"""Crops. A crop selects a window, and later geometry may see beyond it."""

from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar

from numpy.random import Generator

from densefeed.samples import Array
from densefeed.settings import Expect, Natural, Probability, Size
from densefeed.transforms.affine import shift
from densefeed.transforms.render import count_labels, is_balanced
from densefeed.transforms.step import SHOWN_IF_CHANGED, Params
from densefeed.transforms.view import ImageStep, View

Level = Annotated[int, Expect("a grey level from 0 to 255", lambda n: 0 <= n <= 255)]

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
            without a margin. RAFT's never does.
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
