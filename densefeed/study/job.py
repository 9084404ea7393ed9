"""Runs one command as a job, and writes its `summary.json`."""

import logging
import math
import traceback
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from densefeed.config.build import build
from densefeed.config.compose import as_plain, warn_of_ignored
from densefeed.config.objects import build_object
from densefeed.config.overrides import as_typed
from densefeed.datamodules import DataModule
from densefeed.errors import ConfigError, DataError, DataWarning, explanation, warn
from densefeed.settings import check_fields
from densefeed.study import job_inputs, sigterm
from densefeed.study.attempt import (
    BUSY,
    Found,
    attempt,
    is_first_rank,
    is_search,
    requeuing,
    take_folder,
)
from densefeed.study.composing import job_settings
from densefeed.study.digests import Digest
from densefeed.study.folder import (
    CHECKPOINT,
    FAILURE,
    INPUTS,
    INTERRUPTED,
    SUMMARY,
    SUMMARY_VERSION,
    file_version,
    finished,
    has_work,
    write_inputs,
    write_json,
)
from densefeed.study.identity import Settings, targets_of
from densefeed.study.metric import metric_of
from densefeed.study.source_code import code_digests
from densefeed.terminal import say

_SCORING_COMMANDS = ("fit", "validate", "test", "score")


@dataclass
class Job:
    """The data, settings and folder that a command works with. It adds results to `summary`.

    Attributes:
        resumes: Whether the folder's checkpoint is from an earlier attempt at this job.
        closing: Cleanup actions, which run when the command ends.
    """

    dm: DataModule
    config: dict[str, Any]
    folder: Path
    summary: dict[str, Any] = field(default_factory=dict)
    resumes: bool = False
    closing: ExitStack = field(default_factory=ExitStack)


@dataclass
class Command:
    """The base class of every value of `command=`. Its fields are the command's settings.

    Attributes:
        saves_on_sigterm: Whether the command handles SIGTERM itself.
        logs: Whether it uses the `logger` setting.
        runs_model: Whether it runs a model, and so uses the `inference` settings.
    """

    saves_on_sigterm: ClassVar[bool] = False
    logs: ClassVar[bool] = False
    runs_model: ClassVar[bool] = False

    def __post_init__(self) -> None:
        check_fields(self)

    def make_datamodule(self, settings: dict[str, Any], overrides: list[str]) -> DataModule | None:
        return build(**settings)

    def run(self, job: Job) -> None:
        raise NotImplementedError


def run_job(config: DictConfig) -> float | str | None:
    """Run the configured command and write `summary.json`. Returns its metric, for a sweeper."""
    hydra = HydraConfig.get()
    folder = Path(hydra.runtime.output_dir)
    trains = hydra.runtime.choices["command"] == "fit"
    requeue = requeuing(is_first_rank()) if trains else nullcontext()
    with requeue, attempt(config, folder) as found:
        if found is Found.ANOTHER_COMMAND:
            return BUSY
        if found is Found.RESULT:
            say(f"{folder} has finished, and is kept.")
            return metric_of(finished(folder) or {})
        return _run_command(config, folder, found is Found.CHECKPOINT)
    return math.nan  # the job was stopped, and has no requeues left


def _run_command(config: DictConfig, folder: Path, resumes: bool) -> float | None:
    hydra = HydraConfig.get()
    summary: dict[str, Any] = {
        "format_version": SUMMARY_VERSION,
        "command": hydra.runtime.choices["command"],
        "dataset": hydra.runtime.choices["dataset"],
        "overrides": list(hydra.overrides.task),
        "status": "failed",
        "error": INTERRUPTED,
        "warnings": [],
    }
    if is_search(hydra):
        summary["search"] = True
    logging.getLogger("hydra.utils").disabled = True  # we report import errors ourselves
    sweep = hydra.mode == RunMode.MULTIRUN
    if sweep and is_first_rank():
        say(f"\nJob {hydra.job.num}: {as_typed(hydra.overrides.task)}", "bold")
    # A folder with another run's work belongs to that run until this one replaces the work.
    owns = sweep or not has_work(folder)
    checkpoint = file_version(folder / CHECKPOINT)
    try:
        with _recording_warnings(summary["warnings"]), ExitStack() as closing:
            settings = as_plain(config)
            if not sweep:
                warn_of_ignored(settings)
            command: Command = build_object(settings["command"], (), "command")
            logger = hydra.runtime.choices.get("logger", "csv")
            if logger != "csv" and not command.logs:
                warn(f"logger={logger} has no effect: only fit, validate and test log.")
            if any(settings.get("inference", {}).values()) and not command.runs_model:
                warn("inference has no effect: only fit, validate, test and predict run a model.")
            with nullcontext() if command.saves_on_sigterm else sigterm.handled(sigterm.interrupt):
                code = code_digests(targets_of(settings))  # before the user's code is imported
                dm: Any = command.make_datamodule(settings, summary["overrides"])
                job = Job(dm, settings, folder, summary, resumes, closing)
                scores = summary["command"] in _SCORING_COMMANDS
                if dm is not None and (scores or (sweep and summary["command"] != "report")):
                    _record_inputs(job, job_settings(config), code, owns or resumes)
                if resumes and not owns and is_first_rank():
                    take_folder(config, folder)
                    owns = True
                command.run(job)
        summary |= {"status": "ok", "error": None}
    except Exception as error:
        message = explanation(error)
        summary["error"] = message or f"{type(error).__name__}: {error}"
        if not sweep:
            raise
        say(f"Error: {message}" if message else traceback.format_exc(), "red", error=True)
        return math.nan  # the sweep goes on, and its report lists this job
    finally:
        if is_first_rank():
            saved = file_version(folder / CHECKPOINT) != checkpoint and not finished(folder)
            if not owns and (saved or summary["status"] == "ok"):
                take_folder(config, folder)
                owns = True
            _write_summary(summary, folder, owns)
    if is_first_rank():
        say(f"Results are in {folder}")
    return metric_of(summary)


def _record_inputs(job: Job, settings: Settings, code: dict[str, Digest], owns: bool) -> None:
    if not (is_first_rank() or job.resumes or settings.get("ckpt_path")):
        return  # other ranks need the digests only to refuse a resume
    digests = job_inputs.file_digests(settings)
    now = job_inputs.evaluated_digests(settings, digests) | code
    with suppress(ConfigError, DataError):  # the command reports the error later
        now = job_inputs.data_digests(job.dm, job.summary["command"], digests) | now
    inputs = job_inputs.inputs_at_start(settings, now, job.folder if job.resumes else None)
    job.summary["inputs"] = inputs.as_json()
    if owns and is_first_rank():
        write_inputs(job.folder, inputs)


def _write_summary(summary: dict[str, Any], folder: Path, owns: bool) -> None:
    if not owns:
        write_json(folder / FAILURE, summary)
        say(f"The earlier run is kept. This run's summary is {folder / FAILURE}", error=True)
        return
    if "inputs" in summary:
        write_json(folder / INPUTS, summary["inputs"])
    write_json(folder / SUMMARY, summary)
    (folder / FAILURE).unlink(missing_ok=True)


@contextmanager
def _recording_warnings(noted: list[str]) -> Iterator[None]:
    """Print each DataWarning once as a plain line, and add it to `noted` for the summary."""
    with warnings.catch_warnings():
        warnings.simplefilter("always", DataWarning)
        # Hide Lightning's warnings about its own use of torch and about short epochs.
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
