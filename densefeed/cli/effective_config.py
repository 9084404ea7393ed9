"""Shortens a composed config to the settings that affect its run, for `--cfg job`."""

import re
from typing import Any

from omegaconf import OmegaConf

from densefeed.config.declarations import Declared
from densefeed.config.interpolations import resolve
from densefeed.config.kinds import datasets_in, for_kinds, kinds_of
from densefeed.config.options import Node, read_root

_MODEL_SETTINGS = {"model", "trainer", "logger", "inference", "ckpt_path", "init_from"}
_REPORT_SETTINGS = {"metric", "better", "baseline"}
_RECIPE_REFERENCE = re.compile(r"\$\{\.+recipe\.\w+\}")


def effective_config(config: Node, given: set[str]) -> Node:
    """Drop the settings for other data or commands, except the top-level names in `given`."""
    if not isinstance(config.get("dataset"), dict) or "recipe" not in config:
        return config  # the user has another root config
    config = resolve(OmegaConf.create(config), only=_RECIPE_REFERENCE.fullmatch)
    datasets = datasets_in(config["dataset"])
    if config.get("val_dataset", {}).get("_target_"):
        datasets += datasets_in(config["val_dataset"])
    if not all(hasattr(cls, "task") for cls, _ in datasets):  # a user's class may use any setting
        datasets = []
    classes = [cls for cls, _ in datasets]
    kinds = [kinds_of(cls, node) for cls, node in datasets]
    unused = _for_other_commands(config) | _for_other_data(config, classes)
    groups, values = {}, {}
    for name, value in config.items():
        if name[0] == "_" or name == "recipe" or name in unused - given:
            continue
        if isinstance(value, dict):
            groups[name] = _group(name, value, kinds, classes)
        else:
            values[name] = value
    if config["recipe"].get("classes") and any("boxes" in each for each in kinds):
        groups["recipe"] = {"classes": config["recipe"]["classes"]}  # no option refers to it
    return groups | values


def _for_other_commands(config: Node) -> set[str]:
    target = str(config.get("command", {}).get("_target_"))
    if target.endswith((".Fit", ".Validate", ".Predict")) or not target.startswith("densefeed."):
        return set()
    if target.endswith((".Report", ".Score")):
        return _MODEL_SETTINGS
    return _MODEL_SETTINGS | _REPORT_SETTINGS


def _for_other_data(config: Node, classes: list[Declared]) -> set[str]:
    """The data settings that have their default value, and that no dataset of the run takes."""
    if not classes:
        return set()
    root = read_root()
    unset = {name for name in root if config.get(name) is None}
    for group, node in config.items():
        option = node.get("_option_", node).get("name") if isinstance(node, dict) else None
        if {group: option} in root["defaults"]:
            unset.add(group)
    return unset - {"dataset", "without", *(name for cls in classes for name in cls.fields)}


def _group(group: str, node: Node, kinds: list[list[str]], classes: list[Declared]) -> Any:
    """The group's settings, or only the option's name if the option uses no settings."""
    option = node.get("_option_", {})
    if group == "val_dataset" and not node.get("_target_"):
        return None
    if group == "cache" and node.get("name") == "none" and not node.get("dir"):
        return "none"
    if group != "aug" and option.get("name") == "none":
        return "none"
    hidden = ("_option_", "_value_", *option.get("ignores", ()))
    settings = {k: v for k, v in node.items() if k not in hidden and (k, v) != ("_target_", None)}
    if group == "aug":
        steps = {name: _step(step, kinds) for name, step in settings.items()}
        settings = {name: step for name, step in steps.items() if step is not None}
    elif option:
        settings = _narrowed(settings, kinds)
        sizes = {getattr(cls, "default_size", None) for cls in classes}
        uses_default_size = "size" in settings and settings["size"] is None
        if uses_default_size and len(sizes) == 1 and None not in sizes:
            settings["size"] = list(sizes.pop() or ())
    if list(settings) == ["name"]:
        return settings["name"]
    return settings or option.get("name")


def _step(step: Any, kinds: list[list[str]]) -> Any:
    """The step's settings, or None if its `p` has no entry for this kind of data."""
    if not isinstance(step, dict):
        return step
    narrowed = _narrowed(step, kinds)
    return None if "p" in step and "p" not in narrowed else narrowed


def _narrowed(node: Node, kinds: list[list[str]]) -> Node:
    """Replace each value that varies by the kind of data, if all datasets get the same one."""
    versions = [for_kinds(node, each) for each in kinds] or [node]
    narrowed = {}
    for key, value in node.items():
        chosen = [version[key] for version in versions if key in version]
        if chosen:
            all_agree = chosen.count(chosen[0]) == len(versions)
            narrowed[key] = chosen[0] if all_agree else value
    return narrowed
