"""Centre targets against a plain version, their way back to boxes, and class-balanced sampling."""

import collections

import numpy as np
import pytest
import torch

from densefeed import ConfigError
from densefeed.datamodules import LidarFolderDataModule, MixDataModule, Part
from densefeed.errors import DataWarning
from densefeed.transforms.lidar import CenterTargets, Voxelizer
from densefeed.transforms.lidar.curtain import LightCurtain
from densefeed.transforms.lidar.scene import BOX_TRAITS
from densefeed.transforms.lidar.targets import Objects
from tests.support.plain_lidar import assert_same, first, load, random_boxes

GRID = Voxelizer((0.075, 0.075, 0.2), (-6, -9, -5, 18, 9, 3))  # 30 x 40 cells of 0.6 m
CENTER = ("voxels=second_car", "targets=center", "aug=second", "batch_size=4")


def written(targets, boxes, classes, velocities=np.nan):
    traits, arrays = np.zeros(len(boxes), BOX_TRAITS), {}
    traits["classes"], traits["importance"], traits["velocity"] = classes, 1, velocities

    def out(key, shape, dtype):
        return arrays.setdefault(key, np.full(shape, 7, dtype))

    targets.over(GRID).write(Objects(np.array(boxes, float), traits, 3), None, out)
    return arrays


def plain_radius(a, b, overlap):
    """The least of CornerNet's three roots, each halved as it has them."""
    quadratics = [
        (1, a + b, a * b * (1 - overlap) / (1 + overlap)),
        (4, 2 * (a + b), (1 - overlap) * a * b),
        (4 * overlap, -2 * overlap * (a + b), (overlap - 1) * a * b),
    ]
    return min((q + np.sqrt(q * q - 4 * p * r)) / 2 for p, q, r in quadratics)


@pytest.mark.parametrize(("overlap", "least"), [(0.1, 2), (0.1, 0), (0.5, 1), (0.9, 0)])
def test_the_heatmap_is_that_of_a_plain_version(overlap, least):
    rng = np.random.default_rng(least)
    boxes, classes = random_boxes(rng, 60, 24) * (1, 1, 1, 3, 2, 1, 1), rng.integers(1, 4, 60)
    boxes[0, :2] = -6.3, 0  # half a cell off the map, which truncation would let pass
    arrays = written(CenterTargets(overlap=overlap, min_radius=least), boxes, classes)
    expected, (ys, xs), index = np.zeros((3, 30, 40)), np.indices((30, 40)), []
    for box, number in zip(boxes, classes, strict=True):
        x, y = np.floor((box[:2] + np.array([6, 9])) / 0.6)
        if 0 <= x < 40 and 0 <= y < 30:
            radius = max(least, int(plain_radius(*box[3:5] / 0.6, overlap)))
            heat = np.exp(-((xs - x) ** 2 + (ys - y) ** 2) / (2 * ((2 * radius + 1) / 6) ** 2))
            heat[np.maximum(abs(xs - x), abs(ys - y)) > radius] = 0
            expected[number - 1] = np.maximum(expected[number - 1], heat)
            index.append(y * 40 + x)
    np.testing.assert_allclose(arrays["heatmap"], expected, atol=1e-7)
    mask = arrays["center_mask"]
    assert arrays["center_index"][mask].tolist() == index and 10 < len(index) < 59
    assert not any(arrays[f"center_{key}"][~mask].any() for key in ("index", "targets", "weights"))


def test_published_values_heads_and_unknown_velocities():
    boxes = [[0.15, 0.3, -1, 4.6, 1.9, 1.5, 0.5], [9.3, 0.3, 0, 12, 2.9, 3, -2]]
    targets = CenterTargets([["car"], ["truck", "bus"]])
    arrays = written(targets, boxes, [1, 3], [[3, -4], [np.nan, np.nan]])
    assert arrays["heatmap"][0, 15, 10:14] == pytest.approx([1, 0.48675, 0.05613, 0], abs=1e-5)
    assert np.count_nonzero(arrays["heatmap"], axis=(1, 2)).tolist() == [5 * 5, 0, 7 * 7]
    code = [0.25, 0.5, -1, *np.log([4.6, 1.9, 1.5]), np.sin(0.5), np.cos(0.5), 3, -4]
    assert arrays["center_targets"][0] == pytest.approx(code, abs=1e-6)
    assert arrays["center_heads"].tolist() == [0, 1] and not arrays["center_targets"][1, 8:].any()
    assert arrays["center_weights"].tolist() == [[1] * 10, [1] * 8 + [0, 0]]


def assert_same_boxes(found, true):
    np.testing.assert_allclose(found[:, :6], true[:, :6], atol=2e-5)
    assert (torch.cos(found[:, 6] - true[:, 6]) > 1 - 1e-6).all()


def assert_boxes_come_back(dm, batch):
    """Both from each box's own code, and from the maps that a perfect network would give."""
    mask, index, codes = (batch[f"center_{key}"] for key in ("mask", "index", "targets"))
    assert mask.sum() > len(mask)
    assert_same_boxes(dm.targets.decode(codes, index, dm.voxels)[mask], batch["boxes"][mask])

    heat, heads = batch["heatmap"], batch["center_heads"]
    maps = torch.zeros(len(heat), len(dm.targets.heads or [0]), 10, *heat.shape[2:])
    maps.flatten(3)[mask.nonzero()[:, 0], heads[mask], :, index[mask]] = codes[mask]
    for row, found in enumerate(dm.targets.detect(heat, maps, dm.voxels)):
        classes, places = batch["box_classes"][row], index[row] * 16 + heads[row]
        peaks = (index[row] * 16 + classes)[mask[row]].unique()
        assert found["scores"].tolist() == [1] * len(peaks)
        alone = mask[row] & ((places[:, None] == places[mask[row]]).sum(1) == 1)
        true = batch["boxes"][row, alone]
        nearest = (true[:, None, :2] - found["boxes"][:, :2]).norm(dim=2).argmin(1)
        assert_same_boxes(found["boxes"][nearest], true)
        assert torch.equal(found["classes"][nearest], classes[alone])
        assert torch.equal(found["velocities"][nearest], codes[row, alone, 8:])


@pytest.mark.parametrize("words", [(), ("targets.heads=[[Cyclist,Pedestrian],[Car]]",)])
def test_decoded_boxes_are_those_that_went_in(streets, words):
    dm = load(streets, *CENTER, *words)
    batch = first(dm.train_dataloader())
    assert dm.class_names[0] == ("Cyclist" if words else "Car") and dm.anchors is None
    assert batch["heatmap"].shape == (4, 3, 200, 176)
    assert torch.equal(batch["center_mask"], batch["box_classes"] > 0)
    assert_boxes_come_back(dm, batch)


def test_real_kitti_boxes_come_back(real_kitti):
    dm = load(real_kitti, *CENTER, "mode=train_noval")
    assert_boxes_come_back(dm, first(dm.train_dataloader()))


def test_centerpoints_recipe_on_real_nuscenes(real_data):
    words = ("experiment=centerpoint_nuscenes", "mode=train_noval", "batch_size=2")
    dm = load(real_data / "lidar/nuScenes", *words, dataset="nuscenes")
    batch = first(dm.train_dataloader())
    assert batch["heatmap"].shape == (2, 10, 180, 180) and batch["voxels"].shape[1:] == (10, 5)
    assert batch["box_pasted"].any() and batch["box_velocities"].any()
    assert torch.equal(batch["center_targets"][..., 8:], batch["box_velocities"])
    assert_boxes_come_back(dm, batch)

    dm.batch_format = "openpcdet"
    columns = [batch["boxes"], batch["box_velocities"], batch["box_classes"][..., None]]
    assert torch.equal(dm.replay(0, 0).batch["gt_boxes"][0, :5], torch.cat(columns, -1)[0, :5])


def test_an_experiment_keeps_its_classes_and_the_test_set_has_no_targets(streets):
    dm = load(streets, "experiment=second_car", "targets=center", "mode=test")
    assert dm.class_names == ("Car",) and "heatmap" not in first(dm.test_dataloader())


def test_workers_change_no_bit(streets):
    words = (*CENTER, "class_balanced=true", "segmentation=true", "voxel_labels=majority")
    batches = [
        first(load(streets, *words, "range_image=semantic_kitti", *more).train_dataloader())
        for more in ((), ("num_workers=2", "cache=memory", "num_gpus=2", "batch_size=2"))
    ]
    assert_same(*batches)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("voxels=none", "needs a voxel grid"),
        ("batch_format=second", "no centre targets"),
        ("targets.stride=7", "does not divide"),
        ("targets.heads=[[Car],[Car]]", "each name once"),
        ("targets.heads=[[Lorry]]", "targets.heads names the class Lorry"),
        ("targets.heads=[[Car]] dataset.classes=[Van]", "follows the heads"),
    ],
)
def test_settings_that_do_not_fit_are_refused(streets, words, message):
    with pytest.raises(ConfigError, match=message):
        load(streets, *CENTER, *words.split()).setup()


def test_outputs_of_another_shape_are_refused():
    with pytest.raises(ConfigError, match=r"\[B,1,8 or 10,30,40\]"):
        CenterTargets().detect(torch.zeros(1, 3, 30, 40), torch.zeros(1, 7, 30, 40), GRID)
    with pytest.raises(ConfigError, match="8 or 10 values"):
        CenterTargets().decode(torch.zeros(5, 10), torch.zeros(4), GRID)


@pytest.fixture
def yard(tmp_path):
    """Scans 0 to 9 have cars, 0 and 1 a bus too, 10 a bike, and 11 nothing."""
    for folder in ("points", "labels"):
        (tmp_path / folder).mkdir()
    for number in range(12):
        names = ["car"] * 3 * (number < 10) + ["bus"] * (number < 2) + ["bike"] * (number == 10)
        np.save(tmp_path / f"points/{number}.npy", np.float32([[9, 0, 0, 1]]))
        (tmp_path / f"labels/{number}.txt").write_text(
            "".join(f"9 0 0 2 2 2 0 {n}\n" for n in names)
        )
    settings = {"root": tmp_path, "class_balanced": True}
    run = {"mode": "train_noval", "batch_size": 1, "num_workers": 0}
    return lambda part=False, **more: LidarFolderDataModule(
        **settings | ({} if part else run) | more
    )


def drawn(dm, epochs):
    order = dm.loaders.order()
    return [order.key(e, p) for e in range(epochs) for p in range(order.epoch_length)]


def test_each_class_gets_an_equal_share_of_an_epoch_as_long_as_its_lists(yard):
    dm = yard()
    assert len(dm.train_dataloader()) == 10 + 2 + 1
    counts = collections.Counter(dm.ids("train")[key.record] for key in drawn(dm, 300))
    shares = np.array([counts[str(number)] for number in range(12)]) / counts.total()
    assert shares == pytest.approx([1 / 6 + 1 / 30] * 2 + [1 / 30] * 8 + [1 / 3, 0], abs=0.015)


def test_balanced_draws_resume_and_replay(yard):
    dm, resumed = yard(), yard()
    batches = iter(dm.train_dataloader())
    seen = [next(batches)["id"] for _ in range(5)]
    resumed.load_state_dict(state := dm.state_dict())
    assert [b["id"] for b in resumed.train_dataloader()] == [b["id"] for b in batches]
    assert [dm.replay(0, 3).id] == seen[3]
    with pytest.raises(ConfigError, match="ClassBalancedSampling"):
        yard(class_balanced=False).load_state_dict(state)


def test_balanced_draws_in_a_mixture_and_with_curtains(yard):
    parts = {"a": Part(yard(True), repeat=2), "b": Part(yard(True, class_balanced=False))}
    mix = MixDataModule(parts=parts, mode="train_noval", batch_size=1)
    assert collections.Counter(key.source for key in drawn(mix, 1)) == {0: 26, 1: 12}
    dm = yard(curtain=LightCurtain(lc_horizon=2))
    steps = [key.step for key in drawn(dm, 3) if dm.ids("train")[key.record] == "10"]
    assert steps.count(0) == steps.count(1) == steps.count(2) >= 12


def test_a_class_that_no_training_scan_has_is_named(yard):
    with pytest.warns(DataWarning, match="never draws bike"):
        assert len(yard(exclude=["10"]).train_dataloader()) == 12
    with pytest.raises(ConfigError, match="has a box of bike"):
        yard(exclude=["10"], classes=["bike"]).train_dataloader()
