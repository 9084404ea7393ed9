"""RandAugment, TrivialAugment and their pixel operations, against torchvision's."""

import math
from collections import Counter

import numpy as np
import pytest
import torch
from scipy.ndimage import binary_erosion

import densefeed
from densefeed import ConfigError
from densefeed import transforms as T
from densefeed.samples import ImageSample, SegmentationSample, read_only
from densefeed.transforms.kernels.tones import look_up
from tests.support.batches import warp_error
from tests.support.rendering import PHOTO, SMALL, rendered

v2 = pytest.importorskip("torchvision.transforms.v2")

THEIR_NAMES = {
    "identity": "Identity",
    "shear_x": "ShearX",
    "shear_y": "ShearY",
    "rotate": "Rotate",
    "translate_x": "TranslateX",
    "translate_y": "TranslateY",
    "brightness": "Brightness",
    "saturation": "Color",
    "contrast": "Contrast",
    "sharpen": "Sharpness",
    "posterize": "Posterize",
    "solarize": "Solarize",
    "equalize": "Equalize",
    "autocontrast": "AutoContrast",
}
FACTORS = ("brightness", "saturation", "contrast", "sharpen")
DULL = PHOTO // 2 + np.array([20, 60, 90], np.uint8)


def fixed(*operations):
    step = T.RandAugment()
    step.draw = lambda view, rng: {"operations": operations}
    return step


def their_magnitude(name, amount):
    if name in FACTORS:
        return amount - 1
    return amount / 255 if name == "solarize" else amount or 0


def drawn(step, count, frame=PHOTO, seed=0):
    view, rng = T.View(ImageSample((frame,))), np.random.default_rng(seed)
    return [each for _ in range(count) for each in step.draw(view, rng)["operations"]]


def theirs(image, name, amount):
    result = v2.RandAugment()._apply_image_or_video_transform(
        torch.from_numpy(image.transpose(2, 0, 1).copy()),
        THEIR_NAMES[name],
        their_magnitude(name, amount),
        v2.InterpolationMode.BILINEAR,
        {"others": None},
    )
    return result.permute(1, 2, 0).numpy().astype(int)


@pytest.mark.parametrize("magnitude", [0, 9, 30])
def test_each_operation_agrees_with_torchvision(magnitude):
    operations = set(drawn(T.RandAugment(1, magnitude), 300) + drawn(T.TrivialAugment(), 30))
    assert {name for name, _ in operations} == THEIR_NAMES.keys()
    for name, amount in operations:
        (ours,), (padding,) = rendered(fixed((name, amount)), frames=(DULL,))
        # torchvision blends its black fill into the picture's edge.
        inside = binary_erosion(~padding, np.ones((3, 3)))
        if not name.startswith(("shear", "rotate")):
            inside = ~padding
        exact = name.startswith(("identity", "translate", "posterize", "solarize", "equalize"))
        expected = theirs(DULL, name, amount)
        most = 0 if exact else 2 if name in ("saturation", "contrast") else 1
        assert np.abs(ours - expected)[inside].max() <= most, (name, amount)
        assert not expected[binary_erosion(padding, np.ones((3, 3)))].any()


@pytest.mark.parametrize("kind", ["RandAugment", "TrivialAugmentWide"])
def test_the_amounts_are_the_published_ones(kind):
    steps = [T.RandAugment(20, magnitude) for magnitude in range(31)]
    if kind == "TrivialAugmentWide":
        operations = drawn(T.TrivialAugment(), 15000)
    else:
        operations = [each for step in steps for each in drawn(step, 25, seed=step.magnitude)]
    counts = Counter(name for name, _ in operations)
    assert max(counts.values()) < 1.25 * min(counts.values())
    for name, their_name in THEIR_NAMES.items():
        space, signed = getattr(v2, kind)._AUGMENTATION_SPACE[their_name]
        published = space(31, *PHOTO.shape[:2])
        published = np.zeros(1) if published is None else published.double().numpy()
        published = np.trunc(published.round(4)) if name.startswith("translate") else published
        expected = np.unique([*published, *(-published if signed else ())])
        ours = sorted({their_magnitude(n, amount) for n, amount in operations if n == name})
        assert ours == pytest.approx(expected, abs=1e-5), name


@pytest.mark.parametrize("name", ["autocontrast", "equalize", "sharpen"])
def test_padding_is_neither_read_nor_changed(name):
    step = fixed((name, 1.9))
    (padded,), (padding,) = rendered(step, frames=(DULL,), size=(60, 70), dirt=255)
    assert (padded[5:52, 3:64] == rendered(step, frames=(DULL,))[0][0]).all()
    assert not padded[padding].any()


@pytest.mark.parametrize("name", ["autocontrast", "equalize"])
def test_frames_share_one_histogram(name):
    frames = (DULL, DULL // 2)
    ours = np.vstack(rendered(fixed((name, None)), frames=frames)[0])
    assert np.abs(ours - theirs(np.vstack(frames), name, None)).max() <= (name == "autocontrast")
    flat = np.full_like(DULL, 77)
    assert (rendered(fixed((name, None)), frames=(flat,))[0] == 77).all()


@pytest.mark.parametrize("length", [0, 31, 256, 1001])
def test_a_table_is_looked_up_for_any_length(length):
    rng = np.random.default_rng(0)
    table, values = rng.integers(256, size=256, dtype="u1"), np.arange(length).astype("u1")
    expected = table[values]
    look_up(values, table)
    assert (values == expected).all()


@pytest.mark.parametrize("option", ["randaugment", "trivial"])
def test_flow_stays_true_under_every_operation(option):
    words = ("dataset.num_samples=16", "dataset.size=[64,80]", "num_workers=0")
    dm, plain = densefeed.load(*words, f"aug={option}"), densefeed.load(*words)
    unseen = set(THEIR_NAMES)
    for epoch, position in np.ndindex(8, 16):
        replay = dm.replay(epoch, position)
        names = {name for name, _ in replay.params[0]["aug.policy"]["operations"]}
        if names & unseen and "solarize" not in names:  # it is not continuous in the colours
            limit = 3 * warp_error(plain.replay(epoch, position).batch) + 1
            assert warp_error(replay.batch) < min(limit, warp_error(replay.batch, gain=0)), names
        unseen -= names
    assert not unseen


@pytest.mark.parametrize("name", ["shear_x", "shear_y", "translate_x", "translate_y", "rotate"])
def test_the_label_moves_as_torchvision_moves_the_image(name):
    amount = {"sh": 0.3, "tr": -7, "ro": 100}[name[:2]]
    label = read_only(np.indices((48, 60)).sum(0) // 12 + 1, np.uint8)
    view = T.View(SegmentationSample((read_only(np.dstack([20 * label] * 3)),), label))
    T.RandAugment().apply(view, {"operations": [(name, amount)]})
    moved, red = view.render_map("label"), theirs(view.sample.frames[0], name, amount)[..., 0]
    inside = binary_erosion(moved != 255, np.ones((3, 3))) & (red % 20 == 0)
    assert inside.sum() > 1000 and (20 * moved[inside] == red[inside]).all()
    assert (moved[binary_erosion(red == 0, np.ones((3, 3)))] == 255).all()


def test_deep_frames_get_only_the_operations_that_suit_them():
    deep = read_only(np.dstack([DULL, DULL[..., 0]]).astype(np.uint16) * 40)
    operations = dict(drawn(T.RandAugment(), 100, deep))
    left_out = {"saturation", "posterize", "solarize", "autocontrast", "equalize"}
    assert operations.keys() == THEIR_NAMES.keys() - left_out
    view, frames = T.View(ImageSample((deep,))), np.empty((1, 4, *deep.shape[:2]), np.float32)
    T.RandAugment().apply(view, {"operations": [("sharpen", 1.5)]})
    view.render_frames(False, frames, np.empty((1, *deep.shape[:2]), bool))
    shallow = rendered(fixed(("sharpen", 1.5)), frames=(DULL,))[0][0]
    assert np.abs(frames[0, :3].transpose(1, 2, 0) / 40 - shallow).max() <= 1
    with pytest.raises(ConfigError, match="RandomEqualize needs 8-bit RGB"):
        T.RandomEqualize().apply(view, {})


def test_strength_is_a_setting():
    words = (*SMALL, "aug=randaugment", "aug.policy.n=32", "num_workers=0")
    drawn = densefeed.load(*words, "aug.policy.magnitude=12").replay(0, 0).params[0]["aug.policy"]
    turns = [amount for name, amount in drawn["operations"] if name == "rotate"]
    assert len(drawn["operations"]) == 32 and turns and all(math.isclose(abs(t), 12) for t in turns)
    with pytest.raises(ConfigError, match=r"aug.policy.magnitude is 31, but .* 0 to 30"):
        densefeed.load(*words, "aug.policy.magnitude=31")
