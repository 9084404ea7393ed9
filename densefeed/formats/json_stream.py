"""Reads a JSON file of any size from a store, one value at a time.

ijson does the parsing. This module adds what it refuses: a byte-order mark, NaN and Infinity.
"""

import codecs
import re
from collections.abc import Iterator
from typing import Any

import ijson

from densefeed.errors import DataError
from densefeed.storage.store import Store

_CHUNK_BYTES = 1 << 14  # ijson builds all the values of a chunk at once
_DEEPEST = 1000  # ijson's memory grows with the square of the depth of nesting
# Python writes these numbers, though JSON has none of them. Once they are quoted, ijson reads them
# as text, which `float` and NumPy convert back.
_NOT_FINITE = re.compile(r"(?:NaN|-?Infinity)(?=\s*[,\]}])")
_HELD_BACK = "NaN-Infinity \t\r\n"  # the characters of such a number, which a chunk's end may cut


def read_list(store: Store, path: str, fix: str) -> Iterator[Any]:
    """The items of a file that holds a list. `fix` ends the message for an invalid file."""
    return _parsed(store, path, fix, "[", ijson.items, "item")


def read_mapping(store: Store, path: str, key: str, fix: str) -> Iterator[tuple[str, Any]]:
    """The keys and values of the object that the file has under `key`."""
    return _parsed(store, path, fix, "{", ijson.kvitems, key)


def _parsed(store: Store, path: str, fix: str, start: str, parse: Any, key: str) -> Iterator[Any]:
    try:
        yield from parse(ijson.from_iter(_checked(store.pieces(path), start)), key, use_float=True)
    except (ijson.JSONError, UnicodeError) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise DataError(
            f"{store.name(path)} is cut short, or is not the JSON that is expected ({cause}). {fix}"
        ) from None


def _checked(pieces: Iterator[bytes], start: str) -> Iterator[bytes]:
    """The file in small chunks that ijson can parse safely. It must begin with `start`."""
    chunks = (p[at : at + _CHUNK_BYTES] for p in pieces for at in range(0, len(p), _CHUNK_BYTES))
    rest, depth = "", 0
    for chunk in codecs.iterdecode(chunks, "utf-8-sig"):
        chunk = rest + chunk
        text = chunk.rstrip(_HELD_BACK)
        rest = chunk[len(text) :]
        if not text:
            continue
        if not text.lstrip().startswith(start):
            raise ijson.JSONError(f"it does not begin with {start}")
        start = ""
        depth += text.count("[") + text.count("{") - text.count("]") - text.count("}")
        if depth > _DEEPEST:
            raise ijson.JSONError("it is nested too deeply")
        if "NaN" in text or "Infinity" in text:
            text = _NOT_FINITE.sub(r'"\g<0>"', text)
        yield text.encode()
    yield rest.encode()
