"""Bad input gives one message that names it, and odd input just works."""

import re

import cv2
import numpy as np
import pytest

import densefeed
from densefeed import ConfigError, DataError
from densefeed import datamodules as D
from densefeed import transforms as T
from tests.support import trees
from tests.support.batches import first, warp_error

Chairs = D.FlyingChairsDataModule
DATASETS = [
    *(Chairs, D.FlyingChairs2DataModule, D.FlyingThings3DDataModule, D.SintelDataModule),
    *(D.KittiFlow2012DataModule, D.KittiFlow2015DataModule, D.HD1KDataModule),
    *(D.MiddleburyDataModule, D.SpringDataModule, D.FlowFolderDataModule),
]


def read_all(cls, root, **settings):
    return list(cls(root=root, mode="val_notrain", **settings).val_dataloader())


@pytest.mark.parametrize("cls", DATASETS)
@pytest.mark.parametrize("name", ["absent", "empty", "file.zip"])
def test_a_wrong_or_empty_root_is_named(tmp_path, cls, name):
    (tmp_path / "empty").mkdir()
    trees.save(tmp_path / "file.zip", b"PK")
    with pytest.raises(DataError, match=re.escape(str(tmp_path / name))):
        cls(root=tmp_path / name).setup()


def test_another_datasets_root_is_told_what_it_lacks(downloads):
    with pytest.raises(DataError, match="holds training/clean or"):
        D.SintelDataModule(root=downloads / "KITTI2015").setup()


@pytest.mark.parametrize(
    ("cls", "write", "path"),
    [
        (Chairs, trees.chairs, "data/00002_img1.ppm"),
        (Chairs, trees.chairs, "data/00006_flow.flo"),
        (D.FlyingChairs2DataModule, trees.chairs2, "val/0000000-img_1.png"),
        (D.FlyingThings3DDataModule, trees.things, "frames_cleanpass/TEST/A/0000/left/0006.png"),
        (D.SintelDataModule, trees.sintel, "training/clean/cave_2/frame_0001.png"),
        (D.SintelDataModule, trees.sintel, "training/clean/cave_2/frame_0003.png"),
        (D.SintelDataModule, trees.sintel, "training/flow/cave_2/frame_0002.flo"),
        (D.KittiFlow2015DataModule, trees.kitti, "training/image_2/000001_11.png"),
        (D.KittiFlow2015DataModule, trees.kitti, "training/flow_occ/000000_10.png"),
        (D.HD1KDataModule, trees.hd1k, "hd1k_input/image_2/000001_0002.png"),
        (D.MiddleburyDataModule, trees.middlebury, "other-data/Venus/frame11.png"),
        (D.SpringDataModule, trees.spring, "train/0002/flow_BW_left/flow_BW_left_0002.flo5"),
        (D.FlowFolderDataModule, trees.flow_folder, "frames/a/10.png"),
        (D.FlowFolderDataModule, trees.flow_folder, "flow/b/9.flo"),
    ],
)
def test_a_missing_partner_is_named_before_any_batch(tmp_path, cls, write, path):
    (write(tmp_path) / path).unlink()
    with pytest.raises(DataError, match=re.escape(f"{tmp_path / path} is missing")):
        cls(root=tmp_path, mode="train_noval").setup()


def test_stray_files_shift_no_pairing(tmp_path):
    trees.chairs(tmp_path, count=3)
    for stray in ("00000.txt", "._00001_img1.ppm", "00002_img1 (copy).ppm", "Thumbs.db"):
        trees.save(tmp_path / "data" / stray, b"stray")
    assert [warp_error(batch) for batch in read_all(Chairs, tmp_path, batch_size=1)] == [0] * 3


def test_a_short_flo_is_named_with_its_length(tmp_path):
    path = trees.chairs(tmp_path, count=2) / "data/00002_flow.flo"
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(DataError, match=r"pair_00002.*00002_flow\.flo holds 1,000 bytes.*24,588"):
        read_all(Chairs, tmp_path)


@pytest.mark.parametrize("part", [1, 2])
def test_unequal_sizes_name_both_files(tmp_path, part):
    pair = list(trees.moving_pair())
    pair[part] = np.ascontiguousarray(pair[part][:40])
    with pytest.raises(DataError, match=r"(img2\.ppm|\.flo) is 40x64, but .*img1\.ppm is 48x64"):
        read_all(Chairs, trees.chairs(tmp_path, pairs=[pair]))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("dataset=sintel dataset.pass_name=albedo", "dataset.pass_name is 'albedo'.*clean, final"),
        ("dataset=kitti_flow_2015 dataset.flow_type=all", "dataset.flow_type is 'all'.*occ, noc"),
        ("dataset=sintel dataset.val_split=1", "dataset.val_split is 1, but must be"),
        (
            "dataset=flying_things3d dataset.edition=subset dataset.pass_name=final",
            "dataset.pass_name is final, but the subset edition has only clean",
        ),
        (
            "dataset=flying_things3d dataset.edition=subset dataset.skip_unused=true",
            "dataset.skip_unused is true, but",
        ),
        ("crop=random crop.size=[0,10]", r"crop.size is \[0, 10\]"),
        ("scale=random scale.min_log2=2", "scale.min_log2 is 2.0, but must not exceed max_log2"),
        ("aug=raft aug.erase.p=1.5", "aug.erase.p is 1.5"),
        ("dataset.root=/data/Sintel", "dataset.root is set, but this dataset is generated"),
    ],
)
def test_an_impossible_setting_is_named(words, message):
    with pytest.raises(ConfigError, match=message):
        densefeed.load(*words.split())


def test_the_command_ends_with_the_one_message(tmp_path, cli):
    (trees.chairs(tmp_path) / "data/00002_img2.ppm").unlink()
    outcome = cli("dataset=flying_chairs", f"dataset.root={tmp_path}", "mode=train_noval")
    assert "00002_img2.ppm is missing" in outcome.error
    assert "Traceback" not in outcome.output


@pytest.mark.parametrize("kind", ["grey", "rgba", "16-bit"])
def test_other_kinds_of_frame_become_rgb(tmp_path, kind):
    trees.flow_folder(tmp_path, [""])
    rgb = trees.texture()
    bgr = rgb[..., ::-1]
    stored = {
        "grey": rgb[..., 0],
        "rgba": np.dstack([bgr, rgb[..., 0]]),
        "16-bit": bgr * np.uint16(257),
    }
    cv2.imwrite(str(tmp_path / "frames/9.png"), stored[kind])
    settings = {"value_range": "full"} if kind == "16-bit" else {}
    frame = read_all(D.FlowFolderDataModule, tmp_path, **settings)[0]["images"][0, 0]
    frame = frame.permute(1, 2, 0)
    assert np.array_equal(frame, rgb[..., [0, 0, 0]] if kind == "grey" else rgb)


def test_nan_mixed_sizes_a_large_crop_and_too_few_samples_all_at_once(tmp_path):
    pairs = [trees.moving_pair(size=size) for size in ((48, 64), (30, 90), (70, 40))]
    pairs[0][2][10:20, 10:20] = np.nan
    settings = {"crop": T.RandomCrop((48, 64)), "aug": [T.HorizontalFlip(p=0.5)], "batch_size": 9}
    dm = Chairs(root=trees.chairs(tmp_path, pairs=pairs), mode="train_noval", **settings)
    batch = first(dm.train_dataloader())
    known = {"pair_00001": 48 * 64 - 100, "pair_00002": 30 * 64, "pair_00003": 48 * 40}
    assert sorted(batch["id"]) == sorted([*known] * 3)
    assert batch["valid"].sum((1, 2)).tolist() == [known[name] for name in batch["id"]]
    assert batch["flow"].isfinite().all()
    assert [warp_error(batch, row) for row in range(9)] == [0] * 9
