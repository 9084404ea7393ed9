"""Folders as people have them, and files as they break."""

import io
import shutil

import cv2
import numpy as np
import pytest

from densefeed import ConfigError, DataError, DataWarning
from densefeed.checks.lidar import count_classes, examine
from densefeed.datamodules import SyntheticLidarDataModule
from densefeed.formats import points
from densefeed.formats.limits import MAX_BOXES, MAX_POINTS
from densefeed.loading.cache import Cache
from densefeed.pictures.preview import Preview
from tests.support.decoding import (
    read_box_file,
    read_camera,
    read_cloud,
    read_image_size,
    read_labels,
    read_plane,
    read_point_ids,
)
from tests.support.plain_lidar import assert_same, first, held, load

SCAN, LABELS, CALIB = (
    f"training/{path}" for path in ("velodyne/000008.bin", "label_2/000008.txt", "calib/000008.txt")
)
DONT_CARE = "DontCare -1 -1 -10 1 2 3 4 -1 -1 -1 -1000 -1000 -1000 -10"
FAR_CAR = "Car 0 0 0 1 2 3 4 1.5 1.6 3.9 0 1.7 200 0"


def edit(path, change):
    path.write_bytes(change(path.read_bytes()))


def held_out_sample(root, **kind):
    (source,) = load(root, **kind).catalog.sources("val")
    return source.read(source.index[0], Cache())


def test_untidy_text_and_clutter_change_nothing(streets, own_streets):
    for path in own_streets.rglob("*.txt"):
        lines = path.read_text().splitlines()
        if path.parent.name == "calib":
            lines = ["P0: 1 2 3", *reversed(lines)]
        if path.parent.name == "label_2":
            lines = [DONT_CARE, lines[0], DONT_CARE, *lines[1:]]
        text = "\r\n\r\n".join(line.replace(" ", "\t ") for line in lines)
        path.write_bytes(b"\xef\xbb\xbf" + text.encode())
        path.with_name(f"._{path.name}").write_bytes(b"\0\5")
    (own_streets / SCAN).rename(own_streets / SCAN.replace(".bin", ".BIN"))
    words = (
        "experiment=second_car",
        "mode=train_noval",
        "dataset.road_planes=true",
        "batch_size=9",
    )
    assert_same(*(first(load(root, *words).train_dataloader()) for root in (streets, own_streets)))


@pytest.mark.parametrize("cache", ["none", "disk"])
@pytest.mark.parametrize(
    "words",
    [
        "experiment=pointpillars_car",
        "segmentation=true seg_keep_points=50",
        "voxels=second_car bcl_keep_voxels=50",
    ],
)
def test_frames_with_nothing_in_them(own_streets, words, cache):
    for frame, text in enumerate(["", FAR_CAR, FAR_CAR.replace("Car", "Tram"), DONT_CARE]):
        (own_streets / f"training/label_2/{frame:06}.txt").write_text(text)
    scans = own_streets / "training/velodyne"
    (scans / "000000.bin").write_bytes(b"")
    np.full((9, 4), np.nan, np.float32).tofile(scans / "000001.bin")
    cloud = np.fromfile(scans / "000004.bin", np.float32)
    cloud[::13], cloud[5::101] = np.nan, np.inf
    cloud.tofile(scans / "000004.bin")
    common = (*words.split(), f"cache={cache}", "dataset.field_of_view=false", "batch_size=1")
    plain = list(load(own_streets, *common, "aug=none", "mode=val_notrain").val_dataloader())
    augmented = list(load(own_streets, *common, "aug=pointpillars").train_dataloader())
    for batch in plain + augmented:
        assert all(value.isfinite().all() for value in batch.values() if hasattr(value, "isfinite"))
    for batch in plain[:4]:
        for key in batch.keys() & {"anchor_labels", "point_classes"}:
            assert not (batch[key] > 0).any()
    assert (
        not plain[0]["points"].any() and not plain[1]["points"].any() and plain[4]["points"].any()
    )


@pytest.mark.parametrize(
    ("path", "change", "words"),
    [
        (SCAN, lambda data: data[:-3], "000008.bin holds .* bytes.* it is truncated"),
        (
            LABELS,
            lambda data: b"\nCar 0 0 1\n" + data,
            "has 4 fields on line 2, but a label has 15",
        ),
        (LABELS, lambda _: FAR_CAR.replace("200", "nan").encode(), "'nan' on line 1"),
        (LABELS, lambda _: FAR_CAR.replace("3.9", "0").encode(), "box of size 1.5 x 1.6 x 0"),
        (LABELS, lambda _: f"{FAR_CAR}\n".encode() * (MAX_BOXES + 1), "over the limit"),
        (CALIB, lambda data: data.replace(b"R0_rect", b"R9"), "calibration key R0_rect"),
        (CALIB, lambda data: data.replace(b"P2:", b"P2: 1"), "13 numbers for P2, not 12"),
        (CALIB, lambda data: data.replace(b"1.0", b"0.0"), "cannot be inverted"),
        ("training/image_2/000008.png", lambda data: data[:20], "is not a PNG"),
        (
            "ImageSets/val.txt",
            lambda data: data + b"000777",
            "Sample 000777: .*000777.bin is missing",
        ),
        ("ImageSets/val.txt", lambda data: data + b"000001", "000001.bin occurs twice"),
    ],
)
def test_faults_are_named(own_streets, path, change, words):
    edit(own_streets / path, change)
    with pytest.raises(DataError, match=words):
        first(load(own_streets).val_dataloader())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("dataset.classes=[Car,Cylist]", "dataset.classes names the class Cylist.*mean Cyclist"),
        ("aug=second aug.paste.up_to={car:3}", "aug.paste.up_to names the class car"),
        ("experiment=second_car targets.stride=7", "does not divide the voxel grid of 1408 x 1600"),
        ("experiment=second_car dataset.classes=[Van]", "targets has anchors for"),
        ("experiment=second_car targets.anchors.Car.z=low", "targets.anchors.Car.z is 'low'"),
        ("targets=second_car", "needs a voxel grid"),
        ("voxels=second_car voxels.size=0.1", "voxels.size is 0.1, but must be a list of 3"),
        ("seg_keep_points=5 bcl_keep_voxels=5", "both set"),
        ("aug=raft", "does not fit lidar data.*pointpillars, second"),
    ],
)
def test_wrong_settings_are_named(streets, words, message):
    with pytest.raises(ConfigError, match=message):
        load(streets, *words.split()).setup()


def test_splits_without_the_lists(own_streets):
    (own_streets / "ImageSets/train.txt").unlink()
    assert load(own_streets).ids("train") == [f"{n:06}" for n in range(8)]
    shutil.rmtree(own_streets / "ImageSets")
    shutil.rmtree(own_streets / "testing")
    dm = load(own_streets, "dataset.val_split=0.3")
    with pytest.warns(DataWarning, match="not a standard split"):
        dm.setup()
    assert len(dm.ids("val")) == 3 and len({*dm.ids("val"), *dm.ids("train")}) == 9
    assert dm.official_counts() == {"labelled": 7481, "test": 7518}


def test_the_cache_notices_another_calibration(own_streets):
    dm = load(own_streets, "cache=memory")
    before = first(dm.val_dataloader())
    edit(own_streets / CALIB, lambda data: data.replace(b"7.25", b"14.5"))
    assert len(first(dm.val_dataloader())["points"]) < 0.7 * len(before["points"])


def test_generated_depth_agrees_with_the_scan(streets):
    dm = SyntheticLidarDataModule(num_samples=8)
    (source,) = dm.catalog.sources("train")
    for record in source.index:
        sample = source.read(record, Cache())
        depth = cv2.imread(record.path("depth"), cv2.IMREAD_UNCHANGED)
        x, y, z = sample.points[:, :3].T
        seen = depth[(187.5 - 725 * z / x).astype(int), (621 - 725 * y / x).astype(int)] / 100
        assert depth.dtype == np.uint16 and (abs(seen / x - 1) < 0.03).mean() > 0.97
        assert all(held(sample.points, box).sum() >= 5 for box in sample.boxes)


@pytest.fixture
def own_folder(tmp_path):
    rng = np.random.default_rng(0)
    for name in ("a/1", "a/2", "b/1", "b/2"):
        cloud, label = tmp_path / "own/points" / name, tmp_path / "own/labels" / f"{name}.txt"
        cloud.parent.mkdir(parents=True, exist_ok=True)
        label.parent.mkdir(parents=True, exist_ok=True)
        values = rng.uniform(0, 10, (2000, 5))
        if name.endswith("1"):
            np.save(cloud, np.asfortranarray(values))
        else:
            values.astype("<f4").tofile(cloud.with_suffix(".bin"))
        x, y = rng.uniform(2, 8, 2)
        label.write_text(f"{x} {y} 5 2 1 4 7 tree\n1 1 1 1 1 2 0 bush\n")
    return tmp_path / "own"


def test_a_users_folder(own_folder, tmp_path):
    def folder(*words):
        return load(own_folder, "dataset.num_features=5", *words, dataset="lidar_folder")

    dm = folder("aug=heavy", "voxels=second_car", "batch_size=2")
    assert dm.class_names == ("bush", "tree")
    assert {name[0] for name in dm.ids("train")}.isdisjoint(name[0] for name in dm.ids("val"))
    assert first(dm.train_dataloader())["voxels"].shape[1:] == (5, 5)
    batch = first(dm.val_dataloader())
    stored = np.load(own_folder / "points" / f"{batch['id'][0]}.npy")
    assert np.array_equal(batch["points"][:2000, 1:], stored.astype(np.float32))
    assert batch["box_classes"].tolist() == [[2, 1]] * 2
    assert batch["boxes"][0, 0, 6] == pytest.approx(7 - 2 * np.pi)
    found = [{"boxes": boxes, "classes": [2, 1], "scores": [0.5, 1]} for boxes in batch["boxes"]]
    path = dm.write_predictions(batch, found, tmp_path / "out")[0]
    assert path.read_text().endswith(
        "1.0000 1.0000 1.0000 1.0000 1.0000 2.0000 0.0000 bush 1.000000\n"
    )
    with pytest.raises(DataError, match=r"shape \(2000, 5\), but must hold .* \(N, 4\)"):
        first(load(own_folder, dataset="lidar_folder").val_dataloader())
    with pytest.raises(ConfigError, match="Did you mean tree"):
        folder("dataset.classes=[trees]").setup()
    bare = load(own_folder / "points", "mode=test", dataset="lidar_folder")
    assert bare.ids("test") == ["a/1", "a/2", "b/1", "b/2"]


@pytest.fixture
def sequences(tmp_path):
    for sequence in ("00", "03", "08", "11"):
        folder = tmp_path / "semantic/dataset/sequences" / sequence
        (folder / "velodyne").mkdir(parents=True)
        cloud = np.arange(16, dtype="<f4").reshape(4, 4) + int(sequence)
        cloud[1, 2] = np.nan
        cloud.tofile(folder / "velodyne/000000.bin")
        if sequence != "11":
            points.write_point_ids(
                folder / "labels/000000.label", np.array([252 + (7 << 16), 40, 52, 81])
            )
    return tmp_path / "semantic"


def test_semantic_kitti_sequences_and_labels(sequences, tmp_path):
    def semantic(*words):
        return load(sequences, *words, dataset="semantic_kitti")

    dm = semantic("aug=heavy", "batch_size=1")
    assert [dm.ids(split) for split in ("train", "val", "test")] == [
        ["00/000000", "03/000000"],
        ["08/000000"],
        ["11/000000"],
    ]
    batch = first(dm.train_dataloader())
    assert batch["point_labels"][batch["point_index"].argsort()].tolist() == [0, 255, 18]
    (path,) = dm.write_predictions(first(dm.test_dataloader()), [[4, 8, 0]], tmp_path / "out")
    assert np.fromfile(path, "<u4").tolist() == [20, 0, 40, 10]
    for names in ("[3]", "[03]", "['03']"):
        dm = semantic(f"dataset.val_sequences={names}")
        assert (dm.ids("train"), dm.ids("val")) == (["00/000000"], ["03/000000"])
    with pytest.raises(ConfigError, match="val_sequences names 05"):
        semantic("dataset.val_sequences=[5]").setup()
    with pytest.raises(ConfigError, match="has no boxes"):
        semantic("aug=second")
    for ids, words in (
        ([10, 10, 10], "3 labels, but .* has 4 points"),
        ([10, 10, 10, 12], "the id 12"),
    ):
        points.write_point_ids(
            sequences / "dataset/sequences/08/labels/000000.label", np.array(ids)
        )
        with pytest.raises(DataError, match=words):
            first(semantic().val_dataloader())


def npy_bytes(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


@pytest.mark.parametrize(
    ("name", "read", "sound"),
    [
        (SCAN, read_cloud, lambda a: a.shape[1:] == (4,)),
        ("cloud.npy", read_cloud, lambda a: a.shape[1:] == (4,) and a.dtype == np.float32),
        (SCAN, read_point_ids, lambda a: a.ndim == 1),
        (
            "boxes.txt",
            read_box_file,
            lambda r: np.isfinite(r[1]).all() and (r[1][:, 3:6] > 0).all(),
        ),
        (LABELS, read_labels, lambda r: np.isfinite(r[1]).all() and (r[1][:, :3] > 0).all()),
        (CALIB, read_camera, lambda a: np.isfinite(np.linalg.inv(a)).all()),
        (
            "training/planes/000008.txt",
            read_plane,
            lambda a: np.isfinite(a).all() and a[1] < 0,
        ),
        ("training/image_2/000008.png", read_image_size, lambda a: a.min() > 0),
    ],
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::SyntaxWarning", "ignore:Reading")
def test_damaged_bytes_give_an_array_or_a_data_error(streets, tmp_path, name, read, sound):
    made = {"cloud.npy": npy_bytes(np.ones((3, 4))), "boxes.txt": b"1 2 3 4 5 6 0.5 tree\n" * 3}
    good = made.get(name) or (streets / name).read_bytes()[: 64 if name[-3:] != "txt" else None]
    path, rng, refused = tmp_path / name.rpartition("/")[2], np.random.default_rng(0), 0
    splices = [b"", b"-", b"\n", b" ", b":", b"nan", b"e999", b"9" * 30, b"\xff", b"\0", b"(", b"0"]
    for _ in range(400):
        data = bytearray(good)
        for at in rng.integers(len(good), size=rng.integers(1, 4)):
            splice = rng.bytes(1) if rng.random() < 0.4 else splices[rng.integers(len(splices))]
            data[at : at + rng.choice([0, 1, 1, 1, 5, 9999])] = splice
        path.write_bytes(data)
        try:
            assert sound(read(path))
        except DataError as error:
            assert str(error).startswith(str(path))
            refused += 1
    assert 0 < refused < 400


def test_claims_are_refused_before_anything_is_allocated(tmp_path):
    for rows, words in ((10**12, "outside the limit"), (10**6, "too short")):
        header = {"descr": "<f4", "fortran_order": False, "shape": (rows, 4)}
        with open(tmp_path / "a.npy", "wb") as file:
            np.lib.format.write_array_header_1_0(file, header)
        with pytest.raises(DataError, match=words):
            read_cloud(tmp_path / "a.npy")
    np.save(tmp_path / "a.npy", np.full((2, 4), None))
    with pytest.raises(DataError, match="holds object"):
        read_cloud(tmp_path / "a.npy")
    with open(tmp_path / "a.bin", "wb") as file:
        file.truncate(16 * MAX_POINTS + 16)
    with pytest.raises(DataError, match="over the limit"):
        read_cloud(tmp_path / "a.bin")


@pytest.mark.parametrize(
    ("path", "change", "severity", "words"),
    [
        (LABELS, lambda data: data + FAR_CAR.encode(), "warning", "boxes that hold no points"),
        (LABELS, lambda data: data.replace(b" 1.7300 ", b" -9 "), "error", "hold no points"),
        (
            SCAN,
            lambda data: data + np.float32([9, 0, 0, np.nan]).tobytes(),
            "warning",
            "1 points with NaN",
        ),
        (SCAN, lambda _: b"", "error", "no usable point"),
    ],
)
def test_check_finds_planted_faults(own_streets, path, change, severity, words):
    assert not examine(held_out_sample(own_streets)).problems
    edit(own_streets / path, change)
    problem = examine(held_out_sample(own_streets)).problems[0]
    assert problem.severity == severity and words in problem.cause


def test_class_counts(streets, sequences):
    names = read_labels(streets / LABELS)[0]
    expected = [names.count(name) for name in ("Car", "Pedestrian", "Cyclist")]
    assert count_classes(held_out_sample(streets))[:3].tolist() == expected
    counts = count_classes(held_out_sample(sequences, dataset="semantic_kitti"))
    assert np.flatnonzero(counts[:19]).tolist() == [0, 8, 18]


@pytest.mark.parametrize(
    ("words", "panels"),
    [
        ("experiment=second_car", 3),
        ("experiment=pointpillars_car batch_format=second num_augments=2", 3),
        ("aug=heavy batch_format=openpcdet segmentation=true", 2),
        ("experiment=second_car mode=test", 2),
    ],
)
def test_previews(streets, words, panels):
    dm = load(streets, *words.split())
    strip = dm.task_object.draw_sample(dm, Preview(samples=1).shots(dm)[0])
    assert len(strip.panels) == panels
    colors = [name for name in strip.legend if name.startswith(("Car", "pasted", "positive"))]
    assert len(colors) == (0 if dm.mode == "test" else panels)
    for name in colors:
        nearest = min(
            abs(p - np.array(strip.legend[name])).sum(-1).min() for p in strip.panels.values()
        )
        assert nearest < 60, name
