"""What densefeed raises and warns with."""

import difflib
import warnings
from collections.abc import Iterable


class ConfigError(ValueError):
    """A setting is wrong. The message names it and gives the fix."""


class DataError(Exception):
    """A file or folder is missing or wrong. The message names it and gives the fix."""


class DataWarning(UserWarning):
    """The run can go on, but not quite as the user may expect."""


def warn(message: str) -> None:
    warnings.warn(message, DataWarning, stacklevel=2)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def suggest(word: object, choices: Iterable[str]) -> str:
    """The end of a message about an unknown `word`: its nearest match, and all the choices."""
    choices = list(choices)
    begun = [choice for choice in choices if choice.startswith(str(word))]
    close = difflib.get_close_matches(str(word), begun or choices, 1, 0 if begun else 0.6)
    return (f"Did you mean {close[0]}? " if close else "") + f"Choose from: {', '.join(choices)}."
