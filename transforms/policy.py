"""RandAugment and TrivialAugment, with torchvision's operations and ranges."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

from numpy.random import Generator

from densefeed.samples import is_rgb8
from densefeed.settings import Expect
from densefeed.transforms import tones
from densefeed.transforms.affine import Affine, shift
from densefeed.transforms.color import ColorJitter
from densefeed.transforms.geometry import RandomRotation
from densefeed.transforms.step import Params
from densefeed.transforms.view import ImageStep, View

_STRONGEST = 30
_AT_ANY_DEPTH = (
    *("identity", "shear_x", "shear_y", "translate_x", "translate_y", "rotate"),
    *("brightness", "contrast", "sharpen"),
)
_FOR_RGB8 = (*_AT_ANY_DEPTH, "saturation", "posterize", "solarize", "autocontrast", "equalize")
_COLOR = ColorJitter()
_STEPS: dict[str, tuple[ImageStep, str]] = {  # Each operation's step, and its parameter's name.
    "rotate": (RandomRotation(), "degrees"),
    "sharpen": (tones.RandomSharpness(), "factor"),
    "posterize": (tones.RandomPosterize(), "bits"),
    "solarize": (tones.RandomSolarize(), "threshold"),
    "autocontrast": (tones.RandomAutocontrast(), ""),
    "equalize": (tones.RandomEqualize(), ""),
}


class _Limits(NamedTuple):
    """What the operations do at the strongest magnitude."""

    slope: float
    pixels_x: float
    pixels_y: float
    degrees: float
    change_of_factor: float
    dropped_bits: int


@dataclass
class _Policy(ImageStep):
    """Its parameters list the drawn `operations` in order, each as a name and an amount."""

    def _draw_operation(
        self, view: View, limits: _Limits, magnitude: int, rng: Generator
    ) -> tuple[str, float | None]:
        names = _FOR_RGB8 if is_rgb8(view.sample.frames[0]) else _AT_ANY_DEPTH
        name = names[int(rng.random() * len(names))]
        share = magnitude / _STRONGEST
        signed = share if rng.random() < 0.5 else -share
        factor = 1 + signed * limits.change_of_factor
        amounts = {
            **dict.fromkeys(("shear_x", "shear_y"), signed * limits.slope),
            "translate_x": int(signed * limits.pixels_x),
            "translate_y": int(signed * limits.pixels_y),
            "rotate": signed * limits.degrees,
            **dict.fromkeys(("brightness", "contrast", "saturation", "sharpen"), factor),
            "posterize": round(8 - share * limits.dropped_bits),
            "solarize": 255 * (_STRONGEST - magnitude) / _STRONGEST,
        }
        return name, amounts.get(name)

    def apply(self, target: View, params: Params) -> None:
        for name, amount in params["operations"]:
            if name in _STEPS:
                step, parameter = _STEPS[name]
                step.apply(target, {parameter: amount})
            elif name in ("brightness", "contrast", "saturation"):
                _COLOR.apply(target, {"draws": [{name: amount}]})
            elif name == "translate_x":
                target.move(shift(amount, 0))
            elif name == "translate_y":
                target.move(shift(0, amount))
            elif name == "shear_x":  # The shears keep the top left corner, (-0.5, -0.5), in place.
                target.move(Affine(xy=-amount, x0=-amount / 2))
            elif name == "shear_y":
                target.move(Affine(yx=-amount, y0=-amount / 2))


@dataclass
class RandAugment(_Policy):
    """Runs `n` operations at one `magnitude`, each chosen uniformly from fourteen.

    The operations are the identity, a shear or a shift along x or y, a rotation, brightness,
    contrast, saturation, sharpness, posterize, solarize, autocontrast and equalize. Images that are
    not 8-bit RGB get neither saturation nor the last four. All frames share one draw.

    Attributes:
        n: The number of operations. One operation may be drawn several times.
        magnitude: The operations' strength. At 30, a shear has a slope of 0.3, a shift is 45% of
            the side, a rotation is 30 degrees, a factor is 0.1 or 1.9, posterize keeps 4 bits, and
            solarize inverts every level.
    """

    n: Annotated[int, Expect("a whole number from 0 to 32", lambda n: 0 <= n <= 32)] = 2
    magnitude: Annotated[int, Expect("a whole number from 0 to 30", lambda n: 0 <= n <= 30)] = 9

    def draw(self, target: View, rng: Generator) -> Params:
        height, width = target.size
        limits = _Limits(0.3, width * 150 / 331, height * 150 / 331, 30.0, 0.9, 4)
        drawn = [self._draw_operation(target, limits, self.magnitude, rng) for _ in range(self.n)]
        return {"operations": drawn}


@dataclass
class TrivialAugment(_Policy):
    """Runs one of `RandAugment`'s operations at a uniform magnitude, with the wide ranges.

    At most, a shear has a slope of 0.99, a shift is 32 pixels, a rotation is 135 degrees, a factor
    is 0.01 or 1.99, and posterize keeps 2 bits.
    """

    def draw(self, target: View, rng: Generator) -> Params:
        limits, magnitude = _Limits(0.99, 32, 32, 135.0, 0.99, 6), int(rng.integers(_STRONGEST + 1))
        return {"operations": [self._draw_operation(target, limits, magnitude, rng)]}
