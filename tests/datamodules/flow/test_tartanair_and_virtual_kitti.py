"""TartanAir, Virtual KITTI 2, and SEA-RAFT's stages."""

import numpy as np
import pytest

import densefeed
from densefeed import ConfigError, DataError
from densefeed.datamodules import TartanAirDataModule, VirtualKitti2DataModule
from densefeed.transforms import RandomCrop
from tests.support import trees
from tests.support.batches import first, warp_error

MASKED = np.tri(*trees.SIZE, dtype=bool) & (np.arange(64) < 48)


def whole(cls, root, **settings):
    return cls(root=root, mode="val_notrain", batch_size=1, num_workers=0, **settings)


def batches(cls, root, **settings):
    return list(whole(cls, root, **settings).val_dataloader())


@pytest.mark.parametrize(
    ("folder", "flow_type", "pixels", "mean", "centre", "error"),
    [
        ("V1", "occ", 307_200, (-6.7856, 24.3998), (-4.41778, 11.472476), 6.52),
        ("V2", "occ", 409_600, (-3.5387, 1.1193), (-12.34375, 4.375), None),
        ("V2", "noc", 397_048, (-3.7716, 1.2086), (-12.34375, 4.375), 2.96),
    ],
)
def test_real_tartanair(real_data, folder, flow_type, pixels, mean, centre, error):
    root = real_data / "flow/TartanAir" / folder
    (batch,) = batches(TartanAirDataModule, root, flow_type=flow_type)
    flow, valid = batch["flow"][0].double().numpy(), batch["valid"][0].numpy()
    assert valid.sum() == pixels
    assert flow[:, valid].mean(1) == pytest.approx(mean, abs=1e-4)
    assert flow[:, len(valid) // 2, 320] == pytest.approx(centre, abs=1e-5)
    assert not error or warp_error(batch) == pytest.approx(error, abs=0.05)


@pytest.mark.parametrize(
    ("version", "folder"),
    [
        (1, "{env}/{level}"),
        (1, "{env}/{env}/{level}"),
        (1, "{env}/{level}/{env}/{env}/{level}"),
        (2, "{env}/{level}"),
    ],
)
def test_tartanair_is_found_however_its_archives_nest(tmp_path, version, folder):
    trees.tartanair(tmp_path / "downloads", version, folder)
    hard = "Hard" if version == 1 else "Data_hard"
    read = batches(TartanAirDataModule, tmp_path, occlusions=True)
    assert len(read) == 8 and read[-1]["id"] == [f"office/{hard}/P001/000001_000002"]
    for batch in read:
        assert warp_error(batch) == 0 and batch["valid"].all()
        assert np.array_equal(batch["occluded"][0], MASKED)
    read = batches(TartanAirDataModule, tmp_path, difficulty="hard", flow_type="noc")
    assert [batch["id"][0].split("/")[1] for batch in read] == [hard] * 4
    assert np.array_equal(read[0]["valid"][0], ~MASKED)


def test_tartanairs_version_chooses_between_two_downloads(tmp_path):
    for version in (1, 2):
        trees.tartanair(tmp_path / f"v{version}", version)
    with pytest.raises(DataError, match="several folders"):
        whole(TartanAirDataModule, tmp_path).setup()
    assert "Data_easy" in whole(TartanAirDataModule, tmp_path, version=2).ids("val")[0]


def test_tartanair_needs_its_masks_only_if_they_are_asked_for(tmp_path):
    for path in list(trees.tartanair(tmp_path).rglob("*_mask.npy")):
        path.unlink()
    assert len(whole(TartanAirDataModule, tmp_path).ids("val")) == 8
    with pytest.raises(DataError, match=r"000000_000001_mask\.npy is missing.*flow_type=occ"):
        whole(TartanAirDataModule, tmp_path, flow_type="noc").setup()


def test_virtual_kittis_flow_spans_the_frame_and_runs_either_way(tmp_path):
    root = trees.virtual_kitti2(tmp_path / "any")
    read = batches(VirtualKitti2DataModule, tmp_path, camera="both", direction="both")
    assert len(read) == 32 and read[-1]["id"] == ["Scene18/fog/right_00002_00001"]
    for batch in read:
        sign = 1 if batch["id"][0][-1] > batch["id"][0][-7] else -1
        assert np.allclose(batch["flow"][0, :, 4:].flatten(1).T, (2 * sign, sign), atol=1e-3)
        assert not batch["valid"][0, :4].any()
        assert warp_error(batch) < warp_error(batch, gain=0) / 2  # the frames are JPEGs
    foggy = whole(VirtualKitti2DataModule, root, variations=["fog"]).ids("val")
    assert len(foggy) == 4 and foggy[0] == "Scene01/fog/left_00000_00001"
    with pytest.raises(ConfigError, match="some of 15-deg-left"):
        VirtualKitti2DataModule(variations=["snow"])


def test_a_drives_variations_stay_on_one_side_of_the_split(tmp_path):
    dm = VirtualKitti2DataModule(root=trees.virtual_kitti2(tmp_path))
    train, val = ({name[:7] for name in dm.ids(split)} for split in ("train", "val"))
    assert len(train) == len(val) == 1 and train != val


def test_a_folder_of_ones_own_takes_virtual_kittis_encoding(cli, tmp_path):
    top = trees.virtual_kitti2(tmp_path) / "Scene01/clone/frames"
    for number in range(2):
        trees.save(tmp_path / f"frames/{number}.png", trees.moving_pair(2 * number, number)[1])
    trees.save(tmp_path / "flow/0.png", (top / "forwardFlow/Camera_0/flow_00000.png").read_bytes())
    words = ("dataset=flow_folder", f"dataset.root={tmp_path}", "mode=val_notrain")
    dm = densefeed.load(*words, "dataset.png_encoding=virtual_kitti")
    assert warp_error(first(dm.val_dataloader())) < 0.1


@pytest.mark.parametrize(("recipe", "least"), [("sea_raft", 57 / 56), ("raft", 57 / 49)])
def test_sea_raft_pads_a_small_frame_where_raft_enlarges_it(downloads, recipe, least):
    words = (f"dataset.root={downloads}", "crop.size=[56,64]", "aug=none", "scale.p=1")
    dm = densefeed.load(f"experiment={recipe}_kitti", *words, "batch_size=48")
    batch = first(dm.train_dataloader())
    across, down = batch["transform"][:, 0, 0, 0], batch["transform"][:, 0, 1, 1]
    assert down.min() == pytest.approx(least) and down.max() < 2**0.4 + 0.02
    assert np.allclose(across, down, atol=0.02)
    assert batch["padding"].any() == (recipe == "sea_raft")
    assert not (batch["valid"] & batch["padding"][:, 0]).any()
    assert warp_error(batch) < warp_error(batch, gain=0) / 3


def test_sea_rafts_mixture_has_its_repeats_and_each_parts_zoom(downloads):
    dm = densefeed.load("experiment=sea_raft_tskh", f"dataset.root={downloads}", "batch_size=1")
    assert len(dm.train_dataloader()) == 2 * 20 * 6 + 8 + 80 * 3 + 30 * 4
    zooms = {name: (m.scale.min_log2, m.scale.max_log2) for name, m in dm.members.items()}
    assert set(zooms.values()) == {(-0.2, 0.6), (-0.3, 0.5), (-0.5, 0.2)}


def test_sea_raft_treats_tartanair_as_sparse(tmp_path):
    words = (f"dataset.root={trees.tartanair(tmp_path)}", "crop.size=[48,64]", "batch_size=8")
    dm = densefeed.load("experiment=sea_raft_tartanair", *words)
    assert dm.crop == RandomCrop(
        (48, 64), margin_bottom=20, margin_sides=50, last_offset=False, fill=0
    )
    assert (dm.aug["vflip"].p, dm.scale.stretch_p, dm.scale.p) == (0, 0, 0.8)
    assert 0.2 < first(dm.train_dataloader())["valid"].float().mean() < 0.9
