"""How caches identify a decoder: a function from `(data, path, *arguments)` to an array."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from densefeed.fingerprint import fingerprint

_F = TypeVar("_F", bound=Callable[..., Any])


def decoder(
    key: str, corrected: Sequence[str | tuple[str, ...]] = (), bytes_needed: int | None = None
) -> Callable[[_F], _F]:
    """Give a built-in decoder a fixed `key`, so that caches stay valid if the function moves.

    `corrected` has one item for each past change of the decoder's output: the suffixes of the
    affected files, or "" for all files. Each item changes their cache key, so never remove one.
    `bytes_needed` limits the read to the start of the file.
    """

    def mark(decode: _F) -> _F:
        vars(decode).update(key=f"densefeed.{key}", corrected=corrected, bytes_needed=bytes_needed)
        return decode

    return mark


def cache_name(decode: Callable[..., Any], path: str) -> str:
    """A decoder's name in cache keys. For a user's decoder, it includes a digest of the code."""
    name: str | None = getattr(decode, "key", None)
    if not name:
        name = f"{decode.__module__}.{decode.__qualname__}@{fingerprint(decode)}"
    count = sum(map(path.lower().endswith, getattr(decode, "corrected", ())))
    return f"{name}#{count}" if count else name
