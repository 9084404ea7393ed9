"""What the caches know of a decoder: a function of `(data, path, *arguments)` to an array."""

import functools
import zlib
from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any, TypeVar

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
    name = getattr(decode, "key", None) or _name_of_a_users(decode)
    count = sum(map(path.lower().endswith, getattr(decode, "corrected", ())))
    return f"{name}#{count}" if count else name


@functools.lru_cache(maxsize=64)
def _name_of_a_users(decode: Callable[..., Any]) -> str:
    """It changes with the function's own code, so that a correction is not served old values."""

    def text(code: Any) -> str:
        if isinstance(code, frozenset):  # whose order differs between processes
            return repr(sorted(map(repr, code)))
        if not isinstance(code, CodeType):
            return repr(code)
        return f"{code.co_code.hex()}{code.co_names}{[*map(text, code.co_consts)]}"

    checksum = zlib.crc32(text(getattr(decode, "__code__", None)).encode())
    return f"{decode.__module__}.{decode.__qualname__}@{checksum:x}"
