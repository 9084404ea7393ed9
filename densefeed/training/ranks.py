"""Decides how many ranks a run has, and starts them unless torchrun or Slurm has done so."""

import functools
import importlib
import logging
import multiprocessing
import os
import signal
from collections.abc import Callable
from typing import Any

import torch
from torch.multiprocessing.spawn import ProcessExitedException, ProcessRaisedException

from densefeed.errors import ConfigError, explanation
from densefeed.training.checkpoints import STOPPED

_MAX_RANKS_PER_NODE = 1024
_MAX_MESSAGE_BYTES = 2**16


def with_ranks(settings: dict[str, Any], num_gpus: int | None, package: Any) -> dict[str, Any]:
    """Add the devices, and the strategy and plugins that they need, to the Trainer's settings."""
    settings = {"num_nodes": 1} | settings
    if type(nodes := settings["num_nodes"]) is not int or nodes < 1:
        raise ConfigError(f"trainer.num_nodes is {nodes!r}, but must be a whole number, 1 or more.")
    started = _started_on_this_node(nodes)
    devices = settings["devices"] = _devices(settings, num_gpus, started)
    if isinstance(devices, int) and devices > _MAX_RANKS_PER_NODE:
        raise ConfigError(
            f"The run would start {devices} processes on each node. Lower trainer.devices or"
            " num_gpus to the number of devices that you have."
        )
    several = started or devices != 1 or nodes != 1
    if several:
        # Lightning's usual launcher would rerun the command line, and with it a whole sweep, on
        # each rank. So ranks are spawned, unless torchrun or Slurm has started them already.
        settings.setdefault("strategy", "ddp" if started else "ddp_spawn")
        apple = package.accelerators.MPSAccelerator.is_available()
        if apple and settings.get("accelerator", "auto") == "auto":
            settings["accelerator"] = "cpu"  # Apple's GPU is one device, and has no DDP
    tasks = int(os.environ.get("SLURM_NTASKS", 0))
    if tasks and not started and (several or tasks > 1):
        # In any Slurm job, Lightning expects srun to start the ranks, and would wait for ever.
        environments = importlib.import_module(f"{package.__name__}.plugins.environments")
        given = settings.get("plugins", [])
        plugins = given if isinstance(given, list) else [given]
        if not any(isinstance(plugin, environments.ClusterEnvironment) for plugin in plugins):
            settings["plugins"] = [*plugins, environments.LightningEnvironment()]
    return settings


def _started_on_this_node(nodes: int) -> int:
    """The number of ranks that torchrun or srun has started here, or 0 if neither has."""
    env = os.environ
    if "TORCHELASTIC_RUN_ID" in env:
        return int(env.get("LOCAL_WORLD_SIZE", 1))
    # The script of sbatch and the shell of salloc see SLURM_NTASKS too, but are one process.
    script = env.get("ENVIRONMENT") == "BATCH" or "SLURM_PROCID" not in env
    tasks = int(env.get("SLURM_STEP_NUM_TASKS", 1 if script else env.get("SLURM_NTASKS", 1)))
    return max(1, tasks // nodes) if tasks > 1 else 0


def _devices(settings: dict[str, Any], num_gpus: int | None, started: int) -> Any:
    if (given := settings.get("devices")) not in (None, "all"):
        return given
    gpus = 0 if settings.get("accelerator") == "cpu" else torch.cuda.device_count()
    wanted = max(1, (num_gpus or 0) // settings["num_nodes"])
    if given == "all":
        if started:
            return started
        return wanted if num_gpus else (gpus or 2)  # Without GPUs, two CPU ranks stand in for them.
    return started or (wanted if wanted <= gpus else 1)


class RankTerminated(KeyboardInterrupt):
    """SIGTERM has ended a spawned rank that was still starting."""


def launch(trainer: Any, action: str, model: Any, **arguments: Any) -> None:
    """Call the Trainer's method `action`. Errors in spawned ranks are raised as in one process."""
    if multiprocessing.get_start_method(allow_none=True) == "loky":
        # joblib's workers pass their start method on to children, which don't know it.
        multiprocessing.set_start_method("spawn", force=True)
    logging.getLogger("torch.multiprocessing.spawn").setLevel(logging.ERROR)
    # A spawned rank's error arrives only as a traceback, so the rank shares its message here.
    message = multiprocessing.get_context("spawn").RawArray("c", _MAX_MESSAGE_BYTES)
    if launcher := trainer.strategy.launcher:
        launcher.launch = functools.partial(_launch_ranks, launcher, message)
    try:
        getattr(trainer, action)(model, **arguments)
    # The Trainer exits after Ctrl-C, and after it has saved a checkpoint on SIGTERM.
    except SystemExit:
        for rank in getattr(launcher, "procs", ()):
            rank.kill()
        raise KeyboardInterrupt from None
    except ProcessExitedException as error:
        if error.exit_code == STOPPED:
            raise KeyboardInterrupt from None
        if error.exit_code == -signal.SIGTERM:
            raise RankTerminated from None
        raise
    except ProcessRaisedException:
        if message.value:
            raise ConfigError(message.value.decode(errors="ignore")) from None
        raise


def _launch_ranks(launcher: Any, message: Any, function: Any, *args: Any, **kwargs: Any) -> Any:
    run = functools.partial(_run_rank, function, message)
    return type(launcher).launch(launcher, run, *args, **kwargs)


def _run_rank(function: Callable[..., Any], message: Any, *args: Any, **kwargs: Any) -> Any:
    try:
        return function(*args, **kwargs)
    except Exception as error:
        if text := explanation(error):
            message.value = text.encode(errors="backslashreplace")[:_MAX_MESSAGE_BYTES]
        raise
