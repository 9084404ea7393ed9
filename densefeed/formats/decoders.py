"""What the caches know of a decoder: a function of `(data, path, *arguments)` to an array."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from densefeed.formats.fingerprint import fingerprint

_F = TypeVar("_F", bound=Callable[..., Any])


def decoder(
    key: str, corrected: Sequence[str | tuple[str, ...]] = (), bytes_needed: int | None = None
) -> Callable[[_F], _F]:
    """Gives a decoder of ours the `key` that stored caches know it by, wherever it moves.

    `corrected` has an item for each change of its values: the suffixes of the files concerned, or
    "" for all. Their entries get a new key, so never take one away.
    """

    def mark(decode: _F) -> _F:
        vars(decode).update(key=f"densefeed.{key}", corrected=corrected, bytes_needed=bytes_needed)
        return decode

    return mark


def cache_name(decode: Callable[..., Any], path: str) -> str:
    """The name of a user's decoder changes with its code, and with all that it calls."""
    name: str | None = getattr(decode, "key", None)
    if not name:
        name = f"{decode.__module__}.{decode.__qualname__}@{fingerprint(decode)}"
    count = sum(map(path.lower().endswith, getattr(decode, "corrected", ())))
    return f"{name}#{count}" if count else name
