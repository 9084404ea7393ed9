"""Chooses the folder of a single run, so that it never replaces another run's result."""

import glob
import itertools
import os
import re
import sys
from pathlib import Path
from typing import Any

from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf, read_write

from densefeed.study.attempt import is_requeued
from densefeed.study.composing import job_settings, resolving
from densefeed.study.folder import CHECKPOINT, SETTINGS, finished, read_spec
from densefeed.study.identity import same_job
from densefeed.terminal import say


class ProtectResults(Callback):
    """Runs before Hydra writes to a folder. It exits on errors, since Hydra ignores exceptions."""

    def on_run_start(self, config: DictConfig, **kwargs: Any) -> None:
        hydra = config.hydra
        if earlier := _before_requeue(config):
            with read_write(hydra):
                hydra.run.dir = str(earlier)
        with resolving(config):
            asked = _make_folder("hydra.run.dir", hydra.run.dir)
            overrides = list(hydra.overrides.task)
        command = hydra.runtime.choices["command"]
        # The choice depends only on saved results, so every rank chooses the same folder.
        folder, numbers = asked, itertools.count(1)
        while not _is_available(folder, command, overrides):
            folder = asked / f"{command}-{next(numbers)}"
        with read_write(hydra):
            if folder != asked:
                say(f"{asked} holds another run, so this one writes to {folder}.", error=True)
                hydra.run.dir = str(folder)
            if hydra.output_subdir == SETTINGS:  # the job writes it once it owns the folder
                hydra.output_subdir = None

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        with resolving(config):
            _make_folder("hydra.sweep.dir", config.hydra.sweep.dir)


def _before_requeue(config: DictConfig) -> Path | None:
    """The folder that this run used before Slurm requeued it, if its name contains the time."""
    written: Any = OmegaConf.to_container(config.hydra.run)
    if not (is_requeued() and "${now:" in str(written["dir"])):
        return None
    pattern = "*".join(map(glob.escape, re.split(r"(?:\$\{[^}]*\})+", written["dir"])))
    settings, slurm_job = job_settings(config), os.environ.get("SLURM_JOB_ID")
    for folder in map(Path, sorted(glob.glob(pattern))):
        spec = read_spec(folder)
        if spec and spec.slurm_job == slurm_job and same_job(spec.settings, settings):
            return folder
    return None


def _is_available(folder: Path, command: str, overrides: list[str]) -> bool:
    """Whether `folder` is free, or holds this same run. `fit` checks a checkpoint's owner later."""
    earlier = finished(folder)
    if (folder / CHECKPOINT).exists():
        return command == "fit" and (not earlier or earlier.get("command") == "fit")
    return not earlier or sorted(earlier.get("overrides", ())) == sorted(overrides)


def _make_folder(setting: str, value: object) -> Path:
    folder = Path(str(value))
    if "${" in (whole := os.path.abspath(folder)):
        sys.exit(
            f"Error: {setting} is {whole}, but Hydra cannot write to a path with ${{ in it. Choose"
            " another folder, or correct the name if it refers to a setting."
        )
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        sys.exit(
            f"Error: {setting} is {folder}, which cannot be made: {error.strerror}. Choose another"
            " folder."
        )
    return folder
