"""Maps a prediction for a row of a batch back onto its source image."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional

from densefeed.datamodules.image_pipeline import unpadded
from densefeed.errors import ConfigError
from densefeed.metrics.grids import enlarged
from densefeed.metrics.logits import BinaryOutput, as_two_channels, is_binary
from densefeed.samples import IGNORE, Array, Batch, ignore_for, read_only
from densefeed.transforms.affine import Affine, shift
from densefeed.transforms.render import image_spans, warp_map

_SCORES_AT_ONCE = 1 << 24


class LabelGrid(NamedTuple):
    """A batch's labels: the number of classes, the first class's number, and the label stride."""

    classes: int
    first: int
    stride: int
    offset: int
    binary_output: BinaryOutput | None


def to_source_size(prediction: Any, batch: Batch, row: int, grid: LabelGrid) -> Array:
    """[h,w] of classes from 0, like a decoded label. Pixels that were cut off are "ignore".

    `prediction` is classes [H,W] or scores [classes,H,W], of the size of the batch's images or of
    its labels, or coarser. Classes take the nearest value. Scores are resized bilinearly first.
    Two classes may have one channel [1,H,W].
    """
    values, to_values, spans, size = _located(prediction, batch, row, grid)
    if values.ndim == 3 and to_values != Affine():
        bands = _resampled(values, to_values, size)
        classes, to_values = torch.cat([band.max(0).indices for band in bands]), Affine()
    else:
        classes = values.max(0).indices if values.ndim == 3 else values
    ignore = ignore_for(grid.classes)
    source = read_only(classes.to(torch.uint8 if ignore == IGNORE else torch.int32).cpu().numpy())
    result = np.empty(size, np.min_scalar_type(ignore))
    warp_map(source, to_values, spans, ignore, result)
    return result


def source_scores(prediction: Any, batch: Batch, row: int, grid: LabelGrid) -> Array | None:
    """float32 [classes,h,w]: the scores on the source's grid. None if classes were predicted."""
    values, to_values, _, size = _located(prediction, batch, row, grid)
    if values.ndim == 2:
        return None
    if to_values != Affine() or values.shape[1:] != size:
        values = torch.cat(list(_resampled(values, to_values, size)), 1)
    return values.float().cpu().numpy()


def _located(
    prediction: Any, batch: Batch, row: int, grid: LabelGrid
) -> tuple[torch.Tensor, Affine, Array, tuple[int, int]]:
    """A prediction without padding, the map from the source to it, and the source's spans and size.

    The spans [h,2] are the columns of each row that the prediction covers.
    """
    values = _checked(torch.as_tensor(prediction).detach(), batch, row, grid)
    box, (to_box,), size = unpadded(batch, row)
    height, width = (side.stop - side.start for side in box)
    # Fitting to a canvas can shave off a border under one output pixel wide.
    spans = image_spans(shift(1, 1) @ to_box, (height + 2, width + 2), size)
    if not (spans == (0, size[1])).all():
        spans = image_spans(to_box, (height, width), size)
    stride, offset = 1, 0
    if values.shape[-2:] != batch["padding"].shape[-2:]:
        stride, offset = grid.stride, grid.offset
    rows = _within(box[0], values.shape[-2], stride, offset)
    columns = _within(box[1], values.shape[-1], stride, offset)
    top = offset + stride * rows.start - box[0].start
    left = offset + stride * columns.start - box[1].start
    to_values = Affine(stride, 0, left, 0, stride, top).inverse() @ to_box
    return values[..., rows, columns], to_values, spans, size


def _checked(values: torch.Tensor, batch: Batch, row: int, grid: LabelGrid) -> torch.Tensor:
    """Check a prediction, and renumber its classes or channels to count from 0."""
    label = batch["labels" if "pixel_values" in batch else "label"]  # batch_format=huggingface
    size, label_size = batch["padding"].shape[-2:], label.shape[-2:]
    subject = f"The prediction for {batch['id'][row]}"
    last = grid.first + grid.classes - 1
    if values.ndim == 3 and is_binary(values, grid.classes, 0):
        values = as_two_channels(values, grid.binary_output, 0)
    scores = values.ndim == 3 and len(values) in (grid.classes, last + 1)
    if (scores or values.ndim == 2) and values.shape[-2:] != label_size:
        values = enlarged(values, size)
    if not (scores or values.ndim == 2) or values.shape[-2:] not in (size, label_size):
        raise ConfigError(
            f"{subject} has shape {list(values.shape)}, but must be classes {list(size)} or scores"
            f" {[grid.classes, *size]}, padding included, or coarser by a whole factor."
        )
    if scores:
        if values.isnan().any():
            raise ConfigError(f"{subject} holds NaN. The model's weights have probably diverged.")
        return values[-grid.classes :]
    if not values.is_floating_point():
        values = values.long()
        # Predictions on padding are not used, so they may be "ignore".
        padding = batch["padding"][row].to(values.device)
        if values.shape != size:
            padding = padding[grid.offset :: grid.stride, grid.offset :: grid.stride]
        values = values.masked_fill(padding & ((values < grid.first) | (values > last)), grid.first)
    if values.is_floating_point() or values.min() < grid.first or values.max() > last:
        raise ConfigError(
            f"{subject} holds {values.dtype} from {values.min()} to {values.max()}, but classes are"
            f" whole numbers from {grid.first} to {last}."
        )
    return values - grid.first


def _within(side: slice, length: int, stride: int, offset: int) -> slice:
    """The positions on a strided axis of `length` that lie within `side`. At least one."""
    start = min(max(0, -((offset - side.start) // stride)), length - 1)
    return slice(start, max(start + 1, -((offset - side.stop) // stride)))


def _resampled(
    scores: torch.Tensor, to_scores: Affine, size: tuple[int, int]
) -> Iterator[torch.Tensor]:
    """The scores sampled bilinearly on a grid of `size`, as float32 [classes,rows,w] at a time."""
    count, height, width = scores.shape
    scores = scores[None].float()
    m = Affine(2 / width, 0, 1 / width - 1, 0, 2 / height, 1 / height - 1) @ to_scores
    x = torch.arange(size[1], device=scores.device)
    band_height = max(1, _SCORES_AT_ONCE // (count * size[1]))
    for y in torch.arange(size[0], device=scores.device)[:, None].split(band_height):
        points = torch.stack([m.xx * x + m.xy * y + m.x0, m.yx * x + m.yy * y + m.y0], -1)
        yield functional.grid_sample(scores, points[None], "bilinear", "border", False)[0]
