"""Two pairs whose names may give the frame first, or the pair first."""

import pytest
from support import trees

from densefeed.datamodules import FlowFolderDataModule
from densefeed.errors import DataError


def pairs(root, names, flows=(), **settings):
    for name in names.split():
        trees.save(root / f"{name}.png", trees.texture())
    for name in flows:
        trees.save(root / f"{name}.flo", trees.constant_flow(0, 0))
    dm = FlowFolderDataModule(root=root, mode="val_notrain" if flows else "test", **settings)
    (source,) = dm.catalog.sources(dm.splits[0])
    return [(r.files["frame1"][:-4], r.files["frame2"][:-4]) for r in source.index]


NAMES = "img1_1 img1_2 img2_1 img2_2"


@pytest.mark.parametrize(
    "names",
    [NAMES, "x_frame0_00 x_frame0_01 x_frame1_00 x_frame1_01", "prev_1 prev_2 next_1 next_2"],
)
def test_the_user_is_asked(tmp_path, names):
    with pytest.raises(DataError, match=r"may go with .* or with .*1_img1.*gaps=skip"):
        pairs(tmp_path, names)


@pytest.mark.parametrize("answer", [{"gaps": "skip"}, {"flows": ["img1_flow", "img2_flow"]}])
def test_a_setting_or_the_flow_files_answer(tmp_path, answer):
    assert pairs(tmp_path, NAMES, **answer) == [("img1_1", "img1_2"), ("img2_1", "img2_2")]


def test_clear_names_need_no_answer(tmp_path):
    assert pairs(tmp_path, "7_1 7_2 8_1 8_2") == [("7_1", "7_2"), ("8_1", "8_2")]
