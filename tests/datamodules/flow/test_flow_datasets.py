"""Each dataset's layout and options. In the generated trees, true flow warps with no error."""

import shutil

import numpy as np
import pytest
from PIL import Image

import densefeed
from densefeed import DataError
from densefeed import datamodules as D
from densefeed import transforms as T
from tests.support import trees
from tests.support.batches import first, warp_error

Things = D.FlyingThings3DDataModule


def everything(dm):
    return list(dm.val_dataloader())


def whole(cls, root, **settings):
    return cls(root=root, mode="val_notrain", batch_size=1, num_workers=0, **settings)


# The words, how many labelled and test pairs they select, and the last labelled pair's two ids.
LAYOUTS = {
    "flying_chairs": (6, 0, "pair_00006", "00006_img1.ppm 00006_img2.ppm 00006_flow.flo"),
    "flying_chairs2": (
        *(3, 0, "val_0000000_01"),
        "0000000-img_0.png 0000000-img_1.png 0000000-flow_01.flo",
    ),
    "flying_chairs2 direction=both": (
        *(6, 0, "val_0000000_10"),
        "0000000-img_1.png 0000000-img_0.png 0000000-flow_10.flo",
    ),
    "flying_things3d": (
        *(6, 0, "TEST_A_0000_left_0007_0008"),
        "A/0000/left/0007.png A/0000/left/0008.png"
        " A/0000/into_future/left/OpticalFlowIntoFuture_0007_L.pfm",
    ),
    "flying_things3d pass_name=final camera=right direction=backward": (
        *(6, 0, "TEST_A_0000_right_0008_0007"),
        "A/0000/right/0008.png A/0000/right/0007.png"
        " A/0000/into_past/right/OpticalFlowIntoPast_0008_R.pfm",
    ),
    "flying_things3d pass_name=both camera=both direction=both": (
        *(48, 0, "final/TEST_A_0000_right_0008_0007"),
        "frames_finalpass/TEST/A/0000/right/0008.png frames_finalpass/TEST/A/0000/right/0007.png"
        " optical_flow/TEST/A/0000/into_past/right/OpticalFlowIntoPast_0008_R.pfm",
    ),
    "flying_things3d edition=subset direction=both": (
        *(8, 0, "val_left_0000003_0000002"),
        "val/image_clean/left/0000003.png val/image_clean/left/0000002.png"
        " val/flow/left/into_past/0000003.flo",
    ),
    "flying_things3d edition=half_res skip_unused=true": (
        *(5, 2, "A_0002_left_0007_0008"),
        "A/0002/left/0007.png A/0002/left/0008.png"
        " A/0002/into_future/left/OpticalFlowIntoFuture_0007_L.flo",
    ),
    "sintel": (
        *(6, 6, "market_5/frames_0002_0003"),
        "market_5/frame_0002.png market_5/frame_0003.png market_5/frame_0002.flo",
    ),
    "sintel pass_name=both": (
        *(12, 12, "final/market_5/frames_0002_0003"),
        "final/market_5/frame_0002.png final/market_5/frame_0003.png flow/market_5/frame_0002.flo",
    ),
    "kitti_flow_2012": (3, 3, "frames_000002_10_11", "000002_10.png 000002_11.png 000002_10.png"),
    "kitti_flow_2015": (3, 3, "frames_000002_10_11", "000002_10.png 000002_11.png 000002_10.png"),
    "hd1k": (4, 1, "frames_000001_0001_0002", "000001_0001.png 000001_0002.png 000001_0001.png"),
    "middlebury": (2, 1, "Venus", "Venus/frame10.png Venus/frame11.png Venus/flow10.flo"),
    "spring": (
        *(16, 8, "0002/BW_right_0003"),
        "0002/frame_right/frame_right_0003.png 0002/frame_right/frame_right_0002.png"
        " 0002/flow_BW_right/flow_BW_right_0003.flo5",
    ),
    "spring camera=left direction=forward": (
        *(4, 2, "0002/FW_left_0002"),
        "0002/frame_left/frame_left_0002.png 0002/frame_left/frame_left_0003.png"
        " 0002/flow_FW_left/flow_FW_left_0002.flo5",
    ),
    "flow_folder": (4, 0, "b/10", "frames/b/10.png frames/b/11.png flow/b/10.flo"),
}


@pytest.mark.parametrize("words", LAYOUTS)
def test_each_dataset_is_found_among_the_others_and_paired_by_name(downloads, words):
    labelled, unlabelled, simple_id, full_id = LAYOUTS[words]
    name, *options = words.split()
    root = downloads / "mine" if name == "flow_folder" else downloads
    options = [f"dataset.{option}" for option in (*options, f"root={root}")]
    dm = densefeed.load(f"dataset={name}", *options, "mode=val_notrain", "batch_size=1")
    batches = everything(dm)
    assert len({batch["id"][0] for batch in batches}) == len(batches) == labelled
    assert batches[-1]["id"] == [simple_id]
    assert dm.get_samples(idx=labelled - 1)[2] == [tuple(full_id.split())]
    for batch in batches:
        assert warp_error(batch) == 0 < warp_error(batch, gain=0)
    if unlabelled:
        tests = list(dm.test_dataloader())
        assert len(tests) == unlabelled
        assert not {"flow", "valid"} & tests[0].keys()
    else:
        with pytest.raises(DataError, match="no test set"):
            dm.test_dataloader()


def test_sintels_passes_are_different_frames_with_one_flow(downloads):
    clean, final = (
        everything(whole(D.SintelDataModule, downloads, pass_name=name))[0]
        for name in ("clean", "final")
    )
    assert final["images"].equal(clean["images"] // 2)
    assert final["flow"].equal(clean["flow"])


@pytest.mark.parametrize("cache", ["none", "memory"])
def test_sintels_invalid_masks_void_the_flow_unless_told_not_to(tmp_path, cache):
    trees.sintel(tmp_path, scenes=["alley_1"], frames=2)
    invalid = np.eye(*trees.SIZE, dtype="u1")
    trees.save(tmp_path / "training/invalid/alley_1/frame_0001.png", invalid * 255)
    dm = whole(D.SintelDataModule, tmp_path, cache=cache)
    for batch in everything(dm) + everything(dm):
        assert np.array_equal(batch["valid"][0], invalid == 0)
    assert everything(whole(D.SintelDataModule, tmp_path, mask_invalid=False))[0]["valid"].all()


@pytest.mark.parametrize(("flow_type", "share"), [("occ", 0.5), ("noc", 0.25)])
def test_kittis_flow_type_chooses_the_folder(downloads, flow_type, share):
    batch = everything(whole(D.KittiFlow2015DataModule, downloads, flow_type=flow_type))[0]
    expected = np.isfinite(trees.sparse(trees.constant_flow(3, -2, (47, 70)), share)[..., 0])
    assert np.array_equal(batch["valid"][0], expected)
    assert not batch["flow"][0][:, ~expected].any()


@pytest.mark.parametrize("cache", ["none", "memory", "disk"])
def test_springs_flow_is_every_second_vector_and_is_not_halved(tmp_path, cache):
    root = trees.spring(tmp_path / "spring")
    flow = np.random.default_rng(0).normal(size=(96, 128, 2)).astype("f4")
    flow[4, 6] = np.nan
    trees.save(root / "train/0001/flow_FW_left/flow_FW_left_0001.flo5", flow)
    dm = whole(D.SpringDataModule, root, cache=cache, cache_dir=tmp_path / "cache")
    for _ in range(2):
        _, (read,), _, (valid,) = dm.get_samples(idx=0, with_valid=True)
        assert np.array_equal(read, np.nan_to_num(flow[::2, ::2]))
        assert np.argwhere(~valid).tolist() == [[2, 3]]


def test_things_reads_the_webp_edition(tmp_path):
    trees.things(tmp_path, scenes=1)
    for path in list(tmp_path.glob("frames_cleanpass/**/left/*.png")):
        Image.open(path).save(path.with_suffix(".webp"), lossless=True)
        path.unlink()
    assert [warp_error(batch) for batch in everything(whole(Things, tmp_path))] == [0] * 4


def test_things_skips_a_pair_whose_first_frame_is_listed_as_unused(downloads):
    kept, listed = (
        set(whole(Things, downloads, edition="half_res", skip_unused=skip).ids("val"))
        for skip in (True, False)
    )
    assert listed - kept == {"A_0001_left_0006_0007"}
    with pytest.raises(DataError, match=r"has no all_unused_files\.txt"):
        whole(Things, downloads, skip_unused=True).setup()


@pytest.mark.parametrize(
    ("cls", "write", "settings", "absent"),
    [
        (D.SintelDataModule, trees.sintel, {"pass_name": "both", "mode": "test"}, "test/final"),
        (D.SintelDataModule, trees.sintel, {"pass_name": "both"}, "training/final/cave_2"),
        (D.SpringDataModule, trees.spring, {}, "train/*/*_right"),
        (D.SpringDataModule, trees.spring, {"mode": "test"}, "test/*/frame_right"),
        (Things, trees.things, {"camera": "both"}, "**/right"),
        (Things, trees.things_subset, {"edition": "subset", "direction": "both"}, "**/into_past"),
    ],
)
def test_a_chosen_pass_or_view_that_is_absent_is_reported(tmp_path, cls, write, settings, absent):
    for folder in list(write(tmp_path).glob(absent)):
        shutil.rmtree(folder)
    with pytest.raises(DataError, match=absent.rpartition("/")[2].strip("*")):
        cls(root=tmp_path, **settings).setup()


# Occlusion masks


@pytest.mark.parametrize(
    ("cls", "settings"),
    [(D.SintelDataModule, {}), (D.FlyingChairs2DataModule, {}), (Things, {"edition": "subset"})],
)
def test_occlusion_masks_come_on_request_and_follow_the_geometry(downloads, cls, settings):
    assert "occluded" not in everything(whole(cls, downloads, **settings))[0]
    steps = {"crop": T.CenterCrop((40, 60)), "aug": [T.HorizontalFlip()], "pad": T.Pad(32)}
    dm = cls(root=downloads, occlusions=True, batch_size=2, **steps, **settings)
    expected = np.pad(np.tri(*trees.SIZE, dtype=bool)[4:44, 2:62][:, ::-1], [(0, 24), (0, 4)])
    for occluded in first(dm.train_dataloader())["occluded"]:
        assert np.array_equal(occluded, expected)


def test_backward_flow_has_the_backward_occlusions(downloads):
    dm = whole(D.FlyingChairs2DataModule, downloads, direction="backward", occlusions=True)
    assert np.array_equal(everything(dm)[0]["occluded"][0], ~np.tri(*trees.SIZE, dtype=bool))


def test_kittis_occlusions_are_what_noc_lacks(downloads):
    occ, noc = (
        everything(whole(D.KittiFlow2012DataModule, downloads, flow_type=kind, occlusions=True))[0]
        for kind in ("occ", "noc")
    )
    assert occ["occluded"].any()
    assert occ["occluded"].equal(occ["valid"] & ~noc["valid"])


@pytest.mark.parametrize("cls", [D.FlyingChairsDataModule, D.SpringDataModule, Things])
def test_occlusions_are_refused_where_there_are_none(cls):
    with pytest.raises(densefeed.ConfigError, match="occlusions is true, but"):
        cls(occlusions=True)


def test_the_generated_flow_is_exact_wherever_nothing_is_occluded():
    dm = D.SyntheticFlowDataModule(num_samples=8, occlusions=True, mode="val_notrain", batch_size=1)
    assert [len(dm.ids(split)) for split in ("val", "test")] == [9, 1]
    for batch in everything(dm):
        seen = batch | {"valid": ~batch["occluded"]}
        assert warp_error(seen) < 1.5 < 8 < warp_error(seen, gain=0)
        assert warp_error(seen) < warp_error(batch)


# A user's own folder


@pytest.mark.parametrize("extension", ["flo", "pfm", "png", "flo5"])
def test_a_folder_takes_any_flow_format_and_orders_frames_by_number(tmp_path, extension):
    dm = whole(D.FlowFolderDataModule, trees.flow_folder(tmp_path, [""], extension))
    assert dm.ids("val") == ["9", "10"]
    assert [warp_error(batch) for batch in everything(dm)] == [0, 0]


def test_bare_frames_are_test_data(tmp_path):
    root = trees.flow_folder(tmp_path, [""], extension=None) / "frames"
    dm = D.FlowFolderDataModule(root=root, mode="test")
    assert first(dm.test_dataloader())["id"] == ["9", "10"]
    with pytest.raises(DataError, match="Use mode=test"):
        D.FlowFolderDataModule(root=root).setup()


def test_a_folders_own_split_is_followed_and_without_val_one_is_seeded(tmp_path):
    trees.flow_folder(tmp_path / "train")
    trees.flow_folder(tmp_path / "test", ["t"], extension=None)
    seeded = D.FlowFolderDataModule(root=tmp_path)
    assert [len(seeded.ids(split)) for split in ("train", "val", "test")] == [2, 2, 2]
    trees.flow_folder(tmp_path / "val", ["v"])  # with the frames of the first training scene
    own = D.FlowFolderDataModule(root=tmp_path, allow_overlap=True)
    assert (len(own.ids("train")), own.ids("val")) == (4, ["val/v/9", "val/v/10"])


def test_a_training_scene_without_flow_does_not_pass_for_test_data(tmp_path):
    trees.flow_folder(tmp_path / "train")
    shutil.rmtree(tmp_path / "train/flow/b")
    with pytest.raises(DataError, match=r"train/flow/b/9\.flo is missing"):
        D.FlowFolderDataModule(root=tmp_path, mode="train_noval").setup()


@pytest.mark.parametrize(("sparse", "values"), [(True, 2), (False, 4)])
def test_a_folders_sparse_flow_is_not_interpolated(tmp_path, sparse, values):
    trees.flow_folder(tmp_path, [""])
    trees.save(tmp_path / "flow/9.flo", np.dstack([trees.blocks([0, 4], dtype="f4")] * 2))
    dm = whole(D.FlowFolderDataModule, tmp_path, sparse=sparse, scale=T.Resize((96, 128)))
    assert len(everything(dm)[0]["flow"].unique()) == values


# Real files


def test_sintels_real_occlusion_masks_cover_most_of_the_warp_error(real_data):
    root = real_data / "flow/MPI-Sintel"
    for batch in everything(whole(D.SintelDataModule, root, occlusions=True)):
        name = batch["id"][0].split("/")[0]
        stored = np.asarray(Image.open(root / f"training/occlusions/{name}/frame_0002.png")) > 0
        assert np.array_equal(batch["occluded"][0], stored & batch["valid"][0].numpy())
        hidden = warp_error(batch | {"valid": batch["occluded"]})
        assert hidden > 2 * warp_error(batch | {"valid": batch["valid"] & ~batch["occluded"]})


@pytest.mark.parametrize(
    ("cls", "folder", "settings", "errors"),
    [
        (D.SintelDataModule, "MPI-Sintel", {"pass_name": "final"}, [1.71, 9.08]),
        (D.KittiFlow2015DataModule, "KITTI2015", {"flow_type": "noc"}, [16.40]),
        (D.FlyingChairs2DataModule, "FlyingChairs2", {"direction": "both"}, [10.38, 10.20]),
    ],
)
def test_real_warp_errors_with_other_options(real_data, cls, folder, settings, errors):
    batches = everything(whole(cls, real_data / "flow" / folder, **settings))
    assert [warp_error(batch) for batch in batches] == pytest.approx(errors, abs=0.06)


def test_the_real_chairs_split_goes_by_number_and_not_by_place(real_data):
    dm = D.FlyingChairsDataModule(root=real_data / "flow")
    assert dm.ids("train") == ["pair_00001", "pair_00002", "pair_00005"]
    assert dm.ids("val") == ["pair_00006"]
