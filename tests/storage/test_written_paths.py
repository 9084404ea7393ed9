"""No prediction leaves its folder, or lands among a dataset's files."""

import dataclasses
import shutil

import pytest
import torch

from densefeed import ConfigError, datamodules
from densefeed.datamodules.scoring.writing import PredictionFiles, predicted_rows
from densefeed.loading.cache import Cache
from tests.support import scans, trees
from tests.support.batches import first

NO_BOXES = {"boxes": [], "classes": [], "scores": []}
DATASETS = {
    "voc": (trees.voc, datamodules.Voc2012DataModule, lambda b: torch.zeros_like(b["label"])),
    "sintel": (trees.sintel, datamodules.SintelDataModule, lambda b: b["flow"]),
    "boxes": (scans.lidar_folder, datamodules.LidarFolderDataModule, lambda b: [NO_BOXES]),
}
SETTINGS = {"mode": "val_notrain", "batch_size": 1, "eval_batch_size": 1, "num_workers": 0}


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def write(dm, folder, predict=DATASETS["voc"][2]):
    batch = first(dm.val_dataloader())
    return dm.write_predictions(batch, predict(batch), folder)


@pytest.fixture(params=DATASETS)
def data(request, tmp_path):
    make, module, predict = DATASETS[request.param]
    return module(root=make(tmp_path / "data"), **SETTINGS), predict


@pytest.mark.parametrize("folder", ["data", "data/labels", "link/new", "other/../data"])
def test_a_folder_in_the_dataset_is_refused(data, tmp_path, folder):
    (tmp_path / "link").symlink_to(tmp_path / "data")
    before = contents(tmp_path)
    with pytest.raises(ConfigError, match=r"into the dataset's folder .* Set prediction_dir"):
        write(data[0], tmp_path / folder, data[1])
    assert contents(tmp_path) == before


@pytest.mark.parametrize("part", ["", ".."])
def test_a_name_that_climbs_out_of_the_folder_is_refused(data, tmp_path, part):
    dm, predict = data
    batch, before = first(dm.val_dataloader()), contents(tmp_path)
    (row,) = predicted_rows(dm.catalog, Cache(), batch, predict(batch))
    record = row.files.record if part else row.files.record._replace(id="../../../x")
    source = dataclasses.replace(row.source, name=part)
    row = row._replace(source=source, files=row.files._replace(record=record))
    with pytest.raises(ConfigError, match="which is outside"):
        PredictionFiles().save([row], tmp_path / "a/b/c/found", False, dm.catalog)
    assert contents(tmp_path) == before


def test_a_link_in_the_folder_does_not_lead_to_the_masks(tmp_path):
    root = trees.voc(tmp_path / "voc")
    (tmp_path / "found").mkdir()
    (tmp_path / "found/val").symlink_to(root / "SegmentationClass")
    before = contents(root)
    with pytest.raises(ConfigError, match="which is outside"):
        write(datamodules.Voc2012DataModule(root=root, **SETTINGS), tmp_path / "found")
    assert contents(root) == before


def test_labels_that_lie_outside_the_root_are_safe_too(tmp_path):
    root = trees.voc(tmp_path / "voc")
    (tmp_path / "masks").mkdir()
    shutil.move(root / "SegmentationClass", tmp_path / "masks/val")
    (root / "SegmentationClass").symlink_to(tmp_path / "masks/val")
    dm, before = datamodules.Voc2012DataModule(root=root, **SETTINGS), contents(tmp_path)
    with pytest.raises(ConfigError, match="into the dataset's folder"):
        write(dm, tmp_path / "masks")
    assert contents(tmp_path) == before
    assert write(dm, tmp_path) == [tmp_path / "val/a.png"]  # a folder may hold the dataset


def test_each_folder_of_a_list_is_safe_and_so_is_the_training_set(tmp_path):
    one, other = trees.voc(tmp_path / "one"), tmp_path / "other"
    trees.save(other / "readme.txt", "")
    with pytest.raises(ConfigError, match="into the dataset's folder"):
        write(datamodules.Voc2012DataModule(root=[one, other], **SETTINGS), other)
    held_out = datamodules.Voc2012DataModule(root=trees.voc(tmp_path / "held_out"))
    with pytest.raises(ConfigError, match="into the dataset's folder"):
        write(datamodules.Voc2012DataModule(root=one, val_dataset=held_out, **SETTINGS), one)
