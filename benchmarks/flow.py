"""RAFT's recipe: densefeed beside the way that it is usually written."""

import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from PIL import Image
from torchvision.transforms import ColorJitter

from benchmarks import copies, ours
from benchmarks.race import Settings, forever, race
from benchmarks.torch_loader import torch_loader
from densefeed.models.flow import FlowProbe

_USUAL = "the usual implementation"
_JITTER = ColorJitter(0.4, 0.4, 0.4, 0.5 / 3.14)


def _read(paths: tuple[Path, ...]) -> tuple[Any, ...]:
    first, second = (np.asarray(Image.open(path)) for path in paths[:2])
    flow = np.fromfile(paths[2], "<f4", offset=12).reshape(*first.shape[:2], 2)
    return first, second, flow


@dataclass(frozen=True)
class _UsualRecipe:
    """Jitter the whole frames as PIL images, erase, resize everything, flip, and then crop."""

    crop: tuple[int, int]
    log2_zoom: tuple[float, float]

    def __call__(self, sample: tuple[Any, ...]) -> dict[str, torch.Tensor]:
        *frames, flow = sample
        if random.random() < 0.2:
            frames = [np.array(_JITTER(Image.fromarray(frame))) for frame in frames]
        else:
            frames = np.vsplit(np.array(_JITTER(Image.fromarray(np.vstack(frames)))), 2)
        height, width = flow.shape[:2]
        if random.random() < 0.5:
            mean = frames[1].reshape(-1, 3).mean(0)
            for _ in range(random.randint(1, 2)):
                top, left = random.randrange(height), random.randrange(width)
                frames[1][
                    top : top + random.randint(50, 99), left : left + random.randint(50, 99)
                ] = mean
        zoom = np.full(2, 2 ** random.uniform(*self.log2_zoom))
        if random.random() < 0.8:
            zoom *= [2 ** random.uniform(-0.2, 0.2) for _ in zoom]
        zoom = zoom.clip(min=max((self.crop[0] + 8) / height, (self.crop[1] + 8) / width))
        layers = [*frames, flow]
        if random.random() < 0.8:
            layers = [cv2.resize(layer, None, fx=zoom[0], fy=zoom[1]) for layer in layers]
            layers[2] = layers[2] * zoom.astype(np.float32)
        for axis, chance, signs in ((1, 0.5, [-1, 1]), (0, 0.1, [1, -1])):
            if random.random() < chance:
                layers = [np.flip(layer, axis) for layer in layers]
                layers[2] = layers[2] * np.float32(signs)
        top, left = (random.randrange(layers[0].shape[axis] - self.crop[axis]) for axis in (0, 1))
        window = np.s_[top : top + self.crop[0], left : left + self.crop[1]]
        first, second, vectors = (
            torch.from_numpy(np.ascontiguousarray(layer[window])).permute(2, 0, 1)
            for layer in layers
        )
        valid = (vectors[0].abs() < 1000) & (vectors[1].abs() < 1000)
        return {"images": torch.stack([first, second]), "flow": vectors, "valid": valid}


def _race(
    title: str,
    files: copies.Files,
    words: list[str],
    recipe: _UsualRecipe,
    size: int,
    scratch: Path,
    settings: Settings,
) -> None:
    decoded = [_read(paths) for paths in files]
    streams = {
        _USUAL: forever(torch_loader(files, lambda paths: recipe(_read(paths)), size), size),
        f"{_USUAL}, from memory": forever(torch_loader(decoded, recipe, size), size),
        **ours.rows(words, scratch, size),
    }
    race(title, streams, [_USUAL], settings, [scratch])


def _chairs_words(root: Path) -> list[str]:
    return ["experiment=raft_chairs", f"dataset.root={root}", "mode=train_noval"]


def chairs(data: Path, scratch: Path, settings: Settings) -> None:
    files = copies.chairs(data, root := scratch / "chairs")
    recipe = _UsualRecipe((368, 496), (-0.1, 1.0))
    _race("RAFT's recipe on Chairs", files, _chairs_words(root), recipe, 10, scratch, settings)


def sintel(data: Path, scratch: Path, settings: Settings) -> None:
    files = copies.sintel(data, root := scratch / "sintel")
    words = ["experiment=raft_sintel", "dataset=sintel", f"dataset.root={root}", "mode=train_noval"]
    recipe = _UsualRecipe((368, 768), (-0.2, 0.6))
    _race("RAFT's recipe on Sintel", files, words, recipe, 6, scratch, settings)


def training(data: Path, scratch: Path, settings: Settings) -> None:
    """The same loaders, while the main thread trains the reference model on every batch."""
    files = copies.chairs(data, root := scratch / "chairs")
    dm = ours.load(_chairs_words(root), scratch)
    model = FlowProbe(dm)
    optimizer = torch.optim.AdamW(model.parameters())

    def step(batch: dict[str, torch.Tensor]) -> None:
        # A corner of the batch: a whole one would take this CPU longer than either loader does.
        corner = {
            key: batch[key][..., :96, :128].contiguous() for key in ("images", "flow", "valid")
        }
        optimizer.zero_grad()
        model.loss(corner).backward()
        optimizer.step()

    recipe = _UsualRecipe((368, 496), (-0.1, 1.0))
    streams = {
        _USUAL: forever(torch_loader(files, lambda paths: recipe(_read(paths)), 10), 10, step),
        "densefeed, from files": forever(dm.train_dataloader(), 10, step),
        "limit: the step alone": forever([next(iter(dm.train_dataloader()))], 10, step),
    }
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    race("RAFT's recipe on Chairs, with a training step", streams, [_USUAL], settings, [root])
    torch.set_num_threads(threads)
