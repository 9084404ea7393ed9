"""Padding to a multiple of a size, and the choice of the padding's colour."""

from dataclasses import dataclass
from typing import Annotated, Literal

from numpy.random import Generator

from densefeed.settings import Expect
from densefeed.transforms.affine import shift
from densefeed.transforms.step import Params
from densefeed.transforms.view import ImageStep, View


@dataclass
class Pad(ImageStep):
    """Pads each side to a `multiple`, in validation and test too.

    Attributes:
        fill: The value of all padding: "zero" after normalising, "black", or the image's "edge".
        align: "end" pads the right and bottom, "center" pads all sides, and "bottom" pads the
            left, right and bottom. An odd pixel goes to the right or the bottom.
    """

    multiple: Annotated[int, Expect("a whole number from 1 to 4096", lambda n: 0 < n <= 4096)] = 1
    fill: Literal["zero", "black", "edge"] = "zero"
    align: Literal["end", "center", "bottom"] = "end"

    def draw(self, target: View, rng: Generator) -> Params:
        return self.settle(target)

    def settle(self, target: View) -> Params:
        rows, columns = (-side % self.multiple for side in target.size)
        return {
            "top": rows // 2 if self.align == "center" else 0,
            "left": 0 if self.align == "end" else columns // 2,
            "size": (target.size[0] + rows, target.size[1] + columns),
        }

    def apply(self, target: View, params: Params) -> None:
        target.window = (params["top"], params["left"], *target.size)
        target.move(shift(params["left"], params["top"]), params["size"])
