"""What every named step promises, on each kind of data that it fits."""

import functools
import json
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

from densefeed import ConfigError
from densefeed.config.build import build
from densefeed.config.compose import compose
from densefeed.config.named_steps import named_steps
from densefeed.config.objects import locate
from densefeed.config.options import option_names, read_option
from densefeed.pictures.sheet import Shot, compose_sheet
from densefeed.transforms import ImageStep
from densefeed.transforms.lidar import DropBoxes, PasteObjects, RandomObjectMotion, RangeFilter
from densefeed.transforms.lidar.mixing import ScanMix
from tests.support.batches import fingerprints, first, warp_error
from tests.support.mixes import telling_photos, telling_scans
from tests.support.scans import box_lines, lists
from tests.support.trees import save

# Where the default would change nothing in these small samples.
SETTINGS = {
    "elastic": {"pixels": 2, "spacing": 20},
    "limit": {"pixels": 1},
    "policy": {"n": 1},  # so that a sample is either moved or recoloured
    "drop": {"min_points": 20},
    "erase": {"side": [4, 9], "count": [3, 4]},
}
NAMES = list(named_steps())
RECOLOUR = NAMES[NAMES.index("color") : NAMES.index("limit")]


def kinds_of(name):
    step = locate(named_steps()[name]["_target_"], name)
    if issubclass(step, ImageStep):
        return step.tasks
    if issubclass(step, DropBoxes | PasteObjects | RandomObjectMotion | RangeFilter):
        return ("boxes",)
    return ("points",) if issubclass(step, ScanMix) else ("boxes", "points")


def telling_boxes(root):
    """A point's intensity is 0 on the road, 1 on a car, and 0.5 on one that a step may leave out:
    the second of each scan has few points, and the third is out of range."""
    for number in range(5):
        rng, y = np.random.default_rng(number), 7 * number - 14
        centres = [(12, y, -1), (22, y, -1), (70, y, -1)]
        parts = [rng.uniform((0, -20, -4, 0), (30, 20, -4, 0), (200, 4))]
        for centre, count, intensity in zip(centres, (100, 10, 100), (1, 0.5, 0.5), strict=True):
            along, across, up = rng.uniform(-1, 1, (3, count)) * [[1.9], [0.8], [0.7]]
            place = (along + 1j * across) * np.exp(0.25j)
            local = np.column_stack([place.real, place.imag, up, 0 * up])
            parts.append(local + np.array([*centre, intensity]))
        save(root / f"points/{number:06}.bin", np.vstack(parts).astype("<f4").tobytes())
        save(root / f"labels/{number:06}.txt", box_lines(centres))
    lists(root, 5)


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    root = tmp_path_factory.mktemp("contract")
    telling_photos(root / "photos")
    telling_scans(root / "scans")
    telling_boxes(root / "boxes")
    words = {
        "flow": "dataset=synthetic_flow dataset.num_samples=8 crop=random crop.size=[64,80]",
        "segmentation": f"dataset=segmentation_folder dataset.root={root}/photos"
        " dataset.classes=[a,b,c,d,e,f] crop=random crop.size=[32,40]",
        "points": f"dataset=semantic_kitti dataset.root={root}/scans dataset.train_sequences=[0]",
        "boxes": f"dataset=lidar_folder dataset.root={root}/boxes point_range=[-40,-40,-5,40,40,2]",
    }

    @functools.cache
    def composed(kind, *more):
        return compose([*words[kind].split(), "batch_size=2", *more])

    def load(kind, name=None, workers=0):
        if name and "=" in name:
            whole = ["crop=none"] * name.startswith("scale")  # or an enlarged crop is all edge
            whole += ["scale.ratio=[1,2]"] * (name == "scale=lsj")  # or a few pixels are left
            return build(**composed(kind, name, *whole) | {"num_workers": workers})
        step = {name: {"p": 1} | SETTINGS.get(name, {})} if name else {}
        return build(**composed(kind) | {"aug": step, "num_workers": workers})

    return load


def same(one, other):
    return one.keys() == other.keys() and all(
        value.equal(other[key]) if torch.is_tensor(value) else value == other[key]
        for key, value in one.items()
    )


def flow_is_true(batch, plain, recolours):
    if recolours:
        return all(batch[key].equal(plain[key]) for key in ("flow", "valid", "padding"))
    hidden = (batch["valid"] & batch["padding"][:, 0]).any()
    return not hidden and (
        not batch["valid"].any() or warp_error(batch) < 2 * warp_error(plain) + 1
    )


def label_is_true(batch, plain, recolours):
    label, red, padding = batch["label"][0], batch["image"][0, 0], batch["padding"][0]
    if (label[padding] != 255).any():
        return False
    if recolours:
        black = not batch["image"][0][:, padding].any()
        return black and label.equal(plain["label"][0]) and padding.equal(plain["padding"][0])
    # Pixels are blended at a class's edge, so judge those whose neighbours all agree.
    reach = int(batch["transform"].reshape(3, 3)[:2, :2].abs().max().ceil())
    reach = reach or 2  # A warped sample has no matrix.
    square = np.ones((2 * reach + 1,) * 2, np.uint8)
    agree = cv2.morphologyEx(label.numpy(), cv2.MORPH_GRADIENT, square) == 0
    inner = torch.from_numpy(agree) & (label != 255)
    inner[:reach] = inner[-reach:] = inner[:, :reach] = inner[:, -reach:] = False
    return inner.sum() > 50 and (red[inner] == 40 * label[inner]).all()


def points_are_true(batch, plain, recolours):
    return (batch["points"][:, 4] + 0.01).floor().equal(batch["point_labels"].float())


def boxes_are_true(batch, plain, recolours):
    points, boxes = batch["points"][:, 1:], batch["boxes"][0][batch["box_classes"][0] > 0]
    x, y, z = (points[:, None, :3] - boxes[:, :3]).unbind(2)
    cos, sin = boxes[:, 6].cos(), boxes[:, 6].sin()
    local = torch.stack([x * cos + y * sin, y * cos - x * sin, z], 2)
    inside = (local.abs() <= boxes[:, 3:6] / 2).all(2)
    held, of_a_car = inside.any(1), points[:, 3] == 1
    return of_a_car.any() and held[of_a_car].all() and not held[points[:, 3] == 0].any()


IS_TRUE = {
    "flow": flow_is_true,
    "segmentation": label_is_true,
    "points": points_are_true,
    "boxes": boxes_are_true,
}


@pytest.mark.parametrize(("name", "kind"), [(n, k) for n in named_steps() for k in kinds_of(n)])
def test_a_step_keeps_the_promises(load, name, kind):
    dm, baseline = load(kind, name), load(kind)
    batch = first(dm.train_dataloader())
    assert same(batch, first(load(kind, name, workers=2).train_dataloader()))

    changed = False
    for position in range(2):
        replay, plain = dm.replay(0, position), baseline.replay(0, position).batch
        assert name in {step.removeprefix("aug.") for step in replay.params[0]}
        assert json.dumps(replay.params) == json.dumps(dm.replay(0, position).params)
        if "points" in batch:
            own = batch["points"][batch["points"][:, 0] == position]
            assert replay.batch["points"][:, 1:].equal(own[:, 1:])
        else:
            assert fingerprints(replay.batch) == [fingerprints(batch)[position]]
        unmoved = name == "policy" and replay.batch["transform"].equal(plain["transform"])
        assert IS_TRUE[kind](replay.batch, plain, name in RECOLOUR or unmoved)
        changed |= not same(replay.batch, plain)
    assert changed
    assert same(first(dm.val_dataloader()), first(baseline.val_dataloader()))

    maker, key = dm.loaders.training_maker(), dm.loaders.order().key(0, 0)
    source = maker.sources[key.source]
    shot = Shot(key, source.read(source.index[key.record], dm.loaders.cache), *maker.alone(key))
    assert np.ptp(compose_sheet(name, [shot], [dm.task_object.draw_sample(dm, shot)])) > 200


@pytest.mark.parametrize(
    ("word", "kind"),
    [
        (f"{group}={option}", kind)
        for group in ("crop", "scale", "pad")
        for option in option_names(group)
        for kind in read_option(group, option)["_option_"]["tasks"] or ()
    ],
)
def test_a_step_that_sizes_keeps_them_too(load, word, kind):
    dm = load(kind, word)
    assert same(first(dm.train_dataloader()), first(load(kind, word, 2).train_dataloader()))
    batch = dm.replay(0, 1).batch
    assert same(batch, dm.replay(0, 1).batch)
    assert IS_TRUE[kind](batch, load(kind).replay(0, 1).batch, False)


@pytest.mark.parametrize("kind", IS_TRUE)
def test_a_step_for_other_data_is_refused(load, kind):
    for name in named_steps():
        on_boxes_alone = kind == "points" and name in ("drop", "objects", "range")
        if kind not in kinds_of(name) and not on_boxes_alone:
            with pytest.raises(ConfigError, match=f"aug.{name}"):
                load(kind, name)


def test_the_manual_names_every_step():
    docs = Path(__file__).parents[2] / "docs"
    text = "".join((docs / page).read_text("utf-8") for page in ("augmentation.md", "lidar.md"))
    assert [name for name in named_steps() if f"`{name}`" not in text] == []
