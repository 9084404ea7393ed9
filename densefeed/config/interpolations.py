"""Tells a `${...}` that stands for a value from one that is part of a path's name."""

import os
import re
from collections.abc import Container
from importlib import resources

import yaml
from omegaconf import OmegaConf

_OPENING = re.compile(r"(\\*)\$\{")
_REFERENCE = re.compile(r"\s*(?:(?P<resolver>[\w.-]+):|(?P<root>[\w-]*)[\w.\[\]-]*\s*(?=[}$])).*\}")
_HYDRAS_RESOLVERS = ("now", "hydra", "python_version")


def top_level_names() -> set[str]:
    conf = resources.files("densefeed.conf")
    names = {"hydra", "recipe", "val_dataset", *(entry.name for entry in conf.iterdir())}
    for root in ("config.yaml", "cli.yaml"):
        names |= yaml.safe_load((conf / root).read_text(encoding="utf-8")).keys()
    return names


def escape_literals(path: str, names: Container[str] | None) -> str:
    """Escape each `${` that is on disk as typed, or that starts no resolver and none of `names`.

    With no `names`, any name may be a setting's.
    """

    def escaped(opening: re.Match[str]) -> str:
        folder = path[: opening.end()] + path[opening.end() :].partition("/")[0]
        on_disk = os.path.lexists(os.path.expanduser(folder))
        escaped_already = len(opening[1]) % 2
        if on_disk or not (escaped_already or _refers(path[opening.end() :], names)):
            return opening[1] * 2 + r"\${"
        return opening[0]

    return _OPENING.sub(escaped, path)


def _refers(text: str, names: Container[str] | None) -> bool:
    if not (reference := _REFERENCE.match(text)) or text.startswith("}"):
        return False
    if resolver := reference["resolver"]:
        return resolver in _HYDRAS_RESOLVERS or OmegaConf.has_resolver(resolver)
    return names is None or not reference["root"] or reference["root"] in names
