"""Builds a run's loggers, and reads its learning curves back from the CSV logs."""

import csv
import hashlib
import importlib
import importlib.util
import json
import math
import re
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from densefeed.config.objects import construct
from densefeed.errors import ConfigError
from densefeed.storage.writing import write_bytes
from densefeed.study.attempt import is_first_rank
from densefeed.study.folder import SETTINGS, read_versioned, write_json
from densefeed.study.identity import leaves
from densefeed.study.job import Job

FORMAT_VERSION = 1
_RUN_IDS = "logger.json"
_CLASSES = {"tensorboard": "TensorBoardLogger", "wandb": "WandbLogger", "mlflow": "MLFlowLogger"}
# MLflow's file store uses a metric's name as a file name.
_MAX_NAME_BYTES = 200
_DATABASES = ("sqlite", "postgresql", "mysql", "mssql")
LOGS = "logs"
_LOG_FILES = f"{LOGS}/*/metrics.csv"
_MOST_CURVE_POINTS = 200


def make_loggers(job: Job, package: Any, given: Any, logs: bool) -> list[Any] | bool:
    """The selected logger, then any `given` as trainer.logger, then the CSV logger."""
    kind = _kind(job)
    if given is False and kind in _CLASSES:
        raise ConfigError(f"trainer.logger is false, but logger is {kind}. Leave one of them out.")
    if given is False:
        return False
    module = importlib.import_module(f"{package.__name__}.loggers")
    loggers = [module.CSVLogger(job.folder, LOGS, flush_logs_every_n_steps=20)]
    if given is not True:
        loggers = [*given, *loggers] if isinstance(given, list) else [given, *loggers]
    options = {k: v for k, v in job.config["logger"].items() if k[0] != "_" and v is not None}
    if logs and options and kind not in _CLASSES:
        raise ConfigError(f"logger.{next(iter(options))} is set, but logger=csv has no settings.")
    if not logs or kind not in _CLASSES:
        return loggers
    if not importlib.util.find_spec(kind):
        raise ConfigError(f"logger={kind} needs a library that is missing. Run: pip install {kind}")
    with _startup_errors(kind):
        arguments = _defaults(job, kind) | options
        chosen = construct(getattr(module, _CLASSES[kind]), arguments, "logger")
    if kind == "mlflow":
        chosen.log_metrics = LogMetrics(chosen, arguments)
    return [chosen, *loggers]


@contextmanager
def _startup_errors(kind: str) -> Iterator[None]:
    """Turn the logging library's errors, such as a missing login, into a ConfigError."""
    try:
        yield
    except Exception as error:
        if not type(error).__module__.startswith(kind):
            raise
        raise ConfigError(f"logger={kind} cannot start: {error}") from None


def _kind(job: Job) -> str:
    return str(job.config["logger"].get("_option_", {}).get("name"))


def _defaults(job: Job, kind: str) -> dict[str, Any]:
    name = f"{job.folder.parent.name}/{job.folder.name}"
    if kind == "tensorboard":
        return {"save_dir": job.folder, "name": kind, "version": "", "default_hp_metric": False}
    if kind == "wandb":
        return {"save_dir": job.folder, "name": name, "id": _run_id(job) or uuid.uuid4().hex}
    # Lightning defaults to the file store, which MLflow has deprecated.
    uri = importlib.import_module(kind).get_tracking_uri()
    return {"run_name": name, "run_id": _run_id(job), "tracking_uri": uri}


def _run_id(job: Job) -> str | None:
    """The id of the logger's run that an earlier attempt at this job wrote to."""
    stored = read_versioned(job.folder / _RUN_IDS, FORMAT_VERSION) if job.resumes else {}
    return stored.get(_run_key(job))


def _run_key(job: Job) -> str:
    return json.dumps(job.config["logger"], sort_keys=True)


def log_start(job: Job, trainer: Any) -> None:
    """Send the settings and the preview to the selected logger, unless its run is resumed."""
    kind = _kind(job)
    if is_first_rank() and kind in _CLASSES:
        with _startup_errors(kind):
            _log_start(job, kind, trainer.logger)


def _log_start(job: Job, kind: str, logger: Any) -> None:
    preview = job.folder / "preview.png"
    if kind == "wandb":  # finish the run, or a sweep's next job would write to it
        run = logger.experiment
        job.closing.push(lambda failure, *_: run.finish(int(failure is not None)))
    if _run_id(job):
        return
    logger.log_hyperparams({name: v for name, v in leaves(job.config) if name[0] != "_"})
    if kind in ("wandb", "mlflow"):
        stored = {"format_version": FORMAT_VERSION, _run_key(job): logger.version}
        write_json(job.folder / _RUN_IDS, stored)
    if not preview.exists():
        return
    if kind == "tensorboard":
        with Image.open(preview) as image:
            logger.experiment.add_image("preview", np.array(image), 0, dataformats="HWC")
        logger.experiment.flush()
    elif kind == "wandb":
        logger.log_image("preview", [str(preview)])
    else:
        logger.experiment.log_artifact(logger.run_id, str(preview))


class LogMetrics:
    """Replaces an MLFlowLogger's `log_metrics`, which deletes non-ASCII letters from names."""

    def __init__(self, logger: Any, arguments: Mapping[str, Any]) -> None:
        self._logger = logger
        prefix = arguments.get("prefix")
        self._prefix = f"{prefix}{logger.LOGGER_JOIN_CHAR}" if prefix else ""
        self._options = {name: arguments[name] for name in arguments.keys() & {"synchronous"}}
        self._names: dict[str, str] = {}
        # Only a database is sure not to use the file store. A tracking server may use it.
        self._in_files = not str(arguments["tracking_uri"]).startswith(_DATABASES)

    def __call__(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        from mlflow.entities import Metric  # imported late, since MLflow is optional

        logger = self._logger
        now = int(time.time() * 1000)
        for name in sorted(metrics.keys() - self._names.keys()):
            self._names[name] = self._storable(self._prefix + name)
        numbers = {name: value for name, value in metrics.items() if not isinstance(value, str)}
        batch = [Metric(self._names[n], value, now, step or 0) for n, value in numbers.items()]
        logger.experiment.log_batch(run_id=logger.run_id, metrics=batch, **self._options)

    def _storable(self, name: str) -> str:
        """A name that MLflow accepts.

        In its file store, `epe` cannot be both a file and a folder. So once `epe` has been logged,
        `epe/s0-10` becomes `epe.s0-10`.
        """
        taken = set(self._names.values()) if self._in_files else set()
        stored = ""
        for part in name.split("/"):
            part = re.sub(r"[^\w. -]|^\.", lambda found: f"_{ord(found[0]):x}_", part) or "_"
            if stored:
                stored += "." if stored in taken else "/"
            stored += part
        if any(other.startswith(f"{stored}/") for other in taken):
            stored += ".all"
        if len(encoded := stored.encode()) > _MAX_NAME_BYTES:
            start = encoded[: _MAX_NAME_BYTES - 9].decode(errors="ignore")
            stored = f"{start}_{hashlib.blake2b(encoded, digest_size=4).hexdigest()}"
        return stored


def carry_over_logs(earlier: Path, run: Path) -> None:
    """Copy the logs of `earlier` to a run that resumes it in a new folder."""
    if (earlier / SETTINGS).is_dir() and not (run / LOGS).exists():
        for log in earlier.glob(_LOG_FILES):
            write_bytes(run / log.relative_to(earlier), log.read_bytes())


def read_curves(run: Path) -> dict[str, list[list[float]]]:
    """The [step, value] pairs of each logged name. Long curves are shortened by averaging."""
    values: dict[tuple[str, int], list[float]] = {}
    for log in sorted(run.glob(_LOG_FILES), key=lambda p: (len(str(p)), p)):
        later = _read_log(log)
        # A later attempt repeats the steps after the last checkpoint, so its values win. Its first
        # step may have been trained before the stop and validated after it.
        first = min((step for _, step in later), default=math.inf)
        values = {key: logged for key, logged in values.items() if key[1] <= first} | later
    curves: dict[str, list[list[float]]] = defaultdict(list)
    for (name, step), logged in values.items():
        curves[name] += [[float(step), value] for value in logged]
    return {name: _shortened(points) for name, points in curves.items()}


def _shortened(points: list[list[float]]) -> list[list[float]]:
    parts = np.array_split(points, min(len(points), _MOST_CURVE_POINTS))
    return [part.mean(0).tolist() for part in parts]


def _read_log(path: Path) -> dict[tuple[str, int], list[float]]:
    values = defaultdict(list)
    with path.open(newline="", encoding="utf-8") as file:
        for row in csv.DictReader(line for line in file if line[-1] == "\n"):  # skip a cut line
            for name, value in row.items():
                if value and name not in ("epoch", "step"):
                    values[name, int(row["step"])].append(float(value))
    return values
