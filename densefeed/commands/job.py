"""One run of a command: its data, its folder, and the summary that it leaves."""

import json
import logging
import math
import traceback
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from densefeed.commands import sigterm
from densefeed.commands.attempt import BUSY, Found, attempt, is_search, metric_of
from densefeed.commands.attempt import is_first_rank as is_first_rank
from densefeed.commands.folders import SUMMARY, adopt_settings, finished
from densefeed.commands.slurm import requeuing
from densefeed.commands.terminal import say
from densefeed.config.build import build
from densefeed.config.compose import as_plain, warn_of_ignored
from densefeed.config.objects import build_object
from densefeed.datamodules import DataModule
from densefeed.errors import ConfigError, DataError, DataWarning, warn
from densefeed.settings import check_fields
from densefeed.storage.writing import write_bytes

SUMMARY_VERSION = 1
_FAILURE = "failure.json"


@dataclass
class Job:
    """What a command works with. It adds its findings to `summary`.

    Attributes:
        resumes: Whether the folder's checkpoint is from an earlier start of this same job.
        closing: What is to be closed when the command ends.
    """

    dm: DataModule
    config: dict[str, Any]
    folder: Path
    summary: dict[str, Any] = field(default_factory=dict)
    resumes: bool = False
    closing: ExitStack = field(default_factory=ExitStack)


@dataclass
class Command:
    saves_on_sigterm: ClassVar[bool] = False
    logs: ClassVar[bool] = False
    runs_model: ClassVar[bool] = False

    def __post_init__(self) -> None:
        check_fields(self)

    def run(self, job: Job) -> None:
        raise NotImplementedError


def run_job(config: DictConfig) -> float | str | None:
    """Run the configured command and write `summary.json`. Returns its metric, for a sweeper."""
    hydra = HydraConfig.get()
    folder = Path(hydra.runtime.output_dir)
    fits = hydra.runtime.choices["command"] == "fit"
    with requeuing(is_first_rank()) if fits else nullcontext(), attempt(config, folder) as found:
        if found is Found.ANOTHER_COMMAND:
            return BUSY
        if found is Found.ITS_RESULT:
            say(f"{folder} has finished, and is kept.")
            return metric_of(finished(folder) or {})
        return _run_command(config, folder, found is Found.ITS_CHECKPOINT)
    return math.nan


def _run_command(config: DictConfig, folder: Path, resumes: bool) -> float | None:
    hydra = HydraConfig.get()
    summary: dict[str, Any] = {
        "format_version": SUMMARY_VERSION,
        "command": hydra.runtime.choices["command"],
        "dataset": hydra.runtime.choices["dataset"],
        "overrides": list(hydra.overrides.task),
        "status": "failed",
        "error": "The run was interrupted.",
        "warnings": [],
    }
    if is_search(hydra):
        summary["search"] = True
    logging.getLogger("hydra.utils").disabled = True  # it logs the import errors that we explain
    if hydra.mode == RunMode.MULTIRUN and is_first_rank():
        say(f"\nJob {hydra.job.num}: {' '.join(hydra.overrides.task)}", "bold")
    try:
        with _noting_warnings(summary["warnings"]), ExitStack() as closing:
            settings = as_plain(config)
            if hydra.mode != RunMode.MULTIRUN:
                warn_of_ignored(settings)
            command = build_object(settings["command"], (), "command")
            logger = hydra.runtime.choices.get("logger", "csv")
            if logger != "csv" and not getattr(command, "logs", False):
                warn(f"logger={logger} has no effect: only fit and validate log.")
            views = settings.get("inference", {}).values()
            if any(views) and not getattr(command, "runs_model", False):
                warn("inference has no effect: only fit, validate and predict run a model.")
            saves = getattr(command, "saves_on_sigterm", False)
            with nullcontext() if saves else sigterm.handled(sigterm.interrupt):
                command.run(Job(build(**settings), settings, folder, summary, resumes, closing))
            if is_search(hydra):
                _check_direction(summary, hydra.sweeper.get("direction"))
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
    return metric_of(summary)


def _leave(summary: dict[str, Any], folder: Path, settings_folder: str | None) -> None:
    text = json.dumps(_finite(summary), indent=2, default=_plain).encode()
    if summary["status"] != "ok" and finished(folder):
        write_bytes(folder / _FAILURE, text)
        say(f"The finished {SUMMARY} stays. This run's is {folder / _FAILURE}", error=True)
        return
    write_bytes(folder / SUMMARY, text)
    (folder / _FAILURE).unlink(missing_ok=True)
    adopt_settings(folder, settings_folder)


def _check_direction(summary: dict[str, Any], direction: object) -> None:
    metric = summary.get("metric", {})
    right = {"higher": "maximize", "lower": "minimize"}.get(metric.get("better"))
    if right and direction and right not in str(direction):
        warn(
            f"For {metric['name']}, {metric['better']} is better, but the search goes the other"
            f" way. Set hydra.sweeper.direction={right}."
        )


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
