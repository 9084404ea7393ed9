"""The command line. Modules that only a job needs are imported late, so that `--help` is quick."""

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

from densefeed.cli.config_loader import command_line_loader
from densefeed.cli.flags import answer_flags
from densefeed.config.compose import CONFIG_MODULE, HYDRA_ERRORS, ROOT_CONFIG, VERSION_BASE, explain
from densefeed.config.overrides import prepare
from densefeed.errors import explanation, printable
from densefeed.study import sigterm

_INTERRUPTED_STATUS = 130


def main() -> None:
    """Run the command in `sys.argv`. A user's mistake ends in one message and a non-zero status."""
    sweep = bool({"-m", "--multirun", "hydra.mode=MULTIRUN"} & set(sys.argv))
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then raises its errors, so that we can word them
    if sys.version_info >= (3, 14):  # its argparse rejects a help text of Hydra 1.3
        argparse.ArgumentParser._check_help = lambda *_: None
    try:
        arguments = prepare(sys.argv[1:], sweep=sweep)
        # Hydra needs all overrides to be adjacent, so the flag in `a=1 -m b=2,3` moves to the end.
        sys.argv[1:] = sorted(arguments, key=lambda text: not re.match(r"~|[^-].*=", text))
        if not answer_flags(sys.argv[1:], run_hydra=_run_hydra):
            _run_jobs(sweep)
    except HYDRA_ERRORS as error:
        sys.exit(f"Error: {explain(error, arguments, sweep)}")
    except Exception as error:
        _exit_if_explained(error)
        raise
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED_STATUS)


def _run_jobs(sweep: bool) -> None:
    # Otherwise torch's idle threads spin, on cores that the loader or another job needs.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    # Hydra 1.4 asks us to whitelist our callbacks, but a whitelist would refuse the user's targets.
    warnings.filterwarnings("ignore", r"\s*hydra.*\(\) resolved _target_='densefeed")
    from densefeed.study.launching import SweepReport, skipping_finished_jobs

    sigterm.received = False
    SweepReport.folder = None
    try:
        with sigterm.handled(sigterm.stop_jobs), skipping_finished_jobs():
            _run_hydra()
    except KeyboardInterrupt:
        if sweep:
            SweepReport.write()
        raise
    if sweep and SweepReport.problem:
        if sigterm.received:
            sys.exit(_INTERRUPTED_STATUS)
        sys.exit(f"Error: {printable(SweepReport.problem)}")


def _run_hydra() -> None:
    with command_line_loader():
        hydra.main(f"pkg://{CONFIG_MODULE}", ROOT_CONFIG, **VERSION_BASE)(_run_one_job)()


def _run_one_job(config: DictConfig) -> float | str | None:
    # If a launcher's worker raised, the launcher would kill the other jobs before they had saved.
    in_worker = multiprocessing.parent_process() is not None
    try:
        if sigterm.received:  # the signal came during an earlier job of the sweep
            raise KeyboardInterrupt
        with sigterm.handled():
            return _import_run_job()(config)
    except Exception as error:  # caught here, before Hydra adds to the message
        _exit_if_explained(error)
        raise
    except KeyboardInterrupt:
        if in_worker and sigterm.received:
            return math.nan
        raise


@functools.cache
def _import_run_job() -> Callable[[DictConfig], float | str | None]:
    """Importing torch creates many lasting objects. Scanning them for garbage takes seconds."""
    gc.disable()
    try:
        from densefeed.study.job import run_job
    finally:
        gc.freeze()
        gc.enable()
    return run_job


def _exit_if_explained(error: Exception) -> None:
    if message := explanation(error):
        sys.exit(f"Error: {message}")
