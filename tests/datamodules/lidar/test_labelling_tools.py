"""Clouds and boxes as labelCloud and SUSTechPOINTS save them, and labels that are not read."""

import codecs
import json

import numpy as np
import pytest

from densefeed import ConfigError, DataError, DataWarning
from densefeed.datamodules import LidarFolderDataModule
from densefeed.formats.cloud_fields import decode_fields
from tests.support import scans
from tests.support.plain_lidar import first
from tests.support.trees import save

BOX = [5, 2, -1, 4, 2, 1.5, -2]


def module(root, mode="val_notrain", **settings):
    return LidarFolderDataModule(root=root, mode=mode, num_workers=0, **settings)


def boxes_of(root, **settings):
    return first(module(root, **settings).val_dataloader())["boxes"][0].numpy()


def xyz(*values):
    return dict(zip("xyz", values, strict=True))


def sustech(roll=0, name="Car", size=BOX[3:6]):
    place = {"position": xyz(*BOX[:3]), "scale": xyz(*size), "rotation": xyz(roll, 0, BOX[6])}
    return [{"psr": place, "obj_type": name, "obj_id": "1"}]


def centroid(yaw):
    size = dict(zip(("length", "width", "height"), BOX[3:6], strict=True))
    return {"centroid": xyz(*BOX[:3]), "dimensions": size, "rotations": xyz(0, 0, yaw)}


def vertices():
    base = [(-1, -1), (-1, 1), (1, 1), (1, -1)]
    x, y, z = (np.array([(*corner, up) for up in (-1, 1) for corner in base]) * BOX[3:6] / 2).T
    turned = (x + 1j * y) * np.exp(1j * BOX[6])
    return {"vertices": (np.column_stack([turned.real, turned.imag, z]) + BOX[:3]).tolist()}


def labelcloud(root, shape, chosen=None):
    save(root / "pointclouds/a.bin", scans.cloud(0).tobytes())
    save(root / "labels/a.json", json.dumps({"objects": [{"name": "cart", **shape}]}))
    if chosen:
        save(root / "labels/_classes.json", json.dumps({"classes": [], "format": chosen}))
    return root


def scene(root, content, name="0"):
    save(root / f"lidar/{name}.bin", scans.cloud(0).tobytes())
    save(root / f"label/{name}.json", json.dumps(content))
    return root


def test_the_reported_sustech_scene(real_data):
    root = real_data / "reported/sustech_pcd"
    with pytest.warns(DataWarning, match="roll and pitch"):
        batch = first((dm := module(root)).val_dataloader())
    data = (root / "lidar/000950.pcd").read_bytes().partition(b"DATA binary\n")[2]
    stored = np.frombuffer(data, "<f4", 11_374 * 12).reshape(-1, 12)
    np.testing.assert_array_equal(batch["points"][:, 1:], stored[:, [0, 1, 2, 4]])
    entries = json.loads((root / "label/000950.json").read_text())
    assert [dm.class_names[k - 1] for k in batch["box_classes"][0]] == [
        e["obj_type"] for e in entries
    ]
    for box, entry in zip(batch["boxes"][0].tolist(), entries, strict=True):
        position, scale, rotation = (entry["psr"][key] for key in ("position", "scale", "rotation"))
        assert box[:6] == pytest.approx([*position.values(), *scale.values()], abs=1e-5)
        assert np.exp(1j * box[6]) == pytest.approx(np.exp(1j * rotation["z"]), abs=1e-5)


@pytest.mark.filterwarnings("ignore:.*no intensity")
def test_the_reported_labelcloud_folder(real_data):
    batch = first((dm := module(real_data / "reported/labelcloud_json")).val_dataloader())
    assert dm.class_names == ("cart",) and batch["box_classes"].tolist() == [[1]]
    wanted = [-0.191, -0.236, 0.080, 0.75, 0.55, 0.15, np.radians(235 - 360)]
    np.testing.assert_allclose(batch["boxes"][0], [wanted], atol=1e-3)
    assert len(batch["points"]) == 8636


@pytest.mark.parametrize("kind", ["ascii", "binary"])
@pytest.mark.parametrize(
    "columns",
    [
        "FIELDS x y z\nSIZE 4 4 4\nTYPE F F F\n",
        "FIELDS x _ y z\nSIZE 4 1 4 4\nTYPE F U F F\nCOUNT 1 0 1 1\n",
    ],
)
def test_a_pcd_with_no_count_or_an_empty_field(columns, kind):
    head = f"VERSION .7\n{columns}WIDTH 2\nHEIGHT 1\nPOINTS 2\nDATA {kind}\n".encode()
    body = b"0 1 2\n3 4 5\n" if kind == "ascii" else np.arange(6, dtype="<f4").tobytes()
    fields = {name: v.tolist() for name, v in decode_fields(head + body, "a.pcd").items()}
    assert fields == {"x": [0, 3], "y": [1, 4], "z": [2, 5]}


@pytest.mark.parametrize(
    ("shape", "chosen"),
    [
        (centroid(np.degrees(BOX[6]) % 360), "centroid_abs"),
        (centroid(BOX[6]), "centroid_rel"),
        (vertices(), None),
    ],
)
def test_each_labelcloud_format_gives_the_same_box(tmp_path, shape, chosen):
    np.testing.assert_allclose(boxes_of(labelcloud(tmp_path, shape, chosen)), [BOX], atol=1e-6)


def test_the_unit_of_angles_is_never_guessed_nor_served_from_a_cache(tmp_path):
    root, disk = tmp_path / "data", {"cache": "disk", "cache_dir": tmp_path / "cache"}
    with pytest.raises(DataError, match=r"a\.json .*dataset\.angle_unit"):
        boxes_of(labelcloud(root, centroid(3)))
    for unit, yaw in (("radians", 3), ("degrees", np.radians(3))):
        assert boxes_of(root, angle_unit=unit, **disk)[0, 6] == pytest.approx(yaw)
    with pytest.raises(DataError, match=r"235.*dataset\.angle_unit=degrees"):
        boxes_of(labelcloud(root, centroid(235), "centroid_rel"))


def test_scenes_and_clouds_that_are_not_labelled_yet(tmp_path):
    scene(tmp_path / "a", sustech(name="traffic cone\0"))
    scene(tmp_path / "b", {"objs": sustech()})
    scene(tmp_path / "b", [], "1")
    save(tmp_path / "b/lidar/2.bin", scans.cloud(0).tobytes())
    save(path := tmp_path / "a/label/0.json", codecs.BOM_UTF8 + path.read_bytes())
    with pytest.warns(DataWarning, match=r"1 cloud .*b/lidar/2\.bin"):
        batch = first((dm := module(tmp_path)).val_dataloader())
    assert batch["id"] == ["a/0", "b/0", "b/1"] and dm.class_names == ("Car", "traffic_cone")
    assert batch["box_classes"].tolist() == [[2], [1], [0]]
    assert module(tmp_path, "test").ids("test") == ["b/2"]
    (tmp_path / "b/lidar/1.bin").unlink()
    with pytest.raises(DataError, match=r"b/lidar/1\.bin is missing"):
        module(tmp_path).setup()


def test_json_boxes_are_checked_and_predictions_are_scored_against_them(tmp_path, cli):
    root = labelcloud(tmp_path / "data", centroid(np.degrees(BOX[6]) % 360), "centroid_abs")
    batch = first((dm := module(root)).val_dataloader())
    found = {"boxes": batch["boxes"][0], "classes": [1], "scores": [1]}
    dm.write_predictions(batch, [found], tmp_path / "out")
    words = ("dataset=lidar_folder", f"dataset.root={root}", "mode=val_notrain", "num_workers=0")
    metrics = cli(*words, "command=score", f"prediction_dir={tmp_path / 'out'}").summary["metrics"]
    assert metrics["unofficial_bev_ap"] == 1
    findings = cli(*words, "command=check").summary["findings"]
    assert not [each for each in findings if each["severity"] == "error"]


def test_a_manifest_may_list_json_boxes(tmp_path):
    labelcloud(tmp_path, centroid(BOX[6]), "centroid_rel")
    save(tmp_path / "t.csv", "scan,labels\npointclouds/a.bin,labels/a.json\n")
    np.testing.assert_allclose(boxes_of(tmp_path, manifest="t.csv"), [BOX], atol=1e-6)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (sustech(roll=1.57), "tilted by 90 degrees"),
        (sustech(size=[4, 0, 1]), "under 1 mm"),
        (sustech(size=[4, "NaN", 1]), "a number within"),
        (sustech(name=" "), "no class"),
        (sustech(name=None), "neither labelCloud's nor SUSTechPOINTS'"),
        ({"openlabel": {}}, "neither labelCloud's nor SUSTechPOINTS'"),
    ],
)
def test_a_box_that_cannot_be_read_is_refused(tmp_path, content, words):
    with pytest.raises(DataError, match=rf"0\.json .*{words}"):
        boxes_of(scene(tmp_path, content))


@pytest.mark.parametrize(
    "name",
    ["tracklet_labels.xml", "ann/a.pcd.json", "labels/all.json", "labels/a.csv", "points/a.txt"],
)
def test_labels_that_are_not_read_are_named(tmp_path, name):
    save(tmp_path / "points/a.bin", scans.cloud(0).tobytes())
    save(tmp_path / name, "{}")
    with pytest.raises(DataError, match=rf"{name} .*dataset\.manifest"):
        module(tmp_path).setup()
    assert module(tmp_path, "test").ids("test") == ["a"]


def test_every_refused_layout_names_the_manifest(tmp_path):
    save(tmp_path / "bare/a.bin", scans.cloud(0).tobytes())
    save(tmp_path / "depth/depth/a.png", b"")
    save(tmp_path / "depth/notes.md", b"")
    save(tmp_path / "apart/velodyne/a.bin", b"")
    save(tmp_path / "apart/labels/a.txt", b"")
    for dm in (
        lambda: module(tmp_path / "bare"),
        lambda: module(tmp_path / "bare", point_labels="file", classes=["a"]),
        lambda: module(tmp_path / "depth"),
        lambda: module(tmp_path / "apart"),
        lambda: module(scans.lidar_folder(tmp_path / "labelled"), "test"),
    ):
        with pytest.raises((DataError, ConfigError), match=r"dataset\.manifest"):
            dm().setup()
