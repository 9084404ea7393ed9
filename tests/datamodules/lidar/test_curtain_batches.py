"""Light curtains in the loaders: which items come when, and how the model is asked."""

import itertools
import shutil
import threading
import warnings

import cv2
import numpy as np
import pytest
import torch
from torch import nn

from densefeed import ConfigError, DataError
from densefeed.datamodules import MixDataModule, Part, SyntheticLidarDataModule
from densefeed.datamodules.lidar import build
from densefeed.errors import DataWarning
from densefeed.loading.order import Rollout, Shard, rollout_batches
from densefeed.transforms.lidar import RandomSceneFlip, Voxelizer
from densefeed.transforms.lidar.curtain import LightCurtain, SparsifyReturn
from tests.support.plain_lidar import assert_same, first, load

pytestmark = pytest.mark.usefixtures("streets")


class Ridge(nn.Module):
    """Unsure at one depth, which follows its weight and the size of the cloud. Notes its calls."""

    def __init__(self):
        super().__init__()
        self.depth, self.frozen = nn.Parameter(torch.tensor(12.0)), nn.Dropout().eval()
        self.calls = []

    def curtain_confidence(self, clouds):
        busy = self.training or torch.is_grad_enabled()
        self.calls.append((len(clouds), busy, threading.get_ident()))
        depths = self.depth + torch.tensor([len(cloud) % 17 for cloud in clouds])
        scores = 0.5 / (1 + (torch.arange(60) + 0.5 - depths[:, None]) ** 2)
        return scores[:, None, None].expand(-1, 1, 4, -1), (0, -40, 60, 40)


def module(policy="DPOptimizedPolicy", *, net=None, curtain=None, **settings):
    """Eight training scenes, or with mode=val_notrain nine to validate on."""
    curtain = LightCurtain(policy, net=net, **(curtain or {}))
    settings = {"batch_size": 6, "num_workers": 0} | settings
    return SyntheticLidarDataModule(num_samples=8, curtain=curtain, **settings)


def items(batches):
    """Each row's id, step and cloud."""
    return [
        (name, step, cloud[:, 1:])
        for batch in batches
        for name, step, cloud in zip(
            batch["id"],
            batch["step"].tolist(),
            batch["points"].split(batch["num_points"].tolist()),
            strict=True,
        )
    ]


def clouds(batches):
    return {(name, step): cloud.numpy().tobytes() for name, step, cloud in items(batches)}


@pytest.mark.parametrize("contiguous", [None, False, True])
def test_each_scene_gives_an_item_for_each_step(contiguous):
    settings = {"curtain": {"contiguous": contiguous, "lc_horizon": 2}, "cache": "memory"}
    dm = module("FixedParallel15", mode="val_notrain", **settings)
    loader, names = dm.val_dataloader(), dm.ids("val")
    found = items(batches := list(loader))
    assert (len(loader), len(loader.dataset)) == (len(batches), 27)
    assert torch.cat([batch["position"] for batch in batches]).tolist() == list(range(27))
    by_step = [(name, step) for step in range(3) for name in names]
    assert [item[:2] for item in found] == (by_step if contiguous is False else sorted(by_step))

    dm = module("FixedParallel15", **settings)
    loader = dm.train_dataloader()
    one, two = ([item[:2] for item in items(loader)] for _ in range(2))
    assert sorted(one) == sorted(two) == list(itertools.product(dm.ids("train"), range(3)))
    assert one != two
    together = [(name, step) for name, _ in one[::3] for step in range(3)]
    assert (one == together) == bool(contiguous)


@pytest.mark.parametrize("contiguous", [False, True])
@pytest.mark.parametrize(("size", "world"), [(1, 3), (5, 2), (6, 3), (7, 1)])
def test_ranks_share_the_items_evenly(size, world, contiguous):
    shards = [Shard(3 * world, rank, world) for rank in range(world)]
    ranks = [list(rollout_batches(size, Rollout(4, contiguous), shard)) for shard in shards]
    assert len({tuple(map(len, batches)) for batches in ranks}) == 1
    real = [[(k.record, k.step) for keys in own for k in keys if not k.filler] for own in ranks]
    assert sorted(itertools.chain(*real)) == list(itertools.product(range(size), range(4)))
    assert not contiguous or sum(len({record for record, _ in own}) for own in real) == size


def test_an_item_is_the_one_before_and_a_curtain_more():
    dm = module("FixedParallel15", mode="val", batch_size=4)
    batch = first(dm.val_dataloader())
    steps = [cloud for *_, cloud in items([batch])]
    assert (abs(steps[0][:, 2] + 0.3) < 0.025).all()
    for before, after in itertools.pairwise(steps):
        assert torch.equal(after[: len(before)], before)
        assert after[len(before) :, 0].tolist() == pytest.approx([15] * (len(after) - len(before)))
        assert len(after) > len(before)
    plain = first(SyntheticLidarDataModule(num_samples=8, num_workers=0).val_dataloader())
    assert torch.equal(batch["boxes"], plain["boxes"].expand(4, -1, -1))


def test_returns_lie_on_the_surfaces_in_the_boxes():
    dm = module(mode="val_notrain", net=Ridge(), aug=None, segmentation=True, batch_size=36)
    batch = first(dm.val_dataloader())
    x, y, z, intensity = batch["points"][:, 1:].T
    # Off the road and short of the walls, there are only objects and a few poles.
    standing = (intensity > 0.8) & (intensity < 1) & (z > -1.5) & (z < -0.4) & (abs(y) < 15)
    assert standing.sum() > 1000 and x[standing].max() < 50
    assert (batch["point_labels"][standing] > 0).float().mean() > 0.7


@pytest.mark.parametrize("batch_size", [1, 6, 8])
def test_evaluation_costs_horizon_passes_a_scene(batch_size):
    dm = module(mode="val_notrain", net=(net := Ridge()), batch_size=batch_size)
    assert len(items(dm.val_dataloader())) == 9 * 4
    sizes = [size for size, *_ in net.calls]
    assert sum(sizes) == 9 * 3
    assert batch_size != 8 or sizes == [2] * 12 + [1] * 3


@pytest.mark.parametrize("policy", ["DPOptimizedPolicy", "GreedyDPTiesRandom", "RandomParallel"])
def test_the_cache_and_the_order_change_no_cloud(policy):
    def run(split, **curtain):
        curtain["sparsify_return"] = SparsifyReturn(neg_subsampling_rate=0.001)
        mode = "val_notrain" if split == "val" else "train_with_val"
        dm = module(policy, net=(net := Ridge()), curtain=curtain, mode=mode, exclude=left_out)
        return clouds(getattr(dm, f"{split}_dataloader")()), sum(size for size, *_ in net.calls)

    left_out = [f"{number:06d}" for number in range(3, 9)]
    cached, uncached = run("val"), run("val", use_cache=False)
    assert cached[0] == uncached[0] == run("val", contiguous=False)[0]
    assert len(set(cached[0].values())) > 6
    assert (cached[1], uncached[1]) == ((0, 0) if policy == "RandomParallel" else (9, 18))
    left_out = left_out[:-1]
    cached, uncached = (run("train", contiguous=True, use_cache=on) for on in (True, False))
    assert cached[0] == uncached[0] and cached[1] <= uncached[1]


@pytest.mark.parametrize("change", [lambda p: p.detach().add_(9), lambda p: p.data.add_(9)])
def test_cached_steps_end_with_their_weights(change):
    loader = module(mode="val", net=(net := Ridge()), batch_size=2).val_dataloader()
    old = clouds(loader)
    next(batches := iter(loader))
    change(net.depth)
    rest, new = clouds(batches), clouds(loader)
    assert len(rest) == 2
    assert all(new[item] == cloud != old[item] for item, cloud in rest.items())


def test_the_model_is_asked_between_steps_and_left_as_it_was():
    dm = module(net=(net := Ridge()), num_workers=2)
    for batch in dm.train_dataloader():
        wanted = [int((batch["step"] > step).sum()) for step in range(batch["step"].max())]
        assert net.calls == [(size, False, threading.get_ident()) for size in wanted]
        assert net.training and not net.frozen.training
        net.calls.clear()


def test_workers_caches_and_replay_change_no_bit():
    def make(**settings):
        aug = [RandomSceneFlip(p=0.5)]
        return module("GreedyDPTiesRandom", net=Ridge(), aug=aug, num_augments=2, **settings)

    wanted = first(make().train_dataloader())
    for settings in (
        {"num_workers": 2, "cache": "disk"},
        {"num_workers": 1, "worker_type": "process"},
    ):
        assert_same(wanted, first(make(**settings).train_dataloader()))
    row = int(wanted["step"].argmax())
    assert torch.equal(items([make().replay(0, row // 2).batch])[0][2], items([wanted])[row][2])
    assert clouds([first(make(seed=1).train_dataloader())]) != clouds([wanted])


def test_a_mixture_asks_one_model_for_all_parts():
    unset = {"batch_size": None, "num_workers": None}
    parts = {"a": Part(module(net=(net := Ridge()), **unset)), "b": Part(module(**unset))}
    dm = MixDataModule(parts=parts, batch_size=8, num_workers=0)
    batch = first(loader := dm.train_dataloader())
    assert len(loader) == 8 and {name[0] for name in batch["id"]} == {"a", "b"}
    assert sum(size for size, *_ in net.calls) == batch["step"].sum()


def test_the_builder_takes_a_net():
    batch = first(build(module(batch_size=4), False, Voxelizer(), net=(net := Ridge())))
    assert batch["step"].tolist() == [0, 1, 2, 3] and len(net.calls) == 3
    assert (batch["num_voxels"].diff(dim=0) > 0).all()


def test_only_the_guided_policies_miss_a_model():
    with pytest.warns(DataWarning, match="no model, so curtains follow a simple prior"):
        sizes = first(module(mode="val").val_dataloader())["num_points"]
    assert (sizes.diff() > 0).all()
    with warnings.catch_warnings():
        warnings.simplefilter("error", DataWarning)
        for net in (None, nn.Identity()):
            assert len(items(module("RandomParallel", net=net).val_dataloader())) == 4


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (None, "Identity has no method curtain_confidence"),
        (torch.zeros(1, 1, 4, 4), "must return a tensor of probabilities"),
        ((torch.zeros(1, 4, 4), (0, -9, 50, 9)), r"must return \[1,K,Y,X\]"),
        ((torch.full((1, 1, 4, 4), -3.0), (0, -9, 50, 9)), "Apply a sigmoid"),
        ((torch.full((1, 1, 4, 4), torch.nan), (0, -9, 50, 9)), "from nan to nan"),
        ((torch.zeros(1, 1, 4, 4), (0, 50, -9, 9)), "x from, y from, x to, y to"),
    ],
)
def test_a_wrong_answer_is_explained(answer, message):
    net = nn.Identity()
    if answer is not None:
        net.curtain_confidence = lambda clouds: answer
    with pytest.raises(ConfigError, match=message):
        first(module(net=net).val_dataloader())


@pytest.mark.parametrize(
    ("dataset", "word", "message"),
    [
        (
            "kitti_object",
            "curtain.lc_policy=DPOptimized",
            "curtain.lc_policy.*mean DPOptimizedPolicy",
        ),
        ("kitti_object", "curtain.lc_horizon=-1", "curtain.lc_horizon is -1"),
        ("kitti_object", "curtain.device.baseline=0", "curtain.device.baseline is 0"),
        ("lidar_folder", "dataset.focal_length=725", "dataset.depth_unit is not set"),
        ("semantic_kitti", "seed=0", "curtain is set, but SemanticKitti has no boxes"),
        ("sintel", "seed=0", "curtain=optimized does not fit flow data"),
    ],
)
def test_wrong_settings_are_named(tmp_path, dataset, word, message):
    with pytest.raises(ConfigError, match=message):
        load(tmp_path, "curtain=optimized", word, dataset=dataset)


def test_settings_reach_the_curtain(streets):
    words = (
        "curtain.lc_horizon=1",
        "curtain.init_lidar_num_beams=4",
        "curtain.sparsify_return=false",
    )
    assert load(streets, "curtain=fixed", *words).curtain == LightCurtain(
        "FixedParallel30", 1, 4, False
    )
    assert load(streets, "curtain=none", *words).curtain is None


def test_a_users_depth_images(streets, tmp_path):
    (tmp_path / "depth").mkdir(), (tmp_path / "labels").mkdir()
    picture = shutil.copy(streets / "training/depth_2/000008.png", tmp_path / "depth/000008.png")
    (tmp_path / "labels/000008.txt").write_text("10 0 -1 4 2 1.5 0 Car\n")

    def loader(*words):
        return load(tmp_path, "mode=val_notrain", *words, dataset="lidar_folder").val_dataloader()

    lens = "dataset.focal_length=725", "dataset.depth_unit=0.01"
    generated = module("RandomParallel").val_dataloader()
    assert clouds(loader(*lens, "curtain=random")) == clouds(generated)
    dense, values = first(loader(*lens)), cv2.imread(str(picture), cv2.IMREAD_UNCHANGED)
    assert len(dense["points"]) == (values < 8000).sum()
    assert dense["points"][:, 3].min() == pytest.approx(-1.73, abs=0.01)  # the road
    with pytest.raises(ConfigError, match=r"holds depth images.*dataset\.focal_length"):
        loader()
    cv2.imwrite(str(picture), np.zeros((1, 3), np.uint16))
    assert first(loader(*lens, "curtain=optimized"))["num_points"].tolist() == [0] * 4
    cv2.imwrite(str(picture), np.zeros((4, 4, 3), np.uint8))
    with pytest.raises(DataError, match=r"000008\.png has 3 x 8 bits a pixel"):
        first(loader(*lens, "curtain=random"))


def test_real_scans_return_points_near_their_own(real_kitti):
    dm = load(real_kitti, "mode=val_notrain", "curtain=fixed", "curtain.lc_policy=FixedParallel15")
    scans = first(load(real_kitti, "mode=val_notrain").val_dataloader())["points"]
    found = items(dm.val_dataloader())
    assert len(found) == 8 * 4
    for number, (*_, cloud) in enumerate(found[1::4]):
        gaps = torch.cdist(cloud[:, :3], scans[scans[:, 0] == number, 1:4]).min(1).values
        assert (cloud[:, 3] < 1).sum() > 20 and gaps.max() < 0.35
