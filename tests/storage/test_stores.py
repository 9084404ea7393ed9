"""A dataset is read through its store alone, so another kind of store needs no other change."""

import posixpath
from pathlib import Path

import pytest
import torch

from densefeed import DataError
from densefeed import datamodules as D
from densefeed.datamodules.mix import MixDataModule
from densefeed.storage.store import Stamp, Store


class InMemory(Store):
    def __init__(self, files, root="memory:", reads=None):
        self.files, self.root, self.reads = files, root, [] if reads is None else reads

    def _below(self, folder):
        start = self.resolve(folder) + "/"
        return {name.removeprefix(start) for name in self.files if name.startswith(start)}

    def names(self, folder):
        return {path.partition("/")[0] for path in self._below(folder)}

    def folders(self, folder):
        return {path.partition("/")[0] for path in self._below(folder) if "/" in path}

    def is_folder(self, path):
        return bool(self._below(path))

    def read(self, path, start=0, count=None):
        self.reads.append(path)
        return self.files[self.resolve(path)][start:][:count]

    def stamp(self, path):
        data = self.files.get(self.resolve(path))
        return None if data is None else Stamp(len(data), 0, 0)

    def at(self, folder):
        return InMemory(self.files, posixpath.normpath(self.name(folder)), self.reads)


KINDS = {
    "flow": (D.SyntheticFlowDataModule, D.SintelDataModule, {}),
    "segmentation": (
        D.SyntheticSegmentationDataModule,
        D.SegmentationFolderDataModule,
        {"classes": list("abcde"), "palette_masks": "index"},
    ),
    "lidar": (D.SyntheticLidarDataModule, D.KittiObjectDataModule, {}),
}


def both_roots(task):
    folder = Path(KINDS[task][0](num_samples=8).listing.store.root)
    paths = (path for path in folder.rglob("*") if path.is_file())
    return folder, InMemory({f"memory:/{p.relative_to(folder)}": p.read_bytes() for p in paths})


@pytest.mark.parametrize("cache", ["memory", "disk"])
@pytest.mark.parametrize("task", KINDS)
def test_another_store_gives_the_same_batches_and_is_cached(task, cache, tmp_path):
    (folder, store), (_, kind, settings) = both_roots(task), KINDS[task]
    settings = settings | {"mode": "val_notrain", "cache": cache, "cache_dir": tmp_path}
    dm = kind(root=store, **settings)
    expected = list(kind(root=folder, **settings).val_dataloader())
    for _ in range(2):
        store.reads.clear()
        for ours, theirs in zip(dm.val_dataloader(), expected, strict=True):
            assert ours["id"] == theirs["id"]
            assert all(ours[k].equal(v) for k, v in theirs.items() if torch.is_tensor(v))
    assert store.reads == []


def test_another_store_explains_a_missing_file():
    store = both_roots("flow")[1]
    name = "memory:/training/flow/train_0001/frame_0001"
    store.files[f"{name}.exr"] = store.files.pop(f"{name}.flo")
    with pytest.raises(DataError, match=r"frame_0001\.exr beside it"):
        D.SintelDataModule(root=store, mode="train_noval").setup()


@pytest.mark.parametrize("task", [D.FlowDataModule, D.SegmentationDataModule, D.LidarDataModule])
def test_a_mixture_offers_all_that_its_task_does(task):
    for_extending = {"make_pipeline", "pipeline_settings", "image_keys", "task"}
    for_extending |= {"chosen_box_classes", "has_velocities"}
    offered = set(dir(task)) - set(dir(D.ImageDataModule.__base__)) - for_extending
    assert {name for name in offered if name[0] != "_"} <= set(dir(MixDataModule))
