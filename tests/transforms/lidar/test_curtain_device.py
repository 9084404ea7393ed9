"""The planners, the device and the first sweep, against slow versions and published figures."""

import itertools
import math

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from scipy.spatial import KDTree
from scipy.stats import entropy

from benchmarks.plain_curtain import PlainCurtain
from densefeed import ConfigError
from densefeed.transforms.lidar.curtain import CurtainDevice, SparsifyReturn, paths, policies
from densefeed.transforms.lidar.curtain.depth import SCAN_CAMERA, Camera, DepthImage
from densefeed.transforms.lidar.curtain.uncertainty import Uncertainty
from tests.support.decoding import read_cloud, read_depth

CAMERA, GROUND = Camera(375, 1242, 725.0), (0.0, -40.0, 70.4, 40.0)
SLOPES = (np.arange(1242) + 0.5 - 621) / 725
NINE = (
    *("DPOptimizedPolicy", "GreedyDPTiesRandom", "GreedyDPTiesMinVel", "MaxEntropy"),
    *("FixedParallel15", "FixedParallel30", "FixedParallel45", "RandomParallel"),
    "ParallelMaxEntropy",
)
DEVICE = CurtainDevice()


def random_scores(seed, smoothness=3):
    noise = np.random.default_rng(seed).standard_normal((2, 200, 176))
    logits = gaussian_filter(noise, (0, smoothness, smoothness))
    return (1 / (1 + np.exp(4 - 2 * logits / logits.std()))).astype(np.float32)


def place(policy, scores, device=DEVICE, seed=0):
    unsure = None if policy in policies.FLAT else Uncertainty.of_scores(scores, GROUND)
    return policies.place(policy, unsure, device, CAMERA, np.random.default_rng(seed))


def sense(scene, curtain, keep=None):
    return DEVICE.sense(scene, curtain, keep or SparsifyReturn(), np.random.default_rng(0))


def wall(depth):
    return DepthImage(np.full((375, 1242), round(depth * 1000), np.uint16), 0.001, 725.0)


@pytest.fixture(scope="module")
def street(streets):
    return DepthImage(read_depth(streets / "training/depth_2/000000.png"), 0.01, 725.0)


def small_graphs():
    for seed in range(150):
        rng = np.random.default_rng(seed)
        shape = tuple(rng.integers(1, 6, 2))
        rewards = rng.integers(0, 3, shape) if seed % 2 else rng.random(shape)  # ties, or none
        angles = -np.sort(-rng.random(shape))
        yield rewards.astype(np.float32), angles, rng.uniform(0.05, 0.6)


def test_the_dynamic_programme_equals_brute_force():
    crossed = []
    for rewards, angles, limit in small_graphs():
        rays, nodes = rewards.shape
        every = np.array(list(itertools.product(range(nodes), repeat=rays)))
        turns = np.diff(angles[range(rays), every], axis=1)
        allowed = (abs(turns) < limit).all(1)
        merits = rewards[range(rays), every].sum(1, float)
        ranking = np.lexsort([(turns**2).sum(1), -merits, ~allowed])
        wanted = every[ranking[0]] if allowed.any() else [-1] * rays
        found = paths.best_path(rewards, angles, limit, paths.first_movable(angles, limit))
        assert found.tolist() == list(wanted)
        crossed.append(allowed.any())
    assert 10 < sum(crossed) < 140


@pytest.mark.parametrize("calm", [False, True])
def test_a_greedy_path_takes_the_best_node_in_reach(calm):
    for rewards, angles, limit in small_graphs():
        luck = np.random.default_rng(0).random(len(rewards))
        path = paths.greedy_path(rewards, angles, limit, luck, calm)
        assert rewards[0, path[0]] == rewards[0].max()
        for ray in range(1, len(path)):
            turns = abs(angles[ray] - angles[ray - 1, path[ray - 1]])
            if turns.min() >= limit:
                assert (path[ray:] == -1).all()
                break
            best = (turns < limit) & (rewards[ray] == rewards[ray, turns < limit].max())
            assert best[path[ray]]
            assert not calm or turns[path[ray]] == turns[best].min()


def test_plan_and_returns_equal_the_plain_version(street):
    plain = PlainCurtain(*CAMERA, (200, 176))
    for scores in (random_scores(0), random_scores(1, 0.5), random_scores(2).round()):
        angles, curtain = plain.plan(scores), place("DPOptimizedPolicy", scores)
        lit = abs(np.degrees(angles) - 90) <= 40
        assert np.array_equal(lit, ~np.isnan(curtain))
        # The device makes the planned curtain as it is, so both have the laser on the right.
        assert np.allclose(np.arctan2(curtain, SLOPES * curtain - 3)[lit], angles[lit], atol=1e-9)
        theirs = plain.simulate(angles, street.values * 0.01)
        assert len(theirs) > 100
        np.testing.assert_allclose(sense(street, curtain), theirs, atol=1e-4)


@pytest.mark.parametrize("policy", NINE)
@pytest.mark.parametrize("device", [DEVICE, CurtainDevice(baseline=0.2, max_turn=0.1)])
def test_every_curtain_obeys_the_speed_limit(policy, device):
    for seed in range(3):
        curtain = place(policy, random_scores(seed, seed), device, seed)
        columns = np.flatnonzero(~np.isnan(curtain))
        angles = np.degrees(np.arctan2(curtain, SLOPES * curtain - device.baseline))[columns]
        assert len(columns) > 100
        assert (abs(np.diff(angles)) <= device.max_turn * np.diff(columns) + 1e-9).all()
        assert abs(angles - 90).max() <= 40 + 1e-9


def test_the_mirror_lags_behind_a_jump_and_then_catches_up():
    curtain = DEVICE.steer(np.where(SLOPES < 0, 40.0, 10.0), CAMERA)
    lagging = np.flatnonzero((curtain > 10.001) & (curtain < 39.999))
    # 16.7 - 4.3 degrees, at the 0.21 a column less the 0.07 by which the target runs the other way.
    assert lagging[0] == 621 and len(lagging) == pytest.approx(12.4 / (0.21 + 0.073), abs=2)


def test_the_optimised_policy_covers_the_most_uncertainty():
    unsure = Uncertainty.of_scores(scores := random_scores(3), GROUND)
    assert np.allclose(unsure.bits, entropy([scores, 1 - scores], base=2).mean(0), atol=2e-4)
    wide = CurtainDevice(laser_fov=179)

    def covered(policy):
        x = place(policy, scores, wide)
        x, y = x[x < 70.4], (-x * SLOPES)[x < 70.4]
        rows = np.floor((y + 40) / 0.4).astype(int)
        return (unsure.bits[rows % 200, (x / 0.4).astype(int)] * (abs(y) < 40)).sum()

    assert covered(NINE[0]) > max(map(covered, NINE[1:3] + NINE[4:]))


def test_flat_and_peak_policies_stand_where_they_should():
    scores = np.zeros((1, 200, 176), np.float32)
    scores[0, :, 50] = 0.5  # x = 20.2
    scores[0, :60, 10] = scores[0, 140:, 10] = 0.4  # nearer, but out of view
    wanted = {"FixedParallel15": 15, "FixedParallel30": 30, "FixedParallel45": 45}
    for policy, depth in (wanted | {"ParallelMaxEntropy": 20.2, "MaxEntropy": 20.2}).items():
        assert place(policy, scores)[200:1100] == pytest.approx(depth)
    depths = [place("RandomParallel", scores, seed=seed)[700] for seed in range(200)]
    assert 5 <= min(depths) < 7 and 58 < max(depths) <= 60


@pytest.mark.parametrize(
    ("baseline", "depth", "figure"),
    [(3, 5, 0.021), (3, 15, 0.147), (3, 30, 0.576), (3, 45, 1.29), (3, 60, 2.30), (0.2, 15, 2.1)],
)
def test_thickness_has_the_published_figures(baseline, depth, figure):
    ahead = CurtainDevice(baseline).thickness(np.array([float(depth)]), Camera(1, 1, 725.0))[0]
    assert round(ahead, len(str(figure).split(".")[1])) == figure


@pytest.mark.parametrize("depth", [5.0, 16.0, 45.0])
def test_a_wall_returns_on_the_curtain_and_not_beyond_its_thickness(depth):
    curtain = DEVICE.steer(np.full(1242, depth), CAMERA)
    thickness = DEVICE.thickness(curtain, CAMERA)
    heights = -depth * (np.arange(375) + 0.5 - 187.5) / 725
    on = sense(wall(depth), curtain)
    assert len(on) == np.isfinite(curtain).sum() * ((heights >= -3) & (heights <= 2)).sum()
    assert on[:, 3].min() >= 254 / 255 - 1e-6
    half = sense(wall(depth + thickness[700] / 2), curtain)
    assert np.allclose(half[:, 0], depth)  # on the curtain, and not on the wall
    in_column = np.isclose(half[:, 1], -depth * SLOPES[700])
    assert half[in_column, 3].mean() == pytest.approx(0.5, abs=0.03)
    for side in (-1, 1):
        beyond = wall(depth + side * 1.05 * np.nanmax(thickness))
        assert not len(sense(beyond, curtain, SparsifyReturn(pos_intensity_thresh=1)))


def test_sparsifying_keeps_the_bright_and_a_share_of_the_rest(street):
    curtain = DEVICE.steer(np.full(1242, 30.0), CAMERA)
    every = DEVICE.sense(street, curtain, None, np.random.default_rng(0))
    assert len(every) == np.isfinite(curtain).sum() * 145  # the rows within 3 m of the camera
    low = every[every[:, 2] <= 1]
    bright = np.rint(low[:, 3] * 255) >= 100
    assert np.array_equal(sense(street, curtain, SparsifyReturn(1, 100)), low[bright])
    some = sense(street, curtain, SparsifyReturn(1, 100, 0.25))
    assert len(np.unique(some, axis=0)) == bright.sum() + (~bright).sum() // 4


def test_a_mirror_too_slow_for_any_path_is_named():
    with pytest.raises(ConfigError, match=r"curtain\.device\.max_turn is 0\.0001"):
        place("DPOptimizedPolicy", random_scores(0), CurtainDevice(max_turn=1e-4))


def test_one_beam_takes_a_point_from_each_sector_of_a_slice(street):
    def sectors(points):
        sector, part = np.divmod(np.degrees(np.arctan2(points[:, 1], points[:, 0])) / 0.4, 1)
        return {s: abs(part - 0.5)[sector == s].min() for s in set(sector)}

    cloud, beam = street.cloud().astype(float), street.lidar(1).astype(float)
    wanted = sectors(cloud[(cloud[:, 2] > -0.325) & (cloud[:, 2] < -0.275)])
    assert len(beam) == len(wanted) > 100
    assert sectors(beam) == pytest.approx(wanted, abs=1e-4)
    assert (abs(beam[:, 2] + 0.3) < 0.025).all() and (beam[:, 3] == 1).all()


@pytest.mark.parametrize("beams", [2, 4, 32])
def test_more_beams_make_a_wider_fan(beams):
    x, y, z, _ = wall(20).lidar(beams).T
    elevations = np.degrees(np.arctan2(z, np.hypot(x, y)))
    wanted = np.linspace(-1, 1, beams) * 26.9 * beams / 64 / 2
    gaps = abs(elevations[:, None] - wanted)
    assert gaps.min(1).max() < 0.05  # half a pixel
    assert np.bincount(gaps.argmin(1)).tolist() == pytest.approx([81.16 / 0.08] * beams, rel=0.01)


def test_a_real_scan_projects_to_its_nearest_points(real_kitti):
    scan = read_cloud(str(real_kitti / "training/velodyne/000008.bin"))
    depth, nearest = DepthImage.of_scan(scan), {}
    focal = 348 / math.tan(math.radians(82 / 2))
    for x, y, z, _ in scan[scan[:, 0] > 0.1].tolist():
        pixel = math.floor(128 - focal * z / x), math.floor(348 - focal * y / x)
        if 0 <= pixel[0] < 256 and 0 <= pixel[1] < 696 and x < 80:
            nearest[pixel] = min(x, nearest.get(pixel, x))
    wanted = np.zeros(SCAN_CAMERA[:2])
    wanted[tuple(np.transpose(list(nearest)))] = list(nearest.values())
    assert len(nearest) > 15000
    assert (abs(depth.values * depth.unit - wanted) > 0.0011).sum() < 10  # on a pixel's border
    cloud = depth.cloud()
    assert (KDTree(scan[:, :3]).query(cloud[:, :3])[0] < cloud[:, 0] / focal + 0.002).all()
