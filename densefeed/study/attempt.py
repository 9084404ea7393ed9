"""Starts a job: locks its run folder, finds what earlier attempts left, and requeues on Slurm."""

import enum
import functools
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, read_write

from densefeed.storage.locks import CLAIM, claimed
from densefeed.storage.writing import write_bytes
from densefeed.study import sigterm
from densefeed.study.composing import job_settings
from densefeed.study.folder import (
    CHECKPOINT,
    SETTINGS,
    SUMMARY,
    JobSpec,
    finished,
    has_work,
    read_spec,
)
from densefeed.study.identity import Settings, command_of, identifies_job, same_job
from densefeed.terminal import say

BUSY = "busy"  # the return value of a sweep's job that another command is running

_HOLDER = ".holder"  # names the Slurm allocation whose first rank has locked the folder


class Found(enum.Enum):
    """What an attempt finds in its folder. `ANOTHER_COMMAND` means that the folder is locked."""

    NOTHING = enum.auto()
    CHECKPOINT = enum.auto()
    RESULT = enum.auto()
    ANOTHER_COMMAND = enum.auto()


@contextmanager
def attempt(config: DictConfig, folder: Path) -> Iterator[Found]:
    """Hold the lock on `folder` while the job runs, and yield what the folder already contains."""
    sweep = HydraConfig.get().mode == RunMode.MULTIRUN
    find = functools.partial(_start_sweep_job if sweep else _start_single_run, config, folder)
    submitted_ranks = sweep and _has_submitted_ranks()
    if not is_first_rank():
        while submitted_ranks and not (finished(folder) or _is_held(folder)):
            time.sleep(1)
        yield find()
        return
    # A job with several ranks cannot be skipped, so its first rank waits for the lock.
    waits = not sweep or submitted_ranks
    with claimed(folder / CLAIM, waiting_for(folder) if waits else lambda: False) as ours:
        found = find() if ours else Found.ANOTHER_COMMAND
        if submitted_ranks:
            write_bytes(folder / _HOLDER, _allocation())
        if found is Found.CHECKPOINT:  # a killed attempt may have left a temporary file
            for half_written in (folder / CHECKPOINT).parent.glob(f".{'[0-9a-f]' * 32}.ckpt"):
                half_written.unlink()
        yield found


def _start_sweep_job(config: DictConfig, folder: Path) -> Found:
    if finished(folder):
        return Found.RESULT
    hydra = HydraConfig.get()
    if folder.name.isdecimal():  # the launcher numbers only the unfinished jobs
        with read_write(hydra):  # type: ignore[arg-type]
            hydra.job.num = int(folder.name)
    if is_first_rank():
        (folder / SUMMARY).unlink(missing_ok=True)
        _write_hydras_files(config, folder)
    return Found.CHECKPOINT if (folder / CHECKPOINT).exists() else Found.NOTHING


def _start_single_run(config: DictConfig, folder: Path) -> Found:
    earlier = read_spec(folder)
    done = finished(folder)
    settings = job_settings(config)
    same = earlier and same_job(earlier.settings, settings, lambda: _today(earlier, settings))
    if same and done and is_requeued():
        return Found.RESULT
    if is_first_rank() and not has_work(folder):
        take_folder(config, folder)
    resumes = same and not done and (folder / CHECKPOINT).exists()
    return Found.CHECKPOINT if resumes else Found.NOTHING


def _today(earlier: JobSpec, settings: Settings) -> Settings:
    """The settings that the earlier run's overrides give now. Empty if the overrides differ."""

    def relevant(overrides: Iterable[str]) -> list[str]:
        command = command_of(settings)
        keys = ((text, text.lstrip("+").partition("=")[0]) for text in overrides)
        return sorted(text for text, key in keys if identifies_job(key, command))

    same_overrides = relevant(earlier.overrides) == relevant(HydraConfig.get().overrides.task)
    return settings if same_overrides else {}


def take_folder(config: DictConfig, folder: Path) -> None:
    """Make a single run the owner of `folder`, by writing `job.json` and Hydra's files."""
    overrides = HydraConfig.get().overrides
    JobSpec(list(overrides.task), job_settings(config)).write(folder)
    if not any(item.startswith("hydra.output_subdir=") for item in overrides.hydra):
        _write_hydras_files(config, folder)


def _write_hydras_files(config: DictConfig, folder: Path) -> None:
    overrides = HydraConfig.get().overrides.task
    nodes = {"config": config, "hydra": HydraConfig.instance().cfg, "overrides": overrides}
    for name, node in nodes.items():
        write_bytes(folder / SETTINGS / f"{name}.yaml", OmegaConf.to_yaml(node).encode())


def waiting_for(folder: Path) -> Callable[[], bool]:
    """A callback for a contended lock. It prints one message, and gives up on SIGTERM."""
    tell = functools.cache(lambda: say(f"Waiting for the command that is running {folder}"))

    def keep_waiting() -> bool:
        if sigterm.received:
            raise KeyboardInterrupt
        tell()
        return True

    return keep_waiting


def _has_submitted_ranks() -> bool:
    """Whether submitit has started this job with several ranks."""
    return "SUBMITIT_FOLDER" in os.environ and int(os.getenv("SLURM_STEP_NUM_TASKS", "1")) > 1


def _allocation() -> bytes:
    return f"{os.getenv('SLURM_JOB_ID')} {os.getenv('SLURM_RESTART_COUNT')}".encode()


def _is_held(folder: Path) -> bool:
    with suppress(OSError):
        return (folder / _HOLDER).read_bytes() == _allocation()
    return False


def is_first_rank() -> bool:
    # In a Slurm array, each job of a sweep has its own rank 0.
    rank = os.environ.get("RANK", os.environ.get("SLURM_PROCID", "0"))
    return rank == os.environ.get("LOCAL_RANK", "0") == "0"


def is_search(hydra: Any) -> bool:
    """Whether a sweeper chooses the jobs by their scores."""
    return bool(hydra.mode == RunMode.MULTIRUN and "BasicSweeper" not in hydra.sweeper._target_)


def is_requeued() -> bool:
    return int(os.environ.get("SLURM_RESTART_COUNT") or 0) > 0


@contextmanager
def requeuing(first_rank: bool) -> Iterator[None]:
    """Treat Slurm's signal of a time limit as SIGTERM, and requeue once the job has stopped.

    A job with no requeues left ends with a message. The usual handlers are replaced because
    submitit's saves nothing, and Lightning's saves in the middle of a training step.
    """
    submitted = "SUBMITIT_FOLDER" in os.environ
    in_main_thread = threading.current_thread() is threading.main_thread()
    if not (in_main_thread and (submitted or "SLURM_JOB_ID" in os.environ)):
        yield
        return
    name = os.environ.get("SUBMITIT_PREEMPT_SIGNAL", "USR2") if submitted else "USR1"
    warning = signal.Signals[f"SIG{name}"]
    warned = threading.Event()

    def stop(*_: object) -> None:
        warned.set()
        signal.raise_signal(signal.SIGTERM)

    before = signal.signal(warning, stop)
    try:
        yield
    except KeyboardInterrupt:
        if not (warned.is_set() and first_rank):
            raise
        if submitted and callable(before):
            try:
                before(warning, None)  # submitit exits, or raises if no requeues are left
            except RuntimeError as error:
                say(f"{error} Raise hydra.launcher.max_num_timeout, or run it again.", error=True)
                return
        else:
            subprocess.run(["scontrol", "requeue", _job_id()], check=False)
        raise
    finally:
        signal.signal(warning, before)


def _job_id() -> str:
    if array := os.environ.get("SLURM_ARRAY_JOB_ID"):  # the job id may mean the whole array
        return f"{array}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    return os.environ["SLURM_JOB_ID"]
