"""Validation's photos do not get into training, and masks are not taken for photos."""

import shutil

import numpy as np
import pytest

from densefeed import DataError
from densefeed.datamodules import (
    MixDataModule,
    Part,
    SegmentationFolderDataModule,
    Voc2012DataModule,
)
from densefeed.errors import DataWarning
from tests.support.batches import first
from tests.support.trees import blocks, save, texture, voc

TRUE = blocks([0, 1])


def folder(root, **settings):
    return SegmentationFolderDataModule(root=root, classes=["soil", "crop"], **settings)


def unlabelled(dm):
    return [name.rpartition("/")[2] for name in dm.ids("train") if "unlabelled/" in name]


def distinct_voc(root, seed=0, **lists):
    voc(root, **lists)
    (photos,) = root.rglob("JPEGImages")
    for number, path in enumerate(sorted(photos.iterdir())):
        save(path, texture(seed=seed + number))
    return photos


def test_an_unlabelled_folder_loses_the_validation_photos(tmp_path):
    photos = distinct_voc(tmp_path)
    dm = Voc2012DataModule(root=tmp_path, unlabelled=photos)
    with pytest.warns(DataWarning, match="leaves out 1 validation image"):
        assert unlabelled(dm) == list("abt")
    with pytest.warns(DataWarning, match="yields 1 validation image"):
        dm.unlabelled_dataloader(photos)
    assert unlabelled(Voc2012DataModule(root=tmp_path, unlabelled="val")) == ["c"]
    everything = Voc2012DataModule(root=tmp_path, unlabelled=photos, mode="train_noval")
    assert unlabelled(everything) == list("abct")


def test_the_photos_of_another_part_or_a_val_dataset_are_left_out_too(tmp_path):
    distinct_voc(tmp_path / "x")
    photos = distinct_voc(tmp_path / "y", seed=10, val=("v",))
    ours, other = {"root": tmp_path / "x", "unlabelled": photos}, tmp_path / "y"
    dm = Voc2012DataModule(**ours, val_dataset=Voc2012DataModule(root=other))
    assert unlabelled(dm) == list("abt")
    parts = {"x": Part(Voc2012DataModule(**ours)), "y": Part(Voc2012DataModule(root=other))}
    assert unlabelled(MixDataModule(parts=parts)) == list("abt")


def test_copies_and_links_of_a_seeded_splits_photos_are_left_out(tmp_path):
    (extra := tmp_path / "extra").mkdir()
    for number in range(2):
        save(tmp_path / f"d/images/{number}.bmp", texture(seed=number))
        save(tmp_path / f"d/masks/{number}.png", TRUE)
    (name,) = folder(tmp_path / "d", val_split=0.5).ids("val")
    shutil.copy(tmp_path / f"d/images/{name}.bmp", extra / "copy.bmp")
    (extra / "link.bmp").symlink_to(tmp_path / f"d/images/{name}.bmp")
    with pytest.raises(DataError, match=r"all of whose images are validation.*unlabelled=val"):
        folder(tmp_path / "d", val_split=0.5, unlabelled=extra).setup()
    (nearly := texture(seed=int(name)).copy())[0, 0] ^= 1
    save(extra / f"{name}.bmp", nearly)
    assert unlabelled(folder(tmp_path / "d", val_split=0.5, unlabelled=extra)) == [name]


@pytest.mark.parametrize("below", ["", "images", "train/images"])
def test_masks_beside_their_photos_are_labels_by_their_suffix(tmp_path, below):
    save(tmp_path / below / "a.jpg", texture())
    save(tmp_path / below / "a_mask.png", TRUE)
    dm = folder(tmp_path, mask_suffix="_mask", mode="val_notrain")
    batch = first(dm.val_dataloader())
    assert batch["id"] == ["a"]
    np.testing.assert_array_equal(batch["label"][0], TRUE)


@pytest.mark.parametrize("below", ["", "images", "test/images"])
def test_a_mask_beside_its_photo_is_no_test_photo(tmp_path, below):
    for name in ("a.jpg", "a_mask.png", "face_mask.png"):
        save(tmp_path / below / name, texture())
    with pytest.warns(DataWarning, match=r"named like another's mask, such as .*a_mask\.png"):
        names = folder(tmp_path, mode="test").ids("test")
    assert [name.removeprefix("test/") for name in names] == ["a", "face_mask"]
    if below != "test/images":
        with pytest.raises(DataError, match=r"a_mask\.png .* dataset\.mask_suffix=_mask"):
            folder(tmp_path, layout="folders").setup()


def test_advice_keeps_classes_apart(tmp_path):
    save(tmp_path / "images/a.png", texture())
    save(tmp_path / "masks/a.png", blocks([0, 128, 255]))
    with pytest.raises(DataError, match=r"classes has 128.*add any class that is missing"):
        first(folder(tmp_path, mode="val_notrain").val_dataloader())
    with pytest.raises(ValueError, match=r"names a twice\. Give each class a different name"):
        SegmentationFolderDataModule(root=tmp_path, classes=["a", "a"])
