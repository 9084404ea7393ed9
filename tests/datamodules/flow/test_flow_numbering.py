"""How `flow_folder` orders a user's frames, and what it makes of a gap."""

import numpy as np
import pytest

from densefeed import DataError
from densefeed.datamodules import FlowFolderDataModule
from densefeed.errors import DataWarning
from tests.support import trees


def clip(root, stems, **settings):
    for stem in stems:
        trees.save(root / f"frames/{stem}.png", np.zeros((4, 4, 3), np.uint8))
    for stem in stems[:-1]:
        trees.save(root / f"flow/{stem}.flo", np.zeros((4, 4, 2), np.float32))
    return FlowFolderDataModule(root=root, mode="train_noval", **settings)


@pytest.mark.filterwarnings("error::densefeed.errors.DataWarning")
@pytest.mark.parametrize(
    "names",
    [
        "0 5 10 15",
        "1.25 1.5 1.75 2.0",
        "t_9.5 t_10 t_10.5",
        "0 33 67 100",
        "1305031102.175304 1305031102.211214 1305031102.243211",
        "clip1.9 clip1.10 clip1.11",
        "1.2.9 1.2.10 1.2.11",
        "a b c",
    ],
)
def test_strides_and_timestamps_are_taken_in_order(tmp_path, names):
    assert clip(tmp_path, names.split()).ids("train") == names.split()[:-1]


@pytest.mark.parametrize(
    ("names", "lost"),
    [
        ("0 1 3 4", "2"),
        ("0 5 15", "10"),
        ("f_008_cam0 f_009_cam0 f_012_cam0", "f_010_cam0"),
        ("v1.5_0 v1.5_1 v1.5_3", "v1.5_2"),
    ],
)
def test_a_flow_is_never_paired_across_a_lost_frame(tmp_path, names, lost):
    stems = names.split()
    gap = pytest.warns(DataWarning, match=f"gap between frames {stems[1]} and {stems[2]}")
    with gap, pytest.raises(DataError, match=f"frames/{lost}.png is missing"):
        clip(tmp_path, stems).setup()
    assert clip(tmp_path, stems, exclude=[stems[1]]).ids("train") == [stems[0], *stems[2:-1]]


@pytest.mark.parametrize("names", ["1.25 1.5 2.0", "0 33 100", "1700000000 1700000001 1700000003"])
def test_a_gap_in_timestamps_needs_a_choice(tmp_path, names):
    stems = names.split()
    with pytest.raises(DataError, match=f"gap between frames {stems[1]} and {stems[2]}.*gaps=skip"):
        clip(tmp_path, stems).setup()
    assert clip(tmp_path, stems, gaps="pair").ids("train") == stems[:-1]
    assert clip(tmp_path, stems, gaps="skip").ids("train") == stems[:1]


def test_flow_that_is_not_found_is_told_the_layout(tmp_path):
    dm = clip(tmp_path, ["0", "1"])
    (tmp_path / "flow").rename(tmp_path / "flows")
    with pytest.raises(DataError, match=r"flow/<scene>/<name>\.flo \(or \.pfm"):
        dm.setup()
