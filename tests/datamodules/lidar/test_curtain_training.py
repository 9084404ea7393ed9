"""Light curtains with a Trainer's live model: resuming, DDP over gloo, and the commands."""

import json

import numpy as np
import pytest
from PIL import Image

from densefeed import ConfigError
from densefeed.datamodules import SyntheticLidarDataModule
from densefeed.transforms.lidar.curtain import LightCurtain
from tests.support import curtain_ranks
from tests.support.curtain_ranks import HORIZON, fit, validate

pytestmark = pytest.mark.usefixtures("streets")

SMALL = ("experiment=light_curtain", "dataset.num_samples=8", "num_workers=0")


def test_a_resumed_run_places_the_same_curtains(tmp_path):
    unbroken, resumed = (fit(tmp_path / "middle.ckpt", resume) for resume in (False, True))
    assert resumed == {"batches": unbroken["batches"][2:], "weights": unbroken["weights"]}


@pytest.mark.slow
def test_two_ranks_resume_exactly_and_validate_as_one(tmp_path, start, finish, torchrun):
    finish(start(*torchrun(2), curtain_ranks.__file__, tmp_path))
    ranks = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2)]
    for saw in ranks:
        assert saw["resumed"]["batches"] == saw["unbroken"]["batches"][2:]
        assert saw["resumed"]["weights"] == ranks[0]["unbroken"]["weights"]
    alone, shared = validate(tmp_path / "middle.ckpt"), [saw["validated"] for saw in ranks]
    assert sorted(shared[0]["items"] + shared[1]["items"]) == alone["items"]
    assert shared[0]["asked"] + shared[1]["asked"] == alone["asked"] == 9 * HORIZON
    assert shared[0]["logged"] == shared[1]["logged"] == alone["logged"]
    assert len(alone["logged"]) == 2 + HORIZON and min(alone["logged"].values()) > 0


def test_a_checkpoint_with_another_horizon_is_refused():
    def module(horizon):
        return SyntheticLidarDataModule(num_samples=8, curtain=LightCurtain(lc_horizon=horizon))

    with pytest.raises(ConfigError, match=r"(?s)length=4.*length=2"):
        module(1).load_state_dict(module(3).state_dict())


def test_each_step_is_scored_on_its_own_items():
    dm, model, _ = curtain_ranks.start({"mode": "val"}, {})
    batch = dm.to_device(next(iter(dm.val_dataloader())), "cpu")
    # Every box is found at step 1, and none at the others.
    model.predict = lambda batch: [
        {"boxes": boxes[found], "classes": classes[found], "scores": classes[found].float()}
        for boxes, classes, step in zip(
            batch["boxes"], batch["box_classes"], batch["step"], strict=True
        )
        for found in [(classes > 0) & (step == 1)]
    ]
    model.setup("validate")
    model.validation_step(batch, 0)
    assert [float(m.compute()) for m in model.metrics] == pytest.approx([1 / 3, 0, 1, 0])


@pytest.mark.slow
def test_fit_reports_each_step_and_its_model_steers_inspect_and_predict(cli):
    fitted = cli(
        *SMALL, "command=fit", "trainer.max_steps=1", "curtain.lc_horizon=1", "batch_size=16"
    )
    assert fitted.error is None
    assert all("AP" in warning for warning in fitted.summary["warnings"])  # of so few frames
    steps = {"val/unofficial_bev_ap/step0", "val/unofficial_bev_ap/step1"}
    assert steps < fitted.summary["metrics"].keys()
    trained = f"ckpt_path={fitted.summary['checkpoint']}"
    inspected = cli(*SMALL, trained, "command.samples=1", "batch_size=1")
    assert inspected.error is None and "prior" not in str(inspected.summary["warnings"])
    predicted = (
        cli(*SMALL, trained, "command=predict", "curtain.lc_horizon=3").folder / "predictions"
    )
    written = sorted(str(path.relative_to(predicted)) for path in predicted.rglob("*.txt"))
    assert written == [f"step{step}/000008.txt" for step in range(4)]


def test_inspect_draws_each_step_and_says_that_it_has_no_model(cli):
    outcome = cli(*SMALL, "command.samples=1", "batch_size=1", "targets=none")
    assert "simple prior" in outcome.summary["warnings"][0]
    assert outcome.summary["splits"]["train"]["samples"] == 8 * 4
    red, green, blue = np.array(Image.open(outcome.folder / "preview.png"), int).T
    for marks in (
        (red > 200) & (green < 130) & (blue < 110),
        (blue > 200) & (red < 110) & (green > 170),
    ):
        panels = np.array_split(marks[:, :-60].any(1), 5)  # less the legend
        assert [panel.any() for panel in panels] == [False, True, True, True, False]


def test_check_judges_the_boxes_by_the_whole_scene(cli):
    outcome = cli(*SMALL, "command=check")
    assert outcome.error is None and outcome.summary["findings"] == []
