"""Runs one command as a job, and writes its `summary.json`."""

import json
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
from densefeed.storage.writing import write_bytes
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
    INTERRUPTED,
    SUMMARY,
    SUMMARY_VERSION,
    file_version,
    finished,
    has_work,
    write_inputs,
)
from densefeed.study.identity import Settings, targets_of
from densefeed.study.inputs import Inputs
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
    """The base class of every value of `command=`. Its fields are the command's settings."""

    saves_on_sigterm: ClassVar[bool] = False
    logs: ClassVar[bool] = False
    runs_model: ClassVar[bool] = False

    def __post_init__(self) -> None:
        check_fields(self)

    @property
    def uses_data(self) -> bool:
        """If False, the data settings are not built, and the job's `dm` is None."""
        return True

    def make_datamodule(self, settings: dict[str, Any], overrides: list[str]) -> DataModule:
        return build(**settings)

    def run(self, job: Job) -> None:
        raise NotImplementedError


def run_job(config: DictConfig) -> float | str | None:
    """Run the configured command and write `summary.json`. Returns its metric, for a sweeper."""
    hydra = HydraConfig.get()
    folder = Path(hydra.runtime.output_dir)
    trains = hydra.runtime.choices["command"] == "fit"
    with requeuing(is_first_rank()) if trains else nullcontext(), attempt(config, folder) as found:
        if found is Found.ANOTHER_COMMAND:
            return BUSY
        if found is Found.RESULT:
            say(f"{folder} has finished, and is kept.")
            return metric_of(finished(folder) or {})
        return _run_command(config, folder, found is Found.CHECKPOINT)
    return math.nan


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
            command = build_object(settings["command"], (), "command")
            logger = hydra.runtime.choices.get("logger", "csv")
            if logger != "csv" and not getattr(command, "logs", False):
                warn(f"logger={logger} has no effect: only fit, validate and test log.")
            inference = settings.get("inference", {})
            if any(inference.values()) and not getattr(command, "runs_model", False):
                warn("inference has no effect: only fit, validate, test and predict run a model.")
            saves = getattr(command, "saves_on_sigterm", False)
            with nullcontext() if saves else sigterm.handled(sigterm.interrupt):
                code = code_digests(targets_of(settings))  # before the user's code is imported
                dm: Any = None
                if getattr(command, "uses_data", True):
                    maker = command if isinstance(command, Command) else Command()
                    dm = maker.make_datamodule(settings, summary["overrides"])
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
            if owns:
                _write_summary(summary, folder)
            elif saved or summary["status"] == "ok":
                take_folder(config, folder)
                _write_summary(summary, folder)
            else:
                write_bytes(folder / FAILURE, as_json(summary))
                say(
                    f"The earlier run is kept. This run's summary is {folder / FAILURE}", error=True
                )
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


def _write_summary(summary: dict[str, Any], folder: Path) -> None:
    if "inputs" in summary:
        write_inputs(folder, Inputs.from_json(summary["inputs"]))
    write_bytes(folder / SUMMARY, as_json(summary))
    (folder / FAILURE).unlink(missing_ok=True)


def as_json(summary: dict[str, Any]) -> bytes:
    return json.dumps(_finite(summary), indent=2, default=_plain).encode()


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


def _finite(value: Any) -> Any:
    """Replace NaN and infinity with None, since JSON has neither."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _plain(value: Any) -> Any:
    return _finite(value.tolist()) if hasattr(value, "tolist") else str(value)
