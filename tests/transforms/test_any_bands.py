"""Steps on frames that are not 8-bit RGB, beside plain NumPy and OpenCV."""

import cv2
import numpy as np
import pytest
import tifffile

import densefeed
from densefeed import ConfigError
from densefeed import transforms as steps
from densefeed.samples import Draws, SegmentationSample, read_only
from densefeed.transforms.step import Chain
from densefeed.transforms.view import View
from tests.support.batches import first

SIZE = (40, 56)
RNG = np.random.default_rng(0)
# The bands differ in offset and in scale, as a temperature does from a reflectance.
FRAME = (RNG.random((*SIZE, 5)) * [400, 4000, 30, 9000, 255] + [29000, 0, 7, 100, 0]).astype("u2")
LOW, HIGH = FRAME.min((0, 1)).astype(float), FRAME.max((0, 1)).astype(float)


def run(*chain, frame=FRAME, seed=0):
    view = View(SegmentationSample((read_only(frame),), read_only(np.zeros(SIZE, "u1"))))
    params = Chain(dict(enumerate(chain))).run(view, Draws(seed, 0, 0))
    out, padding = np.empty((1, frame.shape[2], *view.size), "f4"), np.empty((1, *view.size), bool)
    view.render_frames(False, out, padding)
    return np.moveaxis(out[0], 0, 2), padding[0], params.get(len(chain) - 1), view


@pytest.mark.parametrize("count", [1, 4, 600])
def test_flips_and_bakes_change_no_value(count):
    frame = FRAME[..., np.arange(count) % 5]
    image = run(steps.HorizontalFlip(), steps.Bake(), steps.VerticalFlip(), frame=frame)[0]
    assert np.array_equal(image, frame[::-1, ::-1])


@pytest.mark.parametrize(
    ("size", "method"), [((70, 90), cv2.INTER_LINEAR), ((10, 14), cv2.INTER_AREA)]
)
def test_resizing_agrees_with_opencv(size, method):
    planes = [cv2.resize(p, size[::-1], interpolation=method) for p in FRAME.astype("f4").T.mT]
    np.testing.assert_allclose(run(steps.Resize(size))[0], np.dstack(planes), atol=0.05)


def test_a_rotated_ramp_holds_its_source_positions():
    ramp = np.dstack(np.indices(SIZE)[::-1]).astype("u2") * 1000
    image, padding, _, view = run(steps.RandomRotation(40), frame=ramp)
    y, x = np.indices(SIZE)
    expected = np.dstack([x, y, 1 + 0 * x]) @ np.reshape(view.to_source[0], (2, 3)).T
    expected = 1000 * expected.clip(0, np.subtract(SIZE[::-1], 1))
    assert padding.any()
    np.testing.assert_allclose(image, np.where(padding[..., None], 0, expected), atol=0.02)


def test_brightness_contrast_and_gamma_use_each_bands_own_range():
    image, _, params, _ = run(steps.ColorJitter(0.4, 0, 0, 0))
    np.testing.assert_allclose(image, LOW + params["draws"][0]["brightness"] * (FRAME - LOW), 1e-5)
    image, _, params, _ = run(steps.ColorJitter(0, 0.4, 0, 0))
    mean, gain = FRAME.mean((0, 1)), params["draws"][0]["contrast"]
    np.testing.assert_allclose(image, mean + gain * (FRAME - mean), atol=0.01)
    image, _, params, _ = run(steps.PhotometricDistortion(32, 0, 0, 0, each_p=1))
    np.testing.assert_allclose(image, FRAME + params["brightness"] * (HIGH - LOW) / 255, atol=0.01)
    expected = LOW + (HIGH - LOW) * ((FRAME - LOW) / (HIGH - LOW)) ** 2
    np.testing.assert_allclose(run(steps.RandomGamma((2, 2)))[0], expected, atol=0.01)


def test_blur_noise_and_erasing():
    blurred = [cv2.GaussianBlur(plane, (7, 7), 1) for plane in FRAME.astype("f4").T.mT]
    np.testing.assert_allclose(run(steps.RandomBlur((1, 1)))[0], np.dstack(blurred), atol=0.02)
    noise = run(steps.RandomNoise((10, 10)))[0] - FRAME
    np.testing.assert_allclose(noise.std((0, 1)), (HIGH - LOW) * 10 / 255, rtol=0.06)
    image, _, params, _ = run(steps.RandomErase((1, 1), (9, 9)))
    ((top, left, _, _),), expected = params["boxes"], FRAME.astype(float)
    expected[top : top + 9, left : left + 9] = FRAME.mean((0, 1))
    np.testing.assert_allclose(image, expected, rtol=1e-6)


def test_a_gap_moves_with_the_image_and_leaks_into_no_pixel():
    frame = np.full((*SIZE, 2), 500, "f4")
    frame[10:20, 15:30] = np.nan
    pixel_steps = steps.RandomBlur((2, 2)), steps.RandomGamma(), steps.ColorJitter(0.4, 0.4, 0, 0)
    for geometry in (steps.Resize((61, 83)), steps.RandomRotation(30)):
        image, padding, _, view = run(geometry, *pixel_steps, frame=frame)
        view.sample.label = read_only(np.isnan(frame[..., 0]) * np.uint8(255))
        assert np.array_equal(padding, view.render_map("label") == 255)
        np.testing.assert_allclose(image[..., 1], np.where(padding, 0, 500), atol=0.01)


@pytest.mark.parametrize(
    ("step", "name"),
    [
        (steps.ColorJitter(), "ColorJitter's hue"),
        (steps.PhotometricDistortion(hue=0), "PhotometricDistortion's saturation"),
        (steps.RandomGray(), "RandomGray"),
        (steps.RandomJpeg(), "RandomJpeg"),
    ],
)
def test_steps_that_need_colours_are_refused_by_name(step, name):
    with pytest.raises(ConfigError, match=f"{name} needs 8-bit RGB.*5-channel uint16"):
        run(step)


@pytest.fixture
def data(tmp_path):
    for folder, values in (("images", FRAME), ("masks", np.zeros(SIZE, "u1"))):
        (tmp_path / folder).mkdir()
        layout = {"photometric": "minisblack", "planarconfig": "contig"} if values.ndim > 2 else {}
        tifffile.imwrite(tmp_path / folder / "a.tif", values, **layout)
    data = ("dataset=segmentation_folder", f"dataset.root={tmp_path}", "dataset.classes=[a,b]")
    return (*data, "dataset.bands=all", "mode=train_noval", "num_workers=0", "batch_size=1")


def test_options_leave_out_what_a_user_is_refused(data):
    drawn = densefeed.load(*data, "aug=mmseg", "aug.color.each_p=1").replay(0, 0).params[0]
    assert drawn["aug.color"].keys() == {"brightness", "contrast"}
    dm = densefeed.load(*data, "strong=unimatch", "strong.steps.gray.p=1", "aug.color.p=1")
    batch = dm.to_device(first(dm.train_dataloader()), "cpu")
    assert batch["image_strong"].shape == (1, 2, 5, *SIZE)
    assert 0.4 < batch["image_strong"][:, :, 0].mean() < 0.5
    for asked in (("aug=mmseg", "aug.color.hue=5"), ("aug.gray.p=1",)):
        with pytest.raises(ConfigError, match="needs 8-bit RGB"):
            densefeed.load(*data, *asked).replay(0, 0)


@pytest.mark.parametrize(
    ("overrides", "name"),
    [
        ("aug.jpeg.p=1e-9", "RandomJpeg"),
        ("aug.gray.p=1e-9", "RandomGray"),
        ("aug.posterize.p=1e-9", "RandomPosterize"),
        ("aug.solarize.p=1e-9", "RandomSolarize"),
        ("aug.autocontrast.p=1e-9", "RandomAutocontrast"),
        ("aug.equalize.p=1 aug.equalize.epochs=[50,null]", "RandomEqualize"),
        ("aug.color.p=1e-9 aug.color.hue=0.1", "ColorJitter's hue"),
        ("aug=mmseg aug.color.p=1e-9 aug.color.hue=5", "PhotometricDistortion's hue"),
        ("aug.one_of.p=1e-9", "RandomJpeg"),
        ("strong=unimatch strong.steps.color.p=1e-9 strong.steps.color.hue=0.1", "Jitter's hue"),
    ],
)
def test_a_rare_or_scheduled_step_is_refused_at_the_first_sample(data, overrides, name):
    with pytest.raises(ConfigError, match=f"{name} needs 8-bit RGB"):
        densefeed.load(*data, *overrides.split()).replay(0, 0)


def test_a_librarys_pixel_transform_is_refused_at_the_first_sample(data):
    A = pytest.importorskip("albumentations")
    dm = densefeed.load(*data)
    dm.aug = [A.Compose([A.HorizontalFlip(), A.CLAHE(p=1e-9)])]
    with pytest.raises(ConfigError, match="CLAHE needs 8-bit RGB"):
        dm.replay(0, 0)
    dm.aug = [A.Compose([A.HorizontalFlip(p=1), A.CLAHE(p=0)])]
    assert np.array_equal(dm.replay(0, 0).batch["image"][0].permute(1, 2, 0), FRAME[:, ::-1])


def test_a_step_that_is_switched_off_is_not_refused(data):
    dm = densefeed.load(*data, "aug.gray.p=0", "aug.one_of.p=1e-9", "aug.jpeg.p=0")
    assert np.array_equal(dm.replay(0, 0).batch["image"][0].permute(1, 2, 0), FRAME)
