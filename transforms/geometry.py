"""Geometric steps that keep the output's size. The labels move with the image."""

import math
from dataclasses import dataclass, field
from typing import Annotated, ClassVar

from numpy.random import Generator

from densefeed.settings import Expect, Fraction, Positive
from densefeed.transforms.affine import Affine, shift
from densefeed.transforms.step import SHOWN_IF_CHANGED, Params
from densefeed.transforms.view import ImageStep, View

Turn = Annotated[float, Expect("degrees from 0 to 180", lambda x: 0 <= x <= 180)]
Slant = Annotated[float, Expect("degrees from 0 to 40", lambda x: 0 <= x <= 40)]


@dataclass
class HorizontalFlip(ImageStep):
    """Mirrors left and right.

    Attributes:
        before_padding: Whether the image alone is mirrored, so that a crop's padding stays on
            the right, as in mmsegmentation and torchvision.
    """

    before_padding: bool = field(default=False, kw_only=True, metadata=SHOWN_IF_CHANGED)

    def apply(self, target: View, params: Params) -> None:
        left, right = 0, target.size[1]
        if self.before_padding:
            spans = target.locate_image()[0][0]
            spans = spans[spans[:, 0] < spans[:, 1]]
            if len(spans):
                left, right = int(spans[:, 0].min()), int(spans[:, 1].max())
        target.move(Affine(xx=-1.0, x0=left + right - 1.0))


@dataclass
class VerticalFlip(ImageStep):
    """Mirrors top and bottom."""

    def apply(self, target: View, params: Params) -> None:
        target.move(Affine(yy=-1.0, y0=target.size[0] - 1.0))


@dataclass
class RandomQuarterTurn(ImageStep):
    """Turns the image anticlockwise by 0, 90, 180 or 270 degrees, with no interpolation.

    The output keeps its size. If that is not square, a turn by 90 or 270 degrees keeps the centre,
    cuts off the ends of the longer side, and fills the rest with the source beyond the crop, or
    with padding where there is none.
    """

    def draw(self, target: View, rng: Generator) -> Params:
        return {"turns": int(rng.integers(4))}

    def apply(self, target: View, params: Params) -> None:
        cos, sin = ((1.0, 0.0), (0.0, 1.0), (-1.0, 0.0), (0.0, -1.0))[params["turns"]]
        turn = Affine(cos, sin, 0.0, -sin, cos, 0.0).about_center(target.size)
        target.move(turn._replace(x0=turn.x0 // 1, y0=turn.y0 // 1))  # by whole pixels


@dataclass
class RandomZoom(ImageStep):
    """Zooms about the centre by U(1 - max_change, 1 + max_change).

    Attributes:
        beyond_crop: Whether zooming out shows the source beyond the crop. Otherwise it pads.
    """

    max_change: Fraction = 0.05
    beyond_crop: bool = field(default=True, kw_only=True, metadata=SHOWN_IF_CHANGED)

    def draw(self, target: View, rng: Generator) -> Params:
        return {"zoom": rng.uniform(1 - self.max_change, 1 + self.max_change)}

    def apply(self, target: View, params: Params) -> None:
        if not self.beyond_crop:
            target.clip()
        target.move(Affine(xx=params["zoom"], yy=params["zoom"]).about_center(target.size))


@dataclass
class _Angled(ImageStep):
    degrees: float
    second_frame_degrees: float

    def _map(self, radians: float) -> Affine:
        raise NotImplementedError

    def draw(self, target: View, rng: Generator) -> Params:
        params = {"degrees": rng.uniform(-self.degrees, self.degrees)}
        if len(target.to_source) > 1:
            most = self.second_frame_degrees
            params["second_frame_degrees"] = rng.uniform(-most, most)
        return params

    def apply(self, target: View, params: Params) -> None:
        target.move(self._map(math.radians(params["degrees"])).about_center(target.size))
        if extra := params.get("second_frame_degrees"):
            target.move_second_frame(self._map(math.radians(extra)).about_center(target.size))


@dataclass
class RandomRotation(_Angled):
    """Rotates about the centre by up to `degrees`. Frame 2 gets an additional random rotation."""

    degrees: Turn = 10.0
    second_frame_degrees: Turn = 0.0

    def _map(self, radians: float) -> Affine:
        cos, sin = math.cos(radians), math.sin(radians)
        return Affine(cos, sin, 0.0, -sin, cos, 0.0)


@dataclass
class RandomShear(_Angled):
    """Shears along x by up to `degrees`. Frame 2 gets an additional random shear."""

    degrees: Slant = 5.0
    second_frame_degrees: Slant = 0.0

    def _map(self, radians: float) -> Affine:
        return Affine(xy=math.tan(radians))


@dataclass
class RandomShift(ImageStep):
    """Shifts frame 2 alone by whole pixels, up to `max_share` of each side.

    Attributes:
        beyond_crop: Whether the shift shows the source beyond the crop. Otherwise it pads.
    """

    max_share: Fraction = 0.05
    beyond_crop: bool = field(default=True, kw_only=True, metadata=SHOWN_IF_CHANGED)

    tasks: ClassVar[tuple[str, ...]] = ("flow",)

    def draw(self, target: View, rng: Generator) -> Params:
        y, x = (int(rng.uniform(-self.max_share, self.max_share) * side) for side in target.size)
        return {"x": x, "y": y}

    def apply(self, target: View, params: Params) -> None:
        if not self.beyond_crop:
            target.clip()
        target.move_second_frame(shift(params["x"], params["y"]))


@dataclass
class LimitFlow(ImageStep):
    """In training, makes a vector unknown if either component reaches `pixels` in the output."""

    pixels: Positive = 1000.0

    tasks: ClassVar[tuple[str, ...]] = ("flow",)

    def apply(self, target: View, params: Params) -> None:
        target.max_flow = self.pixels
