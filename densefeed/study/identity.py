"""Decides whether two sets of resolved settings describe the same job."""

import math
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

Settings = dict[str, Any]
"""A config as plain values, keyed by dotted names such as `dataset.root`."""

SPEED_SETTINGS = ("num_workers", "worker_type", "prefetch_mb", "pin_memory", "cache")
REPEATS = ("seed", "dataset.fold")
"""The settings in which the jobs of one variant differ."""

# These settings change no result.
_INCIDENTAL = re.compile(
    r"(prediction_dir|logger|baseline|better|harmless|metric|command\.checkpoint_every"
    r"|trainer\.(logger|default_root_dir|log_every_n_steps|enable_progress_bar"
    r"|enable_model_summary)"
    r"|.*\.(dirpath|cache_dir|_stream_|_option_\.tasks|_option_\.ignores))(\..*)?"
)


def leaves(node: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The values of a nested config, each with its dotted name."""
    for key, value in node.items():
        if isinstance(value, Mapping):
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def flattened(config: Mapping[str, Any]) -> Settings:
    """A resolved config in the form that is stored and compared."""
    flat = normalized(dict(leaves(config)))
    if flat.get("seed", 0) is None:  # a null seed follows Lightning's seed_everything
        given = os.environ.get("PL_GLOBAL_SEED", "")
        flat["seed"] = int(given) if given.isdecimal() else 0
    if isinstance(aug := config.get("aug"), Mapping):  # the steps' order is a setting too
        nodes = {str(name): step for name, step in aug.items() if isinstance(step, Mapping)}
        steps = {name: step for name, step in nodes.items() if "_target_" in step}
        flat["aug"] = [name for name, step in steps.items() if name[0] != "_" and step.get("p", 1)]
    return flat


def normalized(settings: Settings) -> Settings:
    """Give each value one standard form, so that equal settings compare as equal."""
    return {name: _normalized_value(name, value) for name, value in settings.items()}


def _normalized_value(name: str, value: Any) -> Any:
    if name.endswith("_target_") and str(value).startswith("densefeed."):
        return f"densefeed.{value.rpartition('.')[2]}"  # our classes may move between modules
    if name == "without":
        steps = value if isinstance(value, list) else [value]
        return sorted(set(map(str, steps)) - {"None"}) or None
    if name.endswith(".root") and isinstance(value, str):
        return value.rstrip("/") if "://" in value else os.path.normpath(os.path.expanduser(value))
    if isinstance(value, list):
        return [_normalized_value(name if name.endswith(".root") else "", item) for item in value]
    if isinstance(value, dict):
        return {str(key): _normalized_value(str(key), item) for key, item in value.items()}
    if isinstance(value, float) and math.isfinite(value):
        return value
    return value if isinstance(value, str | int | None) else str(value)


def command_of(settings: Settings) -> str:
    return str(settings.get("command._target_")).rpartition(".")[2].lower()


def is_within(name: str, group: str) -> bool:
    return f"{name}.".startswith(f"{group}.")


def targets_of(settings: Mapping[str, Any]) -> Iterator[str]:
    """The `_target_` of each object whose code can change a result."""
    for name, value in leaves(settings):
        if not identifies_job(name, ""):
            continue
        if name.endswith("_target_") and isinstance(value, str):
            yield value
        elif isinstance(value, list):
            for item in value:
                if isinstance(item, Mapping):
                    yield from targets_of(item)


def identifies_job(name: str, command: str, swept: Collection[str] = ()) -> bool:
    """Whether a setting tells jobs apart. One that changes no result does so only if swept."""
    if any(is_within(name, key) for key in swept):
        return True
    if name.partition(".")[0] in SPEED_SETTINGS:
        return command == "benchmark"
    if name == "prediction_dir":
        return command in ("score", "predict")
    return not _INCIDENTAL.fullmatch(name)


def defines_variant(name: str, command: str) -> bool:
    """Whether jobs that differ in this setting are two variants, and not repeats of one."""
    resumes = name == "ckpt_path" and command == "fit"
    return identifies_job(name, command) and name not in REPEATS and not resumes


def same_job(
    stored: Settings,
    wanted: Settings,
    today: Callable[[], Settings] = dict,
    swept: Collection[str] = (),
) -> bool:
    """Whether the `stored` job is the `wanted` one.

    `today` returns the settings that the stored job's overrides resolve to now. A setting that a
    later release added is ignored if those overrides give it the wanted value.
    """
    command = command_of(wanted)
    differing = (name for name, value in stored.items() if wanted.get(name) != value)
    if any(identifies_job(name, command, swept) for name in differing):
        return False
    added = (name for name in wanted if name not in stored and wanted[name] is not None)
    relevant = (name for name in added if identifies_job(name, command, swept))
    return all(today().get(name) == wanted[name] for name in relevant)


def effective(settings: Settings) -> Settings:
    """The settings without those that are ignored, and with `without=step` written as p=0."""
    used = {name: value for name, value in settings.items() if not is_ignored(name, settings)}
    return _without_as_zero_probability(used)


def is_ignored(name: str, settings: Settings) -> bool:
    """Whether the chosen option ignores a setting, as `corrupt=none` does `corrupt.severity`."""
    group, _, inner = name.partition(".")
    key = inner.partition(".")[0]
    if not key or key.startswith("_"):
        return False
    builds_nothing = settings.get(f"{group}._target_", "") is None
    if builds_nothing and settings.get(f"{group}._option_.name") == "none":
        return True
    return key in (settings.get(f"{group}._option_.ignores") or ())


def _without_as_zero_probability(settings: Settings) -> Settings:
    without = settings.get("without")
    # `without` also affects a mixture's parts and nested steps, which p=0 cannot express.
    if not isinstance(without, list) or any(".parts." in name for name in settings):
        return settings
    off = [
        step
        for step in without
        if f"aug.{step}._target_" in settings and not any(f".steps.{step}." in n for n in settings)
    ]
    probabilities = tuple(f"aug.{step}.p." for step in off)
    kept = {name: value for name, value in settings.items() if not name.startswith(probabilities)}
    if isinstance(order := kept.get("aug"), list):
        kept["aug"] = [step for step in order if step not in off]
    kept["without"] = [step for step in without if step not in off] or None
    return kept | {f"aug.{step}.p": 0 for step in off}
