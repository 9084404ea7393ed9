"""The FCN recipe, against what matconvnet-fcn's own function gave under Octave."""

import json
import shutil

import numpy as np
import pytest
import scipy.io
import torch
from PIL import Image

import densefeed
from densefeed.samples import Draws
from tests.support.batches import first
from tests.support.trees import save, texture, voc

CASES = """landscape_centre landscape_zoom_in_flip portrait_zoom_out portrait_flip_stride8
gray_stride5 batch_two_augments unlabelled_non_voc context_mat_59 voc_253_254_255_no_mean"""


class Scripted:
    """Stands in for a generator, and hands out the given uniform numbers."""

    def __init__(self, *numbers):
        self.random = iter(numbers).__next__


@pytest.fixture
def golden(real_data, tmp_path, monkeypatch):
    """Runs a case through `experiment=fcn_voc` with its draws: ours, and the original's."""
    folder = real_data / "segmentation/fcn_golden"
    cases = {case["name"]: case for case in json.loads((folder / "cases.json").read_text())}

    def run(name, *dataset):
        case = cases[name]
        views, side = case["numAugments"], case["imageSize"]
        for kind, files in (("images", case["images"]), ("masks", case["labels"])):
            (tmp_path / kind).mkdir()
            for number, file in enumerate(files):
                shutil.copy(folder / file, tmp_path / kind / f"{number}{file[-4:]}")
        count = 254 if "253" in name else len(case["classWeights"])
        weights = (case["classWeights"] + [1] * count)[:count]
        # The original adds 1 to VOC's labels, so that 254 and 255 are ignored; others stay.
        first_value, ignored = (0, [254, 255]) if case["dataset"] == "VOC" else (1, [0])
        dataset = dataset or (
            "dataset=segmentation_folder",
            f"dataset.classes=[{','.join(f'c{n}' for n in range(count))}]",
            f"dataset.first_value={first_value}",
            f"dataset.ignore_values={ignored}",
        )
        dm = densefeed.load(
            "experiment=fcn_voc",
            *dataset,
            f"dataset.root={tmp_path}",
            "mode=train_noval",
            f"scale.size=[{side},{side}]",
            f"batch_size={len(case['images'])}",
            f"num_augments={views}",
            f"label_stride={case['labelStride']}",
            f"label_offset={case['labelOffset'] - 1}",
            f"class_weighting={weights}",
            f"batch_format={'fcn' if case['vgg'] else 'fcn_data'}",
            f"normalize.mean={case['rgbMean']}" if case["rgbMean"] else "normalize=float255",
        )

        def batch():
            loader = dm.train_dataloader() if case["labels"] else dm.unlabelled_dataloader(images)
            dm.load_state_dict(start)
            return first(loader)

        images, start = tmp_path / "images", dm.state_dict() if case["labels"] else {}
        numbers = [int(sample_id[-1]) for sample_id in batch()["id"][::views]]

        class CaseDraws(Draws):
            def __init__(self, seed, epoch, position, view):
                self.view = view
                self.drawn = case["draws"][numbers[position] * views + view]

            def generator(self, stream):
                # A stream's first number decides whether its step takes place: it does below p.
                if stream.startswith("FitCanvas"):
                    return Scripted(0.0, self.drawn["scale"])
                return Scripted(1 - self.drawn["flip"])

        monkeypatch.setattr("densefeed.loading.batches.Draws", CaseDraws)
        made = dm.to_device(batch(), "cpu")
        rows = np.argsort(np.repeat(numbers, views), kind="stable")
        image_key, label_key, weight_key = case["outputNames"]
        assert "image" not in made
        ours = (made[image_key][rows], made[label_key][rows], made[weight_key])
        with np.load(folder / "expected.npz", allow_pickle=False) as arrays:
            theirs = [arrays[f"{name}.{key}"] for key in ("image", "label", "classWeight")]
        assert ours[0].numpy().tobytes() == theirs[0].tobytes()
        assert ours[2].numpy()[: len(theirs[2])].tobytes() == theirs[2].tobytes()
        return ours[1].numpy(), theirs[1]

    run.cases, run.folder = cases, folder
    return run


def test_no_golden_case_is_left_out(golden):
    assert set(golden.cases) == {*CASES.split(), "unlabelled_voc", "context_mat_459_saturates"}


@pytest.mark.parametrize("name", CASES.split())
def test_golden_case_matches_bit_for_bit(golden, name):
    np.testing.assert_array_equal(*golden(name))


def test_unlabelled_voc_images_are_ignored_where_the_original_made_them_background(golden):
    ours, theirs = golden("unlabelled_voc")
    assert theirs.max() == 1
    assert not ours.any()


def test_ids_above_255_keep_their_class_where_the_original_clipped_them(golden, tmp_path):
    save(tmp_path / "ImageSets/Main/train.txt", "0")
    for source, target in (
        ("context.png", "JPEGImages/0.jpg"),
        ("context_459.mat", "trainval/0.mat"),
    ):
        save(tmp_path / target, (golden.folder / source).read_bytes())
    ours, theirs = golden("context_mat_459_saturates", "dataset=pascal_context")
    raw, reduced = (
        scipy.io.loadmat(golden.folder / f"context_{n}.mat")["LabelMap"] for n in (459, 59)
    )
    true_label = fcn_view(reduced, 96, 0.98)
    np.testing.assert_array_equal(np.minimum(fcn_view(raw, 96, 0.98), 255), theirs[0])
    np.testing.assert_array_equal(ours[0], true_label)
    assert len(np.unique(ours[theirs == 255])) > 2


def fcn_view(source, side, jitter):
    """The recipe's sampling in plain NumPy, with 0 for padding."""
    height, width = source.shape[:2]
    step = max(height, width) / side * jitter
    y, x = (
        np.floor(step * (np.arange(1, side + 1) - side / 2) + length / 2 + 0.5).astype(int) - 1
        for length in (height, width)
    )
    view = source[np.ix_(y.clip(0, height - 1), x.clip(0, width - 1))]
    view[(y < 0) | (y >= height)] = 0
    view[:, (x < 0) | (x >= width)] = 0
    return view


def test_full_size_on_real_photos_and_validation_without_jitter_or_mirror(real_data):
    root = real_data / "segmentation/VOC2012/VOCdevkit/VOC2012"
    dm = densefeed.load("experiment=fcn_voc", f"dataset.root={root}", "batch_format=fcn")
    mean = np.float32([116.5692, 111.4438, 102.9367])

    def check(batch, row, jitter, mirrored):
        name, way = batch["id"][row], -1 if mirrored else 1
        photo = np.asarray(Image.open(root / f"JPEGImages/{name}.jpg").convert("RGB"))
        mask = np.asarray(Image.open(root / f"SegmentationClass/{name}.png"))
        image = batch["input"][row].permute(1, 2, 0)
        np.testing.assert_array_equal(image, fcn_view(photo - mean, 512, jitter)[:, ::way])
        np.testing.assert_array_equal(
            batch["label"][row], fcn_view(mask + 1, 512, jitter)[:, ::way]
        )

    batch = dm.to_device(first(dm.val_dataloader()), "cpu")
    for row in range(10):
        check(batch, row, 1.0, False)
    batch = dm.to_device(first(dm.train_dataloader()), "cpu")
    for row in range(10):
        (params,) = dm.replay(0, row).params
        check(batch, row, params["scale"]["jitter"], "aug.hflip" in params)


def test_jitter_is_uniform_within_a_tenth_and_half_the_views_are_mirrored(tmp_path):
    words = ("scale.size=[8,8]", "num_augments=600")
    dm = densefeed.load("experiment=fcn_voc", f"dataset.root={voc(tmp_path)}", *words)
    views = dm.replay(0, 0).params
    jitters = [view["scale"]["jitter"] for view in views]
    assert 0.9 <= min(jitters) < max(jitters) <= 1.1
    np.testing.assert_allclose(
        np.quantile(jitters, [0, 0.25, 0.75, 1]), [0.9, 0.95, 1.05, 1.1], atol=0.01
    )
    assert np.mean(["aug.hflip" in view for view in views]) == pytest.approx(0.5, abs=0.06)


def test_the_mean_is_over_all_training_pixels_and_padding_is_zero(tmp_path):
    voc(tmp_path)
    save(tmp_path / "JPEGImages/b.jpg", texture((20, 30)) // 3)
    save(tmp_path / "SegmentationClass/b.png", np.zeros((20, 30), "u1"))
    photos = [np.asarray(Image.open(tmp_path / f"JPEGImages/{n}.jpg")).reshape(-1, 3) for n in "ab"]
    words = ("experiment=fcn_voc", f"dataset.root={tmp_path}", "normalize.mean=null")
    for mode in ("train_with_val", "test"):
        dm = densefeed.load(*words, f"mode={mode}", "scale.size=[64,64]")
        np.testing.assert_allclose(dm.normalization.mean, np.concatenate(photos).mean(0))
    batch = dm.to_device(first(dm.test_dataloader()), "cpu")
    assert batch["padding"][0, :8].all()
    assert torch.equal(batch["image"][0].eq(0).all(0), batch["padding"][0])
