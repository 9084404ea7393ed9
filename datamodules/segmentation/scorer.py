"""Scores masks at the size of their files."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from densefeed.datamodules.scorer import Scorer, cut_off, require_shape
from densefeed.datamodules.segmentation.classes import Classes
from densefeed.datamodules.segmentation.reader import SegmentationReader
from densefeed.errors import DataError
from densefeed.formats.masks import decode_mask
from densefeed.loading.files import Files
from densefeed.metrics import SegmentationScores
from densefeed.samples import IGNORE, Array, Record


@dataclass
class MaskScorer(Scorer):
    reader: SegmentationReader
    classes: Classes

    label_role = "label"

    def new_scores(self) -> SegmentationScores:
        return SegmentationScores(self.classes.names)

    def truth(self, files: Files) -> dict[str, Any]:
        return {"label": files.read("label", self.classes)}

    def from_result(self, result: Array, files: Files, truth: dict[str, Any]) -> Array:
        if ((result == IGNORE) & (truth["label"] != IGNORE)).any():
            raise cut_off(files.record)
        return result

    def saved_names(self, record: Record) -> list[str]:
        photo = record.files["image"].rpartition("/")[2].rpartition(".")[0]
        submitted = (self.reader.submission_name or "{id}.png").format(id=record.id)
        return [f"val/{record.id}.png", submitted, f"{record.id}.png", f"{photo}.png"]

    def from_file(
        self, data: bytes, path: str, ours: bool, files: Files, truth: dict[str, Any]
    ) -> Array:
        """Our own files hold classes from 0, and all others what the dataset's masks hold."""
        if ours or (self._has_our_colors(data) and not self._has_our_colors(files.data("label"))):
            return decode_mask(data, path).pixels
        role = files.roles["label"]
        if files.path("label").lower().endswith(".mat") and path.lower().endswith(".png"):
            role = SegmentationReader().roles()["label"]
        return role.decode(data, path, self.classes, *role.arguments)

    def check_size(self, prediction: Array, truth: dict[str, Any]) -> None:
        require_shape(prediction.shape, truth["label"].shape)

    def _has_our_colors(self, data: bytes) -> bool:
        with suppress(DataError):  # not a picture
            palette, ours = decode_mask(data, "").palette, self.classes.palette
            return palette is not None and np.array_equal(palette[: len(ours)], ours)
        return False
