"""The plan for one view of an image sample. Steps edit it, and rendering produces the pixels."""

import copy
import dataclasses
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeAlias

import cv2
import numpy as np
from numpy.random import Generator

from densefeed.errors import ConfigError
from densefeed.samples import Array, FlowSample, FurtherMap, ImageSample, read_only
from densefeed.transforms import bands, render
from densefeed.transforms.affine import Affine
from densefeed.transforms.kernels import points, resample
from densefeed.transforms.kernels.frames import clear_mask_outside, fill_padding, paint_padding
from densefeed.transforms.step import Params, Plan, Step
from densefeed.transforms.warps import Clip, Field, Holes, PixelMap, Stage, Warped, chained

Edit: TypeAlias = Callable[[Array, Array], None]
"""Changes rendered frames in place: uint8 [F,3,H,W], or float32 [F,C,H,W] for images that are not
8-bit RGB. Its second argument, int32 [F,H,2], gives the start and stop column of the image in each
row. The other columns are padding. After a warp, some pixels between them may become padding."""


class View(Plan):
    """Where each output pixel comes from, and what then happens to its colour.

    Attributes:
        sample: The sample that the pixels and labels are taken from. A step may replace it.
        stored: The sample as it was read.
        size: The output's (height, width) so far.
        to_source: For each frame, the map from output pixels to the pixels of `sample`. It is an
            `Affine` until a step warps the view.
        crop_size: The size of a later crop step, if there is one.
        window: (top, left, height, width) in the output. Everything outside it is padding.
        filter: How the frames are resampled.
        scatter: Whether sparse flow is resized as in RAFT, and not by the nearest vector.
        crop_fill: The grey level of the padding inside `window`. None leaves it to `Pad`.
        max_flow: Vectors with a component this long or longer become unknown.
        edits: The changes to the pixels. They run after all geometry, or at the next `bake`.
    """

    def __init__(self, sample: ImageSample, crop_size: tuple[int, int] | None = None) -> None:
        self._sample = self.stored = sample
        self.crop_size, self.size = crop_size, sample.size
        self.to_source: list[PixelMap] = [Affine()] * len(sample.frames)
        self.window: tuple[int, int, int, int] | None = None
        self.filter: render.Filter = "auto"
        self.scatter = False
        self.crop_fill: int | None = None
        self.max_flow = float("inf")
        self.edits: list[Edit] = []
        self.params: dict[str, Params] = {}
        # For each earlier bake, oldest first: the frames' maps to its input, and that input's size.
        self._earlier: list[tuple[list[Affine], tuple[int, int]]] = []
        # The same for each call of `clip`.
        self._clips: list[tuple[list[Affine], tuple[int, int]]] = []
        # After a bake: the frames' maps from `sample` to the stored files, and the files' size.
        self._stored_maps: tuple[list[PixelMap], tuple[int, int]] | None = None

    @property
    def sample(self) -> ImageSample:
        return self._sample

    @sample.setter
    def sample(self, sample: ImageSample) -> None:
        # The kernels do not check bounds, so the arrays are checked here.
        frames = tuple(read_only(frame) for frame in sample.frames)
        arrays = {name: values for name, (values, _) in sample.maps().items()}
        if (flow := getattr(sample, "flow", None)) is not None:
            arrays["flow"] = np.asarray(flow, np.float32)
        channels, dtype = self.stored.frames[0].shape[2], bands.rendered_type(self.stored.frames)
        sound = len(frames) == len(self.to_source) and all(
            frame.shape == (*sample.size, channels) and bands.rendered_type([frame]) is dtype
            for frame in frames
        )
        sound &= all(each.values.shape[-2:] == sample.size for each in sample.further.values())
        if not sound or any(array.shape[:2] != sample.size for array in arrays.values()):
            raise ConfigError(
                f"A step replaced view.sample, which needs {len(self.to_source)}"
                f" {dtype.__name__} frames [H,W,{channels}] and labels of that same size."
            )
        lost = {name for name, _ in self._sample.fills.items() - sample.fills.items()}
        lost |= self._sample.further.keys() - sample.further.keys()
        if isinstance(self._sample, FlowSample) and (others := self._sample.other_pairs):
            # A step that replaces only `flow` would leave the other pairs' flows unmoved.
            moved = sample.size != self._sample.size or flow is not self._sample.flow
            if moved and getattr(sample, "other_pairs", None) is others:
                raise ConfigError(
                    "A step replaced the flow in view.sample, but not its other_pairs. Use"
                    " view.move, or leave dataset.backward and dataset.frames out."
                )
            if getattr(sample, "other_pairs", {}).keys() != others.keys():
                lost.add("other_pairs")
        if lost:
            raise ConfigError(
                f"A step replaced view.sample with another kind, which loses its {min(lost)}."
                " Make it with dataclasses.replace(view.sample, ...)."
            )
        labels: Any = {n: read_only(a) for n, a in arrays.items()}
        self._sample = dataclasses.replace(sample, frames=frames, **labels)

    def move(self, change: Affine, size: tuple[int, int] | None = None) -> None:
        """Map the output so far by `change`, onto a canvas of `size`. The labels follow."""
        back = change.inverse()
        self.to_source = [to_source @ back for to_source in self.to_source]
        self.size = size or self.size

    def move_second_frame(self, change: Affine) -> None:
        """Apply `change` to frame 2 only, if there is one. The flow is adjusted to match."""
        self.to_source[1:] = [to_source @ change.inverse() for to_source in self.to_source[1:]]

    def warp(self, field: Array) -> None:
        """Warp the output so far by a field of displacements. The labels and the flow follow.

        Args:
            field: float [H,W,2], x and then y, in pixels. The new output has the size (H, W). Its
                pixel p shows the position p + field[p] of the output so far, which may lie beyond
                the crop. NaN makes a pixel padding. Flow is unknown where the field mirrors.
        """
        if np.ndim(field) != 3 or np.shape(field)[2] != 2 or 0 in np.shape(field):
            raise ConfigError(
                f"A step gave view.warp a field of shape {list(np.shape(field))}, but it must be"
                f" [H,W,2], such as {[*self.size, 2]}."
            )
        planar = np.array(np.moveaxis(np.asarray(field), 2, 0), np.float32, order="C")
        self.add_stage(Field(planar, self.size))
        self.size = planar.shape[1], planar.shape[2]

    def add_stage(self, stage: Stage) -> None:
        """Warp all frames by `stage`, which maps the new output's pixels to the old output's."""
        located: dict[Any, Any] = {}
        warped = []
        for frame, to_source in enumerate(self.to_source):
            if isinstance(to_source, Affine):
                clips = [Clip(size, maps[frame]) for maps, size in self._earlier + self._clips]
                to_source = Warped((*clips, Clip(self.sample.size)), located) @ to_source
            warped.append(to_source @ stage)
        self.to_source, self._earlier, self._clips = list(warped), [], []

    def _affine_maps(self) -> list[Affine] | None:
        """`to_source`, or None if the view is warped."""
        return [each for each in self.to_source if isinstance(each, Affine)] or None

    def clip(self) -> None:
        """Turn everything outside the current output into padding, which no later step reveals."""
        if maps := self._affine_maps():
            self._clips = [*self._clips, ([each.inverse() for each in maps], self.size)]
        else:
            self.add_stage(Clip(self.size))

    def to_stored(self) -> tuple[list[PixelMap], tuple[int, int]]:
        """Return each frame's map from output pixels to the stored file's, and the stored size."""
        if not self._stored_maps:
            return self.to_source, self.sample.size
        maps, size = self._stored_maps
        return [chained(back, now) for back, now in zip(maps, self.to_source, strict=True)], size

    def locate_image(self) -> tuple[Array, list[tuple[int, int, int, int]]]:
        """Return the spans [F,H,2] that an `Edit` gets, and each frame's bounding box."""
        spans, boxes = np.empty((len(self.to_source), self.size[0], 2), np.int32), []
        window, size = self.window or (0, 0, *self.size), self.sample.size
        for frame, to_source in enumerate(self.to_source):
            if isinstance(to_source, Warped):
                points.enclose(to_source.locate(self.size)[1], window, spans[frame])
                boxes.append((0, 0, *self.size))
                continue
            boxes.append(resample.find_spans(to_source.floats(), size, window, spans[frame]))
            for maps, earlier_size in self._earlier + self._clips:  # Earlier padding stays padding.
                to_earlier = maps[frame] @ to_source
                resample.narrow_spans(to_earlier.floats(), earlier_size, window, spans[frame])
        return spans, boxes

    def render_frames(self, edge: bool, frames: Array, padding: Array) -> Array:
        """Fill `frames` [F,C,H,W] and `padding`, bool [F,H,W]. Returns the spans."""
        spans = self._render_image(frames)
        self.fill_padding(frames, spans, edge, padding)
        bands.pad_gaps(frames, padding)
        return spans

    def fill_padding(self, frames: Array, spans: Array, edge: bool, padding: Array) -> None:
        """Fill `frames` outside the spans, and mark those pixels in `padding`."""
        fill_padding(frames, spans, edge, padding)
        for frame, to_source in enumerate(self.to_source):
            if (holes := render.find_holes(to_source, spans[frame], self.size)) is not None:
                padding[frame] |= holes
                if self.crop_fill is not None or not edge:
                    np.copyto(frames[frame], self.crop_fill or 0, where=holes)
        if self.crop_fill is None:
            return
        paint_padding(frames, spans, self.crop_fill)
        if self.window and self.window[2:] != self.size:  # `Pad` has added a border
            top, left, height, width = self.window
            inside = np.zeros_like(spans)
            inside[:, top : top + height] = left, left + width
            fill_padding(frames, inside, edge, np.empty_like(padding))

    def _render_image(self, frames: Array) -> Array:
        spans, boxes = self.locate_image()
        for number, source in enumerate(self.sample.frames):
            to_source, out = self.to_source[number], frames[number]
            render.warp_frame(source, to_source, spans[number], boxes[number], self.filter, out)
        bands.run_edits(self.edits, frames, spans)
        return spans

    def render_map(self, name: str, spans: Array | None = None) -> Array:
        """One of the sample's maps as the output shows it, [H,W,...], within frame 1's `spans`."""
        values, fill = self.sample.maps()[name]
        out = np.empty((*self.size, *values.shape[2:]), values.dtype)
        spans = self.locate_image()[0][0] if spans is None else spans
        render.warp_map(values, self.to_source[0], spans, fill, out)
        return out

    def render_further(self, name: str, spans: Array) -> FurtherMap:
        """One of the sample's further maps as the output shows it, within frame 1's `spans`."""
        source = self.sample.further[name]
        out = np.empty((*source.values.shape[:-2], *self.size), source.values.dtype)
        render.warp_further(source, self.to_source[0], spans, out)
        return source._replace(values=read_only(out))

    def render_flow(self, spans: Array, flow: Array, valid: Array) -> None:
        """Fill `flow`, float32 [2,H,W], and `valid`, bool [H,W], within frame 1's `spans`."""
        sample: Any = self.sample
        first, second = self.to_source[:2]
        mode = resample.BILINEAR
        if sample.sparse and self.scatter:
            mode = resample.SCATTER
        elif sample.sparse or self.filter == "nearest":
            mode = resample.NEAREST
        render.warp_flow(
            sample.flow, (first, second), spans, flow, valid, mode=mode, limit=self.max_flow
        )

    def of_pair(self, first: int, second: int) -> "View":
        """This flow view with only the two frames at these positions, and with no edits."""
        sample: Any = self.sample
        stored: Any = self.stored
        pair = copy.copy(self)
        pair._sample, pair.stored = sample.pair(first, second), stored.pair(first, second)
        pair.to_source, pair.edits = [self.to_source[first], self.to_source[second]], []
        pair._earlier = [([maps[first], maps[second]], size) for maps, size in self._earlier]
        pair._clips = [([maps[first], maps[second]], size) for maps, size in self._clips]
        if self._stored_maps:
            maps, size = self._stored_maps
            pair._stored_maps = [maps[first], maps[second]], size
        return pair

    def _baked_labels(self, spans: Array) -> dict[str, Any]:
        """The sample's maps and flow as the output shows them, within frame 1's `spans`."""
        sample = self.sample
        baked = {name: read_only(self.render_map(name, spans)) for name in sample.maps()}
        if isinstance(sample, FlowSample) and sample.flow is not None:
            flow, valid = np.empty((2, *self.size), np.float32), np.empty(self.size, bool)
            self.render_flow(spans, flow, valid)
            baked["flow"] = read_only(np.dstack(list(np.where(valid, flow, np.float32(np.nan)))))
        return baked

    def bake(self) -> None:
        """Render the output so far, with its edits, and make it the new `sample`.

        Later geometric steps resample that image, and cannot see beyond its edges.
        """
        unmoved = self.size == self.sample.size and set(self.to_source) == {Affine()}
        if unmoved and not self.edits and not self.window and not self._clips:
            return
        sample, count = self.sample, len(self.to_source)
        planar = bands.empty_frames(sample.frames, self.size)
        # Repeat the image's edge, so that later resampling blends no black into it.
        all_spans = self._render_image(planar)
        fill_padding(planar, all_spans, True, np.empty((count, *self.size), bool))
        spans = all_spans[0]
        baked: dict[str, Any] = {"frames": tuple(read_only(bands.interleaved(f)) for f in planar)}
        baked |= self._baked_labels(spans)
        baked["further"] = {name: self.render_further(name, spans) for name in sample.further}
        if isinstance(sample, FlowSample):
            baked["other_pairs"] = {
                pair: self.of_pair(*pair)._baked_labels(all_spans[pair[0]])
                for pair in sample.other_pairs
            }
        self._stored_maps = self.to_stored()
        if moves := self._affine_maps():
            canvases = [*self._earlier, ([Affine()] * count, sample.size), *self._clips]
            self._earlier = [
                ([back @ now for back, now in zip(maps, moves, strict=True)], size)
                for maps, size in canvases
            ]
        self._clips, self.scatter = [], False
        self._sample, self.edits = dataclasses.replace(sample, **baked), []
        shown = [each.locate(self.size)[1] for each in self.to_source if isinstance(each, Warped)]
        self.to_source = [Affine()] * count
        if not all(each.all() for each in shown):  # A warp's padding stays padding.
            self.to_source = [Warped((Holes(each),)) for each in shown]

    def redrawn(self, rng: Generator) -> Self:
        """Return a partner made from this same sample, by running the earlier steps again."""
        assert self.chain and self.draws
        other = type(self)(self.stored, self.crop_size)
        self.chain.run(other, self.draws.for_partner(self.id, rng))
        self.partners += (other,)
        return other

    def part(self, size: tuple[int, int], box: tuple[int, ...] | None = None) -> "View":
        """Return a copy on a canvas of `size`, aligned at the top left corner. Everything outside
        `box` (top, left, height, width) is padding."""
        part = copy.copy(self)
        top, left, bottom, right = 0, 0, *size
        for y, x, height, width in filter(None, (self.window, box)):  # Intersect the rectangles.
            top, left = max(top, y), max(left, x)
            bottom, right = min(bottom, y + height), min(right, x + width)
            part.window = (top, left, max(bottom - top, 0), max(right - left, 0))
        part.size, part.to_source, part.params = size, list(self.to_source), {}
        part.edits = list(self.edits)
        return part

    def paste(self, other: "View", where: Array) -> None:
        """Copy the pixels and labels of `other` into this view, which is baked first.

        `where` is bool [H,W], and marks the pixels to copy. Padding of either view is left out. The
        two views are aligned at their top left corners.
        """
        if isinstance(self.sample, FlowSample):
            raise ConfigError("A step pastes into a flow sample, whose flow would not stay true.")
        if np.shape(where) != self.size:
            raise ConfigError(
                f"A step gave view.paste a mask of shape {np.shape(where)}, but the view's size is"
                f" {self.size}."
            )
        taken = np.array(where, bool, order="C").view(np.uint8)
        left, top, width, height = cv2.boundingRect(taken)
        # An edit may need the whole image. Without edits, only the copied part is rendered.
        other = other.part(self.size, None if other.edits else (top, left, height, width))
        its_frames = bands.empty_frames(other.sample.frames, self.size)
        its_spans = other._render_image(its_frames)[0]

        def lay_over(frames: Array, spans: Array) -> None:
            for view, shown in ((other, its_spans), (self, spans[0])):
                clear_mask_outside(shown, taken)
                if (holes := render.find_holes(view.to_source[0], shown, self.size)) is not None:
                    taken[holes] = 0
            box = np.s_[top : top + height, left : left + width]
            for plane in np.ndindex(frames.shape[:2]) if width else ():
                cv2.copyTo(its_frames[plane][box], taken[box], frames[plane][box])

        self.edits.append(lay_over)
        self.bake()
        mixed: dict[str, Any] = {"further": {}}
        for name, ours in self.sample.further.items():
            theirs = ours.apart(other.render_further(name, its_spans).values)
            values = read_only(np.where(taken.view(bool), theirs, ours.values))
            mixed["further"][name] = ours._replace(values=values)
        for name, fill in self.sample.fills.items():
            mine = getattr(self.sample, name)
            its = other.render_map(name, its_spans) if name in other.sample.maps() else None
            # If only one sample has this map, the other sample's pixels take the fill value.
            if mine is not None or its is not None:
                under = np.full_like(its, fill) if mine is None else mine.copy()
                over = np.full_like(mine, fill) if its is None else its
                mixed[name] = read_only(cv2.copyTo(over, taken, under))
        self._sample = dataclasses.replace(self.sample, **mixed)


@dataclass
class ImageStep(Step[View]):
    """A step for flow and segmentation samples."""

    tasks: ClassVar[tuple[str, ...]] = ("flow", "segmentation")
    needs_rgb8: ClassVar[bool] = False
    """Whether the step is defined only for 8-bit RGB."""

    def check_bands(self, sample: ImageSample) -> None:
        """Refuse a sample that is not 8-bit RGB, if the step could fail on it."""
        if self.needs_rgb8:
            bands.has_colors(self, sample, type(self).__name__)


def check_bands(steps: Iterable[Step[View]], sample: ImageSample) -> None:
    """Check all steps that can take place, so that a rare or scheduled one does not fail late."""
    for step in steps:
        if step.p and isinstance(step, ImageStep):
            step.check_bands(sample)


@dataclass
class Bake(ImageStep):
    """Carries out the steps before it, so that their colour edits precede the geometry after it."""

    def apply(self, target: View, params: Params) -> None:
        target.bake()
