"""The part of a composed config that has a bearing on its run. It is only ever shown."""

import re
from typing import Any

from densefeed.config.declarations import Declared
from densefeed.config.kinds import datasets_in, for_kinds, kinds_of
from densefeed.config.options import read_root

Node = dict[str, Any]

_TRAINING = {"model", "trainer", "logger", "inference", "ckpt_path", "init_from"}
_COMPARING = {"metric", "better", "baseline"}
_RUN_A_MODEL = "densefeed.commands.train."
_FROM_RECIPE = re.compile(r"\$\{\.+recipe\.(\w+)\}")


def applying(config: Node, given: set[str]) -> Node:
    """Less what is for other data or other commands. The top-level names in `given` all stay."""
    if not isinstance(config.get("dataset"), dict) or "recipe" not in config:  # a root of one's own
        return config
    config = _with_recipe(config, config["recipe"])
    datasets = datasets_in(config["dataset"])
    if config.get("val_dataset", {}).get("_target_"):
        datasets += datasets_in(config["val_dataset"])
    if not all(hasattr(cls, "task") for cls, _ in datasets):  # a class of one's own may take all
        datasets = []
    classes = [cls for cls, _ in datasets]
    kinds = [kinds_of(cls, node) for cls, node in datasets]
    unused = _for_other_commands(config) | _for_other_data(config, classes)
    shown = {}
    for name, value in config.items():
        if name[0] != "_" and name != "recipe" and (name in given or name not in unused):
            shown[name] = _group(name, value, kinds, classes) if isinstance(value, dict) else value
    if config["recipe"].get("classes") and any("boxes" in each for each in kinds):
        shown["recipe"] = {"classes": config["recipe"]["classes"]}  # which no option refers to
    return dict(sorted(shown.items(), key=lambda item: not isinstance(config[item[0]], dict)))


def _with_recipe(value: Any, recipe: Node) -> Any:
    if isinstance(value, dict):
        return {key: _with_recipe(item, recipe) for key, item in value.items()}
    reference = _FROM_RECIPE.fullmatch(value) if isinstance(value, str) else None
    return recipe.get(reference[1], value) if reference else value


def _for_other_commands(config: Node) -> set[str]:
    command = str(config.get("command", {}).get("_target_"))
    if command.startswith(_RUN_A_MODEL) or not command.startswith("densefeed."):
        return set()
    return _TRAINING | (set() if command.endswith((".Report", ".Score")) else _COMPARING)


def _for_other_data(config: Node, classes: list[Declared]) -> set[str]:
    """The data settings that are not set, and for which no dataset of the run has a field."""
    fields = {"without", *(name for cls in classes for name in cls.fields)}
    root = read_root()
    groups = {name for entry in root["defaults"] if isinstance(entry, dict) for name in entry}
    unset = {name for name in root if config.get(name) is None}
    unset |= {name for name in groups if _is_as_by_default(name, config.get(name), root)}
    return unset - fields - {"dataset"} if classes else set()


def _is_as_by_default(group: str, node: Any, root: Node) -> bool:
    return isinstance(node, dict) and {group: _option(node)} in root["defaults"]


def _option(node: Node) -> Any:
    return node.get("_option_", node).get("name")


def _group(group: str, node: Node, kinds: list[list[str]], classes: list[Declared]) -> Any:
    """Its settings, or just the option's name where that has none or ignores them."""
    option = node.get("_option_", {})
    if group == "val_dataset" and not node.get("_target_"):
        return None
    ignored = node if option.get("name") == "none" and group != "aug" else option.get("ignores", ())
    if group == "cache" and node.get("name") == "none" and not node.get("dir"):
        return "none"
    settings = {
        key: value
        for key, value in node.items()
        if key not in ("_option_", "_value_", *ignored) and (key, value) != ("_target_", None)
    }
    if group == "aug":
        steps = {name: _step(step, kinds) for name, step in settings.items()}
        settings = {name: step for name, step in steps.items() if step is not None}
    elif option:
        settings = _narrowed(settings, kinds)
        sizes = {getattr(cls, "default_size", None) for cls in classes}
        if settings.get("size", "absent") is None and len(sizes) == 1 and None not in sizes:
            settings["size"] = list(sizes.pop() or ())
    return settings["name"] if list(settings) == ["name"] else settings or option.get("name")


def _step(step: Any, kinds: list[list[str]]) -> Any:
    """None where its `p` has no entry for this data."""
    if not isinstance(step, dict):
        return step
    narrowed = _narrowed(step, kinds)
    return None if "p" in step and "p" not in narrowed else narrowed


def _narrowed(node: Node, kinds: list[list[str]]) -> Node:
    """Each value that varies by the kind of data as one, where the run's datasets agree on it."""
    versions = [for_kinds(node, each) for each in kinds] or [node]
    narrowed = {}
    for key, value in node.items():
        chosen = [version[key] for version in versions if key in version]
        if chosen:
            narrowed[key] = chosen[0] if chosen == chosen[:1] * len(versions) else value
    return narrowed
