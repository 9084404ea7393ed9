"""Reads the YAML files that Hydra saves. Nothing that they name is imported or run."""

import re
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from densefeed.config.interpolations import resolve
from densefeed.config.options import parse_yaml
from densefeed.study.identity import REPEATS, Settings, flattened, leaves

# The unescaped start of any interpolation other than a plain reference such as ${model.lr}.
_RESOLVER_CALL = re.compile(r"(?<!\\)((?:\\\\)*)\$\{(?!\.*\w+(?:\.\w+)*\})")
_REFERENCE_TO_REPEAT = re.compile(r"\$\{\.*(seed|(dataset\.)?fold)\}")


def read_yaml(path: Path) -> Any:
    try:
        return parse_yaml(path.read_bytes())
    except (OSError, yaml.YAMLError):
        return None


def read_settings(path: Path) -> Settings:
    """A saved config by dotted name, with its references resolved. Empty if it cannot be read."""
    tree = read_yaml(path)
    return flattened(_resolve_references(tree)) if isinstance(tree, dict) else {}


def settings_that_follow_repeats(path: Path) -> Settings:
    """The settings that depend on the seed or the fold, such as `${seed}`, as they were written."""
    try:
        if not _REFERENCE_TO_REPEAT.search(path.read_text("utf-8", "replace")):
            return {}  # the usual case, which needs no parsing
    except OSError:
        return {}
    if not isinstance(tree := read_yaml(path), dict):
        return {}
    first, second = (  # resolve with two seeds and folds, and see which settings change
        dict(leaves(_resolve_references(tree, {"seed": number, "dataset": {"fold": number}})))
        for number in (0, 1)
    )
    following = {name for name in first if first[name] != second.get(name)} - set(REPEATS)
    return {name: value for name, value in leaves(tree) if name in following}


def _resolve_references(tree: dict[str, Any], changes: dict[str, Any] | None = None) -> Any:
    """Hydra's own settings stay as written, since they include the overrides as typed."""
    job = {key: value for key, value in tree.items() if key != "hydra"}
    if "${" not in str(job):
        return tree
    try:
        return tree | resolve(OmegaConf.merge(_escape_resolver_calls(job), changes or {}))
    except OmegaConfBaseException:  # the file has a value that Hydra could not have written
        return tree


def _escape_resolver_calls(node: Any) -> Any:
    if isinstance(node, dict):
        return {key: _escape_resolver_calls(item) for key, item in node.items()}
    if isinstance(node, list):
        return [_escape_resolver_calls(item) for item in node]
    return _RESOLVER_CALL.sub(r"\1\\${", node) if isinstance(node, str) else node
