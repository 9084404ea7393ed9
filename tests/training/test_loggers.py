"""Lightning's loggers get the settings, the preview and the metrics. Nothing leaves the machine."""

import sys

import pytest

from tests.support.runs import FIT, SMALL

STOPS = ("+model.hook=train", "+model.call=8")  # in the second epoch, and then never again


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path))


@pytest.fixture
def mlflow():
    module = pytest.importorskip("mlflow")
    yield module
    module.set_tracking_uri(None)  # Lightning sets it for the whole process


def test_tensorboard(cli):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    run = cli(*FIT, "logger=tensorboard", "seed=7")
    read = events.EventAccumulator(str(run.folder / "tensorboard")).Reload()
    assert read.Scalars("epe")[-1].value == pytest.approx(run.summary["metric"]["value"])
    assert read.Images("preview") and len(run.summary["curves"]["epe"]) == 2
    assert "seed: 7" in (run.folder / "tensorboard/hparams.yaml").read_text()


def test_wandb_has_a_run_for_each_job(cli):
    wandb = pytest.importorskip("wandb")
    sweep = cli("-m", *FIT, "logger=wandb", "logger.offline=true", "seed=0,1")
    wandb.teardown()
    assert sweep.error is None and all(job["curves"]["epe"] for job in sweep.job_summaries)
    for job in "01":
        (run,) = sweep.folder.glob(f"{job}/wandb/offline-run-*")
        assert list(run.glob("files/media/images/preview*.png"))
        stream = next(run.glob("*.wandb")).read_bytes()
        assert b"dataset.num_samples" in stream and b"epe" in stream


def test_mlflow_keeps_every_metric_in_a_store_of_files(cli, mlflow, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    named = ("model._target_=tests.support.models.Named", "logger=mlflow")
    outcome = cli(
        "command=fit",
        *SMALL,
        "model=custom",
        "num_workers=0",
        *named,
        f"logger.tracking_uri={tmp_path.as_uri()}/store",
    )
    client = mlflow.MlflowClient(f"{tmp_path.as_uri()}/store")
    (run,) = client.search_runs(client.get_experiment_by_name("densefeed").experiment_id)
    logged = run.data.metrics
    assert logged["epe"] == outcome.summary["metrics"]["epe"]
    assert [logged[name] for name in ("epe.s0-10", "iou/猫", "iou/犬")] == [0, 1, 2]
    assert sorted(v for name, v in logged.items() if name.startswith("iou/")) == [1, 2, 3, 4, 5, 6]


@pytest.mark.slow
def test_mlflow_goes_on_with_the_run_of_a_job_that_resumes(cli, mlflow, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    words = (*FIT, *STOPS, "logger=mlflow", f"+logger.artifact_location={tmp_path}")
    stopped = cli(*words)
    summary = cli(*words, "num_workers=1", folder=stopped.folder).summary
    assert stopped.error == 130
    assert "logger=mlflow cannot start" in cli(*words, "logger.tracking_uri=nowhere:a").error
    client = mlflow.MlflowClient()
    (run,) = client.search_runs(client.get_experiment_by_name("densefeed").experiment_id)
    assert run.data.metrics["epe"] == summary["metric"]["value"] and run.info.status == "FINISHED"
    assert run.data.params["dataset.num_samples"] == "24" and len(summary["curves"]["epe"]) == 2
    assert [file.path for file in client.list_artifacts(run.info.run_id)] == ["preview.png"]


@pytest.mark.parametrize("name", ["tensorboard", "wandb", "mlflow"])
def test_a_missing_library_is_named(cli, monkeypatch, name):
    monkeypatch.setitem(sys.modules, name, None)
    assert cli(*FIT, f"logger={name}").error.endswith(f"Run: pip install {name}")


def test_a_logger_is_never_ignored_in_silence(cli):
    assert "only fit, validate and test log" in cli("logger=wandb", "dataset.num_samples=8").output
    assert "Leave one of them out" in cli(*FIT, "logger=wandb", "+trainer.logger=false").error
    assert "has no settings" in cli(*FIT, "+logger.project=a").error
