"""When two sets of resolved settings are the same job."""

import math
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

Settings = dict[str, Any]
"""Plain values by their dotted names."""

_INCIDENTAL = re.compile(
    r"(num_workers|worker_type|prefetch_mb|pin_memory|cache|prediction_dir|logger|baseline|better"
    r"|metric|command\.checkpoint_every|trainer\.(logger|default_root_dir|log_every_n_steps"
    r"|enable_progress_bar|enable_model_summary)"
    r"|.*\.(dirpath|cache_dir|_option_\.tasks|_option_\.ignores))(\..*)?"
)


def leaves(node: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in node.items():
        if isinstance(value, Mapping):
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def flattened(config: Mapping[str, Any]) -> Settings:
    """A resolved config in the form that is stored and compared."""
    flat = {name: _one_spelling(name, value) for name, value in leaves(config)}
    if isinstance(aug := config.get("aug"), Mapping):  # the steps' order is a setting too
        nodes = {str(name): step for name, step in aug.items() if isinstance(step, Mapping)}
        steps = {name: step for name, step in nodes.items() if "_target_" in step}
        flat["aug"] = [name for name, step in steps.items() if name[0] != "_" and step.get("p", 1)]
    return flat


def _one_spelling(name: str, value: Any) -> Any:
    if name == "without":
        return (
            sorted(set(map(str, value if isinstance(value, list) else [value])) - {"None"}) or None
        )
    if name.endswith(".root") and isinstance(value, str):
        return value.rstrip("/") if "://" in value else os.path.normpath(os.path.expanduser(value))
    if isinstance(value, list):
        return [_one_spelling(name * name.endswith(".root"), item) for item in value]
    if isinstance(value, dict):
        return {str(key): _one_spelling("", item) for key, item in value.items()}
    plain = isinstance(value, str | int | None) or (
        isinstance(value, float) and math.isfinite(value)
    )
    return value if plain else str(value)


def command_of(settings: Settings) -> str:
    return str(settings.get("command._target_")).rpartition(".")[2].lower()


def counts(name: str, swept: Collection[str] = ()) -> bool:
    """Whether a setting tells jobs apart. One that changes no result does only if it is swept."""
    return not _INCIDENTAL.fullmatch(name) or any(f"{name}.".startswith(f"{s}.") for s in swept)


def same_job(
    stored: Settings,
    wanted: Settings,
    today: Callable[[], Settings] = dict,
    swept: Collection[str] = (),
) -> bool:
    """`today` gives what the stored job's own words resolve to in this release.

    A setting that the stored job never had does not count if those words give it the wanted value.
    """
    if command_of(wanted) in ("score", "predict"):
        swept = [*swept, "prediction_dir"]
    if any(wanted.get(name) != value and counts(name, swept) for name, value in stored.items()):
        return False
    added = (name for name in wanted if name not in stored and wanted[name] is not None)
    return all(today().get(name) == wanted[name] for name in added if counts(name, swept))
