"""`metric` only chooses among what a job has logged, so a later command may choose again."""

from typing import Any

DEFAULT_METRIC = "default_metric"

_ON_THE_BATCHES = {"val/epe": "val/source/epe", "val/miou": "val/source/miou"}


def reporting(summary: dict[str, Any], metric: str | None) -> dict[str, Any]:
    """The summary as `metric` would have made it. It is unchanged if that was not logged."""
    name, logged = metric or _default(summary), summary.get("metrics", {})
    if name not in logged or name == summary.get("metric", {}).get("name"):
        return summary
    return summary | {"metric": {"name": name, "value": logged[name]}}


def _default(summary: dict[str, Any]) -> str | None:
    """Release 0.2.0, which recorded no inputs, did not yet prefer the score at the source."""
    name = summary.get(DEFAULT_METRIC)
    at_source = _ON_THE_BATCHES.get(str(name))
    return (
        at_source if "inputs" not in summary and at_source in summary.get("metrics", {}) else name
    )
