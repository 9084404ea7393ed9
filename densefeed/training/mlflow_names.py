"""Logs metrics to MLflow under names that it can store."""

import hashlib
import re
import time
from collections.abc import Mapping
from typing import Any

_LONGEST = 200  # bytes; a name in the file store is a file's name
_DATABASES = ("sqlite", "postgresql", "mysql", "mssql")


class LogMetrics:
    """Stands in for an MLFlowLogger's `log_metrics`, which deletes every letter outside ASCII."""

    def __init__(self, logger: Any) -> None:
        self._logger = logger
        self._names: dict[str, str] = {}
        self._in_files = not str(logger._tracking_uri).startswith(_DATABASES)  # a server may be

    def __call__(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        from mlflow.entities import Metric  # here, since MLflow is optional

        logger, now = self._logger, int(time.time() * 1000)
        for name in sorted(metrics.keys() - self._names.keys()):
            prefix = f"{logger._prefix}{logger.LOGGER_JOIN_CHAR}" if logger._prefix else ""
            self._names[name] = self._storable(prefix + name)
        numbers = {name: value for name, value in metrics.items() if not isinstance(value, str)}
        batch = [Metric(self._names[n], value, now, step or 0) for n, value in numbers.items()]
        options = getattr(logger, "_log_batch_kwargs", {})
        logger.experiment.log_batch(run_id=logger.run_id, metrics=batch, **options)

    def _storable(self, name: str) -> str:
        """In the file store `epe` is a file, so `epe/s0-10` becomes `epe.s0-10`."""
        taken = set(self._names.values()) if self._in_files else set()
        stored = ""
        for part in name.split("/"):
            part = re.sub(r"[^\w. -]|^\.", lambda found: f"_{ord(found[0]):x}_", part) or "_"
            stored += ("" if not stored else "." if stored in taken else "/") + part
        if any(other.startswith(f"{stored}/") for other in taken):
            stored += ".all"
        if len(encoded := stored.encode()) > _LONGEST:
            start = encoded[: _LONGEST - 9].decode(errors="ignore")
            stored = f"{start}_{hashlib.blake2b(encoded, digest_size=4).hexdigest()}"
        return stored
