"""The plan for one view of an image sample. Steps write to it; only rendering touches pixels."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

from densefeed.samples import Array, ImageSample
from densefeed.transforms.affine import Affine
from densefeed.transforms.step import Params, Step

Edit: TypeAlias = Callable[[Array, Array], None]
"""Changes rendered frames, uint8 [F,3,H,W], in place. Its second argument, int32 [F,H,2], gives
each row's first column of picture and the one past its last; the rest is padding."""


class View:
    """Where each output pixel comes from, and what then happens to its colour.

    Attributes:
        sample: The decoded sample, for steps that look at its labels.
        size: The output's (height, width) so far.
        to_source: For each frame, the map from output pixels to source pixels.
        crop_size: The size of the crop to come, if any.
        window: (top, left, height, width) of the output outside which all is padding.
        nearest: Whether frames take the nearest pixel in place of a bilinear blend.
        max_flow: Vectors with a component this long or longer become unknown.
    """

    def __init__(self, sample: ImageSample, crop_size: tuple[int, int] | None = None) -> None:
        self.sample, self.crop_size = sample, crop_size
        self.size = sample.size
        self.to_source = [Affine()] * len(sample.frames)
        self.window: tuple[int, int, int, int] | None = None
        self.nearest = False
        self.max_flow = float("inf")
        self.edits: list[Edit] = []
        self.params: dict[str, Params] = {}

    def move(self, change: Affine, size: tuple[int, int] | None = None) -> None:
        """Map the output so far by `change`, onto a canvas of `size`. The labels follow."""
        back = change.inverse()
        self.to_source = [to_source @ back for to_source in self.to_source]
        self.size = size or self.size

    def move_second_frame(self, change: Affine) -> None:
        """Map frame 2 alone, if there is one. The flow takes up the difference."""
        self.to_source[1:] = [to_source @ change.inverse() for to_source in self.to_source[1:]]


@dataclass
class ImageStep(Step[View]):
    """A step for flow and segmentation samples."""

    tasks: ClassVar[tuple[str, ...]] = ("flow", "segmentation")
