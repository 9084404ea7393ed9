"""The options of each config group, read straight from their files."""

import os
from importlib import resources
from typing import Any

import yaml
from omegaconf import OmegaConf

from densefeed.errors import ConfigError, suggest


def group_names() -> list[str]:
    names = (entry.name for entry in resources.files("densefeed.conf").iterdir())
    return sorted(filter(option_names, names))


def option_names(group: str) -> list[str]:
    folder = resources.files("densefeed.conf") / group
    files = folder.iterdir() if group and os.path.isdir(str(folder)) else ()
    return sorted(file.name.removesuffix(".yaml") for file in files if file.name.endswith(".yaml"))


def config_text(name: str) -> str:
    """The file of a root config, or of an option as `group/option`."""
    return (resources.files("densefeed.conf") / f"{name}.yaml").read_text(encoding="utf-8")


def read_root() -> dict[str, Any]:
    """The data settings' defaults, with no groups composed."""
    root: dict[str, Any] = yaml.safe_load(config_text("config"))
    return root


def read_option(group: str, name: object, recipe: dict[str, Any] | None = None) -> dict[str, Any]:
    """An option on top of those that it extends. What it takes from no `recipe` is left null."""
    if name not in option_names(group):
        raise ConfigError(f"{group} has no option {name}. {suggest(name, option_names(group))}")
    own = yaml.safe_load(config_text(f"{group}/{name}"))
    merged: dict[str, Any] = {}
    for parent in own.pop("defaults", ()):
        merged |= {} if parent == "_self_" else read_option(group, parent, recipe)
    return OmegaConf.to_container(OmegaConf.merge(merged, _resolved(own, recipe or {})))  # type: ignore[return-value]


def _resolved(value: Any, recipe: dict[str, Any]) -> Any:
    if isinstance(value, dict):
        return {key: _resolved(item, recipe) for key, item in value.items()}
    if isinstance(value, str) and "${" in value:
        return recipe.get(value.partition("recipe.")[2].removesuffix("}"))
    return value
