"""mmsegmentation's recipe: densefeed beside albumentations, torchvision v2 and DALI.

No peer has the class-balanced crop, so they take a plain one, which is less work.
"""

import os
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms import v2

from benchmarks import copies, ours
from benchmarks.race import WORKERS, Settings, Stream, forever, race
from benchmarks.torch_loader import torch_loader

Size = tuple[int, int]


def _read(paths: tuple[Path, ...]) -> tuple[Any, Any]:
    return cv2.imread(str(paths[0]), cv2.IMREAD_COLOR_RGB), np.asarray(Image.open(paths[1]))


def _albumentations(short_side: int, crop: Size) -> Callable[[Any], Any]:
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
    import albumentations as a

    recipe = a.Compose(
        [
            a.SmallestMaxSize(list(range(short_side // 2, 2 * short_side + 1))),
            a.RandomCrop(*crop, pad_if_needed=True, pad_position="top_left", fill_mask=255),
            a.HorizontalFlip(),
            a.RandomBrightnessContrast(32 / 255, 0.5, p=0.75),
            a.HueSaturationValue(18, 64, 0, p=0.75),
        ]
    )

    def make(sample: Any) -> Any:
        result = recipe(image=sample[0], mask=sample[1])
        return torch.from_numpy(result["image"]).permute(2, 0, 1), torch.from_numpy(result["mask"])

    return make


def _torchvision(short_side: int, crop: Size) -> Callable[[Any], Any]:
    # On PIL images: its hue on uint8 tensors is slower still.
    recipe = v2.Compose(
        [
            v2.RandomResize(short_side // 2, 2 * short_side + 1),
            v2.RandomCrop(crop, pad_if_needed=True, fill={tv_tensors.Mask: 255, "others": 0}),
            v2.RandomHorizontalFlip(),
            v2.RandomApply([v2.ColorJitter(brightness=0.125)]),
            v2.RandomApply([v2.ColorJitter(contrast=0.5)]),
            v2.RandomApply([v2.ColorJitter(saturation=0.5)]),
            v2.RandomApply([v2.ColorJitter(hue=0.1)]),
            v2.PILToTensor(),
        ]
    )

    def make(paths: Any) -> Any:
        image, mask = recipe(Image.open(paths[0]), tv_tensors.Mask(Image.open(paths[1])))
        return image, mask.as_subclass(torch.Tensor)

    return make


def _dali(
    files: copies.Files, short_side: int, crop: Size, size: int, decoded: Any = None
) -> Stream:
    from nvidia.dali import fn, pipeline_def, types
    from nvidia.dali import math as dmath

    def inputs() -> tuple[Any, Any]:
        if decoded:
            order = np.random.default_rng(0).permutation(len(decoded))

            def sample(info: Any) -> Any:
                image, mask = decoded[order[info.idx_in_epoch % len(order)]]
                return image, mask[..., None]

            return fn.external_source(sample, 2, batch=False, layout=["HWC", "HWC"])  # type: ignore[no-any-return]
        image, mask = (
            fn.readers.file(
                files=[str(paths[i]) for paths in files],
                random_shuffle=True,
                seed=1,
                initial_fill=64,
            )[0]
            for i in (0, 2)
        )
        return fn.decoders.image(image), fn.decoders.image(mask, output_type=types.GRAY)

    @pipeline_def(batch_size=size, num_threads=WORKERS, device_id=None)  # type: ignore[untyped-decorator]
    def pipeline() -> Any:
        image, mask = inputs()
        # Only the window is resized, which is DALI's fastest way to this recipe.
        shape = image.shape(dtype=types.FLOAT)[:2]
        zoom = fn.random.uniform(range=(0.5, 2.0)) * short_side / fn.reductions.min(shape)
        extent = dmath.min(shape * zoom, np.float32(crop))
        start = fn.random.uniform(range=(0.0, 1.0), shape=[2]) * (shape - extent / zoom)
        window = {"roi_start": start, "roi_end": start + extent / zoom, "size": extent}
        image = fn.resize(image, antialias=False, **window)
        mask = fn.resize(mask, interp_type=types.INTERP_NN, **window)
        gains = {name: fn.random.uniform(range=(0.5, 1.5)) for name in ("contrast", "saturation")}
        hue, brightness = (
            fn.random.uniform(range=(-36.0, 36.0)),
            fn.random.uniform(range=(0.875, 1.125)),
        )
        image = fn.color_twist(image, hue=hue, brightness=brightness, **gains)
        final = {"crop": crop, "mirror": fn.random.coin_flip(), "out_of_bounds_policy": "pad"}
        return tuple(
            fn.crop_mirror_normalize(layer, dtype=types.UINT8, fill_values=fill, **final)
            for layer, fill in ((image, 0), (mask, 255))
        )

    def stream() -> Generator[int, None, None]:
        running = pipeline()
        while True:
            running.run()
            yield size

    return stream


def _race(
    title: str,
    files: copies.Files,
    words: list[str],
    short_side: int,
    crop: Size,
    size: int,
    scratch: Path,
    settings: Settings,
) -> None:
    decoded, recipe = [_read(paths) for paths in files], _albumentations(short_side, crop)
    peers = {
        "albumentations": forever(torch_loader(files, lambda p: recipe(_read(p)), size), size),
        "torchvision v2": forever(torch_loader(files, _torchvision(short_side, crop), size), size),
        "DALI": _dali(files, short_side, crop, size),
    }
    from_memory = {
        "albumentations, from memory": forever(torch_loader(decoded, recipe, size), size),
        "DALI, from memory": _dali(files, short_side, crop, size, decoded),
    }
    race(title, peers | from_memory | ours.rows(words, scratch, size), peers, settings, [scratch])


def voc(data: Path, scratch: Path, settings: Settings) -> None:
    files = copies.voc(data, root := scratch / "voc")
    words = ["experiment=mmseg_voc", f"dataset.root={root}", "mode=train_noval"]
    _race("mmseg's recipe on VOC", files, words, 512, (512, 512), 16, scratch, settings)


def cityscapes(data: Path, scratch: Path, settings: Settings) -> None:
    files = copies.cityscapes(data, root := scratch / "cityscapes")
    words = ["experiment=mmseg_cityscapes", f"dataset.root={root}", "mode=train_noval"]
    _race("mmseg's recipe on 2048x1024 PNGs", files, words, 1024, (512, 1024), 8, scratch, settings)
