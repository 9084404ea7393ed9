"""Writes overrides in Hydra's grammar, from what a user types or from Python keywords."""

import itertools
import numbers
import os
import re
import shlex
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from densefeed.config.interpolations import escape_literals
from densefeed.config.options import option_names, read_option, read_root, top_level_names
from densefeed.errors import ConfigError
from densefeed.storage.urls import LOCATIONS, listed, refuse_credentials

RENAMED = {"cache_dir": "cache.dir", "cache_max_gb": "cache.max_gb"}
"""The constructor arguments that have another name in the config."""

# Settings that hold a path or an id, which must stay text even if it looks like a number or a list.
_TEXT_SETTING = re.compile(
    r"(.*[._])?(root|dir|path|file)|(.*\.)?(exclude|unlabelled|mask_suffix)|init_from|command\.id"
    r"|.*\.(scene_pattern|annotations|manifest)|command\.runs"
)
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_TOKEN = re.compile(_QUOTED + r"|\w+://[^\[\]{},]*|\$\{[^}]*\}|[^\[\]{},:\s][^\[\]{},:]*")
_PLAIN_TOKEN = re.compile(r"[\w/\-+.$%*@?| ]+", re.ASCII)
_PLAIN_OPTION = re.compile(r"(?!true$|false$|nan$|inf$)[a-z][\w/]*", re.ASCII)
_SWEPT_PATH = re.compile(_QUOTED + r"|(?:\$\{[^}]*\}|[^,])+")
_SWEPT_ROOT = re.compile(rf"\[(?:{_QUOTED}|[^]])*\](?=,|$)|{_SWEPT_PATH.pattern}")
_ADDS_CONFIGS = re.compile("--config-|-c[dnp]|hydra.searchpath")
_MAX_DEPTH = 24  # Hydra and OmegaConf recurse, and deeper nesting overflows the stack


def parse(text: str) -> Override | None:
    """The override as Hydra parses it, or None if Hydra's grammar rejects it."""
    try:
        return OverridesParser.create().parse_overrides([text])[0]
    except (HydraException, ValueError):  # Python raises ValueError for a number with many digits
        return None


def prepare(overrides: Iterable[str], *, sweep: bool = False) -> list[str]:
    """Quote the values that Hydra would misread. In a `sweep`, commas still separate values."""
    overrides = list(overrides)
    names = None  # the user's own configs may define any name
    if not any(map(_ADDS_CONFIGS.match, overrides)):
        names = top_level_names() | {re.split("[.=]", text.lstrip("+"))[0] for text in overrides}
    return [_check_depth(_prepare(text, sweep, names)) for text in overrides]


def as_typed(words: Sequence[str]) -> str:
    """A command's words for a POSIX shell, without the quotes that `prepare` would add again."""
    return " ".join(_as_typed(word, sweep="-m" in words) for word in words)


def _as_typed(word: str, sweep: bool) -> str:
    bare = word.replace("'", "")
    if bare != word and "${" not in word and _prepare(bare, sweep, None) == word:
        word = bare
    if "'" in word and not re.search(r'["$`\\!]', word):  # a shell expands these in double quotes
        return f'"{word}"'
    return shlex.quote(word)


def _prepare(text: str, sweep: bool, names: Container[str] | None) -> str:
    """Quote one override. `names` are the keys that `${...}` may refer to, or None for any key."""
    key, _, value = text.partition("=")
    if key.startswith("-") or not value:
        return text
    if LOCATIONS.fullmatch(key.lstrip("+~")) or re.search(r"root\s*[:=]", value):
        refuse_credentials(value, key.lstrip("+~"))  # before Hydra saves or prints the override
    if key == "baseline":  # its value is a list of overrides, whose commas do not make a sweep
        return f"{key}={_quote(value)}"
    if key == "val_dataset":  # the dataset group, mounted a second time
        key = "dataset@val_dataset"
    is_function = value.endswith(")")  # such as glob(*)
    if option_names(key.partition("@")[0]) and not is_function:
        return f"{key}={','.join(map(_quote_option, value.split(',')))}"
    if re.fullmatch(r"(.*[._])?root", key) and "[" in value:
        roots = _SWEPT_ROOT.findall(value) if sweep else [value]
        if any(map(listed, roots)):
            return f"{key}={','.join(_quote_root(root, names) for root in roots)}"
    is_text = _TEXT_SETTING.fullmatch(key.lstrip("+"))
    is_list = key.endswith(("exclude", "command.runs")) and value[0] == "["
    if "${" in value and is_text and not is_list:
        paths = _SWEPT_PATH.findall(value) if sweep else [value]
        return f"{key}={','.join(_quote_path(path, names) for path in paths)}"
    if re.match(_QUOTED, value) or "${" in value:
        return text
    if is_text:
        if is_list and value.endswith("]"):
            ids = re.findall(_QUOTED + r"|[^,\s][^,]*", value[1:-1])
            return f"{key}=[{','.join(_quote(name.strip()) for name in ids)}]"
    elif parse(_check_depth(text)) and text.isascii():
        return text
    elif value[0] in "[{":
        return f"{key}={_TOKEN.sub(_quote_token, value)}"
    return f"{key}={','.join(map(_quote, value.split(',') if sweep else [value]))}"


def _check_depth(text: str) -> str:
    key, _, value = text.partition("=")
    # Brackets in quoted text do not nest, unless the text has an interpolation.
    unquoted = re.sub(_QUOTED, lambda quoted: quoted[0] if "${" in quoted[0] else "", value)
    brackets = re.findall(r"\$\{|[][{}()]", unquoted)
    depths = itertools.accumulate(-1 if bracket in "]})" else 1 for bracket in brackets)
    depth = key.count(".") + key.count("[") + max(depths, default=0)
    if depth > _MAX_DEPTH and not key.startswith("-"):
        raise ConfigError(
            f"{text[:40]}... is nested more than {_MAX_DEPTH} deep. Check its dots and brackets, or"
            " quote it if it is text."
        )
    return text


def _quote(text: str) -> str:
    if text == "null" or re.fullmatch(_QUOTED, text):
        return text
    return QuotedString(text, Quote.single).with_quotes()


def _quote_option(name: str) -> str:
    """An option's name is text, even if it looks like null, a boolean or a number."""
    if name == "null":
        return "none"
    return name if _PLAIN_OPTION.fullmatch(name) else _quote(name)


def _quote_path(path: str, names: Container[str] | None) -> str:
    if re.fullmatch(_QUOTED, path):
        return path[0] + escape_literals(path[1:-1], names) + path[0]
    return _quote(escape_literals(path, names))


def _quote_root(root: str, names: Container[str] | None) -> str:
    if (paths := listed(root)) is None:
        return _quote_path(root, names)
    return f"[{','.join(_quote_path(path, names) for path in paths)}]"


def _quote_token(match: re.Match[str]) -> str:
    token = match[0]
    return token if _PLAIN_TOKEN.fullmatch(token) or "${" in token else _quote(token.strip())


def from_keywords(settings: Mapping[str, Any]) -> list[str]:
    """The overrides for the keyword arguments of `load`."""
    overrides = []
    for name, value in settings.items():
        if not option_names(name):
            overrides.append(f"{_config_key(name)}={_as_text(value, name)}")
        elif isinstance(value, str) or value is None:
            overrides.append(f"{name}={value or 'none'}")
        else:
            raise ConfigError(
                f"{name} is {value!r}, but load takes the name of an option. Give an object to"
                f" the DataModule's constructor, or set dm.{name} afterwards."
            )
    return overrides


def _config_key(keyword: str) -> str:
    """The keyword's key in the config. For example, `root` is `dataset.root`."""
    if "." in keyword or keyword in top_level_names():
        return keyword
    datasets = (read_option("dataset", name) for name in option_names("dataset"))
    if keyword in read_root()["dataset"] or any(keyword in dataset for dataset in datasets):
        return f"dataset.{keyword}"
    return RENAMED.get(keyword, keyword)


def _as_text(value: Any, name: str) -> str:
    value = value.tolist() if hasattr(value, "tolist") else value
    if value is None or isinstance(value, numbers.Real):
        return "null" if value is None else str(value)
    if isinstance(value, str | os.PathLike):
        return QuotedString(os.fspath(value), Quote.single).with_quotes()
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{key}:{_as_text(item, name)}" for key, item in value.items()) + "}"
    if isinstance(value, Sequence):
        return f"[{','.join(_as_text(item, name) for item in value)}]"
    raise ConfigError(
        f"{name} holds {value!r}, but load takes numbers, text, paths, lists and dicts. Give an"
        " object to the DataModule's constructor."
    )
