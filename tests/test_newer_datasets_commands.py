"""The newer image datasets under each command, from an archive."""

import shutil

import pytest

import densefeed
from tests import trees


def masked(paths):
    def write(root):
        for number in range(2):
            photo, mask = paths.format(n=number).split()
            trees.save(root / photo, trees.texture(seed=number))
            trees.save(root / mask, trees.blocks([1, 2 + number]))

    return write


WRITERS = {
    "tartanair": trees.tartanair,
    "virtual_kitti2": trees.virtual_kitti2,
    "gta5": trees.gta5,
    "coco_stuff": masked("images/val2017/{n}.jpg annotations/val2017/{n}.png"),
    "bdd100k": masked("images/10k/val/{n}.jpg labels/sem_seg/masks/val/{n}.png"),
    "mapillary": masked("validation/images/{n}.jpg validation/v1.2/labels/{n}.png"),
    "loveda": masked("Val/Urban/images_png/{n}.png Val/Urban/masks_png/{n}.png"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_an_archive_is_checked_and_its_labels_alone_score_the_truth(cli, tmp_path, name):
    WRITERS[name](folder := tmp_path / "unpacked")
    archive = shutil.make_archive(tmp_path / "download", "zip", tmp_path, "unpacked")
    words = (f"dataset={name}", "mode=val_notrain", f"prediction_dir={tmp_path}/predictions")
    assert cli(*words, f"dataset.root={archive}", "command=check").error is None
    dm = densefeed.load(*words, f"dataset.root={archive}")
    for batch in dm.val_dataloader():
        truth = batch["flow"] if "flow" in batch else batch["label"] % 255
        dm.write_predictions(batch, truth)
    for photos in ("images", "images_png", "image_left", "rgb"):
        for path in list(folder.rglob(photos)):
            shutil.rmtree(path)
    figure = cli(*words, f"dataset.root={folder}", "command=score").summary["metric"]
    assert figure["value"] == pytest.approx(0 if dm.task == "flow" else 1, abs=1e-5)
