"""Resolves and escapes `${...}` interpolations. OmegaConf does all of the resolving."""

import os
import re
from collections.abc import Callable, Container
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

_OPENING = re.compile(r"(\\*)\$\{")
_REFERENCE = re.compile(r"\s*(?:(?P<resolver>[\w.-]+):|(?P<root>[\w-]*)[\w.\[\]-]*\s*(?=[}$])).*\}")
_HYDRA_RESOLVERS = ("now", "hydra", "python_version")


def resolve(config: Any, only: Callable[[str], object] = bool) -> Any:
    """A DictConfig or ListConfig as plain containers, with its interpolations resolved.

    An interpolation stays as written if `only` is false for its text, or if it cannot be resolved.
    """
    plain: Any = OmegaConf.to_container(config)
    _resolve_into(plain, config, only)
    return plain


def _resolve_into(plain: Any, config: Any, only: Callable[[str], object]) -> None:
    keys = plain if isinstance(plain, dict) else range(len(plain))
    for key in keys:
        written = plain[key]
        if isinstance(written, dict | list):
            _resolve_into(written, config[key], only)
        elif isinstance(written, str) and "${" in written and only(written):
            try:
                value = config[key]
                if OmegaConf.is_config(value):
                    value = OmegaConf.to_container(value, resolve=True)
            except OmegaConfBaseException:
                continue
            plain[key] = value


def escape(text: str) -> str:
    """Escape every `${`, so that OmegaConf reads `text` literally."""
    return _OPENING.sub(_escaped, text)


def escape_literals(path: str, names: Container[str] | None) -> str:
    """Escape each `${` that is part of a file's name, and keep real interpolations.

    A `${` is part of the name if that file exists, or if it starts neither a resolver nor one of
    the top-level settings in `names`. If `names` is None, any name may be a setting.
    """

    def escape_if_literal(opening: re.Match[str]) -> str:
        before, after = path[: opening.end()], path[opening.end() :]
        if os.path.lexists(os.path.expanduser(before + after.partition("/")[0])):
            return _escaped(opening)
        is_escaped = len(opening[1]) % 2 == 1
        return opening[0] if is_escaped or _is_interpolation(after, names) else _escaped(opening)

    return _OPENING.sub(escape_if_literal, path)


def _escaped(opening: re.Match[str]) -> str:
    """The backslashes before a `${` must be doubled too."""
    return opening[1] * 2 + r"\${"


def _is_interpolation(after_opening: str, names: Container[str] | None) -> bool:
    reference = _REFERENCE.match(after_opening)
    if not reference or after_opening.startswith("}"):
        return False
    if resolver := reference["resolver"]:
        return resolver in _HYDRA_RESOLVERS or OmegaConf.has_resolver(resolver)
    return names is None or not reference["root"] or reference["root"] in names
