"""Test-time inference with sliding windows, several scales and horizontal flips."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Annotated, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from densefeed.errors import ConfigError
from densefeed.settings import Count, Expect, SettingError, Size, check_fields

__all__ = ["Inference"]

_Scales = Annotated[
    tuple[float, ...],
    Expect(
        "a list of ratios above 0 and up to 8, such as [0.5,1,1.5]",
        lambda ratios: len(ratios) > 0 and min(ratios) > 0 and max(ratios) <= 8,
    ),
]
_SIGMA = 0.05  # the width of FlowFormer's Gaussian weights, as a fraction of the window


@dataclass(frozen=True, kw_only=True)
class Inference:
    """Runs `model` on views of its input, and gives one prediction on that input's grid.

    Images [B,C,H,W] give logits [B,classes,H,W]. As in mmsegmentation, logits are averaged over
    windows, and probabilities over views. With several views, log probabilities are returned.
    Pairs [B,2,C,H,W] give flow [B,2,H,W]. A window's centre counts most, and views are averaged.

    Attributes:
        model: Maps such an input to logits or flow on a grid of any size. Flow is measured in the
            pixels of that grid.
        window: The largest [height, width] that the model gets. None gives it whole views.
        stride: The distance between windows. The default is two thirds of the window.
        scales: The size of each view, as a ratio to the input's size.
        flip: Whether each view is also predicted mirrored.
        multiple: The model's input is padded to a multiple of this, at the right and bottom:
            images with 0, and pairs with their edge.
        align_corners: Passed to `interpolate` when the model's output is resized.
    """

    model: Callable[[Tensor], Tensor] = field(repr=False, kw_only=False)
    window: Size | None = None
    stride: Size | None = None
    scales: _Scales = (1.0,)
    flip: bool = False
    multiple: Count = 1
    align_corners: bool = False

    def __post_init__(self) -> None:
        check_fields(self)
        if self.stride and not self.window:
            problem = "is given with no window. Set window too, such as [512,512]."
            raise SettingError(type(self).__name__, "stride", problem)
        if self.stride and self.window and any(map(int.__gt__, self.stride, self.window)):
            problem = (
                f"is {list(self.stride)}, which leaves gaps between windows of {list(self.window)}."
                " Make it no larger than the window."
            )
            raise SettingError(type(self).__name__, "stride", problem)

    @torch.no_grad()
    def __call__(self, inputs: Tensor, padding: Tensor | None = None) -> Tensor:
        """Predict, in float32 or float64. `padding` is the batch's `padding` mask.

        With `padding`, the model gets only the unpadded part of each image, so a sample's result
        does not depend on its batch. The prediction's edge is repeated over the padding.
        """
        is_pairs = _is_flow(inputs) and inputs.shape[1] == 2
        if inputs.ndim != 4 and not is_pairs:
            raise ConfigError(
                f"The input is {list(inputs.shape)}, but must be images [B,C,H,W], or for flow,"
                " pairs [B,2,C,H,W]."
            )
        height, width = inputs.shape[-2:]
        if padding is None:
            return self._averaged(inputs)
        if padding.shape != (expected := (*inputs.shape[:-3], height, width)):
            raise ConfigError(
                f"padding is {list(padding.shape)}, but this input needs {list(expected)}."
            )
        result = None
        first = 0
        for margins, alike in itertools.groupby(map(_margins, padding)):
            left, right, top, bottom = margins
            rows = slice(first, first + len(list(alike)))
            first = rows.stop
            part = self._averaged(inputs[rows, ..., top : height - bottom, left : width - right])
            part = functional.pad(part, margins, "replicate") if any(margins) else part
            if len(part) == len(inputs):
                return part
            if result is None:
                result = part.new_empty(len(inputs), *part.shape[1:])
            result[rows] = part
        return self._averaged(inputs) if result is None else result

    def _averaged(self, inputs: Tensor) -> Tensor:
        views = list(itertools.product(self.scales, (False, True) if self.flip else (False,)))
        if len(views) == 1:
            return self._view(inputs, *views[0])
        if _is_flow(inputs):
            total = self._view(inputs, *views[0])
            for view in views[1:]:
                self._view(inputs, *view, onto=total)
            return total.div_(len(views))
        total = _to_probabilities(self._view(inputs, *views[0]))
        for view in views[1:]:
            total += _to_probabilities(self._view(inputs, *view))
        total /= len(views)
        limits = torch.finfo(total.dtype)  # an infinite logit would turn NaN in a later resize
        if total.shape[1] == 1:
            return total.logit_(limits.eps)
        return total.clamp_(limits.tiny).log_()

    def _view(
        self, inputs: Tensor, scale: float, mirrored: bool, onto: Tensor | None = None
    ) -> Tensor:
        """Predict one view, and add it to `onto`. Each window goes straight to the input's grid."""
        grid = inputs.shape[-2:]
        flow = _is_flow(inputs)
        size = [max(1, int(length * scale + 0.5)) for length in grid]
        view = _scaled(inputs, size)
        window = self.window or size
        stride = self.stride or [max(1, 2 * length // 3) for length in window]
        down = _spans(size[0], window[0], stride[0], flow, mirrored=False)
        across = _spans(size[1], window[1], stride[1], flow, mirrored)
        for rows, columns in itertools.product(down, across):
            seen = view[..., rows.start : rows.end, columns.start : columns.end]
            tile = self._predict(seen.flip(-1)).flip(-1) if mirrored else self._predict(seen)
            if flow:
                ratios = [(-1 if mirrored else 1) * grid[1] / size[1], grid[0] / size[0]]
                tile = tile * tile.new_tensor(ratios).view(2, 1, 1)
            if onto is None:
                onto = tile.new_zeros(*tile.shape[:2], *grid)
            y, tile = _placed(tile, 2, rows, grid[0], self.align_corners)
            x, tile = _placed(tile, 3, columns, grid[1], self.align_corners)
            onto[:, :, y, x] += tile
        assert onto is not None
        return onto

    def _predict(self, seen: Tensor) -> Tensor:
        """The model's output for one window, resized to that window."""
        height, width = seen.shape[-2:]
        flow = _is_flow(seen)
        margins = (0, -width % self.multiple, 0, -height % self.multiple)
        if any(margins):
            mode = "replicate" if flow else "constant"
            padded = functional.pad(seen.flatten(0, -4), margins, mode)
            seen = padded.unflatten(0, seen.shape[:-3])
        else:  # a model may change its input in place, and windows overlap
            seen = seen.clone(memory_format=torch.contiguous_format)
        output = self.model(seen)
        size = seen.shape[-2:]
        _check_output(output, len(seen), flow)
        output = output.to(torch.promote_types(output.dtype, torch.float32))
        if (own := output.shape[-2:]) != size:
            output = functional.interpolate(
                output, size, mode="bilinear", align_corners=self.align_corners
            )
            if flow:
                output *= output.new_tensor([size[1] / own[1], size[0] / own[0]]).view(2, 1, 1)
        return output[..., :height, :width]


class _Span(NamedTuple):
    """A window along one axis of a view. `share`, float64 [n], is its weight at each pixel."""

    start: int
    end: int
    share: Tensor


def _spans(length: int, window: int, stride: int, flow: bool, mirrored: bool) -> Iterator[_Span]:
    """The windows along one axis. The last one is moved back, so that it ends at the border.

    Weights are normalised for each axis, since their product in a corner underflows float32.
    """
    window = min(window, length)
    starts = [*range(0, length - window, stride), length - window]
    offsets = torch.arange(window, dtype=torch.float64) / window - 0.5
    weights = torch.zeros(len(starts), length, dtype=torch.float64)
    for own, start in zip(weights, starts, strict=True):
        own[start : start + window] = (-((offsets / _SIGMA) ** 2) / 2).exp() if flow else 1
    for share, start in zip(weights / weights.sum(0), starts, strict=True):
        if mirrored:
            yield _Span(length - start - window, length - start, share.flip(0))
        else:
            yield _Span(start, start + window, share)


def _placed(
    tile: Tensor, axis: int, span: _Span, length: int, align_corners: bool
) -> tuple[slice, Tensor]:
    """The slice that a window covers along `axis`, and its weighted values, resized to `length`."""
    shape = (-1, 1) if axis == 2 else (-1,)
    last = len(span.share) - 1
    if len(span.share) == length:
        covered = slice(span.start, span.end)
        return covered, tile * span.share[covered].to(tile).view(shape)
    # `at` is the position of each of the `length` pixels in the view.
    pixels = torch.arange(length, dtype=torch.float64)
    if align_corners:
        at = pixels * last / max(length - 1, 1)
    else:
        at = (pixels + 0.5) * (last + 1) / length - 0.5
    at = at.clamp(0, last)
    covered = slice(int((at <= span.start - 1).sum()), int((at < span.end).sum()))
    low, fraction = at[covered].long(), at[covered].frac()

    def tap(index: Tensor, weight: Tensor) -> Tensor:
        inside = (index - span.start).clamp(0, tile.shape[axis] - 1).to(tile.device)
        return tile.index_select(axis, inside).mul_(
            (weight * span.share[index]).to(tile).view(shape)
        )

    return covered, tap(low, 1 - fraction).add_(tap((low + 1).clamp(max=last), fraction))


def _is_flow(inputs: Tensor) -> bool:
    return inputs.ndim == 5


def _scaled(inputs: Tensor, size: list[int]) -> Tensor:
    if list(inputs.shape[-2:]) == size:
        return inputs
    frames = inputs.flatten(0, -4).to(torch.promote_types(inputs.dtype, torch.float32))
    frames = functional.interpolate(frames, size, mode="bilinear")
    frames = frames if inputs.is_floating_point() else frames.round_()
    return frames.to(inputs.dtype).reshape(*inputs.shape[:-2], *size)


def _margins(padding: Tensor) -> tuple[int, int, int, int]:
    """The padding that all frames share, in pixels: left, right, top and bottom."""
    shown = ~padding.bool().reshape(-1, *padding.shape[-2:]).all(0)
    columns, rows = shown.any(0).byte(), shown.any(1).byte()
    left, right, top, bottom = (
        int(line.argmax()) for line in (columns, columns.flip(0), rows, rows.flip(0))
    )
    return left, right, top, bottom


def _to_probabilities(logits: Tensor) -> Tensor:
    """Apply softmax, or sigmoid for one class, in place."""
    if logits.shape[1] == 1:
        return logits.sigmoid_()
    logits.sub_(logits.amax(1, keepdim=True)).exp_()
    return logits.div_(logits.sum(1, keepdim=True))


def _check_output(output: object, rows: int, flow: bool) -> None:
    found = f"a {type(output).__name__}"
    if isinstance(output, Tensor):
        found = f"{output.dtype} {list(output.shape)}"
        fits = output.ndim == 4 and len(output) == rows and (not flow or output.shape[1] == 2)
        if fits and output.is_floating_point():
            return
    wanted = f"flow [{rows},2,h,w]" if flow else f"logits [{rows},classes,h,w]"
    raise ConfigError(
        f"The model returned {found}, but windows, scales and flips need its {wanted} as one"
        " float tensor. Wrap it in a function that returns that."
    )
