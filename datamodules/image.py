"""The base DataModule of image tasks. It orders the steps and normalises the batches."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar

import torch

from densefeed.catalog.listing import Listing
from densefeed.catalog.maps import Maps, parse_maps
from densefeed.datamodules.bands import BandsReader
from densefeed.datamodules.dataset import DatasetModule
from densefeed.datamodules.depth import Depth, SameDepth, find_depth
from densefeed.datamodules.normalization import for_named_option, resolved
from densefeed.errors import ConfigError, warn
from densefeed.loading.files import Roles
from densefeed.samples import Batch
from densefeed.settings import NO_OPTION, Expect, Option, SettingError
from densefeed.transforms.choice import OneOf, as_step
from densefeed.transforms.libraries import LibraryTransform
from densefeed.transforms.normalize import NORMALIZATIONS, Normalize, NormalizeName
from densefeed.transforms.pad import Pad
from densefeed.transforms.step import Chain, named
from densefeed.transforms.view import ImageStep, View


@dataclass(kw_only=True, eq=False)
class ImageDataModule(DatasetModule):
    """A dataset of images, with the steps that scale, crop and pad them.

    Attributes:
        maps: The settings of each further map, by its batch key. Maps move with the image.
    """

    crop: Option[Annotated[ImageStep, Expect("a step such as RandomCrop((368, 496))")]] = NO_OPTION
    scale: Option[Annotated[ImageStep, Expect("a step such as Resize((368, 496))")]] = NO_OPTION
    pad: Option[Pad] = NO_OPTION
    normalize: NormalizeName | Normalize | None = None
    maps: Annotated[Mapping[str, Any], Expect("names, each with its settings")] | None = None

    default_size: ClassVar[tuple[int, int]] = (384, 448)
    """The command line's default for `crop.size` and `scale.size`."""
    options_of: ClassVar[str] = "segmentation"
    image_keys: ClassVar[tuple[str, ...]] = ("image",)
    """The batch keys that are normalised."""
    inherited: ClassVar[tuple[str, ...]] = (
        *DatasetModule.inherited,
        *("crop", "scale", "pad", "normalize", "maps"),
    )

    def check_settings(self) -> None:
        super().check_settings()
        self._chain  # noqa: B018
        for name, setting in self._maps.items():
            if getattr(self, "manifest", None) and (setting.folder or setting.suffix):
                problem = f"has a folder or a suffix, but the manifest's column {name} finds it."
                raise SettingError(type(self).__name__, f"maps.{name}", f"{problem} Leave it out.")

    @functools.cached_property
    def _maps(self) -> Maps:
        return parse_maps(self.maps or {}, type(self).__name__)

    def make_listing(self, reader: Any) -> Listing:
        return replace(super().make_listing(reader), maps=self._maps)

    @functools.cached_property
    def _chain(self) -> Chain[View]:
        sizing = [("scale", self.scale), ("crop", self.crop)]
        if getattr(self.scale, "after_crop", False):
            sizing.reverse()
        aug = [(f"aug.{name}", self._as_step(name, step)) for name, step in named(self.aug).items()]
        pad = self.pad if self.pad and self.pad.multiple > 1 else None
        steps = [*sizing, *aug, ("pad", pad), *self._last_steps().items()]
        return Chain({name: step for name, step in steps if step is not None})

    def _last_steps(self) -> dict[str, ImageStep]:
        return {}

    def _as_step(self, name: str, step: Any) -> ImageStep:
        step = as_step(step)
        if not isinstance(step, ImageStep) or not {self.task, self.options_of} & set(step.tasks):
            raise ConfigError(
                f"aug.{name} is {step!r}, which is not a step for {self.task} data. Leave it"
                " out, or give an ImageStep that suits the task, or a function of (frames, rng)."
            )
        if isinstance(step, LibraryTransform):
            step.check(f"aug.{name}", self.task)
        if isinstance(step, OneOf):
            for inner, member in step.members.items():
                self._as_step(f"{name}.steps.{inner}", member)
        return step

    def _warn_of_unread(self, read: Roles) -> None:
        if unread := self.reader.roles().keys() - read.keys():
            warn(
                f"The role {min(unread)} is not read for {self.task}. It needs a task of your own."
            )

    def pipeline_settings(self) -> dict[str, Any]:
        """The arguments that every `ImagePipeline` takes."""
        return {
            "roles": self.listing.roles,
            "maps": self._maps,
            "chain": self._chain,
            "crop_size": getattr(self.crop, "size", None),
            "edge": self._fill == "edge",
            "check_depth": self._first_dataset._check_depth,
        }

    def describe_steps(self) -> dict[str, str]:
        band_settings = self.reader.describe() if isinstance(self.reader, BandsReader) else {}
        return band_settings | self._chain.describe()

    def conventions(self) -> dict[str, Any]:
        maps = {f"maps.{name}": setting.describe() for name, setting in self._maps.items()}
        return {"normalize": self._chosen_normalization, "pad.fill": self._fill, **maps}

    @property
    def _fill(self) -> str:
        return (self.pad or Pad()).fill

    @property
    def _chosen_normalization(self) -> Normalize | None:
        chosen = self.normalize or "unit"
        return NORMALIZATIONS[chosen] if isinstance(chosen, str) else chosen

    @property
    def _first_dataset(self) -> "ImageDataModule":
        """The dataset that holds what all datasets of a run share."""
        top: Any = self._top_level
        first: ImageDataModule = getattr(top, "_first", top)
        return first

    @functools.cached_property
    def _check_depth(self) -> SameDepth:
        return SameDepth()

    @functools.cached_property
    def _depth(self) -> Depth:
        top = self._top_level
        ours = all(type(part).__module__.startswith("densefeed.") for part in (self, self.reader))
        if ours and not isinstance(self.reader, BandsReader):
            return Depth()  # a published dataset is 8-bit RGB
        return find_depth(top.catalog.listed(top.splits[0]))

    @property
    def channels(self) -> int:
        """The number of channels of a batch's images."""
        return self._depth.channels

    @property
    def is_rgb8(self) -> bool:
        """Whether a loader yields the images as uint8 RGB, and not as float32 in stored units."""
        return self._depth.example is None

    @functools.cached_property
    def normalization(self) -> Normalize | None:
        """What `to_device` applies, with a mean and a deviation for each channel in stored units.

        It is None for `normalize=uint8`, which leaves the images of any depth as they are.
        """
        if (chosen := self._chosen_normalization) is None:
            return None
        if not isinstance(self.normalize, Normalize):
            chosen = for_named_option(
                self.normalize or "unit", chosen, self._depth, self._top_level
            )
        return resolved(chosen, self._depth, self._top_level)

    def finish_batch(self, batch: Batch, dtype: torch.dtype) -> Batch:
        batch = dict(batch)
        # The type cannot show whether float32 images have been normalised.
        is_raw = batch.pop("is_raw", None) is not None
        for key in self.image_keys:
            if key in batch and (is_raw or batch[key].dtype == torch.uint8) and self.normalization:
                images = self.normalization(batch[key])
                if self._fill == "zero" and any(self.normalization.mean or ()):
                    padding = batch["padding"].unsqueeze(-3)
                    if getattr(self.crop, "fill", None):  # the crop's own grey fill is not zeroed
                        padding = padding & (batch[key] == 0)
                    images.masked_fill_(padding, 0)
                batch[key] = images.to(dtype)
        return batch
