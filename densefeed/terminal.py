"""Prints to the terminal. Rich's markup is switched off, since the text may be the user's."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.progress import track
from rich.table import Table

from densefeed.errors import printable

T = TypeVar("T")
_COLUMN_GAP = 3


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
    room = console.width - _COLUMN_GAP * (len(names) - 1)
    columns = list(itertools.zip_longest(names, *body, fillvalue=""))
    for name, width in zip(names, _widths(columns, room), strict=True):
        table.add_column(name, overflow="fold", width=width)
    for row in body:
        table.add_row(*row)
    say(f"\n{title}", "bold")
    console.print(table)


def _widths(columns: Sequence[Sequence[str]], room: int) -> list[int]:
    """Column widths that fit into `room`. A word is broken only if wrapping at spaces fails."""
    widths = [max(map(cell_len, cells)) for cells in columns]
    words = [max(map(cell_len, " ".join(cells).split()), default=0) for cells in columns]
    for _ in range(sum(widths) - room):
        spare = [width - word for width, word in zip(widths, words, strict=True)]
        ranking = spare if max(spare) > 0 else widths
        widths[ranking.index(max(ranking))] -= 1
    return [max(width, 1) for width in widths]


def with_progress(items: Iterable[T], total: int, description: str) -> Iterator[T]:
    yield from track(items, printable(description), total, console=_console(error=True))
