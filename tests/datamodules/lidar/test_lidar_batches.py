"""What a batch holds, in each format, and that it repeats."""

import shutil

import numpy as np
import pytest
import pytorch_lightning as pl
import torch

import densefeed
from densefeed import ConfigError, DataError
from densefeed.datamodules import KittiObjectDataModule, PredictionWriter
from densefeed.datamodules.lidar import build
from densefeed.loading.batches import BatchMaker
from densefeed.loading.order import Key
from densefeed.loading.rows import Memory
from densefeed.transforms.lidar import Anchor, AnchorTargets, Voxelizer
from tests.support import plain_lidar as plain
from tests.support.decoding import read_labels
from tests.support.plain_lidar import assert_same, first, load

CAR = ("experiment=second_car", "batch_size=4")


def rows_of(batch, row, key="points"):
    return batch[key][batch["points"][:, 0] == row].numpy()


@pytest.mark.parametrize(
    "words",
    [
        ["num_workers=3"],
        ["cache=memory"],
        ["cache=disk"],
        ["num_gpus=2", "batch_size=2"],
        ["num_workers=1", "worker_type=process"],
    ],
    ids=str,
)
def test_workers_caches_and_devices_change_no_bit(streets, words):
    def batches(*more):
        loader = load(streets, *CAR, "segmentation=true", *more).train_dataloader()
        return [*loader, *loader]

    for one, other in zip(batches(), batches(*words), strict=True):
        assert_same(one, other)


def test_a_sample_does_not_depend_on_those_before_it(streets):
    loader = load(streets, *CAR, "batch_size=1").train_dataloader()
    later = [*loader, *loader][13]
    assert later["box_pasted"].any()
    assert_same(load(streets, *CAR, "batch_size=1").replay(1, 5).batch, later)


def test_voxels_and_targets_belong_to_the_batchs_points_and_boxes(streets):
    dm = load(streets, "experiment=pointpillars_car", "batch_size=3")
    batch = dm.to_device(first(dm.train_dataloader()), "cpu")
    assert batch["anchor_labels"].dtype == batch["dir_targets"].dtype == torch.int64
    for row in range(3):
        ours = batch["voxel_coords"][:, 0] == row
        found = (
            batch["voxels"][ours],
            batch["voxel_coords"][ours, 1:],
            batch["voxel_num_points"][ours],
        )
        assert all(map(np.array_equal, found, dm.voxels(rows_of(batch, row)[:, 1:], training=True)))
        assert batch["num_voxels"][row] == ours.sum()
        decoded = dm.targets.decode(
            batch["reg_targets"][row], dm.anchors, batch["dir_targets"][row]
        )
        boxes = batch["boxes"][row][batch["box_classes"][row] > 0]
        errors = (decoded[batch["anchor_labels"][row] > 0, None] - boxes).abs().amax(-1)
        assert errors.amin(1).max() < 1e-4 and errors.amin(0).max() < 1e-4


def test_the_database_holds_the_training_split_alone(own_streets, tmp_path):
    def database(*words):
        dm = load(own_streets, *CAR, f"cache.dir={tmp_path}", *words)
        dm.train_dataloader()
        return dm.pipeline._objects.database

    def cars(*frames):
        labels = (read_labels(own_streets / f"training/label_2/{n:06}.txt") for n in frames)
        return sum(names.count("Car") for names, _ in labels)

    assert len(database().boxes) == cars(*range(8))
    assert len(database("seed=1").boxes) == cars(*range(8))
    assert len(list(tmp_path.glob("derived-*/objects-*/points.bin"))) == 1
    assert len(database("dataset.exclude=['000000']").boxes) == cars(*range(1, 8))
    assert len(database("mode=train_noval").boxes) == cars(*range(9))
    (own_streets / "training/label_2/000003.txt").write_text("")
    assert len(database().boxes) == cars(*range(8))
    for path in tmp_path.glob("derived-*/objects-*/points.bin"):
        path.write_bytes(b"1234")
    with pytest.raises(DataError, match="Delete it"):
        database()


def test_seconds_format(streets):
    ours, theirs = (
        first(
            load(streets, "experiment=pointpillars_car", f"batch_format={name}").train_dataloader()
        )
        for name in ("densefeed", "second")
    )
    count, anchors = len(ours["voxels"]), 107136
    expected = {
        "voxels": ((count, 100, 4), torch.float32),
        "num_points": ((count,), torch.int32),
        "coordinates": ((count, 4), torch.int32),
        "num_voxels": ((2, 1), torch.int64),
        "anchors": ((2, anchors, 7), torch.float32),
        "anchors_mask": ((2, anchors), torch.uint8),
        "labels": ((2, anchors), torch.int32),
        "reg_targets": ((2, anchors, 7), torch.float32),
        "importance": ((2, anchors), torch.float32),
    }
    assert {key: (theirs[key].shape, theirs[key].dtype) for key in expected} == expected
    assert {key: value.shape for key, value in theirs["calib"].items()} == dict.fromkeys(
        ("rect", "Trv2c", "P2"), (2, 4, 4)
    )
    assert theirs["metadata"][0] == {"image_idx": int(ours["id"][0]), "image_shape": (375, 1242)}
    assert theirs["gt_names"] == ["Car"] * int(ours["box_classes"].sum())
    assert torch.equal(theirs["labels"], ours["anchor_labels"])
    positive = ours["anchor_labels"] > 0
    swapped = theirs["reg_targets"][..., [0, 1, 2, 4, 3, 5]]
    assert torch.allclose(swapped, ours["reg_targets"][..., :6], atol=1e-6)
    rotation = (theirs["reg_targets"] + theirs["anchors"])[positive][:, 6]
    assert torch.equal(rotation % (2 * np.pi) // np.pi, ours["dir_targets"][positive].float())
    assert "anchors_mask" not in first(load(streets, *CAR, "batch_format=second").val_dataloader())


def test_seconds_boxes_carry_kittis_rotation(streets):
    batch = first(load(streets, "batch_format=second").val_dataloader())
    _, labels = read_labels(streets / "training/label_2/000008.txt")
    assert batch["gt_boxes"][0, :, 3:].numpy() == pytest.approx(labels[:, [1, 2, 0, 6]], abs=1e-5)


def test_openpcdets_format(streets):
    ours, theirs = (
        first(load(streets, *CAR, "targets=none", f"batch_format={name}").train_dataloader())
        for name in ("densefeed", "openpcdet")
    )
    assert (theirs["batch_size"], theirs["frame_id"]) == (4, ours["id"])
    assert torch.equal(
        theirs["gt_boxes"], torch.cat([ours["boxes"], ours["box_classes"][..., None]], -1)
    )
    for key in ("points", "voxels", "voxel_coords", "voxel_num_points"):
        assert theirs[key].dtype == torch.float32 and torch.equal(theirs[key], ours[key].float())


def test_the_padded_layout_numbers_samples_for_each_device(streets):
    words = (
        "experiment=pointpillars_car",
        "batch_size=2",
        "num_gpus=2",
        "voxels.points_per_voxel=4",
    )
    flat, padded = (
        first(load(streets, *words, f"voxels.padded={on}").train_dataloader())
        for on in (False, True)
    )
    assert padded["voxels"].shape == (4, 12000, 4, 4)
    assert padded["voxel_coords"][:, :, 0].unique(dim=1).flatten().tolist() == [0, 1, 0, 1]
    real = torch.arange(12000) < padded["num_voxels"][:, None]
    for key in ("voxels", "voxel_num_points"):
        assert torch.equal(padded[key][real], flat[key]) and not padded[key][~real].any()
    assert torch.equal(padded["voxel_coords"][real][:, 1:], flat["voxel_coords"][:, 1:])
    assert torch.equal(padded["anchors_mask"], flat["anchors_mask"])


def test_fillers_and_the_test_set_have_no_labels(streets):
    dm = load(streets, *CAR, "segmentation=true")
    filler = BatchMaker(dm.catalog.sources("val"), dm.loaders.cache).arrays(
        [Key(0, 0, 1, filler=True)], Memory()
    )
    assert (filler["anchor_labels"] == -1).all() and (filler["point_labels"] == 255).all()
    assert not filler["importance"].any() and not filler["box_classes"].any()
    test = first(dm.test_dataloader())
    assert {"voxels", "anchors_mask", "point_index"} <= test.keys()
    assert not test.keys() & {"boxes", "anchor_labels", "point_labels"}


def test_point_labels_and_a_fixed_number_of_points(streets):
    whole = first(load(streets, "segmentation=true").val_dataloader())
    points, expected = whole["points"][:, 1:].numpy(), np.zeros(len(whole["points"]))
    for box, number in zip(whole["boxes"][0].numpy(), whole["box_classes"][0], strict=True):
        expected[plain.held(points, box)] = number
    assert expected.any() and (whole["point_labels"].numpy() != expected).sum() <= 2  # on a face

    dm = load(streets, "segmentation=true", "seg_keep_points=[5000,20000]", "aug=heavy")
    assert first(dm.train_dataloader())["num_points"].tolist() == [5000] * 8
    fixed, count = first(dm.val_dataloader()), len(points)
    assert torch.equal(fixed["points"], whole["points"][fixed["point_index"]])
    assert torch.equal(fixed["point_labels"][:count], whole["point_labels"])
    assert fixed["point_labels"][count:].tolist() == [255] * (20000 - count)


@pytest.mark.parametrize("depth", [1, 50])
def test_voxel_means_with_targets(streets, depth):
    words = ("voxels=pointpillars_car", f"voxels.points_per_voxel={depth}")
    voxels = first(load(streets, *words).val_dataloader())
    batch = first(load(streets, *words, "bcl_keep_voxels=9000").val_dataloader())
    means = voxels["voxels"].sum(1) / voxels["voxel_num_points"][:, None]
    count = len(means)
    assert batch["points"].shape == (9000, 5) and "voxels" not in batch
    assert torch.allclose(batch["points"][:count, 1:], means, atol=1e-4)
    assert not batch["points"][count:].any() and not batch["point_importance"][count:].any()
    assert (batch["point_classes"][count:] == -1).all() and (
        batch["point_labels"][count:] == 255
    ).all()
    assert torch.equal(batch["point_targets"].any(1), batch["point_classes"] > 0)
    assert (batch["point_classes"] > 0).any()


def test_the_builder(streets):
    dataset, grid = KittiObjectDataModule(root=streets, batch_size=2), Voxelizer(max_voxels_eval=99)
    cars = AnchorTargets({"Car": Anchor()})
    batch = first(build(dataset, True, grid, cars, multi_gpu=True, points_per_voxel=2))
    assert batch["voxels"].shape == (2, 17000, 2, 4) and batch["labels"].shape == (2, 70400)
    batch = first(build(dataset, False, grid, cars, generate_anchors_cache=False))
    assert batch["id"] == ["000008"] and len(batch["voxels"]) == 99 and "anchors" not in batch
    assert set(batch["gt_names"]) == {"Car"}
    batch = first(
        build(dataset, True, grid, segmentation=True, seg_keep_points=500, bcl_keep_voxels=9)
    )
    assert batch["seg_points"].shape == (2, 500, 4) and batch["seg_labels"].shape == (2, 500, 1)
    batch = first(build(dataset, True, None, cars, bcl_keep_voxels=300))
    assert batch["voxels"].shape == (2, 300, 4) and batch["reg_targets"].shape == (2, 300, 7)


def test_point_predictions_reach_every_point_of_the_scan(streets, tmp_path):
    whole = first(load(streets, "segmentation=true").val_dataloader())["point_labels"].numpy()
    dm = load(streets, "segmentation=true", "seg_keep_points=9000")
    batch = first(dm.val_dataloader())
    (path,) = dm.write_predictions(batch, batch["point_labels"][None], tmp_path)
    written = np.fromfile(path, "<u4")
    assert np.array_equal(written[batch["point_index"]], batch["point_labels"])
    assert len(whole) > 9000 and (written == whole).mean() > 0.99


@pytest.mark.parametrize(
    ("prediction", "words"),
    [
        ({"boxes": np.ones((2, 7))}, r"must hold boxes \[K,7\]"),
        ({"boxes": np.ones((1, 7)), "classes": [0], "scores": [1]}, "the classes are 1 to 3"),
        ({"boxes": np.ones((1, 7)), "classes": [1], "scores": [np.nan]}, "NaN"),
        (np.zeros(5), "set segmentation=true"),
    ],
)
def test_wrong_predictions(streets, tmp_path, prediction, words):
    dm = load(streets)
    with pytest.raises(ConfigError, match=words):
        dm.write_predictions(first(dm.val_dataloader()), [prediction], tmp_path)


def test_boxes_outside_the_picture_are_not_written(streets, tmp_path):
    dm = load(streets, "mode=test")
    boxes = [[x, y, -1, 4, 2, 1.5, 0] for x, y in ((-9, 0), (5, 30), (1, 1.2))]
    prediction = {"boxes": boxes, "classes": [1, 1, 2], "scores": [0.5] * 3}
    (path,) = dm.write_predictions(first(dm.test_dataloader()), [prediction], tmp_path)
    ((name, *_, left, top, right, bottom),) = (
        line.split()[:8] for line in path.read_text().splitlines()
    )
    assert (name, float(left), float(bottom)) == ("Pedestrian", 0, 374)
    assert float(right) == pytest.approx(621 - 725 * 0.2 / 3) and float(top) > 187


class Echo(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))

    def training_step(self, batch):
        return (self.weight - (batch["anchor_labels"] > 0).sum()) ** 2

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

    def predict_step(self, batch):
        pairs = zip(batch["boxes"], batch["box_classes"], strict=True)
        return [{"boxes": b[c > 0], "classes": c[c > 0], "scores": c[c > 0]} for b, c in pairs]


def test_under_a_trainer(streets, tmp_path):
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = pl.Trainer(max_epochs=1, callbacks=[PredictionWriter(tmp_path)], **quiet)
    model, dm = Echo(), load(streets, *CAR, "num_workers=2")
    trainer.fit(model, datamodule=dm)
    trainer.predict(model, datamodule=dm)
    assert model.weight > 10
    names = read_labels(streets / "training/label_2/000008.txt")[0]
    assert read_labels(tmp_path / "000008.txt")[0] == ["Car"] * names.count("Car")


def test_a_mixture_pastes_within_each_part(streets, tmp_path):
    other = shutil.copytree(streets, tmp_path / "other")
    parts = [
        f"+dataset.parts.{name}={{dataset:kitti_object,root:'{root}'}}"
        for name, root in (("a", streets), ("b", other))
    ]
    dm = densefeed.load(*CAR, "dataset=mix", *parts, "batch_size=16")
    batch = first(dm.train_dataloader())
    assert {name[0] for name in batch["id"]} == {"a", "b"} and batch["box_pasted"].any(1).all()
    assert dm.anchors.shape == (70400, 7)


@pytest.mark.parametrize(
    "words",
    [
        "experiment=second_all targets=second_car",
        "experiment=second_all aug=heavy voxels=pointpillars_car",
        "experiment=pointpillars_ped_cycle aug=second targets=none voxels=none voxels.max_voxels=5",
        "experiment=second_all aug.paste.up_to=3 targets.anchors.Car.matched=0.7",
        "targets=none targets.anchors.Car.matched=0.7 aug=basic",
    ],
)
def test_groups_can_be_overridden(streets, words):
    batch = first(load(streets, *words.split(), "batch_size=1").train_dataloader())
    assert batch["box_classes"].any()
