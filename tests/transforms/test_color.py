import colorsys
import itertools

import numpy as np
import pytest
from PIL import Image, ImageEnhance

from densefeed import ConfigError
from densefeed import transforms as T
from densefeed.datamodules import FlyingChairsDataModule
from densefeed.transforms.kernels import color
from tests.support import trees

PIXELS = np.random.default_rng(0).integers(0, 256, (20, 37, 3), np.uint8)
PIXELS[0, :4] = [[0, 0, 0], [255, 255, 255], [9, 9, 9], [255, 0, 0]]


def recolor(pixels, *program):
    frames = np.ascontiguousarray(pixels.transpose(2, 0, 1))[None]
    spans = np.tile(np.int32([0, pixels.shape[1]]), (1, len(pixels), 1))
    color.recolor(frames, spans, np.float32(program))
    return frames[0].transpose(1, 2, 0).astype(float)


def in_hsv(change):
    rows = [
        colorsys.hsv_to_rgb(*change(*colorsys.rgb_to_hsv(*p))) for p in PIXELS.reshape(-1, 3) / 255
    ]
    return 255 * np.reshape(rows, PIXELS.shape)


@pytest.mark.parametrize("turns", [-0.5, -0.16, 0, 0.05, 0.33, 0.5])
def test_hue_equals_colorsys(turns):
    expected = in_hsv(lambda h, s, v: ((h + turns) % 1, s, v))
    assert np.abs(recolor(PIXELS, (color.HUE, turns)) - expected).max() < 0.65


@pytest.mark.parametrize("factor", [0, 0.5, 1, 1.5, 2])
def test_hsv_saturation_equals_colorsys(factor):
    expected = in_hsv(lambda h, s, v: (h, min(1, s * factor), v))
    assert np.abs(recolor(PIXELS, (color.HSV_SATURATION, factor)) - expected).max() < 0.65


@pytest.mark.parametrize("factor", [0, 0.6, 1.4, 3])
def test_each_operation_equals_pillow(factor):
    pillows = {
        color.MULTIPLY: ImageEnhance.Brightness,
        color.CONTRAST: ImageEnhance.Contrast,
        color.SATURATION: ImageEnhance.Color,
    }
    for operation, enhancer in pillows.items():
        expected = np.asarray(enhancer(Image.fromarray(PIXELS)).enhance(factor))
        assert np.abs(recolor(PIXELS, (operation, factor)) - expected).max() <= 2


def test_a_fused_chain_equals_its_operations_one_by_one():
    pixels = trees.texture((300, 70))
    program = [(color.MULTIPLY, 1.3), (color.CONTRAST, 0.7), (color.HUE, 0.1), (color.ADD, -20)]
    for order in itertools.permutations(program):
        stepwise = pixels
        for line in order:
            stepwise = recolor(stepwise, line).astype("u1")
        assert np.abs(recolor(pixels, *order) - stepwise).max() <= 3


def replay(root, **settings):
    root = trees.chairs(root, 1)
    return FlyingChairsDataModule(root=root, mode="train_noval", **settings).replay(0, 0)


def test_colour_steps_neither_read_nor_change_padding(tmp_path):
    aug = [T.ColorJitter(), T.PhotometricDistortion(each_p=1)]
    plain = replay(tmp_path, aug=aug).batch["images"]
    padded = replay(tmp_path, aug=aug, crop=T.CenterCrop((100, 100))).batch["images"]
    assert padded[..., 26:74, 18:82].equal(plain)
    assert padded.sum() == plain.sum()


def test_the_eraser_paints_frame_two_with_its_mean_and_leaves_the_labels(tmp_path):
    before = replay(tmp_path).batch
    after = replay(tmp_path, aug={"erase": T.RandomErase((1, 1), (5, 9))})
    [(top, left, height, width)] = after.params[0]["aug.erase"]["boxes"]
    expected = before["images"].clone()
    mean = expected[0, 1].float().mean((1, 2), keepdim=True)
    expected[0, 1, :, top : top + height, left : left + width] = mean.byte()
    assert after.batch["images"].equal(expected)
    assert after.batch["flow"].equal(before["flow"])


def test_a_function_is_a_step_and_cannot_paint_the_padding(tmp_path):
    batch = replay(tmp_path, aug=[lambda frames, rng: 255 - frames], pad=T.Pad(100)).batch
    assert batch["images"][..., :48, :64].equal(255 - replay(tmp_path).batch["images"])
    assert not batch["images"][..., 48:, :].any()
    with pytest.raises(ConfigError, match=r"pair_00001.*float64.*uint8"):
        replay(tmp_path, aug=[lambda frames, rng: frames / 2])
