"""Slips in a reader of one's own get the right result, or a message."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from densefeed import ConfigError, DataError, DataWarning
from densefeed import datamodules as D
from densefeed.formats import decode_image, decode_npy
from densefeed.formats.decoders import cache_name
from tests.extensions.depth import DepthDataModule
from tests.support.batches import first


def constant(data, path, *arguments):
    *_, value, dtype, shape = arguments
    return np.full(shape, value, dtype)


def parsed(data, path, *_):
    return np.array(json.loads(data))


def dataset(root, task, settings=(), traits=None, classes="abc", **roles):
    """One record, whose every file is the same small photo."""
    Image.new("RGB", (6, 4)).save(root / "a.png")
    usual = {"image", "label"} if task == "Segmentation" else {"scan"}

    class Mine(getattr(D, f"{task}Reader")):
        markers = "a.png"

        def roles(self):
            return super().roles() | roles

        def mask_classes(self):
            return D.Classes.counting(list(classes), 0, [255])

        def default_classes(self, samples):
            return list(classes)

        def labelled_records(self, tree):
            return [D.Record(7, dict.fromkeys([*sorted(usual), *roles], Path("a.png")))]

    members = {"reader_class": Mine} | ({} if traits is None else {"traits": traits})
    kind = type("MineDataModule", (getattr(D, f"{task}DataModule"),), members)
    return kind(root=root, mode="train_noval", batch_size=1, **dict(settings))


def role(*arguments):
    return D.Role(constant, arguments, needed="labelled")


SCAN = {"scan": D.Role(constant, (1, "f4", (5, 4)))}
POINTS = {"traits": (), **SCAN}


@pytest.mark.parametrize(
    ("task", "slip", "message"),
    [
        ("Segmentation", {"image": role(0.5, "f8", (4, 6, 3))}, "uint8 RGB"),
        ("Segmentation", {"image": role(1, "u1", (4, 6))}, "uint8 RGB"),
        ("Segmentation", {"label": role(7, "u1", (4, 6))}, "class 7, but there are 3"),
        ("Segmentation", {"label": role(256, "i8", (4, 6))}, "must be uint8"),
        ("Segmentation", {"label": D.Role(parsed)}, "a.png stops parsed with"),
        ("Lidar", SCAN | {"labels": role(9, "f8", (1, 8))}, "class 9 in its last column"),
        ("Lidar", SCAN | {"labels": role(1, "f8", (1, 8)), "classes": ""}, "has no classes"),
        ("Lidar", SCAN | {"point_labels": role(1, "u1", (5,))}, r"traits = \(\)"),
        ("Lidar", POINTS | {"point_labels": role(7, "u1", (5,))}, "class 7, but there are 3"),
    ],
)
def test_what_a_decoder_gives_is_checked(task, slip, message, tmp_path):
    with pytest.raises((ConfigError, DataError), match=message):
        first(dataset(tmp_path, task, **slip).train_dataloader())


def test_labels_for_points_reach_the_batch_with_no_warning_about_boxes(tmp_path, recwarn):
    dm = dataset(tmp_path, "Lidar", **POINTS, point_labels=role(2, "u1", (5,)))
    batch = first(dm.train_dataloader())
    assert batch["id"] == ["7"] and batch["point_labels"].tolist() == [2] * 5 and not recwarn


def test_statistics_follow_a_decoders_arguments(tmp_path):
    one = dataset(tmp_path, "Segmentation", {"normalize": "mean"}, image=role(10, "u1", (4, 6, 3)))
    assert one.normalization.mean[0] == 10
    stamp = (tmp_path / "a.png").stat().st_mtime_ns
    two = dataset(tmp_path, "Segmentation", {"normalize": "mean"}, image=role(20, "u1", (4, 6, 3)))
    os.utime(tmp_path / "a.png", ns=(stamp, stamp))
    assert two.normalization.mean[0] == 20


def test_the_caches_notice_a_correction_and_refuse_hidden_settings(tmp_path):
    names = set()
    for factor in (1, 2, 2):
        exec(f"def decode(data, path): return data * {factor}", space := {"__name__": "mine"})
        names.add(cache_name(space["decode"], "a"))
    assert len(names) == 2

    def closure(data, path):
        return tmp_path

    for decode in (closure, Path().joinpath):
        with pytest.raises(ConfigError, match="the role's arguments"):
            D.Role(decode)
    with pytest.raises(ConfigError, match="needed"):
        D.Role(decode_npy, needed="labeled")


def test_a_map_of_another_size_is_refused(tmp_path):
    Image.new("RGB", (6, 4)).save(tmp_path / "a.png")
    np.save(tmp_path / "a.npy", np.ones((2, 3), np.float32))
    with pytest.raises(DataError, match=r"a\.npy is 2x3"):
        first(DepthDataModule(root=tmp_path, mode="val_notrain").val_dataloader())


def test_what_would_be_dropped_is_said(tmp_path):
    class Plain(D.FlowReader):
        gain: float = 1

    @dataclass(kw_only=True, eq=False)
    class Mine(D.FlowDataModule):
        gain: float = 1
        reader_class = Plain

    with pytest.raises(ConfigError, match="cannot take the setting gain"):
        Mine(root=tmp_path, gain=5).setup()
    with pytest.warns(DataWarning, match="role extra is not read"):
        dataset(tmp_path, "Segmentation", extra=D.Role(decode_image)).setup()
