"""The command line. What only a job needs is imported late, so that `--help` is quick."""

import argparse
import functools
import gc
import math
import multiprocessing
import os
import re
import sys
import warnings
from collections.abc import Callable

import hydra
from omegaconf import DictConfig

from densefeed.cli import flags as questions
from densefeed.config.compose import (
    CONFIG_MODULE,
    HYDRA_ERRORS,
    ROOT_CONFIG,
    VERSION_BASE,
    explain,
)
from densefeed.config.inheritance import inherit_from_checkpoints
from densefeed.config.overrides import prepare
from densefeed.errors import explanation, printable
from densefeed.study import sigterm

_INTERRUPTED = 130

inherit_from_checkpoints()  # here, since a launcher's workers compose jobs without calling `main`


@functools.cache
def _imported_run_job() -> Callable[[DictConfig], float | str | None]:
    """What torch's import makes lives to the end. Searching it for garbage costs seconds."""
    gc.disable()
    try:
        from densefeed.study.job import run_job
    finally:
        gc.freeze()
        gc.enable()
    return run_job


@hydra.main(f"pkg://{CONFIG_MODULE}", ROOT_CONFIG, **VERSION_BASE)
def _run(config: DictConfig) -> float | str | None:
    # A worker that raised would have its launcher kill the jobs beside it, before they had saved.
    in_worker = multiprocessing.parent_process() is not None
    if sigterm.received:  # during an earlier job of the sweep
        if in_worker:
            return math.nan
        raise KeyboardInterrupt
    try:
        with sigterm.handled():
            return _imported_run_job()(config)
    except Exception as error:  # before Hydra can add words of its own
        _exit_if_explained(error)
        raise
    except KeyboardInterrupt:
        if in_worker and sigterm.received:
            return math.nan
        raise


def main() -> None:
    """Run the command in `sys.argv`. A user's mistake ends in one message and a non-zero status."""
    sweep = bool({"-m", "--multirun", "hydra.mode=MULTIRUN"} & set(sys.argv))
    os.environ["HYDRA_FULL_ERROR"] = "1"  # makes Hydra raise, and leave the wording to us
    if sys.version_info >= (3, 14):  # whose check of help texts refuses Hydra 1.3's parser
        argparse.ArgumentParser._check_help = lambda *_: None
    try:
        words = prepare(sys.argv[1:], sweep=sweep)
        # Hydra takes overrides only side by side, so `a=1 -m b=2,3` needs its flag moved.
        sys.argv[1:] = sorted(words, key=lambda word: not re.match(r"~|[^-].*=", word))
        if not questions.answer(sys.argv[1:], ask_hydra=_run):
            _run_jobs(sweep)
    except HYDRA_ERRORS as error:
        sys.exit(f"Error: {explain(error, words)}")
    except Exception as error:
        _exit_if_explained(error)
        raise
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)


def _exit_if_explained(error: Exception) -> None:
    if message := explanation(error):
        sys.exit(f"Error: {message}")


def _run_jobs(sweep: bool) -> None:
    # torch's idle threads otherwise spin, on cores that the loader or another job needs.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    # Hydra 1.4 asks for a whitelist for our callbacks, which would refuse the user's own targets.
    warnings.filterwarnings("ignore", r"\s*hydra.*\(\) resolved _target_='densefeed")
    from densefeed.study.launching import carrying_on
    from densefeed.study.sweep import SweepReport

    sigterm.received, SweepReport.folder = False, None
    try:
        with sigterm.handled(sigterm.stop_jobs), carrying_on():
            _run()
    except RuntimeError as error:
        if '"srun"' not in str(error):
            raise
        sys.exit("Error: Slurm's srun is not on this machine. Try hydra/launcher=submitit_local.")
    except KeyboardInterrupt:
        if sweep:
            SweepReport.write()
        raise
    if sweep and SweepReport.problem:
        sys.exit(_INTERRUPTED if sigterm.received else f"Error: {printable(SweepReport.problem)}")
