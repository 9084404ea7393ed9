"""UniMatch's three views, and CutMix, beside the usual PIL and torchvision code.

Ratios are to the peer that loads a partner, as densefeed does. Mixing the rows of a batch is less
work, and is shown too. All loaders yield uint8, and leave normalising to the device.
"""

import random
from pathlib import Path
from typing import Any

import torch
from PIL import Image, ImageFilter, ImageOps
from torchvision.transforms import v2

from benchmarks import copies, ours
from benchmarks.race import Settings, forever, race
from benchmarks.torch_loader import torch_loader

_SIDE, _BATCH = 321, 16
_WORDS = (
    *("experiment=unimatch_voc", "dataset=voc2012", "mode=train_noval"),
    *("dataset.subset=null", "unlabelled=null", "labelled_share=null"),
)
_COLOR = v2.Compose(
    [v2.RandomApply([v2.ColorJitter(0.5, 0.5, 0.5, 0.25)], 0.8), v2.RandomGrayscale(0.2)]
)
_tensor = v2.functional.pil_to_tensor


def _weak(paths: tuple[Path, ...]) -> list[Image.Image]:
    photo, mask = Image.open(paths[0]).convert("RGB"), Image.open(paths[1])
    zoom = random.randint(max(photo.size) // 2, 2 * max(photo.size)) / max(photo.size)
    width, height = (round(side * zoom) for side in photo.size)
    left, top = (random.randint(0, max(side - _SIDE, 0)) for side in (width, height))
    missing = (0, 0, max(_SIDE - width, 0), max(_SIDE - height, 0))
    mirrored, layers = random.random() < 0.5, []
    for layer, method, fill in ((photo, "BILINEAR", 0), (mask, "NEAREST", 255)):
        layer = layer.resize((width, height), Image.Resampling[method])
        layer = ImageOps.expand(layer, missing, fill) if any(missing) else layer
        layer = layer.crop((left, top, left + _SIDE, top + _SIDE))
        layers.append(ImageOps.mirror(layer) if mirrored else layer)
    return layers


def _strong(photo: Image.Image) -> Any:
    photo = _COLOR(photo)
    if random.random() < 0.5:
        photo = photo.filter(ImageFilter.GaussianBlur(random.uniform(0.1, 2)))
    return _tensor(photo)


def _box() -> tuple[Any, ...]:
    area = random.uniform(0.02, 0.4) * _SIDE**2
    while True:
        aspect, top, left = random.uniform(0.3, 1 / 0.3), *random.choices(range(_SIDE), k=2)
        bottom, right = top + int((area * aspect) ** 0.5), left + int((area / aspect) ** 0.5)
        if max(bottom, right) <= _SIDE:
            return ..., slice(top, bottom), slice(left, right)


def _three_views(paths: tuple[Path, ...]) -> list[Any]:
    photo, mask = _weak(paths)
    boxes = torch.zeros(2, _SIDE, _SIDE, dtype=torch.bool)
    for box in boxes:
        box[_box()] = random.random() < 0.5
    return [_tensor(photo), _tensor(mask), _strong(photo), _strong(photo), boxes]


def _one_view(paths: tuple[Path, ...]) -> list[Any]:
    return [_tensor(layer) for layer in _weak(paths)]


def _mix_rows(batch: list[Any]) -> None:
    box = _box()
    for layer in batch:
        layer[box] = layer[box].roll(1, 0)


def unimatch(data: Path, scratch: Path, settings: Settings) -> None:
    files = copies.voc(data, root := scratch / "voc")

    def with_partner(paths: Any) -> Any:  # the pasting itself is left to the device
        return _three_views(paths), _three_views(random.choice(files))

    peer = {"PIL, with a partner": forever(torch_loader(files, with_partner, _BATCH), _BATCH)}
    lighter = {"PIL, with no partner": forever(torch_loader(files, _three_views, _BATCH), _BATCH)}
    rows = peer | lighter | ours.rows([*_WORDS, f"dataset.root={root}"], scratch, _BATCH)
    race("UniMatch's three views on VOC", rows, peer, settings, [scratch])


def cutmix(data: Path, scratch: Path, settings: Settings) -> None:
    files = copies.voc(data, root := scratch / "voc")

    def with_partner(paths: Any) -> Any:
        layers, box = _one_view(paths), _box()
        for own, its in zip(layers, _one_view(random.choice(files)), strict=True):
            own[box] = its[box]
        return layers

    peer = {"PIL, with a partner": forever(torch_loader(files, with_partner, _BATCH), _BATCH)}
    plain = torch_loader(files, _one_view, _BATCH)
    lighter = {"PIL, within the batch": forever(plain, _BATCH, _mix_rows)}
    words = [*_WORDS, f"dataset.root={root}", "strong=none", "aug.cutmix.p=1"]
    rows = peer | lighter | ours.rows(words, scratch, _BATCH)
    race("CutMix on VOC", rows, peer, settings, [scratch])
