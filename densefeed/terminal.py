"""Prints to the terminal. Rich's markup is switched off, since the text may be the user's."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

from rich import box
from rich.console import Console
from rich.progress import track
from rich.table import Table

from densefeed.errors import printable

T = TypeVar("T")
_LONGEST_WHOLE_WORD = 48  # a table may break longer ones, such as paths


def _console(error: bool = False) -> Console:
    console = Console(stderr=error, markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 120
    return console


def _escaped(text: object, console: Console) -> str:
    """Escape control codes, and characters that the terminal's encoding lacks."""
    return printable(text).encode(console.encoding, "backslashreplace").decode(console.encoding)


def say(text: str, style: str | None = None, *, error: bool = False) -> None:
    console = _console(error)
    console.print(_escaped(text, console), style=style, soft_wrap=True)


def show_table(title: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    console = _console()
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    names, *body = ([_escaped(cell, console) for cell in row] for row in (header, *rows))
    for column, name in enumerate(names):
        words = " ".join([name, *(row[column] for row in body if column < len(row))]).split()
        longest = min(max(map(len, words), default=0), _LONGEST_WHOLE_WORD)
        table.add_column(name, overflow="fold", min_width=longest)
    for row in body:
        table.add_row(*row)
    say(f"\n{title}", "bold")
    console.print(table, crop=False)


def with_progress(items: Iterable[T], total: int, description: str) -> Iterator[T]:
    yield from track(items, printable(description), total, console=_console(error=True))
