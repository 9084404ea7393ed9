import json

import numpy as np
import pytest

from densefeed import DataError
from densefeed.datamodules import NuScenesLidarsegDataModule
from tests.support import nuscenes_tree
from tests.support.checking import check
from tests.support.trees import save

# Each of the 32 categories, and the number that the devkit's LidarsegClassMapper gives it.
CATEGORIES = {
    "noise": 0, "animal": 0, "human.pedestrian.adult": 7, "human.pedestrian.child": 7,
    "human.pedestrian.construction_worker": 7, "human.pedestrian.personal_mobility": 0,
    "human.pedestrian.police_officer": 7, "human.pedestrian.stroller": 0,
    "human.pedestrian.wheelchair": 0, "movable_object.barrier": 1, "movable_object.debris": 0,
    "movable_object.pushable_pullable": 0, "movable_object.trafficcone": 8,
    "static_object.bicycle_rack": 0, "vehicle.bicycle": 2, "vehicle.bus.bendy": 3,
    "vehicle.bus.rigid": 3, "vehicle.car": 4, "vehicle.construction": 5,
    "vehicle.emergency.ambulance": 0, "vehicle.emergency.police": 0, "vehicle.motorcycle": 6,
    "vehicle.trailer": 9, "vehicle.truck": 10, "flat.driveable_surface": 11, "flat.other": 12,
    "flat.sidewalk": 13, "flat.terrain": 14, "static.manmade": 15, "static.other": 0,
    "static.vegetation": 16, "vehicle.ego": 0,
}  # fmt: skip
STORED = (np.arange(260) % 32).astype(np.uint8)
NUMBERS = np.array(list(CATEGORIES.values()))[STORED]
LAST = "scene-0103-scan4"


@pytest.fixture
def root(tmp_path):
    root = nuscenes_tree.write(tmp_path / "nuScenes")
    rows = [{"token": name, "name": name, "index": n} for n, name in enumerate(CATEGORIES)]
    save(root / "v1.0-mini/category.json", json.dumps(rows[::-1]))
    for path in root.glob("samples/LIDAR_TOP/*"):
        points = np.fromfile(path, "<f4")
        points[:2] = 0.5  # This point lies on the car, and has a label like any other.
        points.tofile(path)
        save(root / f"lidarseg/v1.0-mini/{path.name[:-8]}_lidarseg.bin", STORED.tobytes())
    return root


def module(root, **settings):
    return NuScenesLidarsegDataModule(root=root, batch_size=1, num_workers=0, **settings)


@pytest.mark.parametrize("sweeps", [1, 3])
def test_each_point_of_the_key_scan_has_the_devkits_class(root, sweeps):
    dm = module(root, sweeps=sweeps)
    *_, batch = dm.val_dataloader()
    assert batch["id"] == [LAST] and len(dm.ids("train")) == 3
    stored = np.fromfile(root / f"samples/LIDAR_TOP/{LAST}.pcd.bin", "<f4").reshape(-1, 5)
    assert np.array_equal(batch["points"][:260, 1:5], stored[:, :4])
    labels = batch["point_labels"].numpy()
    assert np.array_equal(labels[:260], np.where(NUMBERS, NUMBERS - 1, 255))
    assert round(len(labels) / 260) == sweeps and (labels[260:] == 255).all()
    assert dm.class_names[3] == "car" and dm.num_classes == 16
    assert not check(module(root))


def test_predictions_have_the_submissions_layout_and_the_devkits_miou(root, tmp_path, cli):
    dm, out = module(root, sweeps=2), tmp_path / "out"
    for batch in dm.val_dataloader():
        labels = batch["point_labels"].clone()
        labels[(labels == 255) | (labels == 0)] = 3  # Barriers and ignored points become cars.
        dm.write_predictions(batch, [labels], out)
    saved = np.fromfile(out / f"lidarseg/mini_val/{LAST}_lidarseg.bin", np.uint8)
    assert np.array_equal(saved, np.where(NUMBERS < 2, 4, NUMBERS))
    assert json.loads((out / "mini_val/submission.json").read_text())["meta"]["use_lidar"]
    words = ("dataset=nuscenes_lidarseg", f"dataset.root={root}", f"prediction_dir={out}")
    assert cli("command=score", *words).summary["metrics"]["miou"] == pytest.approx(14.5 / 16)


def test_the_test_set_needs_no_labels(tmp_path):
    dm = module(nuscenes_tree.write(tmp_path / "data", "v1.0-test"), mode="test")
    *_, batch = dm.test_dataloader()
    (path,) = dm.write_predictions(batch, [np.full(260, 15)], tmp_path / "out")
    assert path == tmp_path / f"out/lidarseg/test/{LAST}_lidarseg.bin"
    assert path.read_bytes() == bytes([16] * 260)
    assert (tmp_path / "out/test/submission.json").exists()


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("v1.0-mini/category.json", b'[{"name": "noise"}]', "Unpack the lidarseg download last"),
        (f"lidarseg/v1.0-mini/{LAST}_lidarseg.bin", bytes(259), "has 259 labels"),
        (f"lidarseg/v1.0-mini/{LAST}_lidarseg.bin", bytes([40] * 260), "holds the value 40"),
    ],
    ids=["table", "length", "value"],
)
def test_faulty_labels_are_refused(root, name, data, message):
    save(root / name, data)
    with pytest.raises(DataError, match=message):
        list(module(root).val_dataloader())
