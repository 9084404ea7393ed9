"""Folders as people really have them give, bit for bit, the batches of clean ones."""

import os
import re
import shutil
import unicodedata

import pytest
import torch

import densefeed
from densefeed import DataError
from densefeed import datamodules as modules
from densefeed.transforms import RandomCrop
from tests.support import scans, trees
from tests.support.trees import save


def own_frames(root):
    for seed, scene in enumerate(("café", "scene [2]", "z")):
        for number in (9, 10, 11):
            frame = trees.moving_pair(number - 9, 0, seed=seed)[1]
            save(root / f"frames/{scene}/é {number}.png", frame)
            if number < 11:
                save(root / f"flow/{scene}/é {number}.flo", trees.constant_flow(1, 0))


def own_masks(root):
    names = ["été/a b", "été/ü", "c"]
    for seed, name in enumerate(names):
        save(root / f"images/{name}.jpg", trees.texture(seed=seed))
        save(root / f"masks/{name}.png", trees.blocks([0, 2, seed]))
    save(root / "train.txt", "\n".join(names[:2]))
    save(root / "val.txt", names[2])


DATASETS = {
    "FlyingChairs": (lambda root: trees.chairs(root, split="112121"), {}),
    "Sintel": (trees.sintel, {"pass_name": "both", "occlusions": True}),
    "KittiFlow2015": (trees.kitti, {"occlusions": True}),
    "FlyingThings3D": (trees.things, {}),
    "HD1K": (trees.hd1k, {}),
    "Spring": (trees.spring, {}),
    "FlowFolder": (own_frames, {}),
    "Voc2012": (trees.voc, {}),
    "Sbd": (trees.sbd, {}),
    "Cityscapes": (trees.cityscapes, {}),
    "Ade20k": (trees.ade20k, {}),
    "SegmentationFolder": (own_masks, {"classes": ["a", "b", "c"]}),
    "KittiObject": (scans.kitti_object, {"road_planes": True}),
    "SemanticKitti": (scans.semantic_kitti, {}),
    "LidarFolder": (scans.lidar_folder, {}),
}


def batches(name, root):
    """Every batch of training and validation, as comparable values."""
    kind, settings = getattr(modules, f"{name}DataModule"), DATASETS[name][1]
    crop = {} if kind.task == "lidar" else {"crop": RandomCrop((32, 40))}
    dm = kind(root=root, batch_size=1, num_workers=0, **settings, **crop)
    dm.setup("fit")
    return [
        {key: v.numpy().tobytes() if torch.is_tensor(v) else v for key, v in batch.items()}
        for loader in (dm.train_dataloader(), dm.val_dataloader())
        for batch in loader
    ]


def files(root):
    return [path for path in sorted(root.rglob("*")) if path.is_file()]


def folders(root):
    return [root, *(path for path in sorted(root.rglob("*")) if path.is_dir())]


# Each changes a copy, and returns the root to give, if that is another.


def clutter(root):
    for path in [*files(root), *folders(root)[1:]]:
        save(path.with_name(f"._{path.name}"), b"\0\5\26\7")
    for folder in folders(root):
        for name in (".DS_Store", "Thumbs.db", "desktop.ini", "__MACOSX/a.png", "@eaDir/a.png"):
            save(folder / name, b"\0\1")
        save(folder / ".ipynb_checkpoints/a-checkpoint.png", b"")


def upper_case_extensions(root):
    for path in files(root):
        path.rename(path.with_suffix(path.suffix.upper()))


def linked_files(root):
    for number, path in enumerate(files(root)):
        path.symlink_to(path.rename(root.parent / f".blob{number}"))


def linked_folders(root):
    for number, path in enumerate(reversed(folders(root))):
        path.symlink_to(path.rename(root.parent / f".disk{number}"))


def looping_links(root):
    for folder in folders(root):
        (folder / "self").symlink_to("self")


def odd_path(root):
    (parent := root.parent / "My données [v2] (1) a=b*?").mkdir()
    return root.rename(parent / "数据 {x}")


def decomposed_names(root):
    for path in sorted(root.rglob("*"), reverse=True):
        path.rename(path.with_name(unicodedata.normalize("NFD", path.name)))


def windows_text(root):
    for path in root.rglob("*.txt"):
        save(path, "\ufeff" + path.read_text("utf-8").rstrip().replace("\n", "\r\n") + "\r\n")


def loose_text(root):
    for path in root.rglob("*.txt"):
        text = re.sub(r"(?<=[\d:]) | (?=[-\d])", " \t", path.read_text("utf-8"))
        save(path, "\n \n\t" + text.rstrip().replace("\n", " \t\n\n  "))


def no_test_set(root):
    for name in ("test", "testing", "release_test", "hd1k_challenge", "leftImg8bit/test"):
        shutil.rmtree(root / name, ignore_errors=True)
    (root / "JPEGImages/t.jpg").unlink(missing_ok=True)  # VOC's list of them stays


def all_at_once(root):
    for change in (no_test_set, loose_text, windows_text, upper_case_extensions, decomposed_names):
        change(root)
    clutter(root)
    linked_folders(root := odd_path(root))
    return root


CHANGES = [
    *(clutter, upper_case_extensions, linked_files, linked_folders, looping_links, odd_path),
    *(decomposed_names, windows_text, loose_text, no_test_set, all_at_once),
]


@pytest.fixture(scope="module", params=DATASETS)
def clean(request, tmp_path_factory):
    """A dataset's name, its folder and its batches."""
    DATASETS[request.param][0](root := tmp_path_factory.mktemp("clean"))
    expected = batches(request.param, root)
    assert len(expected) > 1
    return request.param, root, expected


@pytest.mark.parametrize("change", CHANGES)
def test_the_batches_are_those_of_a_clean_folder(clean, change, tmp_path):
    name, root, expected = clean
    copy = shutil.copytree(root, tmp_path / "copy")
    assert batches(name, change(copy) or copy) == expected


def test_a_read_only_folder_under_the_home_folder(clean, tmp_path, monkeypatch):
    name, root, expected = clean
    copy = shutil.copytree(root, tmp_path / "copy")
    monkeypatch.setenv("HOME", str(tmp_path))

    def stamps():  # the superuser can write in spite of permissions, so look for changes too
        return {path: path.stat().st_mtime_ns for path in (*files(copy), *folders(copy))}

    for path in (before := stamps()):
        path.chmod(0o555)
    try:
        assert batches(name, "~/copy") == expected
        assert stamps() == before
    finally:
        for path in before:
            path.chmod(0o755)


def test_odd_paths_pass_through_hydra_and_the_disk_cache(tmp_path, monkeypatch):
    def flows(root, *words):
        dm = densefeed.load("dataset=flying_chairs", f"dataset.root={root}", *words)
        return torch.cat([batch["flow"] for batch in dm.val_dataloader()])

    monkeypatch.setenv("HOME", str(tmp_path))
    expected = flows(root := trees.chairs(tmp_path / "copy", split="112122"))
    odd = f"~/{odd_path(root).relative_to(tmp_path)}"
    for _ in range(2):
        assert torch.equal(flows(odd, "cache=disk", f"cache.dir={odd} cache"), expected)


def test_the_folder_is_found_beside_a_macs_shadow_of_it(tmp_path):
    root = trees.voc(tmp_path / "VOCdevkit/VOC2012")
    shutil.copytree(root, tmp_path / "__MACOSX/VOC2012")
    (tmp_path / "up").symlink_to(".")
    assert batches("Voc2012", tmp_path) == batches("Voc2012", root)


def test_a_link_to_a_folder_above_is_not_followed(tmp_path):
    own_masks(tmp_path)
    expected = batches("SegmentationFolder", tmp_path)
    (tmp_path / "images/été/again").symlink_to("..")
    assert batches("SegmentationFolder", tmp_path) == expected


def test_two_spellings_of_one_name_are_refused(tmp_path):
    trees.chairs(tmp_path)
    save(tmp_path / "data/00002_flow.FLO", b"")
    if len(os.listdir(tmp_path / "data")) == 18:
        pytest.skip("this file system ignores case")
    with pytest.raises(DataError, match=r"both 00002_flow\.FLO and 00002_flow\.flo\. Keep one"):
        batches("FlyingChairs", tmp_path)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le"])
def test_a_list_in_another_encoding_is_refused_by_name(tmp_path, encoding):
    save(trees.voc(tmp_path) / "ImageSets/Segmentation/train.txt", "a\nb\n".encode(encoding))
    with pytest.raises(DataError, match=r"train\.txt .*UTF-8"):
        batches("Voc2012", tmp_path)
