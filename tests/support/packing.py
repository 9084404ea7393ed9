"""One small dataset of each task, and ways to pack it, by Python's own zipfile and tarfile."""

import tarfile
import zipfile
from pathlib import Path

import torch

from densefeed import datamodules as D
from densefeed import transforms as T
from densefeed.transforms.lidar import RandomSceneRotation

_IMAGE_STEPS = {"crop": T.RandomCrop((24, 32)), "aug": [T.HorizontalFlip(p=0.5)]}
_SMALL = {"size": (32, 48)}
TASKS = {
    "flow": (D.SyntheticFlowDataModule, _SMALL, D.SintelDataModule, _IMAGE_STEPS),
    "segmentation": (
        D.SyntheticSegmentationDataModule,
        _SMALL,
        D.SegmentationFolderDataModule,
        {"classes": list("abcde"), "palette_masks": "index", **_IMAGE_STEPS},
    ),
    "lidar": (
        D.SyntheticLidarDataModule,
        {},
        D.KittiObjectDataModule,
        {"aug": [RandomSceneRotation()]},
    ),
}


def folder_of(task):
    generated, settings, *_ = TASKS[task]
    return Path(generated(num_samples=8, **settings).listing.store.root)


def data(task, root, **settings):
    *_, kind, own = TASKS[task]
    defaults = {"mode": "train_noval", "batch_size": 2, "num_workers": 2}
    return kind(root=root, **own | defaults | settings)


def contents(batch):
    """Every bit of a batch, in a form that compares."""
    return {
        key: (value.dtype, value.shape, value.numpy().tobytes())
        if torch.is_tensor(value)
        else value
        for key, value in batch.items()
    }


def epoch(dm):
    batches = [contents(batch) for batch in dm.train_dataloader()]
    assert batches
    return batches


def pack(folder, archive, top="", method=zipfile.ZIP_STORED, only=""):
    """The files of `folder` whose path has `only`, under `top`. Folders get no entries."""
    paths = {
        Path(top, path.relative_to(folder)).as_posix(): path
        for path in sorted(folder.rglob("*"))
        if path.is_file() and only in path.relative_to(folder).as_posix()
    }
    if archive.suffix == ".zip":
        with zipfile.ZipFile(archive, "w", method, compresslevel=1) as file:
            for name, path in paths.items():
                file.write(path, name)
    else:
        with tarfile.open(archive, "w") as file:
            for name, path in paths.items():
                file.add(path, name)
    return archive
