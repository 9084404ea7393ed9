"""The semantic segmentation task."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
import torch

from densefeed.catalog.dataset import DatasetCatalog
from densefeed.datamodules.batch_formats import as_huggingface, with_images_as
from densefeed.datamodules.image import ImageDataModule
from densefeed.datamodules.labels.classes import Classes, tensor_dtype, voc_palette
from densefeed.datamodules.labels.weights import (
    WeightRule,
    check_weight_count,
    chosen_weights,
    class_totals,
)
from densefeed.datamodules.scoring.writing import predicted_rows
from densefeed.datamodules.segmentation.foreground import with_class_numbers
from densefeed.datamodules.segmentation.image_files import images_below
from densefeed.datamodules.segmentation.pipeline import SegmentationPipeline
from densefeed.datamodules.segmentation.rare_classes import DEFAULT_PIXELS, RareClassSampling
from densefeed.datamodules.segmentation.reader import SegmentationReader
from densefeed.datamodules.segmentation.strong import strong_padding
from densefeed.datamodules.statistics import training_sum
from densefeed.datamodules.task import SegmentationTask
from densefeed.datamodules.unlabelled import UnlabelledData
from densefeed.errors import ConfigError, DataError, counted, warn
from densefeed.formats.masks import decode_mask
from densefeed.loading.loaders import Loader
from densefeed.metrics.logits import BinaryOutput
from densefeed.samples import Array, Batch, Record
from densefeed.settings import NO_OPTION, Count, Location, Natural, NonNegative, Option, Positive
from densefeed.storage.derived import cache_folder
from densefeed.storage.tree import Tree
from densefeed.transforms.choice import OneOf
from densefeed.transforms.crop import ForegroundCrop
from densefeed.transforms.libraries import LibraryTransform
from densefeed.transforms.step import Chain
from densefeed.transforms.strong import StrongViews
from densefeed.transforms.view import ImageStep

_LABELS = ("label", "partner_label")
_FCN_FORMATS = ("fcn", "fcn_data")


@dataclass(kw_only=True, eq=False)
class SegmentationDataModule(ImageDataModule):
    """Images with a class for each pixel.

    Attributes:
        label_stride: Labels keep every n-th row and column, starting at index `label_offset`.
        class_weighting: The rule for `class_weights`, or one weight for each class.
        rarity_threshold: The share of pixels below which the rarity rule raises a weight.
        batch_format: "fcn" and "fcn_data" give matconvnet-fcn's convention: 0 is ignore, classes
            count from 1, and the image's key is `input` or `data`. "huggingface" renames `image`
            to `pixel_values` and `label` to `labels`, and normalises in the loader.
        unlabelled: Images to mix into training, with every label ignored: a folder, the "val"
            or "test" split, "val_dataset:train", or the "rest" that `subset` left out. Only "val"
            brings validation images into training.
        rare_class_temperature: Turns rare-class sampling on. A lower value favours rare classes
            more.
        rare_class_pixels: An image is drawn for a class only if it has more pixels of it than
            this. The default is 3000.
        strong: Adds strong views of each training image. "unimatch" is `StrongViews()`.
        binary_output: Whether a prediction with one channel for two classes is a "logit" or a
            "probability". None takes it for a logit if it leaves the range from 0 to 1.
    """

    label_stride: Count = 1
    label_offset: Natural = 0
    class_weighting: WeightRule | Sequence[NonNegative] | None = None
    rarity_threshold: Positive = 0.015
    batch_format: Literal["densefeed", "fcn", "fcn_data", "huggingface"] = "densefeed"
    unlabelled: Location | None = None
    rare_class_temperature: Positive | None = None
    rare_class_pixels: Natural | None = None
    strong: Option[Literal["unimatch"] | StrongViews] = NO_OPTION
    binary_output: BinaryOutput | None = None

    task: ClassVar[str] = "segmentation"
    task_object = SegmentationTask()
    reader_class: ClassVar[type[SegmentationReader]] = SegmentationReader
    default_size: ClassVar[tuple[int, int]] = (512, 512)
    image_keys: ClassVar[tuple[str, ...]] = ("image", "input", "data")
    inherited: ClassVar[tuple[str, ...]] = (*ImageDataModule.inherited, "strong", "binary_output")

    def check_settings(self) -> None:
        super().check_settings()
        if isinstance(self.class_weighting, tuple):
            check_weight_count(self.class_weighting, self.num_classes)

    @functools.cached_property
    def _strong(self) -> StrongViews | None:
        return StrongViews() if isinstance(self.strong, str) else self.strong

    def _last_steps(self) -> dict[str, ImageStep]:
        return {"strong": self._strong} if self._strong else {}

    def pipeline_settings(self) -> dict[str, Any]:
        settings = super().pipeline_settings()
        if isinstance(self.crop, ForegroundCrop):
            crop = with_class_numbers(self.crop, self.class_names)
            settings["chain"] = Chain(self._chain.steps | {"crop": crop})
        return settings

    def make_pipeline(self) -> SegmentationPipeline:
        self._warn_of_unread(SegmentationReader().roles())
        self._check_mask_fills(self._chain.steps)  # only now, as finding the classes reads files
        return SegmentationPipeline(
            **self.pipeline_settings(),
            classes=dataclasses.replace(self._classes, first_mask=self._first_mask()),
            first_class=int(self.batch_format in _FCN_FORMATS),
            label_stride=self.label_stride,
            label_offset=self.label_offset,
            binary_output=self.binary_output,
            reader=self.reader,
        )

    def _check_mask_fills(self, steps: Mapping[str, Any]) -> None:
        for name, step in steps.items():
            if isinstance(step, OneOf):
                self._check_mask_fills({f"{name}.steps.{n}": s for n, s in step.members.items()})
            elif isinstance(step, LibraryTransform):
                step.check_mask_fills(name, self.num_classes)

    def _first_mask(self) -> tuple[str, bytes] | None:
        """The first mask's path and palette, with which all other palette masks are compared."""
        compares_palettes = self._classes.from_settings and not self._classes.palette_masks
        if not compares_palettes:
            return None
        if self.mode == "test" and not any(map(self.listing.has_labels, self.listing.test)):
            return None
        left_out = set(self.listing.training(self.mode)[1].ids())
        for files in (each for each in self.labelled_files() if each.record.id not in left_out):
            with suppress(DataError, KeyError):  # a damaged file is reported when it is loaded
                path = files.path("label")
                palette = decode_mask(files.data("label"), path).palette
                return path, (voc_palette() if palette is None else palette).tobytes()
        return None

    def conventions(self) -> dict[str, Any]:
        names = ("class_names", "label_stride", "label_offset", "batch_format")
        strong = {"strong.views": self._strong.views} if self._strong else {}
        return super().conventions() | {name: getattr(self, name) for name in names} | strong

    @functools.cached_property
    def _classes(self) -> Classes:
        classes: Classes = self.reader.mask_classes()
        return classes

    @property
    def class_names(self) -> list[str]:
        return list(self._classes.names)

    @property
    def num_classes(self) -> int:
        return len(self._classes.names)

    @property
    def palette(self) -> Array:
        """uint8 RGB [classes,3]: the colour of each class."""
        return self._classes.palette

    @property
    def ignore_index(self) -> int:
        """The label of the pixels that have no class, padding included.

        It is 255, or 65535 with over 255 classes.
        """
        return 0 if self.batch_format in _FCN_FORMATS else self._classes.ignore

    @functools.cached_property
    def class_weights(self) -> torch.Tensor:
        """float32 [classes], by `class_weighting`; all ones without it."""

        def count() -> Array:
            parts = self._top_level.catalog.datasets().values()
            meanings = [part.listing.reader.label_meaning() for part in parts]
            return training_sum(self._top_level, "class-totals", class_totals, meanings)

        return chosen_weights(self.class_weighting, self.rarity_threshold, self.class_names, count)

    def format_batch(self, batch: Batch) -> Batch:
        if self.batch_format == "huggingface":
            return as_huggingface(self.finish_batch(batch, torch.float32))
        if self.batch_format in _FCN_FORMATS:
            batch["input" if self.batch_format == "fcn" else "data"] = batch.pop("image")
            for key in batch.keys() & _LABELS:
                batch[key].add_(1).bitwise_and_(self._classes.ignore)  # so that ignore becomes 0
            batch["classWeight"] = torch.cat([torch.zeros(1), self.class_weights])
        return batch

    def finish_batch(self, batch: Batch, dtype: torch.dtype) -> Batch:
        if "pixel_values" in batch:
            return with_images_as(batch, dtype)
        raw = {"is_raw": batch["is_raw"]} if "is_raw" in batch else {}
        batch = super().finish_batch(batch, dtype)
        if "image_strong" in batch:
            paddings = {
                "image_strong": strong_padding(batch),
                "partner_image": batch["partner_padding"],
            }
            for key, padding in paddings.items():
                alone = {"image": batch[key], "padding": padding, **raw}
                batch[key] = super().finish_batch(alone, dtype)["image"]
        return batch | {key: batch[key].long() for key in batch.keys() & _LABELS}

    def at_source_size(
        self, batch: Batch, predictions: Any
    ) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        """Each labelled sample's predicted classes and its mask, at the size of its files.

        Benchmarks score this pair. `predictions` is as for `write_predictions`, and filler rows
        are skipped. Both tensors are uint8 [h,w] on the batch's device, with classes from 0 and
        255 for ignore in any `batch_format`. What a crop cut off is 255 in both. With over 255
        classes they are int32, and ignore is 65535.
        """
        problem = "at_source_size takes a validation batch or a labelled test batch"
        if len(predictions) != len(batch["id"]):
            raise ConfigError(f"{problem}, and one prediction for each sample.")
        top = self._top_level
        rows: Any = predicted_rows(top.catalog, top.loaders.cache, batch, predictions)
        for source, files, classes, *_ in rows:
            if not files.has("label"):
                raise ConfigError(f"{problem}, but {files.record.id} has no mask.")
            label = source.pipeline.reader.read_label(files, source.pipeline.classes)
            shown = np.where(classes == self._classes.ignore, classes, label)
            pair: Array = np.stack([classes, shown], dtype=tensor_dtype(self._classes.ignore))
            guess, truth = torch.from_numpy(pair).to(batch["padding"].device)
            yield guess, truth

    def _make_catalog(self, **selection: Any) -> DatasetCatalog:
        additions = _UnlabelledImages(self.unlabelled) if self.unlabelled else None
        sampling = None
        pixels = self.rare_class_pixels
        if temperature := self.rare_class_temperature:
            pixels = DEFAULT_PIXELS if pixels is None else pixels
            sampling = RareClassSampling(temperature, pixels, cache_folder(self.cache_dir))
        elif pixels is not None:
            warn("rare_class_pixels has no effect without rare_class_temperature, such as 0.01.")
        return super()._make_catalog(additions=additions, sampling=sampling, **selection)

    def unlabelled_dataloader(self, images: Location = "val") -> Loader:
        """Each image once, with the training augmentation and with every label ignored.

        `images` takes the same values as the setting `unlabelled`. The batches are of about equal
        size, so that BatchNorm never gets a last batch of a single image.
        """
        top = self._top_level
        unlabelled = _UnlabelledImages(images)
        sources = unlabelled.sources(self.catalog, top.catalog)
        sources = [top.catalog.without_exclusions(source, "train") for source in sources]
        if leaks := unlabelled.without_validation(sources, top.catalog)[1]:
            warn(
                f"The loader of {images} yields {counted(leaks, 'validation image')}. If you train"
                " on it, give a folder without them."
            )
        if scheduled := [name for name, step in self._chain.steps.items() if step.epochs]:
            raise ConfigError(
                f"{scheduled[0]}.epochs is set, but this loader counts its own passes, and not the"
                " training's epochs. Use the setting unlabelled, or leave out the schedule."
            )
        return top.loaders.augmented(sources)


class _UnlabelledImages(UnlabelledData):
    input_roles = ("image",)

    def in_folder(self, tree: Tree, dataset: Any) -> tuple[Iterable[Record], Any]:
        settings = getattr(dataset.listing.reader, "settings", None)
        image_paths = images_below(tree, "", getattr(settings, "mask_suffix", ""))
        records = (Record(name, {"image": path}) for name, path in image_paths.items())
        upright = dataclasses.replace(dataset.pipeline().reader, orientation="upright")
        return records, dataclasses.replace(dataset.pipeline(), reader=upright)
