"""nuScenes' results file and its figures, against the devkit's."""

import json
import math
import re

import numpy as np
import pytest
import pytorch_lightning as pl

from densefeed import ConfigError, DataError
from densefeed.datamodules import NuScenesDataModule, PredictionWriter, SourceScores
from densefeed.datamodules.scoring.reading import SavedPredictions
from densefeed.errors import DataWarning
from densefeed.formats.nuscenes import GlobalBoxes
from densefeed.metrics.nuscenes import NuScenesScores
from densefeed.study.metric import direction_by_name
from tests.support import nuscenes_tree

ERRORS = {"trans": "ate", "scale": "ase", "orient": "aoe", "vel": "ave", "attr": "aae"}


@pytest.fixture(scope="module")
def scene(real_data):
    return real_data / "lidar/nuScenes_eval"


@pytest.fixture
def score(cli):
    def run(root, folder, *words):
        places = (f"dataset.root={root}", f"prediction_dir={folder}")
        return cli("command=score", "dataset=nuscenes", *places, *words)

    return run


def test_every_figure_is_the_devkits(scene, score):
    golden, outcome = json.loads((scene / "golden.json").read_text()), score(scene, scene)
    theirs = {"map": golden["mean_ap"], "nds": golden["nd_score"]}
    theirs |= {f"m{ours}": golden["tp_errors"][f"{name}_err"] for name, ours in ERRORS.items()}
    for name, errors in golden["label_tp_errors"].items():
        theirs[f"ap/{name}"] = golden["mean_dist_aps"][name]
        theirs |= {f"ap/{name}/{limit}": ap for limit, ap in golden["label_aps"][name].items()}
        theirs |= {f"{ours}/{name}": errors[f"{kind}_err"] for kind, ours in ERRORS.items()}
    assert outcome.summary["metrics"] == pytest.approx(theirs, abs=1e-8)
    assert outcome.summary["metric"]["name"] == "nds"
    assert {direction_by_name(name) for name in ("nds", "map", "ap/car/0.5")} == {"higher"}
    assert {direction_by_name(name) for name in ("val/source/mate", "aoe/bus")} == {"lower"}
    assert "No label of construction_vehicle, trailer, barrier, traffic_cone" in outcome.output


@pytest.fixture
def drive(tmp_path):
    return nuscenes_tree.write(tmp_path / "nuScenes")


def module(root, **settings):
    return NuScenesDataModule(root=root, batch_size=2, num_workers=0, **{"mode": "val"} | settings)


class Oracle(pl.LightningModule):
    def predict_step(self, batch, batch_idx=0):
        rows = zip(batch["boxes"], batch["box_classes"], batch["box_velocities"], strict=True)
        return [
            {"boxes": b[c > 0], "classes": c[c > 0], "velocities": v[c > 0], "scores": b[c > 0, 3]}
            for b, c, v in rows
        ]

    def validation_step(self, batch, batch_idx):
        return {"prediction": self.predict_step(batch)}


def trainer(callback, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
    return pl.Trainer(callbacks=[callback], accelerator="cpu", **quiet, **options)


def write(dm, folder, **options):
    for batch in dm.val_dataloader():
        dm.write_predictions(batch, Oracle().predict_step(batch), folder, **options)


@pytest.mark.parametrize("x_axis", ["right", "forward"])
def test_predicted_labels_come_back_as_the_rows_of_the_real_table(real_data, tmp_path, x_axis):
    root = real_data / "lidar/nuScenes"
    dm = module(root, x_axis=x_axis, sweeps=1)
    trainer(PredictionWriter(tmp_path)).predict(Oracle(), datamodule=dm)
    assert [path.name for path in tmp_path.iterdir()] == ["results.json"]
    saved = json.loads((tmp_path / "results.json").read_text())
    assert [name for name, used in saved["meta"].items() if used] == ["use_lidar"]
    assert saved["results"].keys() == set(dm.ids("val"))
    table = json.loads((root / "v1.0-mini/sample_annotation.json").read_text())
    for token, boxes in saved["results"].items():
        rows = [row for row in table if row["sample_token"] == token]
        for box in boxes:
            row = min(rows, key=lambda row: math.dist(row["translation"], box["translation"]))
            assert box["sample_token"] == token
            for key in ("translation", "size"):
                assert box[key] == pytest.approx(row[key], abs=1e-4)
            assert abs(np.dot(box["rotation"], row["rotation"])) > 0.999  # all but the tilt


def test_fresh_parted_and_joined_predictions_score_alike(drive, tmp_path, score):
    dm, folder = module(drive), tmp_path / "out"
    (logged,) = trainer(SourceScores()).validate(Oracle(), datamodule=dm, verbose=False)
    write(dm, folder)
    parted = score(drive, folder).summary["metrics"]
    assert dm.join_predictions() == [folder / "results.json"]
    assert score(drive, folder).summary["metrics"] == parted
    assert logged["val/source/nds"] == pytest.approx(parted["nds"])
    assert parted["map"] == pytest.approx(0.2)  # two of the ten classes
    assert [parted[f"{kind}/car"] for kind in ERRORS.values()] == pytest.approx([0] * 5, abs=1e-5)
    car = json.loads((folder / "results.json").read_text())["results"]["scene-0103-1"][0]
    assert car["velocity"] == pytest.approx([2, -1], abs=1e-5)


def test_nothing_is_joined_until_every_frame_is_there(drive, tmp_path):
    run = trainer(PredictionWriter(tmp_path / "out"), limit_predict_batches=1)
    with pytest.warns(DataWarning, match="1 of the 3 samples have no prediction"):
        run.predict(Oracle(), datamodule=module(drive))
    assert sorted(path.stem for path in tmp_path.glob("out/*")) == ["scene-0103-0", "scene-0103-1"]


def test_an_old_results_file_never_stands_for_new_frames(drive, tmp_path, score):
    write(dm := module(drive), folder := tmp_path / "out")
    old = dm.join_predictions()[0].read_bytes()
    nothing = {"boxes": [], "classes": [], "scores": []}
    dm.write_predictions(next(iter(dm.val_dataloader())), [nothing] * 2, folder)
    assert "lacks the predictions of 1 sample" in score(drive, folder).error
    assert (folder / "results.json.previous").read_bytes() == old
    (folder / "results.json").write_bytes(old)
    assert "scene-0103-0.json" in (error := score(drive, folder).error)
    assert "two predictions" in error and "results.json" in error


def test_nds_is_a_runs_metric(drive, cli):
    words = ("dataset=nuscenes", f"dataset.root={drive}", "mode=val", "num_workers=0")
    outcome = cli("command=validate", "model=custom", f"model._target_={__name__}.Oracle", *words)
    assert outcome.summary["metric"]["name"] == "val/source/nds"
    assert outcome.summary["metrics"]["val/source/map"] == pytest.approx(0.2)


def test_a_test_frame_keeps_its_best_boxes_and_shares_no_file_with_val(drive, tmp_path):
    dm = module(nuscenes_tree.write(drive, "v1.0-test", ["scene-0077"], frames=2))
    many = {"boxes": np.ones((600, 7)), "classes": [6] * 600, "scores": np.arange(600)}
    batch = next(iter(dm.test_dataloader()))
    with pytest.warns(DataWarning, match="the best are kept"):
        dm.write_predictions(batch, [many, dict.fromkeys(many, ())], tmp_path, submission=True)
    with pytest.raises(ConfigError, match="Give each a folder of its own"):
        write(dm, tmp_path)
    kept, none = json.loads(dm.join_predictions()[0].read_text())["results"].values()
    assert ([box["detection_score"] for box in kept], none) == (list(range(100, 600)), [])


def test_a_barrier_has_no_front_and_a_cone_is_scored_within_30_metres():
    def boxes(yaw, **rest):
        centres = np.array([[5.0, 0, 0], [0, 29, 0], [0, 31, 0]])
        turn = (np.cos(yaw / 2), 0, 0, np.sin(yaw / 2))
        names, ones = ["barrier", "traffic_cone", "traffic_cone"], np.ones((3, 3))
        return GlobalBoxes(names, centres, ones, np.tile(turn, (3, 1)), ones, [""] * 3, **rest)

    scores, found = NuScenesScores(), boxes(np.pi - 0.25, scores=np.array([0.5, 0.5, 0.9]))
    found.centres[2] += 20
    scores.update("a", found, boxes(0, points=np.ones((3, 2))), np.zeros(3))
    with pytest.warns(DataWarning, match="No label of car"):
        figures = scores.compute()
    assert (figures["aoe/barrier"], figures["ap/traffic_cone"]) == pytest.approx((0.25, 1))
    assert scores.worst() == [("a", 0)]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"car"', '"Car"', "has the detection_name 'Car'. Did you mean car?"),
        ('"size"', '"wlh"', "has a box with no 'size'"),
        ('"translation":[', '"translation":[0,', "has boxes of a wrong form"),
        ('"detection_score":', '"detection_score":NaN,"was":', "has a score that is not finite"),
        ('"results"', '"boxes"', 'has no "results"'),
        ("}}\n", "", "is cut short"),
    ],
)
def test_a_faulty_results_file_is_named(drive, tmp_path, old, new, message):
    write(dm := module(drive), tmp_path / "out")
    (path,) = dm.join_predictions()
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(DataError, match=rf"results\.json {re.escape(message)}"):
        SavedPredictions(path.parent, dm.task_object, dm.catalog.sources("val"))


def test_missing_and_stray_frames_of_a_results_file_are_named(drive, tmp_path, score):
    frames = {token: [] for token in ("scene-0103-0", "other", "scene-0103-2")}
    (tmp_path / "results_nusc.json").write_text(json.dumps({"results": frames}), "utf-8-sig")
    outcome = score(drive, tmp_path)
    assert "lacks the predictions of 1 sample: scene-0103-1 (results_nusc.json)" in outcome.error
    assert "other in results_nusc.json" in outcome.summary["extra_predictions"]
