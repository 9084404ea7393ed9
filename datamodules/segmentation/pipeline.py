"""From a segmentation record to its row of a batch, and from a prediction back to a file."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch

from densefeed.datamodules.image import ImagePipeline, require_size, unpadded
from densefeed.datamodules.segmentation.classes import Classes, read_label, voc_palette
from densefeed.errors import ConfigError, DataError
from densefeed.formats.images import read_image, read_orientation, read_upright
from densefeed.formats.masks import write_mask
from densefeed.loading.cache import Cache
from densefeed.loading.rows import Row
from densefeed.samples import IGNORE, Array, Batch, Record, SegmentationSample
from densefeed.transforms.affine import Affine
from densefeed.transforms.render import picture_spans, warp_mask
from densefeed.transforms.view import View


@dataclass(kw_only=True)
class SegmentationPipeline(ImagePipeline):
    """A record's roles are image and, unless it is unlabelled, label.

    Attributes:
        orientation: Whether masks lie on a photo as "stored" or turned "upright" by its EXIF tag.
            None works it out from the sizes.
        submission_name: A file in the benchmark's layout, with {id} in it.
    """

    classes: Classes
    label_stride: int
    label_offset: int
    orientation: Literal["stored", "upright"] | None = "stored"
    submission_name: str | None = None
    submission_palette: bool = False

    def read(self, record: Record, cache: Cache) -> SegmentationSample:
        label = None
        if "label" in record.files:
            label = cache.fetch(record.path("label"), read_label, self.classes)
        image = self._read_photo(record, cache, label)
        if label is not None:
            require_size(record, "label", label, image.shape)
        return SegmentationSample((image,), label)

    def _read_photo(self, record: Record, cache: Cache, label: Array | None) -> Array:
        path = record.path("image")
        if self.orientation == "stored" or (tag := cache.fetch(path, read_orientation)[0]) == 1:
            return cache.fetch(path, read_image)
        upright = cache.fetch(path, read_upright)
        if self.orientation == "upright" or label is None:
            return upright
        if tag < 5 or upright.shape[0] == upright.shape[1]:  # the turn keeps the size
            raise DataError(
                f"{path} has the orientation tag {tag}, so its mask may lie on it as stored or as a"
                " viewer shows it. Say which: dataset.orientation=stored or upright."
            )
        return upright if upright.shape[:2] == label.shape else cache.fetch(path, read_image)

    def unlabel(self, sample: SegmentationSample) -> SegmentationSample:
        return dataclasses.replace(sample, label=None)

    def render(self, sample: SegmentationSample, plan: View, row: Row) -> None:
        spans = self.render_images(plan, row, "image")[0]
        stride, offset = self.label_stride, self.label_offset
        spans = np.maximum(0, -((offset - spans[offset::stride]) // stride), dtype=np.int32)
        size = (len(spans), len(range(offset, plan.size[1], stride)))
        label = row.array("label", size, np.uint8, IGNORE)
        if sample.label is None:
            label[...] = IGNORE
        else:
            grid = Affine(stride, 0, offset, 0, stride, offset)
            warp_mask(sample.label, plan.to_source[0] @ grid, spans, IGNORE, label)

    def write(
        self,
        record: Record,
        batch: Batch,
        row: int,
        prediction: Any,
        folder: Path,
        submission: bool,
    ) -> Path:
        box, (to_box,), size = unpadded(batch, row)
        source = np.array(self._on_image_grid(record, prediction, batch)[box])
        source.flags.writeable = False
        spans = picture_spans(to_box, (source.shape[0], source.shape[1]), size)
        # Fitting to a canvas can shave off a border under one output pixel wide.
        whole = picture_spans(
            Affine(x0=1, y0=1) @ to_box, (source.shape[0] + 2, source.shape[1] + 2), size
        )
        if (whole == (0, size[1])).all():
            spans = whole
        warp_mask(source, to_box, spans, IGNORE, classes := np.empty(size, np.uint8))
        if not submission:
            side = "test" if record.split == "test" else "val"
            write_mask(path := folder / side / f"{record.id}.png", classes, self.classes.palette)
            return path
        if self.submission_name is None:
            raise ConfigError("Only VOC, Cityscapes and ADE20K have a submission layout for masks.")
        if IGNORE in classes:
            raise ConfigError(f"The prediction for {record.id} misses pixels. Use crop=none.")
        values = self.classes.stored_values().astype(np.uint8)[classes]
        path = folder / self.submission_name.format(id=record.id)
        write_mask(path, values, voc_palette() if self.submission_palette else None)
        return path

    def _on_image_grid(self, record: Record, prediction: Any, batch: Batch) -> Array:
        """uint8 [H,W] of classes, from classes or scores on the grid of the image or its label."""
        count, values = len(self.classes.names), torch.as_tensor(prediction).detach()
        size, label_size = batch["padding"].shape[-2:], batch["label"].shape[-2:]
        scores = values.ndim == 3 and len(values) == count
        if not (scores or values.ndim == 2) or values.shape[-2:] not in (size, label_size):
            raise ConfigError(
                f"The prediction for {record.id} has shape {list(values.shape)}, but must be"
                f" classes {list(size)} or scores {[count, *size]}, padding included."
            )
        if not scores and (values.is_floating_point() or values.min() < 0 or values.max() >= count):
            raise ConfigError(
                f"The prediction for {record.id} holds {values.dtype} from {values.min()} to"
                f" {values.max()}, but classes are whole numbers from 0 to {count - 1}."
            )
        classes: Array = (values.argmax(0) if scores else values).to(torch.uint8).cpu().numpy()
        if classes.shape == size:
            return classes
        nearest = [
            np.rint((np.arange(full) - self.label_offset) / self.label_stride).clip(0, kept - 1)
            for full, kept in zip(size, label_size, strict=True)
        ]
        return np.asarray(classes[np.ix_(nearest[0].astype(int), nearest[1].astype(int))])
