"""2D affine maps. They use plain floats, because NumPy is slower for so few numbers."""

from typing import NamedTuple

_new = tuple.__new__  # This takes half the time of a named tuple's own constructor.


class Affine(NamedTuple):
    """(x, y) -> (xx x + xy y + x0, yx x + yy y + y0), with pixel centres at whole numbers."""

    xx: float = 1.0
    xy: float = 0.0
    x0: float = 0.0
    yx: float = 0.0
    yy: float = 1.0
    y0: float = 0.0

    def __matmul__(self, first: "Affine") -> "Affine":
        """The map that applies `first`, and then this map."""
        a, b, c, d, e, f = self
        g, h, i, j, k, m = first
        return _new(Affine, (
            a * g + b * j, a * h + b * k, a * i + b * m + c,
            d * g + e * j, d * h + e * k, d * i + e * m + f,
        ))  # fmt: skip

    def inverse(self) -> "Affine":
        a, b, c, d, e, f = self
        det = a * e - b * d
        return _new(Affine, (
            e / det, -b / det, (b * f - e * c) / det,
            -d / det, a / det, (d * c - a * f) / det,
        ))  # fmt: skip

    def floats(self) -> tuple[float, ...]:
        """The six numbers for a kernel. numba is slow to infer the type of a named tuple."""
        return tuple(map(float, self))

    def matrix(self) -> list[tuple[float, ...]]:
        """3x3, for column vectors (x, y, 1)."""
        return [self[:3], self[3:], (0.0, 0.0, 1.0)]

    def about_center(self, size: tuple[int, int]) -> "Affine":
        """The same map with its origin at the centre of an image of `size` (height, width)."""
        x, y = (size[1] - 1) / 2, (size[0] - 1) / 2
        return shift(x, y) @ self @ shift(-x, -y)


def shift(x: float, y: float) -> Affine:
    return _new(Affine, (1.0, 0.0, float(x), 0.0, 1.0, float(y)))


def resize(old: tuple[int, int], new: tuple[int, int]) -> Affine:
    """Maps an image's outer edges onto those of the new size (height, width)."""
    x, y = new[1] / old[1], new[0] / old[0]
    return Affine(x, 0.0, (x - 1) / 2, 0.0, y, (y - 1) / 2)
