"""A user's own data in a benchmark's layout may have test labels, which are then scored."""

import numpy as np
import pytest
import pytorch_lightning as pl

import densefeed
from densefeed.datamodules import SourceScores
from densefeed.errors import DataError
from tests.support import trees
from tests.support.trees import blocks, constant_flow, paletted, save


class NoMotion(pl.LightningModule):
    def test_step(self, batch):
        return {"prediction": 0 * batch["flow"]}


def load(dataset, root, *overrides):
    usual = ("mode=test", "num_workers=0", "eval_batch_size=1")
    return densefeed.load(f"dataset={dataset}", f"dataset.root={root}", *usual, *overrides)


def kitti_with_test_flow(root, count, labelled):
    """The test flow is 5 pixels long where it is visible, and 10 in the occluded top row."""
    trees.kitti(root, count=count)
    for number in range(labelled):
        flow = constant_flow(3, 4, (47 + number, 70 - number))
        flow[0] = (6, 8)
        save(root / f"testing/flow_occ/{number:06}_10.png", flow)
        flow[0] = np.nan
        save(root / f"testing/flow_noc/{number:06}_10.png", flow)
    return root


def test_voc_gives_its_test_masks_only_if_they_exist(tmp_path):
    trees.voc(tmp_path)
    with pytest.raises(DataError, match="has no labels"):
        load("voc2012", tmp_path).catalog.require_scorable("test")
    mask = blocks([0, 7, 255])
    save(tmp_path / "SegmentationClass/t.png", paletted(mask))
    dm = load("voc2012", tmp_path)
    dm.catalog.require_scorable("test")
    (batch,) = dm.test_dataloader()
    assert batch["id"] == ["t"]
    assert np.array_equal(batch["label"][0], mask)
    assert (next(iter(dm.predict_dataloader()))["label"] == 255).all()


def test_kitti_scores_its_test_flow_with_the_test_sets_own_occlusions(tmp_path):
    dm = load("kitti_flow_2015", kitti_with_test_flow(tmp_path, 1, 1), "dataset.occlusions=true")
    (batch,) = dm.test_dataloader()
    assert batch["flow"][0, :, 1, 0].tolist() == [3, 4]
    assert batch["occluded"][0].sum(1).tolist() == [70] + [0] * 46
    assert "flow" not in next(iter(dm.predict_dataloader()))
    trainer = pl.Trainer(
        callbacks=[SourceScores()], logger=False, enable_progress_bar=False, devices=1
    )
    (scores,) = trainer.test(NoMotion(), datamodule=dm, verbose=False)
    assert scores["test/source/epe"] == pytest.approx((46 * 5 + 10) / 47)
    assert scores["test/source/epe/matched"] == pytest.approx(5)
    assert scores["test/source/epe/unmatched"] == pytest.approx(10)


@pytest.mark.parametrize(("labelled", "found"), [(0, "has no labels"), (1, "for 1 of its 2")])
def test_kitti_predicts_on_test_frames_that_lack_flow(tmp_path, labelled, found):
    kitti_with_test_flow(tmp_path, 2, labelled)
    dm = load("kitti_flow_2015", tmp_path, "dataset.occlusions=true")
    assert len(list(dm.predict_dataloader())) == 2
    with pytest.raises(DataError, match=found):
        dm.catalog.require_scorable("test")
