"""The kernels that are written in vector instructions, against plain NumPy and SciPy."""

import os
import subprocess
import sys

import numpy as np
import pytest
from scipy.ndimage import map_coordinates

from densefeed.compiled import _KNOWN_BY_VERSION
from densefeed.fingerprint import Fingerprint
from densefeed.samples import read_only
from densefeed.transforms.affine import Affine
from densefeed.transforms.kernels.frames import shrink_upright
from densefeed.transforms.kernels.upright import warp_upright
from densefeed.transforms.kernels.vectors import Vector
from densefeed.transforms.lidar.point_rows import flagged, gather, new_flags
from densefeed.transforms.render import warp_flow

# These lie on both sides of each block size.
LENGTHS = [1, 2, 7, 8, 9, 15, 16, 17, 31, 32, 33, 64, 101]


def random_case(rng):
    height, width, rows, columns = (int(length) for length in rng.choice(LENGTHS, 4))
    xx, yy = rng.choice([-1, 1], 2) * rng.choice([0.3, 1, 1.9, 2, 2.1, 5], 2)
    x0, y0 = rng.uniform(0, width), rng.uniform(0, height)
    y, x = np.indices((rows, columns))
    return (height, width), Affine(xx, 0.0, x0, 0.0, yy, y0), np.array([yy * y + y0, xx * x + x0])


def test_a_frame_is_written_inside_its_box_and_nowhere_else():
    rng = np.random.default_rng(0)
    for _ in range(200):
        size, to_source, places = random_case(rng)
        source = read_only(rng.integers(0, 256, (*size, 3), np.uint8))
        rows, columns = places.shape[1:]
        top, left = int(rng.integers(rows)), int(rng.integers(columns))
        bottom, right = int(rng.integers(top, rows)) + 1, int(rng.integers(left, columns)) + 1
        frame = np.full((3, rows, columns), 7, np.uint8)
        expected = frame.astype(float)
        for channel, plane in enumerate(expected):
            exact = map_coordinates(source[..., channel], places, float, order=1, mode="nearest")
            plane[top:bottom, left:right] = exact[top:bottom, left:right]
        warp_upright(source, to_source.floats(), (top, left, bottom, right), frame)
        assert np.abs(frame - expected).max() < 1.5


def test_an_antialiased_shrink_keeps_a_flat_colour():
    rng = np.random.default_rng(0)
    for _ in range(50):
        size, to_source, places = random_case(rng)
        source = read_only(np.full((*size, 3), (10, 130, 250), np.uint8))
        frame = np.zeros((3, *places.shape[1:]), np.uint8)
        shrink_upright(source, to_source.floats(), (0, 0, *places.shape[1:]), frame)
        assert (frame.transpose(1, 2, 0) == (10, 130, 250)).all()


def test_flow_is_interpolated_and_is_unknown_beside_an_unknown_vector():
    rng = np.random.default_rng(0)
    for _ in range(200):
        size, to_source, places = random_case(rng)
        clean = rng.normal(0, 5, (*size, 2)).astype(np.float32)
        unknown = rng.random(size) < 0.05
        source = clean.copy()
        source[unknown, rng.integers(2)] = rng.choice([np.nan, np.inf, -1e10])
        rows, columns = places.shape[1:]
        flow, valid = np.ones((2, rows, columns), np.float32), np.ones((rows, columns), bool)
        spans = np.tile(np.int32([0, columns]), (rows, 1))
        warp_flow(np.asfortranarray(source), (to_source, to_source), spans, flow, valid)

        touched, u, v = (
            map_coordinates(plane, places, float, order=1, mode="nearest")
            for plane in (unknown.astype(float), clean[..., 0], clean[..., 1])
        )
        assert (valid == (touched == 0)).all()
        expected = np.where(valid, [u / to_source.xx, v / to_source.yy], 0)
        np.testing.assert_allclose(flow, expected, atol=1e-4)


@pytest.mark.parametrize("features", [3, 4, 5])
def test_gathered_points_are_moved_and_keep_their_other_features(features):
    rng = np.random.default_rng(features)
    for count in [0, *LENGTHS, 513]:
        points = rng.normal(0, 9, (600, features)).astype(np.float32)
        order, matrix = rng.permutation(600)[:count].astype(np.int32), rng.normal(size=(4, 4))
        cloud, finite = gather(read_only(points), order, matrix, (0,) * features)
        moved = points[order, :3] @ matrix[:3, :3].T + matrix[:3, 3]
        np.testing.assert_allclose(cloud[:, :3], moved, atol=1e-4)
        assert finite and (cloud[:, 3:] == points[order, 3:]).all()
        if count:
            points[order[-1], -1] = -np.inf
            assert not gather(read_only(points), order, matrix, (0,) * features)[1]


@pytest.mark.parametrize("dtype", [np.uint16, np.uint32])
def test_flagged_equals_flatnonzero(dtype):
    rng = np.random.default_rng(0)
    for count in [0, *LENGTHS, 30_000]:
        for share in (0, 0.5, 1):
            flags = new_flags(count)
            flags[:count] = rng.random(count) < share
            assert flagged(flags, np.empty(0, dtype)).tolist() == np.flatnonzero(flags).tolist()


@pytest.mark.slow
def test_with_bounds_checks_on_a_cpu_without_vector_extensions(tmp_path):
    settings = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CPU_NAME": "generic", "NUMBA_OPT": "0"}
    environment = os.environ | settings | {"NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "not bounds_checks"]
    assert subprocess.run(command, env=environment).returncode == 0


def test_the_cache_of_compiled_code_notices_a_change_to_a_vector_operation(monkeypatch):
    def digest():
        return Fingerprint(warp_upright, _KNOWN_BY_VERSION).digest

    before = digest()
    assert digest() == before
    monkeypatch.setattr(Vector, "join", Vector.take)
    assert digest() != before
