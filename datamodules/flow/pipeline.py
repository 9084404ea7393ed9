"""Turns a flow record into a row of a batch, and a prediction into a file."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from densefeed.datamodules.flow.reader import FlowReader
from densefeed.datamodules.image_pipeline import ImagePipeline, require_size, unpadded
from densefeed.errors import ConfigError
from densefeed.formats.flow import write_flow
from densefeed.loading.files import Files
from densefeed.loading.rows import Row
from densefeed.metrics.grids import enlarged_flow
from densefeed.samples import Array, Batch, FlowSample, Record, read_only
from densefeed.transforms.affine import shift
from densefeed.transforms.render import image_spans, warp_flow, warp_mask
from densefeed.transforms.view import View


@dataclass(kw_only=True)
class FlowPipeline(ImagePipeline):
    reader: FlowReader

    def read(self, files: Files) -> FlowSample:
        first = files.read("frame1")

        def read(role: str) -> Array:
            array = self.reader.read_flow(files) if role == "flow" else files.read(role)
            require_size(files.record, role, array, first.shape)
            return array

        sample = FlowSample((first, read("frame2")))
        if files.has("flow"):
            sample.flow, sample.sparse = read("flow"), self.reader.is_sparse(files.record)
            if files.has("invalid") and (invalid := read("invalid")).any():
                flow = sample.flow.copy()
                flow.view(np.complex64)[..., 0][invalid.view(bool)] = np.nan
                sample.flow = read_only(flow)
            if role := next(filter(files.has, ("occluded", "visible_flow")), None):
                sample.occluded = read(role)
        return sample

    def unlabel(self, sample: Any) -> Any:
        if sample.flow is not None:
            sample = dataclasses.replace(sample, flow=read_only(np.full_like(sample.flow, np.nan)))
        return dataclasses.replace(sample, further=self._without_labels(sample.further))

    def render(self, plan: View, row: Row) -> None:
        spans = self.render_images(plan, row, "images")[0]
        sample: Any = plan.sample
        if sample.flow is None:
            return
        flow = row.array("flow", (2, *plan.size), np.float32)
        valid = row.array("valid", plan.size, np.bool_)
        plan.render_flow(spans, flow, valid)
        if sample.occluded is not None:
            occluded = row.array("occluded", plan.size, np.bool_)
            warp_mask(sample.occluded, plan.to_source[0], spans, 0, occluded.view(np.uint8))
            occluded &= valid

    def to_source(self, prediction: Any, batch: Batch, row: int, files: Files) -> Array:
        """Return float32 [h,w,2] flow on the source's grid, NaN where the batch had no pixel."""
        expected = (2, *batch["padding"].shape[-2:])
        given = torch.as_tensor(prediction).detach().float()
        predicted = enlarged_flow(given, expected[1:]).cpu().numpy()
        if predicted.shape != expected:
            raise ConfigError(
                f"The prediction for {files.record.id} has shape {list(predicted.shape)}, but must"
                f" be {list(expected)}: u and v on the batch's own grid or a coarser one, padding"
                " included."
            )
        box, (first, second), size = unpadded(batch, row)
        # Going back is the same resampling, with the batch's grid as the source.
        source = read_only(np.dstack([predicted[0][box], predicted[1][box]]))
        spans = image_spans(first, (source.shape[0], source.shape[1]), size)
        if not (spans == (0, size[1])).all():
            # Fitting to a canvas can shave off a border under one output pixel wide.
            wider = image_spans(shift(1, 1) @ first, (len(source) + 2, source.shape[1] + 2), size)
            if (wider == (0, size[1])).all():
                source = read_only(np.pad(source, ((1, 1), (1, 1), (0, 0)), "edge"))
                first, second, spans = shift(1, 1) @ first, shift(1, 1) @ second, wider
        flow, valid = np.empty((2, *size), np.float32), np.empty(size, np.bool_)
        warp_flow(source, (first, second), spans, flow, valid)
        return np.dstack(list(np.where(valid, flow, np.float32(np.nan))))

    def save(self, result: Array, files: Files, folder: Path, submission: bool) -> Path:
        record = files.record
        if not submission:
            path = self.prediction_path(record, folder)
        elif (name := self.reader.submission_name(record)) is None:
            raise ConfigError(
                f"Only Sintel, KITTI and Spring have a submission layout for flow, and {record.id}"
                " is from another dataset. Turn submission off, or leave a mixture's part out with"
                " dataset.parts.NAME=null."
            )
        elif unknown := np.isnan(result[..., 0]).sum():
            raise ConfigError(
                f"The prediction for {record.id} leaves {unknown} pixels unknown, which a"
                " benchmark refuses. Use crop=none, and look for NaN in the model's output."
            )
        else:
            path = folder / name
        write_flow(path, result)
        return path

    def prediction_path(self, record: Record, folder: Path) -> Path:
        side = "test" if record.split == "test" else "training"
        return folder / side / self.reader.prediction_name(record)
