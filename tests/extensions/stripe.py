"""A step that pastes from a second sample."""

from dataclasses import dataclass

import numpy as np

from densefeed.transforms import ImageStep


@dataclass
class PasteStripe(ImageStep):
    width: int = 8

    tasks = ("segmentation",)

    def draw(self, view, rng):
        return {"other": view.partner(rng), "left": int(rng.integers(view.size[1] - self.width))}

    def apply(self, view, params):
        stripe = np.zeros(view.size, bool)
        stripe[:, params["left"] : params["left"] + self.width] = True
        view.paste(params["other"], stripe)
