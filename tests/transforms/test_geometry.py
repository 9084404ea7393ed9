"""Labels stay true under any chain of steps."""

import dataclasses
import pickle

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from scipy.ndimage import map_coordinates

import densefeed
from densefeed import transforms as T
from densefeed.datamodules import FlyingChairsDataModule, SegmentationFolderDataModule
from densefeed.samples import Draws, FlowSample
from densefeed.transforms.kernels.upright import warp_upright
from densefeed.transforms.render import count_labels, image_spans, warp_mask
from densefeed.transforms.step import Chain
from densefeed.transforms.view import View
from tests.support import trees
from tests.support.batches import first, warp_error


def flow_module(root, pairs, **settings):
    settings = {"mode": "train_noval", "batch_size": 1, "num_workers": 0} | settings
    return FlyingChairsDataModule(root=trees.chairs(root, pairs=pairs), **settings)


def random_settings(rng, flow=True):
    def size():
        return tuple(rng.integers(20, 90, 2))

    geometry = [
        T.HorizontalFlip(p=0.5),
        T.VerticalFlip(p=0.5),
        T.RandomZoom(0.3),
        T.RandomRotation(180, 8),
        T.RandomShear(15, 5),
        *([T.RandomShift(0.1)] if flow else []),
    ]
    scales = [None, T.Resize(size()), T.RandomScale(-0.6, 1), T.RandomFit(size(), (0.9, 1.5))]
    return {
        "crop": [None, T.RandomCrop(size()), T.CenterCrop(size())][rng.integers(3)],
        "scale": scales[rng.integers(4)],
        "aug": [geometry[i] for i in rng.integers(len(geometry), size=rng.integers(5))],
        "pad": T.Pad(int(rng.choice([1, 8, 32])), align=str(rng.choice(["end", "center"]))),
    }


def test_a_known_affine_motion_stays_true_under_random_chains(tmp_path):
    motion = np.array([[1.02, 0.03, 1.5], [-0.02, 0.98, -2.25], [0, 0, 1]])
    y, x = np.indices(trees.SIZE)
    grid = np.stack([x, y, np.ones_like(x)], -1)
    # Each pixel's colour is its own place in frame 1, so the output shows where it came from.
    frames = [
        (points[..., [0, 1, 1]] * 3 + 20).round().astype("u1")
        for points in (grid, grid @ np.linalg.inv(motion).T)
    ]
    flow = (grid @ motion.T - grid)[..., :2].astype("f4")
    base, checked = flow_module(tmp_path, [(*frames, flow)]), 0
    for seed in range(150):
        settings = random_settings(np.random.default_rng(seed))
        batch = dataclasses.replace(base, seed=seed, **settings).replay(0, 0).batch
        valid = batch["valid"][0].numpy()
        assert np.array_equal(valid, ~batch["padding"][0, 0].numpy())
        assert not batch["flow"][0][:, ~valid].any()
        one, two = batch["transform"][0].double().numpy()
        points = np.c_[np.argwhere(valid)[:, ::-1], np.ones(valid.sum())]
        source = points @ np.linalg.inv(one).T
        expected = (source @ (two @ motion).T - points)[:, :2]
        assert np.abs(batch["flow"][0].numpy()[:, valid].T - expected).max() < 0.1, settings
        inner = ((source[:, :2] > 3) & (source[:, :2] < (60, 44))).all(1)
        shown = (batch["images"][0, 0, :2].numpy()[:, valid].T - 20.0) / 3
        assert np.abs(shown - source[:, :2])[inner].max() < 0.4
        # Half a level is 1/6 px here, and a half-pixel shift rounds every pixel the same way.
        assert np.abs((shown - source[:, :2])[inner].mean(0)).max() < 1 / 6 + 0.01
        assert np.median(warp_error(batch)) < 1
        checked += inner.sum()
    assert checked > 200_000


def test_a_mask_stays_on_its_image_under_random_chains(tmp_path):
    label = np.kron(np.arange(12, dtype="u1").reshape(3, 4), np.ones((16, 16), "u1"))
    trees.masks_folder(tmp_path, [label])
    trees.save(tmp_path / "images/0.png", np.dstack([label * 20 + 10] * 3))
    names, checked = [f"c{n}" for n in range(12)], 0
    for seed in range(60):
        settings = random_settings(np.random.default_rng(seed), flow=False)
        dm = SegmentationFolderDataModule(
            root=tmp_path, classes=names, mode="train_noval", seed=seed, **settings
        )
        batch = dm.replay(0, 0).batch
        image, mask = batch["image"][0, 0].numpy(), batch["label"][0].numpy()
        assert np.array_equal(mask == 255, batch["padding"][0])
        assert not image[mask == 255].any()
        window = np.ones((7, 7), "u1")
        plain = (cv2.erode(mask, window) == cv2.dilate(mask, window)) & (mask != 255)
        assert (image[plain] == mask[plain] * 20 + 10).sum() >= 0.97 * plain.sum()
        checked += plain.sum()
    assert checked > 30_000


REAL = {
    "flying_chairs": ("flow/FlyingChairs_release", [9.44, 5.92, 7.85, 10.70]),
    "sintel": ("flow/MPI-Sintel", [2.78, 7.76]),
    "kitti_flow_2015": ("flow/KITTI2015", [16.40]),
    "middlebury": ("flow/Middlebury", [1.40]),
}


@pytest.mark.parametrize("dataset", REAL)
def test_real_pairs_warp_onto_each_other(real_data, dataset):
    folder, published = REAL[dataset]
    words = [f"dataset={dataset}", f"dataset.root={real_data / folder}", "batch_size=1"]
    plain = densefeed.load(*words, "mode=val_notrain")
    assert [warp_error(b) for b in plain.val_dataloader()] == pytest.approx(published, abs=0.06)
    for aug in ("heavy", "affine"):
        dm = densefeed.load(*words, "mode=train_noval", f"aug={aug}", "crop=random", "scale=random")
        for epoch in range(2):
            batch = dm.replay(epoch, 0).batch
            assert warp_error(batch) < 0.7 * min(
                warp_error(batch, gain=0), warp_error(batch, gain=-1)
            )


@pytest.mark.parametrize("size", [(24, 96), (64, 48), (48, 64)])
def test_fixed_scale_equals_opencv_with_each_component_by_its_own_ratio(tmp_path, size):
    flow = trees.texture(seed=3)[..., :2].astype("f4") / 20
    pair = (trees.texture(), trees.texture(seed=1), flow)
    batch = first(flow_module(tmp_path, [pair], scale=T.Resize(size)).train_dataloader())
    expected = cv2.resize(flow, size[::-1]) * [size[1] / 64, size[0] / 48]
    assert np.allclose(batch["flow"][0].permute(1, 2, 0), expected, atol=1e-4)
    image = batch["images"][0, 1].permute(1, 2, 0).numpy().astype(int)
    assert np.abs(image - cv2.resize(pair[1], size[::-1])).max() <= 1


def test_crops_and_flips_lose_no_bit(tmp_path):
    flow = np.random.default_rng(0).normal(size=(*trees.SIZE, 2)).astype("f4")
    pair = (trees.texture(), trees.texture(seed=1), flow)
    steps = {"crop": T.RandomCrop((20, 30)), "aug": [T.HorizontalFlip(), T.VerticalFlip()]}
    replay = flow_module(tmp_path, [pair], **steps).replay(0, 0)
    top, left = replay.params[0]["crop"].values()
    frame, vectors = (a[top : top + 20, left : left + 30][::-1, ::-1] for a in pair[1:])
    assert np.array_equal(replay.batch["images"][0, 1].permute(1, 2, 0), frame)
    assert np.array_equal(replay.batch["flow"][0].permute(1, 2, 0), -vectors)


@pytest.mark.parametrize("marker", [np.nan, np.inf, 1e10, 1.6666668e9])
@pytest.mark.parametrize("aug", [[], [T.RandomRotation(30)]])
def test_unknown_flow_does_not_bleed(tmp_path, marker, aug):
    *frames, flow = trees.moving_pair()
    flow[20:23, 30:33, 0] = marker
    dm = flow_module(tmp_path, [(*frames, flow)], scale=T.Resize((96, 128)), aug=aug)
    batch = first(dm.train_dataloader())
    valid, length = batch["valid"][0], batch["flow"][0].norm(dim=0)
    assert torch.allclose(length[valid], torch.tensor(2 * np.hypot(3, 2), dtype=torch.float32))
    assert not length[~valid].any()
    assert 36 <= (~valid & ~batch["padding"][0, 0]).sum() <= 70


@pytest.mark.parametrize("size", [(200, 300), (30, 40)])
def test_sparse_flow_keeps_its_share_and_its_values(tmp_path, size):
    words = ["dataset=kitti_flow_2015", f"dataset.root={trees.kitti(tmp_path)}", "mode=val_notrain"]
    batch = first(
        densefeed.load(*words, "scale=fixed", f"scale.size={list(size)}").val_dataloader()
    )
    assert batch["valid"].float().mean() == pytest.approx(0.5, abs=0.03)
    assert np.allclose(batch["flow"][0, 0][batch["valid"][0]], 3 * size[1] / 70)


def test_a_strong_shrink_is_prefiltered(tmp_path):
    stripes = np.zeros((120, 120, 3), "u1")
    stripes[:, ::4] = 255
    pair = (stripes, stripes, trees.constant_flow(0, 0, (120, 120)))
    batch = first(flow_module(tmp_path, [pair], scale=T.Resize((30, 30))).train_dataloader())
    assert batch["images"].unique().tolist() == [64]


@pytest.mark.parametrize("size", [(48, 64), (60, 80), (40, 80)])
def test_a_crop_as_large_as_the_image_or_larger_is_padded(tmp_path, size):
    dm = flow_module(
        tmp_path, [trees.moving_pair()], crop=T.RandomCrop(size), aug=[T.ColorJitter()]
    )
    batch = first(dm.train_dataloader())
    assert batch["valid"].shape == (1, *size)
    assert batch["valid"].sum() == min(size[0], 48) * 64
    assert not batch["images"].movedim(2, 0)[:, batch["padding"]].any()


@pytest.mark.parametrize(
    ("align", "top", "left"), [("end", 0, 0), ("center", 1, 3), ("bottom", 0, 3)]
)
def test_edge_padding_equals_numpy_and_shows_nothing_beyond_the_crop(tmp_path, align, top, left):
    pair = trees.moving_pair()
    steps = {"crop": T.CenterCrop((21, 33)), "pad": T.Pad(8, "edge", align), "mode": "val_notrain"}
    batch = first(flow_module(tmp_path, [pair], **steps).val_dataloader())
    expected = np.pad(pair[0][13:34, 15:48], [(top, 3 - top), (left, 7 - left), (0, 0)], "edge")
    assert np.array_equal(batch["images"][0, 0].permute(1, 2, 0), expected)
    assert batch["valid"].sum() == 21 * 33


@pytest.mark.parametrize("fill", ["zero", "black", "edge"])
def test_mixed_sizes_are_padded_to_the_batch_with_the_chosen_fill(tmp_path, fill):
    pairs = [trees.moving_pair(size=size) for size in ((30, 50), (40, 20))]
    settings = {"mode": "val_notrain", "batch_size": 2, "normalize": "signed"}
    dm = flow_module(tmp_path, pairs, pad=T.Pad(fill=fill), **settings)
    batch = dm.to_device(first(dm.val_dataloader()), "cpu")
    assert batch["valid"].sum((1, 2)).tolist() == [1500, 800]
    assert batch["source_size"].tolist() == [[30, 50], [40, 20]]
    normalised = pairs[1][0] / 127.5 - 1
    options = {"mode": "edge"} if fill == "edge" else {"constant_values": -(fill == "black")}
    expected = np.pad(normalised, [(0, 0), (0, 30), (0, 0)], **options)
    assert np.allclose(batch["images"][1, 0].permute(1, 2, 0), expected, atol=1e-6)


def test_masks_resize_as_pillow_does_and_are_counted_exactly():
    rng = np.random.default_rng(0)
    label = np.kron(rng.integers(0, 5, (9, 4)), np.ones((5, 37))).astype("u1")
    label.flags.writeable = False
    for size in [(90, 296), (15, 37), (61, 211)]:
        to_source, out = densefeed.transforms.affine.resize(size, label.shape), np.empty(size, "u1")
        warp_mask(label, to_source, image_spans(to_source, label.shape, size), 255, out)
        assert (out != np.asarray(Image.fromarray(label).resize(size[::-1], 0))).mean() < 0.01
        shifted = to_source @ T.Affine(x0=9, y0=-4)
        warp_mask(label, shifted, image_spans(shifted, label.shape, size), 255, out)
        assert np.array_equal(count_labels(label, shifted, size)[:5], np.bincount(out.ravel())[:5])


STEPS = [
    *(cls((20, 30)) for cls in (T.RandomCrop, T.CenterCrop, T.Resize, T.RandomFit, T.FitCanvas)),
    *(cls() for cls in (T.HorizontalFlip, T.VerticalFlip, T.RandomZoom, T.RandomRotation)),
    *(cls() for cls in (T.RandomShear, T.RandomShift, T.LimitFlow, T.RandomScale, T.ColorJitter)),
    *(T.PhotometricDistortion(), T.RandomErase(), T.RandomShortSide(30), T.Pad(7)),
]


@pytest.mark.parametrize("step", STEPS, ids=lambda step: type(step).__name__)
def test_every_step_pickles_repeats_and_obeys_its_probability(step):
    def run(step, draws):
        return Chain({"it": step}).run(View(FlowSample(trees.moving_pair()[:2])), draws)

    assert run(pickle.loads(pickle.dumps(step)), Draws(0, 0, 0)) == run(step, Draws(0, 0, 0))
    assert run(step, None) == run(step, None)
    rarely = dataclasses.replace(step, p=0.25)
    assert 30 < sum(bool(run(rarely, Draws(0, 0, position))) for position in range(200)) < 70
    with pytest.raises(densefeed.ConfigError, match=r"\.p is 2"):
        dataclasses.replace(step, p=2)


def drawn(dm, count=3000, size=(384, 512)):
    sample = FlowSample((np.empty((*size, 3), "u1"),) * 2)
    return [dm.pipeline.draw(sample, Draws(0, 0, position)).params for position in range(count)]


def share(draws, name):
    return np.mean([name in params for params in draws])


def test_rafts_dense_distributions():
    draws = drawn(densefeed.load("experiment=raft_chairs"))
    for name, p in {"scale": 0.8, "aug.hflip": 0.5, "aug.vflip": 0.1, "aug.erase": 0.5}.items():
        assert share(draws, name) == pytest.approx(p, abs=0.03)
    sizes = np.array([params["scale"]["size"] for params in draws if "scale" in params])
    zoom = np.log2(sizes / (384, 512))
    assert sizes[:, 1].min() == 504 and 1.15 < zoom.max() <= 1.201
    assert np.median(zoom) == pytest.approx(0.45, abs=0.04)
    assert np.mean(np.abs(zoom[:, 0] - zoom[:, 1]) > 0.004) == pytest.approx(0.76, abs=0.04)
    jitters = [params["aug.color"]["draws"] for params in draws]
    assert np.mean([len(both) == 2 for both in jitters]) == pytest.approx(0.2, abs=0.03)
    assert len({tuple(both[0]) for both in jitters}) == 24
    for name, ends in {"contrast": (0.6, 1.4), "hue": (-0.1592, 0.1592)}.items():
        amounts = [both[0][name] for both in jitters]
        assert (min(amounts), max(amounts)) == pytest.approx(ends, abs=0.005)
    boxes = np.array([box for p in draws for box in p.get("aug.erase", {}).get("boxes", [])])
    assert (boxes[:, 2:].min(), boxes[:, 2:].max()) == (50, 99)


def test_rafts_sparse_distributions():
    draws = drawn(densefeed.load("experiment=raft_kitti", "scale.p=0"), size=(375, 1242))
    assert share(draws, "aug.hflip") == share(draws, "aug.vflip") == 0
    assert {len(params["aug.color"]["draws"]) for params in draws} == {1}
    assert max(p["aug.color"]["draws"][0]["brightness"] for p in draws) == pytest.approx(
        1.3, abs=0.01
    )
    assert np.mean([p["crop"]["top"] == 87 for p in draws]) == pytest.approx(20 / 107, abs=0.03)
    assert np.mean([p["crop"]["left"] == 0 for p in draws]) == pytest.approx(51 / 382, abs=0.03)


def test_ablating_a_step_leaves_the_other_draws_as_they_were():
    whole = drawn(densefeed.load("experiment=raft_chairs"), 50)
    ablated = drawn(densefeed.load("experiment=raft_chairs", "aug.hflip.p=0"), 50)
    assert share(whole, "aug.hflip") > 0
    assert [{k: v for k, v in p.items() if k != "aug.hflip"} for p in whole] == ablated


def test_upright_warps_equal_scipys_at_any_zoom_size_and_mirror():
    rng = np.random.default_rng(0)
    for _ in range(300):
        source = rng.integers(0, 256, (*rng.integers(1, 50, 2), 3), np.uint8)
        source.flags.writeable = False
        xx, yy = rng.choice([-1, 1], 2) * 2 ** rng.uniform(-4, 4, 2)
        x0, y0 = rng.uniform(-5, 55, 2)
        size, to_source = tuple(rng.integers(1, 70, 2).tolist()), (xx, 0.0, x0, 0.0, yy, y0)
        y, x = np.indices(size)
        planes, places = source.transpose(2, 0, 1), [yy * y + y0, xx * x + x0]
        frame, mask = np.empty((3, *size), np.uint8), np.empty(size, np.uint8)
        warp_upright(source, to_source, (0, 0, *size), frame)
        exact = [map_coordinates(plane, places, float, order=1, mode="nearest") for plane in planes]
        assert np.abs(frame - exact).max() < 1.5  # rounding, and 1/512 px on each axis
        everywhere = np.tile(np.int32([0, size[1]]), (size[0], 1))
        warp_mask(planes[0].copy(), T.Affine(*to_source), everywhere, 0, mask)
        assert (mask == map_coordinates(planes[0], places, order=0, mode="nearest")).all()
