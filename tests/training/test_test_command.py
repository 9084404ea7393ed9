"""`command=test` scores checkpoints on the labelled test split."""

import json
import pickle
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

import densefeed
from densefeed.models.segmentation import SegmentationProbe
from densefeed.training.evaluation import ensure_test_step
from tests.support import scripted
from tests.support.runs import FORKED

CLASSES = "[sky,building,pole,road,pavement,tree,sign,fence,car,pedestrian,bicyclist]"
FIT = ("command=fit", "batch_size=2", "num_workers=0", "trainer.accelerator=cpu")
TEST = ("command=test", "num_workers=0", "trainer.accelerator=cpu")
OWN = "tests.support.scripted"


@pytest.fixture
def camvid(real_data, tmp_path):
    """A few frames of each split. Seven test frames do not divide between two ranks."""
    source, root = real_data / "segmentation/CamVid_half", tmp_path / "camvid"
    for split, count in (("train", 4), ("val", 2), ("test", 7)):
        for kind in ("images", "masks"):
            (root / kind / split).mkdir(parents=True)
            for path in sorted((source / kind / split).iterdir())[::-30][:count]:
                shutil.copy(path, root / kind / split)
    return root


def data(root):
    classes = (f"dataset.classes={CLASSES}", "dataset.ignore_values=[11]")
    return ("dataset=segmentation_folder", f"dataset.root={root}", *classes, "normalize=unit")


def plain_miou(model, checkpoint, root):
    model.load_state_dict(torch.load(checkpoint, weights_only=True)["state_dict"])
    counts = np.zeros((11, 11), int)
    for path in (root / "images/test").iterdir():
        image = torch.tensor(np.array(Image.open(path))).permute(2, 0, 1)[None] / 255
        predicted = model.eval()(image)[0].argmax(0).numpy()
        truth = np.array(Image.open(root / "masks/test" / f"{path.stem}.png"))
        np.add.at(counts, (truth[truth != 11], predicted[truth != 11]), 1)
    union = counts.sum(0) + counts.sum(1) - counts.diagonal()
    return pytest.approx((counts.diagonal()[union > 0] / union[union > 0]).mean(), abs=1e-5)


@pytest.mark.parametrize("ranks", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_scores_equal_a_plain_computation_on_camvid(cli, camvid, ranks):
    checkpoint = cli(*FIT, *data(camvid), "trainer.max_epochs=6").summary["checkpoint"]
    devices = ("trainer.devices=2", *FORKED) if ranks == 2 else ()
    tested = cli(*TEST, f"ckpt_path={checkpoint}", *devices)
    assert tested.error is None, tested.output
    expected = plain_miou(SegmentationProbe(densefeed.load(*data(camvid))), checkpoint, camvid)
    assert tested.summary["metric"] == {
        "name": "test/source/miou",
        "value": expected,
        "better": "higher",
    }
    assert tested.summary["metrics"]["test/miou"] == expected
    assert all(name.startswith("test/") for name in tested.summary["metrics"])
    assert tested.summary["scored_on"][0].startswith("7 samples")


@pytest.mark.slow
def test_each_job_of_a_study_is_tested_once_with_its_own_model(cli, camvid):
    names = ("OnlyValidates", "Negated")
    models = f"model._target_={OWN}.{names[0]},{OWN}.{names[1]}"
    own = ("model=custom", models, "+model.classes=11", "trainer.max_epochs=2")
    study = cli("-m", *FIT, *data(camvid), *own, "command.keep=best", "better=lower").folder
    runs = f"command.runs=[{study}]"
    trust = [f"++model._target_={OWN}.{name}" for name in names]
    files = [study / f"{number}/test.json" for number in (0, 1)]

    refused = cli(*TEST, runs, trust[0])
    assert "1 of 2 runs could not be tested" in refused.error and trust[1] in refused.error
    assert [path.exists() for path in files] == [True, False]

    rest = cli(*TEST, runs, *trust)
    assert (rest.error, rest.summary["tested"], rest.summary["kept"]) == (None, 1, 1)
    assert "test/iou" in (rest.folder / "test_table.md").read_text()
    assert "The test scores</h3>" in (rest.folder / "report.html").read_text()
    for name, path in zip(names, files, strict=True):
        checkpoint = path.with_name("checkpoints") / "best.ckpt"
        expected = plain_miou(getattr(scripted, name)(11), checkpoint, camvid)
        stored = json.loads(path.read_text())
        assert stored["metric"] == {"name": "test/iou", "value": expected}
        assert stored["checkpoint"] == str(checkpoint)

    before = [path.read_bytes() for path in files]
    assert cli(*TEST, runs, *trust, "trainer.devices=1").summary["tested"] == 0
    assert [path.read_bytes() for path in files] == before

    Image.new("L", (240, 180), 3).save(next((camvid / "masks/test").iterdir()))
    assert cli(*TEST, runs, *trust).summary["tested"] == 2
    assert json.loads(files[0].read_text())["earlier"] == [json.loads(before[0])]


def test_a_test_step_that_does_not_log_the_runs_metric_gets_the_source_score(cli, camvid):
    target = f"model._target_={OWN}.TestsOtherwise"
    own = ("model=custom", target, "+model.classes=11", "trainer.max_epochs=1")
    run = cli(*FIT, *data(camvid), *own, "metric=val_iou").folder
    tested = cli(*TEST, f"command.runs=[{run}]", f"++{target}")
    assert tested.error is None
    metric = json.loads((run / "test.json").read_text())["metric"]
    expected = plain_miou(scripted.TestsOtherwise(11), run / "checkpoints/last.ckpt", camvid)
    assert (metric["name"], metric["value"]) == ("test/source/miou", pytest.approx(expected))
    assert "test/source/miou" in (tested.folder / "test_table.md").read_text()
    named = cli(*TEST, f"command.runs=[{run}]", f"++{target}", "metric=test/constant")
    assert named.error is None and "test/constant" in (named.folder / "test_table.md").read_text()


def test_a_continued_run_is_tested_again(cli, camvid):
    words = (*FIT, *data(camvid))
    run = cli(*words, "trainer.max_epochs=1")
    runs = f"command.runs=[{run.folder}]"
    assert cli(*TEST, runs).summary["tested"] == 1
    cli(*words, "trainer.max_epochs=2", f"ckpt_path={run.summary['checkpoint']}", folder=run.folder)
    assert cli(*TEST, runs).summary["tested"] == 1


@pytest.mark.parametrize(
    ("dataset", "metric", "inference"),
    [
        ("flow", "test/epe", "inference.flip=true"),
        ("lidar", "test/source/ap_r40/3d/Car/moderate", ""),
    ],
)
def test_other_tasks_are_tested_on_a_held_out_share(cli, dataset, metric, inference):
    small = (f"dataset=synthetic_{dataset}", "dataset.num_samples=8", "dataset.test_split=0.25")
    checkpoint = cli(*FIT, *small, "trainer.max_steps=1").summary["checkpoint"]
    tested = cli(*TEST, f"ckpt_path={checkpoint}", *inference.split())
    assert tested.error is None, tested.output
    assert tested.summary["metrics"][metric] >= 0


def test_a_borrowed_test_step_reaches_spawned_ranks():
    model = scripted.OnlyValidates(3)
    ensure_test_step(model)
    copy = pickle.loads(pickle.dumps(model))
    assert copy.test_step == copy.validation_step


def test_training_samples_and_missing_labels_are_refused(cli, camvid):
    checkpoint = cli(*FIT, *data(camvid), "trainer.max_epochs=1").summary["checkpoint"]
    shutil.rmtree(camvid / "masks/test")
    assert "label" in cli(*TEST, f"ckpt_path={checkpoint}").error
    shutil.rmtree(camvid / "images/test")
    split = ("dataset.test_split=0.5", "dataset.scene_pattern='.*'")
    assert "was trained on" in cli(*TEST, f"ckpt_path={checkpoint}", *split).error
