"""Composes the config outside Hydra's own command line, and explains Hydra's refusals."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.core.utils import JobRuntime
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.version import VersionBase
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from densefeed.config.kinds import for_kinds, kinds_of
from densefeed.config.named_steps import named_steps, settings_of, without_effect
from densefeed.config.options import option_names, read_option
from densefeed.config.overrides import prepare
from densefeed.errors import ConfigError, override, suggest, warn
from densefeed.extras import missing

CONFIG_MODULE, ROOT_CONFIG = "densefeed.conf", "cli"
# Hydra 1.3 warns without it, and 1.4 with it.
VERSION_BASE: dict[str, Any] = {"version_base": "1.3"} if hydra.__version__[:4] == "1.3." else {}
HYDRA_ERRORS = (HydraException, OmegaConfBaseException)


def compose(overrides: Sequence[str]) -> dict[str, Any]:
    """The settings that the command line's words give, as plain values."""
    if not all(isinstance(word, str) for word in overrides):
        raise ConfigError('Give each setting as text of its own: load("aug=raft", "seed=1").')
    words = prepare(overrides)
    try:
        return as_plain(composed(words))
    except HYDRA_ERRORS as error:
        raise explain(error, words) from None


def as_plain(config: DictConfig) -> dict[str, Any]:
    try:
        plain = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    except MissingMandatoryValue as error:
        raise ConfigError(f"{error.full_key} is not set. Add {error.full_key}=...") from None
    except OmegaConfBaseException as error:
        fix = r" If ${ is part of a name, write it as \${." * ("nterpolation" in str(error))
        problem = str(error).splitlines()[0].rstrip(".")
        raise ConfigError(f"{error.full_key}: {problem}.{fix}") from None
    assert isinstance(plain, dict)
    return {str(key): value for key, value in plain.items()}


def warn_of_ignored(settings: dict[str, Any]) -> None:
    """An option accepts its siblings' values for the sake of sweeps; elsewhere that is a slip."""
    for message in (*without_effect(settings), *_changes_for_other_data(settings)):
        warn(message)
    for group, node in settings.items():
        if isinstance(node, dict) and (option := node.get("_option_")):
            unused = node if option["name"] == "none" else option.get("ignores", ())
            for name in unused:
                if name[0] != "_" and group != "aug" and _is_set(node[name]):
                    warn(
                        f"{group}.{name} has no effect under {group}={option['name']}. Choose an"
                        f" option of {group} that uses it."
                    )


def _changes_for_other_data(settings: dict[str, Any]) -> Iterator[str]:
    """An option such as `heavy` has steps whose `p` leaves them out for some kinds of data."""
    from densefeed.config.objects import locate  # here, since it imports torch

    aug, dataset = settings.get("aug"), settings.get("dataset")
    if not (isinstance(aug, dict) and isinstance(dataset, dict) and dataset.get("_target_")):
        return
    option, cls = aug.get("_option_", {}).get("name"), locate(dataset["_target_"], "dataset")
    if option not in option_names("aug") or "parts" in dataset or not hasattr(cls, "task"):
        return
    for name, given in read_option("aug", option).items():
        step = aug.get(name)
        if not (given and isinstance(step, dict) and isinstance(step.get("p"), dict)):
            continue
        changed = [key for key in step if step[key] != given.get(key)]
        if changed and "p" not in for_kinds(step, kinds_of(cls, dataset)):
            yield (
                f"aug.{name}.{changed[0]} has no effect, since aug={option} has no {name} for this"
                f" data. Switch it on with aug.{name}.p=0.5."
            )


def _is_set(value: Any) -> bool:
    return any(map(_is_set, value.values())) if isinstance(value, dict) else value is not None


def composed(words: Sequence[str]) -> DictConfig:
    """The config for words in Hydra's own grammar, unresolved."""
    # The caller may be a Hydra app itself, whose global state has to survive this.
    current, job, versions = GlobalHydra.instance(), JobRuntime(), VersionBase.instance()
    host = current.hydra, job.conf, versions.version_base
    current.hydra, job.conf = None, OmegaConf.create()
    try:
        with hydra.initialize_config_module(CONFIG_MODULE, **VERSION_BASE):
            return hydra.compose(ROOT_CONFIG, list(words))
    finally:
        GlobalHydra.instance().hydra, job.conf, versions.version_base = host


def explain(error: Exception, words: Sequence[str]) -> ConfigError:
    """One message, with the fix, for an error that Hydra raised over `words`."""
    text = str(error)
    if isinstance(error, MissingConfigException) and error.missing_cfg_file:
        group, _, name = error.missing_cfg_file.rpartition("/")
        if group.startswith("hydra/") and name in ("joblib", "submitit_slurm", "submitit_local"):
            return missing("a plugin", f"The {name} launcher", "launchers")
        if (group, name) == ("hydra/sweeper", "optuna"):
            return missing("a plugin", "The optuna sweeper", "search")
        if group == "curtain" and _is_policy(name):
            return ConfigError(
                f"{name} is a policy, not an option of curtain. Write curtain=optimized"
                f" curtain.lc_policy={name}."
            )
        if choices := option_names(group):
            return ConfigError(f"{group} has no option {name}. {suggest(name, choices)}")
    if classes := re.match(r"Error merging override (\S*dataset\.classes)=\{", text):
        return ConfigError(
            f"{classes[1]} takes a list, not a mapping. Write it as '[bg,road]', or with the"
            " values that masks store as '[{name:bg,value:0},{name:road,value:7}]'."
        )
    if isinstance(error, OverrideParseException):
        return ConfigError(
            f"{error.override!r} is not a setting. Write name=value with no spaces around the sign,"
            " and a list as 'name=[1,2]'."
        )
    if ambiguous := re.match(r"Ambiguous value for argument '(.*)'", text):
        key, _, value = ambiguous[1].partition("=")
        return ConfigError(
            f"{ambiguous[1]} has several values. Add -m to sweep over them, or write a list as"
            f" {override(key, f'[{value}]')}."
        )
    if merging := re.match(r"Error merging override (\S*?)=", text):
        return ConfigError(
            f"{merging[1]} takes another form of value than that list or mapping. Add --cfg all to"
            " see it. Where it has a value for each kind of data, one value replaces them all."
        )
    if unknown := re.search(r"Could not override '([^']*)'", text):
        return _unknown_setting(unknown[1], words)
    return ConfigError(text.split("\n\nConfig search path")[0].split("\n    full_key")[0].strip())


def _is_policy(name: str) -> bool:
    from densefeed.transforms.lidar.curtain.policies import FLAT, GUIDED  # these import torch

    return name in (*GUIDED, *FLAT)


def _unknown_setting(key: str, words: Sequence[str]) -> ConfigError:
    pairs = [word.partition("=")[::2] for word in words]
    chosen = {k: value for k, value in pairs if "." not in k and option_names(k.split("@")[0])}
    owner, _, name = key.rpartition(".")
    group, known = owner.split(".")[0], list[str]()
    # In a sweep, the setting may be lacking in only one of the options.
    for option in chosen.get(group, "").split(","):
        first = {k: value.split(",")[0] for k, value in chosen.items()} | (
            {group: option} if option else {}
        )
        try:
            config = OmegaConf.to_container(composed([f"{k}={v}" for k, v in first.items()]))
        except HYDRA_ERRORS:
            break
        if key not in (known := list(_keys(config))):
            break
    for step in named_steps() if group == "aug" else ():
        keys = [f"aug.{step}", *(f"aug.{step}.{setting}" for setting in settings_of(step))]
        known += [k for k in keys if k not in known]
    while owner and owner not in known:
        owner, _, name = owner.rpartition(".")
    siblings = [k.rpartition(".")[2] for k in known if k.rpartition(".")[0] == owner]
    siblings += [] if owner else ["experiment"]
    where = f" under {group}={option}" if option else ""
    fix = suggest(name, siblings) if siblings else f"Choose an option of {group} that has it."
    if owner == "aug":  # a misspelt step, or a setting of one that is being added
        mine = f"For a step that you add, each word needs its plus: +{key}=..."
        return ConfigError(f"{key} is not a setting{where}. {fix} {mine}")
    if nested := [k for k in known if k.endswith(f".{key.rpartition('.')[2]}") and k != key]:
        fix = f"Did you mean {' or '.join(nested[:3])}?{f' {fix}' if owner else ''}"
    return ConfigError(f"{key} is not a setting{where}. {fix} To add a new one, write +{key}=...")


def _keys(node: Any, prefix: str = "") -> Iterator[str]:
    for key, value in node.items() if isinstance(node, dict) else ():
        if not key.startswith("_"):
            yield prefix + key
            yield from _keys(value, f"{prefix}{key}.")
