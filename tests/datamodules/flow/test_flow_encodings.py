"""A folder's flow as .npy, and as the 16-bit PNGs of KITTI, TartanAir V2 and DSEC."""

import shutil

import cv2
import numpy as np
import pytest

import densefeed
from densefeed import DataError
from densefeed.errors import DataWarning
from densefeed.formats import read_flow, write_flow
from tests.support import trees
from tests.support.batches import first
from tests.support.checking import check

FLOW = np.random.default_rng(0).normal(0, 9, (*trees.SIZE, 2)).astype("f4")


def load(root, *words):
    return densefeed.load("dataset=flow_folder", f"dataset.root={root}", "mode=val_notrain", *words)


def pair(root, encoding):
    """Two frames that move by (3, -2), whose first row of flow is unknown."""
    *frames, flow = trees.moving_pair()
    for number, frame in enumerate(frames):
        trees.save(root / f"frames/{number}.png", frame)
    u, v = np.moveaxis(flow * (128 if encoding == "dsec" else 64) + 32768, 2, 0)
    known = np.indices(trees.SIZE)[0] > 0
    bgr = [u, v, np.where(known, 10, 200)] if encoding == "tartanair" else [known, v, u]
    (root / "flow").mkdir()
    cv2.imwrite(root / "flow/0.png", np.dstack(bgr).astype("u2"))
    return root


@pytest.mark.parametrize(
    "stored", [FLOW, FLOW.astype(">f8"), FLOW.transpose(2, 0, 1), np.asfortranarray(FLOW)]
)
def test_a_scene_with_npy_flow_is_labelled(tmp_path, stored):
    trees.flow_folder(tmp_path, ["a"], extension=None)
    (tmp_path / "flow/a").mkdir(parents=True)
    for number in (9, 10):
        np.save(tmp_path / f"flow/a/{number}.npy", stored)
    batch = first(load(tmp_path).val_dataloader())
    assert batch["id"] == ["a/9", "a/10"]
    np.testing.assert_array_equal(batch["flow"][0].permute(1, 2, 0), FLOW)


def test_npy_flow_is_written_with_nan_and_refused_in_other_shapes(tmp_path):
    write_flow(path := tmp_path / "a.npy", FLOW, valid := FLOW[..., 0] > 0)
    np.testing.assert_array_equal(np.load(path), np.where(valid[..., None], FLOW, np.nan))
    with pytest.raises(DataError, match=r"a\.npy is too short for the shape"):
        read_flow(trees.save(path, path.read_bytes()[:-1]))
    for wrong in (FLOW[..., 0], FLOW.astype(object)):
        np.save(path, wrong)
        with pytest.raises(DataError, match=r"a\.npy holds \w+ of shape"):
            read_flow(path)


def test_arrays_beside_flow_files_are_passed_over(tmp_path):
    trees.flow_folder(tmp_path, ["a"])
    for name in ("9", "9_mask"):
        np.save(tmp_path / f"flow/a/{name}.npy", FLOW[..., 0])
    assert first(load(tmp_path).val_dataloader())["id"] == ["a/9", "a/10"]


def test_flow_in_another_format_makes_no_test_data(tmp_path):
    trees.flow_folder(tmp_path, ["a"], extension=None)
    trees.save(tmp_path / "flow/a/9.exr", b"")
    with pytest.raises(DataError, match=r"9\.exr beside it is in a format that is not read"):
        load(tmp_path).setup()


@pytest.mark.parametrize("encoding", ["kitti", "tartanair", "dsec"])
def test_each_png_encoding_is_read_and_check_names_it(tmp_path, encoding):
    root = pair(tmp_path / "d", encoding)
    for chosen in ("kitti", "tartanair", "dsec"):
        dm = load(root, f"dataset.png_encoding={chosen}", "cache=disk")
        if chosen != encoding:
            (finding,) = check(dm)
            assert finding["severity"] == "error"
            assert encoding in finding["fix"] and chosen not in finding["fix"]
            continue
        batch = first(dm.val_dataloader())
        assert not check(dm) and not batch["valid"][0, 0].any()
        assert (batch["flow"][0, :, 1:].permute(1, 2, 0).numpy() == (3, -2)).all()


def test_with_no_setting_a_png_is_kittis_only_if_its_frames_confirm_it(tmp_path):
    batch = first(load(root := pair(tmp_path / "kitti", "kitti")).val_dataloader())
    assert batch["flow"][0, :, 1, 0].tolist() == [3, -2]
    with pytest.raises(DataError, match=r"0\.png fits .* Set dataset\.png_encoding=dsec"):
        load(pair(tmp_path / "dsec", "dsec")).setup()
    trees.save(root / "frames/1.png", np.zeros((*trees.SIZE, 3), np.uint8))
    with pytest.raises(DataError, match=r"frames do not show it\. Set dataset\.png_encoding"):
        load(root).setup()
    assert first(load(root, "dataset.png_encoding=kitti").val_dataloader())["flow"].equal(
        batch["flow"]
    )


def test_real_kitti_flow_is_confirmed_and_the_same_in_dsecs_steps_is_refused(real_data, tmp_path):
    source = real_data / "flow/KITTI2015/training"
    flow = min(source.glob("flow_occ/*.png"))
    for number in (10, 11):
        frame = source / "image_2" / flow.name.replace("_10", f"_{number}")
        trees.save(tmp_path / f"frames/{number}.png", frame.read_bytes())
    trees.save(path := tmp_path / "flow/10.png", flow.read_bytes())
    assert first(load(tmp_path).val_dataloader())["valid"].sum() == read_flow(flow)[1].sum()
    pixels = cv2.imread(path, cv2.IMREAD_UNCHANGED).astype(int)
    pixels[..., 1:] = (2 * pixels[..., 1:] - 32768).clip(0, 65535)
    cv2.imwrite(path, pixels.astype("u2"))
    with pytest.raises(DataError, match=r"Set dataset\.png_encoding"):
        load(tmp_path).setup()


def test_an_encoding_with_no_png_is_a_warning(tmp_path):
    with pytest.warns(DataWarning, match="png_encoding is not used"):
        load(trees.flow_folder(tmp_path), "dataset.png_encoding=dsec").setup()


@pytest.mark.parametrize(
    ("version", "words", "means"),
    [("V1", [], (-6.7856, 24.3998)), ("V2", ["dataset.png_encoding=tartanair"], (-3.5387, 1.1193))],
)
def test_real_tartanair(real_data, tmp_path, version, words, means):
    source = real_data / "flow/TartanAir" / version
    for kind, folder in (("image", "frames"), ("flow", "flow")):
        (tmp_path / folder).mkdir()
        for number, path in enumerate(sorted(source.glob(f"*/*/*/{kind}*/*"))):
            shutil.copyfile(path, tmp_path / folder / f"{number}{path.suffix}")
    batch = first((dm := load(tmp_path, *words)).val_dataloader())
    assert batch["flow"][0].double().mean((1, 2)).tolist() == pytest.approx(means, abs=1e-4)
    assert not check(dm)
    if words:
        with pytest.raises(DataError, match="png_encoding=tartanair"):
            first(load(tmp_path).val_dataloader())
