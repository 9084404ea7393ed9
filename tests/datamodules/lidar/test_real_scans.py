"""Against numbers that other programs measured on real scans."""

import json

import numpy as np
import pytest
import torch

import densefeed
from densefeed.checks.lidar import examine
from densefeed.formats.kitti import CLASSES
from densefeed.loading.cache import Cache
from densefeed.transforms.lidar import Voxelizer
from densefeed.transforms.lidar.boxes import count_points
from tests.support.decoding import read_labels
from tests.support.plain_lidar import first, load

# Points, points in view, voxels, pillars, and each box's difficulty and points in view.
FRAMES = {
    "000000": (115384, 20285, 16825, 3384, [0], [377]),
    "000001": (120268, 18630, 15470, 6815, [1, -1, -1], [71, 9, 18]),
    "000006": (110089, 19473, 15027, 5627, [-1, 0, 0, 1], [9, 64, 321, 26]),
    "000007": (122798, 19423, 15901, 7935, [0, -1, -1, 1], [182, 20, 5, 25]),
    "000008": (122555, 17238, 13092, 3945, [-1, 1, -1, 1, 1, 0], [1325, 1900, 881, 659, 55, 162]),
    "000076": (
        *(114380, 20061, 15341, 3576, [1, 0, 2, 0, 1, 0, 0, 0, 2]),
        [542, 281, 143, 378, 153, 121, 72, 86, 57],
    ),
    "000142": (
        *(114338, 16565, 12212, 3253, [-1, 1, -1, 1, 2, 2, 1, 1, 1, -1, 1, -1, 1, 1]),
        [4, 728, 2003, 837, 297, 38, 30, 22, 43, 18, 135, 646, 442, 329],
    ),
    "000217": (
        *(122036, 19137, 15484, 5321, [-1, 1, 1, 2, 1, 0, 2, -1]),
        [1640, 614, 45, 126, 18, 697, 599, 10],
    ),
}
PILLARS = {"size": (0.16, 0.16, 4), "range": (0, -39.68, -3, 69.12, 39.68, 1)}


def samples(root, *words):
    (source,) = load(root, "mode=val_notrain", *words).catalog.sources("val")
    return {record.id: source.read(record, Cache()) for record in source.index}


def test_counts_of_points_boxes_and_voxels(real_kitti):
    whole, in_view = samples(real_kitti, "dataset.field_of_view=false"), samples(real_kitti)
    assert in_view.keys() == FRAMES.keys()
    for frame, sample in in_view.items():
        assert FRAMES[frame] == (
            len(whole[frame].points),
            len(sample.points),
            len(Voxelizer(max_voxels=99999)(sample.points)[0]),
            len(Voxelizer(**PILLARS)(sample.points)[0]),
            sample.difficulty.tolist(),
            count_points(sample.points, sample.boxes.copy()).tolist(),
        )
        assert not examine(sample).problems
    sample = whole["000008"]
    assert count_points(sample.points, sample.boxes.copy()).tolist() == [
        6035,
        1900,
        1041,
        659,
        55,
        162,
    ]
    assert sample.boxes[1] == pytest.approx(
        [8.149, 1.186, -0.843, 3.68, 1.5, 1.57, 2 * np.pi - 3.471], abs=1e-3
    )


@pytest.mark.parametrize("batch_format", ["densefeed", "second"])
@pytest.mark.parametrize("experiment", ["second_car", "pointpillars_car"])
def test_targets_equal_seconds(real_kitti, experiment, batch_format):
    expected = json.loads((real_kitti.parent / "second_targets.json").read_text())[experiment]
    words = (f"experiment={experiment}", f"batch_format={batch_format}", "aug=none")
    dm, found = load(real_kitti, *words, "mode=train_noval", "batch_size=1"), {}
    for batch in dm.train_dataloader():
        second = batch_format == "second"
        labels = batch["labels" if second else "anchor_labels"][0].numpy()
        found[batch["id"][0]] = {
            "voxels": len(batch["voxels"]),
            "points_kept": batch["num_points" if second else "voxel_num_points"].sum().item(),
            "positive": (labels > 0).sum(),
            "ignored": (labels < 0).sum(),
            "positive_index": np.flatnonzero(labels > 0).tolist(),
        }
    assert {frame: found[frame] for frame in expected} == expected


@pytest.mark.parametrize("settings", [{}, {"max_voxels": 5000}, PILLARS | {"max_voxels": 2000}])
def test_voxels_equal_spconvs(real_kitti, settings):
    spconv = pytest.importorskip("spconv.pytorch.utils")
    ours = Voxelizer(**settings)
    theirs = spconv.PointToVoxel(ours.size, ours.range, 4, ours.max_voxels, ours.points_per_voxel)
    for sample in samples(real_kitti).values():
        for points in (sample.points, np.random.default_rng(0).permutation(sample.points)):
            for mine, expected in zip(ours(points), theirs(torch.tensor(points)), strict=True):
                assert np.array_equal(mine, expected.numpy())
            *_, counts, voxels = theirs.generate_voxel_with_id(torch.tensor(points))
            assert np.array_equal(ours.locate(points, len(counts)), voxels.numpy())


@pytest.mark.parametrize("batch_format", ["densefeed", "second"])
def test_labels_come_back_as_result_files(real_kitti, tmp_path, batch_format):
    every = f"dataset.classes=[{','.join(CLASSES)}]"
    dm = load(real_kitti, "mode=val_notrain", every, f"batch_format={batch_format}")
    batch = first(dm.val_dataloader())
    keys = ("gt_boxes", "gt_classes") if batch_format == "second" else ("boxes", "box_classes")
    predictions = [
        {
            "boxes": boxes[classes > 0],
            "classes": classes[classes > 0],
            "scores": classes[classes > 0] / 10,
        }
        for boxes, classes in zip(*(batch[key] for key in keys), strict=True)
    ]
    paths = dm.write_predictions(batch, predictions, tmp_path)
    assert len(paths) == 8
    for path in paths:
        source = real_kitti / "training" / "label_2" / path.name
        (names, rows), (true_names, true_rows) = read_labels(path), read_labels(source)
        assert names == true_names
        assert rows[:, :7] == pytest.approx(true_rows[:, :7], abs=2e-4)
        for line, true in zip(
            path.read_text().splitlines(), source.read_text().splitlines(), strict=False
        ):
            line, true = line.split(), true.split()
            assert len(line) == 16
            assert float(line[3]) == pytest.approx(float(true[3]), abs=0.07)
            if true[0] == "Car":  # people's 2D boxes were drawn apart from their 3D ones
                assert np.float64(line[4:8]) == pytest.approx(np.float64(true[4:8]), abs=4)


def test_pasted_objects_stand_on_the_road_plane(real_kitti):
    still = [f"aug.{step}.p=0" for step in ("objects", "flip_y", "turn", "rescale")]
    dm = load(
        real_kitti, "experiment=second_car", "dataset.road_planes=true", "batch_size=4", *still
    )
    batch, scenes = first(dm.train_dataloader()), samples(real_kitti)
    assert batch["box_pasted"].sum() > 10
    for frame, boxes, pasted in zip(batch["id"], batch["boxes"], batch["box_pasted"], strict=True):
        plane = np.loadtxt(real_kitti / "training" / "planes" / f"{frame}.txt", skiprows=3)
        to_camera = scenes[frame].camera[1] @ scenes[frame].camera[2]
        for x, y, z, _, _, height, _ in boxes[pasted].tolist():
            assert plane @ to_camera @ (x, y, z - height / 2, 1) == pytest.approx(0, abs=1e-4)


def test_semantic_kitti(real_data, tmp_path):
    def batch_of(folder, *words):
        dm = load(
            real_data / "lidar" / folder, "mode=val_notrain", *words, dataset="semantic_kitti"
        )
        return dm, first(dm.val_dataloader())

    dm, batch = batch_of("derived/SemanticKITTI")
    assert batch["id"] == ["00/000700", "00/000750"]
    assert batch["num_points"].tolist() == [85962, 86139]
    labels = batch["point_labels"].split(batch["num_points"].tolist())
    chosen = [*map(dm.class_names.index, ("car", "road", "building", "vegetation")), 255]
    assert [scan.bincount()[chosen].tolist() for scan in labels] == [
        [1654, 17934, 13256, 28992, 2025],
        [316, 10191, 12118, 32682, 1668],
    ]

    dm, batch = batch_of("SemanticKITTI")
    known = batch["point_labels"] != 255
    (path,) = dm.write_predictions(batch, [batch["point_labels"] * known], tmp_path)
    assert path == tmp_path / "sequences/00/predictions/000000.label"
    stored = np.fromfile(dm.listing.store.name("sequences/00/labels/000000.label"), "<u4")
    assert known.sum() == 47
    assert np.array_equal(np.fromfile(path, "<u4")[known], stored[known])


@pytest.mark.parametrize(
    ("experiment", "grid", "anchor_shape", "classes"),
    [
        ("second_car", (1408, 1600, 40), (2, 200, 176), "Car"),
        ("second_all", (1056, 1280, 40), (8, 160, 132), "Car Cyclist Pedestrian Van"),
        ("pointpillars_car", (432, 496, 1), (2, 248, 216), "Car"),
        ("pointpillars_ped_cycle", (296, 248, 1), (4, 248, 296), "Cyclist Pedestrian"),
    ],
)
def test_experiments(real_kitti, experiment, grid, anchor_shape, classes):
    dm = densefeed.load(f"experiment={experiment}", f"dataset.root={real_kitti}", "batch_size=4")
    assert (dm.voxels.grid, dm.anchor_shape) == (grid, anchor_shape)
    assert dm.class_names == tuple(classes.split())
    batch = first(dm.train_dataloader())
    assert batch["box_pasted"].any()
    assert batch["anchor_labels"].shape == (4, np.prod(anchor_shape))
    assert set(batch["anchor_labels"].unique().tolist()) == {
        -1,
        *batch["box_classes"].unique().tolist(),
    }
