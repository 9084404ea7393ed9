"""Box geometry, voxels and targets against their plain versions."""

import os
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
import torch
from numba.core.registry import cpu_target

from densefeed import ConfigError
from densefeed.samples import read_only
from densefeed.transforms.kernels import copying
from densefeed.transforms.lidar import Anchor, AnchorTargets, Voxelizer, point_sets, streaming
from densefeed.transforms.lidar import boxes as kernels
from densefeed.transforms.lidar.anchors import AnchorMap
from tests.support import plain_lidar as plain

WILD = np.float32([np.nan, np.inf, -np.inf, 3e38, -3e38, 1e10, 0, 1e-40])
GRID = Voxelizer((0.25, 0.25, 4), (0, -10, -3, 20, 10, 1))
CLASSES = {
    "Car": Anchor(sizes=[(3.9, 1.6, 1.56), (5, 2, 2)]),
    "Walker": Anchor([(0.8, 0.6, 1.7)], -0.6, 0.35, 0.2, yaws=[0, 1, 2]),
}


def cloud(rng, count, features=4, wild=0.0):
    points = rng.uniform(-2, 2, (count, features)).astype(np.float32)
    points[:, :2] = rng.uniform((-1, -11), (21, 11), (count, 2))
    spoilt = rng.random(points.shape) < wild
    points[spoilt] = rng.choice(WILD, spoilt.sum())
    return read_only(points, np.float32)


def targets_of(anchor_map, boxes, classes, weights, coords):
    count = len(anchor_map.anchors)
    mask = np.empty(count, bool)
    shapes = ((count, np.int32), ((count, 7), np.float32), (count, np.uint8), (count, np.float32))
    out = tuple(np.full(shape, 77, dtype) for shape, dtype in shapes)
    anchor_map.mask(coords, mask)
    anchor_map.assign(boxes, classes, weights, mask, out)
    return mask, *out


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("shuffled", [True, False])
def test_owners_are_the_first_boxes_that_hold_the_points(seed, shuffled):
    rng = np.random.default_rng(seed)
    points = cloud(rng, 20000 + seed, 3 + seed % 3, wild=0.001)
    boxes = plain.random_boxes(rng, seed * 6)
    if not shuffled:  # as in a scan, where most boxes are passed over
        points = read_only(points[np.lexsort([points[:, 1], np.floor(points[:, 0])])], np.float32)
    expected = np.full(len(points), -1)
    with np.errstate(invalid="ignore"):
        for number in reversed(range(len(boxes))):
            expected[plain.held(points, boxes[number])] = number
    assert np.array_equal(kernels.find_owners(points, boxes), expected)


def test_overlap_agrees_with_opencv():
    rng = np.random.default_rng(0)
    pairs = plain.random_boxes(rng, 6000, spread=6).reshape(-1, 2, 7)
    areas = np.array([plain.shared_area(*pair) for pair in pairs])
    found = np.array([kernels.overlap(*pair) for pair in pairs])
    assert 500 < found.sum() < 2500
    assert found[areas > 1e-4].all() and not found[areas == 0].any()
    outer, inner = np.float64([[0, 0, 0, 9, 9, 1, 0.3], [1, 0, 0, 1, 1, 1, 1.0]])
    assert kernels.overlap(outer, inner) and kernels.overlap(inner, outer)


def test_of_two_clashing_candidates_the_later_or_the_earlier_class_survives():
    twins, nothing = np.float64([[5, 0, 0, 4, 2, 2, 0], [6, 0, 0, 4, 2, 2, 1]]), np.empty((0, 7))
    assert kernels.admit(nothing, twins, np.array([1, 1])).tolist() == [False, True]
    assert kernels.admit(nothing, twins, np.array([1, 2])).tolist() == [True, False]


def test_shuffling_is_uniform():
    orders = [tuple(kernels.shuffled(np.arange(4, dtype=np.int32), seed)) for seed in range(12000)]
    permutations, counts = np.unique(orders, axis=0, return_counts=True)
    assert len(permutations) == 24 and (np.sort(permutations) == range(4)).all()
    assert abs(counts - 500).max() < 90


@pytest.mark.parametrize(
    ("count", "features", "depth", "limit"),
    [(0, 4, 5, 10), (1, 4, 1, 1), (4000, 4, 3, 9999), (4000, 4, 2, 150), (3001, 5, 1500, 40)],
)
def test_voxels_equal_the_plain_ones(count, features, depth, limit):
    points = cloud(np.random.default_rng(count), count, features, wild=0.02)
    voxelizer = Voxelizer((0.8, 1, 2), GRID.range, depth, limit)
    for found, expected in zip(voxelizer(points), plain.voxelize(points, voxelizer), strict=True):
        assert np.array_equal(found, expected, equal_nan=True)


@pytest.mark.parametrize("count", [2**15 - 1, 2**15, 2**17])
def test_many_voxels_equal_the_plain_ones(count):
    points = cloud(np.random.default_rng(count), count, 3)
    voxelizer = Voxelizer((0.1, 0.1, 0.5), GRID.range, 2, 70000)
    found = voxelizer(points)
    assert all(map(np.array_equal, found, plain.voxelize(points, voxelizer)))
    assert len(found[0]) > count / 2


def guarded(shape, dtype, offset):
    """An array that starts `offset` values past a cache line, and a check of what surrounds it."""
    size, memory = np.prod(shape), np.full(np.prod(shape) + 256, 77, dtype)
    start = 64 + -memory.ctypes.data % 64 // memory.itemsize + offset

    def intact():
        return (memory[:start] == 77).all() and (memory[start + size :] == 77).all()

    return memory[start : start + size].reshape(shape), intact


@pytest.mark.parametrize("features", [3, 4])
@pytest.mark.parametrize("count", [0, 1, 63, 700])
def test_streamed_arrays_are_written_whole_and_no_further(features, count):
    rng = np.random.default_rng(count)
    points, mask = cloud(rng, count, features), rng.random(count) < 0.5
    columns, members = kernels.columns_of(points), GRID.group(points).members
    expected = plain.voxelize(points, GRID)[0]
    for offset in range(16):
        numbered, numbered_intact = guarded((count + 9 * offset, 1 + features), np.float32, offset)
        streaming.fill_numbered(points, 3, numbered, columns)
        assert (numbered[:, 0] == 3).all() and numbered_intact()
        assert np.array_equal(numbered[:count, 1:], points) and not numbered[count:, 1:].any()

        voxels, voxels_intact = guarded((len(expected) + offset, 5, features), np.float32, offset)
        streaming.fill_voxels(points, members, voxels, columns)
        assert np.array_equal(voxels[: len(expected)], expected)
        assert not voxels[len(expected) :].any() and voxels_intact()

        kinds = (count, np.int32), ((count, 7), np.float32), (count, np.uint8), (count, np.float32)
        out, checks = zip(*(guarded(*kind, offset) for kind in kinds), strict=True)
        streaming.fill_background(mask, out)
        assert np.array_equal(out[0], mask - 1) and np.array_equal(out[3], mask)
        assert not out[1].any() and not out[2].any() and all(intact() for intact in checks)


@pytest.mark.parametrize("slow", [False, True])
def test_either_kind_of_cpu_streams_the_same_values(slow, monkeypatch):
    cpu = cpu_target.target_context.codegen().magic_tuple()[1]
    monkeypatch.setattr(copying, "_SLOW_PAST_THE_CACHE", [cpu] if slow else [])

    @numba.njit
    def stream(source, target):
        copying.stream_values(source, 0, target, 0, len(source))
        copying.fence()

    for count in (0, 5, 16, 1000):
        for offset in range(16):
            target, intact = guarded(count, np.float32, offset)
            stream(source := np.arange(count, dtype=np.float32), target)
            assert np.array_equal(target, source) and intact()
    code = stream.inspect_llvm(stream.signatures[0])
    assert ("llvm.prefetch" in code, "!nontemporal" in code) == (slow, not slow)


@pytest.mark.parametrize("seed", range(12))
def test_the_assigner_equals_the_all_pairs_one(seed):
    rng = np.random.default_rng(seed)
    targets = AnchorTargets(CLASSES, 2, ("ends", "centers")[seed % 2], min_voxels=seed % 3)
    anchor_map = AnchorMap(targets, GRID)
    boxes, classes = plain.random_boxes(rng, 4 * seed), rng.integers(1, 3, 4 * seed)
    weights, coords = rng.random(len(boxes), np.float32), GRID(cloud(rng, 300))[1]
    mask, labels, codes, directions, importance = targets_of(
        anchor_map, boxes, classes, weights, coords
    )

    anchors = anchor_map.anchors
    low, high = (
        np.floor((e - np.float32([0, -10])) / np.float32(0.25)).clip(0, 79)
        for e in plain.snapped(anchors)
    )
    under = ((coords[:, :0:-1] > low[:, None]) & (coords[:, :0:-1] <= high[:, None])).all(-1).sum(1)
    assert np.array_equal(mask, under >= targets.min_voxels)

    anchor_classes = np.repeat([1, 1, 1, 1, 2, 2, 2], 40 * 40)
    thresholds = [(0.6, 0.45), (0.35, 0.2)]
    expected, owners, matched = plain.assign(
        anchors, anchor_classes, thresholds, mask, boxes, classes
    )
    positive = expected > 0
    assert np.array_equal(labels, expected) and positive.sum() >= seed
    assert np.array_equal(importance, np.where(matched, np.append(weights, 1)[owners], mask))
    assert not codes[~positive].any() and not directions[~positive].any()
    assert np.array_equal(
        codes[positive], targets.encode(boxes[owners[positive]], anchors[positive])
    )
    codes[:, 6] += np.pi * rng.integers(-1, 2, len(codes))  # all that a sine loss can promise
    decoded = targets.decode(codes, anchors, directions)[positive]
    assert decoded.numpy() == pytest.approx(boxes[owners[positive]], abs=1e-4)


def test_decode_inverts_encode():
    rng, targets = np.random.default_rng(0), AnchorTargets(CLASSES)
    boxes, anchors = (torch.tensor(plain.random_boxes(rng, 600)).float() for _ in range(2))
    boxes, anchors = boxes.reshape(3, 200, 7), anchors[:200]
    assert torch.allclose(targets.decode(targets.encode(boxes, anchors), anchors), boxes, atol=1e-4)
    code = targets.encode([6, 2, 1, 8, 3, 1, 0.5], [1, 2, 0, 4, 3, 2, 0.1])
    assert code.tolist() == pytest.approx([1, 0, 0.5, np.log(2), 0, -np.log(2), 0.4])


def test_the_first_anchors_are_seconds():
    pillars = Voxelizer((0.16, 0.16, 4), (0, -39.68, -3, 69.12, 39.68, 1))
    anchors = AnchorMap(AnchorTargets({"Car": Anchor()}, 2, "centers"), pillars, True).anchors
    assert anchors[[0, 1, 216, 248 * 216]] == pytest.approx(
        np.array(
            [
                (x, y, -1, 1.6, 3.9, 1.56, r)
                for x, y, r in [
                    (0.16, -39.52, 0),
                    (0.48, -39.52, 0),
                    (0.16, -39.2, 0),
                    (0.16, -39.52, 1.57),
                ]
            ]
        ),
        abs=1e-5,
    )


@pytest.mark.parametrize("seeded", [False, True])
def test_a_fixed_number_of_points_keeps_the_far_ones(seeded):
    rng = np.random.default_rng(0) if seeded else None
    points = np.zeros((100, 4), np.float32)
    points[::5, 0] = 40
    far = set(range(0, 100, 5))
    some, few, many = (point_sets.keep_far(points, count, rng) for count in (30, 10, 250))
    assert len(some) == len(set(some)) == 30 and set(some) > far
    assert len(few) == len(set(few)) == 10 and set(few) < far
    assert len(many) == 250 and many[:100].tolist() == list(range(100))
    assert len(point_sets.keep_far(points[:0], 5, rng)) == 0


def test_targets_for_points():
    box = np.float64([[10, 0, 0, 4, 2, 2, -np.pi / 2]])  # taken as heading along +y
    points = read_only(np.array([[9.75, 0.5, 0.5, 0], [10, 1.5, 0, 0]]), np.float32)
    owners, targets = point_sets.point_targets(points, box)
    distances = np.array([1.5, 2.5, 0.75, 1.25, 0.5, 1.5])
    assert owners.tolist() == [0, -1] and not targets[1].any()
    assert targets[0] == pytest.approx([*distances / (1 + distances), 0.5])


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: AnchorMap(AnchorTargets(CLASSES, 3), GRID), "stride is 3, which does not divide"),
        (lambda: Voxelizer((0.3, 0.25, 4), GRID.range), "66.6667 x 80 x 1 cells"),
        (lambda: Voxelizer(range=(0, 0, 0, 1, -1, 1)), "the lowest corner and then"),
        (lambda: Anchor(matched=0.3), "must not exceed matched"),
        (lambda: GRID(np.zeros((5, 2))), "must be .N,3 or more"),
    ],
)
def test_wrong_settings(make, words):
    with pytest.raises(ConfigError, match=words):
        make()


def test_wild_values_stay_within_bounds():
    anchor_map = AnchorMap(AnchorTargets(CLASSES, 2, min_voxels=1), GRID)
    for seed in range(60):
        rng = np.random.default_rng(seed)
        points, boxes = cloud(rng, 200, wild=0.3), plain.random_boxes(rng, 4)
        boxes[rng.integers(4, size=3), rng.integers(7, size=3)] = rng.choice(WILD, 3)
        owners, coords = kernels.find_owners(points, boxes), GRID(points)[1]
        assert owners.min() >= -1 and owners.max() < 4
        assert (coords >= 0).all() and (coords < GRID.grid[::-1]).all()
        labels = targets_of(anchor_map, boxes, np.ones(4, int), np.ones(4, np.float32), coords)[1]
        assert set(labels.tolist()) <= {-1, 0, 1}


@pytest.mark.skipif(not os.environ.get("CI"), reason="compiles every kernel a second time")
def test_with_bounds_checks(tmp_path):
    checked = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path), "CI": ""}
    checked["NUMBA_OPT"] = "0"  # the checks are the same, and compiling is much shorter
    files = [__file__, str(Path(__file__).with_name("test_lidar_steps.py"))]
    assert (
        subprocess.run([sys.executable, "-m", "pytest", "-q", *files], env=checked).returncode == 0
    )
