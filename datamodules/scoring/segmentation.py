"""Scores masks at the size of their files."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from densefeed.datamodules.labels.classes import Classes
from densefeed.datamodules.scoring.base import Scorer, cut_off, require_shape
from densefeed.datamodules.scoring.numbering import Numbering, counted_from_1
from densefeed.datamodules.segmentation.reader import SegmentationReader
from densefeed.datamodules.segmentation.stitching import side_of, stitched_name
from densefeed.errors import DataError, warn
from densefeed.formats.masks import decode_mask
from densefeed.loading.files import Files
from densefeed.metrics import SegmentationScores
from densefeed.samples import IGNORE, Array, Record, ignore_for

_VOID = (224, 224, 192)  # the colour of 255 in VOC's palette


@dataclass
class MaskScorer(Scorer):
    reader: SegmentationReader
    classes: Classes
    first_class: int

    label_role = "label"

    def new_scores(self) -> SegmentationScores:
        return SegmentationScores(self.classes.names)

    def blank_pixel(self) -> torch.Tensor:
        return torch.tensor(self.first_class)

    def truth(self, files: Files) -> dict[str, Any]:
        return {"label": self.reader.scored_label(files, self.classes)}

    def from_result(self, result: Array, files: Files, truth: dict[str, Any]) -> Array:
        if ((result == self.classes.ignore) & (truth["label"] != self.classes.ignore)).any():
            raise cut_off(files.record)
        return result

    def saved_names(self, record: Record) -> list[str]:
        side = side_of(record)
        if tile := stitched_name(record):
            return [f"{side}/{tile}", tile]
        image = record.files["image"].rpartition("/")[2].rpartition(".")[0]
        submitted = (self.reader.submission_name or "{id}.png").format(id=record.id)
        others = (name.format(id=record.id) for name in self.reader.other_result_names)
        return [f"{side}/{record.id}.png", submitted, *others, f"{record.id}.png", f"{image}.png"]

    def from_file(
        self, data: bytes, path: str, numbering: Numbering, files: Files, truth: dict[str, Any]
    ) -> Array:
        """A file in the classes' colours is read by colour. `numbering` decides for others."""
        if (painted := self._painted(data, files)) is not None:
            return painted
        if numbering != "dataset" or (
            self._has_our_colors(data) and not self._has_our_colors(self.reader.mask_data(files))
        ):
            pixels = decode_mask(data, path).pixels
            if pixels.ndim == 3 and (pixels == pixels[..., :1]).all():  # grey, saved as RGB
                pixels = pixels[..., 0]
            return counted_from_1(pixels, self.classes.ignore) if numbering == "from_1" else pixels
        role = files.roles["label"]
        if files.path("label").lower().endswith(".mat") and path.lower().endswith(".png"):
            role = SegmentationReader().roles()["label"]
        return role.decode(data, path, self.classes, *role.arguments)

    def numberings(self, data: bytes, ours: bool) -> tuple[Numbering, ...]:
        # densefeed saves class numbers. It adds its palette, unless there are over 255 classes.
        if ours and (self.classes.ignore != IGNORE or self._has_our_colors(data)):
            return ("from_0",)
        stored = self.classes.by_value
        if all(stored.get(number) == number for number in range(len(self.classes.names))):
            return ("from_0",) if ours and not self.classes.by_color else ("dataset",)
        return ("dataset", "from_0")

    def numbered_classes(self) -> int:
        return len(self.classes.names)

    def check_size(self, prediction: Array, truth: dict[str, Any]) -> None:
        require_shape(prediction.shape, truth["label"].shape)

    def _painted(self, data: bytes, files: Files) -> Array | None:
        """The classes of a mask that must be read by its colours, or None for any other."""
        if self.classes.by_color:  # the dataset's own masks are read by colour
            return None
        with suppress(DataError):  # the file is not an image
            mask, ours = decode_mask(data, ""), self.classes.palette
            if mask.palette is None:
                return _by_color(mask.pixels, ours) if mask.pixels.ndim == 3 else None
            used = np.flatnonzero(np.bincount(mask.pixels.ravel()))
            if used[-1] >= len(mask.palette) or self._has_our_colors(data):
                return None
            shown = mask.palette[used]
            numbers = _by_color(shown, ours)
            if numbers is None or len(set(numbers)) < len(used) or (numbers == used).all():
                return None
            theirs = decode_mask(self.reader.mask_data(files), files.path("label")).palette
            if theirs is None or used[-1] >= len(theirs) or (theirs[used] != shown).any():
                warn(
                    "Some predictions have a palette with the classes' colours in another order."
                    " They are scored by their colours, not their indices."
                )
                return _by_color(mask.palette[mask.pixels], ours)
        return None

    def _has_our_colors(self, data: bytes) -> bool:
        with suppress(DataError):  # the file is not an image
            palette, ours = decode_mask(data, "").palette, self.classes.palette
            return palette is not None and np.array_equal(palette[: len(ours)], ours)
        return False


def scorers(pipeline: Any) -> list[Scorer]:
    return [MaskScorer(pipeline.reader, pipeline.classes, pipeline.first_class)]


def _by_color(colors: Array, palette: Array) -> Array | None:
    """Labels [...] for colours [...,3].

    Returns None if all the colours are grey, or if a colour belongs to no class or to several.
    """
    if (colors == colors[..., :1]).all():  # grey levels are class values, not colours
        return None
    weights = np.array([1 << 16, 1 << 8, 1])
    codes = (palette @ weights).tolist()
    ignore = ignore_for(len(palette))
    lookup = {int(weights @ _VOID): ignore} | {code: n for n, code in enumerate(codes)}
    found, inverse = np.unique(colors @ weights, return_inverse=True)
    if any(code not in lookup or codes.count(code) > 1 for code in found.tolist()):
        return None
    numbers = np.array([lookup[code] for code in found.tolist()], np.min_scalar_type(ignore))
    return numbers[inverse].reshape(colors.shape[:-1])
