"""Folders of separate pairs, several clips in one folder, and the messages for other layouts."""

import shutil

import cv2
import numpy as np
import pytest

from densefeed import DataError
from densefeed.datamodules import (
    FlowFolderDataModule,
    FlyingThings3DDataModule,
    TartanAirDataModule,
)
from tests.support import trees
from tests.support.batches import first, warp_error

MOVES = [(2, 0), (0, -3), (1, 1)]


def module(root, mode="val_notrain", cls=FlowFolderDataModule, **settings):
    return cls(root=root, mode=mode, num_workers=0, **settings)


def write_pairs(root, frame1, frame2, flow=None):
    for number, move in enumerate(MOVES, start=9):
        contents = trees.moving_pair(*move, seed=number)
        for name, content in zip((frame1, frame2, flow), contents, strict=True):
            if name:
                trees.save(root / name.replace("#", str(number)), content)
    return root


def write_frames(root, names):
    for name in names.split():
        trees.save(root / f"{name}.png", np.zeros((4, 4, 3), np.uint8))
    return root


def test_the_reported_pairs(real_data, tmp_path):
    root, ids = real_data / "reported/flow_pairs", ["p_001", "p_002", "p_003"]
    batch = first(module(root).val_dataloader())
    assert batch["id"] == ids
    assert batch["flow"].mean((2, 3)).tolist() == [list(move) for move in MOVES]
    for path in root.glob("*.tif"):
        shutil.copyfile(path, tmp_path / path.name)
    unlabelled = first(module(tmp_path, "test").test_dataloader())
    assert unlabelled["id"] == ids and unlabelled["images"].equal(batch["images"])


@pytest.mark.parametrize(
    "names",
    [
        "#_img1.ppm #_img2.ppm #_flow.flo",
        "#-img_0.png #-img_1.png #-flow.pfm",
        "#_10.png #_11.png #_flow.png",
        "#a.bmp #b.bmp #_flow.flo",
        "frames/#_frame1.png frames/#_frame2.png flow/#.flo",
        "frames/#_A.png frames/#_B.png flow/#_A.flo",
    ],
)
def test_separate_pairs_are_read_with_their_flow(tmp_path, names):
    dm = module(write_pairs(tmp_path / "labelled", *names.split()), batch_size=1)
    batches = list(dm.val_dataloader())
    assert [batch["id"] for batch in batches] == [["9"], ["10"], ["11"]]
    assert [tuple(batch["flow"][0, :, 0, 0].tolist()) for batch in batches] == MOVES
    assert [warp_error(batch) for batch in batches] == [0, 0, 0]
    bare = write_pairs(tmp_path / "bare", *names.split()[:2])
    assert module(bare, "test").ids("test") == ["9", "10", "11"]


def test_pairs_are_split_one_by_one_and_their_other_pictures_are_no_frames(tmp_path):
    write_pairs(tmp_path, "#_img1.png", "#_img2.png", "#_flow.flo")
    write_frames(tmp_path, "9_flow 9_occ")
    dm = module(tmp_path, "train_with_val", val_split=0.3)
    assert (len(dm.ids("train")), len(dm.ids("val"))) == (2, 1)
    write_frames(tmp_path, "logo")
    with pytest.raises(DataError, match=r"logo\.png belongs to no pair.*dataset\.manifest"):
        module(tmp_path).setup()


@pytest.mark.parametrize("lost", ["10_img1.png", "10_img2.png", "10_flow.flo"])
def test_a_pair_that_lacks_a_file_is_an_error(tmp_path, lost):
    (write_pairs(tmp_path, "#_img1.png", "#_img2.png", "#_flow.flo") / lost).unlink()
    with pytest.raises(DataError, match=f"{lost} is missing"):
        module(tmp_path).setup()


@pytest.mark.parametrize(
    "names", ["f_0 f_1", "1.0 1.1 2.0 2.1", "v_0 v_1 v_2", "1_img1 2_img1", "7_900 7_950 8_0 8_50"]
)
@pytest.mark.filterwarnings("ignore:.*has a gap")
def test_a_video_is_not_taken_for_pairs(tmp_path, names):
    assert module(write_frames(tmp_path, names), "test").ids("test") == names.split()[:-1]


@pytest.mark.parametrize("names", ["a_0 a_1 a_2 b_0 b_1", "0_left 0_right 1_left 1_right"])
def test_names_that_start_again_are_not_taken_for_one_video(tmp_path, names):
    with pytest.raises(DataError, match=r"dataset\.manifest.*dataset\.gaps=skip"):
        module(write_frames(tmp_path, names), "test").setup()
    assert module(tmp_path, "test", gaps="pair").ids("test") == names.split()[:-1]


def test_clips_in_one_folder_can_be_kept_apart(tmp_path):
    write_frames(tmp_path, "a_0 a_1 a_2 b_0 b_1")
    assert module(tmp_path, "test", gaps="skip").ids("test") == ["a_0", "a_1", "b_0"]


@pytest.mark.parametrize(
    ("other", "words"),
    [
        ("notes.md", "no labelled samples"),
        ("frames/0.flo", r"frames/0\.flo"),
        ("gt/motion.h5", r"gt/motion\.h5"),
        ("flow/all.npz", r"flow/all\.npz"),
        ("flow/1.flo", "has no pair of frames"),
    ],
)
def test_a_refused_layout_names_any_flow_and_the_manifest(tmp_path, other, words):
    trees.save(write_frames(tmp_path, "frames/0 frames/1") / other, b"")
    with pytest.raises(DataError, match=rf"{words}.*dataset\.manifest"):
        module(tmp_path).setup()


def test_other_refusals_name_the_manifest(tmp_path):
    with pytest.raises(DataError, match=r"no test set.*dataset\.manifest"):
        module(trees.flow_folder(tmp_path), "test").setup()
    (tmp_path / "frames").rename(tmp_path / "images")
    with pytest.raises(DataError, match=r"no folder named frames.*dataset\.manifest"):
        module(tmp_path).setup()


def test_flying_things_in_its_webp_folders(tmp_path):
    settings = {"cls": FlyingThings3DDataModule, "pass_name": "both", "batch_size": 12}
    wanted = first(module(trees.things(tmp_path), **settings).val_dataloader())
    for path in list(tmp_path.glob("frames_*/**/*.png")):
        cv2.imwrite(path.with_suffix(".webp"), cv2.imread(path), [cv2.IMWRITE_WEBP_QUALITY, 101])
        path.unlink()
    for name in ("frames_cleanpass", "frames_finalpass"):
        (tmp_path / name).rename(tmp_path / f"{name}_webp")
    batch = first(module(tmp_path, **settings).val_dataloader())
    assert batch["id"] == wanted["id"] and batch["images"].equal(wanted["images"])


@pytest.mark.parametrize(("ending", "step"), [("lcam_front_flow", 1), ("flow", 1), ("flow", 2)])
def test_tartanair_flow_as_its_toolbox_generates_it(tmp_path, ending, step):
    top = tmp_path / "ocean/Data_easy/P000"
    write_frames(top / "image_lcam_front", "000000_lcam_front 000001_lcam_front 000002_lcam_front")
    flow = np.random.default_rng(0).normal(0, 3, (1, 2, 4, 4)).astype("f4")
    flow[0, 0, 0, 3] = 4000  # a point at the second camera's side
    seen, starts = np.tri(4, dtype=bool)[None], range(3 - step)
    (top / "flow_lcam_front").mkdir()
    for start in starts:
        path = top / f"flow_lcam_front/{start:06}_{start + step:06}_{ending}.npz"
        np.savez(path, flow_fwd=flow, flow_bwd=-flow, fov_mask_fwd=seen, covisible_mask_fwd=seen)
    batch = first(module(tmp_path, cls=TartanAirDataModule, occlusions=True).val_dataloader())
    assert batch["id"] == [f"ocean/Data_easy/P000/{n:06}_{n + step:06}" for n in starts]
    known = flow[0, 0] < 4000
    np.testing.assert_array_equal(batch["valid"][0], known)
    np.testing.assert_array_equal(batch["flow"][0], flow[0] * known)
    np.testing.assert_array_equal(batch["occluded"][0], ~seen[0] & known)
    np.savez(path, depth=flow)
    with pytest.raises(DataError, match=r"npz has no array flow_fwd.*depth"):
        first(module(tmp_path, cls=TartanAirDataModule).val_dataloader())
