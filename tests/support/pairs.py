"""A source of items that the command line can name by `_target_`."""

import numpy as np

from tests.support import trees


class Pairs:
    def __init__(self, count=6, first=0):
        self.count, self.first = count, first

    def __len__(self):
        return self.count

    def __getitem__(self, number):
        image = trees.texture((32, 48), self.first + number)
        return image, np.digitize(image[..., 0], (110, 140))
