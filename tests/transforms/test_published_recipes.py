"""The recipes against plain, slow versions of the originals, which work on whole frames."""

import functools

import cv2
import numpy as np
import pytest
from PIL import Image, ImageEnhance

import densefeed
from densefeed import transforms as T
from densefeed.samples import Draws, FlowSample, SegmentationSample, read_only
from densefeed.transforms.step import Chain
from tests.support import trees

CHAIRS = (384, 512)


def pipeline(*words):
    return densefeed.load(*words).pipeline


@functools.cache
def scale_of(option):
    return densefeed.load(f"scale={option}").scale


def pair(size=CHAIRS, flow=None):
    """Frames that brighten from left to right, so that a crop has another mean than the frame."""
    ramp = np.linspace(0, 120, size[1])[:, None]
    frames = [(trees.texture(size, seed) * 0.3 + ramp + 30 * seed).astype("u1") for seed in (0, 1)]
    return FlowSample(tuple(map(read_only, frames)), flow, sparse=flow is not None)


def frames_of(view, edge=False):
    """int [F,H,W,3], and the padding [F,H,W]."""
    out = np.full((len(view.to_source), 3, *view.size), 77, np.uint8)
    view.render_frames(edge, out, padding := np.empty(out[:, 0].shape, bool))
    return out.transpose(0, 2, 3, 1).astype(int), padding


def plain_geometry(frame, params, size):
    frame = cv2.resize(frame, params["scale"]["size"][::-1]) if "scale" in params else frame
    top, left = params["crop"]["top"], params["crop"]["left"]
    frame = frame[top : top + size[0], left : left + size[1]]
    return frame[:: -1 if "aug.vflip" in params else 1, :: -1 if "aug.hflip" in params else 1]


def test_rafts_colour_and_eraser_act_on_the_whole_frames():
    enhancers = {
        "brightness": ImageEnhance.Brightness,
        "contrast": ImageEnhance.Contrast,
        "saturation": ImageEnhance.Color,
    }

    def jitter(pixels, amounts):
        image = Image.fromarray(pixels)
        for name, amount in amounts.items():
            image = enhancers[name](image).enhance(amount)
        return np.array(image)

    raft = pipeline("experiment=raft_chairs", "aug.color.hue=0", "aug.erase.p=1")
    sample, counts = pair(), set()
    for position in range(16):
        view = raft.draw(sample, Draws(0, 0, position))
        counts.add(len(draws := view.params["aug.color"]["draws"]))
        if len(draws) == 2:
            frames = list(map(jitter, sample.frames, draws))
        else:
            frames = np.split(jitter(np.concatenate(sample.frames), draws[0]), 2)
        mean = frames[1].mean((0, 1))
        for top, left, height, width in view.params["aug.erase"]["boxes"]:
            frames[1][top : top + height, left : left + width] = mean
        expected = [plain_geometry(frame, view.params, view.size) for frame in frames]
        # Pillow rounds down after each operation, and blends the rectangles' edges.
        assert np.quantile(np.abs(frames_of(view)[0] - expected), 0.99) <= 3
    assert counts == {1, 2}


def test_rafts_eraser_touches_as_many_samples_as_the_originals():
    def plain(rng):
        erased = np.zeros(CHAIRS, "u1")
        for _ in range(rng.integers(1, 3)):
            y, x, height, width = *rng.integers(CHAIRS), *rng.integers(50, 100, 2)
            erased[y : y + height, x : x + width] = 255
        zoom = np.full(2, 2 ** rng.uniform(-0.1, 1))
        if rng.random() < 0.8:
            zoom *= 2 ** rng.uniform(-0.2, 0.2, 2)
        if rng.random() < 0.8:
            x, y = np.maximum(zoom, 504 / 512)
            erased = cv2.resize(erased, None, fx=x, fy=y)
        top, left = rng.integers(np.subtract(erased.shape, (368, 496)))
        return (erased[top : top + 368, left : left + 496] > 127).mean()

    def ours(position):
        view = raft.draw(sample, Draws(0, 0, position))
        view.render_frames(False, out, padding)
        return (out[1, 0] == 127).mean()

    raft = pipeline("experiment=raft_chairs", "aug.erase.p=1", "aug.color.p=0")
    frame = np.zeros((*CHAIRS, 3), "u1")
    frame[:, 256:] = 255  # only a rectangle has the mean's value, but for the seam
    sample, rng = FlowSample((read_only(frame),) * 2), np.random.default_rng(0)
    out, padding = np.empty((2, 3, 368, 496), "u1"), np.empty((2, 368, 496), bool)
    expected, found = np.array([(plain(rng), ours(position)) for position in range(700)]).T
    assert np.mean(found > 0.003) == pytest.approx(np.mean(expected > 0.003), abs=0.06)
    assert found.mean() == pytest.approx(expected.mean(), rel=0.15)


def test_the_eraser_follows_a_rotation_and_uses_the_mean_after_a_function():
    steps = {
        "invert": T.EditPixels(lambda frames, rng: 255 - frames),
        "erase": T.RandomErase((1, 1), (30, 30)),
        "turn": T.RandomRotation(40),
    }
    sample = pair((96, 96))
    Chain(steps).run(view := T.View(sample), Draws(0, 0, 1))
    Chain(steps | {"erase": T.RandomErase(p=0)}).run(whole := T.View(sample), Draws(0, 0, 1))
    (erased, padding), (plain, _) = frames_of(view), frames_of(whole)
    y, x = np.nonzero((erased != plain)[1].any(-1))
    [(top, left, _, _)] = view.params["erase"]["boxes"]
    source_x, source_y, _ = np.array(view.to_source[1].matrix()) @ [x, y, np.ones_like(x)]
    assert len(x) > 100
    assert np.abs(source_x - left - 14.5).max() <= 15.01 >= np.abs(source_y - top - 14.5).max()
    assert np.abs(erased[1, y, x] - plain[1][~padding[1]].mean(0)).max() <= 1


def test_rafts_crop_never_takes_the_last_offset():
    raft, sample = pipeline("experiment=raft_chairs", "scale.p=0"), pair()
    tops = {raft.draw(sample, Draws(0, 0, n)).params["crop"]["top"] for n in range(300)}
    assert tops == set(range(384 - 368))


@pytest.mark.parametrize("log2", [-0.5, -0.2, 0, 0.4, 1])
@pytest.mark.parametrize("flips", [[], [T.HorizontalFlip(), T.VerticalFlip()]], ids=len)
def test_a_zoom_scatters_sparse_flow_as_raft_does(log2, flips):
    rng, size = np.random.default_rng(0), (61, 83)
    flow = rng.normal(size=(*size, 2)).astype("f4")
    flow[rng.random(size) < 0.6, 0] = np.nan
    steps = dict(enumerate([T.RandomScale(log2, log2, stretch_p=0), *flips]))
    Chain(steps).run(view := T.View(pair(size, read_only(flow))), Draws(0, 0, 0))
    found, valid = np.full((2, *view.size), 9, "f4"), np.ones(view.size, bool)
    view.render_flow(view.locate_image()[0][0], found, valid)

    zoom, expected = np.divide(view.size, size), np.zeros((*view.size, 2), "f4")
    tied = np.zeros(view.size, bool)
    for place in np.argwhere(~np.isnan(flow[..., 0])):
        centre = (place + 0.5) * zoom
        y, x = centre.astype(int)
        if place.all():  # RAFT drops row 0 and column 0
            expected[y, x] = flow[tuple(place)] * zoom[::-1]
        if np.isclose(centre, centre.round()).any():
            tied[max(y - 1, 0) : y + 2, max(x - 1, 0) : x + 2] = log2 != 1
    if log2 == 1:  # every vector lies between two pixels
        assert valid.sum() == expected.any(-1).sum()
        return
    if flips:
        expected, tied = -expected[::-1, ::-1], tied[::-1, ::-1]
    assert tied.mean() < 0.2
    np.testing.assert_array_equal(valid[~tied], expected.any(-1)[~tied])
    np.testing.assert_allclose(found.transpose(1, 2, 0)[~tied], expected[~tied], atol=1e-5)


def test_sea_raft_pads_a_small_frame_with_black_and_its_model_input_with_the_edge():
    sea_raft, sample = pipeline("experiment=sea_raft_kitti", "crop.size=[60,70]"), pair((48, 90))
    padded = 0
    for position in range(8):
        frames, padding = frames_of(sea_raft.draw(sample, Draws(0, 0, position)), sea_raft.edge)
        assert not frames[:, :60, 1:71][padding[:, :60, 1:71]].any()
        assert np.array_equal(
            frames, np.pad(frames[:, :60, 1:71], [(0, 0), (0, 4), (1, 1), (0, 0)], "edge")
        )
        padded += padding[:, 59].all()
    assert padded > 4
    expected = np.pad(sample.frames, [(0, 0), (0, 0), (3, 3), (0, 0)], "edge")
    assert np.array_equal(frames_of(sea_raft.draw(sample, None), sea_raft.edge)[0], expected)


def test_sea_raft_leaves_one_spring_sample_in_five_at_full_size():
    assert densefeed.load("experiment=sea_raft_spring").scale.p == 0.8


def test_tfoptflows_shift_and_zoom_fill_with_black():
    words = (
        "crop.size=[64,128]",
        "aug.hflip.p=0",
        "aug.vflip.p=0",
        "aug.shift.p=1",
        "aug.zoom.p=1",
    )
    pwcnet = pipeline("experiment=pwcnet_chairs_things", "dataset=flying_chairs", *words)
    sample, black = pair(), 0
    for position in range(12):
        view = pwcnet.draw(sample, Draws(0, 0, position))
        first, second = (plain_geometry(frame, view.params, (64, 128)) for frame in sample.frames)
        shift, zoom = view.params["aug.shift"], view.params["aug.zoom"]["zoom"]
        second = cv2.warpAffine(
            second, np.float32([[1, 0, shift["x"]], [0, 1, shift["y"]]]), (128, 64)
        )
        about_centre = cv2.getRotationMatrix2D((63.5, 31.5), 0, zoom)
        expected = [
            cv2.warpAffine(frame, about_centre, (128, 64), flags=cv2.INTER_NEAREST).any(-1)
            for frame in (first, second)
        ]
        frames, padding = frames_of(view)
        assert np.array_equal(frames.any(-1), ~padding)
        assert (padding == expected).mean() < 0.02
        black += padding.mean() / 12
    assert black > 0.02


@pytest.mark.parametrize(
    "size", [(200, 300), (140, 190), (101, 151), (67, 100), (9, 14), (250, 120)]
)
@pytest.mark.parametrize("scale", ["torchvision", "mask2former", "unimatch", "mmseg"])
def test_each_recipe_shrinks_as_its_library_does(scale, size):
    photo = np.random.default_rng(0).integers(256, size=(200, 300, 3), dtype="u1")
    view = T.View(SegmentationSample((read_only(photo),)))
    scale_of(scale).apply(view, {"size": size})
    T.RandomCrop((size[0] - 2, size[1] + 3)).apply(view, {"top": 2, "left": 1})
    T.HorizontalFlip().apply(view, {})
    if scale == "mmseg":
        expected = cv2.resize(photo, size[::-1])
    else:
        expected = np.asarray(Image.fromarray(photo).resize(size[::-1], Image.Resampling.BILINEAR))
    assert np.abs(frames_of(view)[0][0, :, ::-1][:, :-4] - expected[2:, 1:]).max() <= 2


def test_mask2former_pads_a_crop_with_grey_and_validation_with_zero():
    data = ("dataset=synthetic_segmentation", "dataset.num_samples=8", "dataset.size=[30,40]")
    sizes = ("scale.sides=[30]", "scale.side=30", "crop.size=[64,64]", "batch_size=2")
    dm = densefeed.load("experiment=mask2former_ade20k", *data, *sizes, "num_workers=0")
    grey = (128 - np.array(dm.normalization.mean)) / dm.normalization.std
    for loader, expected in ((dm.train_dataloader(), grey), (dm.val_dataloader(), 0 * grey)):
        batch = dm.to_device(next(iter(loader)), "cpu")
        padding = batch["image"].permute(0, 2, 3, 1)[batch["padding"]].numpy()
        assert len(padding) and np.allclose(padding, expected, atol=1e-6)


def test_unimatch_mixes_two_views_of_one_image_and_recolours_their_padding():
    data = ("dataset=synthetic_segmentation", "dataset.num_samples=8", "dataset.size=[30,40]")
    steps = [f"strong.steps.{name}" for name in ("gray.p=0", "blur.p=0", "color.p=1")]
    steps += [f"strong.steps.color.{name}=0" for name in ("brightness", "saturation", "hue")]
    dm = densefeed.load(*data, "crop=random", "crop.size=[20,64]", "strong=unimatch", *steps)
    tops = []
    for replay in (dm.replay(epoch, 0) for epoch in range(8)):
        drawn = replay.params[0]["strong"]
        if partner := drawn["partner"]:
            assert partner["id"] == replay.id
            tops.append(partner["params"]["crop"]["top"] - replay.params[0]["crop"]["top"])
        weak = Image.fromarray(replay.batch["image"][0].permute(1, 2, 0).numpy())
        contrast = drawn["views"][0]["steps"]["color"]["draws"][0]["contrast"]
        expected = np.asarray(ImageEnhance.Contrast(weak).enhance(contrast)).astype(int)
        found = replay.batch["image_strong"][0, 0].permute(1, 2, 0).numpy()
        assert np.abs(found - expected)[~replay.batch["strong_box"][0, 0].numpy()].max() <= 2
    assert any(tops)
