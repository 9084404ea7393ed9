"""Scores flow at the size of its files."""

import posixpath
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from densefeed.datamodules.flow.datasets.kitti import KittiFlowReader
from densefeed.datamodules.flow.pipeline import FlowPipeline
from densefeed.datamodules.flow.reader import occlusion_role
from densefeed.datamodules.no_data import pixels_without_data
from densefeed.datamodules.scoring.base import Scorer, require_shape
from densefeed.datamodules.scoring.numbering import Numbering
from densefeed.formats.images import decode_binary_mask
from densefeed.loading.files import Files
from densefeed.metrics import FlowScores
from densefeed.samples import Array, Record


@dataclass
class FlowScorer(Scorer):
    pipeline: FlowPipeline

    label_role = "flow"

    def new_scores(self) -> FlowScores:
        return FlowScores()

    def headline(self) -> str:
        # KITTI's images differ in their number of labelled pixels, and papers average over images.
        return "epe_per_image" if isinstance(self.pipeline.reader, KittiFlowReader) else "epe"

    def blank_pixel(self) -> torch.Tensor:
        return torch.zeros(2)

    def truth(self, files: Files) -> dict[str, Any]:
        reader, record = self.pipeline.reader, files.record
        masks = {
            role: path
            for role, path in reader.scoring_masks(record).items()
            if files.store.is_folder(posixpath.dirname(path))
        }
        files = files._replace(record=record._replace(files={**record.files, **masks}))
        flow = reader.read_true_flow(files).transpose(2, 0, 1)
        truth = {"flow": flow, "four_truths": reader.four_truths}
        if files.has("invalid"):
            truth["valid"] = files.read("invalid") == 0
        gaps = pixels_without_data(files, "frame1")
        if gaps is not None and gaps.shape == flow.shape[1:]:
            truth["valid"] = truth.get("valid", True) & ~gaps
        if role := occlusion_role(files):
            truth["occluded"] = files.read(role)
        if "objects" in masks:
            truth["foreground"] = files.read_with("objects", decode_binary_mask)
        return truth

    def from_result(self, result: Array, files: Files, truth: dict[str, Any]) -> Array:
        return result.transpose(2, 0, 1)

    def saved_names(self, record: Record) -> list[str]:
        ours = self.pipeline.prediction_path(record, Path()).as_posix()
        inside = ours.partition("/")[2]
        submitted = self.pipeline.reader.submission_name(record) or inside
        # Each layout is also accepted without its top folder.
        return [ours, submitted, submitted.partition("/")[2] or submitted, inside]

    def from_file(
        self, data: bytes, path: str, numbering: Numbering, files: Files, truth: dict[str, Any]
    ) -> Array:
        flow: Array = np.moveaxis(self.pipeline.reader.decode_saved(data, path), 2, 0)
        doubled = truth["four_truths"] and flow.shape == truth["flow"].shape
        return flow[:, ::2, ::2] if doubled else flow

    def subsets(self) -> tuple[str, ...]:
        return self.pipeline.reader.scored_apart()

    def check_size(self, prediction: Array, truth: dict[str, Any]) -> None:
        side = 2 if truth["four_truths"] else 1
        require_shape(prediction.shape[1:], truth["flow"][0, ::side, ::side].shape)


def scorers(pipeline: FlowPipeline) -> list[Scorer]:
    return [FlowScorer(pipeline)]
