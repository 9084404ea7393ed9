"""Stores a training run's settings in its checkpoint, and restores them to evaluate that run.

A checkpoint holds the option that the run chose in each config group, and the values that differed
from those options. It therefore names none of our classes, unless the user's overrides did.
"""

import importlib
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig, OmegaConf

from densefeed.config.compose import composed
from densefeed.config.interpolations import escape
from densefeed.config.options import Node, option_names
from densefeed.config.overrides import prepare
from densefeed.errors import ConfigError, override

RUN = "densefeed_run"
"""The key of the checkpoint entry that describes the training run."""
FORMAT_VERSION = 1

# These settings choose the action or depend on the machine, so they are not inherited. The one
# exception is `trainer.precision`.
_NOT_INHERITED = {
    *("hydra", "defaults", "command", "logger", "trainer", "ckpt_path", "init_from", "baseline"),
    *("harmless", "restart_data", "prediction_dir", "cache", "num_gpus", "num_workers"),
    *("worker_type", "prefetch_mb", "pin_memory"),
}
_PATH_SETTINGS = ("root", "exclude", "subset", "manifest", "unlabelled")
_ITEM_SOURCES = [["dataset", name] for name in ("train", "val", "test", "columns")]
_OUR_MODULES = re.compile(r"densefeed\.(datamodules|transforms|models)(\.\w+)*")
_UNTRUSTED = "_untrusted_"  # marks a `_target_` that the user must give again
_ABSENT = object()

Keys = list[Any]
"""The keys that lead from the config's root to a value."""


def stored_settings(settings: Mapping[str, Any], choices: Mapping[str, Any]) -> Node:
    """A job's resolved `settings` and Hydra's `choices`, as plain values for a checkpoint."""
    chosen = {g: str(name) for g, name in choices.items() if _is_inherited([_top_level_key(g)])}
    base = OmegaConf.to_container(composed(_choice_overrides(chosen)), resolve=True)
    found = [(keys, v) for keys, v in _differences(base, settings, []) if _is_inherited(keys)]
    return {
        "choices": chosen,
        "changed": [[keys, _plain(value)] for keys, value in found if value is not _ABSENT],
        "removed": [keys for keys, value in found if value is _ABSENT],
        "working_folder": os.getcwd(),
    }


def run_entry(checkpoint: Mapping[str, Any], path: Path) -> Node:
    """The entry that `command=fit` stored about its run. Other checkpoints give an empty dict."""
    entry: Node = checkpoint.get(RUN, {})
    if entry and entry["format_version"] > FORMAT_VERSION:
        raise ConfigError(f"{path} is from a later densefeed. Upgrade to use it.")
    return entry


def may_inherit(overrides: Sequence[str]) -> bool:
    """Whether the command takes settings from a checkpoint. A sweep's first command decides."""
    return any(
        re.match(r"command=(choice\()?'?(validate|test|predict)\b", text) for text in overrides
    )


def find_inheritance(
    overrides: Sequence[str], compose: Callable[[], DictConfig] | None
) -> "Inheritance | None":
    """The settings of the checkpoint that `overrides` name, or None if there are none.

    `compose` gives the config, and is called only if the checkpoint's path has an interpolation.
    """
    import torch  # imported late, so that other commands start without it

    given, deleted = {}, []
    for parsed in OverridesParser.create().parse_overrides(list(overrides)):
        key = parsed.key_or_group + (f"@{parsed.package}" if parsed.package else "")
        value = next(parsed.sweep_iterator()) if parsed.is_choice_sweep() else parsed.value()
        given[key] = getattr(value, "text", value)
        if parsed.is_delete():
            deleted.append(key.split("."))
    setting = "ckpt_path" if given.get("ckpt_path") else "init_from"
    location = given.get(setting)
    if not location or given["command"] not in ("validate", "test", "predict"):
        return None
    if compose and "${" in str(location):
        location = OmegaConf.select(compose(), setting, throw_on_resolution_failure=False)
    path = Path(str(location)).expanduser()
    try:
        checkpoint = torch.load(path, "meta", weights_only=True)
    except Exception:  # the job reads the file again, and reports what is wrong with it
        return None
    saved = run_entry(checkpoint, path).get("settings") if isinstance(checkpoint, dict) else None
    return Inheritance(path, saved, given, deleted) if saved else None


class Inheritance:
    """A checkpoint's settings, without those of the groups in which the user chose another option.

    Attributes:
        choices: The training run's option in each group that the user has not given.
        overrides: The overrides that select those options.
    """

    def __init__(self, path: Path, saved: Node, given: Node, deleted: list[Keys]) -> None:
        choices = saved["choices"]
        replaced = {_top_level_key(g) for g, name in choices.items() if given.get(g, name) != name}
        if "dataset" in replaced:  # or the run's val_dataset would be scored instead of the new one
            replaced.add("val_dataset")

        def applies(keys: Keys) -> bool:
            is_data = keys[0] not in ("model", "trainer", "metric", "better", "inference")
            if keys[0] in replaced or (is_data and "experiment" in replaced):
                return False
            if "dataset.root" in given and keys in _ITEM_SOURCES:  # the folder replaces them
                return False
            return _is_inherited(keys) and "_target_" not in keys[:-1]

        self.choices = {
            group: name
            for group, name in choices.items()
            if group not in given and applies([_top_level_key(group)])
        }
        self.overrides = _choice_overrides(self.choices)
        # A key that the user deletes too is left for Hydra, which refuses to delete an absent key.
        self._removed = [k for k in saved["removed"] if applies(k) and k not in deleted]
        self._changed = [(k, _plain(value)) for k, value in saved["changed"] if applies(k)]
        self._working_folder = saved["working_folder"]
        self._path = path

    def has_target(self, key: str, target: str) -> bool:
        """Whether the run gave `target` as the value of `key`, such as model._target_."""
        for keys, value in self._changed:
            for path, found in [(keys, value), *_walk(value, tuple(keys))]:
                if ".".join(map(str, path)) == key and found == target:
                    return True
        return False

    def write_into(self, config: DictConfig) -> None:
        """Call this after the options are composed, and before the overrides are applied."""
        before = dict(_walk(OmegaConf.to_container(config)))
        for keys in self._removed:
            with suppress(KeyError):
                del _parent(config, keys)[keys[-1]]
        for keys, value in self._changed:
            _parent(config, keys)[keys[-1]] = self._made_safe(keys, value, before)

    def _made_safe(self, keys: Keys, value: Any, before: Any) -> Any:
        """`value` with its interpolations escaped, and with each foreign `_target_` marked."""
        if keys[-1] == "_target_":
            if value is None or value == before.get(tuple(keys)) or _is_our_class(value):
                return value
            return {_UNTRUSTED: escape(str(value))}
        if isinstance(value, dict):
            return {k: self._made_safe([*keys, k], item, before) for k, item in value.items()}
        if isinstance(value, list):
            return [self._made_safe([*keys, n], item, before) for n, item in enumerate(value)]
        if not isinstance(value, str):
            return value
        # A relative path is relative to the folder in which the training run was started.
        name = keys[-2] if isinstance(keys[-1], int) else keys[-1]
        is_path = name in _PATH_SETTINGS and value not in ("", "val", "test", "rest")
        absolute = os.path.join(self._working_folder, value)
        if is_path and self._working_folder != os.getcwd() and os.path.exists(absolute):
            value = absolute
        return escape(value)

    def refuse_untrusted_targets(self, config: DictConfig) -> None:
        needed = [
            override("++" + ".".join(map(str, keys[:-1])), target)
            for keys, target in _walk(OmegaConf.to_container(config))
            if keys[-1] == _UNTRUSTED
        ]
        if needed:
            raise ConfigError(
                f"{self._path} was trained with code that is not part of densefeed, and a"
                " checkpoint may not choose what is imported. If you trust that code, name it"
                f" again: {' '.join(needed)}"
            )


def _walk(node: Any, keys: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Every value inside nested dicts and lists, with the keys that lead to it."""
    if isinstance(node, dict | list):
        for key, value in node.items() if isinstance(node, dict) else enumerate(node):
            yield (*keys, key), value
            yield from _walk(value, (*keys, key))


def _is_our_class(target: object) -> bool:
    """Whether `target` names a class that densefeed defines, and does not merely import."""
    module, _, name = str(target).rpartition(".")
    if not (isinstance(target, str) and _OUR_MODULES.fullmatch(module)):
        return False
    try:
        found = getattr(importlib.import_module(module), name, None)
    except ImportError:
        return False
    return isinstance(found, type) and bool(_OUR_MODULES.fullmatch(found.__module__))


def _differences(base: Any, run: Any, keys: Keys) -> Iterator[tuple[Keys, Any]]:
    if isinstance(base, Mapping) and isinstance(run, Mapping):
        for key in {**run, **base}:  # the order matters, since it is the order of added steps
            yield from _differences(base.get(key, _ABSENT), run.get(key, _ABSENT), [*keys, key])
    elif base != run:
        yield keys, run


def _choice_overrides(choices: Mapping[str, str]) -> list[str]:
    """The overrides that select our options. A user's own option is stored as changed values."""
    ours = (g for g, name in choices.items() if name in option_names(g.partition("@")[0]))
    return prepare(f"{group}={choices[group]}" for group in ours)


def _top_level_key(group: str) -> str:
    """The config key of a group: val_dataset for dataset@val_dataset, hydra for hydra/launcher."""
    return re.split("[./]", group.rpartition("@")[2])[0]


def _is_inherited(keys: Keys) -> bool:
    if keys == ["trainer", "precision"]:
        return True
    return keys[0] not in _NOT_INHERITED and not str(keys[0]).startswith("_")


def _parent(config: DictConfig, keys: Keys) -> DictConfig:
    """The mapping that holds the last key. It is created if it is absent."""
    for key in keys[:-1]:
        written = dict(config.items_ex(resolve=False, keys=[key]))
        if not isinstance(written.get(key), DictConfig):
            config[key] = {}
        config = config[key]
    return config


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value if isinstance(value, str | int | float | None) else str(value)
