"""The names under which the cache keeps what each decoder gives."""

from collections.abc import Callable
from typing import Any, TypeVar

_F = TypeVar("_F", bound=Callable[..., Any])


def corrected(*suffixes: str) -> Callable[[_F], _F]:
    """Marks a decoder whose values have changed for files with these suffixes, or for all files.

    Their entries get a new key, so that no old cache serves the wrong values. Add one mark for
    each correction, and never take one away.
    """

    def mark(decode: _F) -> _F:
        vars(decode).setdefault("corrections", []).append(suffixes or "")
        return decode

    return mark


def cache_name(decode: Callable[..., Any], path: str) -> str:
    count = sum(map(path.lower().endswith, getattr(decode, "corrections", ())))
    return f"{decode.__module__}.{decode.__qualname__}{f'#{count}' if count else ''}"
