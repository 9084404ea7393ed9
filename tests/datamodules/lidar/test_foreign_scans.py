"""Scans and labels from other tools give the right values, or a message."""

import io
import shutil
import warnings

import numpy as np
import pytest

from densefeed import DataError
from densefeed.datamodules import KittiObjectDataModule, LidarFolderDataModule
from densefeed.formats import kitti
from densefeed.formats.cloud_width import better_width
from densefeed.storage.tree import Tree
from tests.support import scans
from tests.support.decoding import read_cloud, read_labels
from tests.support.plain_lidar import first, load
from tests.support.trees import save

MAP_ORIGIN = (500_000, 5_400_000, 0, 0)
SCAN = "training/velodyne/000003.bin"


def npy(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


def widened(points, width):
    """With colours, a time and so on after x, y, z and the intensity."""
    extra = np.random.default_rng(0).uniform(0, (255, 0.1, 1, 64), (len(points), 4))
    return np.column_stack([points, extra])[: len(points) // 12 * 12, :width].astype("<f4")


@pytest.fixture
def root(tmp_path):
    return scans.kitti_object(tmp_path / "KITTI")


def without_2d_boxes(root, filler="0"):
    for number in range(4):
        lines = scans.kitti_lines([scans.CENTRES[number % 3]])
        lines = lines.replace("500 150 600 220", " ".join([filler] * 4))
        save(root / f"training/label_2/{number:06}.txt", lines)


@pytest.mark.parametrize("filler", ["0", "-1"])
def test_objects_without_a_2d_box_are_pasted(root, filler):
    without_2d_boxes(root, filler)
    batch = first(load(root, "aug=second", "batch_size=3").train_dataloader())
    assert batch["box_pasted"].any(1).all() and not batch["box_difficulty"].any()


def test_without_a_2d_box_occlusion_still_counts(tmp_path):
    lines = "".join(f"Car 0 {hidden} 0 0 0 0 0 1.5 1.8 4 0 1 9 0\n" for hidden in range(4))
    assert read_labels(save(tmp_path / "a.txt", lines))[1][:, 7].tolist() == [0, 1, 2, -1]


def test_what_uncorrected_decoders_stored_is_not_served(root, tmp_path, monkeypatch):
    words = ("aug=second", "batch_size=3", "cache=disk", f"cache.dir={tmp_path / 'cache'}")
    without_2d_boxes(root)
    decode_labels = kitti.decode_labels

    def all_too_small(data, path):
        names, rows = decode_labels(data, path)
        rows[:, 7] = -1
        return names, rows

    with monkeypatch.context() as old:
        old.setattr(kitti, "decode_labels", all_too_small)
        old.setattr("densefeed.loading.files.cache_name", uncorrected_name)
        old.setattr("densefeed.loading.cache.cache_name", uncorrected_name)
        assert not first(load(root, *words).train_dataloader())["box_pasted"].any()
    assert first(load(root, *words).train_dataloader())["box_pasted"].any()


def uncorrected_name(decode, path):
    return decode.key


@pytest.mark.parametrize("in_view", [True, False])
def test_a_npy_file_named_bin_is_read_as_npy(root, tmp_path, monkeypatch, in_view):
    words = (f"dataset.field_of_view={in_view}", "cache=disk", f"cache.dir={tmp_path / 'cache'}")
    save(root / SCAN, npy(scans.cloud(3)))
    with monkeypatch.context() as old:  # what was stored while the header was taken for points
        old.setattr("densefeed.formats.points._decode_npy", lambda *_: scans.cloud(9))
        old.setattr("densefeed.loading.cache.cache_name", uncorrected_name)
        first(load(root, *words).val_dataloader())
    points = first(load(root, *words).val_dataloader())["points"]
    np.testing.assert_array_equal(points[:, 1:], scans.cloud(3))


def test_map_coordinates_are_refused_and_nearby_float64_is_read(tmp_path):
    near = scans.cloud(0).astype("f8") + 1e-5
    near[0] = 1e12 + 1  # a stray return
    np.testing.assert_array_equal(read_cloud(save(tmp_path / "a.npy", npy(near))), np.float32(near))
    with pytest.raises(DataError, match=r"a\.npy .* near \(5000.*by 0\.\d+ m\. Subtract"):
        read_cloud(save(tmp_path / "a.npy", npy(near + MAP_ORIGIN)))


def test_boxes_in_map_coordinates_are_refused(tmp_path):
    root = scans.lidar_folder(tmp_path)
    save(root / "labels/000003.txt", scans.box_lines([(500_000.1, 5_400_000.2, 0)]))
    with pytest.raises(DataError, match=r"000003\.txt .*0\.2 m\. Subtract"):
        first(load(root, dataset="lidar_folder").val_dataloader())


@pytest.mark.parametrize("width", [3, 5, 6, 7])
def test_another_number_of_values_in_kittis_layout_is_refused(root, width):
    save(root / SCAN, widened(scans.cloud(3), width).tobytes())
    with pytest.raises(DataError, match=rf"000003\.bin .*num_features={width}\."):
        first(load(root).val_dataloader())


def test_a_multiple_of_the_number_of_values_is_refused_unless_the_rows_are_beams(tmp_path):
    with pytest.raises(DataError, match="num_features=8"):
        read_cloud(save(tmp_path / "a.bin", widened(scans.cloud(0), 8).tobytes()))
    turn, reach = np.linspace(0.7, 0.9, 600), np.tile([3, 40], 300)
    beams = np.column_stack([reach * np.cos(turn), reach * np.sin(turn), reach / 9, reach / 50])
    beams = beams.astype("<f4")
    assert better_width(beams) == 8
    np.testing.assert_array_equal(read_cloud(save(tmp_path / "a.bin", beams.tobytes())), beams)


def test_real_scans_are_read_at_their_own_width_and_no_other(real_data, tmp_path):
    for path in sorted((real_data / "lidar").rglob("*.bin")):
        own = 5 if path.name.endswith(".pcd.bin") else 4
        points = np.fromfile(path, "<f4").reshape(-1, own)
        shuffled = np.random.default_rng(0).permutation(points)
        for cloud in (points, shuffled) if len(points) > 100 else ():
            with warnings.catch_warnings(action="error"):
                read = read_cloud(save(tmp_path / "a.bin", cloud.tobytes()), own)
            np.testing.assert_array_equal(read, cloud)
            for width in range(3, 9):
                with warnings.catch_warnings(action="error"):
                    read_cloud(save(tmp_path / "a.bin", widened(cloud, width).tobytes()), width)
            for width in (3, 5, 6, 7) if own == 4 else (5, 6, 7):  # nuScenes' x, y and z are alike
                with pytest.raises(DataError, match=f"num_features={width}"):
                    read_cloud(save(tmp_path / "a.bin", widened(cloud, width).tobytes()))


def test_real_clouds_of_other_formats_named_bin_are_refused(real_data, tmp_path):
    kinds = {".pcd": "PCD", ".ply": "PLY", ".las": "LAS", ".laz": "LAS"}
    paths = sorted((real_data / "files/clouds").iterdir())
    assert {path.suffix for path in paths} == kinds.keys()
    for path in paths:
        with pytest.raises(DataError, match=f"holds {kinds[path.suffix]} data"):
            read_cloud(shutil.copyfile(path, tmp_path / "a.bin"))


def test_text_named_bin_is_refused(tmp_path):
    with pytest.raises(DataError, match="holds text"):
        read_cloud(save(tmp_path / "a.bin", "1.5 2.5 3.5 0.5\n" * 8))


@pytest.mark.parametrize(
    ("dataset", "folder", "name"),
    [
        ("kitti_object", "training/velodyne", "000009.pcd"),
        ("kitti_object", "testing/velodyne", "000009.npy"),
        ("semantic_kitti", "sequences/08/velodyne", "000009.PLY"),
        ("lidar_folder", "points/drive", "000009.e57"),
        ("lidar_folder", "points", "000009.txt"),
    ],
)
def test_a_cloud_that_is_not_read_is_named_unless_it_has_a_copy(tmp_path, dataset, folder, name):
    root = getattr(scans, dataset)(tmp_path)

    def left_out():
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            dm, tree = load(root, dataset=dataset), Tree(root)
            list(dm.labelled_records(tree)), list(dm.test_records(tree))
        return {text for warning in caught if "Left out" in (text := str(warning.message))}

    save(root / folder / name, b"")
    save(root / folder / "README.txt", b"")
    (message,) = left_out()
    assert "1 point cloud " in message and name.lower() in message.lower()
    save(root / folder / "000009.bin", b"")
    assert not left_out()


@pytest.mark.parametrize(
    ("dataset", "folder"), [("semantic_kitti", "sequences/11/velodyne"), ("lidar_folder", "")]
)
@pytest.mark.filterwarnings("ignore:Left out", "ignore:.*lacks the")
def test_a_cloud_that_is_not_read_stops_the_run_until_it_is_excluded(tmp_path, dataset, folder):
    save(tmp_path / folder / "0.bin", scans.cloud(0).tobytes())
    save(tmp_path / folder / "1.e57", b"")
    save(tmp_path / folder / "infos.pkl", b"")
    with pytest.raises(DataError, match=r"1\.e57 beside it is in a format that is not read"):
        load(tmp_path, "mode=test", dataset=dataset).setup()
    exclusion = "dataset.exclude=['test:11/1']" if folder else "dataset.exclude=['test:1']"
    assert len(load(tmp_path, "mode=test", exclusion, dataset=dataset).ids("test")) == 1


@pytest.mark.parametrize("kind", ["kitti_in_view", "kitti", "folder"])
def test_a_scan_of_the_wrong_width_is_not_served_from_an_older_cache(
    root, tmp_path, monkeypatch, kind
):
    def read_all():
        settings = {"cache": "disk", "cache_dir": tmp_path / "cache", "num_workers": 0}
        if kind == "folder":
            dm = LidarFolderDataModule(root=root / "training/velodyne", mode="test", **settings)
            return list(dm.predict_dataloader())
        dm = KittiObjectDataModule(root=root, field_of_view=kind == "kitti_in_view", **settings)
        return list(dm.val_dataloader())

    save(root / SCAN, widened(scans.cloud(3), 8).tobytes())
    with monkeypatch.context() as release:  # 0.2.0 had corrected these decoders once.
        release.setattr("densefeed.formats.points.has_doubtful_width", lambda points: False)
        release.setattr("densefeed.loading.cache.cache_name", lambda decode, _: f"{decode.key}#1")
        assert read_all()
    with pytest.raises(DataError, match="num_features=8"):
        read_all()
