"""A JSON file of any size, one value at a time. The standard library parses the values."""

import codecs
import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

from densefeed.errors import DataError
from densefeed.storage.store import Store
from densefeed.storage.text import without_bom

_LONGEST_VALUE = 1 << 25  # so that a damaged file is not read to its end before it is refused
_SPACE = re.compile(r"[ \t\r\n]*")
_PARSER = json.JSONDecoder()


class JsonStream:
    """`fix` ends the message for a file that is not JSON."""

    def __init__(self, store: Store, path: str, fix: str) -> None:
        self._name, self._fix = store.name(path), fix
        self._text, self._at, self._passed = "", 0, 0
        self._run = 1 << 16  # characters
        pieces = store.pieces(path)
        first = map(without_bom, itertools.islice(pieces, 1))
        self._texts = codecs.iterdecode(itertools.chain(first, pieces), "utf-8")

    def items(self) -> Iterator[Any]:
        """The values of the list that comes next."""
        for _ in self._entries("[", "]"):
            yield from self._objects() or [self.value()]

    def keys(self) -> Iterator[str]:
        """The keys of the object that comes next. Take each one's value before going on."""
        for _ in self._entries("{", "}"):
            key = self.value()
            self._take(":")
            yield str(key)

    def value(self) -> Any:
        while True:
            self._peek()
            try:
                value, end = _PARSER.raw_decode(self._text, self._at)
            except (ValueError, RecursionError) as error:
                if len(self._text) - self._at > _LONGEST_VALUE or not self._refill():
                    raise self._refusal(getattr(error, "msg", "It is nested too deeply")) from None
            else:
                if end < len(self._text) - 2 or not self._refill():  # 1.5e+3 may be cut after +
                    self._at = end
                    return value

    def end(self) -> None:
        if self._peek():
            raise self._refusal("There is more after the end")

    def _objects(self) -> list[Any]:
        """A run of a list's objects in one call, which is faster. Nothing if that fails."""
        end = self._text.rfind("},", self._at, self._at + self._run) + 1
        try:
            objects: list[Any] = json.loads(f"[{self._text[self._at : end]}]")
        except (ValueError, RecursionError):  # that was the end of an inner one, or within a text
            self._run = 0
            return []
        self._at = max(self._at, end)
        return objects

    def _entries(self, start: str, end: str) -> Iterator[None]:
        self._take(start)
        if self._peek() == end:
            self._at += 1
            return
        yield
        while self._take("," + end) == ",":
            yield

    def _take(self, allowed: str) -> str:
        if not (found := self._peek()) or found not in allowed:
            raise self._refusal(f"Expecting {' or '.join(allowed)}")
        self._at += 1
        return found

    def _peek(self) -> str:
        """The next character that is no space, or "" at the file's end."""
        while True:
            self._at = _SPACE.match(self._text, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._refill():
                return self._text[self._at : self._at + 1]

    def _refill(self) -> bool:
        try:
            self._text = self._text[self._at :] + next(self._texts)
        except StopIteration:
            return False
        except UnicodeDecodeError:
            raise self._refusal("It is not UTF-8") from None
        self._passed, self._at = self._passed + self._at, 0
        return True

    def _refusal(self, problem: str) -> DataError:
        return DataError(
            f"{self._name} is cut short, or is not the JSON that is expected"
            f" ({problem.removesuffix(' at')}, from character {self._passed + self._at:,} on)."
            f" {self._fix}"
        )
