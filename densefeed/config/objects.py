"""Builds an object from a node of the config. Errors name the setting as the user types it."""

import dataclasses
import functools
import inspect
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from hydra.utils import get_object, instantiate

from densefeed.config.kinds import for_kinds
from densefeed.errors import ConfigError, suggest
from densefeed.settings import SettingError
from densefeed.transforms.libraries import LibraryTransform, library_of
from densefeed.transforms.pixels import EditPixels
from densefeed.transforms.step import Step


def locate(target: object, where: str) -> Any:
    """The class or function that a `_target_` names."""
    if os.getcwd() not in sys.path:  # as under `python run.py`, so that a user's module is found
        sys.path.append(os.getcwd())
    if str(target).startswith("albumentations."):  # its import otherwise checks online for updates
        os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")
    try:
        return get_object(str(target))
    except (ImportError, ValueError) as error:
        cause: object = error.__cause__ or error
        # If a module lacks the name, Hydra tries to import the name as a submodule.
        if isinstance(cause, ModuleNotFoundError) and cause.name:
            module, _, name = cause.name.rpartition(".")
            if module in sys.modules and not hasattr(sys.modules[module], "__path__"):
                cause = f"{module} has no {name}"
        raise ConfigError(
            f"{where}._target_ is {target}, which cannot be imported: {cause}."
            " Give module.Name, with the module installed or in the working folder."
        ) from None


def construct(factory: Callable[..., Any], settings: Mapping[str, Any], where: str) -> Any:
    """Call `factory(**settings)`. An unknown or invalid setting is reported as `where`.name."""
    try:
        inspect.signature(factory).bind(**settings)
    except TypeError as error:
        known = list(inspect.signature(factory).parameters)
        if unknown := [name for name in settings if name not in known]:
            problem = f"{where}.{unknown[0]} is not a setting. {suggest(unknown[0], known)}"
            raise ConfigError(problem) from None
        raise ConfigError(f"{where}: {error}. Add it as +{where}.NAME=VALUE.") from None
    except ValueError:  # a class that is written in C, such as datetime.timedelta, has no signature
        try:
            return factory(**settings)
        except (TypeError, ValueError, OverflowError) as error:
            raise ConfigError(f"{where} cannot be built from its settings: {error}") from None
    try:
        return factory(**settings)
    except SettingError as error:
        raise SettingError(where, error.field, error.problem) from None


def build_object(node: Mapping[str, Any], kinds: Sequence[str], where: str) -> Any:
    """The object that a node describes, or None if its `_target_` is null. Nodes may nest."""
    settings = for_kinds(node, kinds)
    if "_value_" in settings or settings.get("_target_") is None:
        return settings.get("_value_")
    factory = locate(settings["_target_"], where)
    ignored = settings.get("_option_", {}).get("ignores", ())
    # Null stands for the class's default.
    fields = dataclasses.fields(factory) if dataclasses.is_dataclass(factory) else ()
    defaulted = {f.name for f in fields if f.default is not dataclasses.MISSING}
    arguments = {
        name: build_value(value, kinds, f"{where}.{name}")
        for name, value in settings.items()
        if name[0] != "_" and name not in ignored and not (value is None and name in defaulted)
    }
    if "_args_" in settings:  # Hydra's key for positional arguments
        positional = build_value(settings["_args_"], kinds, f"{where}._args_")
        return construct(functools.partial(factory, *positional), arguments, where)
    is_step = where.startswith(("aug.", "strong.steps."))
    if is_step and library_of(factory):
        return _library_transform(factory, arguments, where)
    if not is_step or (isinstance(factory, type) and issubclass(factory, Step)):
        return construct(factory, arguments, where)
    # The user's function or callable class edits pixels, and is wrapped in a step.
    for_step = {"p": arguments.pop("p", 1.0)} | _take_schedule(factory, arguments)
    if isinstance(factory, type):
        function = construct(factory, arguments, where)
    else:
        known = list(inspect.signature(factory).parameters)[2:]
        try:
            inspect.signature(factory).bind("frames", "rng", **arguments)
        except TypeError as error:
            raise ConfigError(
                f"{where}: {error}. A step's function takes frames, rng and then its settings,"
                f" which here are: {', '.join(known) or 'none'}."
            ) from None
        function = functools.partial(factory, **arguments)
    return construct(functools.partial(EditPixels, function), for_step, where)


def _take_schedule(factory: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    """Move `epochs` out of `arguments`, unless it is one of the factory's own parameters."""
    if "epochs" not in arguments or "epochs" in inspect.signature(factory).parameters:
        return {}
    return {"epochs": arguments.pop("epochs")}


def _library_transform(factory: Any, arguments: dict[str, Any], where: str) -> Any:
    """Build a library's transform. It is wrapped in a step if we apply `p` or `epochs` for it."""
    takes_p = "p" in inspect.signature(factory).parameters
    in_a_compose = ".transforms." in where
    for_step = {} if in_a_compose else _take_schedule(factory, arguments)
    if "p" in arguments and not in_a_compose and (not takes_p or arguments["p"] == 0):
        for_step["p"] = arguments.pop("p")
    try:
        transform = construct(factory, arguments, where)
    except ConfigError:
        raise
    except (TypeError, ValueError) as error:
        raise ConfigError(f"{where}: {factory.__name__} refuses its settings. {error}") from None
    if not for_step:
        return transform
    return construct(functools.partial(LibraryTransform, transform), for_step, where)


def build_value(value: Any, kinds: Sequence[str], where: str) -> Any:
    """Build every node inside `value` that has a `_target_`."""
    if isinstance(value, list):
        return [build_value(item, kinds, f"{where}.{index}") for index, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    if value.get("_partial_"):
        return instantiate(value, _convert_="all")
    if "_target_" in value:
        return build_object(value, kinds, where)
    return {name: build_value(item, kinds, f"{where}.{name}") for name, item in value.items()}


def build_steps(node: Mapping[str, Any], kinds: Sequence[str]) -> dict[str, Any]:
    """Build the steps of `aug`, except any that is null or whose `p` is only for other data."""
    steps = {}
    for name, step in node.items():
        if name[0] == "_" or step is None:
            continue
        if not isinstance(step, dict) or "_target_" not in step:
            raise ConfigError(
                f"aug.{name} is {step!r}, which is not a step. Change a step as aug.{name}.p=0, and"
                f" add one as +aug.{name}._target_=module.Name."
            )
        if "p" in for_kinds(step, kinds) or "p" not in step:
            steps[name] = build_object(step, kinds, f"aug.{name}")
    return steps
