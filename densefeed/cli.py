"""The command line."""

import math
import multiprocessing
import os
import re
import sys

import hydra
from omegaconf import DictConfig

from densefeed.commands import sigterm
from densefeed.commands.launching import carrying_on
from densefeed.commands.sweep import SweepReport
from densefeed.config.compose import (
    CONFIG_MODULE,
    HYDRA_ERRORS,
    ROOT_CONFIG,
    VERSION_BASE,
    explain,
)
from densefeed.config.overrides import prepare
from densefeed.errors import ConfigError, DataError

_INTERRUPTED = 130


@hydra.main(f"pkg://{CONFIG_MODULE}", ROOT_CONFIG, VERSION_BASE)
def _run(config: DictConfig) -> float | str | None:
    # A worker that raised would have its launcher kill the jobs beside it, before they had saved.
    in_worker = multiprocessing.parent_process() is not None
    if sigterm.received:  # during an earlier job of the sweep
        if in_worker:
            return math.nan
        raise KeyboardInterrupt
    try:
        with sigterm.handled():
            from densefeed.commands.job import run_job  # here, so that --help need not import torch

            return run_job(config)
    except (ConfigError, DataError) as error:  # before Hydra can add words of its own
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        if in_worker and sigterm.received:
            return math.nan
        raise


def main() -> None:
    """Run the command in `sys.argv`. A user's mistake ends in one message and a non-zero status."""
    sweep = bool({"-m", "--multirun", "hydra.mode=MULTIRUN"} & set(sys.argv))
    os.environ["HYDRA_FULL_ERROR"] = "1"  # makes Hydra raise, and leave the wording to us
    # torch's idle threads otherwise spin, on cores that the loader or another job needs.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    sigterm.received, SweepReport.folder = False, None
    try:
        words = prepare(sys.argv[1:], sweep=sweep)
        # Hydra takes overrides only side by side, so `a=1 -m b=2,3` needs its flag moved.
        sys.argv[1:] = sorted(words, key=lambda word: not re.match(r"~|[^-].*=", word))
        with sigterm.handled(sigterm.stop_jobs), carrying_on():
            _run()
    except (ConfigError, DataError) as error:
        sys.exit(f"Error: {error}")
    except HYDRA_ERRORS as error:
        sys.exit(f"Error: {explain(error, words)}")
    except RuntimeError as error:
        if '"srun"' not in str(error):
            raise
        sys.exit("Error: Slurm's srun is not on this machine. Try hydra/launcher=submitit_local.")
    except KeyboardInterrupt:
        if sweep:
            SweepReport.write()
        sys.exit(_INTERRUPTED)
    if sweep and SweepReport.problem:
        if sigterm.received:
            sys.exit(_INTERRUPTED)
        sys.exit(f"Error: {SweepReport.problem}")
