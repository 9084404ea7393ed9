"""One run of a command: its data, its folder, and the summary that it leaves."""

import json
import logging
import math
import os
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from densefeed.commands import sigterm
from densefeed.commands.folders import SUMMARY, adopt_settings, finished
from densefeed.commands.terminal import say
from densefeed.config.build import build
from densefeed.config.compose import as_plain, warn_of_ignored
from densefeed.config.objects import build_object
from densefeed.datamodules import DataModule
from densefeed.errors import ConfigError, DataError, DataWarning
from densefeed.settings import check_fields
from densefeed.storage.writing import write_bytes

SUMMARY_VERSION = 1
_FAILURE = "failure.json"


@dataclass
class Job:
    """What a command works with. It adds its findings to `summary`."""

    dm: DataModule
    config: dict[str, Any]
    folder: Path
    summary: dict[str, Any] = field(default_factory=dict)


@dataclass
class Command:
    saves_on_sigterm: ClassVar[bool] = False

    def __post_init__(self) -> None:
        check_fields(self)

    def run(self, job: Job) -> None:
        raise NotImplementedError


def run_job(config: DictConfig) -> float | None:
    """Run the configured command and write `summary.json`. Returns its metric, for a sweeper."""
    hydra = HydraConfig.get()
    folder = Path(hydra.runtime.output_dir)
    summary: dict[str, Any] = {
        "format_version": SUMMARY_VERSION,
        "command": hydra.runtime.choices["command"],
        "dataset": hydra.runtime.choices["dataset"],
        "overrides": list(hydra.overrides.task),
        "status": "failed",
        "error": "The run was interrupted.",
        "warnings": [],
    }
    logging.getLogger("hydra.utils").disabled = True  # it logs the import errors that we explain
    if hydra.mode == RunMode.MULTIRUN and is_first_rank():
        say(f"\nJob {hydra.job.num}: {' '.join(hydra.overrides.task)}", "bold")
    try:
        with _noting_warnings(summary["warnings"]):
            settings = as_plain(config)
            if hydra.mode != RunMode.MULTIRUN:
                warn_of_ignored(settings)
            command = build_object(settings["command"], (), "command")
            saves = getattr(command, "saves_on_sigterm", False)
            with nullcontext() if saves else sigterm.handled(sigterm.interrupt):
                command.run(Job(build(**settings), settings, folder, summary))
        summary |= {"status": "ok", "error": None}
    except Exception as error:
        expected = isinstance(error, ConfigError | DataError)
        summary["error"] = str(error) if expected else f"{type(error).__name__}: {error}"
        if hydra.mode != RunMode.MULTIRUN:
            raise
        say(f"Error: {error}" if expected else traceback.format_exc(), "red", error=True)
        return math.nan  # the sweep goes on, and its report lists this job
    finally:
        if is_first_rank():
            _leave(summary, folder, hydra.output_subdir)
    if is_first_rank():
        say(f"Results are in {folder}")
    return summary.get("metric", {}).get("value")  # type: ignore[no-any-return]


def _leave(summary: dict[str, Any], folder: Path, settings_folder: str | None) -> None:
    text = json.dumps(_finite(summary), indent=2, default=_plain).encode()
    if summary["status"] != "ok" and finished(folder):
        write_bytes(folder / _FAILURE, text)
        say(f"The finished {SUMMARY} stays. This run's is {folder / _FAILURE}", error=True)
        return
    write_bytes(folder / SUMMARY, text)
    (folder / _FAILURE).unlink(missing_ok=True)
    adopt_settings(folder, settings_folder)


def is_first_rank() -> bool:
    # An array task of a sweep is rank 0 of its own Slurm job.
    rank = os.environ.get("RANK", os.environ.get("SLURM_PROCID", "0"))
    return rank == os.environ.get("LOCAL_RANK", "0") == "0"


@contextmanager
def _noting_warnings(noted: list[str]) -> Iterator[None]:
    """Show our own warnings once each as plain lines, and keep them for the summary."""
    with warnings.catch_warnings():
        warnings.simplefilter("always", DataWarning)
        # Lightning's remarks on its own use of torch, and on settings of ours that are right.
        warnings.filterwarnings("ignore", ".*(LeafSpec|smaller than the logging interval)")
        show_others = warnings.showwarning

        def show(message: Warning | str, category: type[Warning], *rest: Any, **more: Any) -> None:
            if not issubclass(category, DataWarning):
                show_others(message, category, *rest, **more)
            elif str(message) not in noted:
                noted.append(str(message))
                say(f"Warning: {message}", "yellow", error=True)

        warnings.showwarning = show
        yield


def _finite(value: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _plain(value: Any) -> Any:
    return _finite(value.tolist()) if hasattr(value, "tolist") else str(value)
