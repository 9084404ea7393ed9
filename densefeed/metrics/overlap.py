"""How much rotated boxes overlap."""

import numpy as np

from densefeed.compiled import kernel
from densefeed.samples import Array


@kernel
def shared_ground(one: Array, other: Array) -> float:
    """The area that the ground rectangles of two [7] boxes share.

    It cuts `one`'s rectangle by each side of `other`, in whose frame those are upright.
    """
    centre = complex(one[0] - other[0], one[1] - other[1]) * np.exp(-1j * other[6])
    if not (2 * abs(centre) < one[3] + one[4] + other[3] + other[4] and min(one[3], one[4]) > 0):
        return 0.0
    heading = np.exp(1j * (one[6] - other[6]))
    signs = ((1, 1), (-1, 1), (-1, -1), (1, -1))
    outline = [centre + heading * complex(a * one[3], b * one[4]) / 2 for a, b in signs]
    for side in range(4):
        edge, kept = other[3 + side % 2] / 2, outline[:0]
        for i in range(len(outline)):
            start, end = outline[i - 1], outline[i]
            if (start.real <= edge) != (end.real <= edge):
                kept.append(start + (end - start) * (edge - start.real) / (end.real - start.real))
            if end.real <= edge:
                kept.append(end)
        outline = [corner * 1j for corner in kept]  # a quarter turn brings up the next side
    shared = 0.0
    for i in range(len(outline)):
        shared += (outline[i - 1].conjugate() * outline[i]).imag / 2
    return shared
