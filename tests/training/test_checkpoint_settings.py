"""`validate` and `predict` take a run's settings from its checkpoint, and guard them."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

QUICK = ("dataset.size=[32,48]", "batch_size=4", "trainer.max_epochs=1", "num_workers=0")
FOLD = ("dataset.num_samples=16", "dataset.folds=4", "dataset.fold=1")
SEGMENTATION = ("dataset=synthetic_segmentation", *FOLD, *QUICK, "normalize=mean")
TOY = ("model=custom", "model._target_=tests.support.models.Mortal")
RELEASED = Path(__file__).parent / "checkpoints"


@pytest.fixture
def fit(whole_run):
    """Trains once for each list of overrides. Gives the checkpoint's override and the summary."""

    def run(*words):
        summary = whole_run("command=fit", *words).summary
        return f"ckpt_path={summary['checkpoint']}", summary

    return run


def edited(checkpoint, folder, *changes):
    saved = torch.load(checkpoint.partition("=")[2], weights_only=True)
    saved["densefeed_run"]["settings"]["changed"] += changes
    torch.save(saved, folder / "edited.ckpt")
    return f"ckpt_path={folder}/edited.ckpt"


@pytest.mark.slow
def test_the_checkpoint_alone_gives_the_runs_score_and_predictions(cli, fit):
    checkpoint, fitted = fit(*SEGMENTATION)
    validated = cli("command=validate", checkpoint).summary
    assert validated["metric"] == fitted["metric"]
    assert validated["scored_on"] == fitted["scored_on"]
    assert [word.partition("=")[0] for word in validated["overrides"]] == ["command", "ckpt_path"]
    predicted = cli("command=predict", checkpoint)
    count = int(fitted["scored_on"][0].split()[0])
    assert len(list(predicted.folder.glob("predictions/**/*.png"))) == count
    stored = torch.load(fitted["checkpoint"], weights_only=True)["densefeed_run"]
    assert "densefeed." not in str(stored)  # no import path of ours


@pytest.mark.slow
def test_spawned_ranks_validate_with_the_checkpoints_settings(cli, fit):
    checkpoint, fitted = fit(*SEGMENTATION)
    ranks = cli("command=validate", checkpoint, "trainer=ddp", "trainer.accelerator=cpu").summary
    assert ranks["metric"]["value"] == pytest.approx(fitted["metric"]["value"])


def test_overrides_win_and_may_repeat_the_runs(cli, fit):
    checkpoint, fitted = fit(*SEGMENTATION)
    assert cli("command=validate", checkpoint, *SEGMENTATION).summary["metric"] == fitted["metric"]
    scaled = cli("command=validate", checkpoint, "scale=fixed", "scale.size=[16,24]").summary
    assert scaled["scored_on"][0].startswith(f"{fitted['scored_on'][0]}, scale")


@pytest.mark.slow
def test_each_job_of_a_sweep_follows_its_own_checkpoint(cli, fit):
    runs = [fit(*SEGMENTATION), fit(*SEGMENTATION, "dataset.fold=2", "normalize=imagenet")]
    paths = ",".join(summary["checkpoint"] for _, summary in runs)
    sweep = cli("-m", "command=validate", f"ckpt_path={paths}")
    assert [job["metric"] for job in sweep.job_summaries] == [run["metric"] for _, run in runs]


@pytest.mark.parametrize(
    "words",
    [
        "command=validate dataset.fold=0",
        "command=validate mode=val_notrain",
        "command=validate dataset.fold=null dataset.folds=null",
        "command=predict dataset.fold=0",
    ],
)
def test_samples_that_were_trained_on_are_refused(cli, fit, words):
    assert "was trained on" in cli(*words.split(), fit(*SEGMENTATION)[0]).error


def test_trained_on_samples_can_be_asked_for(cli, fit):
    checkpoint = fit(*SEGMENTATION)[0]
    allowed = cli("command=validate", checkpoint, "dataset.fold=0", "allow_overlap=true").summary
    assert allowed["overlap"] == int(allowed["scored_on"][0].split()[0])
    assert cli("command=predict", checkpoint, "mode=val_notrain").error is None


def test_other_images_with_the_same_names_are_not_taken_for_trained_on(cli, fit):
    other = ("mode=val_notrain", "dataset.size=[48,64]")
    assert cli("command=validate", fit(*SEGMENTATION)[0], *other).error is None


@pytest.mark.slow
def test_a_copy_of_a_training_image_is_refused_under_another_name(cli, tmp_path):
    rng = np.random.default_rng(0)
    for name in ("a/images", "a/masks", "b/images", "b/masks"):
        (tmp_path / name).mkdir(parents=True)
        for number in range(4):
            values = rng.integers(0, 2, (32, 32), np.uint8)
            values = values if "masks" in name else rng.integers(0, 255, (32, 32, 3), np.uint8)
            Image.fromarray(values).save(tmp_path / name / f"{name[0]}{number}.png")
    data = ("dataset=segmentation_folder", f"dataset.root={tmp_path}/a", "dataset.val_split=0")
    fitted = cli("command=fit", *data, *QUICK[1:]).summary
    other = ("val_dataset=segmentation_folder", f"val_dataset.root={tmp_path}/b")
    words = ("command=validate", f"ckpt_path={fitted['checkpoint']}", *other)
    assert cli(*words).error is None
    shutil.copy(tmp_path / "a/images/a2.png", tmp_path / "b/images/b0.png")
    assert "was trained on 1 of the 4 validation samples, such as b0" in cli(*words).error
    shutil.rmtree(tmp_path / "a")
    elsewhere = (f"dataset.root={tmp_path}/b", "mode=val_notrain")
    refusal = cli(*words[:2], *elsewhere).error
    assert "was trained on 1 of the 4 validation samples, such as b0" in refusal


@pytest.mark.slow
def test_fine_tuning_remembers_what_the_first_run_trained_on(cli, fit):
    start = fit(*SEGMENTATION)[0].replace("ckpt_path", "init_from")
    assert "was trained on" in cli("command=fit", *SEGMENTATION, start, "dataset.fold=0").error
    tuned = fit(*SEGMENTATION, start, "dataset.subset=1", "normalize=unit")[0]
    refusals = [cli("command=validate", tuned, f"dataset.fold={n}").error for n in (0, 2)]
    assert all("was trained on" in refusal for refusal in refusals)


def test_another_normalisation_or_class_order_is_refused(cli, fit, tmp_path):
    checkpoint, fitted = fit(*SEGMENTATION)
    assert "normalize saved" in cli("command=validate", checkpoint, "normalize=unit").error
    saved = torch.load(fitted["checkpoint"], weights_only=True)
    state = next(v for v in saved.values() if isinstance(v, dict) and "conventions" in v)
    state["conventions"]["class_names"] = "['road', 'sky']"
    torch.save(saved, tmp_path / "other.ckpt")
    assert "class_names saved" in cli("command=predict", f"ckpt_path={tmp_path}/other.ckpt").error


@pytest.mark.parametrize("command", ["validate", "predict"])
def test_a_model_of_ours_needs_weights_and_a_users_may_have_its_own(cli, command):
    words = (f"command={command}", "dataset.num_samples=8", *QUICK)
    assert "untrained" in cli(*words).error
    assert cli(*words, *TOY).error is None


@pytest.mark.slow
def test_a_users_class_must_be_named_again(cli, fit):
    words = (*FOLD, *QUICK, *TOY, "+model.of=SIGINT", "aug=basic", "~aug.vflip")
    checkpoint, fitted = fit(*words)
    assert f"++{TOY[1]}" in cli("command=validate", checkpoint).error
    for again in ([f"++{TOY[1]}"], words):
        assert cli("command=validate", checkpoint, *again).summary["metric"] == fitted["metric"]


@pytest.mark.parametrize(
    ("path", "value"),
    [
        (["dataset", "_target_"], "stranger.Data"),
        (["aug", "extra"], {"_target_": "stranger.Step"}),
        (["model", "lr"], [{"_partial_": True, "_target_": "stranger.rate"}]),
        (["aug", "extra"], {"_target_": {"default": "stranger.Step"}}),
        (["model", "lr"], ({"_target_": "stranger.rate"},)),
        (["model", "_target_"], "densefeed.storage.writing.write_bytes"),
        (["model", "_target_"], "densefeed.models.baseline.torch.load"),
    ],
)
def test_no_other_target_in_a_checkpoint_is_imported(cli, fit, tmp_path, monkeypatch, path, value):
    (tmp_path / "stranger.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    checkpoint = edited(fit(*SEGMENTATION)[0], tmp_path, [path, value])
    assert "name it again" in cli("command=validate", checkpoint).error
    assert "stranger" not in sys.modules


def test_a_checkpoint_sets_no_command_and_reads_no_variable(cli, fit, tmp_path):
    changes = [["command", "_target_"], "stranger.Command"], [["metric"], "${oc.env:PATH}"]
    checkpoint = edited(fit(*SEGMENTATION)[0], tmp_path, *changes)
    assert "metric is ${oc.env:PATH}," in cli("command=validate", checkpoint).error


def test_a_relative_path_is_found_from_another_folder(cli, tmp_path, monkeypatch):
    (tmp_path / "none.txt").touch()
    with monkeypatch.context() as patch:
        patch.chdir(tmp_path)
        fitted = cli("command=fit", *FOLD, *QUICK, "dataset.exclude=none.txt").summary
    validated = cli("command=validate", f"ckpt_path={fitted['checkpoint']}")
    assert validated.summary["metric"] == fitted["metric"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "late", ["setup", "configure_model", "setup +model.placeholder=true"], ids=str
)
def test_a_model_that_builds_its_layers_late_gets_its_weights(cli, fit, late):
    model = ("model=custom", "model._target_=tests.support.models.Late")
    words = (*FOLD, *QUICK, *model, *f"+model.hook={late}".split())
    checkpoint, fitted = fit(*words)
    assert cli("command=validate", checkpoint, *words).summary["metric"] == fitted["metric"]
    assert cli("command=fit", checkpoint, *words).summary["metric"] == fitted["metric"]
    longer = (*words, "trainer.max_epochs=2")
    assert cli("command=fit", checkpoint, *longer).summary["metric"] == fit(*longer)[1]["metric"]
    start = checkpoint.replace("ckpt_path", "init_from")
    frozen = "+trainer.gradient_clip_val=1e-30"
    assert cli("command=fit", start, *words, frozen).summary["metric"] == fitted["metric"]


@pytest.mark.parametrize(
    ("release", "split", "epe"),
    [("6c2e2b8", (), 3.89135), ("250ea93", FOLD, 3.42601)],
)
def test_a_released_checkpoint_validates_and_resumes(cli, tmp_path, release, split, epe):
    """Each release's `fit` saved one with these overrides, and reported that EPE."""
    checkpoint = f"ckpt_path={shutil.copy(RELEASED / f'{release}.ckpt', tmp_path)}"
    data = (checkpoint, "dataset.num_samples=16", *QUICK, *TOY)
    words = (*data, *split, "normalize=imagenet")
    assert cli("command=validate", *words).summary["metrics"]["epe"] == pytest.approx(epe, rel=1e-4)
    resumed = cli("command=fit", *words, "trainer.max_epochs=2").summary
    assert torch.load(resumed["checkpoint"], weights_only=True)["epoch"] == 1
    assert "normalize saved" in cli("command=validate", *data, *split).error
    assert "was trained on" in cli("command=validate", *words, "mode=val_notrain").error
    other = cli("command=validate", *words, "dataset.folds=4", "dataset.fold=0")
    assert "may have been trained on" in other.error
