"""A run's settings as its checkpoint stores them, and how `validate` and `predict` get them back.

A checkpoint holds the option that the run chose in each group, and the values that differed from
those options. So it names none of our classes, unless the user's own overrides did.
"""

import importlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, OverrideType
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict

from densefeed.config.compose import ROOT_CONFIG, composed
from densefeed.config.options import option_names
from densefeed.config.overrides import prepare
from densefeed.errors import ConfigError, override

RUN, FORMAT_VERSION = "densefeed_run", 1
"""The checkpoint's entry for the run that saved it, and that entry's version."""

# These say what to do, or suit one machine. Of `trainer`, only the precision is inherited.
_NOT_INHERITED = {
    *("hydra", "defaults", "command", "logger", "trainer", "ckpt_path", "init_from", "baseline"),
    *("harmless", "restart_data", "prediction_dir", "cache", "num_gpus", "num_workers"),
    *("worker_type", "prefetch_mb", "pin_memory"),
}
_PRECISION = ["trainer", "precision"]
_PATHS = ("root", "exclude", "subset", "manifest", "unlabelled")
_OUR_MODULES = re.compile(r"densefeed\.(datamodules|transforms|models)(\.\w+)*")
_ABSENT = object()

Place = list[Any]
"""The keys that lead to a value in the config."""

_load = ConfigLoaderImpl.load_configuration


def stored_settings(settings: Mapping[str, Any], choices: Mapping[str, Any]) -> dict[str, Any]:
    """A job's resolved `settings` and Hydra's `choices`, as plain values for a checkpoint."""
    chosen = {g: str(name) for g, name in choices.items() if _is_inherited([_node_of(g)])}
    base: Any = OmegaConf.to_container(composed(_choosing(chosen)), resolve=True)
    found = [(p, v) for p, v in _differences(base, settings, []) if _is_inherited(p)]
    return {
        "choices": chosen,
        "changed": [[place, _plain(value)] for place, value in found if value is not _ABSENT],
        "removed": [place for place, value in found if value is _ABSENT],
        "working_folder": os.getcwd(),
    }


def run_entry(checkpoint: Mapping[str, Any], path: Path) -> dict[str, Any]:
    """What `fit` has stored about its run. It is empty in other checkpoints."""
    entry: dict[str, Any] = checkpoint.get(RUN, {})
    if entry and entry["format_version"] > FORMAT_VERSION:
        raise ConfigError(f"{path} is from a later densefeed. Upgrade to use it.")
    return entry


def inherit_from_checkpoints() -> None:
    """Hydra has no hook before it checks the overrides, which may need the run's options."""
    ConfigLoaderImpl.load_configuration = _load_inheriting  # type: ignore[method-assign]


def _load_inheriting(
    self: Any, config_name: Any, overrides: list[str], run_mode: Any, *args: Any, **kwargs: Any
) -> DictConfig:
    def load(words: list[str]) -> DictConfig:
        return _load(self, config_name, words, run_mode, *args, **kwargs)

    asks = config_name == ROOT_CONFIG and re.search("validate|predict", " ".join(overrides))
    given = _first_values(overrides) if asks else {}
    setting = "ckpt_path" if given.get("ckpt_path") else "init_from"
    if given.get("command") not in ("validate", "predict") or not (path := given.get(setting)):
        return load(overrides)
    if "${" in str(path) and run_mode == RunMode.RUN:
        path = OmegaConf.select(load(overrides), setting, throw_on_resolution_failure=False)
    if not (saved := _saved_settings(Path(str(path)).expanduser())):
        return load(overrides)

    inherited = _Inheritance(saved, given)
    words = _choosing({g: name for g, name in inherited.choices.items() if g not in given})
    apply = ConfigLoaderImpl._apply_overrides_to_config

    def apply_on_top(own: list[Override], config: DictConfig) -> None:
        inherited.write_into(config)
        for each in own:  # the run's own words may be repeated, though they now hold already
            if each.type == OverrideType.ADD:
                each.type = OverrideType.FORCE_ADD
            if not (each.is_delete() and each.key_or_group.split(".") in inherited.removed):
                apply([each], config)
        unnamed = OmegaConf.select(config, "hydra.job.config.override_dirname.exclude_keys")
        if unnamed is not None:  # a folder's name holds only what the user has typed
            unnamed.extend([word.partition("=")[0] for word in words])

    ConfigLoaderImpl._apply_overrides_to_config = staticmethod(apply_on_top)  # type: ignore[method-assign, assignment]
    try:
        config = load([*words, *overrides])
    finally:
        ConfigLoaderImpl._apply_overrides_to_config = staticmethod(apply)  # type: ignore[method-assign]
    config.hydra.overrides.task = config.hydra.overrides.task[len(words) :]
    with open_dict(config):
        config.hydra.runtime.choices.update(
            {g: name for g, name in inherited.choices.items() if g not in given}
        )
    if run_mode == RunMode.RUN:  # a sweep's own config lacks the values that it sweeps
        _refuse_unnamed_targets(config, path)
    return config


class _Inheritance:
    """The saved settings that still hold, where the user has `given` other options."""

    def __init__(self, saved: Mapping[str, Any], given: Mapping[str, Any]) -> None:
        choices = saved["choices"]
        replaced = {_node_of(g) for g, name in choices.items() if given.get(g, name) != name}
        if "dataset" in replaced:  # or the run's val_dataset would be scored in its place
            replaced.add("val_dataset")

        def holds(place: Place) -> bool:
            for_data = place[0] not in ("model", "trainer", "metric", "better", "inference")
            dropped = place[0] in replaced or (for_data and "experiment" in replaced)
            return _is_inherited(place) and not dropped and "_target_" not in place[:-1]

        self.choices = {g: name for g, name in choices.items() if holds([_node_of(g)])}
        self.removed = [place for place in saved["removed"] if holds(place)]
        self._changed = [(place, _plain(v)) for place, v in saved["changed"] if holds(place)]
        self._folder = saved["working_folder"]

    def write_into(self, config: DictConfig) -> None:
        before = OmegaConf.to_container(config)
        with open_dict(config):
            for place in self.removed:
                with suppress(KeyError):
                    del _parent(config, place)[place[-1]]
            for place, value in self._changed:
                _parent(config, place)[place[-1]] = self._as_data(place, value, before)

    def _as_data(self, place: Place, value: Any, before: Any) -> Any:
        """`value` with nothing in it that Hydra would resolve, or import from elsewhere."""
        if place[-1] == "_target_":
            if value is None or value == _at(before, place) or _is_ours(value):
                return value
            return {"_unnamed_": _escaped(str(value))}
        if isinstance(value, dict):
            return {k: self._as_data([*place, k], item, before) for k, item in value.items()}
        if isinstance(value, list):
            return [self._as_data([*place, n], item, before) for n, item in enumerate(value)]
        if not isinstance(value, str):
            return value
        name = place[-2] if isinstance(place[-1], int) else place[-1]
        beside = os.path.join(self._folder, value)
        is_path = name in _PATHS and value not in ("", "val", "test", "rest")
        if is_path and self._folder != os.getcwd() and os.path.exists(beside):
            value = beside
        return _escaped(value)


def _first_values(words: Sequence[str]) -> dict[str, Any]:
    """Each override's value by its key. For a sweep, that is the first of its values."""
    values = {}
    for each in OverridesParser.create().parse_overrides(list(words)):
        key = each.key_or_group + (f"@{each.package}" if each.package else "")
        value = next(each.sweep_iterator()) if each.is_choice_sweep() else each.value()
        values[key] = getattr(value, "text", value)
    return values


def _saved_settings(path: Path) -> dict[str, Any]:
    import torch  # here, so that other commands start without it

    try:
        checkpoint = torch.load(path, "meta", weights_only=True)
    except Exception:  # the job reads the file again, and says what is wrong with it
        return {}
    entry = run_entry(checkpoint, path) if isinstance(checkpoint, dict) else {}
    return dict(entry.get("settings", {}))


def _refuse_unnamed_targets(config: DictConfig, path: object) -> None:
    plain: Any = OmegaConf.to_container(config)
    if names := [override(f"++{key}", target) for key, target in _unnamed(plain, [])]:
        raise ConfigError(
            f"{path} was trained with code that is not part of densefeed, and a checkpoint may not"
            f" choose what is imported. If you trust that code, name it again: {' '.join(names)}"
        )


def _unnamed(node: Any, place: Place) -> Iterator[tuple[str, str]]:
    if isinstance(node, dict) and "_unnamed_" in node:
        yield ".".join(map(str, place)), node["_unnamed_"]
    elif isinstance(node, dict | list):
        for key, item in node.items() if isinstance(node, dict) else enumerate(node):
            yield from _unnamed(item, [*place, key])


def _is_ours(target: object) -> bool:
    """Whether `target` is one of our classes, and not just something that our modules import."""
    module, _, name = str(target).rpartition(".")
    if not (isinstance(target, str) and _OUR_MODULES.fullmatch(module)):
        return False
    try:
        found = getattr(importlib.import_module(module), name, None)
    except ImportError:
        return False
    return isinstance(found, type) and bool(_OUR_MODULES.fullmatch(found.__module__))


def _differences(base: Any, run: Any, place: Place) -> Iterator[tuple[Place, Any]]:
    if isinstance(base, Mapping) and isinstance(run, Mapping):
        for key in [*run, *(key for key in base if key not in run)]:
            yield from _differences(base.get(key, _ABSENT), run.get(key, _ABSENT), [*place, key])
    elif base != run:
        yield place, run


def _choosing(choices: Mapping[str, str]) -> list[str]:
    """The overrides for those of the options that are ours. The others are held as values."""
    ours = (g for g, name in choices.items() if name in option_names(g.partition("@")[0]))
    return prepare(f"{group}={choices[group]}" for group in ours)


def _node_of(group: str) -> str:
    """The top-level key of a group such as dataset@val_dataset or hydra/launcher."""
    return re.split("[./]", group.rpartition("@")[2])[0]


def _is_inherited(place: Place) -> bool:
    return place == _PRECISION or not (place[0] in _NOT_INHERITED or str(place[0])[:1] == "_")


def _parent(config: Any, place: Place) -> Any:
    for key in place[:-1]:
        if not isinstance(config._get_node(key), DictConfig) or config[key] is None:
            config[key] = {}
        config = config[key]
    return config


def _at(node: Any, place: Place) -> Any:
    try:
        for key in place:
            node = node[key]
    except (LookupError, TypeError):
        return None
    return node


def _escaped(text: str) -> str:
    return re.sub(r"(\\*)\$\{", lambda opening: opening[1] * 2 + r"\${", text)


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value if isinstance(value, str | int | float | None) else str(value)
