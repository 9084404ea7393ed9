"""Who starts a run's ranks: in Slurm's jobs, and on Apple silicon."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import time

import lightning
import pytest

from tests.support.runs import FIT, MORTAL, SMALL, weights

DDP = ("command=fit", *SMALL, *MORTAL, "trainer=ddp")
JOB = {"SLURM_JOB_ID": "7", "SLURM_JOB_NAME": "a", "SLURM_NODELIST": "localhost"}
JOB |= {"SLURM_PROCID": "0", "SLURM_LOCALID": "0", "SLURM_NODEID": "0", "ENVIRONMENT": "BATCH"}
needs_slurm = pytest.mark.skipif(
    "SLURM_CONF" not in os.environ or not shutil.which("sbatch"),
    reason="SLURM_CONF names no Slurm to submit to",
)


@pytest.fixture
def trainer_of(cli, monkeypatch):
    """The Trainer that the words give, which is not run."""

    def make(*words):
        made = []
        monkeypatch.setattr(lightning.Trainer, "fit", lambda self, *_, **__: made.append(self))
        assert cli(*words).error is None
        return made[0]

    return make


@pytest.mark.parametrize(
    ("tasks", "by_srun", "ranks", "spawned"),
    [(1, False, 2, True), (1, True, 2, True), (3, False, 2, True), (3, True, 3, False)],
)
def test_ranks_are_spawned_unless_srun_has_started_several(
    trainer_of, monkeypatch, tasks, by_srun, ranks, spawned
):
    counts = ["SLURM_NTASKS", "SLURM_NTASKS_PER_NODE"]
    if by_srun:
        counts.append("SLURM_STEP_NUM_TASKS")
    for name, value in (JOB | dict.fromkeys(counts, str(tasks))).items():
        monkeypatch.setenv(name, value)
    trainer = trainer_of(*DDP, "trainer.accelerator=cpu")
    assert trainer.strategy.cluster_environment.creates_processes_externally != spawned
    assert trainer.world_size == trainer.num_devices == ranks


def test_ddp_on_apple_silicon_runs_on_the_cpu(trainer_of, monkeypatch):
    for package in (lightning.pytorch, lightning.fabric):
        monkeypatch.setattr(
            package.accelerators.mps.MPSAccelerator, "is_available", lambda *_: True
        )
    monkeypatch.setattr("torch.cuda.device_count", lambda: 0)
    trainer = trainer_of(*DDP)
    assert (trainer.strategy.root_device.type, trainer.world_size) == ("cpu", 2)


@needs_slurm
def test_ddp_trains_in_a_real_one_task_job(request, tmp_path):
    words = (sys.executable, "run.py", *DDP, "trainer.accelerator=cpu", f"hydra.run.dir={tmp_path}")
    job = ("--ntasks=1", "--cpus-per-task=2", "--time=4", f"--output={tmp_path}/log")
    script = f"--wrap=GLOO_SOCKET_IFNAME=lo {shlex.join(words)}"
    ended = subprocess.run(["sbatch", "--wait", *job, script], cwd=request.config.rootpath)
    assert ended.returncode == 0, (tmp_path / "log").read_text()
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["status"] == "ok" and summary["splits"]["train"]["batches"] == 2


@needs_slurm
def test_requeued_jobs_end_as_whole_ones(cli, start, finish, request, tmp_path):
    fit, name = (*FIT, "model._target_=tests.support.models.Evicted"), tmp_path.name
    place = f"hydra.run.dir={tmp_path}/alone/${{now:%H-%M-%S}}"
    script = shlex.join(("exec", sys.executable, "run.py", *fit, "+model.warning=SIGUSR1", place))
    job = (f"--job-name={name}", "--time=9", f"--output={tmp_path}/log", "--open-mode=append")
    subprocess.run(["sbatch", *job, f"--wrap={script}"], cwd=request.config.rootpath, check=True)
    asks = (f"name={name}", "gpus_per_node=null", "cpus_per_task=1", "mem_gb=null")
    launcher = ("hydra/launcher=slurm", *(f"hydra.launcher.{ask}" for ask in asks))
    sweep = start(
        "run.py",
        "-m",
        *fit,
        "+model.warning=SIGUSR2",
        *launcher,
        f"hydra.sweep.dir={tmp_path}/sweep",
    )
    whole, deadline = cli(*fit, "+model.warning=null"), time.monotonic() + 500
    queue = ["squeue", "--noheader", f"--name={name}", "--format=%i,%r"]
    while (left := subprocess.check_output(queue, text=True).split()) or sweep.poll() is None:
        assert time.monotonic() < deadline, left
        for number in (line.split(",")[0] for line in left if line.endswith("BeginTime")):
            subprocess.run(["scontrol", "update", f"JobId={number}", "StartTime=now"])
        time.sleep(1)
    finish(sweep)
    (alone,) = tmp_path.glob("alone/*")
    for folder in (alone, tmp_path / "sweep/0"):
        summary = json.loads((folder / "summary.json").read_text())
        assert all(summary[key] == whole.summary[key] for key in ("metrics", "curves"))
        assert weights(folder).equal(weights(whole.folder))
        assert len(list(folder.glob("logs/*"))) == 3
