"""The semantic segmentation task."""

import dataclasses
import functools
import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
import torch

from densefeed.datamodules.base import DataModule
from densefeed.datamodules.image import ImageDataModule
from densefeed.datamodules.segmentation.classes import Classes
from densefeed.datamodules.segmentation.leaks import held_out
from densefeed.datamodules.segmentation.pipeline import SegmentationPipeline
from densefeed.datamodules.segmentation.predictions import to_source_size
from densefeed.datamodules.segmentation.weights import WeightRule, class_totals, class_weights
from densefeed.datamodules.splits import Split
from densefeed.datamodules.statistics import training_sum
from densefeed.errors import ConfigError, DataError, counted, warn
from densefeed.formats.images import IMAGE_SUFFIXES
from densefeed.loading.index import Index
from densefeed.loading.loader import Loader
from densefeed.loading.pipeline import Source
from densefeed.loading.tree import Tree
from densefeed.samples import IGNORE, Array, Batch, Record
from densefeed.settings import Count, Location, Natural, NonNegative, Positive, SettingError

_NAMED_SPLITS = ("val", "test")
_IN_MASK_FOLDER = re.compile(
    r"(^|/)(masks?|annotations?|(semantic|geo)?labels?|gtfine|gtcoarse"
    r"|segmentation(class|classaug|object))/",
    re.IGNORECASE,
)
_LIKE_A_MASK = re.compile(r"(.+)[-_. ](masks?|labels?|gt|seg|segmentation|annotations?)", re.I)


@dataclass(kw_only=True, eq=False)
class SegmentationDataModule(ImageDataModule):
    """Images with a class for each pixel. A record's roles are image and label.

    Attributes:
        label_stride: Labels keep every so-manyth row and column, from `label_offset` (from 0).
        class_weighting: A rule, or one weight for each class; it gives `class_weights`.
        rarity_threshold: The share of pixels below which the rarity rule raises a weight.
        batch_format: "fcn" and "fcn_data" give matconvnet-fcn's convention: 0 is ignore, classes
            count from 1, and the image's key is `input` or `data`.
        unlabelled: Images to mix into training with all labels ignore: a folder, or the images of
            the "val" or "test" split. Only "val" brings validation's photos into training.
    """

    label_stride: Count = 1
    label_offset: Natural = 0
    class_weighting: WeightRule | Sequence[NonNegative] | None = None
    rarity_threshold: Positive = 0.015
    batch_format: Literal["densefeed", "fcn", "fcn_data"] = "densefeed"
    unlabelled: Location | None = None

    task: ClassVar[str] = "segmentation"
    default_size: ClassVar[tuple[int, int]] = (512, 512)
    _image_keys: ClassVar[tuple[str, ...]] = ("image", "input", "data")

    def __post_init__(self) -> None:
        super().__post_init__()
        given = self.class_weighting
        if isinstance(given, tuple) and len(given) != self.num_classes:
            problem = f"has {len(given)} weights, but there are {self.num_classes} classes."
            raise SettingError("", "class_weighting", problem)

    def _make_classes(self) -> Classes:
        raise NotImplementedError

    def _pipeline_settings(self) -> dict[str, Any]:
        grid = {"label_stride": self.label_stride, "label_offset": self.label_offset}
        classes = {"classes": self._classes, "first_class": int(self.batch_format != "densefeed")}
        return super()._pipeline_settings() | grid | classes

    def _make_pipeline(self) -> SegmentationPipeline:
        return SegmentationPipeline(**self._pipeline_settings())

    def _conventions(self) -> dict[str, Any]:
        names = ("class_names", "label_stride", "label_offset", "batch_format")
        return super()._conventions() | {name: getattr(self, name) for name in names}

    @functools.cached_property
    def _classes(self) -> Classes:
        return self._make_classes()

    @property
    def class_names(self) -> list[str]:
        return list(self._classes.names)

    @property
    def num_classes(self) -> int:
        return len(self._classes.names)

    @property
    def palette(self) -> Array:
        """uint8 RGB [classes,3]."""
        return self._classes.palette

    @property
    def ignore_index(self) -> int:
        """The label of the pixels that have no class, padding included."""
        return IGNORE if self.batch_format == "densefeed" else 0

    @functools.cached_property
    def class_weights(self) -> torch.Tensor:
        """float32 [classes], by `class_weighting`; all ones without it."""
        if not isinstance(self.class_weighting, str):
            return torch.tensor(self.class_weighting or [1.0] * self.num_classes)
        datasets: Any = self._owner._datasets().values()
        meanings = [dataset._classes for dataset in datasets]
        totals = training_sum(self, "class-totals", class_totals, meanings)[:, : self.num_classes]
        if absent := [name for name, n in zip(self.class_names, totals[0], strict=True) if not n]:
            warn(f"These classes never occur in training, and get weight 0: {', '.join(absent)}.")
        return torch.from_numpy(class_weights(self.class_weighting, totals, self.rarity_threshold))

    def _formatted(self, batch: Batch) -> Batch:
        if self.batch_format != "densefeed":
            batch["input" if self.batch_format == "fcn" else "data"] = batch.pop("image")
            batch["label"] += 1  # in uint8, so 255 becomes 0
            batch["classWeight"] = torch.cat([torch.zeros(1), self.class_weights])
        return batch

    def _on_device(self, batch: Batch, dtype: torch.dtype) -> Batch:
        batch = super()._on_device(batch, dtype)
        return batch | {"label": batch["label"].long()} if "label" in batch else batch

    def at_source_size(
        self, batch: Batch, predictions: Any
    ) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        """Each validation sample's predicted classes and its mask, at the size of its files.

        Benchmarks score these. `predictions` are as `write_predictions` takes them, and fillers
        are skipped. Both tensors are uint8 [h,w] on the batch's device, with classes from 0 and
        255 for ignore in any `batch_format`. What a crop cut off is 255 in both.
        """
        if len(predictions) != len(batch["id"]) or batch["is_test"].any():
            raise ConfigError(
                "at_source_size takes a validation batch, and one prediction for each sample."
            )
        for row in (~batch["is_filler"]).nonzero().flatten().tolist():
            source, record = self._owner._locate(batch["id"][row], "val")
            pipeline: Any = source.pipeline
            classes = to_source_size(predictions[row], batch, row, pipeline.grid)
            label = pipeline.source_label(record, self._owner._cache)
            pair = np.stack([classes, np.where(classes == IGNORE, classes, label)])
            guess, truth = torch.from_numpy(pair).to(batch["label"].device)
            yield guess, truth

    def _own_sources(self, split: Split) -> list[Source]:
        sources = super()._own_sources(split)
        if split != "train" or not self.unlabelled or not len(sources[0].index):
            return sources
        if self.unlabelled not in _NAMED_SPLITS:
            # A mixture takes a folder once, however many of its parts name it.
            parts: Any = self._owner._datasets().values()
            if next((p for p in parts if p.unlabelled == self.unlabelled), self) is not self:
                return sources
        found = self._unlabelled_sources(self, self.unlabelled)
        kept, leaks = self._without_validation(found, self.unlabelled)
        if not kept:
            raise DataError(
                f"unlabelled is {self.unlabelled}, all of whose photos are validation photos. Give"
                " other photos, or set unlabelled=val to train on these."
            )
        if leaks:
            warn(f"Training leaves out {counted(leaks, 'validation photo')} in {self.unlabelled}.")
        return sources + kept

    def _without_validation(
        self, sources: list[Source], images: Location
    ) -> tuple[list[Source], int]:
        """The unlabelled sources less validation's photos, and how many those are."""
        if images == "val" or "val" not in self._owner.splits:
            return sources, 0
        validation = self._owner._unchecked_sources("val")
        kept = [
            dataclasses.replace(s, index=s.index.select(~held_out(s.index, validation)))
            for s in sources
        ]
        leaks = sum(len(s.index) for s in sources) - sum(len(s.index) for s in kept)
        return [source for source in kept if len(source.index)], leaks

    def unlabelled_dataloader(self, images: Location = "val") -> Loader:
        """Each image once, with the training augmentation and all labels ignore.

        `images` is a folder, or "val" or "test" for that split's images. The batches are of about
        equal size, so that BatchNorm is not left with a last one of a single image.
        """
        owner = self._owner
        sources = self._unlabelled_sources(owner, images)
        sources = [owner._without_exclusions(source, "train") for source in sources]
        if leaks := self._without_validation(sources, images)[1]:
            warn(
                f"The loader of {images} yields {counted(leaks, 'validation photo')}. If you train"
                " on it, give a folder without them."
            )
        loader: Loader = owner.loaders.augmented(sources)
        return loader

    def _unlabelled_sources(self, dm: DataModule, images: Location) -> list[Source]:
        """A folder's images, or those of one of `dm`'s splits."""
        if images in _NAMED_SPLITS:
            split: Any = images
            if split == "val" and split not in dm.splits:
                dm = dataclasses.replace(dm, mode="val")
            sources = [_without_labels(source) for source in dm._unchecked_sources(split)]
        else:
            tree, pipeline = Tree(Path(images).expanduser().absolute()), self._make_pipeline()
            pipeline.orientation = "upright"
            photos = photos_below(tree, "", getattr(self, "mask_suffix", ""))
            records = (Record(name, {"image": path}) for name, path in photos.items())
            sources = [Source(Index(tree, records), pipeline, "unlabelled")]
        if not (sources := [source for source in sources if len(source.index)]):
            raise DataError(
                f"There are no unlabelled images in {images}. Give a folder of images, or val or"
                " test where the dataset has that split."
            )
        return sources


def _without_labels(source: Source) -> Source:
    records = (Record(record.id, {"image": record.files["image"]}) for record in source.index)
    name = posixpath.join("unlabelled", source.name).rstrip("/")
    index = Index(Tree(source.index.root), records)
    index.ambiguous = source.index.ambiguous
    return Source(index, source.pipeline, name)


def images_below(tree: Tree, top: str, suffixes: str = IMAGE_SUFFIXES) -> dict[str, str]:
    """The files in `top` and its subfolders, by their path from there less the extension."""
    return {
        posixpath.join(folder.removeprefix(top).strip("/"), stem): path
        for folder in tree.walk(top)
        for stem, path in tree.by_stem(folder, suffixes).items()
    }


def masks_among(images: dict[str, str], suffix: str = "") -> dict[str, str]:
    """The names that add `suffix` or a word such as _mask to another's, with what they add."""
    masks = {}
    for name, path in images.items():
        like = _LIKE_A_MASK.fullmatch(name)
        if suffix and name.endswith(suffix) and name.removesuffix(suffix) in images:
            masks[name] = suffix
        elif like and like[1] in images and not path.lower().endswith((".jpg", ".jpeg")):
            masks[name] = name.removeprefix(like[1])
    return masks


def without_masks(tree: Tree, images: dict[str, str], suffix: str) -> dict[str, str]:
    """`images` less `masks_among` them, with a warning for those that `suffix` does not name."""
    masks = masks_among(images, suffix)
    if guessed := [name for name, added in masks.items() if added != suffix]:
        warn(
            f"{tree.root} has {counted(len(guessed), 'image')} named like another's mask, such as"
            f" {images[guessed[0]]}. These are not taken as photos: rename any that is one."
        )
    return {name: path for name, path in images.items() if name not in masks}


def photos_below(tree: Tree, top: str, mask_suffix: str = "") -> dict[str, str]:
    """Like `images_below`, less masks: those beside their photos, and folders of them."""
    images = images_below(tree, top)
    images = {name: path for name, path in images.items() if not _IN_MASK_FOLDER.search(name)}
    return without_masks(tree, images, mask_suffix)


def listed_ids(tree: Tree, path: str) -> Iterator[str]:
    """The ids in a list, if it exists. A line is an id, or begins with an image's path."""
    for _, line in tree.lines(path) if tree.find(path) else ():
        name = line.split()[0].replace("\\", "/").rpartition("/")[2]
        yield name.rpartition(".")[0] or name
