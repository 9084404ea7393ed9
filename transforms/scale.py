"""Steps that change the image's size. `Resize` runs after the crop, and the others before it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, ClassVar

from numpy.random import Generator

from densefeed.formats.limits import MAX_PIXELS
from densefeed.settings import (
    Count,
    Expect,
    Fraction,
    Natural,
    NonNegative,
    Probability,
    Range,
    SettingError,
    Size,
)
from densefeed.transforms.affine import Affine, resize
from densefeed.transforms.render import Filter
from densefeed.transforms.step import SHOWN_IF_CHANGED, Params
from densefeed.transforms.view import ImageStep, View

Log2Zoom = Annotated[float, Expect("a power of two from -8 to 8", lambda x: abs(x) <= 8)]
PositiveRange = Annotated[Range, Expect("[low,high] with 0 < low <= high", lambda r: r[0] > 0)]


@dataclass
class Scale(ImageStep):
    """Resizes to the drawn `size`. Flow's u and v each change by their own ratio."""

    after_crop: ClassVar[bool] = False
    filter: ClassVar[Filter] = "auto"

    def apply(self, target: View, params: Params) -> None:
        height, width = (max(1, side) for side in params["size"])
        if target.crop_size is None and height * width > MAX_PIXELS:
            problem = f"gives {height}x{width} pixels, over the limit. Zoom less, or add a crop."
            raise SettingError("", "scale", problem)
        target.move(resize(self._canvas(target), (height, width)), (height, width))
        if self.filter != "auto":
            target.filter = self.filter

    def _canvas(self, view: View) -> tuple[int, int]:
        """The height and width of the region that is resized. It starts at the top left corner."""
        return view.size


@dataclass
class Resize(Scale):
    """Resizes to a fixed `size` (height, width). It also applies in validation and test."""

    size: Size

    after_crop: ClassVar[bool] = True

    def draw(self, target: View, rng: Generator) -> Params:
        return self.settle(target)

    def settle(self, target: View) -> Params:
        return {"size": self.size}


@dataclass
class RandomScale(Scale):
    """Zooms by 2^U(min_log2, max_log2). The defaults are RAFT's for FlyingChairs.

    As in RAFT, each vector of sparse flow moves to one output pixel, so a zoom leaves gaps.

    Attributes:
        stretch_p: The probability that each axis gets an additional, independent zoom of
            2^U(-stretch_log2, stretch_log2).
        crop_margin: The zoom is raised until the image exceeds the crop by this many pixels.
            With None, the zoom is not raised, and a smaller image is padded.
    """

    min_log2: Log2Zoom = -0.1
    max_log2: Log2Zoom = 1.0
    stretch_p: Probability = 0.8
    stretch_log2: Annotated[NonNegative, Expect("a number from 0 to 4", lambda x: x <= 4)] = 0.2
    crop_margin: Natural | None = 8

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.min_log2 > self.max_log2:
            problem = f"is {self.min_log2}, but must not exceed max_log2, {self.max_log2}."
            raise SettingError(type(self).__name__, "min_log2", problem)

    def draw(self, target: View, rng: Generator) -> Params:
        height, width = self._canvas(target)
        x = y = 2 ** rng.uniform(self.min_log2, self.max_log2)
        if rng.random() < self.stretch_p:
            x *= 2 ** rng.uniform(-self.stretch_log2, self.stretch_log2)
            y *= 2 ** rng.uniform(-self.stretch_log2, self.stretch_log2)
        if target.crop_size and self.crop_margin is not None:
            needed = [side + self.crop_margin for side in target.crop_size]
            least = max(needed[0] / height, needed[1] / width)
            x, y = max(x, least), max(y, least)
        return {"size": (round(height * y), round(width * x))}

    def apply(self, target: View, params: Params) -> None:
        super().apply(target, params)
        target.scatter = True


@dataclass
class PaddedScale(RandomScale):
    """SEA-RAFT's zoom: an image smaller than the crop is first padded, at the right and bottom."""

    def _canvas(self, view: View) -> tuple[int, int]:
        (height, width), (rows, columns) = view.size, view.crop_size or view.size
        return max(height, rows), max(width, columns)


@dataclass
class RandomFit(Scale):
    """mmsegmentation's resize: fits the image inside `size` times a random ratio from `ratio`.

    The image's long side is fitted to the long side of `size`, whatever their orientations.

    Validation and test use a ratio of 1.

    Attributes:
        antialias: Whether a shrink of more than 2x is smoothed. mmsegmentation lets it alias.
    """

    size: Size = (512, 2048)
    ratio: PositiveRange = (0.5, 2.0)
    antialias: bool = field(default=True, kw_only=True, metadata=SHOWN_IF_CHANGED)

    def apply(self, target: View, params: Params) -> None:
        super().apply(target, params)
        if not self.antialias:
            target.filter = "bilinear"

    def draw(self, target: View, rng: Generator) -> Params:
        return self._fit(target, rng.uniform(*self.ratio))

    def settle(self, target: View) -> Params:
        return self._fit(target, 1.0)

    def _fit(self, view: View, ratio: float) -> Params:
        short, long = sorted(int(side * ratio) for side in self.size)
        zoom = min(long / max(view.size), short / min(view.size))
        return {"size": tuple(int(side * zoom + 0.5) for side in view.size)}


@dataclass
class RandomShortSide(Scale):
    """torchvision's resize: the short side becomes `side` times a random ratio from `ratio`.

    Validation and test use `side`.
    """

    side: Count = 520
    ratio: PositiveRange = (0.5, 2.0)

    filter: ClassVar[Filter] = "antialiased"

    def draw(self, target: View, rng: Generator) -> Params:
        low, high = (int(self.side * ratio) for ratio in self.ratio)
        return self._sized(target, int(rng.integers(low, high, endpoint=True)))

    def settle(self, target: View) -> Params:
        return self._sized(target, self.side)

    def _sized(self, view: View, short: int) -> Params:
        return {"size": tuple(short * side // min(view.size) for side in view.size)}


@dataclass
class ChosenShortSide(Scale):
    """detectron2's resize: the short side becomes one of `sides`, or less, so that the long side
    is at most `longest`. Validation and test use `side`.
    """

    sides: Annotated[Sequence[Count], Expect("a list of sizes, such as [384,512]", bool)]
    side: Count = 512
    longest: Count = 2048

    filter: ClassVar[Filter] = "antialiased"

    def draw(self, target: View, rng: Generator) -> Params:
        return self._sized(target, int(rng.choice(self.sides)))

    def settle(self, target: View) -> Params:
        return self._sized(target, self.side)

    def _sized(self, view: View, short: int) -> Params:
        zoom = min(short / min(view.size), self.longest / max(view.size))
        return {"size": tuple(int(side * zoom + 0.5) for side in view.size)}


@dataclass
class RandomLongSide(Scale):
    """UniMatch's resize: the long side is multiplied by a random ratio from `ratio`."""

    ratio: PositiveRange = (0.5, 2.0)

    filter: ClassVar[Filter] = "antialiased"

    def draw(self, target: View, rng: Generator) -> Params:
        length = max(target.size)
        low, high = (int(length * ratio) for ratio in self.ratio)
        long = int(rng.integers(low, high, endpoint=True))
        return {"size": tuple(int(side * long / length + 0.5) for side in target.size)}


@dataclass
class LargeScaleJitter(Scale):
    """Fits the image inside the crop's size times a random ratio from `ratio`.

    Without a crop, the image's own size takes the place of the crop's.

    Validation and test use a ratio of 1.
    """

    ratio: PositiveRange = (0.1, 2.0)

    def draw(self, target: View, rng: Generator) -> Params:
        return self._fit(target, rng.uniform(*self.ratio))

    def settle(self, target: View) -> Params | None:
        return self._fit(target, 1.0) if target.crop_size else None

    def _fit(self, view: View, ratio: float) -> Params:
        sides = zip(view.crop_size or view.size, view.size, strict=True)
        zoom = min(int(room * ratio) / side for room, side in sides)
        return {"size": tuple(int(side * zoom + 0.5) for side in view.size)}


@dataclass
class FitCanvas(Scale):
    """The FCN recipe: centre the image on a canvas of `size`, zoomed to fit, by nearest pixels.

    Attributes:
        jitter: In training, the inverse of the zoom varies by up to this share.
    """

    size: Size = (512, 512)
    jitter: Fraction = 0.1

    def draw(self, target: View, rng: Generator) -> Params:
        return {"jitter": 1 + (rng.random() - 0.5) * 2 * self.jitter}

    def settle(self, target: View) -> Params:
        return {"jitter": 1.0}

    def apply(self, target: View, params: Params) -> None:
        (height, width), (rows, columns) = target.size, self.size
        pitch = max(height / rows, width / columns) * params["jitter"]
        # The original code counts from 1, which puts its grid (pitch - 1) / 2 off the centre.
        left = pitch * (1 - columns / 2) + width / 2 - 1
        top = pitch * (1 - rows / 2) + height / 2 - 1
        target.move(Affine(pitch, 0.0, left, 0.0, pitch, top).inverse(), self.size)
        target.filter = "nearest"
