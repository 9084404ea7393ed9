"""nuScenes, against its devkit's values and on a generated drive."""

import json
import pickle
import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch

import densefeed
from densefeed import ConfigError, DataError
from densefeed.datamodules import MixDataModule, NuScenesDataModule, Part
from densefeed.datamodules.lidar.datasets.nuscenes import val_scenes
from densefeed.errors import DataWarning
from densefeed.formats import json_stream
from densefeed.transforms import lidar
from tests.support import nuscenes_tree


@pytest.fixture(scope="module")
def real(real_data):
    return real_data / "lidar/nuScenes"


@pytest.fixture(scope="module")
def golden(real):
    frames = json.loads((real / "golden.json").read_text())["frames"]
    return {frame["sample_token"]: frame for frame in frames}


@pytest.fixture
def drive(tmp_path):
    return nuscenes_tree.write(tmp_path / "nuScenes")


def frames(root, mode="val_notrain", **settings):
    dm = NuScenesDataModule(root=root, mode=mode, batch_size=1, **{"num_workers": 0} | settings)
    loader = dm.train_dataloader() if mode == "train_noval" else dm.predict_dataloader()
    return {batch["id"][0]: batch for batch in loader}


def holds(batch):
    """bool [G,N], by plain arithmetic."""
    offsets = batch["points"][None, :, 1:4].double() - batch["boxes"][0, :, None, :3]
    flat = torch.view_as_complex(offsets[..., :2].contiguous())
    flat = flat * torch.exp(-1j * batch["boxes"][0, :, 6:].double())
    local = torch.stack([flat.real, flat.imag, offsets[..., 2]], -1)
    return (2 * local.abs() < batch["boxes"][0, :, None, 3:6]).all(-1)


def rewrite(root, table, change):
    path = root / f"v1.0-mini/{table}.json"
    change(rows := json.loads(path.read_text()))
    path.write_text(json.dumps(rows))


def test_boxes_velocities_and_clouds_are_the_devkits(real, golden):
    found, names = frames(real), NuScenesDataModule(root=real).class_names
    assert found.keys() == golden.keys()
    for token, batch in found.items():
        boxes = [box for box in golden[token]["boxes"] if box["detection_name"]]
        assert [names[k - 1] for k in batch["box_classes"][0]] == [
            box["detection_name"] for box in boxes
        ]
        np.testing.assert_allclose(batch["boxes"][0], [box["box"] for box in boxes], atol=1e-5)
        velocities = [box["velocity"] or [0, 0] for box in boxes]
        np.testing.assert_allclose(batch["box_velocities"][0], velocities, atol=1e-5)
        assert batch["box_velocity_valid"][0].tolist() == [bool(box["velocity"]) for box in boxes]
        unseen = [not box["num_lidar_pts"] + box["num_radar_pts"] for box in boxes]
        assert (batch["box_difficulty"][0] == -1).tolist() == unseen

        cloud, theirs = batch["points"][:, 1:].double().numpy(), golden[token]["sweeps10"]
        lags, counts = np.unique(cloud[:, 4], return_counts=True)
        assert counts.tolist() == theirs["points_per_sweep"]
        np.testing.assert_allclose(lags, theirs["time_lags"], atol=1e-6)
        np.testing.assert_allclose(cloud.sum(0), theirs["sum"], atol=0.01)
        np.testing.assert_allclose(np.abs(cloud).sum(0), theirs["abs_sum"], atol=0.01)


STEPS = [
    lidar.RandomSceneFlip("x", p=1),
    lidar.RandomSceneFlip("y", p=1),
    lidar.RandomSceneRotation(),
    lidar.RandomSceneScale(),
    lidar.RandomSceneShift(),
    lidar.ShufflePoints(),
]


@pytest.mark.parametrize(("steps", "x_axis"), [*enumerate(["right", "forward"] * 3, start=1)])
def test_after_each_step_a_box_holds_the_points_that_it_held(real, golden, steps, x_axis):
    found = frames(real, "train_noval", sweeps=1, aug=STEPS[:steps], x_axis=x_axis)
    assert len(found) == 5
    for token, batch in found.items():
        boxes = [box for box in golden[token]["boxes"] if box["detection_name"]]
        assert holds(batch).sum(1).tolist() == [box["points_in_upright_box"] for box in boxes]


def test_the_splits_are_the_official_ones(real, golden):
    official = json.loads((real / "splits.json").read_text())
    assert val_scenes("v1.0-trainval") == set(official["val"])
    assert val_scenes("v1.0-mini") == set(official["mini_val"])
    dm = NuScenesDataModule(root=real)
    for split in ("train", "val"):
        assert set(dm.ids(split)) == {t for t in golden if golden[t]["split"] == f"mini_{split}"}


def test_the_real_frames_pass_the_check_and_have_a_preview(real, cli):
    words = ("dataset=nuscenes", f"dataset.root={real}")
    outcome = cli(*words, "command=check")
    assert outcome.error is None
    assert not [finding for finding in outcome.summary["findings"] if finding["id"]]
    assert (cli(*words, "aug=basic", "batch_size=1").folder / "preview.png").exists()


def test_with_x_forward_the_frame_is_the_cars(drive):
    batch = frames(drive, x_axis="forward")["scene-0061-0"]
    heading = np.exp(1j * np.radians(20))
    place, velocity = (12 + 4j) / heading - 0.94, (2 - 1j) / heading
    box = [place.real, place.imag, -0.94, 4.2, 1.8, 1.6, np.radians(10)]
    np.testing.assert_allclose(batch["boxes"][0, 0], box, atol=1e-5)
    np.testing.assert_allclose(batch["box_velocities"][0, 0], [velocity.real, velocity.imag], 1e-5)
    assert batch["box_classes"].tolist() == [[1, 9]]


@pytest.mark.parametrize("x_axis", ["right", "forward"])
def test_a_sweeps_points_lie_where_the_velocity_says_that_the_box_was(drive, x_axis):
    batch = frames(drive, "train_noval", sweeps=4, aug=STEPS, x_axis=x_axis)["scene-0061-2"]
    points = batch["points"]
    assert points[:, 5].unique().tolist() == [0, 0.25, 0.5, 0.75]
    points[:, 1:3] += points[:, 5:] * batch["box_velocities"][0, 0]
    batch["boxes"][0, 0, 3:6] = 1.3  # just round the generated points
    assert holds(batch)[0].sum() == 4 * nuscenes_tree.POINTS_A_BOX


def test_a_velocity_is_unknown_across_a_long_gap(drive):
    rewrite(drive, "sample", lambda rows: rows[2].update(timestamp=rows[1]["timestamp"] + 1600000))
    known = [batch["box_velocity_valid"][0, 0] for batch in frames(drive).values()]
    assert known == [True, True, False, True, True, True]


@pytest.mark.parametrize(
    "settings", [{"cache": "disk"}, {"num_workers": 1, "worker_type": "process"}]
)
def test_workers_and_the_cache_change_no_bit(drive, settings):
    aug = [lidar.PasteObjects(), *STEPS]
    plain, other = (frames(drive, "train_noval", aug=aug, **each) for each in ({}, settings))
    assert any(batch["box_pasted"].any() for batch in plain.values())
    for token, batch in plain.items():
        assert all(np.array_equal(value, other[token][key]) for key, value in batch.items())


@pytest.mark.parametrize("kind", ["zip", "tar"])
def test_the_tables_and_the_scans_may_lie_in_archives(drive, tmp_path, monkeypatch, kind):
    for module in ("store", "archive"):
        monkeypatch.setattr(f"densefeed.storage.{module}.PIECE_BYTES", 100)
    parts = ("v1.0-mini", "samples", "sweeps")
    archives = [shutil.make_archive(tmp_path / part, kind, drive, part) for part in parts]
    plain, packed = frames(drive), frames(archives)
    assert packed.keys() == plain.keys()
    for token, batch in plain.items():
        assert all(np.array_equal(value, packed[token][key]) for key, value in batch.items())


def test_a_table_that_is_damaged_in_its_zip_is_refused(drive, tmp_path):
    path = Path(shutil.make_archive(tmp_path / "all", "zip", drive))
    crc = zlib.crc32((drive / "v1.0-mini/ego_pose.json").read_bytes()).to_bytes(4, "little")
    path.write_bytes(path.read_bytes().replace(crc, b"1234"))
    with pytest.raises(DataError, match=r"ego_pose\.json is damaged: it does not match the CRC"):
        frames(path)


def test_the_tables_are_parsed_once_and_again_when_they_change(drive, monkeypatch):
    frames(drive)
    with monkeypatch.context() as patch:
        patch.setattr(json_stream, "_parsed", None)
        assert len(frames(drive, sweeps=2)) == 6
    rewrite(drive, "sample_annotation", lambda rows: rows[0].update(size=[1, 9, 1]))
    assert frames(drive)["scene-0061-0"]["boxes"][0, 0, 3] == 9


def test_a_worker_gets_the_indexs_place_and_not_its_arrays(drive):
    dm = NuScenesDataModule(root=drive)
    next(iter(dm.val_dataloader()))
    assert b"sweeps/LIDAR_TOP" not in pickle.dumps(dm.reader)


def test_a_damaged_index_says_what_to_delete(drive, tmp_path):
    frames(drive, cache_dir=tmp_path / "cache")
    next(tmp_path.glob("cache/*/nuscenes-*/pose.npy")).write_bytes(b"\x93NUM")
    with pytest.raises(DataError, match=r"nuscenes-\w+ is damaged. Delete it"):
        frames(drive, cache_dir=tmp_path / "cache")


def test_a_mixture_takes_parts_whose_x_points_the_same_way(drive):
    def mixture(x_axis):
        parts = {
            "ten": Part(NuScenesDataModule(root=drive)),
            "one": Part(NuScenesDataModule(root=drive, sweeps=1, x_axis=x_axis)),
        }
        return MixDataModule(parts=parts, batch_size=6, num_workers=0)

    assert next(iter(mixture("right").train_dataloader()))["box_velocities"].shape == (6, 2, 2)
    with pytest.raises(ConfigError, match="must agree on x_axis"):
        mixture("forward").setup()


def test_versions(drive):
    nuscenes_tree.write(drive, "v1.0-trainval", ["scene-0001", "scene-0003"], frames=1)
    nuscenes_tree.write(drive, "v1.0-test", ["scene-0077"], frames=1)
    assert list(frames(drive, "val")) == ["scene-0003-0"]
    assert len(frames(drive, "val", version="v1.0-mini")) == 3
    assert "boxes" not in frames(drive, "test")["scene-0077-0"]
    with pytest.raises(DataError, match=r"tables there: v1.0-mini, v1.0-test, v1.0-trainval"):
        frames(drive, version="v2")
    with pytest.raises(ConfigError, match="use mode=test"):
        frames(drive, version="v1.0-test")


def test_a_download_of_key_frames_alone_needs_one_sweep(drive):
    (drive / "sweeps").rename(drive / "elsewhere")
    with pytest.raises(DataError, match=r"or set dataset\.sweeps=1"):
        frames(drive)
    assert len(frames(drive, sweeps=1)) == 6


def test_what_was_made_for_a_view_ahead_is_warned_of_or_refused():
    with pytest.warns(DataWarning, match=r"dataset\.x_axis=forward"):
        densefeed.load("dataset=nuscenes", "voxels=second_car")
    with pytest.raises(ConfigError, match="Set curtain=none"):
        densefeed.load("dataset=nuscenes", "curtain=random")


@pytest.mark.parametrize(
    ("table", "change", "message"),
    [
        ("ego_pose", lambda rows: rows.pop(), "ego_pose_token names no row of"),
        ("ego_pose", lambda rows: rows[0].update(rotation=[0] * 4), "zero or not finite"),
        ("sample", lambda rows: rows.append(rows[0]), "two rows with one token"),
        ("sample", lambda rows: rows[0].pop("timestamp"), "a row with no 'timestamp'"),
        ("sample_data", lambda rows: rows[-1].update(is_key_frame=False), "no key frame"),
        ("sample_annotation", lambda rows: rows[0].update(size=[1, 2]), "a wrong form"),
        ("sample_annotation", lambda rows: rows[0].update(size=[1, 0, 1]), "size is not above 0"),
        ("instance", lambda rows: rows.append(7), "a wrong form"),
    ],
)
def test_a_faulty_table_is_named(drive, table, change, message):
    rewrite(drive, table, change)
    with pytest.raises(DataError, match=message) as error:
        frames(drive)
    assert f"{table}.json" in str(error.value)


def test_the_check_finds_boxes_off_their_points_but_spares_those_known_to_be_empty(drive, cli):
    def lift(rows):
        rows[0].update(translation=[600, 1620, 9], num_lidar_pts=0)
        rows[1].update(translation=[600, 1620, 9])

    rewrite(drive, "sample_annotation", lift)
    findings = cli("dataset=nuscenes", f"dataset.root={drive}", "command=check").summary["findings"]
    assert [finding["id"] for finding in findings if finding["id"]] == ["scene-0061-1"]


def test_a_version_that_is_absent_is_named_as_it_was_given(drive):
    with pytest.raises(DataError, match=r"no tables in v1\.0-trainval\. Set .*: v1\.0-mini"):
        frames(drive, version="v1.0-trainval")


def test_results_that_a_partial_run_does_not_replace_are_set_aside(drive, tmp_path):
    dm = NuScenesDataModule(root=drive, mode="val_notrain", sweeps=1, batch_size=1, num_workers=0)
    batches, nothing = list(dm.val_dataloader()), [{"boxes": [], "classes": [], "scores": []}]
    for batch in batches:
        dm.write_predictions(batch, nothing, tmp_path / "results")
    dm.join_predictions()
    dm.write_predictions(batches[0], nothing, tmp_path / "results")
    with pytest.warns(DataWarning, match="5 of the 6 samples have no prediction"):
        dm.join_predictions()
    assert not (tmp_path / "results/results.json").exists()
    assert (tmp_path / "results/results.json.previous").exists()


def test_pasted_and_moved_boxes_keep_their_points_and_their_own_velocities(real, golden):
    def described(boxes, velocities, counts):
        """For each box, its size, its velocity along and across itself, and its points."""
        own = torch.view_as_complex(velocities) * torch.exp(-1j * boxes[:, 6])
        return torch.cat([boxes[:, 3:6], torch.view_as_real(own), counts[:, None]], 1)

    labels = [box for frame in golden.values() for box in frame["boxes"]]
    columns = ((b["box"], b["velocity"] or [0, 0], b["points_in_upright_box"]) for b in labels)
    known = described(*map(torch.tensor, zip(*columns, strict=True)))
    aug = [lidar.PasteObjects(up_to=40), lidar.RandomObjectMotion(clear=True)]
    batch = frames(real, "train_noval", sweeps=1, aug=aug)["ca9a282c9e77460f8360f564131a8af5"]
    rows = described(batch["boxes"][0], batch["box_velocities"][0], holds(batch).sum(1))
    assert ((rows[:, None] - known).abs().amax(2) < 1e-4).any(1).all()
    assert (rows[batch["box_pasted"][0], 3:5].norm(dim=1) > 0.5).any()
