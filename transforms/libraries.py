"""Transforms of albumentations and torchvision as steps. Neither library is imported here."""

import contextlib
import copy
import functools
import random
import re
import threading
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated, Any

import cv2
import numpy as np
import torch
from numpy.random import Generator

from densefeed.errors import ConfigError
from densefeed.samples import Array, ImageSample, ignore_for, read_only
from densefeed.settings import Expect
from densefeed.transforms import bands
from densefeed.transforms.global_streams import OwnTorchStream, borrowed_globals, draws_from_globals
from densefeed.transforms.library_geometry import chosen_members, displacement_of, is_geometric
from densefeed.transforms.pixels import unpadded_frames
from densefeed.transforms.step import Params
from densefeed.transforms.view import ImageStep, View, check_bands

_LIBRARIES = ("albumentations", "torchvision")
_KEEPS_POSITIONS = re.compile(
    # A transform is accepted if its class, or a base class from its library, matches.
    r"ImageOnlyTransform|BaseCompose|NoOp|(Coarse|Grid|Pixel)Dropout|(Random)?Erasing|XYMasking"
    r"|Compose|Random(Apply|Choice|Order)|Lambda|Identity|RGB|JPEG|Gaussian(Blur|Noise)|ColorJitter"
    r"|(Random)?Grayscale|Random(AdjustSharpness|Autocontrast|ChannelPermutation|Equalize|Invert)"
    r"|Random(PhotometricDistort|Posterize|Solarize)|MaskDropout|ConstrainedCoarseDropout"
)
_BASES = {"Transform", "_RandomApplyTransform"}
_CONVERTS = re.compile(r"Normalize|To(Float|Dtype|Image|PILImage)|FromFloat|.*(Tensor|Dtype).*")
_DISPLACES_PIXELS = {"GlassBlur", "ZoomBlur"}
_READS_MASK = {"MaskDropout", "ConstrainedCoarseDropout"}  # The mask decides where their holes go.
_MUST_SEE_PIXELS = {"SelectiveChannelTransform", "ReplayCompose"}
_MASK_FILLS = ("fill_mask", "mask_fill_value", "mask_drop_value")
_REPLACEMENTS = {  # The first pattern that matches a refused transform's name gives the advice.
    "HorizontalFlip": "aug.hflip.p=0.5",
    "VerticalFlip": "aug.vflip.p=0.5",
    "Rotate90|D4|SquareSymmetry|Transpose": "aug.rot90.p=1 aug.hflip.p=0.5",
    "Perspective": "aug.perspective.p=0.5",
    "Elastic|ThinPlate|Piecewise|OpticalDist": "aug.elastic.p=0.5",
    "GridDistortion": "aug.grid.p=0.5",
    "NonEmptyMask": "crop=foreground",
    "ResizedCrop|Sized(BBoxSafe)?Crop": "scale=random crop=random",
    "CenterCrop": "crop=center",
    "Crop": "crop=random",
    "Affine|ShiftScale": "aug.rotate.p, aug.zoom.p and aug.shear.p",
    "Rotat": "aug.rotate.p=0.5",
    "Zoom": "aug.zoom.p=0.5",
    "^Resize|MaxSize": "scale=fixed",
    "Scale|Resize|Size": "scale=random",
    "Pad": "pad=zero",
    "CutMix|MixUp|Mosaic": "aug.cutmix.p=0.5",
    "TrivialAugment": "aug=trivial",
    "Augment|AugMix": "aug=randaugment",
    "": "an ImageStep that calls view.move or view.warp",
}


def library_of(kind: object) -> str | None:
    """The supported library that the class `kind` or one of its bases comes from, or None."""
    homes = (base.__module__.partition(".")[0] for base in getattr(kind, "__mro__", ()))
    return next((home for home in homes if home in _LIBRARIES), None)


@dataclass
class LibraryTransform(ImageStep):
    """Runs a library's transform, with one draw for all frames.

    The transform gets the image's bounding box as uint8 RGB. Its own probability `p` is moved
    into the step's `p`, so that a replay shows whether it ran. A transform that writes to the mask,
    such as a dropout with `fill_mask`, is given the label too.

    For segmentation, albumentations' geometric transforms become warps of the plan, also inside
    a container. Labels and maps follow, and what the transform would fill becomes padding. Its
    settings for fills and interpolation therefore have no effect.
    """

    transform: Annotated[
        Any, Expect("a transform of albumentations or torchvision", lambda t: library_of(type(t)))
    ]

    def __post_init__(self) -> None:
        super().__post_init__()
        self._library = library_of(type(self.transform))
        self.transform = copy.deepcopy(self.transform)
        random_apply = {"_RandomApplyTransform", "RandomApply"} & set(_lineage(self.transform))
        # The `p` of a OneOrOther chooses between its members.
        has_p = self._library == "albumentations" and "OneOrOther" not in _lineage(self.transform)
        if random_apply or has_p:
            self.p, self.transform.p = self.p * self.transform.p, 1.0
        # Each call seeds its own generators, and copying these would be slow.
        if hasattr(self.transform, "set_random_state"):
            self.transform.set_random_state(None, None)
        self._uses_mask = any(map(_uses_mask, _members(self.transform)))
        self.moves_pixels = self._library == "albumentations" and any(
            map(is_geometric, _members(self.transform))
        )
        # A container that holds geometry only chooses among its members, which run as steps.
        members = getattr(self.transform, "transforms", ()) if self.moves_pixels else ()
        self._steps = [LibraryTransform(member) for member in members]

    def stream_name(self, number: int) -> str:
        return f"{self._library}.{type(self.transform).__name__}/{number}"

    def describe(self) -> str:
        text = type(self.transform).__name__
        with contextlib.suppress(ValueError):  # albumentations has no repr for a nameless Lambda
            text = " ".join(repr(self.transform).split())
        text = re.sub(r" at 0x\w+|(?<=[(\[]) | (?=[)\]])", "", text)
        if self.p != 1:
            text += f", p={self.p}"
        return f"LibraryTransform({text})"

    def check(self, where: str, task: str) -> None:
        """Refuse a transform after which the labels, or the batch's type, would be wrong."""
        if self._steps:
            if hiding := _MUST_SEE_PIXELS.intersection(_lineage(self.transform)):
                raise ConfigError(
                    f"{where} has a geometric transform inside {min(hiding)}, where the labels"
                    " would not follow. Put that transform in a Compose, or in aug itself."
                )
            for step in self._steps:
                step.check(where, task)
            return
        for member in _members(self.transform):
            names = _lineage(member)
            start = f"{where} has {type(member).__name__}, which"
            if _CONVERTS.fullmatch(names[0]):
                raise ConfigError(
                    f"{start} changes the images' type. Leave it out, and choose an option of"
                    " normalize, such as normalize=imagenet."
                )
            if task == "flow" and names[0] in _DISPLACES_PIXELS:
                raise ConfigError(
                    f"{start} displaces pixels, so the flow would not stay true. Use aug.blur.p."
                )
            in_place = names[0] in _BASES or any(map(_KEEPS_POSITIONS.fullmatch, names))
            is_followed = task == "segmentation" and is_geometric(self.transform)
            if not in_place and not is_followed:
                ours = next(use for name, use in _REPLACEMENTS.items() if re.search(name, names[0]))
                raise ConfigError(
                    f"{start} may move pixels, and the labels would not follow. Use {ours}."
                )
            if task != "segmentation" and _uses_mask(member):
                raise ConfigError(
                    f"{start} uses the mask, but {task} has no mask. Leave out the transform, or"
                    " its setting for the mask, such as fill_mask."
                )
        has_lambda = any("Lambda" in _lineage(member) for member in _members(self.transform))
        if has_lambda and any(map(self._moves_a_mark, range(4))):
            raise ConfigError(
                f"{where} has a Lambda that moves pixels, and the labels would not follow. Use"
                f" aug.hflip.p or another of our steps, or {_REPLACEMENTS['']}."
            )
        # Compute this cached property now, before a model starts to use the global generators.
        self._needs_globals  # noqa: B018

    def check_mask_fills(self, where: str, num_classes: int) -> None:
        """Refuse a value for the mask that is neither a class number nor the ignore value."""
        ignore = ignore_for(num_classes)
        for member in _members(self.transform):
            for name, value in _mask_fills(member).items():
                if not np.isin(value, [*range(num_classes), ignore]).all():
                    raise ConfigError(
                        f"{where} has {name}={value}, but that must be a class number from 0 to"
                        f" {num_classes - 1}, or {ignore} to ignore the pixels."
                    )

    def check_bands(self, sample: ImageSample) -> None:
        if self.moves_pixels:
            check_bands(self._steps, sample)
        else:
            bands.require_rgb8(sample, type(self.transform).__name__)

    def _moves_a_mark(self, seed: int) -> bool:
        """Whether marking a corner of a test image changes the result only somewhere else."""
        plain, corner = np.full((3, 64, 64), 60, np.uint8), np.s_[..., 4:12, 10:18]
        marked, results = plain.copy(), []
        marked[corner] = 200
        with contextlib.suppress(Exception):  # The transform may need a larger or a real image.
            for image in (plain, marked):
                with borrowed_globals(seed):
                    results.append(np.asarray(self._call(image, seed)))
            changed = results[0] != results[1]
            return bool(changed.any() and not changed[corner].any())
        return False

    @functools.cached_property
    def _needs_globals(self) -> bool:
        image = np.random.default_rng(0).integers(256, size=(3, 64, 64), dtype=np.uint8)

        def trial() -> None:
            for seed in range(8):
                with contextlib.suppress(Exception):  # The transform may need a real image.
                    self._call(image, seed)

        return draws_from_globals(trial)

    def draw(self, target: View, rng: Generator) -> Params:
        return {"seed": int(rng.integers(1 << 32))}

    def apply(self, target: View, params: Params) -> None:
        if self.moves_pixels:
            self._move(target, params["seed"])
            return
        self.check_bands(target.sample)
        if self._uses_mask and "label" in target.sample.maps():
            self._edit_with_label(target, params["seed"])
            return

        def edit(frames: Array, spans: Array) -> None:
            for image in unpadded_frames(frames, spans):
                with self._globals(params["seed"]):
                    image[...] = self._checked(self._call(image, params["seed"]), image)

        target.edits.append(edit)

    def _move(self, view: View, seed: int) -> None:
        if self._steps:
            rng = np.random.default_rng(seed)
            for number in chosen_members(self.transform, [step.p for step in self._steps], rng):
                self._steps[number].apply(view, self._steps[number].draw(view, rng))
            return
        mask = None
        if "CropNonEmptyMaskIfExists" in _lineage(self.transform):
            mask = np.zeros(view.size, np.uint8)
            if "label" in view.sample.maps():
                label = view.render_map("label")
                mask = np.where(label == view.sample.fills["label"], mask, label)
        with self._globals(seed):
            view.warp(displacement_of(self._seeded(seed), view.size, mask))

    def _edit_with_label(self, view: View, seed: int) -> None:
        """Render the view now, since a deferred edit cannot reach the label."""
        view.bake()
        spans = view.locate_image()[0][0]
        rows = np.flatnonzero(spans[:, 0] < spans[:, 1])
        if not len(rows):
            return
        box = np.s_[rows[0] : rows[-1] + 1, spans[rows, 0].min() : spans[rows, 1].max()]
        sample: Any = view.sample
        image, label = sample.frames[0].copy(), sample.label.copy()
        with self._globals(seed):
            result = self._seeded(seed)(image=image[box].copy(), mask=label[box].copy())
        planar = image[box].transpose(2, 0, 1)
        planar[...] = self._checked(np.atleast_3d(result["image"]).transpose(2, 0, 1), planar)
        label[box] = result["mask"]
        view.sample = replace(sample, frames=(read_only(image),), label=label)

    def _checked(self, returned: Any, image: Array) -> Array:
        result = np.asarray(returned)
        if result.dtype != np.uint8 or result.shape not in (image.shape, (1, *image.shape[1:])):
            raise ConfigError(
                f"{self.describe()} returned {result.dtype} {list(result.shape)}, but must"
                f" keep the image uint8 {list(image.shape)}."
            )
        return result

    def _globals(self, seed: int) -> contextlib.AbstractContextManager[None]:
        if not self._needs_globals:
            return contextlib.nullcontext()
        if threading.current_thread() is not threading.main_thread():
            raise ConfigError(
                f"{self.describe()} draws from the global random generators, which threads share"
                " with the model. Set worker_type=process."
            )
        return borrowed_globals(seed)

    def _call(self, image: Array, seed: int) -> Any:
        """Run the transform on uint8 [3,h,w], and return its result as [C,h,w]."""
        if self._library == "torchvision":
            with OwnTorchStream(seed):
                return self.transform(torch.from_numpy(image.copy()))
        targets = {"image": cv2.merge(list(image))}
        if any(map(_reads_mask, _members(self.transform))):  # An unlabelled image has no objects.
            targets["mask"] = np.zeros(image.shape[1:], np.uint8)
        result = self._seeded(seed)(**targets)["image"]
        return np.atleast_3d(result).transpose(2, 0, 1)

    def _seeded(self, seed: int) -> Any:
        """Return a seeded copy of an albumentations transform, which keeps state between calls."""
        own = copy.deepcopy(self.transform)
        # `set_random_seed` would give each member of a container the same numbers.
        own.set_random_state(np.random.default_rng(seed), random.Random(seed))
        return own


def _mask_fills(transform: object) -> dict[str, Any]:
    """The transform's settings that give a value to write to the mask."""
    if is_geometric(transform):  # The pixels that it would fill become padding instead.
        return {}
    values = {name: getattr(transform, name, None) for name in _MASK_FILLS}
    return {name: value for name, value in values.items() if value is not None}


def _reads_mask(transform: object) -> bool:
    return not _READS_MASK.isdisjoint(_lineage(transform))


def _uses_mask(transform: object) -> bool:
    """Whether the transform reads the mask, or has a fill value or a user's function for it."""
    if _reads_mask(transform):
        return True
    function = getattr(transform, "custom_apply_fns", {}).get("mask")  # A Lambda keeps it here.
    function = function or getattr(transform, "apply_to_mask", None)
    home = getattr(function, "__module__", "").partition(".")[0]
    return bool(_mask_fills(transform)) or (function is not None and home not in _LIBRARIES)


def _lineage(transform: object) -> list[str]:
    """The names of the transform's class and bases that belong to a library, nearest first."""
    bases = type(transform).__mro__
    return [base.__name__ for base in bases if base.__module__.partition(".")[0] in _LIBRARIES]


def _members(transform: Any) -> Iterator[Any]:
    """Yield the transform, and all library transforms that it contains."""
    if library_of(type(transform)):
        yield transform
        for member in getattr(transform, "transforms", ()):
            yield from _members(member)
