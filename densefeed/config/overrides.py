"""Rewrites overrides as people type them into what Hydra's grammar accepts."""

import re
from collections.abc import Iterable

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from densefeed.config.options import option_names

# Settings that hold a path or an id, which must stay text even if it looks like a number or a list.
_TEXT_SETTING = re.compile(
    r"(.*[._])?(root|dir|path|file)|(.*\.)?(exclude|unlabelled|mask_suffix)|init_from|command\.id"
)
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_TOKEN = re.compile(_QUOTED + r"|\$\{[^}]*\}|[^\[\]{},:\s][^\[\]{},:]*")
_PLAIN_TOKEN = re.compile(r"[\w/\-+.$%*@?| ]+", re.ASCII)


def prepare(words: Iterable[str], *, sweep: bool = False) -> list[str]:
    """Quote what needs it. In a `sweep`, commas still separate values."""
    return [_prepare(word, sweep) for word in words]


def _prepare(word: str, sweep: bool) -> str:
    key, equals, value = word.partition("=")
    if not equals or key.startswith("-") or not value:
        return word
    if key == "val_dataset":  # the dataset group, mounted a second time
        key = "dataset@val_dataset"
    if option_names(key.partition("@")[0]) and not value.endswith(")"):  # but for glob(*)
        # An option's name is text, though it may read as null, a switch or a number.
        names = ("none" if name == "null" else name for name in value.split(","))
        plain = re.compile(r"(?!true$|false$|nan$|inf$)[a-z][\w/]*", re.ASCII)
        return f"{key}={','.join(n if plain.fullmatch(n) else _quote(n) for n in names)}"
    if re.match(_QUOTED, value) or "${" in value:
        return word
    if _TEXT_SETTING.fullmatch(key.lstrip("+")):
        if key.endswith("exclude") and re.fullmatch(r"\[.*\]", value):
            ids = re.findall(_QUOTED + r"|[^,\s][^,]*", value[1:-1])
            return f"{key}=[{','.join(_quote(name.strip()) for name in ids)}]"
    elif _parses(word):
        return word
    elif value[0] in "[{":
        return f"{key}={_TOKEN.sub(lambda token: _quote_unless_plain(token[0]), value)}"
    return f"{key}={','.join(map(_quote, value.split(',') if sweep else [value]))}"


def _parses(word: str) -> bool:
    try:
        OverridesParser.create().parse_overrides([word])
    except HydraException:
        return False
    return word.isascii()


def _quote(text: str) -> str:
    if text == "null" or re.fullmatch(_QUOTED, text):
        return text
    return QuotedString(text, Quote.single).with_quotes()


def _quote_unless_plain(token: str) -> str:
    return token if _PLAIN_TOKEN.fullmatch(token) or "${" in token else _quote(token.strip())
