"""A recipe for four-band 16-bit chips, beside rasterio with albumentations.

Both zoom by 0.5 to 2, crop, flip, and change brightness and contrast. The peer crops before it
resizes, and converts only the crop to floats. Both leave normalising to the device.
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import torch

from benchmarks import ours
from benchmarks.race import Settings, forever, race
from benchmarks.torch_loader import torch_loader

_CHIP, _CROP, _BATCH, _CHIPS = 512, 256, 16, 96
_LAYOUTS = {"uncompressed": {}, "deflate": {"compress": "deflate", "predictor": 2, "tiled": True}}
WORDS = (
    *("dataset=segmentation_folder", "dataset.classes=[soil,crop]", "dataset.bands=all"),
    *("mode=train_noval", f"batch_size={_BATCH}", "normalize=uint8"),
    *("scale=random", "scale.min_log2=-1", "crop=random", f"crop.size=[{_CROP},{_CROP}]"),
    *("aug.hflip.p=0.5", "aug.vflip.p=0.5", "aug.color.p=1"),
)


def chips(data: Path, root: Path, layout: dict[str, Any]) -> list[tuple[Path, Path]]:
    """GeoTIFFs of 12 bits in 16, made by mirroring a real aerial photo and adding noise."""
    with rasterio.open(data / "files/tiff/naip_rgbn.tif") as file:
        photo, place = file.read(), {"crs": file.crs, "transform": file.transform}
    mosaic = np.pad(photo, ((0, 0), (0, 2 * _CHIP), (0, 2 * _CHIP)), "symmetric")
    rng, files = np.random.default_rng(0), []
    for number in range(_CHIPS):
        top, left = rng.integers(_CHIP, size=2)
        chip = mosaic[:, top : top + _CHIP, left : left + _CHIP]
        image = 16 * chip.astype(np.uint16) + rng.integers(16, size=chip.shape, dtype=np.uint16)
        files.append((root / f"images/{number}.tif", root / f"masks/{number}.tif"))
        for path, values in zip(files[-1], (image, np.uint8(chip[3:] > chip[:1])), strict=True):
            path.parent.mkdir(parents=True, exist_ok=True)
            shape = {"width": _CHIP, "height": _CHIP, "count": len(values), "dtype": values.dtype}
            with rasterio.open(path, "w", "GTiff", **shape, **place, **layout) as file:
                file.write(values)
    return files


def peer_recipe() -> Callable[[Any], Any]:
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
    import albumentations as a

    recipe = a.Compose(
        [
            a.RandomSizedCrop((_CROP // 2, 2 * _CROP), (_CROP, _CROP)),
            a.HorizontalFlip(),
            a.VerticalFlip(),
            a.ToFloat(max_value=4095),
            a.RandomBrightnessContrast(0.4, 0.4, p=1),
        ]
    )

    def make(paths: Any) -> Any:
        with rasterio.open(paths[0]) as image, rasterio.open(paths[1]) as mask:
            result = recipe(image=image.read().transpose(1, 2, 0), mask=mask.read(1))
        return torch.from_numpy(result["image"]).permute(2, 0, 1), torch.from_numpy(result["mask"])

    return make


def four_bands(data: Path, scratch: Path, settings: Settings) -> None:
    for name, layout in _LAYOUTS.items():
        files = chips(data, root := scratch / name, layout)
        loader = torch_loader(files, peer_recipe(), _BATCH)
        peer = {"rasterio and albumentations": forever(loader, _BATCH)}
        rows = peer | ours.rows([*WORDS, f"dataset.root={root}"], scratch, _BATCH)
        race(f"Four bands of 16 bits, {name}", rows, peer, settings, [root])
