"""Each pixel step beside albumentations' own, on one thread and one real photo."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from benchmarks.race import Settings, spread
from densefeed import transforms as t
from densefeed.samples import Draws, SegmentationSample
from densefeed.transforms.step import Chain
from densefeed.transforms.view import View

_SIZE, _CALLS = (512, 512), 50


def _pairs() -> dict[str, tuple[Any, Any]]:
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
    import albumentations as a

    return {
        "blur": (t.RandomBlur((0.1, 2)), a.GaussianBlur(0, (0.1, 2), p=1)),
        "noise": (t.RandomNoise((0, 10)), a.GaussNoise((0, 10 / 255), p=1)),
        "gray": (t.RandomGray(), a.ToGray(p=1)),
        "gamma": (t.RandomGamma((0.8, 1.2)), a.RandomGamma((80, 120), p=1)),
        "jpeg": (t.RandomJpeg((30, 95)), a.ImageCompression("jpeg", (30, 95), p=1)),
        "erase": (t.RandomErase(), a.CoarseDropout((1, 2), (50, 99), (50, 99), p=1)),
    }


def _milliseconds(call: Callable[[int], object]) -> float:
    start = time.thread_time()
    for number in range(_CALLS):
        call(number)
    return 1000 * (time.thread_time() - start) / _CALLS


def _calls(step: Any, peer: Any, photo: Any) -> list[Callable[[int], object]]:
    """Each starts from the photo in its own layout, and ends with a changed copy."""
    chain, sample = Chain({"step": step}), SegmentationSample((photo,), None)
    planar, spans = photo.transpose(2, 0, 1)[None].copy(), View(sample).locate_image()[0]
    frames = planar.copy()

    def ours(number: int) -> None:
        chain.run(view := View(sample), Draws(0, 0, number))
        np.copyto(frames, planar)
        view.edits[0](frames, spans)

    return [ours, lambda _: peer(image=photo)]


def steps(data: Path, scratch: Path, settings: Settings) -> None:
    cv2.setNumThreads(0)
    path = min((data / "segmentation/VOC2012").rglob("*.jpg"))
    photo = cv2.resize(cv2.imread(str(path), cv2.IMREAD_COLOR_RGB), _SIZE)
    print("\n### Pixel steps on a 512x512 photo\n")
    print("| step | CPU ms | albumentations' CPU ms | times albumentations |\n|---|---|---|---|")
    for name, pair in _pairs().items():
        calls = _calls(*pair, photo)
        _, *turns = ([*map(_milliseconds, calls)] for _ in range(1 + 3 * settings.rounds))
        ours, theirs = map(list, zip(*turns, strict=True))
        ratios = [peer / own for own, peer in turns]
        print(f"| {name} | {' | '.join(spread(v, '.2f') for v in (ours, theirs, ratios))} |")
