"""Fields that float32 cannot hold, such as the times of points."""

import io

import numpy as np
import pytest

from densefeed import ConfigError, DataError
from densefeed.datamodules import LidarFolderDataModule
from densefeed.formats.points import decode_cloud
from tests.support import scans
from tests.support.plain_lidar import assert_same, first, load
from tests.support.trees import save

STEPS = np.arange(300)
SECONDS = 1_700_000_000 + STEPS / 3000


def npy(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


def batch_of(root, **settings):
    settings = {"num_workers": 0} | settings
    return first(LidarFolderDataModule(root=root, mode="test", **settings).test_dataloader())


def with_field(root, name, values, **settings):
    save(
        root / "a.npy",
        npy(np.rec.fromarrays([*scans.cloud(0).T[:3], values], names=[*"xyz", name])),
    )
    return batch_of(root, fields=[*"xyz", name], **settings)


def test_the_reported_timestamps(real_data):
    fields = ["x", "y", "z", "intensity", "timestamp"]
    batch = batch_of(real_data / "reported/timestamps", fields=fields)
    np.testing.assert_allclose(batch["points"][:, 5], np.arange(10) / 100, atol=1e-6)
    assert batch["field_origin"].tolist() == [[0, 1_700_000_000]]


@pytest.mark.parametrize(
    ("name", "values", "error"),
    [
        ("timestamp", SECONDS, 1e-7),
        ("uptime", 5000 + STEPS / 3000, 1e-7),
        ("stamp", np.full(300, 1_700_000_000.25), 0),
        ("t", np.uint64(17 * 10**17) + STEPS.astype("u8") * np.uint64(333_337), 4),
        ("instance", (1 << 30) + STEPS // 100, 0),
    ],
)
def test_an_origin_is_subtracted_where_float32_would_blur_a_field(tmp_path, name, values, error):
    batch = with_field(tmp_path, name, values)
    ((origin,),) = batch["field_origin"].tolist()
    wanted = [value - origin for value in values.tolist()]
    np.testing.assert_allclose(batch["points"][:, 4], wanted, rtol=0, atol=error)


def test_points_without_a_time_do_not_hide_the_loss(tmp_path):
    batch = with_field(tmp_path, "time", np.where(STEPS % 3, SECONDS, 0))
    np.testing.assert_allclose(batch["points"][1::3, 4], STEPS[1::3] / 3000, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("range", np.random.default_rng(0).uniform(0, 9e4, 300)),
        ("kelvin", np.full(300, 293.15)),
        ("time", -STEPS / 3000),
        ("t", (STEPS * 333_337).astype("u4")),
        ("ring", STEPS % 64),
    ],
)
def test_other_fields_keep_their_values(tmp_path, name, values):
    batch = with_field(tmp_path, name, values)
    np.testing.assert_array_equal(batch["points"][:, 4], np.float32(values))
    assert not batch["field_origin"].any()


@pytest.mark.parametrize("values", [SECONDS + STEPS // 100 * 1e6, STEPS * 10_000_001])
def test_a_field_that_no_origin_saves_is_refused_unless_one_is_given(tmp_path, values):
    with pytest.raises(DataError, match=r"a\.npy .*field key.*dataset\.field_origin"):
        with_field(tmp_path, "key", values)
    batch = with_field(tmp_path, "key", values, field_origin=[7])
    np.testing.assert_array_equal(batch["points"][:, 4], np.float32(values - 7))
    with pytest.raises(ConfigError, match="field_origin has 2 numbers"):
        batch_of(tmp_path, field_origin=[0, 0])


def test_plain_arrays_and_text_keep_their_times_through_the_cache(tmp_path):
    table = np.column_stack([scans.cloud(0)[:, :3], SECONDS])
    lines = "".join(" ".join(map(repr, row)) + "\n" for row in table.tolist())
    pcd = "FIELDS x y z i\nSIZE 4 4 4 4\nTYPE F F F F\nWIDTH 300\nPOINTS 300\nDATA ascii\n"
    ply = "".join(f"property float {name}\n" for name in "xyzi")
    root = tmp_path / "data"
    save(root / "a.npy", npy(table))
    save(root / "b.pcd", pcd + lines)
    save(root / "c.ply", f"ply\nformat ascii 1.0\nelement vertex 300\n{ply}end_header\n{lines}")
    save(root / "0.bin", scans.cloud(0).tobytes())
    batch = batch_of(root)
    np.testing.assert_allclose(batch["points"][300:, 4], np.tile(STEPS / 3000, 3), atol=1e-6)
    assert batch["field_origin"].tolist() == [[0]] + [[1_700_000_000]] * 3
    for _ in range(2):
        assert_same(batch_of(root, cache="disk", cache_dir=tmp_path / "cache"), batch)
    words = ("mode=test", "dataset.field_origin=[1700000000]")
    given = first(load(root, *words, dataset="lidar_folder").test_dataloader())
    assert given["field_origin"].tolist() == [[1_700_000_000]] * 4
    with pytest.raises(DataError, match=r"column 3.*lidar_folder"):
        decode_cloud(npy(table), "a.npy")
