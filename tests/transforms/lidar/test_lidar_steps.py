"""Labels stay true through every step."""

import itertools
import json
import pickle
from dataclasses import dataclass

import numpy as np
import pytest

from densefeed import ConfigError
from densefeed.datamodules import KittiObjectDataModule
from densefeed.samples import Draws, LidarSample, read_only
from densefeed.transforms import HorizontalFlip, Step, lidar
from densefeed.transforms.lidar.scene import ObjectDatabase
from densefeed.transforms.step import Chain, named
from tests.support import plain_lidar as plain

STEPS = [
    lidar.DropBoxes(min_points=3, difficulty=[-1]),
    lidar.PasteObjects(up_to=12),
    lidar.PasteObjects(up_to={"a": 20}, clear=False),
    lidar.RandomObjectMotion(),
    lidar.RandomObjectMotion(clear=True),
    lidar.RandomSceneFlip("x"),
    lidar.RandomSceneFlip("y"),
    lidar.RandomSceneRotation((-180, 180)),
    lidar.RandomSceneScale((0.5, 2)),
    lidar.RandomSceneShift((1, 2, 3)),
    lidar.RangeFilter(),
    lidar.ShufflePoints(),
]
BOUNDS = (0, -15, -3, 30, 15, 1)


def filled(rng, boxes, each=20):

    local = rng.uniform(-0.49, 0.49, (len(boxes), each, 3)) * boxes[:, None, 3:6]
    level = (local[..., 0] + 1j * local[..., 1]) * np.exp(1j * boxes[:, 6:])
    return (np.stack([level.real, level.imag, local[..., 2]], -1) + boxes[:, None, :3]).reshape(
        -1, 3
    )


def numbered(places, start=0):
    """The last feature numbers the points, so that they can be followed."""
    return read_only(np.column_stack([places, start + np.arange(len(places))]), np.float32)


def make_scene(seed):
    rng = np.random.default_rng(seed)
    boxes, stored = plain.random_boxes(rng, 10, 40), plain.random_boxes(rng, 40, 40)
    background = rng.uniform((0, -20, -1.5), (40, 20, 0), (3000, 3))
    points = numbered(np.concatenate([filled(rng, boxes), background]))
    sample = LidarSample(points, boxes, rng.integers(0, 3, 10), rng.integers(-1, 3, 10))
    spans = np.arange(40)[:, None] * 20 + (0, 20)
    traits = rng.integers(1, 3, 40), rng.integers(-1, 3, 40)
    database = ObjectDatabase(numbered(filled(rng, stored), 10000), spans, stored, *traits)
    return lidar.Scene(sample, ("a", "b"), bounds=BOUNDS, database=database, label_points=True)


def run(steps, scene, seed=0):
    return Chain(named(steps)).run(scene, Draws(seed, 0, 0))


def test_every_step_is_listed():
    exported = (getattr(lidar, name) for name in lidar.__all__)
    in_scan_mixing = {lidar.PolarMix, lidar.LaserMix, lidar.DropPoints, lidar.JitterPoints}
    tested = {type(step) for step in STEPS} | in_scan_mixing
    assert tested == {kind for kind in exported if issubclass(kind, Step)}


@pytest.mark.parametrize(
    "steps", [*([step] for step in STEPS), STEPS[:2] + STEPS[3:]], ids=lambda s: len(s)
)
def test_boxes_keep_their_points_and_points_their_labels(steps):
    for seed in range(15):
        scene = make_scene(seed)
        sample, database, labels = scene.sample, scene.database, scene.point_labels.copy()
        before = sample.points.copy(), sample.boxes.copy(), sample.classes.copy()
        params = run(pickle.loads(pickle.dumps(steps)), scene, seed)
        assert json.loads(json.dumps(params)) == params
        assert all(map(np.array_equal, before, (sample.points, sample.boxes, sample.classes)))

        cloud, rows = scene.cloud()
        numbers, zoom = cloud[:, 3].astype(int), scene.matrix[2, 2]
        assert len(set(numbers)) == len(numbers)
        old = numbers < 10000
        assert np.array_equal(scene.point_labels[rows][old], labels[numbers[old]])
        pasted_classes = database.classes[(numbers[~old] - 10000) // 20]
        assert np.array_equal(scene.point_labels[rows][~old], pasted_classes)

        mirrored = np.linalg.det(scene.matrix) < 0
        for box, pasted in zip(scene.boxes, scene.traits["pasted"], strict=True):
            source = database if pasted else sample
            (was,) = source.boxes[np.isclose(source.boxes[:, 3:6], box[3:6] / zoom).all(1)]
            own = source.points[plain.held(source.points, was)]
            own = (
                own[(own[:, 3] - 10000) // 20 == np.flatnonzero((source.boxes == was).all(1))]
                if pasted
                else own
            )
            now = cloud[np.argsort(numbers)][np.isin(np.sort(numbers), own[:, 3])]
            expected = plain.in_box_frame(own, was) * zoom * (1, -1 if mirrored else 1, 1)
            assert plain.in_box_frame(now, box) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("first", STEPS[1:4] + STEPS[7:8], ids=lambda step: type(step).__name__)
def test_points_that_were_handed_out_never_change(first):
    scene = make_scene(0)
    run([first], scene)
    held = scene.points
    before = held.copy()
    run([lidar.RandomObjectMotion()], scene, seed=1)
    assert np.array_equal(held, before) and not np.array_equal(scene.points, before)


def test_objects_are_not_pasted_among_points_with_other_features():
    scene = make_scene(0)
    scene.points = scene.points[:, :3]
    with pytest.raises(ConfigError, match="have 3 features, and the objects to paste have 4"):
        run([lidar.PasteObjects()], scene)


def test_pasted_and_moved_boxes_overlap_nothing():
    pasted = moved = 0
    for seed in range(25):
        scene = make_scene(seed)
        run([lidar.PasteObjects(up_to=20)], scene, seed)
        changed, before = scene.traits["pasted"].copy(), scene.boxes
        assert (scene.traits["difficulty"][changed] != -1).all()
        for box in before[changed]:
            assert (scene.cloud()[0][plain.held(scene.cloud()[0], box), 3] >= 10000).all()
        run([lidar.RandomObjectMotion(std=(3, 3, 0))], scene, seed)
        shifted = (scene.boxes[:, :2] != before[:, :2]).any(1)
        assert not shifted[scene.traits["classes"] == 0].any()
        for boxes, new in ((before, changed), (scene.boxes, shifted)):
            for i, j in itertools.combinations(range(len(boxes)), 2):
                assert not (new[i] or new[j]) or plain.shared_area(boxes[i], boxes[j]) < 1e-4
        pasted, moved = pasted + changed.sum(), moved + shifted.sum()
    assert pasted > 200 and moved > 300


def test_pasting_fills_each_class_up_and_comes_first():
    scene = make_scene(0)
    had = np.bincount(scene.traits["classes"])
    run([lidar.PasteObjects(up_to={"b": had[2] + 3}, importance=0.5)], scene)
    new = scene.traits[scene.traits["pasted"]]
    assert 0 < len(new) <= 3 and set(new["classes"]) == {2} and set(new["importance"]) == {0.5}
    assert (scene.cloud()[0][: 20 * len(new), 3] >= 10000).all()
    assert run([lidar.PasteObjects(min_points=21)], make_scene(0)) == {
        "PasteObjects_0": {"objects": []}
    }


def test_clearing_leaves_a_moved_box_no_background():
    scene = make_scene(1)
    run([lidar.RandomObjectMotion(clear=True)], scene)
    cloud, rows = scene.cloud()
    assert len(cloud) < len(scene.points)
    for box in scene.boxes[scene.traits["classes"] > 0]:
        assert scene.point_labels[rows][plain.held(cloud, box)].all()


def test_each_axis_has_its_own_spread():
    shifts, motions = [], []
    for seed in range(400):
        lone = LidarSample(numbered(np.zeros((1, 3))), np.float64([[5, 0, 0, 4, 2, 2, 0]]))
        steps = [lidar.RandomObjectMotion((1, 2, 0.1), 30), lidar.RandomSceneShift((1, 2, 0.1))]
        motion, shift = run(steps, lidar.Scene(lone), seed).values()
        shifts.append(shift["shift"])
        motions += motion["motions"]
    assert np.std(shifts, 0) == pytest.approx([1, 2, 0.1], rel=0.12)
    assert np.std(motions, 0) == pytest.approx([1, 2, 0.1, np.radians(30) / 3**0.5], rel=0.12)


def test_filters():
    scene = make_scene(2)
    x, y = scene.boxes[:, :2].T
    kept = scene.boxes[(x < 30) & (abs(y) < 15)]
    run([lidar.RangeFilter(), lidar.DropBoxes(difficulty=[-1, 2])], scene)
    assert 0 < len(kept) < 10 and np.array_equal(scene.boxes, kept)
    assert set(scene.traits["difficulty"][scene.traits["classes"] > 0]) <= {0, 1}
    run([lidar.DropBoxes(min_points=1000)], scene)
    assert not scene.traits["classes"].any()


@dataclass
class KeepLeft(Step[lidar.Scene]):
    def apply(self, target, params):
        target.order = target.order[target.points[target.order, 1] > 0]


def test_a_users_step_sees_the_scene_as_it_stands(streets):
    aug = [lidar.RandomSceneFlip(p=1), KeepLeft(), lidar.ShufflePoints()]
    dm = KittiObjectDataModule(root=streets, aug=aug, segmentation=True)
    batch = dm.replay(0, id="000000").batch
    scans_of, record = dm.catalog.locate("000000", "train")
    source = scans_of.read(record, dm.loaders.cache).points
    assert len(batch["points"]) == (source[:, 1] < 0).sum()
    assert np.array_equal(batch["points"][:, 1:], source[batch["point_index"]] * (1, -1, 1, 1))


def assign(name, make):
    return lambda scene: setattr(scene, name, make(scene))


SLIPS = {
    "fewer points": (assign("points", lambda s: s.points[:-100]), "through scene.order"),
    "more points": (assign("points", lambda s: np.r_[s.points, s.points]), "scene.add_points"),
    "two columns": (assign("points", lambda s: s.points[:, :2]), "3 or more"),
    "other features": (lambda s: s.add_points(np.zeros((1, 5))), "5 features to a scene with 4"),
    "a mask as order": (assign("order", lambda s: s.points[:, 0] < 20), "must list row numbers"),
    "a negative row": (assign("order", lambda s: np.r_[s.order, -1]), "not a row of scene.points"),
    "a row too far": (lambda s: s.order.put(0, len(s.points)), "not a row of scene.points"),
    "fewer boxes": (assign("boxes", lambda s: s.boxes[1:]), "scene.keep_boxes"),
    "short boxes": (assign("boxes", lambda s: s.boxes[:, :6]), "scene.boxes was given the shape"),
    "rows as a mask": (lambda s: s.keep_boxes(np.arange(len(s.boxes))), "one bool for each"),
    "a short mask": (lambda s: s.keep_boxes([True]), "one bool for each"),
}
OBJECT_STEPS = [lidar.PasteObjects(), lidar.RandomObjectMotion(), lidar.ShufflePoints()]


@pytest.mark.parametrize("place", range(4))
@pytest.mark.parametrize("name", SLIPS)
def test_a_slip_in_a_users_step_is_named_wherever_it_stands(name, place):
    (slip, message), scene = SLIPS[name], make_scene(0)
    run(OBJECT_STEPS[:place], scene)
    with pytest.raises(ConfigError, match=message):
        slip(scene)
        run(OBJECT_STEPS[place:], scene)
        scene.cloud()


@pytest.mark.parametrize("place", range(4))
def test_added_points_reach_the_cloud_with_their_label(place):
    scene = make_scene(0)
    run([*OBJECT_STEPS[:place], lidar.RandomSceneFlip(p=1)], scene)
    scene.order = scene.order[:50].tolist()
    scene.add_points([[1, 2, 30, -1]])
    scene.add_points([[4, 5, 60, -2]], label=2)
    run(OBJECT_STEPS[place:], scene)
    cloud, rows = scene.cloud()
    labelled = np.column_stack([cloud, scene.point_labels[rows]])[cloud[:, 3] < 0]
    assert sorted(labelled.tolist()) == [[1, 2, 30, -1, 255], [4, 5, 60, -2, 2]]


def test_a_list_is_voxelised_like_an_array():
    voxels, coords, counts = lidar.Voxelizer()([[1.01, 0.01, 0.01]] * 2)
    assert (voxels.shape, coords.tolist(), counts.tolist()) == ((1, 5, 3), [[30, 800, 20]], [2])


def test_steps_that_cannot_work_are_refused():
    with pytest.raises(ConfigError, match="not a step for LiDAR"):
        KittiObjectDataModule(aug=[HorizontalFlip()])
    with pytest.raises(ConfigError, match="Put it before the steps that move the scene"):
        KittiObjectDataModule(aug=[lidar.RandomSceneFlip(), lidar.PasteObjects()])


def affine(linear):
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = linear, (1, -2, 0.5)
    return matrix


PITCH = affine([[0.96, 0, 0.28], [0, 1, 0], [-0.28, 0, 0.96]])


@pytest.mark.parametrize(
    "scales", [(1, 1, -1), (1, 1, 1.5), (2, 2, 1), (1, -1, -1), (-2, -2, -2), (1.5, 0.5, 1)]
)
def test_boxes_hold_their_points_under_a_mirror_in_z_or_an_uneven_scale(scales):
    scene = make_scene(0)
    if abs(scales[0]) != abs(scales[1]):  # only boxes that lie along x or y stay square
        scene.boxes = np.column_stack([scene.boxes[:, :6], np.arange(10) * np.pi / 2])
    before = [plain.held(scene.points, box) for box in scene.boxes]
    scene.transform(np.diag([-1.0, 1, 1, 1]))
    scene.transform(affine(np.diag(scales)))
    run([lidar.RandomSceneRotation()], scene)
    assert np.any(before, 1).all()
    np.testing.assert_array_equal([plain.held(scene.points, box) for box in scene.boxes], before)


@pytest.mark.parametrize("matrix", [PITCH, affine(np.diag([2, 1, 1])), affine(np.diag([1, 1, 0]))])
def test_a_matrix_that_spoils_boxes_moves_only_a_scene_without_them(matrix):
    with pytest.raises(ConfigError, match="tilts, shears or flattens"):
        (scene := make_scene(0)).transform(matrix)
    bare = lidar.Scene(LidarSample(scene.points))
    bare.transform(matrix)
    expected = scene.points[:, :3] @ matrix[:3, :3].T + matrix[:3, 3]
    np.testing.assert_allclose(bare.cloud()[0][:, :3], expected, atol=1e-4)


@pytest.mark.parametrize("matrix", [np.eye(3), affine(np.eye(3)).T, affine(np.eye(3) * np.nan)])
def test_a_matrix_that_is_no_motion_is_refused(matrix):
    with pytest.raises(ConfigError, match=r"finite \[4,4\] matrix"):
        make_scene(0).transform(matrix)


@dataclass
class SpoilBox(Step):
    column: int
    value: float
    in_place: bool

    def apply(self, scene, params):
        boxes = scene.boxes if self.in_place else scene.boxes.copy()
        boxes[0, self.column] = self.value
        if not self.in_place:
            scene.boxes = boxes


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize(("column", "value"), [(0, np.nan), (6, np.inf), (4, -1.0)])
def test_a_box_that_a_step_spoils_is_refused(streets, column, value, in_place):
    aug = [SpoilBox(column, value, in_place), lidar.RangeFilter()]
    dm = KittiObjectDataModule(root=streets, aug=aug, num_workers=0)
    with pytest.raises(ConfigError, match=r"box 0 of scene\.boxes .* must be finite"):
        plain.first(dm.train_dataloader())
