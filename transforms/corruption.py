"""The common corruptions of Hendrycks and Dietterich, as `imagecorruptions` defines them."""

import dataclasses
import hashlib
import inspect
from dataclasses import dataclass
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Annotated, Any, Literal

import numpy as np
from PIL import Image

from densefeed.errors import ConfigError
from densefeed.extras import imported
from densefeed.samples import Array, ImageSample, read_only
from densefeed.settings import Expect, check_fields
from densefeed.transforms.bands import require_rgb8

_Name = Literal[
    "gaussian_noise", "shot_noise", "impulse_noise", "defocus_blur", "glass_blur", "motion_blur",
    "zoom_blur", "snow", "frost", "fog", "brightness", "contrast", "elastic_transform", "pixelate",
    "jpeg_compression", "speckle_noise", "gaussian_blur", "spatter", "saturate",
]  # fmt: skip
_MOVE_PIXELS = ("glass_blur", "zoom_blur", "elastic_transform")
_LEAST_SIDE = 32


@dataclass  # It is not frozen, because Lightning cannot send a frozen dataclass to spawned ranks.
class Corruption:
    """Corrupts a validation sample's frames at their stored size, seeded by the sample's id.

    The two frames of a pair get independent noise. Other effects, such as weather, are the same in
    both.
    """

    name: _Name
    severity: Annotated[int, Expect("a whole number from 1 to 5", lambda n: 1 <= n <= 5)] = 3

    def __post_init__(self) -> None:
        check_fields(self)
        _library()

    def check_task(self, task: str) -> None:
        if task == "lidar":
            raise ConfigError(f"corrupt={self.name} is for images, not LiDAR. Use corrupt=none.")
        if task == "flow" and self.name in _MOVE_PIXELS:
            raise ConfigError(
                f"corrupt={self.name} moves pixels, which makes the true flow wrong. For flow,"
                f" choose any but {', '.join(_MOVE_PIXELS)}."
            )

    def __call__(self, sample: ImageSample, sample_id: str) -> ImageSample:
        require_rgb8(sample, f"corrupt={self.name}", "Use corrupt=none")
        if min(sample.size) < _LEAST_SIDE:
            raise ConfigError(
                f"corrupt needs images of {_LEAST_SIDE} pixels a side or more, and this one is"
                f" {sample.size[0]}x{sample.size[1]}. Leave it out with dataset.exclude."
            )
        independent = self.name.endswith("_noise")
        frames = (
            self._corrupted(frame, seed_of(sample_id, number if independent else 0))
            for number, frame in enumerate(sample.frames)
        )
        return dataclasses.replace(sample, frames=tuple(frames))

    def _corrupted(self, frame: Array, seed: int) -> Array:
        function = _with_own_generator(_library(), seed)[self.name]
        seeded = {"seed": seed} if "seed" in inspect.signature(function).parameters else {}
        return read_only(np.uint8(function(Image.fromarray(frame), self.severity, **seeded)))


def seed_of(sample_id: str, frame: int) -> int:
    text = f"{frame}/{sample_id}".encode(errors="replace")
    return int.from_bytes(hashlib.blake2b(text, digest_size=4).digest())


def _with_own_generator(module: ModuleType, seed: int) -> dict[str, Any]:
    """Copy the module's functions, so that their `np.random` is a private generator.

    The originals draw from NumPy's global generator, which the model and other threads share.
    """
    numpy = SimpleNamespace(**vars(np) | {"random": np.random.RandomState(seed)})
    names = vars(module) | {"np": numpy}
    for name, value in vars(module).items():
        if isinstance(value, FunctionType) and value.__globals__ is vars(module):
            names[name] = FunctionType(value.__code__, names, name, value.__defaults__)
    return names


def _library() -> Any:
    return imported("imagecorruptions.corruptions", "corrupt", "corruptions")
