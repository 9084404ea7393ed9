"""The exceptions and warnings of densefeed, and helpers for their messages."""

import difflib
import errno
import re
import shlex
import warnings
from collections.abc import Iterable, Sequence
from contextvars import ContextVar

_setting_owner = ContextVar("setting_owner", default="dataset")
# The prefix of a setting that a mixture's part or a `val_dataset` has under its own key.
_SETTING = re.compile(r"(?<![^\s('])dataset\.(?!exclude|parts|root)(?=[a-z])")
# Control characters other than tab and newline, and the marks that reverse the direction of text.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: object) -> str:
    """`text` with its control characters spelled out, so that a terminal does not act on them."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], str(text))


def override(name: str, value: object) -> str:
    """`name=value` for a message, quoted so that it can be pasted into a shell."""
    return shlex.quote(f"{name}={value}")


class _UserError(Exception):
    """An error that the user can fix. The command line prints it without a traceback."""

    def __str__(self) -> str:
        return printable(super().__str__())


class ConfigError(_UserError, ValueError):
    """A setting is wrong. The message names it and gives the fix."""


class DataError(_UserError):
    """A file or folder is missing or wrong. The message names it and gives the fix."""

    parts: tuple[str, str, str] | None = None
    """The message's file, cause and fix, if the error was made by `file_error`."""


class OutageError(_UserError):
    """A server cannot be reached. It is not a DataError, so no file is taken to be faulty."""


class WorkerError(RuntimeError):
    """A worker process has died, or could not be started."""


class DataWarning(UserWarning):
    """The run can go on, but not quite as the user may expect."""


NOT_CONVERTED = "Masks must be as downloaded, not converted."
RESTORE = "Restore it from the download, or leave the sample out with dataset.exclude."


def file_error(path: object, cause: str, fix: str) -> DataError:
    error = DataError(f"{path} {cause}. {fix}")
    error.parts = (printable(path), printable(cause), printable(fix))
    return error


def damaged(path: object, problem: str) -> DataError:
    return file_error(path, problem, RESTORE)


def warn(message: str) -> None:
    warnings.warn(printable(renamed(message, _setting_owner.get())), DataWarning, stacklevel=2)


def explanation(error: BaseException) -> str | None:
    """The message for an error that the user can fix. None for any other error."""
    if isinstance(error, _UserError):
        return str(error)
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, OSError) and cause.errno in (errno.ENOSPC, errno.EDQUOT):
            return printable(
                f"The disk is full, so {cause.filename or 'a file'} cannot be written"
                f" ({cause.strerror}). Free some space, or move the output with hydra.run.dir,"
                " hydra.sweep.dir, prediction_dir or cache.dir."
            )
        cause = cause.__cause__ or cause.__context__
    return None


def renamed(message: str, where: str) -> str:
    """Replace the `dataset.` prefix of each setting in `message` with `where`."""
    return _SETTING.sub(lambda _: f"{where}.", message)


class Naming:
    """A context in which errors and warnings write a setting's prefix `dataset` as `where`.

    If a `sample` is given, each error starts with its id. This is a class because `contextmanager`
    would let a StopIteration through, which would end the epoch silently.
    """

    def __init__(self, where: str, sample: str | None = None) -> None:
        self._where = where
        self._sample = sample

    def __enter__(self) -> None:
        self._token = _setting_owner.set(self._where)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        _setting_owner.reset(self._token)
        if not isinstance(error, Exception) or isinstance(error, OutageError):
            return
        start = "" if self._sample is None else f"Sample {self._sample}: "
        if isinstance(error, ConfigError | DataError):
            if (text := start + renamed(str(error), self._where)) != str(error):
                error_type = DataError if isinstance(error, DataError) else ConfigError
                raise error_type(text) from None
        elif start:
            raise RuntimeError(printable(f"{start}{type(error).__name__}: {error}")) from error


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(names: Sequence[str], most: int = 5) -> str:
    """The first few names for a message, and how many more there are."""
    named, more = ", ".join(names[:most]), len(names) - most
    return f"{named} and {more:,} more" if more > 0 else named


def suggest(word: object, choices: Iterable[str]) -> str:
    """The end of a message about an unknown `word`: its nearest match, and all the choices."""
    choices = list(choices)
    longer = [choice for choice in choices if choice.startswith(str(word))]
    close = difflib.get_close_matches(str(word), longer or choices, 1, cutoff=0 if longer else 0.6)
    listed = f"Choose from: {', '.join(choices)}."
    return f"Did you mean {close[0]}? {listed}" if close else listed
