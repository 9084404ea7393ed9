"""Datasets with unusual layouts under each command, from an archive."""

import shutil

import pytest

import densefeed
from tests.support import trees


def coco_stuff(root):
    for number in range(2):
        trees.save(root / f"images/val2017/{number}.jpg", trees.texture(seed=number))
        trees.save(root / f"annotations/val2017/{number}.png", trees.blocks([0, 100 + number]))


WRITERS = {
    "tartanair": trees.tartanair,
    "virtual_kitti2": trees.virtual_kitti2,
    "coco_stuff": coco_stuff,
}


@pytest.mark.parametrize("name", WRITERS)
def test_an_archive_is_checked_and_its_labels_alone_score_the_truth(cli, tmp_path, name):
    WRITERS[name](folder := tmp_path / "unpacked")
    archive = shutil.make_archive(tmp_path / "download", "zip", tmp_path, "unpacked")
    words = (f"dataset={name}", "mode=val_notrain", f"prediction_dir={tmp_path}/predictions")
    assert cli(*words, f"dataset.root={archive}", "command=check").error is None
    dm = densefeed.load(*words, f"dataset.root={archive}")
    for batch in dm.val_dataloader():
        truth = batch["flow"] if "flow" in batch else batch["label"]
        dm.write_predictions(batch, truth)
    for photos in ("images", "image_left", "rgb"):
        for path in list(folder.rglob(photos)):
            shutil.rmtree(path)
    figure = cli(*words, f"dataset.root={folder}", "command=score").summary["metric"]
    assert figure["value"] == pytest.approx(0 if dm.task == "flow" else 1, abs=1e-5)
