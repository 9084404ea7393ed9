"""Drives with pauses, odd times and their own classes, and sweeps in a mixture that resumes."""

import numpy as np
import pytest
import torch

import densefeed
from densefeed import ConfigError, DataError, DataWarning
from tests.support import drives
from tests.support.plain_lidar import assert_same, load
from tests.support.trees import save

pytestmark = pytest.mark.filterwarnings("ignore::densefeed.DataWarning")


def batches(root, *words):
    dm = load(root, "mode=val_notrain", "batch_size=1", *words, dataset="lidar_folder")
    return list(dm.val_dataloader())


def lags(root, *words):
    found = batches(root, "dataset.sweeps=3", *words)
    by_id = {int(b["id"][0]): b["points"][:, -1].double().unique() for b in found}
    return [by_id[number].numpy().round(3).tolist() for number in sorted(by_id)]


def timed(root, times, **settings):
    drives.write(root, count=len(times), **settings)
    save(root / "times.txt", "\n".join(map(str, times)))
    return root


def test_sweeps_stop_at_a_pause_but_not_at_a_dropped_scan(tmp_path):
    found = lags(timed(tmp_path, [0, 0.1, 0.4, 600, 600.1, 600.2]))
    assert found == [[0], [0, 0.1], [0, 0.3, 0.4], [0], [0, 0.1], [0, 0.1, 0.2]]


def test_a_slow_sensor_has_no_pauses(tmp_path):
    assert lags(timed(tmp_path, [0, 2, 4]))[-1] == [0, 2, 4]


def test_times_in_milliseconds_are_refused(tmp_path):
    with pytest.raises(DataError, match=r"times\.txt has 50 seconds between.*milliseconds"):
        lags(timed(tmp_path, [0, 50, 100]))


def test_the_rate_is_not_guessed(tmp_path):
    (drives.write(tmp_path, count=3) / "times.txt").unlink()
    with pytest.raises(ConfigError, match=r"poses\.txt has no times.*dataset\.scan_rate"):
        lags(tmp_path)
    assert lags(tmp_path, "dataset.scan_rate=20")[-1] == [0, 0.05, 0.1]


def test_tracks_that_give_no_velocity_are_reported(tmp_path):
    with pytest.warns(DataWarning, match="too far apart in time"):
        found = batches(timed(tmp_path, [0, 2, 4], ending=" 7"))
    assert not any(batch["box_velocity_valid"].any() for batch in found)


def test_a_recipes_paste_counts_may_name_classes_that_the_logs_lack(tmp_path):
    drives.write(tmp_path, count=3, ending=" 4", tilt=0)
    words = ["experiment=centerpoint_nuscenes", "dataset.sweeps=3", "mode=train_noval"]
    dm = load(tmp_path, *words, "targets.heads=[[car]]", dataset="lidar_folder")
    assert dm.class_names == ("car",)
    save(tmp_path / "labels/8.txt", "1 2 0 4 2 2 0 forklift")
    dm = load(tmp_path, *words, "targets.heads=[[car,forklift]]", dataset="lidar_folder")
    with pytest.raises(ConfigError, match=r"no entry for forklift.*aug\.paste\.up_to=5"):
        dm.train_dataloader()


def test_a_mixture_of_drives_resumes_and_replays(tmp_path):
    words = ["dataset=mix", "mode=train_noval", "aug=basic", "batch_size=1", "num_workers=0"]
    for name, sweeps, ending in (("a", 3, " 7"), ("b", 2, "")):
        root = drives.write(tmp_path / name, count=3, ending=ending, tilt=0)
        words.append(f"+dataset.parts.{name}={{dataset:lidar_folder,root:{root},sweeps:{sweeps}}}")
    dm, resumed = (densefeed.load(*words) for _ in range(2))
    loader = iter(dm.train_dataloader())
    found = [next(loader), next(loader)]
    resumed.load_state_dict(dm.state_dict())
    for batch, again in zip(loader, resumed.train_dataloader(), strict=True):
        assert_same(batch, again)
        found.append(batch)
    assert sorted(len(batch["points"]) // 300 for batch in found) == [1, 1, 2, 2, 2, 3]
    for position, batch in enumerate(found):
        assert torch.equal(dm.replay(0, position).batch["points"], batch["points"])
        assert np.all(batch["box_velocity_valid"].numpy() == batch["id"][0].startswith("a/"))
