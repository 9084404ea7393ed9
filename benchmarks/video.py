"""Training on pairs from a 720p H.264 video, beside OpenCV's seek-and-read."""

import functools
import random
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np
import torch

from benchmarks import ours
from benchmarks.race import Settings, forever, race
from benchmarks.torch_loader import torch_loader

_SIZE, _CROP, _FRAMES, _BATCH = (720, 1280), (368, 496), 180, 2


def _encode(data: Path, path: Path) -> None:
    """A real picture that drifts, turns and has sensor noise, with a keyframe every two seconds."""
    picture = cv2.imread(str(min((data / "flow/MPI-Sintel").rglob("final/*/*.png"))))
    rng = np.random.default_rng(0)
    noise = rng.integers(0, 20, (2 * _SIZE[0], _SIZE[1], 3), np.uint8)
    path.parent.mkdir(exist_ok=True)
    with av.open(str(path), "w") as container:
        options = {"preset": "veryfast", "crf": "21", "g": "60"}
        stream: Any = container.add_stream("libx264", 30, options)
        stream.height, stream.width = _SIZE
        for number in range(_FRAMES):
            motion = cv2.getRotationMatrix2D((2.0 * number, 0), 0.05 * number, 1.7)
            pixels = cv2.warpAffine(picture, motion, _SIZE[::-1], borderMode=cv2.BORDER_REFLECT)
            noisy: Any = cv2.add(pixels, noise[rng.integers(_SIZE[0]) :][: _SIZE[0]])
            container.mux(stream.encode(av.VideoFrame.from_ndarray(noisy, "bgr24")))
        container.mux(stream.encode())


@functools.cache
def _capture(path: Path, threads: int) -> Any:
    """Each worker opens the video once."""
    return cv2.VideoCapture(str(path), cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, threads])


def _pair(path: Path, threads: int, number: int) -> torch.Tensor:
    capture = _capture(path, threads)
    capture.set(cv2.CAP_PROP_POS_FRAMES, number)
    top, left = (random.randint(0, side - crop) for side, crop in zip(_SIZE, _CROP, strict=True))
    frames = [capture.read()[1][top : top + _CROP[0], left : left + _CROP[1]] for _ in range(2)]
    rgb = np.stack([cv2.cvtColor(frame, cv2.COLOR_BGR2RGB) for frame in frames])
    return torch.from_numpy(rgb).permute(0, 3, 1, 2)


def video(data: Path, scratch: Path, settings: Settings) -> None:
    if not (path := scratch / "footage/drive.mp4").exists():
        _encode(data, path)
    peers = {
        f"OpenCV, {name}": forever(
            torch_loader(range(_FRAMES - 1), functools.partial(_pair, path, threads), _BATCH),
            _BATCH,
        )
        for name, threads in (("one decoding thread", 1), ("its own threads", 0))
    }
    words = [
        *("dataset=flow_folder", f"dataset.root={path.parent}", "dataset.labelled=false"),
        *("crop=random", f"crop.size={list(_CROP)}", "normalize=uint8", f"batch_size={_BATCH}"),
    ]
    modes = {"from the file": "none", "disk cache": "disk"}
    rows = {
        f"densefeed, {name}": forever(ours.load(words, scratch, cache).train_dataloader(), _BATCH)
        for name, cache in modes.items()
    }
    race("Shuffled pairs from a 720p H.264 video", peers | rows, peers, settings, [scratch])
