"""Turns a segmentation record into a row of a batch, and a prediction into a file."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from densefeed.datamodules.image_pipeline import ImagePipeline, require_size
from densefeed.datamodules.labels.classes import Classes, require_classes, tensor_dtype, voc_palette
from densefeed.datamodules.no_data import pixels_without_data
from densefeed.datamodules.segmentation.predictions import LabelGrid, to_source_size
from densefeed.datamodules.segmentation.reader import SegmentationReader
from densefeed.datamodules.segmentation.stitching import side_of
from densefeed.datamodules.segmentation.strong import render_strong
from densefeed.errors import ConfigError, DataError
from densefeed.formats.images import decode_orientation, decode_upright
from densefeed.formats.masks import write_mask
from densefeed.formats.rasters import decode_bands, decode_picture
from densefeed.formats.tiff import SUFFIXES, turned
from densefeed.loading.files import Files
from densefeed.loading.rows import Row, Rows
from densefeed.metrics.logits import BinaryOutput
from densefeed.samples import (
    IGNORE,
    Array,
    Batch,
    ManyClassSample,
    SegmentationSample,
    is_rgb8,
    read_only,
)
from densefeed.transforms.affine import Affine
from densefeed.transforms.render import warp_map
from densefeed.transforms.strong import StrongViews
from densefeed.transforms.view import View


@dataclass(kw_only=True)
class SegmentationPipeline(ImagePipeline):
    """`first_class` is the number of the first class in a batch and in a prediction."""

    classes: Classes
    first_class: int
    label_stride: int
    label_offset: int
    binary_output: BinaryOutput | None = None
    reader: SegmentationReader

    @property
    def grid(self) -> LabelGrid:
        count = len(self.classes.names)
        return LabelGrid(
            count, self.first_class, self.label_stride, self.label_offset, self.binary_output
        )

    def read(self, files: Files) -> SegmentationSample:
        label = self.reader.read_label(files, self.classes) if files.has("label") else None
        image = self._read_image(files, label)
        if label is not None:
            require_size(files.record, "label", label, image.shape)
        kind = SegmentationSample if self.classes.ignore == IGNORE else ManyClassSample
        if is_rgb8(image) and (gaps := pixels_without_data(files, "image", image)) is not None:
            return kind((image,), label, no_data=read_only(gaps.view(np.uint8)))
        return kind((image,), label)

    def unlabel(self, sample: Any) -> Any:
        return replace(super().unlabel(sample), no_data=sample.no_data)

    def verify(self, sample: Any, files: Files) -> None:
        super().verify(sample, files)
        if sample.label is not None:
            require_classes(sample.label, len(self.classes.names), files.path("label"))

    def _read_image(self, files: Files, label: Array | None) -> Array:
        """The image, turned by its EXIF tag if the mask needs that. TIFFs are decoded upright."""
        is_tiff = files.record.files["image"].lower().endswith(SUFFIXES)
        if self.reader.orientation == "stored" or is_tiff:
            return files.read("image")
        tag = files.read_with("image", decode_orientation)[0]
        if tag == 1:
            return files.read("image")
        decode = files.roles["image"].decode
        # A JPEG has at most 8 bits, so `decode_upright` loses none.
        jpeg = files.path("image").lower().endswith((".jpg", ".jpeg"))
        if decode is decode_bands or (decode is decode_picture and not jpeg):
            upright = read_only(turned(files.read("image"), tag))
        else:
            upright = files.read_with("image", decode_upright)
        if self.reader.orientation == "upright" or label is None:
            return upright
        # If turning does not change the image's size, the mask's size fits both orientations.
        if tag < 5 or upright.shape[0] == upright.shape[1]:
            raise DataError(
                f"{files.path('image')} has the orientation tag {tag}, so its mask may match the"
                " image as it is stored or as a viewer shows it. Say which:"
                " dataset.orientation=stored or upright."
            )
        return upright if upright.shape[:2] == label.shape else files.read("image")

    def render(self, plan: View, row: Row) -> None:
        spans = self.render_images(plan, row, "image")
        self._render_label(plan, spans[0], row, "label")
        if plan.draws and isinstance(strong := self.chain.steps.get("strong"), StrongViews):
            render_strong(strong, plan, spans, row, self.edge, self._render_label)

    def _render_label(self, plan: View, spans: Array, row: Row, key: str) -> None:
        sample: Any = plan.sample
        prefix = key.removesuffix("label")  # a strong view's partner has keys of its own
        if sample.no_data is not None:
            _pad_gaps(plan, spans, row, prefix)
        stride, offset = self.label_stride, self.label_offset
        # The spans are converted to the strided grid, rounding up.
        spans = np.maximum(0, -((offset - spans[offset::stride]) // stride), dtype=np.int32)
        size = (len(spans), len(range(offset, plan.size[1], stride)))
        if not min(size):
            raise ConfigError(
                f"label_offset is {offset}, which leaves no label in {plan.size[0]}x{plan.size[1]}"
                " pixels. It counts from 0, and is usually below label_stride."
            )
        ignore = self.classes.ignore
        label = row.array(key, size, tensor_dtype(ignore), ignore)
        if sample.label is None:
            label[...] = ignore
        else:
            grid = Affine(stride, 0, offset, 0, stride, offset)
            warp_map(sample.label, plan.to_source[0] @ grid, spans, ignore, label)
            if "no_data" in row.arrays or sample.no_data is not None:
                padding = row.arrays[f"{prefix}padding"]
                np.copyto(label, ignore, where=padding[offset::stride, offset::stride])

    def collate(self, rows: Rows) -> dict[str, Any]:
        # An 8-bit image's row has the key "no_data" only if its file has a no-data value.
        lacking = [rows[n] for n in range(len(rows)) if "no_data" not in rows[n].arrays]
        if len(lacking) < len(rows):
            for row in lacking:
                row.put("no_data", np.zeros_like(row.arrays["padding"]), np.bool_, False)
        return super().collate(rows)

    def to_source(self, prediction: Any, batch: Batch, row: int, files: Files) -> Array:
        """[h,w] of classes from 0, with "ignore" for the pixels cut off or without data."""
        classes = to_source_size(prediction, batch, row, self.grid)
        if "no_data" in batch and (gaps := pixels_without_data(files, "image")) is not None:
            classes[gaps] = self.classes.ignore
        return classes

    def save(self, result: Array, files: Files, folder: Path, submission: bool) -> Path:
        record = files.record
        if submission and self.reader.submission_name is None:
            raise ConfigError(
                "Only VOC, Cityscapes and ADE20K have a submission layout for masks. Set"
                " command.submission=false."
            )
        if not submission or self.reader.submission_name is None:
            side = side_of(record)
            palette = self.classes.palette if result.dtype == np.uint8 else None
            path = folder / side / f"{record.id}.png"
            write_mask(path, result, palette)
            return path
        if self.classes.ignore in result:
            raise ConfigError(f"The prediction for {record.id} misses pixels. Use crop=none.")
        values = self.classes.stored_values().astype(result.dtype)[result]
        path = folder / self.reader.submission_name.format(id=record.id)
        write_mask(path, values, voc_palette() if self.reader.submission_palette else None)
        return path


def _pad_gaps(view: View, spans: Array, row: Row, prefix: str) -> None:
    """Turn the pixels of a rendered 8-bit image that have no data into padding."""
    gaps = view.render_map("no_data", spans).view(bool)
    row.arrays[f"{prefix}padding"] |= gaps
    np.copyto(row.arrays[f"{prefix}image"], 0, where=gaps)
    if not prefix:
        row.put("no_data", gaps, np.bool_, False)
        for name, each in view.sample.further.items():
            row.arrays[name][..., gaps] = each.fill
