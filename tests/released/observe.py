"""What a release offers and stores, seen through public names alone.

`python tests/released/observe.py > COMMIT.json`, with that release on the path, records it.
"""

import importlib
import inspect
import json
import re
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import densefeed
from densefeed import transforms as T
from densefeed.datamodules import FlowDataModule, Record, SegmentationFolderDataModule
from densefeed.formats import write_flow

MODULES = ("", ".datamodules", ".transforms", ".transforms.lidar", ".metrics")
EXCLUDED = "# densefeed exclusion list, version 1\n3\ta note\n"
CASES = {
    "clips": "dataset=flow_folder crop=random crop.size=[16,24] scale=random aug=raft",
    "photos": "dataset=segmentation_folder dataset.classes=[a,b,c] aug=heavy pad=edge",
    "scans": "dataset=lidar_folder aug=heavy segmentation=true",
}


class ClipsDataModule(FlowDataModule):
    markers = ("frames",)

    def labelled_records(self, tree):
        for clip in tree.folders("frames"):
            frames = {f"frame{n}": f"frames/{clip}/{n}.png" for n in (1, 2)}
            yield Record(clip, frames | {"flow": f"flow/{clip}/1.flo"})

    def official_counts(self):
        return {"labelled": 8}


class PhotosDataModule(SegmentationFolderDataModule):
    def labelled_records(self, tree):
        return (r._replace(split="train") for r in super().labelled_records(tree) if r.id < "6")

    def test_records(self, tree):
        return [Record("x", {"image": "images/7.png"})]


def write_data(root):
    y, x = np.indices((24, 32))
    for n in range(8):
        pixels = np.dstack([(x * 7 + n), y * 9, x + y * n]).astype(np.uint8)
        pictures = {f"photos/images/{n}": pixels, f"photos/masks/{n}": pixels[..., 0] // 86}
        pictures |= {f"clips/frames/{n}/{k}": np.roll(pixels, k, 1) for k in (1, 2)}
        for name, picture in pictures.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(picture).save(root / f"{name}.png")
        write_flow(root / f"clips/flow/{n}/1.flo", np.dstack([x * 0 + 1, y / 8]))
        for folder in ("points", "labels"):
            (root / "scans" / folder).mkdir(parents=True, exist_ok=True)
        points = np.column_stack([x.flat, y.flat, x.flat[::-1], y.flat[::-1]]) / 17 + (
            4 * n,
            0,
            0,
            0,
        )
        np.save(root / f"scans/points/{n}.npy", points.astype(np.float32))
        (root / f"scans/labels/{n}.txt").write_text(f"{4 * n + 1} 0.7 1 1 1 1 0.1 car")
    (root / "exclude.txt").write_text(EXCLUDED)


def signatures():
    for module in MODULES:
        module = importlib.import_module(f"densefeed{module}")
        for name in module.__all__:
            thing = getattr(module, name)
            if inspect.isclass(thing) and issubclass(thing, BaseException):
                continue
            arguments = []
            for place, argument in enumerate(inspect.signature(thing).parameters.values()):
                where = place if argument.kind is argument.POSITIONAL_OR_KEYWORD else "keyword"
                default = re.sub(r" at 0x\w+", "", repr(argument.default))
                arguments.append(f"{argument.name}@{where}={default}".replace("@keyword", ""))
            yield f"{name}()", "; ".join(arguments)


def totals(name, loader):
    """A sum for each key, in which every place has a weight of its own."""
    for step, batch in enumerate(loader):
        yield f"{name} {step} id", batch["id"]
        for key, value in batch.items():
            if torch.is_tensor(value):
                weights = torch.arange(value.numel()) % 97 + 1
                yield f"{name} {step} {key}", float((value.flatten().double() * weights).sum())


def module(root, name):
    words = (f"dataset.root={root / name}", f"dataset.exclude={root}/exclude.txt", "batch_size=3")
    return densefeed.load(
        *CASES[name].split(), *words, "cache=disk", f"cache.dir={root}/{name}-cache"
    )


def observe(root):
    write_data(root)
    yield from signatures()
    for name in CASES:
        dm = module(root, name)
        yield from totals(name, dm.train_dataloader())
        next(iter(dm.train_dataloader()))
        yield f"{name} state", {k: v for k, v in dm.state_dict().items() if k != "preprocessing"}
        yield from totals(f"{name} next", [dm.replay(1, p).batch for p in range(3, 6)])
    # An entry ends with its key. LiDAR's have been corrected since the first release.
    entries = (path.read_bytes() for path in root.glob("photos-cache/decoded-v1/??/*"))
    keys = (data[data.rindex(bytes(root)) :].decode().replace(str(root), "") for data in entries)
    yield (
        "cache keys",
        sorted(re.sub(r"Classes\(\w+\)", "", key) for key in keys if "/0.png" in key),
    )
    clips = ClipsDataModule(root=root, val_split=0.25, aug=[T.HorizontalFlip(p=0.5)], batch_size=6)
    yield from totals("a subclass for flow", clips.train_dataloader())
    photos = PhotosDataModule(root=root / "photos", classes=list("abc"), mode="train_noval")
    yield "a subclass for segmentation", [photos.ids("train"), photos.ids("test")]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        json.dump(dict(observe(Path(folder))), sys.stdout, indent=0)
