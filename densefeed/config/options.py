"""Reads single files of `conf/`, for code that cannot wait for Hydra to compose a whole config."""

import functools
import os
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf

from densefeed import conf
from densefeed.config.interpolations import resolve
from densefeed.errors import ConfigError, suggest

Node = dict[str, Any]
"""One mapping of a config, as plain values."""

CONF_FOLDER = Path(conf.__file__).parent


def parse_yaml(text: str | bytes) -> Any:
    return yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))


def group_names() -> list[str]:
    return sorted(filter(option_names, os.listdir(CONF_FOLDER)))


def option_names(group: str) -> list[str]:
    """The options of a config group, or an empty list if there is no such group."""
    group = "dataset" if group == "val_dataset" else group
    if not group or not os.path.isdir(CONF_FOLDER / group):
        return []
    files = os.listdir(CONF_FOLDER / group)
    return sorted(file.removesuffix(".yaml") for file in files if file.endswith(".yaml"))


@functools.cache
def top_level_names() -> frozenset[str]:
    """The groups and settings that an override's key can start with."""
    roots = read_root() | read_root("cli")
    return frozenset(["val_dataset", *group_names(), *roots])


def config_text(name: str) -> str:
    """The text of a root config, or of an option that is named as `group/option`."""
    return (CONF_FOLDER / f"{name}.yaml").read_text(encoding="utf-8")


def read_root(name: str = "config") -> Node:
    """A root config without its groups. The default one holds the data settings."""
    root: Node = parse_yaml(config_text(name))
    return root


def read_option(group: str, name: object, recipe: Node | None = None) -> Node:
    """An option, as Hydra composes it. Values that refer to `recipe` are null if none is given."""
    option = _with_parents(group, name)
    if "${" not in str(option):
        return option
    recipe = dict.fromkeys(read_root()["recipe"]) | (recipe or {})
    resolved: Node = resolve(OmegaConf.create({group: option, "recipe": recipe})[group])
    return resolved


def _with_parents(group: str, name: object) -> Node:
    """An option, merged over the options in its defaults list.

    This relies on two rules of `conf/`: those options are in the same group, and `_self_` is last.
    """
    if name not in option_names(group):
        raise ConfigError(f"{group} has no option {name}. {suggest(name, option_names(group))}")
    option: Node = parse_yaml(config_text(f"{group}/{name}"))
    parents = [_with_parents(group, n) for n in option.pop("defaults", ()) if n != "_self_"]
    return merged(*parents, option) if parents else option


def merged(*nodes: Any) -> Node:
    """The nodes merged recursively. Later values win."""
    return OmegaConf.to_container(OmegaConf.merge(*nodes))  # type: ignore[return-value]
