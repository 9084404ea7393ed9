"""What flow and segmentation share: the order of the steps, rendering, and normalising."""

import functools
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import cv2
import numpy as np
import torch

from densefeed.datamodules.dataset import DatasetModule, TaskPipeline
from densefeed.datamodules.statistics import training_sum
from densefeed.errors import ConfigError, DataError
from densefeed.formats.files import RESTORE
from densefeed.loading.rows import Row
from densefeed.samples import Array, Batch, Draws, ImageSample, Record
from densefeed.settings import Expect
from densefeed.transforms.affine import Affine, shift
from densefeed.transforms.normalize import NORMALIZATIONS, Normalize, NormalizeName
from densefeed.transforms.pad import Pad
from densefeed.transforms.pixels import EditPixels
from densefeed.transforms.render import render_frames
from densefeed.transforms.step import Chain, Step, named
from densefeed.transforms.view import ImageStep, View


@dataclass(kw_only=True)
class ImagePipeline(TaskPipeline):
    """Draws a `View`, and renders its frames. A task adds reading, and its labels."""

    chain: Chain[View]
    crop_size: tuple[int, int] | None
    edge: bool

    def draw(self, sample: ImageSample, draws: Draws | None) -> View:
        view = View(sample, self.crop_size)
        view.params = self.chain.run(view, draws)
        return view

    def render_images(self, view: View, row: Row, key: str) -> Array:
        """Write the frames and their geometry; one frame has no frame axis. Returns the spans."""
        count = len(view.to_source)
        axis = (count,) if count > 1 else ()
        frames = row.array(key, (*axis, 3, *view.size), np.uint8, "edge" if self.edge else 0)
        padding = row.array("padding", (*axis, *view.size), np.bool_, True)
        matrices = [to_source.inverse().matrix() for to_source in view.to_source]
        row.put("transform", matrices if axis else matrices[0], np.float32)
        row.put("source_size", view.sample.size, np.int64)
        frames, padding = (frames, padding) if axis else (frames[None], padding[None])
        return render_frames(view, self.edge, frames, padding)


def require_size(record: Record, role: str, array: Array, size: tuple[int, ...]) -> None:
    """Refuse a file whose height and width differ from those of the sample's first file."""
    if array.shape[:2] != size[:2]:
        raise DataError(
            f"{record.path(role)} is {array.shape[0]}x{array.shape[1]}, but"
            f" {record.path(next(iter(record.files)))} is {size[0]}x{size[1]}. They must be of one"
            f" size. {RESTORE}"
        )


def unpadded(batch: Batch, row: int) -> tuple[tuple[slice, slice], list[Affine], tuple[int, int]]:
    """The box around a row's picture, each frame's map from source to box, and the source size."""
    padding = batch["padding"][row].cpu().numpy()
    left, top, width, height = cv2.boundingRect(
        (~padding.reshape(-1, *padding.shape[-2:])[0]).view(np.uint8)
    )
    matrices = batch["transform"][row].cpu().double().reshape(-1, 9).tolist()
    maps = [shift(-left, -top) @ Affine(*matrix[:6]) for matrix in matrices]
    source_height, source_width = batch["source_size"][row].tolist()
    return np.s_[top : top + height, left : left + width], maps, (source_height, source_width)


@dataclass(kw_only=True, eq=False)
class ImageDataModule(DatasetModule):
    """A dataset of images, with the steps that size them."""

    crop: Annotated[ImageStep, Expect("a step such as RandomCrop((368, 496))")] | None = None
    scale: Annotated[ImageStep, Expect("a step such as Resize((368, 496))")] | None = None
    pad: Pad | None = None
    normalize: NormalizeName | Normalize | None = None

    default_size: ClassVar[tuple[int, int]] = (384, 448)
    """The command line's `crop.size` and `scale.size` where none is given."""
    _image_keys: ClassVar[tuple[str, ...]]
    _inherited: ClassVar[tuple[str, ...]] = (
        *DatasetModule._inherited,
        *("crop", "scale", "pad", "normalize"),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        late = getattr(self.scale, "after_crop", False)
        sizing = [("scale", self.scale), ("crop", self.crop)][:: -1 if late else 1]
        aug = [(f"aug.{name}", self._as_step(name, step)) for name, step in named(self.aug).items()]
        pad = self.pad if self.pad and self.pad.multiple > 1 else None
        steps = [*sizing, *aug, ("pad", pad)]
        self._chain = Chain({name: step for name, step in steps if step is not None})

    def _as_step(self, name: str, step: Any) -> ImageStep:
        if callable(step) and not isinstance(step, Step | type):
            return EditPixels(step)
        if not isinstance(step, ImageStep) or self.task not in step.tasks:
            raise ConfigError(
                f"aug.{name} is {step!r}, which is not a step for {self.task} data. Give an"
                " ImageStep that suits it, or a function of (frames, rng)."
            )
        return step

    def _pipeline_settings(self) -> dict[str, Any]:
        crop_size = getattr(self.crop, "size", None)
        return {"chain": self._chain, "crop_size": crop_size, "edge": self._fill == "edge"}

    def _steps(self) -> dict[str, str]:
        return self._chain.describe()

    def _conventions(self) -> dict[str, Any]:
        return {"normalize": self._chosen_normalization, "pad.fill": self._fill}

    @property
    def _fill(self) -> str:
        return (self.pad or Pad()).fill

    @property
    def _chosen_normalization(self) -> Normalize | None:
        chosen = self.normalize or "unit"
        return NORMALIZATIONS[chosen] if isinstance(chosen, str) else chosen

    @functools.cached_property
    def normalization(self) -> Normalize | None:
        """What `to_device` applies, with the mean worked out; None for `normalize=uint8`."""
        chosen = self._chosen_normalization
        if chosen is None or chosen.mean is not None:
            return chosen
        *totals, pixels = training_sum(self, "rgb-sum", _channel_sums).tolist()
        red, green, blue = (total / pixels for total in totals)
        return Normalize((red, green, blue), chosen.std)

    def _on_device(self, batch: Batch, dtype: torch.dtype) -> Batch:
        batch = dict(batch)
        for key in self._image_keys:
            if key in batch and batch[key].dtype == torch.uint8 and self.normalization:
                images = self.normalization(batch[key])
                if self._fill == "zero" and any(self.normalization.mean or ()):
                    images.masked_fill_(batch["padding"].unsqueeze(-3), 0)
                batch[key] = images.to(dtype)
        return batch


def _channel_sums(sample: ImageSample) -> Array:
    totals = np.sum([cv2.sumElems(frame)[:3] for frame in sample.frames], axis=0)
    return np.array([*totals, len(sample.frames) * sample.size[0] * sample.size[1]], np.int64)
