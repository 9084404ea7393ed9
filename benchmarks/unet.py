"""A U-Net recipe beside albumentations: a 512 crop, elastic, quarter turns, flips and colour.

The peer crops first, and uses its fastest elastic deformation, with `approximate=True`.
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import torch

from benchmarks import copies, ours
from benchmarks.race import Settings, forever, race
from benchmarks.torch_loader import torch_loader

_BATCH = 8
_STEPS = "aug.elastic.p=1 aug.rot90.p=1 aug.hflip.p=0.5 aug.vflip.p=0.5 aug.color.p=1"


def _read(paths: tuple[Path, ...]) -> tuple[Any, Any]:
    image = cv2.imread(str(paths[0]), cv2.IMREAD_COLOR_RGB)
    return image, cv2.imread(str(paths[1]), cv2.IMREAD_GRAYSCALE)


def _albumentations() -> Callable[[Any], Any]:
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
    import albumentations as a

    recipe = a.Compose(
        [
            a.RandomCrop(512, 512),
            a.HorizontalFlip(),
            a.VerticalFlip(),
            a.RandomRotate90(),
            a.ElasticTransform(120, 10, approximate=True, fill_mask=255, p=1),
            a.ColorJitter(0.4, 0.4, 0.4, 0.16, p=1),
        ]
    )

    def make(sample: Any) -> Any:
        result = recipe(image=sample[0], mask=sample[1])
        return torch.from_numpy(result["image"]).permute(2, 0, 1), torch.from_numpy(result["mask"])

    return make


def unet(data: Path, scratch: Path, settings: Settings) -> None:
    files = copies.cityscapes(data, root := scratch / "cityscapes")
    words = f"dataset=cityscapes mode=train_noval crop=random crop.size=[512,512] {_STEPS}".split()
    words += [f"dataset.root={root}", f"batch_size={_BATCH}"]
    decoded, recipe = [_read(paths) for paths in files], _albumentations()
    from_files = torch_loader(files, lambda paths: recipe(_read(paths)), _BATCH)
    title = "A U-Net recipe on 2048x1024 PNGs"
    for where, loader, cache in (
        ("from files", from_files, "none"),
        ("from memory", torch_loader(decoded, recipe, _BATCH), "memory"),
    ):
        own = ours.load(words, scratch, cache).train_dataloader()
        streams = {"albumentations": forever(loader, _BATCH), "densefeed": forever(own, _BATCH)}
        race(f"{title}, {where}", streams, ["albumentations"], settings, [root])
