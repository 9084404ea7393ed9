"""Reads the YAML files that Hydra saves. Nothing that they name is imported or run."""

import re
from pathlib import Path
from typing import Any

import yaml

from densefeed.study.identity import REPEATS, Settings, flattened, leaves

_REFERENCE = re.compile(r"\$\{(\.*)([\w.]+)\}")
_MENTION_OF_A_REPEAT = re.compile(r"\$\{\.*(seed|(dataset\.)?fold)\}")
_DEEPEST = 8
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def read_yaml(path: Path) -> Any:
    try:
        return yaml.load(path.read_bytes(), _Loader)
    except (OSError, yaml.YAMLError):
        return None


def read_settings(path: Path) -> Settings:
    """A saved config by dotted name, with its references resolved. Empty if it cannot be read."""
    if not isinstance(tree := read_yaml(path), dict):
        return {}
    return flattened(_resolved(tree, [], dict(leaves(tree))))


def settings_that_follow_repeats(path: Path) -> Settings:
    """Those that refer to the seed or the fold, such as `model.seed=${seed}`, as written."""
    try:
        if not _MENTION_OF_A_REPEAT.search(path.read_text("utf-8", "replace")):
            return {}  # the usual case, which needs no parsing
    except OSError:
        return {}
    written = dict(leaves(tree)) if isinstance(tree := read_yaml(path), dict) else {}
    return {name: written[name] for name in written if _follows_a_repeat(name, written)}


def _target(reference: re.Match[str], name: str) -> str:
    dots, path = reference.groups()
    return ".".join([*name.split(".")[: -len(dots)], path]) if dots else path


def _follows_a_repeat(name: str, written: Settings, depth: int = 0) -> bool:
    targets = (_target(found, name) for found in _REFERENCE.finditer(str(written.get(name))))
    return depth < _DEEPEST and any(
        target in REPEATS or _follows_a_repeat(target, written, depth + 1) for target in targets
    )


def _resolved(node: Any, place: list[str], written: Settings, depth: int = 0) -> Any:
    if isinstance(node, dict):
        return {key: _resolved(item, [*place, str(key)], written) for key, item in node.items()}
    if not isinstance(node, str) or depth == _DEEPEST:
        return node

    def value(reference: re.Match[str]) -> Any:
        if (target := _target(reference, ".".join(place))) not in written:
            return reference[0]
        return _resolved(written[target], target.split("."), written, depth + 1)

    if whole := _REFERENCE.fullmatch(node):
        return value(whole)
    return _REFERENCE.sub(lambda reference: str(value(reference)), node)
