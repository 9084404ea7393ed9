"""`python -m benchmarks.large_raster` trains, validates and predicts on one very large raster.

It prints the peak memory of this process and its workers, beyond what the imports take.
"""

import argparse
import itertools
import math
import os
import tempfile
import threading
import time
import warnings
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytorch_lightning as pl
import rasterio
import tifffile
import torch
from torch.nn import functional

from densefeed.datamodules import PredictionWriter, SegmentationFolderDataModule, SourceScores

_BLOCK, _STRIDE = 256, 8
_GEO_TAGS = [  # pixels of 0.5 m in EPSG:32633
    (33550, "d", 3, (0.5, 0.5, 0)),
    (33922, "d", 6, (0, 0, 0, 4e5, 5e6, 0)),
    (34735, "H", 12, (1, 1, 0, 2, 1024, 0, 1, 1, 3072, 0, 1, 32633)),
]


class Tiny(pl.LightningModule):
    """One logit from the four bands, for every eighth pixel."""

    def __init__(self) -> None:
        super().__init__()
        self.layer = torch.nn.Conv2d(4, 1, 1, _STRIDE)

    def training_step(self, batch):
        label = batch["label"][:, None, ::_STRIDE, ::_STRIDE].float()
        return functional.binary_cross_entropy_with_logits(self.layer(batch["image"]), label)

    def predict_step(self, batch):
        return self.layer(batch["image"])

    def validation_step(self, batch):
        return {"prediction": self.predict_step(batch)}

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.3)


def write_raster(root: Path, side: int) -> None:
    """A four-band 16-bit image and its mask. Each repeats a few blocks, compressed only once."""
    rng = np.random.default_rng(0)
    images = rng.integers(0, 60_000, (13, 4, 4, 4), np.uint16).repeat(64, 1).repeat(64, 2)
    masks = (images[..., 3] > images[..., 0]).astype(np.uint8)
    for folder, blocks in (("images", images), ("masks", masks)):
        (root / folder).mkdir(parents=True)
        packed = itertools.cycle([zlib.compress(block.tobytes()) for block in blocks])
        tifffile.imwrite(
            root / folder / "scene.tif",
            itertools.islice(packed, math.ceil(side / _BLOCK) ** 2),
            shape=(side, side, *blocks.shape[3:]),
            dtype=blocks.dtype,
            tile=(_BLOCK, _BLOCK),
            compression="zlib",
            photometric="minisblack",
            planarconfig="contig" if folder == "images" else None,
            extratags=_GEO_TAGS,
        )


def run(folder: Path, side: int, tile: int = 512, workers: int = 2) -> float:
    """Train for an epoch, and predict the raster into `folder/out`. Returns the validation Dice."""
    write_raster(root := folder / "data", side)
    settings = {
        "classes": ["ground", "plant"],
        "bands": "all",
        "tile": (tile, tile),
        "tile_overlap": tile // 16,
        "batch_size": 8,
        "num_workers": workers,
        "cache_dir": folder / "cache",
    }
    pl.seed_everything(0, verbose=False)
    model = Tiny()
    trainer = pl.Trainer(
        accelerator="cpu",
        max_epochs=1,
        callbacks=[SourceScores(), PredictionWriter(folder / "out")],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(model, datamodule=SegmentationFolderDataModule(root=root, **settings))
    dice = trainer.callback_metrics["val/source/dice"].item()
    images = SegmentationFolderDataModule(root=root / "images", mode="test", **settings)
    trainer.predict(model, datamodule=images, return_predictions=False)
    return dice


def _megabytes(pid: int) -> float:
    """The memory of a process and its children. A page that they share counts once."""
    total = 0.0
    with suppress(OSError, StopIteration):  # the process has just ended
        lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
        total += int(next(line for line in lines if line.startswith("Pss:")).split()[1]) / 1000
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            total += sum(_megabytes(int(child)) for child in children.read_text().split())
    return total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=20_000, help="the raster's size in pixels")
    side = parser.parse_args().side
    warnings.simplefilter("ignore")
    start, samples = time.perf_counter(), [_megabytes(os.getpid())]

    def watch() -> None:
        while True:
            samples.append(_megabytes(os.getpid()))
            time.sleep(0.2)

    threading.Thread(target=watch, daemon=True).start()
    with tempfile.TemporaryDirectory() as folder:
        dice = run(Path(folder), side)
        peak, seconds = max(samples) - samples[0], time.perf_counter() - start
        with rasterio.open(Path(folder, "out/test/scene.tif")) as file:
            written = f"{file.height}x{file.width} in {file.crs}"
    print("| prediction | validation Dice | seconds | peak MB beyond the imports |")
    print(f"|---|---|---|---|\n| {written} | {dice:.3f} | {seconds:.0f} | {peak:,.0f} |")


if __name__ == "__main__":
    main()
