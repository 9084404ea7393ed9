"""How many processes a run has, and who starts them."""

import errno
import importlib
import logging
import multiprocessing
import os
import re
import signal
from typing import Any

import torch
from torch.multiprocessing.spawn import ProcessExitedException, ProcessRaisedException

from densefeed.errors import ConfigError, DataError
from densefeed.training.checkpoints import STOPPED

_MAX_RANKS_PER_NODE = 1024
_DISK_FULL = re.compile(rf"^OSError: \[Errno ({errno.ENOSPC}|{errno.EDQUOT})]", re.MULTILINE)


def with_ranks(settings: dict[str, Any], num_gpus: int | None, package: Any) -> dict[str, Any]:
    """The Trainer's `settings` with the devices, and what it takes to run on them."""
    settings = {"num_nodes": 1} | settings
    if type(nodes := settings["num_nodes"]) is not int or nodes < 1:
        raise ConfigError(f"trainer.num_nodes is {nodes!r}, but must be a whole number, 1 or more.")
    started = _started_on_this_node(nodes)
    devices = settings["devices"] = _devices(settings, num_gpus, started)
    if isinstance(devices, int) and devices > _MAX_RANKS_PER_NODE:
        raise ConfigError(
            f"The run would start {devices} processes on each node. Lower trainer.devices or"
            " num_gpus to the devices that there are."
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
        # Lightning takes any Slurm job for a launcher, and would wait for ranks that never come.
        environments = importlib.import_module(f"{package.__name__}.plugins.environments")
        given = settings.get("plugins", [])
        plugins = given if isinstance(given, list) else [given]
        if not any(isinstance(plugin, environments.ClusterEnvironment) for plugin in plugins):
            settings["plugins"] = [*plugins, environments.LightningEnvironment()]
    return settings


def _started_on_this_node(nodes: int) -> int:
    """The ranks that torchrun or srun has started here; 0 if this process is on its own."""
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
        return started or (wanted if num_gpus else gpus or 2)
    return started or (wanted if wanted <= gpus else 1)


class RankTerminated(KeyboardInterrupt):
    """SIGTERM has ended a spawned rank that was still starting."""


def launch(trainer: Any, action: str, model: Any, **arguments: Any) -> None:
    """Call the Trainer's method. Spawned ranks end it as this process would have."""
    if multiprocessing.get_start_method(allow_none=True) == "loky":
        # joblib's workers pass their start method on to children, which don't know it.
        multiprocessing.set_start_method("spawn", force=True)
    logging.getLogger("torch.multiprocessing.spawn").setLevel(logging.ERROR)
    try:
        getattr(trainer, action)(model, **arguments)
    except SystemExit:  # how Lightning ends on Ctrl-C, and a run that has saved on SIGTERM
        for rank in getattr(trainer.strategy.launcher, "procs", ()):
            rank.kill()
        raise KeyboardInterrupt from None
    except ProcessExitedException as error:
        if error.exit_code == STOPPED:
            raise KeyboardInterrupt from None
        if error.exit_code == -signal.SIGTERM:
            raise RankTerminated from None
        raise
    except ProcessRaisedException as error:  # a rank's error arrives as the text of its traceback
        ours = re.findall(r"^densefeed\.\w+\.(\w+): (.*)", str(error), re.MULTILINE | re.DOTALL)
        if full := _DISK_FULL.search(str(error)):
            raise OSError(int(full[1]), os.strerror(int(full[1]))) from None
        if not ours:
            raise
        raise (DataError if ours[-1][0] == "DataError" else ConfigError)(
            ours[-1][1].strip()
        ) from None
