"""Rewrites overrides as people type them into what Hydra's grammar accepts."""

import itertools
import re
from collections.abc import Container, Iterable

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from densefeed.config.interpolations import escape_literals, top_level_names
from densefeed.config.options import option_names
from densefeed.errors import ConfigError
from densefeed.storage.urls import LOCATIONS, listed, refuse_credentials

# Settings that hold a path or an id, which must stay text even if it looks like a number or a list.
_TEXT_SETTING = re.compile(
    r"(.*[._])?(root|dir|path|file)|(.*\.)?(exclude|unlabelled|mask_suffix)|init_from|command\.id"
    r"|.*\.(scene_pattern|annotations|manifest)|command\.runs"
)
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_TOKEN = re.compile(_QUOTED + r"|\w+://[^\[\]{},]*|\$\{[^}]*\}|[^\[\]{},:\s][^\[\]{},:]*")
_PLAIN_TOKEN = re.compile(r"[\w/\-+.$%*@?| ]+", re.ASCII)
_SWEPT_PATH = re.compile(_QUOTED + r"|(?:\$\{[^}]*\}|[^,])+")
_SWEPT_ROOT = re.compile(rf"\[(?:{_QUOTED}|[^]])*\](?=,|$)|{_SWEPT_PATH.pattern}")
_DEEPEST = 24  # Hydra and OmegaConf recurse, and run out of stack


def prepare(words: Iterable[str], *, sweep: bool = False) -> list[str]:
    """Quote what needs it. In a `sweep`, commas still separate values."""
    words = list(words)
    names = None  # configs of the user's own may hold any name
    if "${" in "".join(words) and not any(
        re.match("--config-|-c[dnp]|hydra.searchpath", w) for w in words
    ):
        names = top_level_names() | {re.split("[.=]", word.lstrip("+"))[0] for word in words}
    return [_refuse_deep(_prepare(word, sweep, names)) for word in words]


def _prepare(word: str, sweep: bool, names: Container[str] | None) -> str:
    key, equals, value = word.partition("=")
    if not equals or key.startswith("-") or not value:
        return word
    if LOCATIONS.fullmatch(key.lstrip("+~")) or re.search(r"root\s*[:=]", value):
        refuse_credentials(value, key.lstrip("+~"))  # before Hydra saves or prints the word
    if key == "baseline":  # a variant's words, whose commas are no sweep
        return f"{key}={_quote(value)}"
    if key == "val_dataset":  # the dataset group, mounted a second time
        key = "dataset@val_dataset"
    if option_names(key.partition("@")[0]) and not value.endswith(")"):  # but for glob(*)
        # An option's name is text, though it may read as null, a switch or a number.
        options = ("none" if name == "null" else name for name in value.split(","))
        plain = re.compile(r"(?!true$|false$|nan$|inf$)[a-z][\w/]*", re.ASCII)
        return f"{key}={','.join(n if plain.fullmatch(n) else _quote(n) for n in options)}"
    if re.fullmatch(r"(.*[._])?root", key) and "[" in value:
        roots = _SWEPT_ROOT.findall(value) if sweep else [value]
        if any(map(listed, roots)):
            return f"{key}={','.join(_quote_root(root, names) for root in roots)}"
    is_list = key.endswith(("exclude", "command.runs")) and value[0] == "["
    if "${" in value and _TEXT_SETTING.fullmatch(key.lstrip("+")) and not is_list:
        paths = _SWEPT_PATH.findall(value) if sweep else [value]
        return f"{key}={','.join(_quote_with_references(path, names) for path in paths)}"
    if re.match(_QUOTED, value) or "${" in value:
        return word
    if _TEXT_SETTING.fullmatch(key.lstrip("+")):
        if is_list and re.fullmatch(r"\[.*\]", value):
            ids = re.findall(_QUOTED + r"|[^,\s][^,]*", value[1:-1])
            return f"{key}=[{','.join(_quote(name.strip()) for name in ids)}]"
    elif _parses(_refuse_deep(word)):
        return word
    elif value[0] in "[{":
        return f"{key}={_TOKEN.sub(lambda token: _quote_unless_plain(token[0]), value)}"
    return f"{key}={','.join(map(_quote, value.split(',') if sweep else [value]))}"


def _refuse_deep(word: str) -> str:
    key, _, value = word.partition("=")
    brackets = re.findall(r"\$\{|[][{}()]", re.sub(_QUOTED, lambda q: q[0] * ("${" in q[0]), value))
    depths = itertools.accumulate(-1 if bracket in "]})" else 1 for bracket in brackets)
    if (
        not key.startswith("-")
        and key.count(".") + key.count("[") + max(depths, default=0) > _DEEPEST
    ):
        raise ConfigError(
            f"{word[:40]}... is nested more than {_DEEPEST} deep. Check its dots and brackets, or"
            " quote it if it is text."
        )
    return word


def _quote_with_references(path: str, names: Container[str] | None) -> str:
    if re.fullmatch(_QUOTED, path):
        return path[0] + escape_literals(path[1:-1], names) + path[0]
    return _quote(escape_literals(path, names))


def _quote_root(root: str, names: Container[str] | None) -> str:
    if (paths := listed(root)) is None:
        return _quote_with_references(root, names)
    return f"[{','.join(_quote_with_references(path, names) for path in paths)}]"


def _parses(word: str) -> bool:
    try:
        OverridesParser.create().parse_overrides([word])
    except (HydraException, ValueError):  # the latter for more digits than Python reads
        return False
    return word.isascii()


def _quote(text: str) -> str:
    if text == "null" or re.fullmatch(_QUOTED, text):
        return text
    return QuotedString(text, Quote.single).with_quotes()


def _quote_unless_plain(token: str) -> str:
    return token if _PLAIN_TOKEN.fullmatch(token) or "${" in token else _quote(token.strip())
