"""Which logged value a job reports as its metric, and whether higher or lower is better."""

import re
from typing import Any

DEFAULT_METRIC = "default_metric"  # the key in a summary
DIRECTIONS = ("higher", "lower")

_SOURCE_METRICS = {"val/epe": "val/source/epe", "val/miou": "val/source/miou"}
_NAMES = {
    "higher": re.compile(
        r"(.*_)?((m|fw)?iou|m?dice|m?acc(uracy)?|wauc|aos|nds|m?ap\d*)|aph?([\d_@-].*|bev)"
    ),
    "lower": re.compile(
        r"(.*_)?(loss(_step|_epoch)?|epe|[13]px|fl([_-]?(all|bg|fg|noc))?)|(epe|1px|fl)[_-].*"
        r"|m?a[tsova]e"
    ),
}


def metric_of(summary: dict[str, Any]) -> float | None:
    return summary.get("metric", {}).get("value")  # type: ignore[no-any-return]


def as_test(name: str) -> str:
    """A logged name on the test split: test/iou for val/iou, val_iou, test_iou or iou."""
    return "test/" + re.sub(r"^(val|test)[/_]", "", name)


def with_metric(summary: dict[str, Any], metric: str | None) -> dict[str, Any]:
    """The summary with `metric` as its metric. It is unchanged if the job did not log that."""
    name, logged = metric or _default(summary), summary.get("metrics", {})
    if name not in logged or name == summary.get("metric", {}).get("name"):
        return summary
    return summary | {"metric": {"name": name, "value": logged[name]}}


def _default(summary: dict[str, Any]) -> str | None:
    """The default metric. Jobs of 0.2.0 have no `inputs`, and did not prefer source scores."""
    name = summary.get(DEFAULT_METRIC)
    source_metric = _SOURCE_METRICS.get(str(name))
    if "inputs" not in summary and source_metric in summary.get("metrics", {}):
        return source_metric
    return name


def direction_by_name(metric: str) -> str | None:
    """One of `DIRECTIONS`, or None. The first known part decides: later parts name a class."""
    for part in metric.lower().split("/"):
        for direction, names in _NAMES.items():
            if names.fullmatch(part):
                return direction
    return None
