"""Working sets of over 1 GB, made of distinct copies of the real samples in official layouts."""

import itertools
import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

_LABEL_IDS = [7, 8, 11, 12, 13, 17, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 31, 32, 33, 7, 8]

Files = list[tuple[Path, ...]]


def _copy(sources: Files, count: int, targets: Callable[[int], tuple[Path, ...]]) -> Files:
    made = [targets(number) for number in range(count)]
    for originals, copies in zip(itertools.cycle(sources), made, strict=False):
        for original, copy in zip(originals, copies, strict=True):
            if not copy.exists():
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(original, copy)
    return made


def chairs(data: Path, root: Path, count: int = 400) -> Files:
    """Each sample as (frame 1, frame 2, flow)."""
    endings = ("img1.ppm", "img2.ppm", "flow.flo")
    flows = sorted((data / "flow/FlyingChairs_release/data").glob("*_flow.flo"))
    real = [tuple(flow.with_name(flow.name[:6] + ending) for ending in endings) for flow in flows]
    return _copy(real, count, lambda n: tuple(root / f"data/{n + 1:05}_{e}" for e in endings))


def sintel(data: Path, root: Path, count: int = 240) -> Files:
    """Each sample as (frame 1, frame 2, flow), half from the clean pass and half from the final."""

    def pair(top: Path, rendering: str, scene: str) -> tuple[Path, ...]:
        frames = (top / f"training/{rendering}/{scene}/frame_000{n}.png" for n in (2, 3))
        return (*frames, top / f"training/flow/{scene}/frame_0002.flo")

    kinds = itertools.product(("clean", "final"), ("alley_1", "market_5"))
    real = [pair(data / "flow/MPI-Sintel", *kind) for kind in kinds]
    return _copy(real, count, lambda n: pair(root, "clean", f"scene_{n}"))


def kitti_object(data: Path, root: Path, count: int = 400) -> Files:
    """Each sample as (scan, labels, calibration, image)."""
    names = ("velodyne/{}.bin", "label_2/{}.txt", "calib/{}.txt", "image_2/{}.png")
    top = data / "lidar/KITTI/training"
    frames = sorted(scan.stem for scan in (top / "velodyne").glob("*.bin"))
    real = [tuple(top / name.format(frame) for name in names) for frame in frames]
    return _copy(
        real, count, lambda n: tuple(root / "training" / x.format(f"{n:06}") for x in names)
    )


def _real_voc(data: Path) -> Files:
    voc = data / "segmentation/VOC2012/VOCdevkit/VOC2012"
    masks = sorted((voc / "SegmentationClass").glob("*.png"))
    return [(voc / f"JPEGImages/{mask.stem}.jpg", mask) for mask in masks]


def voc(data: Path, root: Path, count: int = 1600) -> Files:
    """Each sample as (photo, mask, the mask as a grey PNG for decoders that expand palettes)."""
    (root / "ImageSets/Segmentation").mkdir(parents=True, exist_ok=True)
    (root / "ImageSets/Segmentation/train.txt").write_text("\n".join(map(str, range(count))))
    real = [(photo, mask, root / f"grey_{mask.name}") for photo, mask in _real_voc(data)]
    for _, mask, grey in real:
        Image.fromarray(np.asarray(Image.open(mask))).save(grey)
    names = ("JPEGImages/{}.jpg", "SegmentationClass/{}.png", "grey/{}.png")
    return _copy(real, count, lambda n: tuple(root / name.format(n) for name in names))


def cityscapes(data: Path, root: Path, count: int = 135) -> Files:
    """Each sample as (image, mask, mask): VOC's photos enlarged to 2048x1024 PNGs."""
    root.mkdir(parents=True, exist_ok=True)
    label_ids = np.array(_LABEL_IDS + [0] * (256 - len(_LABEL_IDS)), np.uint8)
    real: Files = []
    for photo, mask in _real_voc(data):
        real.append((image := root / f"{photo.stem}.png", label := root / f"mask_{mask.name}"))
        if not label.exists():
            enlarged = Image.open(photo).resize((2048, 1024), Image.Resampling.BICUBIC)
            enlarged.save(image, icc_profile=None)
            classes = np.asarray(Image.open(mask).resize((2048, 1024), Image.Resampling.NEAREST))
            Image.fromarray(label_ids[classes]).save(label)
    names = ("leftImg8bit/train/a/a_{}_leftImg8bit.png", "gtFine/train/a/a_{}_gtFine_labelIds.png")
    made = _copy(real, count, lambda n: tuple(root / name.format(n) for name in names))
    return [(image, label, label) for image, label in made]
