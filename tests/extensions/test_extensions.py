"""A dataset, a step and a task, each written from the manual with public names alone."""

import ast
import importlib
import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from densefeed import ConfigError, DataWarning
from densefeed import transforms as T
from densefeed.datamodules import (
    FlowDataModule,
    LidarDataModule,
    MixDataModule,
    Part,
    Record,
    Role,
    SegmentationFolderDataModule,
)
from densefeed.formats import write_flow
from densefeed.transforms import lidar as L
from tests.extensions.depot import DepotDataModule
from tests.extensions.depth import DepthDataModule
from tests.extensions.stripe import PasteStripe
from tests.support.batches import first, stream

SIZE = (24, 40)


@pytest.mark.parametrize(("name", "most"), [("depot", 50), ("stripe", 30), ("depth", 100)])
def test_each_is_short_and_uses_exported_names(name, most):
    text = Path(__file__).with_name(f"{name}.py").read_text("utf-8")
    assert len(text.splitlines()) <= most and not re.search(r"\._\w|def _", text)
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("densefeed"):
            exported = importlib.import_module(node.module).__all__
            assert {alias.name for alias in node.names} <= set(exported)


@pytest.fixture
def depot(tmp_path):
    rng = np.random.default_rng(0)
    for number in range(6):
        drive, centre = tmp_path / f"site/drives/d{number}", [5.0 + 4 * number, 0, 0]
        for folder in ("roof", "objects"):
            (drive / folder).mkdir(parents=True)
        points = np.column_stack([rng.uniform(-0.4, 0.4, (30, 3)) + centre, np.ones(30)])
        np.savetxt(drive / "roof/0.csv", points, delimiter=",")
        objects = [{"kind": "forklift", "box": [*centre, 1, 1, 1, 0]}] * bool(number)
        (drive / "objects/0.json").write_text(json.dumps(objects))
    return tmp_path


def test_the_lidar_dataset_gets_splits_steps_pasting_and_the_cache(depot):
    aug = [L.PasteObjects(up_to=3), L.RandomSceneRotation()]
    settings = {"root": depot, "aug": aug, "batch_size": 5, "segmentation": True}
    batch = first(DepotDataModule(**settings).train_dataloader())
    assert batch["box_pasted"].any() and set(batch["box_classes"].flatten().tolist()) <= {0, 2}
    assert (batch["point_labels"] == 2).sum() == 30 * (batch["box_classes"] == 2).sum()
    cached = DepotDataModule(**settings, cache="disk", worker_type="process", num_workers=1)
    assert first(cached.train_dataloader())["points"].equal(batch["points"])


def test_the_lidar_dataset_is_checked_on_the_command_line(depot, cli):
    mine = "dataset._target_=tests.extensions.depot.DepotDataModule"
    others = ("~dataset.num_features", f"dataset.root={depot}")
    assert cli("dataset=lidar_folder", mine, *others, "command=check").error is None


def test_a_lidar_dataset_that_only_lists_records_reads_plain_files(tmp_path):
    class Plain(LidarDataModule):
        def labelled_records(self, tree):
            return [Record("a", {"scan": "a.bin", "labels": "a.txt"})]

    np.ones((5, 4), "<f4").tofile(tmp_path / "a.bin")
    (tmp_path / "a.txt").write_text("1 1 1 2 2 2 0 cone")
    dm = Plain(root=tmp_path, mode="val_notrain")
    assert dm.class_names == ("cone",) and first(dm.val_dataloader())["box_classes"].item() == 1


def flow_dataset(root, **files):
    class Clips(FlowDataModule):
        def labelled_records(self, tree):
            return [Record("a", {"frame1": "a.png", **files})]

    Image.new("RGB", (8, 8)).save(root / "a.png")
    write_flow(root / "a.flo", np.zeros((8, 8, 2)))
    return Clips(root=root, mode="val_notrain")


def test_roles_are_held_to_those_declared(tmp_path):
    with pytest.raises(ConfigError, match=r"role flo, .* Did you mean flow"):
        flow_dataset(tmp_path, frame2="a.png", flo="a.flo").setup()
    with pytest.raises(ConfigError, match="needs a file in the role frame2"):
        flow_dataset(tmp_path, flow="a.flo").setup()
    with pytest.warns(DataWarning, match="role depth, which is not read"):
        flow_dataset(tmp_path, frame2="a.png", flow="a.flo", depth="a.png").setup()
    with pytest.warns(DataWarning, match="no file in the role flow"):
        flow_dataset(tmp_path, frame2="a.png").setup()
    with pytest.raises(ConfigError, match="Write it with def"):
        Role(lambda data, path: data)


@pytest.fixture
def photos(tmp_path):
    """Photo n is all of class n, and its red is 20 n. The odd ones are narrower."""
    for folder in ("images", "masks"):
        (tmp_path / folder).mkdir()
    for number in range(10):
        size = (SIZE[1] - 14 * (number % 2), SIZE[0])
        Image.new("RGB", size, (20 * number, 99, 99)).save(tmp_path / f"images/{number}.png")
        Image.new("L", size, number).save(tmp_path / f"masks/{number}.png")
    settings = {"root": tmp_path, "classes": list("abcdefghij"), "val_split": 0.3, "batch_size": 7}
    return lambda **more: SegmentationFolderDataModule(**settings, crop=T.RandomCrop(SIZE), **more)


def test_the_step_pastes_pixels_with_their_labels_and_leaves_padding(photos):
    dm = photos(aug=[T.HorizontalFlip(p=0.5), PasteStripe(), T.VerticalFlip()], num_augments=2)
    batch, plain = first(dm.train_dataloader()), photos(aug=dm.aug[:1], num_augments=2)
    labelled = batch["label"] != 255
    assert batch["padding"].equal(first(plain.train_dataloader())["padding"])
    assert labelled.equal(~batch["padding"])
    assert batch["image"][:, 0][labelled].equal(20 * batch["label"][labelled])
    mixed = 0
    for row, label in enumerate(batch["label"]):
        drawn = dm.replay(0, row // 2).params[row % 2]["aug.PasteStripe_1"]["other"]
        assert drawn["id"] in dm.ids("train") and "crop" in drawn["params"]
        found = set(label[labelled[row]].tolist())
        assert found <= {int(batch["id"][row]), int(drawn["id"])}
        mixed += len(found) == 2
    assert mixed >= 5


def test_the_step_gives_the_same_samples_on_any_workers_and_cache(photos):
    ways = [{"num_workers": 0}, {"cache": "memory"}, {"worker_type": "process", "num_workers": 1}]
    streams = [stream(photos(aug=[PasteStripe()], **way).train_dataloader(), 2) for way in ways]
    assert streams[0] == streams[1] == streams[2]


@pytest.fixture
def depths(tmp_path):
    """A pixel's depth is its red over ten."""
    rng = np.random.default_rng(0)
    for number in range(8):
        pixels = rng.integers(0, 256, (*SIZE, 3), np.uint8)
        Image.fromarray(pixels).save(tmp_path / f"{number}.png")
        np.save(tmp_path / f"{number}.npy", pixels[..., 0] / np.float32(10))
    return tmp_path


def test_the_depth_task_follows_steps_pastes_and_mixes(depths):
    aug = [T.HorizontalFlip(p=0.5), PasteStripe(), T.VerticalFlip(p=0.5)]
    parts = {name: Part(DepthDataModule(root=depths)) for name in "ab"}
    dm = MixDataModule(parts=parts, crop=T.RandomCrop((16, 48)), aug=aug, batch_size=8)
    batch = dm.to_device(first(dm.train_dataloader()), "cpu")
    assert batch["depth"].isnan().equal(batch["padding"]) and batch["padding"].any()
    shown = ~batch["padding"]
    torch.testing.assert_close(batch["depth"][shown], batch["image"][:, 0][shown] * 25.5)


def test_the_depth_task_takes_predictions_back_to_the_source(depths, tmp_path_factory):
    dm = DepthDataModule(root=depths, mode="val_notrain", pad=T.Pad(32, align="center"))
    batch = first(dm.val_dataloader())
    assert batch["depth"].shape[1:] == (32, 64)
    for name, depth in dm.to_source(batch, batch["depth"]):
        np.testing.assert_allclose(depth, np.load(depths / f"{name}.npy"), 1e-6)
    assert len(dm.write_predictions(batch, batch["depth"], tmp_path_factory.mktemp("out"))) == 8
    with pytest.raises(ConfigError, match="into the dataset's folder"):
        dm.write_predictions(batch, batch["depth"], depths)


@pytest.mark.parametrize("command", ["inspect", "check"])
def test_the_depth_task_runs_on_the_command_line(depths, cli, command):
    mine = ("dataset._target_=tests.extensions.depth.DepthDataModule", f"dataset.root={depths}")
    steps = ("crop=random", "crop.size=[16,16]", "aug=heavy", "normalize=imagenet")
    outcome = cli("dataset=none", *(f"++{word}" for word in mine), *steps, f"command={command}")
    assert outcome.error is None and outcome.summary["status"] == "ok"
