"""PCD, PLY, LAS and NumPy clouds, their labels, and map coordinates."""

import codecs
import io
import json
import random
import shutil
import struct
import sys

import laspy
import numpy as np
import plyfile
import pytest
import torch

from densefeed import ConfigError, DataError, DataWarning
from densefeed.datamodules import LidarFolderDataModule, MixDataModule, Part
from densefeed.formats.cloud_fields import decode_fields
from densefeed.formats.points import decode_cloud
from densefeed.formats.scans import ScanChoice, decode_scan
from tests.support import scans
from tests.support.damage import ROUNDS, damage
from tests.support.plain_lidar import assert_same, first, held, load
from tests.support.trees import save

PLACE = np.array([500_000, 5_400_000, 300])
KINDS = [("x", "f8"), ("y", "f8"), ("z", "f8"), ("intensity", "u2"), ("classification", "u1")]
CLASSES = [{"name": "ground", "value": 2}, {"name": "plant", "value": [3, 5]}]
CLASSIFIED = {"point_labels": "classification", "classes": CLASSES, "ignore_values": [1]}
LABELS = np.tile([255, 0, 1, 1], 75)


def survey(seed=0, place=PLACE):
    rows = np.zeros(300, KINDS)
    rows["x"], rows["y"], rows["z"] = (scans.cloud(seed)[:, :3].astype("f8").round(3) + place).T
    rows["intensity"], rows["classification"] = np.arange(300) * 200, np.tile([1, 2, 3, 5], 75)
    return rows


def xyz(rows):
    return np.column_stack([rows[axis] for axis in "xyz"])


def pcd(rows, kind="binary", fields=None):
    types = [rows.dtype[name] for name in rows.dtype.names]
    head = (
        f"# .PCD v0.7\nVERSION 0.7\nFIELDS {fields or ' '.join(rows.dtype.names)}\n"
        f"SIZE {' '.join(str(t.base.itemsize) for t in types)}\n"
        f"TYPE {' '.join(t.base.kind.upper() for t in types)}\n"
        f"COUNT {' '.join(str(t.itemsize // t.base.itemsize) for t in types)}\n"
        f"WIDTH {len(rows)}\nHEIGHT 1\nVIEWPOINT 0 0 0 1 0 0 0\nPOINTS {len(rows)}\nDATA {kind}\n"
    ).encode()
    if kind == "ascii":
        return head + "".join(" ".join(map(repr, row)) + "\n" for row in rows.tolist()).encode()
    if kind == "binary":
        return head + rows.tobytes()
    plain = b"".join(rows[name].tobytes() for name in rows.dtype.names)
    runs = (plain[start : start + 32] for start in range(0, len(plain), 32))
    packed = b"".join(bytes([len(run) - 1]) + run for run in runs)  # LZF's literal runs
    return head + struct.pack("<II", len(packed), len(plain)) + packed


def ply(rows, faces=False, **options):
    triangles = np.array([([0, 1, 2],)] * 2, [("vertex_indices", "i4", 3)])
    parts = {"vertex": rows} | ({"face": triangles} if faces else {})
    elements = [plyfile.PlyElement.describe(values, name) for name, values in parts.items()]
    plyfile.PlyData(elements, **options).write(stream := io.BytesIO())
    return stream.getvalue()


def las(rows, compress=False, point_format=3):
    file = laspy.create(point_format=point_format)
    file.header.scales, file.header.offsets = np.full(3, 1e-3), PLACE
    for name in rows.dtype.names:
        setattr(file, name, rows[name].copy())
    file.write(stream := io.BytesIO(), do_compress=compress, laz_backend=laspy.LazBackend.Lazrs)
    return stream.getvalue()


def npy(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


WRITERS = {
    "text.pcd": lambda rows: pcd(rows, "ascii"),
    "binary.PCD": pcd,
    "packed.pcd": lambda rows: pcd(rows, "binary_compressed"),
    "text.ply": lambda rows: ply(rows, faces=True, text=True),
    "little.ply": lambda rows: ply(rows, byte_order="<"),
    "big.ply": lambda rows: ply(rows, faces=True, byte_order=">"),
    "old.las": las,
    "old.laz": lambda rows: las(rows, compress=True),
    "new.las": lambda rows: las(rows, point_format=6),
    "named.npy": npy,
}


def folder(root, mode="val_notrain", **settings):
    return LidarFolderDataModule(root=root, mode=mode, **{"num_workers": 0} | settings)


def batch_of(root, mode="val_notrain", **settings):
    dm = folder(root, mode, **settings)
    return first(dm.test_dataloader() if mode == "test" else dm.val_dataloader())


def places(batch):
    """float64 [N,3], in the files' own coordinates."""
    points = batch["points"].double().numpy()
    return points[:, 1:4] + batch["origin"].numpy()[points[:, 0].astype(int)]


def on_windows(text):
    return codecs.BOM_UTF8 + text.replace(b"\n", b"\r\n")


def test_real_files_match_their_goldens(real_data, tmp_path):
    goldens = json.loads((real_data / "files/golden.json").read_text())
    clouds = {name: golden for name, golden in goldens.items() if name.startswith("clouds/")}
    assert len(clouds) == 8
    for name, golden in clouds.items():
        data, root = (real_data / "files" / name).read_bytes(), tmp_path / name
        fields = decode_fields(data, name)
        for field, kind in golden["dtypes"].items():
            values = np.asarray(fields[field])
            assert values.dtype == kind or "ascii" in name
            assert values.mean(dtype="f8") == pytest.approx(golden["field_means"][field], abs=1e-6)
        counts, settings = golden.get("class_counts", {}), {"mode": "test"}
        if counts:
            classes = [{"name": value, "value": int(value)} for value in counts if value != "-1"]
            field = "label" if "label" in fields else "classification"
            settings = {"point_labels": field, "classes": classes}
        for saved in (data, on_windows(data)) if "ascii" in name else (data,):
            save(root / name, saved)
            batch = batch_of(root, fields=list(golden["dtypes"]), **settings)
            further = batch["points"][:, 4:].double() + batch.get("field_origin", 0)
            found = np.column_stack([places(batch), further])
            assert len(found) == golden["points"]
            ends = [golden["first_xyz"], golden["last_xyz"]]
            np.testing.assert_allclose(found[[0, -1], :3], ends, rtol=0, atol=2e-4)
            means = list(golden["field_means"].values())
            np.testing.assert_allclose(found.mean(0), means, rtol=0, atol=1e-3)
        if counts:
            names = [entry["name"] for entry in classes] + ["-1"] * 255
            numbers, found = batch["point_labels"].unique(return_counts=True)
            assert {names[k]: int(n) for k, n in zip(numbers, found, strict=True)} == counts


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_gives_its_points_and_classes(tmp_path, name):
    save(tmp_path / name, WRITERS[name](rows := survey()))
    batch = batch_of(tmp_path, **CLASSIFIED)
    np.testing.assert_allclose(places(batch), xyz(rows), rtol=0, atol=2e-6)
    np.testing.assert_array_equal(batch["points"][:, 4], rows["intensity"])
    np.testing.assert_array_equal(batch["point_labels"], LABELS)
    assert batch["origin"].tolist() == [np.median(xyz(rows), 0).round().tolist()]
    unlabelled = batch_of(tmp_path, "test", **CLASSIFIED)
    assert torch.equal(unlabelled["points"], batch["points"]) and "point_labels" not in unlabelled


@pytest.mark.parametrize("name", ["text.pcd", "text.ply"])
def test_text_reads_the_same_however_it_is_saved(name):
    text = WRITERS[name](survey())
    single = text.replace(b"SIZE 8 8 8", b"SIZE 4 4 4").replace(b"double", b"float")
    spaced = text.replace(b" ", b" \t ").replace(b"\n", b" \n\n")
    for saved in (on_windows(text), text.replace(b"\n", b"\r"), spaced, single, text.strip()):
        np.testing.assert_array_equal(decode_scan(saved, name, 4), decode_scan(text, name, 4))


@pytest.mark.parametrize("name", ["text.ply", "little.ply"])
def test_a_ply_property_may_have_spaces_in_its_name(name):
    data = WRITERS[name](rows := survey()).replace(b" intensity", b" echo strength")
    fields = decode_fields(data, name)
    np.testing.assert_array_equal(fields["classification"], rows["classification"])
    np.testing.assert_array_equal(fields["echo_strength"], rows["intensity"])


@pytest.mark.parametrize("kind", ["binary", "binary_compressed"])
def test_pcls_padding_and_packed_colours(kind):
    kinds = [*((axis, "f4") for axis in "xyz"), ("a", "u1", 4), ("rgb", "f4"), ("b", "u1")]
    rows = np.ones(3, kinds)
    rows["rgb"] = np.array([0xFF102030, 0x00FF0001, 0], "u4").view("f4")
    state = random.getstate()
    fields = decode_fields(pcd(rows, kind, "x y z _ rgb _"), "a.pcd")
    assert random.getstate() == state and sorted(fields) == ["blue", "green", "red", *"xyz"]
    colours = np.column_stack([fields[name] for name in ("red", "green", "blue")])
    assert colours.tolist() == [[16, 32, 48], [255, 0, 1], [0, 0, 0]]


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.filterwarnings("ignore")
def test_tiny_and_damaged_files(name):
    for count in (0, 1):
        rows = survey()[:count]
        assert len(decode_fields(WRITERS[name](rows), name)["x"]) == count
    data, rng = WRITERS[name](survey()[:9]), np.random.default_rng(0)
    whole = decode_scan(data, name, 4)
    for _ in range(ROUNDS):
        broken, cut = damage(data, rng)
        try:
            found = decode_scan(broken, name, 4)
        except DataError as error:
            assert name in str(error)
        else:
            assert not cut or np.array_equal(found, whole)


def test_a_laz_that_claims_billions_of_chunks():
    data = bytearray(las(survey(), compress=True, point_format=6))
    assert len(decode_fields(bytes(data), "a.laz")["x"]) == 300
    (table,) = struct.unpack_from("<q", data, *struct.unpack_from("<I", data, 96))
    data[table + 4 : table + 8] = b"\xff" * 4
    with pytest.raises(DataError, match="damaged table of chunks"):
        decode_fields(bytes(data), "a.laz")


def test_fields_are_chosen_by_name(tmp_path):
    rows = survey(place=0)
    save(tmp_path / "a.pcd", pcd(rows, fields="X Y Z echo scalar_Return_Number"))
    with pytest.warns(DataWarning, match="no intensity.*X, Y, Z, echo"):
        batch = batch_of(tmp_path, "test")
    assert not batch["points"][:, 4].any() and not batch["origin"].any()
    points = batch_of(tmp_path, "test", fields=["y", "x", "z", "return_number", "echo"])["points"]
    wanted = [rows[name] for name in ("y", "x", "z", "classification", "intensity")]
    np.testing.assert_array_equal(points[:, 1:], np.float32(wanted).T)
    with pytest.raises(DataError, match=r"a\.pcd has no field ech0.*Did you mean echo"):
        batch_of(tmp_path, "test", fields=[*"xyz", "ech0"])
    with pytest.raises(DataError, match=r"Set dataset\.fields"):
        batch_of(tmp_path, "test", num_features=5)


def test_a_plain_array_has_numbered_columns_and_bare_numbers_none(tmp_path):
    table = np.array((rows := survey()).tolist())
    save(tmp_path / "a.npy", npy(table))
    batch = batch_of(tmp_path, **CLASSIFIED | {"point_labels": 4}, fields=[0, 1, 2])
    np.testing.assert_array_equal(batch["point_labels"], LABELS)
    for each in (batch, batch_of(tmp_path, "test", num_features=5)):
        np.testing.assert_allclose(places(each), xyz(rows), rtol=0, atol=2e-6)
    with pytest.raises(DataError, match="no fields to choose from"):
        decode_scan(scans.cloud(0).tobytes(), "a.bin", 3, ScanChoice(fields=(0, 1, 2)))
    with pytest.raises(DataError, match="must hold numbers"):
        decode_scan(npy(np.zeros(2, [("x", "O")])), "a.npy", 3)


def test_what_loaded_as_it_lay_still_does():
    near, far = scans.cloud(0), scans.cloud(0) + np.float32([*PLACE, 0])
    out = near.astype("f8") + np.array([9e3, 9e3, 9e3, 0])
    for data in (far.tobytes(), npy(far), npy(out), npy(near.astype("i4"))):
        np.testing.assert_array_equal(decode_scan(data, "a", 4), decode_cloud(data, "a", 4))


@pytest.mark.parametrize(
    ("cloud", "name", "encode"),
    [
        ("points/d/#.ply", "labels/d/#.label", lambda v: (v + (7 << 16)).astype("<u4").tobytes()),
        ("points/#.npy", "labels/#.npy", lambda v: npy(v[:, None].astype("f4"))),
        ("#.npy", "#_labels.npy", npy),
        ("#.ply", "#.npy", npy),
        ("points/#.ply", "points/#.txt", lambda v: b"".join(b"%e\n" % each for each in v)),
        ("#.ply", "#.labels", lambda v: on_windows(b"".join(b"%d\n" % each for each in v))),
    ],
)
@pytest.mark.filterwarnings("error:Left out")
def test_labels_from_a_file(tmp_path, cloud, name, encode):
    stored, settings = np.tile([-1, 2, 3, 5], 75), {"point_labels": "file", "classes": CLASSES}
    for number in "01":
        save(tmp_path / cloud.replace("#", number), (npy if "npy" in cloud else ply)(survey()))
    assert len(folder(tmp_path, "test", **settings).ids("test")) == 2
    save(tmp_path / name.replace("#", "0"), encode(stored))
    with pytest.raises(DataError, match=name.replace("#", "1")):
        batch_of(tmp_path, **settings)
    save(tmp_path / name.replace("#", "1"), encode(stored[::-1]))
    labels = batch_of(tmp_path, batch_size=3, **settings)["point_labels"]
    np.testing.assert_array_equal(labels, [*LABELS, *LABELS[::-1]])
    save(tmp_path / name.replace("#", "1"), encode(stored[1:]))
    with pytest.raises(DataError, match=r"has 299 labels, but .* has 300 points"):
        batch_of(tmp_path, batch_size=3, **settings)


def test_a_table_lists_clouds_with_either_kind_of_labels(tmp_path):
    save(tmp_path / "in/a.las", las(survey()))
    save(tmp_path / "other.npy", npy(survey()["classification"]))
    for source, table in (
        ("classification", "scan\nin/a.las\n"),
        ("file", "scan,point_labels\nin/a.las,other.npy\n"),
    ):
        settings = CLASSIFIED | {"point_labels": source}
        batch = batch_of(tmp_path, manifest=save(tmp_path / "t.csv", table), **settings)
        np.testing.assert_array_equal(batch["point_labels"], LABELS)


def test_a_copy_in_another_format_is_not_a_second_sample(tmp_path):
    save(tmp_path / "a.bin", scans.cloud(1).tobytes())
    save(tmp_path / "b.pcd.bin", scans.cloud(1).tobytes())
    for name in ("a.pcd", "b.pcd", "c.las", "c.laz"):
        save(tmp_path / name, las(survey(), name == "c.laz") if name[0] == "c" else b"")
    with pytest.warns(DataWarning, match=r"c\.laz .* copies"):
        batch = batch_of(tmp_path, "test", batch_size=4)
    assert batch["id"] == ["a", "b.pcd", "c"] and batch["origin"].any(1).tolist() == [0, 0, 1]
    save(tmp_path / "c.laz", las(survey(place=PLACE + 50), compress=True))
    with pytest.raises(DataError, match=r"c\.laz beside it, and either could be meant"):
        batch_of(tmp_path, "test")


@pytest.fixture
def tiles(tmp_path):
    """Four classified tiles, each somewhere else, with boxes in map coordinates."""
    for number in range(4):
        place = PLACE + 1000 * number
        save(tmp_path / f"tiles/points/{number:06}.laz", las(survey(number, place), compress=True))
        boxes = scans.box_lines(scans.CENTRES + place + 0.013)
        save(tmp_path / f"tiles/labels/{number:06}.txt", boxes)
    return scans.lists(tmp_path / "tiles", 4)


def test_boxes_move_with_their_points_and_predictions_go_back(tiles, tmp_path, cli):
    dm = folder(tiles)
    batch = first(
        load(tiles, "aug=basic", "batch_size=3", dataset="lidar_folder").train_dataloader()
    )
    for row, name in enumerate(batch["id"]):
        points, boxes = batch["points"][batch["points"][:, 0] == row, 1:], batch["boxes"][row]
        assert [held(points, box).sum() for box in boxes.numpy()] == [100] * 3
        truth = np.loadtxt(tiles / f"labels/{name}.txt", usecols=range(7))
        found = {"boxes": boxes, "classes": [1] * 3, "scores": [1] * 3}
        dm.write_predictions(batch, [found] * 3, tmp_path / "out")
        saved = np.loadtxt(tmp_path / f"out/{name}.txt", usecols=range(7))
        np.testing.assert_allclose(saved, truth, rtol=0, atol=2e-4)
    scoring = ("command=score", f"prediction_dir={tiles / 'labels'}")
    run = cli("dataset=lidar_folder", f"dataset.root={tiles}", *scoring)
    assert run.summary["metrics"]["unofficial_bev_ap"] == 1


def test_an_origin_may_be_given(tiles, tmp_path):
    batch = batch_of(tiles, origin=PLACE.tolist(), batch_size=4)
    assert batch["origin"].tolist() == [PLACE.tolist()] * 4
    np.testing.assert_allclose(batch["boxes"][3, :, :3], np.add(scans.CENTRES, 3000.013), atol=1e-3)
    with pytest.raises(DataError, match=r"000000\.laz has coordinates near .*dataset\.origin"):
        batch_of(tiles, origin=[0, 0, 0])
    batch = batch_of(scans.lidar_folder(tmp_path / "near"), origin="center")
    assert batch["origin"].tolist() == [[18, 2, -1]] * 4 and not batch["boxes"][0, 1, :3].any()


CLASSIFIED_WORDS = (
    "dataset=lidar_folder",
    "dataset.point_labels=classification",
    "dataset.classes=[{name:ground,value:2},{name:plant,value:[3,5]}]",
    "dataset.ignore_values=[1]",
)


def test_classes_are_saved_as_the_files_values_and_scored(tiles, tmp_path, cli):
    dm = folder(tiles, "val", **CLASSIFIED)
    batch = first(dm.val_dataloader())
    dm.write_predictions(batch, [batch["point_labels"] % 255], tmp_path / "out")
    assert np.fromfile(tmp_path / "out/000003.label", "<u4").tolist() == [2, 2, 3, 3] * 75
    scoring = ("command=score", f"prediction_dir={tmp_path / 'out'}")
    run = cli(*CLASSIFIED_WORDS, f"dataset.root={tiles}", *scoring)
    assert run.summary["metrics"]["miou"] == 1


def test_check_and_the_preview(tiles, cli):
    words = (*CLASSIFIED_WORDS, f"dataset.root={tiles}", "batch_size=2", "num_workers=0")
    assert (cli(*words, "aug=heavy", "aug.lasermix.p=1").folder / "preview.png").exists()
    rows = survey(9)
    for number, value in ((0, 1), (1, 9)):
        rows["classification"], rows["intensity"] = value, value
        save(tiles / f"points/{number:06}.laz", las(rows, compress=True))
    findings = cli(*words, "command=check").summary["findings"]
    assert {(each["id"], each["cause"]) for each in findings} == {
        ("000000", "labels no point"),
        ("000001", "gives points values that no class has: 9"),
    }


def test_caches_workers_and_mixtures_change_nothing(tiles, tmp_path):
    settings = CLASSIFIED | {"batch_size": 4}
    plain = batch_of(tiles, **settings)
    disk = {"cache": "disk", "cache_dir": tmp_path / "cache"}
    batch_of(tiles, **disk)  # the same files, read for their boxes
    for other in (disk, disk, {"num_workers": 2}, {"num_workers": 1, "worker_type": "process"}):
        assert_same(batch_of(tiles, **settings, **other), plain)
    roots = {"far": tiles, "near": scans.lidar_folder(tmp_path / "near")}
    parts = {name: Part(LidarFolderDataModule(root=root)) for name, root in roots.items()}
    mixed = first(MixDataModule(parts=parts, mode="train_noval", batch_size=8).train_dataloader())
    assert mixed["origin"].any(1).tolist() == [name.startswith("far") for name in mixed["id"]]
    assert 0 < mixed["origin"].any(1).sum() < 8


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"point_labels": "classification"}, "classes is not.*no class has: 1, 2, 3, 5"),
        ({"classes": CLASSES}, "classes gives stored values"),
        ({"ignore_values": [0]}, "ignore_values gives stored values"),
        (CLASSIFIED | {"classes": [{"name": "a", "color": "red"}]}, "gives a color"),
        (CLASSIFIED | {"classes": [{"name": "a", "value": -2}]}, "has the value -2"),
        ({"fields": [*"xyz"], "num_features": 5}, "num_features is 5, but fields names 3"),
        ({"origin": [0.5, 0, 0]}, "whole metres"),
        ({"origin": "center", "focal_length": 9, "depth_unit": 1}, "not for depth images"),
    ],
)
def test_settings_that_do_not_fit(tiles, settings, words):
    with pytest.raises(ConfigError, match=words):
        batch_of(tiles, **settings)


@pytest.mark.parametrize(
    ("module", "name"), [("pypcd4", "a.pcd"), ("trimesh.exchange.ply", "a.ply"), ("lazrs", "a.laz")]
)
def test_a_missing_library_gives_the_line_to_install_it(monkeypatch, module, name):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ConfigError, match=r'pip install "densefeed\[formats\]"'):
        decode_fields(b"", name)


def test_kittis_layout_with_jpeg_images(tmp_path):
    root = scans.kitti_object(tmp_path)
    narrow = np.zeros((375, 580), "u1")  # so that the size decides which points are seen
    save(root / "training/image_2/000003.png", narrow)
    wanted = first(load(root).val_dataloader())
    shutil.rmtree(root / "training/image_2")
    for number, suffix in enumerate(("jpg", "jpeg", "jpg", "JPG")):
        save(root / f"training/image_2/{number:06}.{suffix}", narrow)
    assert_same(first(load(root).val_dataloader()), wanted)
    assert 0 < len(wanted["points"]) < 300
