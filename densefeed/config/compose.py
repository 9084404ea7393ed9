"""Composes the config outside Hydra's command line, and reports mistakes in the overrides."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import hydra
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.types import Override, OverrideType, ValueType
from hydra.core.utils import JobRuntime
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.version import VersionBase
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import (
    ConfigAttributeError,
    ConfigKeyError,
    InterpolationResolutionError,
    MissingMandatoryValue,
    OmegaConfBaseException,
)

from densefeed.config.kinds import for_kinds, kinds_of
from densefeed.config.named_steps import named_steps, settings_of, without_effect
from densefeed.config.options import CONF_FOLDER, Node, option_names, read_option, top_level_names
from densefeed.config.overrides import parse, prepare
from densefeed.errors import ConfigError, override, suggest, warn
from densefeed.extras import missing

CONFIG_MODULE = "densefeed.conf"
ROOT_CONFIG = "cli"
# Hydra 1.3 warns if version_base is absent, and Hydra 1.4 warns if it is given.
VERSION_BASE: dict[str, Any] = {"version_base": "1.3"} if hydra.__version__[:4] == "1.3." else {}
HYDRA_ERRORS = (HydraException, OmegaConfBaseException)


def compose(overrides: Sequence[str]) -> Node:
    """The resolved settings for overrides as a user types them."""
    if not all(isinstance(text, str) for text in overrides):
        raise ConfigError('Give each setting as text of its own: load("aug=raft", "seed=1").')
    prepared = prepare(overrides)
    try:
        return as_plain(composed(prepared))
    except HYDRA_ERRORS as error:
        raise explain(error, prepared) from None


def as_plain(config: DictConfig) -> Node:
    try:
        plain: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    except MissingMandatoryValue as error:
        raise ConfigError(f"{error.full_key} is not set. Add {error.full_key}=...") from None
    except OmegaConfBaseException as error:
        message = f"{error.full_key}: {str(error).splitlines()[0].rstrip('.')}."
        if isinstance(error, InterpolationResolutionError):
            message += r" If ${ is part of a name, write it as \${."
        raise ConfigError(message) from None
    return {str(key): value for key, value in plain.items()}


def composed(overrides: Sequence[str]) -> DictConfig:
    """The unresolved config for overrides in Hydra's grammar."""
    return compose_in_two_stages(overrides, _compose_choices)


def compose_in_two_stages(
    overrides: Sequence[str], compose_choices: Callable[[tuple[str, ...]], DictConfig]
) -> DictConfig:
    """Compose the chosen options, and then apply the other overrides to a copy of the result.

    Hydra works in the same order. Nearly all of its time goes on the first stage, so the caller
    can cache `compose_choices`.
    """
    choices, values = [], []
    for text in overrides:
        parsed = parse(text)
        if parsed and _sets_a_value(parsed):
            values.append(allow_named_step(parsed))
        else:
            choices.append(text)
    config = copy.deepcopy(compose_choices(tuple(choices)))
    ConfigLoaderImpl._apply_overrides_to_config(values, config)  # Hydra has no public form of this
    return config


def _sets_a_value(parsed: Override) -> bool:
    """Whether the override is sure to set one value of the job, and to choose no option."""
    key = parsed.key_or_group
    if parsed.is_sweep_override() or parsed.is_hydra_override() or parsed.package:
        return False
    if "." in key or isinstance(parsed.value(), dict | int | float):
        return True
    return key in top_level_names() and not option_names(key)


def allow_named_step(parsed: Override) -> Override:
    """Treat `aug.blur.p=0.5` as `++aug.blur.p=0.5`, since the chosen option may lack that step.

    We do not list every step under every option. That would change the settings that identify a
    job, and would make Hydra refuse `+aug.blur.p=0.5`.
    """
    group, *keys = parsed.key_or_group.split(".")
    if parsed.type != OverrideType.CHANGE or group != "aug":
        return parsed
    if not keys or keys[0] not in named_steps():
        return parsed
    if len(keys) > 1 and keys[1] not in ("_target_", *settings_of(keys[0])):
        return parsed
    return dataclasses.replace(parsed, type=OverrideType.FORCE_ADD)


def _compose_choices(choices: tuple[str, ...]) -> DictConfig:
    """Compose the choices. If all are our own options, this is cached until a file is edited."""
    for choice in choices:
        key, _, name = choice.partition("=")
        if name not in option_names(key.partition("@")[0]):
            return _run_hydra(choices)
    edits = tuple(file.stat().st_mtime_ns for file in CONF_FOLDER.rglob("*.yaml"))
    return _run_hydra_once(choices, edits)


@functools.lru_cache(maxsize=256)
def _run_hydra_once(choices: tuple[str, ...], edits: tuple[int, ...]) -> DictConfig:
    return _run_hydra(choices)


def _run_hydra(overrides: Sequence[str]) -> DictConfig:
    # The caller may be a Hydra app, so Hydra's global state is restored afterwards.
    job, versions = JobRuntime(), VersionBase.instance()
    host_state = GlobalHydra.instance().hydra, job.conf, versions.version_base
    GlobalHydra.instance().hydra = None
    job.conf = OmegaConf.create()
    try:
        with hydra.initialize_config_module(CONFIG_MODULE, **VERSION_BASE):
            return hydra.compose(ROOT_CONFIG, list(overrides))
    finally:
        GlobalHydra.instance().hydra, job.conf, versions.version_base = host_state


def warn_of_ignored(settings: Node) -> None:
    """Warn of each setting that has no effect. Sweeps need such settings; a single run doesn't."""
    for message in (*without_effect(settings), *_changes_for_other_data(settings)):
        warn(message)
    for group, node in settings.items():
        if group == "aug" or not isinstance(node, dict) or not node.get("_option_"):
            continue
        option = node["_option_"]
        ignored = node if option["name"] == "none" else option.get("ignores", ())
        for name in ignored:
            if name[0] != "_" and _is_set(node[name]):
                warn(
                    f"{group}.{name} has no effect under {group}={option['name']}. Choose an"
                    f" option of {group} that uses it."
                )


def _changes_for_other_data(settings: Node) -> Iterator[str]:
    """A message for each changed step that the option has only for other kinds of data."""
    from densefeed.config.objects import locate  # imported late, since it imports torch

    aug, dataset = settings.get("aug"), settings.get("dataset")
    if not (isinstance(aug, dict) and isinstance(dataset, dict) and dataset.get("_target_")):
        return
    option = aug.get("_option_", {}).get("name")
    cls = locate(dataset["_target_"], "dataset")
    if option not in option_names("aug") or "parts" in dataset or not hasattr(cls, "task"):
        return
    for name, default in read_option("aug", option).items():
        step = aug.get(name)
        if not (default and isinstance(step, dict) and isinstance(step.get("p"), dict)):
            continue
        changed = [key for key in step if step[key] != default.get(key)]
        if changed and "p" not in for_kinds(step, kinds_of(cls, dataset)):
            yield (
                f"aug.{name}.{changed[0]} has no effect, since aug={option} has no {name} for this"
                f" data. Switch it on with aug.{name}.p=0.5."
            )


def _is_set(value: Any) -> bool:
    return any(map(_is_set, value.values())) if isinstance(value, dict) else value is not None


def explain(error: Exception, overrides: Sequence[str], sweep: bool = False) -> ConfigError:
    """Turn an error that Hydra raised for `overrides` into one message that gives the fix."""
    if isinstance(error, OverrideParseException):
        return ConfigError(
            f"{error.override!r} is not a setting. Write name=value with no spaces around the sign,"
            " and a list as 'name=[1,2]'."
        )
    if isinstance(error, MissingConfigException):
        if explained := _missing_option(error.missing_cfg_file or ""):
            return explained
    elif isinstance(cause := error.__cause__, OmegaConfBaseException):
        if explained := _refused_value(cause, overrides):
            return explained
    elif not sweep:
        for parsed in map(parse, overrides):
            if parsed and parsed.value_type == ValueType.SIMPLE_CHOICE_SWEEP:
                key, _, value = str(parsed.input_line).partition("=")
                return ConfigError(
                    f"{key}={value} has several values. Add -m to sweep over them, or write a list"
                    f" as {override(key, f'[{value}]')}."
                )
    text = str(error) or str(error.__cause__)
    return ConfigError(text.split("\n\nConfig search path")[0].split("\n    full_key")[0].strip())


def _missing_option(path: str) -> ConfigError | None:
    group, _, name = path.rpartition("/")
    if group.startswith("hydra/") and name in ("joblib", "submitit_slurm", "submitit_local"):
        return missing("a plugin", f"The {name} launcher", "launchers")
    if path == "hydra/sweeper/optuna":
        return missing("a plugin", "The optuna sweeper", "search")
    if group == "curtain":
        from densefeed.transforms.lidar.curtain.policies import FLAT, GUIDED  # these import torch

        if name in (*GUIDED, *FLAT):
            return ConfigError(
                f"{name} is a policy, not an option of curtain. Write curtain=optimized"
                f" curtain.lc_policy={name}."
            )
    if options := option_names(group):
        return ConfigError(f"{group} has no option {name}. {suggest(name, options)}")
    return None


def _refused_value(cause: OmegaConfBaseException, overrides: Sequence[str]) -> ConfigError | None:
    """Explain why OmegaConf could not apply an override. `cause.full_key` is where it stopped."""
    key = str(cause.full_key or "")
    if not key:
        return None
    typed = dict(text.lstrip("+").partition("=")[::2] for text in overrides)
    if isinstance(cause, ConfigAttributeError | ConfigKeyError):
        key = next((name for name in typed if f"{name}.".startswith(f"{key}.")), key)
        return _unknown_setting(key, typed)
    if key.endswith("dataset.classes") and typed.get(key, "").startswith("{"):
        return ConfigError(
            f"{key} takes a list, not a mapping. Write it as '[bg,road]', or with the"
            " values that masks store as '[{name:bg,value:0},{name:road,value:7}]'."
        )
    if typed.get(key, "").startswith(("{", "[")):
        return ConfigError(
            f"{key} takes another form of value than that list or mapping. Add --cfg all to see"
            " its form. If it has a value for each kind of data, a single value replaces them all."
        )
    return ConfigError(f"{key}: {str(cause).splitlines()[0]}")


def _unknown_setting(key: str, typed: dict[str, str]) -> ConfigError:
    """Suggest the settings that are nearest to `key`. `typed` has each override's value by key."""
    chosen = {k: v.split(",") for k, v in typed.items() if option_names(k.partition("@")[0])}
    parent, _, name = key.rpartition(".")
    group = parent.split(".")[0]
    known: list[str] = []
    for option in chosen.get(group, [""]):  # in a sweep, only one option may lack the setting
        choices = {k: option if k == group else options[0] for k, options in chosen.items()}
        try:
            config = composed([f"{k}={v}" for k, v in choices.items()])
        except HYDRA_ERRORS:
            break
        known = list(_keys(OmegaConf.to_container(config)))
        if key not in known:
            break
    if group == "aug":
        for step in named_steps():
            keys = [f"aug.{step}", *(f"aug.{step}.{setting}" for setting in settings_of(step))]
            known += [k for k in keys if k not in known]
    while parent and parent not in known:
        parent, _, name = parent.rpartition(".")
    siblings = [k.rpartition(".")[2] for k in known if k.rpartition(".")[0] == parent]
    if not parent:
        siblings.append("experiment")
    problem = f"{key} is not a setting" + (f" under {group}={option}." if option else ".")
    fix = suggest(name, siblings) if siblings else f"Choose an option of {group} that has it."
    if parent == "aug":  # a misspelt step, or a setting of a step that the user is adding
        adding = f"For a step that you add, each override needs its plus: +{key}=..."
        return ConfigError(f"{problem} {fix} {adding}")
    if elsewhere := [k for k in known if k.endswith(f".{key.rpartition('.')[2]}") and k != key]:
        guess = f"Did you mean {' or '.join(elsewhere[:3])}?"
        fix = f"{guess} {fix}" if parent else guess
    return ConfigError(f"{problem} {fix} To add a new one, write +{key}=...")


def _keys(node: Any, prefix: str = "") -> Iterator[str]:
    if not isinstance(node, dict):
        return
    for key, value in node.items():
        if not key.startswith("_"):
            yield prefix + key
            yield from _keys(value, f"{prefix}{key}.")
