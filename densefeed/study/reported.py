"""`metric` only chooses among what a job has logged, so a later command may choose again."""

from typing import Any

DEFAULT_METRIC = "default_metric"


def reporting(summary: dict[str, Any], metric: str | None) -> dict[str, Any]:
    """The summary as `metric` would have made it. It is unchanged if that was not logged."""
    name, logged = metric or summary.get(DEFAULT_METRIC), summary.get("metrics", {})
    if name not in logged or name == summary.get("metric", {}).get("name"):
        return summary
    return summary | {"metric": {"name": name, "value": logged[name]}}
