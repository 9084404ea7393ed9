"""Maps from output pixels to source pixels that are not affine.

Such a map is a list of stages, which points pass through in turn. Points are float32 [2,N]: x, and
then y, with pixel centres at whole numbers.
"""

import functools
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from densefeed.samples import Array, read_only
from densefeed.transforms.affine import Affine
from densefeed.transforms.kernels import points as kernels


@dataclass(eq=False)
class Field:
    """A dense warp of a canvas of `size`.

    Attributes:
        displacement: float32 [2,H,W]: from each output pixel to the position that it shows.
    """

    displacement: Array
    size: tuple[int, int]

    def back(self, points: Array) -> None:
        kernels.displace(points, self.displacement)

    def forward(self, points: Array) -> None:
        guesses = np.full_like(points, np.nan)
        if self.folded.any():
            index = self._nearest(points)
            points[:, self.folded.take(index)] = np.nan
            # Newton's method cannot cross a fold, so it must start on the same side as its result.
            vectors = self.displacement.reshape(2, -1)
            at_input = np.full((2, self.folded.size), np.nan, np.float32)
            at_input[:, self._nearest(pixel_grid(self.displacement.shape[1:]) + vectors)] = vectors
            guesses = at_input.take(index, 1)
        # The field repeats its edges outwards, which folds it if an edge runs backwards.
        u, v = self.displacement
        confined = (np.diff(u[[0, -1]]) <= -1).any() or (np.diff(v[:, [0, -1]].T) <= -1).any()
        kernels.undo_displace(points, self.displacement, guesses, bool(confined))

    def _nearest(self, points: Array) -> Array:
        return kernels.nearest(np.nan_to_num(points), self.size)

    @functools.cached_property
    def folded(self) -> Array:
        """bool of `size`: the pixels that the output shows in more than one place."""
        folded = np.zeros(self.size, bool)
        kernels.mark_folds(self.displacement, folded)
        return folded


@dataclass(eq=False)
class Homography:
    """A change of perspective. `matrix` [3,3] maps an output pixel to the position it shows."""

    matrix: Array

    def back(self, points: Array) -> None:
        kernels.project(points, tuple(self.matrix.ravel().tolist()))

    def forward(self, points: Array) -> None:
        kernels.project(points, tuple(np.linalg.inv(self.matrix).ravel().tolist()))


@dataclass(frozen=True)
class Clip:
    """Marks as padding the points that `to_canvas` maps outside a canvas of `size`."""

    size: tuple[int, int]
    to_canvas: Affine = Affine()  # noqa: RUF009 (it is immutable)


@dataclass(eq=False)
class Holes:
    """Marks as padding the points whose nearest pixel is False in `shown`, bool [h,w]."""

    shown: Array


Stage: TypeAlias = Affine | Field | Homography | Clip | Holes


@dataclass(frozen=True)
class Warped:
    """A map from output pixels to source pixels, as its `stages` in that order.

    The maps of one view share `located`, so that each grid of points is computed once.
    """

    stages: tuple[Stage, ...]
    located: dict[object, tuple[Array, Array]] = field(default_factory=dict, compare=False)

    def __matmul__(self, first: Stage) -> "Warped":
        """The map that applies `first`, and then this map."""
        stages = self.stages
        if isinstance(first, Affine) and isinstance(stages[0], Affine):
            first, stages = stages[0] @ first, stages[1:]
        return Warped(stages if first == Affine() else (first, *stages), self.located)

    def locate(self, size: tuple[int, ...]) -> tuple[Array, Array]:
        """Trace each pixel of an output of `size` back to the source.

        Returns the source points, and bool [H,W], which is false for the pixels that are padding.
        """
        if (key := (self.stages, size)) not in self.located:
            points, stages = pixel_grid(size), self.stages
            if isinstance(stages[0], Field) and stages[0].displacement.shape[1:] == size:
                points += stages[0].displacement.reshape(2, -1)  # No interpolation is needed.
                stages = stages[1:]
            shown = trace(stages, points)
            self.located[key] = read_only(points), read_only(shown.reshape(size))
        return self.located[key]

    def forward(self, points: Array) -> None:
        """Move source points to the output in place. They become NaN where the warp folds."""
        for stage in reversed(self.stages):
            if isinstance(stage, Affine):
                kernels.move(points, stage.inverse().floats())
            elif isinstance(stage, Field | Homography):
                stage.forward(points)

    @property
    def folds(self) -> bool:
        return any(isinstance(stage, Field) and stage.folded.any() for stage in self.stages)


PixelMap: TypeAlias = Affine | Warped


def pixel_grid(size: tuple[int, ...]) -> Array:
    """The centres of all pixels as points, row by row."""
    points = np.empty((2, *size), np.float32)
    points[0] = np.arange(size[1], dtype=np.float32)
    points[1] = np.arange(size[0], dtype=np.float32)[:, None]
    return points.reshape(2, -1)


def trace(stages: tuple[Stage, ...], points: Array) -> Array:
    """Move output points to the source in place. Returns bool [N]: those that are not padding."""
    shown = np.ones(points.shape[1], bool)
    for stage in stages:
        if isinstance(stage, Affine):
            kernels.move(points, stage.floats())
        elif isinstance(stage, Clip):
            on_canvas = points
            if stage.to_canvas != Affine():
                on_canvas = points.copy()
                kernels.move(on_canvas, stage.to_canvas.floats())
            kernels.hide_outside(on_canvas, stage.size, shown)
        elif isinstance(stage, Holes):
            kernels.hide_outside(points, stage.shown.shape, shown)
            shown &= stage.shown.take(kernels.nearest(points, stage.shown.shape))
        else:
            stage.back(points)
    return shown


def stages_of(to_source: PixelMap) -> tuple[Stage, ...]:
    return to_source.stages if isinstance(to_source, Warped) else (to_source,)


def chained(second: PixelMap, first: PixelMap) -> PixelMap:
    """The map that applies `first`, and then `second`."""
    if isinstance(first, Affine):
        return second @ first
    return Warped(first.stages + stages_of(second))


def affine_part(to_source: PixelMap) -> Affine:
    """The map without its warps. It gives a sample's rough position and scale."""
    if isinstance(to_source, Affine):
        return to_source
    moves = [stage for stage in to_source.stages if isinstance(stage, Affine)]
    return functools.reduce(lambda first, second: second @ first, moves, Affine())
