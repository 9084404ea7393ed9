"""Turns a flow record into a row of a batch, and a prediction into a file."""

import dataclasses
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from densefeed.datamodules.flow.clips import Clips, Member
from densefeed.datamodules.flow.reader import FlowReader, occlusion_role
from densefeed.datamodules.image_pipeline import ImagePipeline, no_data, require_size, unpadded
from densefeed.datamodules.no_data import pixels_without_data
from densefeed.errors import ConfigError, DataError, counted, warn
from densefeed.formats.flow import write_flow
from densefeed.loading.files import Files
from densefeed.loading.pipeline import Source
from densefeed.loading.rows import Row
from densefeed.metrics.grids import enlarged_flow
from densefeed.samples import Array, Batch, FlowSample, Record, is_rgb8, read_only
from densefeed.transforms.affine import shift
from densefeed.transforms.render import image_spans, warp_flow, warp_mask
from densefeed.transforms.view import View

_PER_FRAME = {"padding", "no_data", "transform"}


@dataclass(kw_only=True)
class FlowPipeline(ImagePipeline):
    """Reads and renders pairs of frames, or clips of them.

    Attributes:
        takes_unlabelled: Whether a sample without flow gets unknown flow, except in a test set.
        clips: The clips of one source. `grouped` sets them.
    """

    reader: FlowReader
    takes_unlabelled: bool = False
    clips: Clips | None = None

    def grouped(self, source: Source, training: bool) -> Source:
        # The source is marked only here, because the check for overlap skips unlabelled sources.
        if training and not self.reader.labelled:
            source = dataclasses.replace(source, kind="unlabelled")
        if (frames := self.reader.frames or 2) == 2:
            return source
        clips = Clips(source.index, frames - 1, training)
        found = f"dataset.frames is {frames}, but in {source.index.root}"
        if not len(clips.firsts):
            raise DataError(
                f"{found} no training scene has that many frames in a row. Lower it, or train on"
                " longer scenes."
            )
        if clips.short:
            warn(
                f"{found} there are shorter sequences to evaluate ({clips.short:,}). Their last"
                " frame is repeated, with unknown flow."
            )
        if training and (left := len(source.index) - clips.used):
            warn(f"{found} training leaves out {counted(left, 'pair')} in shorter sequences.")
        pipeline = dataclasses.replace(self, clips=clips)
        return dataclasses.replace(
            source, index=clips.firsts, pipeline=pipeline, members=source.index
        )

    def _members(self, files: Files) -> list[Member]:
        return list(self.clips.members(files)) if self.clips else [Member(files, False)]

    def read(self, files: Files) -> FlowSample:
        members = self._members(files)
        frames = [self.reader.read_frame(files, "frame1")]
        for member in members:
            frames.append(self.reader.read_frame(member.files, "frame2"))
            require_size(member.files.record, "frame2", frames[-1], frames[0].shape)
        if self.clips:
            frames += frames[-1:] * (self.clips.length - len(members))
        has_flow = files.has("flow")
        if not has_flow and not (self.takes_unlabelled and files.record.split != "test"):
            return FlowSample(tuple(frames))
        size = frames[0].shape[:2]
        has_occlusions = self.reader.occlusions or bool(occlusion_role(files))
        unknown = _unknown(size, has_occlusions)
        forward = [(number, number + 1) for number in range(len(frames) - 1)]
        labels = dict.fromkeys(forward, unknown)
        if self.reader.backward:
            labels |= {pair[::-1]: {"flow": unknown["flow"]} for pair in forward}
        for (first, second), member in zip(forward, members, strict=False):
            if member.files.has("flow") and not member.repeated:
                labels[first, second] = self._read_labels(member.files, size)
                if member.files.has("flow_backward"):
                    labels[second, first] = {"flow": self._read_backward(member.files, size)}
        if is_rgb8(frames[0]):  # other frames hold NaN, which rendering turns into padding
            origins = [(files, "frame1"), *((member.files, "frame2") for member in members)]
            for pair, known in labels.items():
                if pair[0] < len(origins):
                    gaps = pixels_without_data(*origins[pair[0]], frames[pair[0]])
                    labels[pair] = _unknown_at(gaps, known)
        # Flow that is all unknown counts as sparse, since sparse flow is quicker to render.
        sparse = self.reader.is_sparse(files.record) if has_flow else True
        return FlowSample(tuple(frames), **labels.pop((0, 1)), sparse=sparse, other_pairs=labels)

    def _read_labels(self, files: Files, size: tuple[int, ...]) -> dict[str, Any]:
        def read(role: str) -> Array:
            array = self.reader.read_flow(files) if role == "flow" else files.read(role)
            require_size(files.record, role, array, size)
            return array

        labels = {"flow": read("flow")}
        if files.has("invalid") and (invalid := read("invalid")).any():
            flow = labels["flow"].copy()
            # Viewed as one complex number, each vector is set by a single write.
            flow.view(np.complex64)[..., 0][invalid.view(bool)] = np.nan
            labels["flow"] = read_only(flow)
        if role := occlusion_role(files):
            labels["occluded"] = read(role)
        return labels

    def _read_backward(self, files: Files, size: tuple[int, ...]) -> Array:
        """Read the backward flow with `read_flow`, which knows the dataset's encoding."""
        paths = files.record.files | {"flow": files.record.files["flow_backward"]}
        flow = self.reader.read_flow(files._replace(record=files.record._replace(files=paths)))
        require_size(files.record, "flow_backward", flow, size)
        return flow

    def unlabel(self, sample: Any) -> Any:
        if sample.flow is not None:
            unknown = {"flow": _unknown(sample.size, False)["flow"]}
            others = {pair: labels | unknown for pair, labels in sample.other_pairs.items()}
            sample = dataclasses.replace(sample, **unknown, other_pairs=others)
        return dataclasses.replace(sample, further=self._without_labels(sample.further))

    def render(self, plan: View, row: Row) -> None:
        spans = self.render_images(plan, row, "images")
        if "strong" in plan.params:
            strong: Any = self.chain.steps["strong"]
            images = row.arrays["images"]
            row.put("images_strong", images, images.dtype, "edge" if self.edge else 0)
            drawn = plan.params["strong"]["views"][0]["steps"]
            strong.edit(plan, drawn, spans, self.edge, row.arrays["images_strong"])
        sample: Any = plan.sample
        if sample.flow is None:
            return
        forward = [(number, number + 1) for number in range(len(spans) - 1)]
        _render_flows(plan, spans, forward, row, "")
        if (1, 0) in sample.other_pairs:
            _render_flows(plan, spans, [pair[::-1] for pair in forward], row, "_backward")

    def results(
        self, prediction: Any, batch: Batch, row: int, files: Files
    ) -> Iterator[tuple[Files, Any]]:
        if not self.clips:
            yield from super().results(prediction, batch, row, files)
            return
        flows = torch.as_tensor(prediction)
        if flows.shape[:-2] != (self.clips.length, 2):
            raise ConfigError(
                f"The prediction for {files.record.id} has shape {list(flows.shape)}, but a clip"
                f" needs [{self.clips.length},2,H,W]: the flow from each frame to the next."
            )
        for number, member in enumerate(self._members(files)):
            if not member.repeated:
                pair = {
                    key: batch[key][:, number : number + 2] for key in batch.keys() & _PER_FRAME
                }
                yield (
                    member.files,
                    self.to_source(flows[number], {**batch, **pair}, row, member.files),
                )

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
        box, (first, second, *_), size = unpadded(batch, row)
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


@functools.lru_cache(maxsize=4)
def _unknown(size: tuple[int, ...], occlusions: bool) -> dict[str, Any]:
    """The labels of a pair that has none."""
    labels = {"flow": read_only(np.full((*size, 2), np.nan, np.float32))}
    if occlusions:
        labels["occluded"] = read_only(np.zeros(size, np.uint8))
    return labels


def _unknown_at(gaps: Array | None, labels: dict[str, Any]) -> dict[str, Any]:
    """A pair's labels, with no flow at `gaps`, bool [H,W]."""
    if gaps is None:
        return labels
    flow = np.where(gaps[..., None], np.float32(np.nan), labels["flow"])
    return labels | {"flow": read_only(flow)}


def _render_flows(
    plan: View, spans: Array, pairs: list[tuple[int, int]], row: Row, ending: str
) -> None:
    """Write the labels of the `pairs` of frames, under keys with that `ending`."""

    def arrays(key: str, shape: tuple[int, ...], dtype: type) -> Array:
        if len(pairs) == 1:  # A batch of pairs has no axis for them.
            return row.array(key + ending, shape, dtype)[None]
        return row.array(key + ending, (len(pairs), *shape), dtype)

    views: list[Any] = [plan if pair == (0, 1) else plan.of_pair(*pair) for pair in pairs]
    flows = arrays("flow", (2, *plan.size), np.float32)
    valid = arrays("valid", plan.size, np.bool_)
    for number, (first, _) in enumerate(pairs):
        views[number].render_flow(spans[first], flows[number], valid[number])
        if (gaps := no_data(row, first)) is not None:
            flows[number][:, gaps], valid[number][gaps] = 0, False
    if views[0].sample.occluded is not None:
        occluded = arrays("occluded", plan.size, np.bool_)
        for view, (first, _), out in zip(views, pairs, occluded, strict=True):
            warp_mask(view.sample.occluded, view.to_source[0], spans[first], 0, out.view(np.uint8))
        occluded &= valid
