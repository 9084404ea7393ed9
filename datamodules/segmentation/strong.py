"""Renders a sample's strongly augmented views, from its image in the batch."""

from collections.abc import Callable

import numpy as np
import torch

from densefeed.loading.rows import Fill, Row
from densefeed.samples import Array, Batch
from densefeed.transforms.strong import StrongViews
from densefeed.transforms.view import View


def render_strong(
    strong: StrongViews,
    view: View,
    spans: Array,
    row: Row,
    edge: bool,
    render_label: Callable[[View, Array, Row, str], None],
) -> None:
    """Add the strong views to `row`, which holds the `image` of `view` within `spans` [1,H,2]."""
    drawn = view.params["strong"]
    image, size = row.arrays["image"], view.size
    fill: Fill = "edge" if edge else 0
    partner_image = row.array("partner_image", image.shape, image.dtype, fill)
    partner_padding = row.array("partner_padding", size, np.bool_, True)
    if drawn["partner"]:
        partner = view.partners[-1].part(size)
        partner_spans = partner.render_frames(edge, partner_image[None], partner_padding[None])
    else:  # no box is pasted, so the sample is its own partner and no second file is read
        partner, partner_spans = view, spans
        partner_image[...], partner_padding[...] = image, row.arrays["padding"]
    render_label(partner, partner_spans[0], row, "partner_label")
    for name, ours in view.sample.further.items():
        theirs = partner.render_further(name, partner_spans[0]).values
        if partner is not view:
            theirs = ours.apart(theirs)  # the two samples' instance ids must differ
        row.put(f"partner_{name}", theirs, theirs.dtype, ours.fill)

    images = row.array("image_strong", (strong.views, *image.shape), image.dtype, fill)
    boxes = row.array("strong_box", (strong.views, *size), np.bool_, False)
    boxes[...] = False
    for out, inside, each in zip(images, boxes, drawn["views"], strict=True):
        out[...] = image
        strong.edit(view, each["steps"], spans, edge, out[None])
        if "box" in each:
            top, left, height, width = each["box"]
            box = np.s_[..., top : top + height, left : left + width]
            pasted = partner_image.copy()
            strong.edit(partner, each["partner_steps"], partner_spans, edge, pasted[None])
            out[box], inside[box] = pasted[box], True


def strong_padding(batch: Batch) -> torch.Tensor:
    """bool [B,V,H,W]: the padding of `image_strong`."""
    ours, theirs = batch["padding"][:, None], batch["partner_padding"][:, None]
    return torch.where(batch["strong_box"], theirs, ours)
