"""Windows, scales and flips, against plain slow versions of mmseg's and FlowFormer's rules."""

import itertools
import math

import pytest
import torch
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

from densefeed.errors import ConfigError
from densefeed.inference import Inference

SETTINGS = [
    {},
    {"flip": True},
    {"scales": [0.6]},
    {"window": [16, 20], "stride": [11, 13]},
    {"window": [64, 20], "stride": [40, 20], "flip": True},
    {"window": [2, 3], "stride": [2, 3], "scales": [0.2]},
    {"window": [16, 20], "stride": [11, 13], "scales": [0.5, 1, 1.75], "flip": True},
    {"window": [17, 17], "stride": [9, 9], "scales": [0.75, 3], "align_corners": True},
]


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(len(shape)))


def convolution(inputs, outputs, stride):
    weights = noise(outputs, inputs, 5, 5) / 5
    return lambda x: functional.conv2d(x.flatten(1, -3), weights, stride=stride, padding=2)


def resized(values, size, align_corners=False, flow=False):
    result = functional.interpolate(values, size, mode="bilinear", align_corners=align_corners)
    if flow:
        result[:, 0] *= size[1] / values.shape[3]
        result[:, 1] *= size[0] / values.shape[2]
    return result


def plain(model, inputs, window=None, stride=None, scales=(1,), flip=False, align_corners=False):
    views, flow, grid = [], inputs.ndim == 5, inputs.shape[-2:]
    for scale, mirrored in itertools.product(scales, [False, True][: 1 + flip]):
        size = [int(n * scale + 0.5) for n in grid]
        view = resized(inputs.flatten(1, -3), size).unflatten(1, inputs.shape[1:-2])
        view, total, cover = view.flip(-1) if mirrored else view, 0, 0
        axes = []
        for n, c, s in zip(size, window or size, stride or size, strict=True):
            ends = [min(i * s + c, n) for i in range(math.ceil(max(n - c, 0) / s) + 1)]
            axes.append([(max(end - c, 0), end) for end in ends])
        for (top, bottom), (left, right) in itertools.product(*axes):
            h, w = bottom - top, right - left
            tile = resized(model(view[..., top:bottom, left:right]), (h, w), align_corners, flow)
            y, x = torch.arange(h).double()[:, None] / h - 0.5, torch.arange(w).double() / w - 0.5
            weight = torch.exp(-(x**2 + y**2) / (2 * 0.05**2)) if flow else torch.ones(h, w)
            around = (left, size[1] - right, top, size[0] - bottom)
            total = total + functional.pad(tile * weight, around)
            cover = cover + functional.pad(weight, around)
        whole = (total / cover).float()
        whole = resized(whole.flip(-1) if mirrored else whole, grid, align_corners, flow)
        if flow and mirrored:
            whole[:, 0] *= -1
        views.append(whole if flow else probabilities(whole))
    return torch.stack(views).mean(0)


def probabilities(logits):
    return logits.softmax(1) if logits.shape[1] > 1 else logits.sigmoid()


@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize(("classes", "stride"), [(5, 1), (5, 4), (1, 2)])
def test_logits_follow_mmsegs_rule(settings, classes, stride):
    model, images = convolution(3, classes, stride), noise(2, 3, 37, 46)
    ours = probabilities(Inference(model, **settings)(images))
    torch.testing.assert_close(ours, plain(model, images, **settings), atol=1e-4, rtol=0)


@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize("stride", [1, 4])
def test_flow_is_blended_as_in_flowformer(settings, stride):
    model, pairs = convolution(6, 2, stride), noise(2, 2, 3, 37, 46)
    ours = Inference(model, **settings)(pairs)
    torch.testing.assert_close(ours, plain(model, pairs, **settings), atol=3e-4, rtol=0)


@pytest.mark.parametrize("shape", [(2, 2, 37, 46), (1, 2, 1, 37, 46)])
def test_a_window_changes_nothing_for_a_model_of_single_pixels(shape):
    def model(inputs):
        return inputs.mul_(3).flatten(1, -3)  # in place, which must not reach the next window

    inputs = noise(*shape)
    torch.testing.assert_close(Inference(model, window=(16, 9))(inputs), model(inputs.clone()))


def test_a_model_that_finds_the_true_motion_keeps_it_in_every_view():
    def centres(pairs):
        mass, (height, width) = pairs[0, :, 0].float(), pairs.shape[-2:]
        x, y = mass.sum(1) @ torch.arange(width * 1.0), mass.sum(2) @ torch.arange(height * 1.0)
        motion = (torch.stack([x, y]) / mass.sum((1, 2))).diff()
        return motion.view(1, 2, 1, 1).expand(1, 2, height, width)

    pairs = torch.zeros(1, 2, 1, 40, 60, dtype=torch.uint8)
    pairs[0, 0, 0, 10:18, 10:18] = pairs[0, 1, 0, 6:14, 22:30] = 200
    flow = Inference(centres, scales=[0.5, 1, 2], flip=True)(pairs)
    torch.testing.assert_close(flow, torch.tensor([12.0, -4]).view(1, 2, 1, 1).expand_as(flow))


@pytest.mark.parametrize("frames", [(), (2,)])
def test_a_samples_prediction_does_not_depend_on_its_batchs_padding(frames):
    inputs, padding = noise(4, *frames, 3, 30, 40), torch.ones(4, *frames, 30, 40, dtype=bool)
    places = [(..., slice(21), slice(33))] * 2 + [(..., slice(2, 27), slice(3, 40))]
    for row, place in enumerate(places):  # the last row shows nothing
        padding[row][place] = False
    model = convolution(6 if frames else 3, 2, 2)
    infer = Inference(model, window=(16, 16), scales=(1, 1.5), flip=True)
    together = infer(inputs, padding)
    for row, place in enumerate(places):
        alone = infer(inputs[row][place][None])[0]
        torch.testing.assert_close(together[row][place], alone, atol=1e-4, rtol=0)
    assert together.isfinite().all() and together[0, :, -1].equal(together[0, :, 20])


def test_a_model_that_needs_a_multiple_gets_it_at_every_scale():
    def model(pairs):
        assert pairs.shape[-1] % 8 == pairs.shape[-2] % 8 == 0
        return pairs[:, 0, :2].float()

    given, settings = (noise(2, 2, 3, 24, 32) * 9 + 99).byte(), {"scales": (0.7, 1.1), "flip": True}
    expected = Inference(lambda pairs: pairs[:, 0, :2].float(), **settings)(given)
    assert Inference(model, multiple=8, **settings)(given).equal(expected)


def test_no_tensor_is_larger_than_the_output_at_any_scale():
    class Largest(TorchDispatchMode):
        size = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            self.size = max(self.size, result.numel() if torch.is_tensor(result) else 0)
            return result

    infer = Inference(torch.nn.Conv2d(1, 30, 1), window=(32, 32), scales=(1, 3))
    with Largest() as largest:
        logits = infer(noise(1, 1, 40, 40))
    assert largest.size == logits.numel() and not logits.requires_grad


def test_sure_half_precision_logits_stay_finite():
    logits = Inference(lambda x: (x * 1000).half(), flip=True)(noise(1, 3, 8, 8))
    assert logits.dtype == torch.float32 and logits.isfinite().all()


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"window": 512}, r"window is 512, but must be \[height,width\]"),
        ({"stride": [4, 4]}, "stride is given with no window"),
        ({"window": [8, 8], "stride": [4, 9]}, "stride is .* leaves gaps"),
        ({"scales": []}, "scales is .* list of ratios"),
        ({"scales": [1, 0]}, "scales is .* list of ratios"),
        ({"flip": "yes"}, "flip is 'yes'"),
    ],
)
def test_wrong_settings_are_named(settings, words):
    with pytest.raises(ConfigError, match=f"Inference.{words}"):
        Inference(abs, **settings)


@pytest.mark.parametrize(
    ("model", "shapes", "words"),
    [
        (lambda x: x.argmax(1), [(1, 3, 4, 4)], r"returned torch.int64 \[1, 4, 4\]"),
        (lambda x: {"out": x}, [(1, 3, 4, 4)], "returned a dict"),
        (lambda x: x[:, 0], [(1, 2, 3, 4, 4)], r"need its flow \[1,2,h,w\]"),
        (abs, [(3, 4, 4)], "must be images"),
        (abs, [(1, 3, 4, 4), (1, 2, 4, 4)], r"this input needs \[1, 4, 4\]"),
    ],
)
def test_wrong_tensors_are_refused(model, shapes, words):
    with pytest.raises(ConfigError, match=words):
        Inference(model)(*map(torch.zeros, shapes))
