"""From a segmentation record to its row of a batch, and from a prediction back to a file."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from densefeed.datamodules.image import ImagePipeline, require_size
from densefeed.datamodules.segmentation.classes import Classes, voc_palette
from densefeed.datamodules.segmentation.labels import read_label
from densefeed.datamodules.segmentation.predictions import LabelGrid, to_source_size
from densefeed.errors import ConfigError, DataError
from densefeed.formats.images import read_image, read_orientation, read_upright
from densefeed.formats.masks import write_mask
from densefeed.loading.cache import Cache
from densefeed.loading.rows import Row
from densefeed.samples import IGNORE, Array, Batch, Record, SegmentationSample
from densefeed.transforms.affine import Affine
from densefeed.transforms.render import warp_mask
from densefeed.transforms.view import View


@dataclass(kw_only=True)
class SegmentationPipeline(ImagePipeline):
    """A record's roles are image and, unless it is unlabelled, label.

    Attributes:
        first_class: What the first class is called in a batch, and so in a prediction.
        orientation: Whether masks lie on a photo as "stored" or turned "upright" by its EXIF tag.
            None works it out from the sizes.
        submission_name: A file in the benchmark's layout, with {id} in it.
    """

    classes: Classes
    first_class: int
    label_stride: int
    label_offset: int
    orientation: Literal["stored", "upright"] | None = "stored"
    submission_name: str | None = None
    submission_palette: bool = False

    @property
    def grid(self) -> LabelGrid:
        count = len(self.classes.names)
        return LabelGrid(count, self.first_class, self.label_stride, self.label_offset)

    def source_label(self, record: Record, cache: Cache) -> Array:
        return cache.fetch(record.path("label"), read_label, self.classes)

    def read(self, record: Record, cache: Cache) -> SegmentationSample:
        label = self.source_label(record, cache) if "label" in record.files else None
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
        if not min(size):
            raise ConfigError(
                f"label_offset is {offset}, which leaves no label in {plan.size[0]}x{plan.size[1]}"
                " pixels. It counts from 0, and is usually below label_stride."
            )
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
        if submission and self.submission_name is None:
            raise ConfigError(
                "Only VOC, Cityscapes and ADE20K have a submission layout for masks. Set"
                " command.submission=false."
            )
        classes = to_source_size(prediction, batch, row, self.grid)
        if not submission or self.submission_name is None:
            side = "test" if record.split == "test" else "val"
            write_mask(path := folder / side / f"{record.id}.png", classes, self.classes.palette)
            return path
        if IGNORE in classes:
            raise ConfigError(f"The prediction for {record.id} misses pixels. Use crop=none.")
        values = self.classes.stored_values().astype(np.uint8)[classes]
        path = folder / self.submission_name.format(id=record.id)
        write_mask(path, values, voc_palette() if self.submission_palette else None)
        return path
