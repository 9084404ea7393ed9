"""Which way a metric points, as far as its name tells."""

import re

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


def direction_by_name(metric: str) -> str | None:
    """The first part that is known decides, since what follows it names a class or a dataset."""
    parts = metric.lower().split("/")
    return next(
        (way for part in parts for way, names in _NAMES.items() if names.fullmatch(part)), None
    )
