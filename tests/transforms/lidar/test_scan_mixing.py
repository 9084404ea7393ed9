"""PolarMix, LaserMix, and the steps on single points."""

import functools
import math

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import densefeed
from densefeed import ConfigError
from densefeed.datamodules import SemanticKittiDataModule, SyntheticLidarDataModule
from densefeed.pictures.lidar import draw
from densefeed.pictures.sheet import Shot
from densefeed.samples import Draws, LidarSample
from densefeed.transforms import lidar as L
from densefeed.transforms.step import Chain
from tests.support.batches import first
from tests.support.mixes import assert_repeatable, telling_scans


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    settings = telling_scans(tmp_path_factory.mktemp("scans"))
    return functools.partial(
        SemanticKittiDataModule, **settings, global_batch_size=2, num_workers=0
    )


def turned(point, degrees):
    place = complex(*point[:2]) * np.exp(1j * math.radians(degrees))
    return [place.real, place.imag, *point[2:]]


def plain_scan(root, name, params):
    points = np.fromfile(root / f"sequences/00/velodyne/{name[-6:]}.bin", "<f4").reshape(-1, 4)
    return [turned(point, params["turn"]["degrees"]) for point in points.tolist()]


def plain_polarmix(ours, theirs, drawn):
    def swapped(point):
        azimuth, start = -math.degrees(math.atan2(point[1], point[0])), drawn["start"]
        return start is not None and start < azimuth < start + 180

    things = [turned(p, angle) for angle in drawn["turns"] for p in theirs if p[3] < 8]
    assert [angle // 120 for angle in drawn["turns"]] == [0, 0, 1] and drawn["turns"][0] == 0
    return [p for p in ours if not swapped(p)] + [p for p in theirs if swapped(p)] + things


def plain_lasermix(ours, theirs, drawn):
    def band(point):
        pitch = math.degrees(math.atan2(point[2], math.hypot(*point[:2])))
        return int((3 - min(max(pitch, -25 + 1e-5), 3 - 1e-5)) / 28 * drawn["bands"])

    return [p for p in ours if band(p) % 2 == 0] + [p for p in theirs if band(p) % 2]


@pytest.mark.parametrize("shifted", [False, True])
@pytest.mark.parametrize(
    ("step", "plain"), [(L.PolarMix(), plain_polarmix), (L.LaserMix(), plain_lasermix)]
)
def test_a_mix_equals_a_plain_one_about_the_sensor(scans, step, plain, shifted):
    shift = L.RandomSceneShift((3, 3, 3), p=float(shifted))
    dm, kinds = scans(aug={"turn": L.RandomSceneRotation(), "shift": shift, "mix": step}), set()
    for replay in (dm.replay(epoch, position) for epoch in range(7) for position in range(4)):
        params = replay.params[0]
        drawn, partner = params["mix"], params["mix"]["partner"]
        assert partner["id"] in dm.ids("train")
        ours, theirs = (plain_scan(dm.root, *s) for s in ((replay.id, params), partner.values()))
        expected = np.array(plain(ours, theirs, drawn))
        expected[:, :3] += params["shift"]["shift"] if shifted else 0
        np.testing.assert_allclose(replay.batch["points"][:, 1:], expected, atol=1e-4)
        assert replay.batch["point_labels"].tolist() == expected[:, 3].astype(int).tolist()
        kinds.add(drawn.get("bands") or drawn["start"] is None)
    assert kinds in ({3, 4, 5, 6}, {False, True})


EVERY_STEP = [
    *(L.DropPoints(), L.LaserMix(), L.RandomSceneFlip(), L.PolarMix()),
    *(L.JitterPoints(), L.RandomSceneScale(), L.ShufflePoints()),
]


@pytest.mark.parametrize("settings", [{}, {"seg_keep_points": 300}])
def test_every_point_keeps_its_label_and_none_is_validations(scans, settings):
    batch = first(scans(aug=EVERY_STEP, num_augments=4, **settings).train_dataloader())
    remission = batch["points"][:, 4]
    assert batch["point_labels"].long().equal(remission.long())
    assert set((remission % 1 * 10).round().tolist()) == {0, 1, 2, 3}
    assert (batch["point_index"] == -1).any() and batch["point_index"].max() < 400


def test_mixed_scans_depend_on_their_place_alone(scans, monkeypatch):
    assert_repeatable(functools.partial(scans, aug=EVERY_STEP), monkeypatch)


@pytest.mark.parametrize("kind", [L.PolarMix, L.LaserMix])
def test_scans_with_boxes_are_not_mixed(kind):
    with pytest.raises(ConfigError, match=r"aug\.mix cuts scans apart.*would not stay true"):
        SyntheticLidarDataModule(aug={"mix": kind()}, segmentation=True)
    assert "mix" in SyntheticLidarDataModule(aug={"mix": kind(p=0)}).describe_steps()


def test_a_misspelt_thing_is_refused(scans):
    with pytest.raises(ConfigError, match=r"aug\.mix\.things names the class persn.*person"):
        scans(aug={"mix": L.PolarMix(things=["persn"])}).setup()


def after(step, sample):
    Chain({"step": step}).run(scene := L.Scene(sample), Draws(0, 0, 0))
    return scene


def test_dropout_takes_the_drawn_share():
    points = np.random.default_rng(0).random((20_000, 4), np.float32)
    scene = after(L.DropPoints(0.9), LidarSample(points))
    kept, rows = scene.cloud()
    assert 1 - len(kept) / len(points) == pytest.approx(scene.params["step"]["share"], abs=0.01)
    assert len(kept) < len(points) and (kept == points[rows]).all()


def test_jitter_is_normal_and_clipped_and_moves_no_point_into_or_out_of_a_box():
    points = np.random.default_rng(0).uniform(-3, 3, (20_000, 4)).astype(np.float32)
    moves = after(L.JitterPoints(0.1, 0.3), LidarSample(points)).cloud()[0] - points
    assert moves[:, :3].std(0) == pytest.approx([0.1] * 3, rel=0.03) and not moves[:, 3].any()
    assert np.abs(moves).max() == pytest.approx(0.3, abs=1e-5)

    boxes = np.array([[0, 0, 0, 3, 2, 2, 0.4], [1, 0.5, 0, 2, 2, 1, -1]])  # they overlap
    moved = after(L.JitterPoints(0.1, 0.3), LidarSample(points, boxes)).cloud()[0]
    for box in boxes:

        def held(cloud, box=box):
            local = Rotation.from_euler("z", -box[6]).apply(cloud[:, :3] - box[:3])
            return (np.abs(local) < box[3:6] / 2).all(1)

        assert (held(moved) == held(points)).all() and (held(points + moves) != held(points)).any()
    assert (moved != points).any(1).mean() > 0.95


@pytest.mark.parametrize("name", ["polarmix", "lasermix"])
def test_a_mix_is_switched_on_by_name_and_the_preview_shows_its_partner(scans, name):
    data = ["dataset=semantic_kitti", f"dataset.root={scans().root}", "dataset.train_sequences=[0]"]
    points = ["aug.dropout.p=1", "aug.jitter.p=1"]
    dm = densefeed.load(*data, "batch_size=2", "aug=basic", f"aug.{name}.p=1", *points)
    plans, batch = dm.loaders.training_maker().alone(key := dm.loaders.order().key(0, 0))
    assert {"dropout", "jitter"} < plans[0].params.keys()
    partner = plans[0].params[name]["partner"]["id"]
    assert (
        f"source of partner {partner}" in draw(dm, Shot(key, plans[0].sample, plans, batch)).panels
    )
