"""`metric` only chooses among what a job has logged, so a later command may choose again."""

import re
from typing import Any

DEFAULT_METRIC = "default_metric"

_SOURCE_METRICS = {"val/epe": "val/source/epe", "val/miou": "val/source/miou"}
DIRECTIONS = ("higher", "lower")
_NAMES = {
    "higher": re.compile(
        r"(.*_)?((m|fw)?iou|m?acc(uracy)?|wauc|aos|nds|m?ap\d*)|aph?([\d_@-].*|bev)"
    ),
    "lower": re.compile(
        r"(.*_)?(loss(_step|_epoch)?|epe|[13]px|fl([_-]?(all|bg|fg|noc))?)|(epe|1px|fl)[_-].*"
        r"|m?a[tsova]e"
    ),
}


def reporting(summary: dict[str, Any], metric: str | None) -> dict[str, Any]:
    """The summary as `metric` would have made it. It is unchanged if that was not logged."""
    name, logged = metric or _default(summary), summary.get("metrics", {})
    if name not in logged or name == summary.get("metric", {}).get("name"):
        return summary
    return summary | {"metric": {"name": name, "value": logged[name]}}


def _default(summary: dict[str, Any]) -> str | None:
    """Release 0.2.0, which recorded no inputs, did not yet prefer the score at the source."""
    name = summary.get(DEFAULT_METRIC)
    at_source = _SOURCE_METRICS.get(str(name))
    return (
        at_source if "inputs" not in summary and at_source in summary.get("metrics", {}) else name
    )


def direction_by_name(metric: str) -> str | None:
    """The first part that is known decides, since what follows it names a class or a dataset."""
    parts = metric.lower().split("/")
    return next(
        (way for part in parts for way, names in _NAMES.items() if names.fullmatch(part)), None
    )
