"""Builds a DataModule from the composed config."""

import dataclasses
from typing import Any

from densefeed.config.kinds import kinds_of
from densefeed.config.named_steps import asked_by_name, named_steps, reaches_part, with_named_steps
from densefeed.config.objects import build_object, build_steps, build_value, construct, locate
from densefeed.config.options import Node, merged, option_names, read_option, read_root
from densefeed.config.overrides import RENAMED
from densefeed.config.without import check_names, sizing_off, step_names, switched_off
from densefeed.datamodules import DataModule, MixDataModule, Part
from densefeed.datamodules.run_settings import RUN_SETTINGS, refuse_run_settings
from densefeed.errors import ConfigError, suggest
from densefeed.settings import SettingError
from densefeed.transforms.bands import optional
from densefeed.transforms.strong import StrongViews
from densefeed.transforms.view import ImageStep

_NOT_FOR_DATA = (
    *("recipe", "command", "model", "trainer", "logger", "inference"),
    *("ckpt_path", "init_from", "metric", "baseline", "better", "harmless"),
)
_ITEM_SETTINGS = ("train", "val", "test", "columns")  # the arguments of `from_datasets`
_PART_SETTINGS = ("dataset", "weight", "repeat")
_STEP_GROUPS = ("scale", "crop", "aug", "pad")  # a dataset may have its own version of these


def build(**config: Any) -> DataModule:
    """The `_target_` of the root configs."""
    recipe = config.get("recipe") or {}
    config = {key: v for key, v in config.items() if key[0] != "_" and key not in _NOT_FOR_DATA}
    for key, value in config.items():
        if not isinstance(value, dict) and option_names(key):
            group = "dataset" if key == "val_dataset" else key
            raise ConfigError(
                f"{key} is {value!r}, which replaced the group and chose no option. Where the"
                f" configs are mounted as `data`, write conf/{group}@data.{key}={value}."
            )
    dataset, val_dataset, cache = (config.pop(key) for key in ("dataset", "val_dataset", "cache"))
    recipe = recipe | {"classes": dataset.get("classes") or recipe.get("classes")}
    config |= {"mode": config["mode"]["name"], "cache": cache["name"]}
    config |= {"cache_dir": cache["dir"], "cache_max_gb": cache["max_gb"]}
    config["without"] = step_names(config.get("without"))
    config["corrupt"] = build_object(config.get("corrupt", {}), (), "corrupt")
    groups = {key: node for key, node in config.items() if isinstance(node, dict)}
    values = {key: v for key, v in config.items() if key not in groups and v is not None}
    if val_dataset.get("_target_"):
        shared = _for_parts(values)
        values["val_dataset"] = _datamodule(val_dataset, "val_dataset", groups, shared, recipe)
    dm = _datamodule(dataset, "dataset", groups, values, recipe)
    check_names(values["without"], groups["aug"], dm)
    return dm


def build_option(dm: Any, group: str, name: str) -> Any:
    """Build the option `group=name` for `dm`. Returns `name` if there is no such group."""
    options = option_names(group)
    if not options or group == "val_dataset" or "_option_" not in read_option(group, options[0]):
        return name
    node = read_option(group, name, read_root()["recipe"])
    dataset = next(iter(dm.parts.values())).dataset if isinstance(dm, MixDataModule) else dm
    return _options(type(dataset), vars(dataset), {group: node}, []).get(group)


def build_group(cls: Any, group: str, node: Node) -> Any:
    """Build a group's composed `node` for a DataModule class."""
    return _options(cls, {}, {group: node}, []).get(group)


def _for_parts(values: Node) -> Node:
    """The top-level values that are specific to a task. Every dataset of the run gets them."""
    return {key: value for key, value in values.items() if key not in _fields(DataModule)}


def _fields(cls: Any) -> set[str]:
    return {field.name for field in dataclasses.fields(cls)}


def _datamodule(
    node: Node, where: str, groups: dict[str, Node], values: Node, recipe: Node
) -> DataModule:
    """Build one dataset's `node`, with the top-level config `groups` and plain `values`.

    `where` is the dataset's key in the config, such as `val_dataset` or `dataset.parts.a`.
    """
    if not node.get("_target_"):
        raise ConfigError(f"{where} is none. Choose from: {', '.join(option_names('dataset'))}.")
    cls = locate(node["_target_"], where)
    own = {key: value for key, value in node.items() if key[0] != "_" and value is not None}
    for key in [key for key in _STEP_GROUPS if isinstance(own.get(key), dict) and own[key]]:
        groups = groups | {key: _changed(key, groups[key], own.pop(key), where, recipe)}
    if where != "dataset":
        refuse_run_settings(own, where, own.get("mode"))
        known = sorted(_fields(cls) - set(RUN_SETTINGS))
        if "." in where:  # it is a mixture's part
            known += _PART_SETTINGS
        if unknown := own.keys() - _fields(cls) - set(_ITEM_SETTINGS):
            key = min(unknown)
            raise ConfigError(f"{where}.{key} is not a setting. {suggest(key, known)}")
    if issubclass(cls, MixDataModule):
        parts = own.get("parts", {})
        own["parts"] = {
            str(name): _part(part, f"{where}.parts.{name}", groups, _for_parts(values), recipe)
            for name, part in (parts.items() if isinstance(parts, dict) else ())
            if part is not None
        }
        values = {key: value for key, value in values.items() if key in _fields(cls)}
    else:
        values = values | _options(cls, own, groups, values["without"])
        del values["without"]
        if "boxes" in cls.traits and not getattr(values.get("targets"), "classes", ()):
            own.setdefault("classes", recipe.get("classes"))
        if unknown := values.keys() - _fields(cls):
            key = min(unknown)
            raise ConfigError(
                f"{key} is set, but is not a setting for {cls.task} data. Set it to null."
                f" {suggest(key, sorted(_fields(cls) - node.keys() - RENAMED.keys()))}"
            )
    factory = cls
    if splits := [split for split in ("train", "val", "test") if isinstance(own.get(split), dict)]:
        own |= {split: build_value(own[split], (), f"{where}.{split}") for split in splits}
        factory = cls.from_datasets
    try:
        dm: DataModule = construct(factory, values | own, where)
    except SettingError as error:
        if error.field in values and error.field not in own:
            raise SettingError("", RENAMED.get(error.field, error.field), error.problem) from None
        raise
    return dm


def _options(cls: Any, own: Node, groups: dict[str, Node], without: list[str]) -> Node:
    """Build the chosen option of each group, for the kind of data that `cls` has."""
    kinds = kinds_of(cls, own)
    objects = {}
    for group, node in groups.items():
        option = node.get("_option_", {})
        if not _fits(option, cls):
            names = option_names(group)
            fitting = [name for name in names if _fits(read_option(group, name)["_option_"], cls)]
            raise ConfigError(
                f"{group}={option['name']} does not fit {cls.task} data. Choose from:"
                f" {', '.join(fitting)}."
            )
        if node.get("size", "absent") is None and hasattr(cls, "default_size"):
            node = node | {"size": cls.default_size}
        if group == "aug":
            built = build_steps(switched_off(with_named_steps(node), without, kinds), kinds)
        else:
            built = build_object(node, kinds, group)
        if built is not None:
            objects[group] = built
        if group == "aug" and built:
            _mark_optional(built, node, _option_file(group, option))
        elif isinstance(built, StrongViews) and isinstance(built.steps, dict):
            given = _option_file(group, option)
            _mark_optional(built.steps, node.get("steps", {}), given.get("steps", {}))
    return sizing_off(objects, without)


def _option_file(group: str, option: Node) -> Node:
    """The option before any override. It is empty for an option of the user's own."""
    return read_option(group, option["name"]) if option.get("name") in option_names(group) else {}


def _mark_optional(steps: Node, nodes: Node, option: Node) -> None:
    """Mark the steps that may skip their colour changes on images that are not 8-bit RGB.

    They are the steps of our `option` file. A change that the user asked for is never skipped.
    """
    for name, step in steps.items():
        ours, node = option.get(name) or {}, nodes.get(name) or {}
        unchanged = all(node.get(key) == ours.get(key) for key in ("hue", "saturation"))
        if isinstance(step, ImageStep) and unchanged and (ours or hasattr(step, "hue")):
            optional(step)


def _fits(option: Node, cls: Any) -> bool:
    """An option that lists no tasks fits them all."""
    return not option.get("tasks") or bool({cls.task, cls.options_of} & set(option["tasks"]))


def _part(node: Any, where: str, groups: dict[str, Node], values: Node, recipe: Node) -> Part:
    if not isinstance(node, dict) or not ({"dataset", "_target_"} & node.keys()):
        raise ConfigError(f"{where} names no dataset. Write it as '{{dataset:sintel,weight:2}}'.")
    own = dict(node)
    share = {key: own.pop(key) for key in ("weight", "repeat") if key in own}
    groups = {g: _changed(g, top, own.pop(g, {}), where, recipe) for g, top in groups.items()}
    if "dataset" in own:
        own = read_option("dataset", own.pop("dataset")) | own
    dataset = _datamodule(own, where, groups, values, recipe)
    part: Part = construct(Part, {"dataset": dataset, **share}, where)
    return part


def _changed(group: str, top: Node, change: Any, where: str, recipe: Node) -> Node:
    """A dataset's version of the `top` option. `change` is an option's name, or new values."""
    if not isinstance(change, dict):
        named = asked_by_name(top) if group == "aug" else {}  # these apply under any option
        return merged(read_option(group, change, recipe), named)
    applying = {}
    for key, value in change.items():
        known = reaches_part(key, top) if group == "aug" else key in top
        if known or (isinstance(value, dict) and "_target_" in value):
            applying[key] = value
        # A setting that only another option has is dropped, so that the group can be swept.
        elif not any(key in read_option(group, name) for name in option_names(group)):
            fix = f" {suggest(key, named_steps())}" if group == "aug" else ""
            raise ConfigError(f"{where}.{group}.{key} is not a setting of any {group} option.{fix}")
    return merged(top, applying) if applying else top
