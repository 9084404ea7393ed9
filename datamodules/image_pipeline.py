"""The base pipeline of image tasks: it draws and renders views, and maps predictions back."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import torch

from densefeed.catalog.maps import Maps
from densefeed.datamodules.depth import SameDepth
from densefeed.datamodules.exposure import ExposureCheck
from densefeed.errors import ConfigError, DataError
from densefeed.loading.files import Files, Roles
from densefeed.loading.pipeline import Pipeline
from densefeed.loading.rows import Row
from densefeed.samples import (
    Array,
    Batch,
    Draws,
    FurtherMap,
    ImageSample,
    Record,
    is_rgb8,
    read_only,
)
from densefeed.transforms.affine import Affine, shift
from densefeed.transforms.bands import rendered_type
from densefeed.transforms.kernels.frames import clear_mask_outside
from densefeed.transforms.render import find_holes, image_spans, warp_further, warp_map
from densefeed.transforms.step import Chain
from densefeed.transforms.view import View, check_bands

_FRAME_TYPES = (np.uint8, np.int8, np.uint16, np.int16, np.float32)
_NO_MATRIX = [(0.0, 0.0, 0.0)] * 3
"""The `transform` of a frame whose map is not affine."""


@dataclass(kw_only=True)
class ImagePipeline(Pipeline[Any, View]):
    """Draws a `View`, and renders its frames and maps. A task adds `read`."""

    roles: Roles
    chain: Chain[View]
    crop_size: tuple[int, int] | None
    edge: bool
    maps: Maps = dataclasses.field(default_factory=dict)
    check_depth: SameDepth = dataclasses.field(default_factory=SameDepth)

    @functools.cached_property
    def _check_exposure(self) -> ExposureCheck:
        return ExposureCheck()

    def complete(self, sample: Any, files: Files) -> Any:
        if roles := list(filter(files.has, self.roles)):
            self._check_exposure(sample.frames[0], files, roles[0])
            for number, frame in enumerate(sample.frames):
                self.check_depth(frame, files, roles[min(number, len(roles) - 1)])
        if not self.maps:
            return sample
        return dataclasses.replace(sample, further=dict(self._read_maps(sample.size, files)))

    def _read_maps(self, size: tuple[int, int], files: Files) -> Iterator[tuple[str, FurtherMap]]:
        labels = (name for name, role in self.roles.items() if role.needed == "labelled")
        unlabelled_test = files.record.split == "test" and not any(map(files.has, labels))
        for name, setting in self.maps.items():
            if unlabelled_test and setting.needed != "all":
                continue
            if files.has(name):
                values = files.read(name)
                require_size(files.record, name, values if values.ndim == 2 else values[0], size)
            else:
                shape = (setting.channels, *size) if setting.channels > 1 else size
                values = read_only(np.full(shape, setting.fill, setting.dtype))
            bilinear = setting.resample == "bilinear"
            yield name, FurtherMap(values, setting.fill, bilinear, setting.instances)

    def draw(self, sample: ImageSample, draws: Draws | None) -> View:
        return self.draw_together([sample], [draws])[0]

    def draw_together(self, samples: Sequence[Any], draws: Sequence[Draws | None]) -> list[View]:
        for sample, sample_draws in zip(samples, draws, strict=True):
            if sample_draws and not is_rgb8(sample.frames[0]):
                check_bands(self.chain.steps.values(), sample)
        views = [View(sample, self.crop_size) for sample in samples]
        self.chain.run_together(views, draws)
        return views

    def verify(self, sample: Any, files: Files) -> None:
        frames = sample.frames if isinstance(sample.frames, tuple | list) else [sample.frames[0]]
        for frame in frames:
            if frame.ndim != 3 or frame.dtype not in _FRAME_TYPES:
                raise ConfigError(
                    f"A frame is {frame.dtype} {list(frame.shape)}, but a sample's frames must be a"
                    " tuple of uint8 RGB [H,W,3], or of [H,W,C] in uint8, uint16, int16 or float32."
                    " Fix the decoder or the pipeline's read."
                )
        for name in (field.name for field in dataclasses.fields(sample)):
            if not isinstance(values := getattr(sample, name), np.ndarray):
                continue
            if name == "flow" and (values.dtype != np.float32 or values.shape[2:] != (2,)):
                raise ConfigError(f"The flow is {values.dtype}, but must be float32 [H,W,2].")
            if name not in (*sample.fills, "flow"):
                raise ConfigError(
                    f"{name} would not reach the batch. Add it to the sample's fills."
                )
            if values.dtype.kind != "f" and np.isnan(sample.fills.get(name, 0)):
                raise ConfigError(f"{name} is {values.dtype}, which cannot hold its fill, NaN.")
            role = name if files.has(name) else next(reversed(files.record.files))
            require_size(files.record, role, values, sample.size)

    def unlabel(self, sample: Any) -> Any:
        blank = {n: read_only(np.full_like(a, fill)) for n, (a, fill) in sample.maps().items()}
        return dataclasses.replace(sample, further=self._without_labels(sample.further), **blank)

    def _without_labels(self, further: Mapping[str, FurtherMap]) -> dict[str, FurtherMap]:
        """Blank the maps that are labels. A map that all samples need is an input, and stays."""
        return {
            name: each
            if name in self.maps and self.maps[name].needed == "all"
            else each._replace(values=read_only(np.full_like(each.values, each.fill)))
            for name, each in further.items()
        }

    def render(self, plan: View, row: Row) -> None:
        spans = self.render_images(plan, row, "image")[0]
        for name, (values, fill) in plan.sample.maps().items():
            out = row.array(name, (*plan.size, *values.shape[2:]), values.dtype, fill)
            warp_map(values, plan.to_source[0], spans, fill, out)
            if (gaps := no_data(row)) is not None:
                out[gaps] = fill

    def to_source(self, prediction: Any, batch: Batch, row: int, files: Files) -> Any:
        """Map a prediction [H,W,...] onto the source image as float32 [h,w,...].

        It takes the nearest pixel. Pixels that a crop cut off are NaN.
        """
        values = torch.as_tensor(prediction).detach().float().cpu().numpy()
        if values.shape[:2] != batch["padding"].shape[-2:]:
            raise ConfigError(
                f"The prediction for {batch['id'][row]} has shape {list(values.shape)}, but must"
                f" begin with {list(batch['padding'].shape[-2:])}, padding included."
            )
        box, (to_box, *_), size = unpadded(batch, row)
        result = np.empty((*size, *values.shape[2:]), np.float32)
        spans = image_spans(to_box, values[box].shape[:2], size)
        warp_map(values[box], to_box, spans, np.nan, result)
        return result

    def render_images(self, view: View, row: Row, key: str) -> Array:
        """Write the frames, their geometry and the further maps. A single frame has no frame axis.

        Returns the spans [frames,H,2]: the range of columns in each row that is not padding.
        """
        count = len(view.to_source)
        axis = (count,) if count > 1 else ()
        channels, dtype = view.sample.frames[0].shape[2], rendered_type(view.sample.frames)
        frames = row.array(key, (*axis, channels, *view.size), dtype, "edge" if self.edge else 0)
        padding = row.array("padding", (*axis, *view.size), np.bool_, True)
        to_stored, stored_size = view.to_stored()
        matrices = [
            back.inverse().matrix() if isinstance(back, Affine) else _NO_MATRIX
            for back in to_stored
        ]
        row.put("transform", matrices if axis else matrices[0], np.float32)
        row.put("source_size", stored_size, np.int64)
        if not axis:
            frames, padding = frames[None], padding[None]
        spans = view.render_frames(self.edge, frames, padding)
        if dtype is not np.uint8:
            row.put("is_raw", True, np.bool_)
            # `no_data` is the part of the padding that lies inside the image.
            inside = row.array("no_data", (*axis, *view.size), np.bool_, False)
            inside[...] = padding
            rows = inside.view(np.uint8).reshape(-1, view.size[1])
            clear_mask_outside(spans.reshape(-1, 2), rows)
            for frame, marked in enumerate(inside.reshape(-1, *view.size)):
                holes = find_holes(view.to_source[frame], spans[frame], view.size)
                if holes is not None:
                    marked &= ~holes
        for name, each in view.sample.further.items():
            shape = (*each.values.shape[:-2], *view.size)
            out = row.array(name, shape, each.values.dtype, each.fill)
            warp_further(each, view.to_source[0], spans[0], out)
            if (gaps := no_data(row)) is not None:
                out[..., gaps] = each.fill
        return spans


def no_data(row: Row, frame: int = 0) -> Array | None:
    """bool [H,W]: a rendered frame's pixels with no data. It is None if there are none."""
    gaps = row.arrays.get("no_data")
    if gaps is None or not gaps.any():
        return None
    return gaps if gaps.ndim == 2 else gaps[frame]


def require_size(record: Record, role: str, array: Array, size: tuple[int, ...]) -> None:
    """Refuse a file whose height and width differ from those of the sample's first file."""
    if array.shape[:2] != size[:2]:
        if array.ndim == 3 and array.shape[1:] == size[:2]:
            raise ConfigError(f"The decoder of {role} gives {list(array.shape)}, not [H,W,...].")
        raise DataError(
            f"{record.path(role)} is {array.shape[0]}x{array.shape[1]}, but"
            f" {record.path(next(iter(record.files)))} is {size[0]}x{size[1]}. They must be of one"
            " size. Resize or export one of them again, or leave the sample out with"
            " dataset.exclude."
        )


def unpadded(batch: Batch, row: int) -> tuple[tuple[slice, slice], list[Affine], tuple[int, int]]:
    """A row's box without padding, each frame's map from source to box, and the source size."""
    if not batch["transform"][row].any():
        raise ConfigError(
            f"{batch['id'][row]} was warped by a step that is not affine, such as aug.elastic, so"
            " its prediction cannot be mapped back to the source. Use a validation or test batch."
        )
    padding = batch["padding"][row].cpu().numpy()
    if "no_data" in batch:  # these pixels lie inside the image
        padding = padding & ~batch["no_data"][row].cpu().numpy()
    left, top, width, height = cv2.boundingRect(
        (~padding.reshape(-1, *padding.shape[-2:])[0]).view(np.uint8)
    )
    matrices = batch["transform"][row].cpu().double().reshape(-1, 9).tolist()
    maps = [shift(-left, -top) @ Affine(*matrix[:6]) for matrix in matrices]
    source_height, source_width = batch["source_size"][row].tolist()
    return np.s_[top : top + height, left : left + width], maps, (source_height, source_width)
