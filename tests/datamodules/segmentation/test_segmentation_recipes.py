"""The recipes of mmsegmentation and torchvision, against plain versions of them."""

import cv2
import numpy as np
import pytest
from PIL import Image
from scipy.stats import ks_2samp

import densefeed
from densefeed.datamodules import SegmentationFolderDataModule
from densefeed.samples import SegmentationSample
from densefeed.transforms import RandomCrop, RandomFit, RandomShortSide, View
from tests.support import trees
from tests.support.batches import first
from tests.support.trees import blocks, masks_folder

MEAN, STD = np.float32([123.675, 116.28, 103.53]), np.float32([58.395, 57.12, 57.375])


def blank_view(size, label=None):
    return View(SegmentationSample((np.zeros((*size, 3), "u1"),), label))


@pytest.mark.parametrize(
    ("experiment", "padding", "words"),
    [("mmseg_voc", 0 * MEAN, ["aug.color.p=0"]), ("torchvision_voc", -MEAN / STD, [])],
)
def test_real_training_batches_equal_resize_then_crop_then_flip_then_pad(
    real_data, experiment, padding, words
):
    root = real_data / "segmentation/VOC2012/VOCdevkit/VOC2012"
    words = [f"experiment={experiment}", f"dataset.root={root}", "mode=train_noval", *words]
    dm = densefeed.load(*words, "batch_size=15")
    batch, padded = dm.to_device(first(dm.train_dataloader()), "cpu"), 0
    side = 512 if experiment == "mmseg_voc" else 480
    assert batch["image"].shape == (15, 3, side, side)
    for row, name in enumerate(batch["id"]):
        (drawn,) = dm.replay(0, row).params
        size, top, left = drawn["scale"]["size"][::-1], drawn["crop"]["top"], drawn["crop"]["left"]
        stored = Image.open(root / f"JPEGImages/{name}.jpg").convert("RGB")
        if experiment == "mmseg_voc":
            photo = cv2.resize(np.asarray(stored), size)
        else:
            photo = np.asarray(stored.resize(size, Image.Resampling.BILINEAR))
        mask = np.asarray(Image.open(root / f"SegmentationClass/{name}.png"))
        nearest = (
            (2 * np.arange(n) + 1) * old // (2 * n)
            for old, n in zip(mask.shape, size[::-1], strict=True)
        )
        window = np.s_[top : top + side, left : left + side]
        height, width = photo[window].shape[:2]
        image, label = np.tile(padding, (side, side, 1)), np.full((side, side), 255)
        way = -1 if "aug.hflip" in drawn else 1
        image[:height, :width] = (photo[window][:, ::way] - MEAN) / STD
        label[:height, :width] = mask[np.ix_(*nearest)][window][:, ::way]
        error = np.abs(batch["image"][row].permute(1, 2, 0).numpy() - image) * STD
        assert error.mean() < 0.5 and error.max() < 6  # OpenCV 4 samples at 1/32 of a pixel
        np.testing.assert_array_equal(batch["label"][row], label)
        padded += height < side
    assert padded


@pytest.mark.parametrize(
    ("words", "stays"),
    [
        (["experiment=mmseg_voc"], True),
        (["experiment=torchvision_voc"], True),
        (["dataset=voc2012", "crop=random", "aug=basic"], False),
    ],
)
def test_a_recipes_mirror_leaves_the_padding_on_the_right(tmp_path, words, stays):
    words = [*words, f"dataset.root={trees.voc(tmp_path)}", "scale=none", "crop.size=[50,70]"]
    plain, mirrored = (densefeed.load(*words, f"aug.hflip.p={p}") for p in (0, 1))
    expected = plain.replay(0, 0).batch["label"][0].numpy().copy()
    width = trees.SIZE[1] if stays else 70
    expected[:, :width] = expected[:, :width][:, ::-1]
    np.testing.assert_array_equal(mirrored.replay(0, 0).batch["label"][0], expected)
    described = "HorizontalFlip(before_padding=True)" if stays else "HorizontalFlip()"
    assert mirrored.state_dict()["steps"]["aug.hflip"] == described


@pytest.mark.parametrize(
    ("experiment", "tree", "train_shape", "val_size"),
    [
        ("mmseg_voc", trees.voc, (16, 512, 512), (512, 683)),
        ("mmseg_ade20k", trees.ade20k, (16, 512, 512), (512, 683)),
        ("mmseg_cityscapes", trees.cityscapes, (8, 512, 1024), (1024, 1365)),
        ("torchvision_voc", trees.voc, (32, 480, 480), (520, 693)),
    ],
)
def test_each_experiments_shapes(tmp_path, experiment, tree, train_shape, val_size):
    dm = densefeed.load(f"experiment={experiment}", f"dataset.root={tree(tmp_path)}")
    assert first(dm.train_dataloader())["label"].shape == train_shape
    batch = first(dm.val_dataloader())
    assert batch["label"].shape == (1, *val_size)
    assert not batch["padding"].any() and batch["transform"][0, 0, 0] > 0


@pytest.mark.parametrize("size", [(375, 500), (500, 333), (100, 900)])
def test_mmsegs_zoom_fits_the_image_inside_the_drawn_box(size):
    def plain(ratio):
        long, short = int(2048 * ratio), int(512 * ratio)
        return tuple(int(s * min(long / max(size), short / min(size)) + 0.5) for s in size)

    step, view, ours, theirs = (
        RandomFit(),
        blank_view(size),
        *(np.random.default_rng(0) for _ in "ab"),
    )
    assert step.settle(view)["size"] == plain(1)
    for _ in range(200):
        assert step.draw(view, ours)["size"] == plain(theirs.uniform(0.5, 2))


def test_torchvisions_short_side_covers_260_to_1040():
    rng, view = np.random.default_rng(0), blank_view((500, 375))
    sizes = [RandomShortSide().draw(view, rng)["size"] for _ in range(8000)]
    assert {short for _, short in sizes} == set(range(260, 1041))
    assert all(long == int(short * 500 / 375) for long, short in sizes)


def test_the_balanced_crop_draws_windows_as_a_plain_version_does():
    label = np.zeros((40, 200), "u1")
    label[:, 150:170], label[:, 30:60], label[:4, 60:70] = 1, 255, 2
    label.flags.writeable = False

    def balanced(left):
        window = label[:, left : left + 30]
        counts = np.unique(window[window != 255], return_counts=True)[1]
        return len(counts) > 1 and counts.max() < 0.75 * counts.sum()

    def plain(rng):
        tries = rng.integers(0, 171, 11)
        return next((left for left in tries[:10] if balanced(left)), tries[10])

    rng, step = np.random.default_rng(0), RandomCrop((40, 30), max_class_share=0.75)
    ours = [step.draw(blank_view(label.shape, label), rng)["left"] for _ in range(1500)]
    theirs = [plain(rng) for _ in range(1500)]
    assert ks_2samp(ours, theirs).pvalue > 0.01
    chance = np.mean([balanced(left) for left in range(171)])
    assert np.mean([balanced(left) for left in ours]) == pytest.approx(
        1 - (1 - chance) ** 11, abs=0.025
    )


def test_the_balanced_crop_judges_the_zoomed_mask(tmp_path):
    dm = SegmentationFolderDataModule(
        root=masks_folder(tmp_path, [blocks([0, 0, 1])]),
        classes=["a", "b"],
        mode="train_noval",
        scale=RandomFit((96, 128), (0.9, 1.1)),
        crop=RandomCrop((48, 64), max_class_share=0.75),
        batch_size=100,
    )
    shares = first(dm.train_dataloader())["label"].float().mean((1, 2))
    assert ((shares > 0.25) & (shares < 0.75)).float().mean() > 0.95


def test_mmsegs_colour_step_draws_each_operation_half_the_time(tmp_path):
    words = ("experiment=mmseg_voc", f"dataset.root={trees.voc(tmp_path)}", "crop.size=[8,8]")
    views = densefeed.load(*words, "num_augments=800").replay(0, 0).params
    ranges = {
        "brightness": (-32, 32),
        "contrast": (0.5, 1.5),
        "saturation": (0.5, 1.5),
        "hue": (-0.1, 17 / 180),
    }
    for name, (low, high) in ranges.items():
        amounts = [view["aug.color"][name] for view in views if name in view["aug.color"]]
        assert len(amounts) == pytest.approx(400, abs=50)
        assert low <= min(amounts) < low + 0.03 * (high - low)
        assert high >= max(amounts) > high - 0.03 * (high - low)
    orders = {tuple(view["aug.color"]) for view in views if len(view["aug.color"]) == 4}
    assert orders == {tuple(ranges), ("brightness", "saturation", "hue", "contrast")}


@pytest.mark.parametrize(
    ("aug", "steps"), [("basic", ["hflip"]), ("heavy", ["hflip", "zoom", "rotate", "color"])]
)
def test_basic_and_heavy_keep_the_labels_and_ignore_the_padding(tmp_path, aug, steps):
    dm = densefeed.load("dataset=voc2012", f"dataset.root={trees.voc(tmp_path)}", f"aug={aug}")
    assert list(dm.describe_steps()) == [f"aug.{name}" for name in steps]
    batch = first(dm.train_dataloader())
    assert batch["label"].unique().tolist() == [0, 1, 15, 255]
    assert (batch["label"][batch["padding"]] == 255).all()
