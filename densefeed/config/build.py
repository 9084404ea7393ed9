"""From the composed config to a DataModule."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from omegaconf import OmegaConf

from densefeed.config.keywords import RENAMED
from densefeed.config.kinds import kinds_of
from densefeed.config.named_steps import asked_by_name, named_steps, reaches_part, with_named_steps
from densefeed.config.objects import build_object, build_steps, construct, locate
from densefeed.config.options import option_names, read_option, read_root
from densefeed.config.without import check_names, step_names, switched_off
from densefeed.datamodules import DataModule, MixDataModule, Part
from densefeed.datamodules.run_settings import RUN_SETTINGS, refuse_run_settings
from densefeed.errors import ConfigError, suggest
from densefeed.settings import SettingError

_NOT_FOR_DATA = (
    *("recipe", "command", "model", "trainer", "logger", "inference"),
    *("ckpt_path", "init_from", "metric"),
)
_FOR_REPORTS = ("baseline", "better", "harmless")
_OF_A_PART = ("dataset", "weight", "repeat")
_STEP_GROUPS = ("scale", "crop", "aug", "pad")  # which a dataset may change for itself

Node = dict[str, Any]


def build(**config: Any) -> DataModule:
    """The `_target_` of the root configs."""
    recipe = config.get("recipe") or {}
    config = {
        key: value for key, value in config.items() if key[0] != "_" and key not in _FOR_REPORTS
    }
    config = {key: value for key, value in config.items() if key not in _NOT_FOR_DATA}
    for key, value in config.items():
        group = "dataset" if key == "val_dataset" else key
        if option_names(group) and not isinstance(value, dict):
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
    """What `group=name` stands for with that dataset; or `name`, where `group` has no options."""
    if not option_names(group) or "_option_" not in read_option(group, option_names(group)[0]):
        return name
    node = read_option(group, name, read_root()["recipe"])
    dataset = next(iter(dm.parts.values())).dataset if isinstance(dm, MixDataModule) else dm
    return _options(type(dataset), vars(dataset), {group: node}, []).get(group)


def _for_parts(values: Node) -> Node:
    """The top-level values that belong to a task, and so to each dataset in a run."""
    return {key: value for key, value in values.items() if key not in _fields(DataModule)}


def _fields(cls: Any) -> set[str]:
    return {field.name for field in dataclasses.fields(cls)}


def _datamodule(
    node: Node, where: str, groups: dict[str, Node], values: Node, recipe: Node
) -> DataModule:
    if not node.get("_target_"):
        raise ConfigError(f"{where} is none. Choose from: {', '.join(option_names('dataset'))}.")
    cls = locate(node["_target_"], where)
    own = {key: value for key, value in node.items() if key[0] != "_" and value is not None}
    for key in [key for key in _STEP_GROUPS if isinstance(own.get(key), dict) and own[key]]:
        groups = groups | {key: _changed(key, groups[key], own.pop(key), where, recipe)}
    if where != "dataset":
        refuse_run_settings(own, where, own.get("mode"))
        known = [*sorted(_fields(cls) - set(RUN_SETTINGS)), *(_OF_A_PART if "." in where else ())]
        for key in sorted(own.keys() - _fields(cls)):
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
        for key in sorted(values.keys() - _fields(cls)):
            raise ConfigError(
                f"{key} is set, but is no setting for {cls.task} data. Set it to null."
                f" {suggest(key, sorted(_fields(cls) - node.keys() - RENAMED.keys()))}"
            )
    try:
        dm: DataModule = construct(cls, values | own, where)
    except SettingError as error:
        if error.field in values and error.field not in own:
            raise SettingError("", RENAMED.get(error.field, error.field), error.problem) from None
        raise
    return dm


def _options(cls: Any, own: Node, groups: dict[str, Node], without: list[str]) -> Node:
    """The objects that the chosen options stand for, suited to this kind of data."""
    kinds = kinds_of(cls, own)
    objects = {}
    for group, node in groups.items():
        option = node.get("_option_", {})
        if not _fits(option, cls):
            fitting = [
                n for n in option_names(group) if _fits(read_option(group, n)["_option_"], cls)
            ]
            raise ConfigError(
                f"{group}={option['name']} does not fit {cls.task} data. Choose from:"
                f" {', '.join(fitting)}."
            )
        if node.get("size", "absent") is None and hasattr(cls, "default_size"):
            node = node | {"size": cls.default_size}
        node = switched_off(with_named_steps(node), without, kinds) if group == "aug" else node
        built = build_steps(node, kinds) if group == "aug" else build_object(node, kinds, group)
        if built is not None:
            objects[group] = built
    return objects


def _fits(option: Node, cls: Any) -> bool:
    """An option that lists no tasks fits them all."""
    return not option.get("tasks") or bool({cls.task, cls.options_of} & set(option["tasks"]))


def _part(node: Any, where: str, groups: dict[str, Node], values: Node, recipe: Node) -> Part:
    if not isinstance(node, dict) or not ({"dataset", "_target_"} & node.keys()):
        raise ConfigError(f"{where} names no dataset. Write it as '{{dataset:sintel,weight:2}}'.")
    own = dict(node)
    share = {key: own.pop(key) for key in ("weight", "repeat") if key in own}
    groups = {
        key: _changed(key, top, own.pop(key, {}), where, recipe) for key, top in groups.items()
    }
    if "dataset" in own:
        own = read_option("dataset", own.pop("dataset")) | own
    part: Part = construct(
        Part, {"dataset": _datamodule(own, where, groups, values, recipe), **share}, where
    )
    return part


def _changed(group: str, top: Node, change: Any, where: str, recipe: Node) -> Node:
    """A part's version of a top-level option: another option by name, or changes to this one."""
    if not isinstance(change, Mapping):
        asked = asked_by_name(top) if group == "aug" else {}  # these hold under any option
        merged = OmegaConf.merge(read_option(group, change, recipe), asked)
        return OmegaConf.to_container(merged)  # type: ignore[return-value]
    # A change to another option's setting is dropped, so that a sweep can replace the option.
    theirs = (
        {key for name in option_names(group) for key in read_option(group, name)}
        if change
        else set()
    )
    applying = {}
    for key, value in change.items():
        known = reaches_part(key, top) if group == "aug" else key in top
        if known or (isinstance(value, dict) and "_target_" in value):
            applying[key] = value
        elif key not in theirs:
            fix = f" {suggest(key, named_steps())}" if group == "aug" else ""
            raise ConfigError(f"{where}.{group}.{key} is not a setting of any {group} option.{fix}")
    return OmegaConf.to_container(OmegaConf.merge(top, applying))  # type: ignore[return-value]
