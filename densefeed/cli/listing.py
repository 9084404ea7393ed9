"""Describes the datasets, steps and experiments from their config files and docstrings."""

import dataclasses
import inspect
import itertools
import json
import re
from typing import Any, NamedTuple

from hydra.utils import get_class

from densefeed.config.declarations import declared
from densefeed.config.kinds import datasets_in
from densefeed.config.named_steps import named_steps
from densefeed.config.options import config_text, option_names, read_option
from densefeed.errors import ConfigError, suggest
from densefeed.settings import accepted_values


class Entry(NamedTuple):
    name: str
    tasks: tuple[str, ...]  # empty if it suits every task
    about: str


class Parameter(NamedTuple):
    name: str
    default: str  # as the command line writes it
    takes: str
    about: str


def datasets() -> list[Entry]:
    """A dataset is described by its file's first comment, or else by its class's docstring."""
    entries = []
    for name in option_names("dataset"):
        node = read_option("dataset", name)
        if target := node["_target_"]:
            about = _opening_comment(f"dataset/{name}") or declared(target).about
            entries.append(Entry(name, _tasks(node), about))
    return sorted(entries, key=lambda entry: (not entry.tasks, entry.tasks))


def experiments() -> list[Entry]:
    """An experiment is described by the first comment of its root config."""
    entries = []
    for name in option_names("experiment"):
        if name != "none":
            dataset = re.search(r"override dataset: (\S+)", config_text(name))
            tasks = _tasks(read_option("dataset", dataset[1])) if dataset else ()
            entries.append(Entry(name, tasks, _opening_comment(name)))
    return sorted(entries, key=lambda entry: entry.tasks)


def steps() -> list[Entry]:
    """The steps that `aug.NAME.p=...` switches on, in the order in which they run."""
    return [step(name) for name in named_steps()]


def step(name: str, option: str = "none") -> Entry:
    """The step of that name under `aug=option`."""
    cls = declared(_node(name, option)["_target_"])
    return Entry(name, getattr(cls, "tasks", ("lidar",)), cls.about)


def parameters(name: str, option: str = "none") -> list[Parameter]:
    """A step's parameters under `aug=option`. This imports the step, and therefore torch."""
    node = _node(name, option)
    cls = get_class(node["_target_"])
    takes, notes = accepted_values(cls), _attributes(cls)
    found = []
    for field in dataclasses.fields(cls):
        factory = field.default_factory
        built_in = factory() if callable(factory) else field.default
        # A step that the option does not name is switched off, so its probability is 0.
        default = node.get(field.name, 0 if field.name == "p" else built_in)
        written = "" if default is dataclasses.MISSING else _as_typed(default)
        found.append(Parameter(field.name, written, takes[field.name], notes.get(field.name, "")))
    return found


def _node(name: str, option: str) -> dict[str, Any]:
    if not (node := read_option("aug", option).get(name) or named_steps().get(name)):
        raise ConfigError(f"{name} is not a step. {suggest(name, named_steps())}")
    return node


def _tasks(dataset: dict[str, Any]) -> tuple[str, ...]:
    return tuple({cls.task: None for cls, _ in datasets_in(dataset) if hasattr(cls, "task")})


def _opening_comment(config: str) -> str:
    lines = itertools.takewhile(lambda line: line.startswith("#"), config_text(config).splitlines())
    return " ".join(line.lstrip("# ") for line in lines)


def _attributes(cls: type) -> dict[str, str]:
    """The entries under "Attributes:" in the docstrings of a class and of its bases."""
    text = "\n".join(inspect.cleandoc(base.__doc__ or "") for base in reversed(cls.__mro__))
    entries = re.findall(r"^    (\w+): (.*(?:\n {8}.*)*)", text, re.M)
    return {name: " ".join(note.split()) for name, note in entries}


def _as_typed(value: Any) -> str:
    """A value as a user would type it in an override, with floats rounded to four decimals."""
    rounded = json.loads(json.dumps(value, default=str), parse_float=lambda x: round(float(x), 4))
    return json.dumps(rounded, separators=(",", ":")).replace('"', "")
