"""From a flow record to its row of a batch, and from a prediction back to a file."""

import dataclasses
import posixpath
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from densefeed.datamodules.image import ImagePipeline, require_size, unpadded
from densefeed.errors import ConfigError
from densefeed.formats.flow import (
    PngEncoding,
    read_marked_flow,
    read_png_flow,
    split_valid,
    write_flow,
)
from densefeed.formats.images import read_binary_mask, read_image
from densefeed.loading.cache import Cache
from densefeed.loading.rows import Row
from densefeed.samples import Array, Batch, FlowSample, Record
from densefeed.transforms.render import picture_spans, warp_flow, warp_mask
from densefeed.transforms.view import View


@dataclass(frozen=True)
class FlowLayout:
    """What differs between flow datasets once their records are listed.

    A record's roles are frame1 and frame2, and where it has them flow, invalid (a mask of flow
    to distrust), occluded (a mask), and visible_flow (flow known only where nothing hides it).

    Attributes:
        sparse: Whether the known pixels are scattered. So they always are in KITTI's and DSEC's
            PNGs.
        decode: Reads a flow file, as `read_marked_flow` does.
        variant: A folder for predictions, where one id stands for several renderings.
        id_skip: How many leading folders a full id leaves out of each path.
        submission_name: A record's file in the benchmark's layout.
        png_encoding: How PNGs store flow, where the user says so. They then bypass `decode`.
    """

    sparse: bool = False
    decode: Callable[[str], Array] = read_marked_flow
    variant: str = ""
    id_skip: int = 1
    submission_name: Callable[[Record], str] | None = None
    png_encoding: PngEncoding | None = None

    def chosen_encoding(self, record: Record) -> PngEncoding | None:
        """`png_encoding`, if it applies to this record's flow."""
        return self.png_encoding if record.files.get("flow", "").lower().endswith(".png") else None

    def prediction_path(self, record: Record, folder: Path) -> Path:
        side = "test" if record.split == "test" else "training"
        return folder / side / self.variant / f"{record.id}.flo"

    def full_id(self, record: Record) -> tuple[str, ...]:
        """Both frames and the flow, each relative to its own folder in the dataset."""
        first, second = record.files["frame1"], record.files["frame2"]
        flow = record.files.get("flow") or posixpath.splitext(first)[0] + ".flo"
        return tuple(path.split("/", self.id_skip)[-1] for path in (first, second, flow))


@dataclass(kw_only=True)
class FlowPipeline(ImagePipeline):
    layout: FlowLayout

    def read(self, record: Record, cache: Cache) -> FlowSample:
        first = cache.fetch(record.path("frame1"), read_image)

        def fetch(role: str, decode: Callable[..., Array], *arguments: Any) -> Array:
            array = cache.fetch(record.path(role), decode, *arguments)
            require_size(record, role, array, first.shape)
            return array

        sample = FlowSample((first, fetch("frame2", read_image)))
        if "flow" in record.files:
            if encoding := self.layout.chosen_encoding(record):
                sample.flow = fetch("flow", read_png_flow, encoding)
            else:
                sample.flow = fetch("flow", self.layout.decode)
            masked = record.files["flow"].lower().endswith(".png") and encoding != "tartanair"
            sample.sparse = self.layout.sparse or masked
            if "invalid" in record.files and (invalid := fetch("invalid", read_binary_mask)).any():
                sample.flow = sample.flow.copy()
                sample.flow.view(np.complex64)[..., 0][invalid.view(bool)] = np.nan
            if "occluded" in record.files:
                sample.occluded = fetch("occluded", read_binary_mask)
            elif "visible_flow" in record.files:
                sample.occluded = fetch("visible_flow", _read_unknown_mask)
        return _read_only(sample)

    def unlabel(self, sample: FlowSample) -> FlowSample:
        if sample.flow is None:
            return sample
        return _read_only(dataclasses.replace(sample, flow=np.full_like(sample.flow, np.nan)))

    def render(self, sample: FlowSample, plan: View, row: Row) -> None:
        spans = self.render_images(plan, row, "images")[0]
        if sample.flow is None:
            return
        first, second = plan.to_source
        flow = row.array("flow", (2, *plan.size), np.float32)
        valid = row.array("valid", plan.size, np.bool_)
        nearest = sample.sparse or plan.nearest
        warp_flow(
            sample.flow, (first, second), spans, flow, valid, nearest=nearest, limit=plan.max_flow
        )
        if sample.occluded is not None:
            occluded = row.array("occluded", plan.size, np.bool_)
            warp_mask(sample.occluded, first, spans, 0, occluded.view(np.uint8))
            occluded &= valid

    def write(
        self,
        record: Record,
        batch: Batch,
        row: int,
        prediction: Any,
        folder: Path,
        submission: bool,
    ) -> Path:
        expected = (2, *batch["padding"].shape[-2:])
        predicted = torch.as_tensor(prediction).detach().float().cpu().numpy()
        if predicted.shape != expected:
            raise ConfigError(
                f"The prediction for {record.id} has shape {list(predicted.shape)}, but must be"
                f" {list(expected)}: u and v on the batch's own grid, padding included."
            )
        box, (first, second), size = unpadded(batch, row)
        # Going back is the same resampling, with the batch's grid as the source.
        source = np.dstack([predicted[0][box], predicted[1][box]])
        source.flags.writeable = False
        spans = picture_spans(first, (source.shape[0], source.shape[1]), size)
        flow, valid = np.empty((2, *size), np.float32), np.empty(size, np.bool_)
        warp_flow(source, (first, second), spans, flow, valid)
        if not submission:
            path = self.layout.prediction_path(record, folder)
        elif self.layout.submission_name is None:
            raise ConfigError(
                f"Only Sintel, KITTI and Spring have a submission layout for flow, and"
                f" {batch['id'][row]} is from another dataset. Turn submission off, or leave a"
                " mixture's part out with dataset.parts.NAME=null."
            )
        elif not valid.all():
            raise ConfigError(
                f"The prediction for {record.id} leaves {(~valid).sum()} pixels unknown, which a"
                " benchmark refuses. Use crop=none, and look for NaN in the model's output."
            )
        else:
            path = folder / self.layout.submission_name(record)
        write_flow(path, flow.transpose(1, 2, 0), valid)
        return path


def _read_unknown_mask(path: str) -> Array:
    return (~split_valid(read_marked_flow(path))[1]).view(np.uint8)


def _read_only(sample: FlowSample) -> FlowSample:
    if sample.flow is not None:
        sample.flow.flags.writeable = False
    return sample
