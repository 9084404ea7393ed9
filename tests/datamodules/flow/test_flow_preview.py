"""The colour wheel, the preview, and replay from the command line."""

import json
import re

import numpy as np
import pytest
from PIL import Image

import densefeed
from densefeed.pictures.flow import flow_to_color
from tests.support import trees


@pytest.fixture
def sheets(monkeypatch):
    """The strips of each sheet that `inspect` draws."""
    from densefeed.pictures import preview

    drawn, compose = [], preview.compose_sheet

    def record(title, shots, strips):
        drawn.append(strips)
        return compose(title, shots, strips)

    monkeypatch.setattr(preview, "compose_sheet", record)
    return drawn


def panel(strip, start):
    return next(item for item in strip.panels.items() if item[0].startswith(start))


@pytest.mark.parametrize(
    ("vector", "color"),
    [
        ((0, 0), (255, 255, 255)),
        ((1, 0), (255, 0, 0)),
        ((0, 1), (255, 229, 0)),
        ((-1, 0), (0, 209, 255)),
        ((0, -1), (88, 0, 255)),
        ((0.5, 0), (255, 127, 127)),
        ((2, 0), (191, 0, 0)),
        ((1, -0.0), (255, 0, 43)),
    ],
)
def test_middleburys_colour_wheel(vector, color):
    assert tuple(flow_to_color(np.float32([[vector]]), longest=1)[0, 0]) == color


def test_unknown_flow_is_black_and_does_not_set_the_scale():
    flow = np.float32([[[4, 0], [2, 0], [np.nan, 0], [1e10, 1e10], [50, 0]]])
    colors = flow_to_color(flow, np.array([[1, 1, 1, 1, 0]], bool))[0].tolist()
    assert colors == [[255, 0, 0], [255, 127, 127], *[[0, 0, 0]] * 3]
    assert (flow_to_color(np.zeros((2, 2, 2))) == 255).all()


@pytest.mark.parametrize(
    "words",
    [
        "experiment=raft_chairs",
        "dataset=sintel mode=train_noval aug=heavy crop=random",
        "dataset=kitti_flow_2015 mode=train_noval aug=heavy crop=random",
        "dataset=middlebury mode=val_notrain",
    ],
)
def test_real_previews_show_flow_that_explains_the_frames(real_data, cli, sheets, words):
    root = f"dataset.root={real_data / 'flow'}"
    outcome = cli(*words.split(), root, "batch_size=1", "command.samples=1")
    assert not outcome.error
    assert Image.open(outcome.folder / "preview.png").width == 1600
    warped, still = map(float, re.findall(r"[\d.]+", panel(sheets[0][0], "warp error")[0]))
    assert warped < 0.6 * still


def test_the_preview_exposes_negated_flow(tmp_path, cli, sheets):
    *frames, flow = trees.moving_pair()
    trees.chairs(tmp_path, pairs=[(*frames, flow), (*frames, -flow)])
    assert not cli("dataset=flying_chairs", f"dataset.root={tmp_path}", "mode=val_notrain").error
    right, wrong = (float(panel(strip, "warp error")[0].split()[2]) for strip in sheets[0])
    assert right == 0 and wrong > 30


def test_without_labels_or_steps_the_preview_shows_the_two_frames(downloads, cli, sheets):
    assert not cli("dataset=sintel", f"dataset.root={downloads}", "mode=test").error
    assert list(sheets[0][0].panels) == ["frame 1, 48x64", "frame 2"]


@pytest.mark.parametrize("by", ["position", "id"])
def test_inspect_replays_what_the_loader_gave(downloads, cli, sheets, by):
    words = ["dataset=sintel", f"dataset.root={downloads}", "dataset.occlusions=true"]
    words += ["aug=raft", "scale=random", "crop=random", "crop.size=[32,40]", "batch_size=2"]
    dm = densefeed.load(*words)
    loader = dm.train_dataloader()
    batch = [list(loader) for _ in range(2)][1][1]
    choice = {"position": 3, "id": batch["id"][1]}[by]
    outcome = cli(*words, "command.epoch=1", f"command.{by}={choice}")
    assert outcome.summary["replay"] == {
        "id": batch["id"][1],
        "epoch": 1,
        "position": 3,
        "params": json.loads(json.dumps(dm.replay(1, 3).params)),
    }
    (strip,) = sheets[0]
    assert np.array_equal(panel(strip, "frame 2")[1], batch["images"][1, 1].permute(1, 2, 0))
    assert np.array_equal(panel(strip, "occluded")[1][..., 0] > 0, batch["occluded"][1])


@pytest.mark.parametrize(
    ("word", "message"),
    [("command.position=99", "positions 0 to 7"), ("command.id=nope", "no sample 'nope'")],
)
def test_a_replay_that_cannot_be_is_explained(downloads, cli, word, message):
    assert message in cli("dataset=sintel", f"dataset.root={downloads}", word).error
