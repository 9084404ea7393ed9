"""The files that give a YOLO export's classes and splits: data.yaml, or a list of classes."""

import json
from typing import Any, NamedTuple

import yaml

from densefeed.catalog.splits import split_named
from densefeed.datamodules.segmentation.datasets.exports.base import numbered_names, read
from densefeed.errors import DataError
from densefeed.storage.text import clean_name, decode_text
from densefeed.storage.tree import Tree

_DEEPEST, _MOST_ALIASES, _MOST_BYTES = 16, 16, 1 << 22
_EMPTY = ("", "null", "~")
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError)


class Settings(NamedTuple):
    """The contents of a data.yaml.

    Attributes:
        numbered: The class names by YOLO's numbers.
        root: The key `path`.
        entries: The split, the key, and the folder or list of each entry. Train comes first.
    """

    numbered: dict[str, str]
    root: str
    entries: list[tuple[str, str, str]]


class _Loader(yaml.BaseLoader):
    """Keeps every scalar as text, so that a class may be called no or 007."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key in (key.value for key, _ in node.value if isinstance(key.value, str)):
            if key in seen:  # PyYAML would keep only the last
                raise ValueError(f"it has the key {key} twice")
            seen.add(key)
        return super().construct_mapping(node, deep)


def read_settings(tree: Tree, path: str) -> Settings:
    data, name = read(tree, path)
    try:
        text = decode_text(data, name)
        _check_limits(text)
        given = yaml.load(text, _Loader)
        settings = {key.lower(): value for key, value in given.items()}
        listed = settings["names"]
        pairs = enumerate(listed) if isinstance(listed, list) else listed.items()
        numbered = {str(n): clean_name(t) for n, t in sorted((int(n), t) for n, t in pairs)}
    except (yaml.YAMLError, *_MALFORMED) as error:
        raise DataError(
            f"{name} gives no classes ({' '.join(str(error).split())}). It must be YAML with a"
            " line such as names: [road, car]"
        ) from None
    if unnamed := [number for number, title in numbered.items() if not title]:
        raise DataError(f"{name} has no name for class {unnamed[0]}. Give it one.")
    if "kpt_shape" in settings:
        raise DataError(f"{name} is for key points. Export the labels as polygons.")
    entries: list[tuple[str, str, str]] = [
        (split, key, entry)
        for split in ("train", "val", "test")
        for key, value in given.items()
        if split_named(key) == split
        for entry in _paths(name, key, value)
    ]
    return Settings(numbered, "".join(_paths(name, "path", settings.get("path", ""))), entries)


def read_class_list(tree: Tree, path: str) -> dict[str, str]:
    """The class names by YOLO's numbers. Label Studio gives them in notes.json."""
    names = numbered_names(tree, path)
    if not tree.find("notes.json"):
        return {str(number): name for number, name in enumerate(names)}
    data, notes = read(tree, "notes.json")
    fix = f"Export it again, or delete it to number the classes by the lines of {path}."
    try:
        categories = json.loads(decode_text(data, notes))["categories"]
        numbered = {str(int(each["id"])): clean_name(each["name"]) for each in categories}
    except (*_MALFORMED, OverflowError, RecursionError) as error:
        raise DataError(f"{notes} gives no categories ({error!r}). {fix}") from None
    if list(numbered.values()) != names:
        raise DataError(f"{notes} does not list the classes that {path} does. {fix}")
    return numbered


def _check_limits(text: str) -> None:
    """Refuse YAML that would exhaust the stack by its nesting, or the memory by its aliases."""
    if len(text) > _MOST_BYTES:
        raise ValueError(f"it is longer than {_MOST_BYTES:,} characters")
    depth = aliases = 0
    for event in yaml.parse(text, yaml.BaseLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        elif isinstance(event, yaml.AliasEvent):
            aliases += 1
        if depth > _DEEPEST:
            raise ValueError(f"it is nested more than {_DEEPEST} deep")
        if aliases > _MOST_ALIASES:
            raise ValueError(f"it has more than {_MOST_ALIASES} aliases")


def _paths(name: str, key: str, value: Any) -> list[str]:
    paths = value if isinstance(value, list) else [value]
    if not all(isinstance(path, str) for path in paths):
        raise DataError(
            f"{name} must give {key} as a path or a list of paths, such as images/train."
        )
    return [path for path in paths if path not in _EMPTY]
