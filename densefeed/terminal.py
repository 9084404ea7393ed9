"""Prints to the terminal. Rich's markup is switched off, since the text may be the user's."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

from rich import box
from rich.console import Console
from rich.progress import track
from rich.table import Table

from densefeed.errors import printable

T = TypeVar("T")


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
    for name in header:
        table.add_column(_escaped(name, console), overflow="fold")
    for row in rows:
        table.add_row(*(_escaped(cell, console) for cell in row))
    say(f"\n{title}", "bold")
    console.print(table)


def with_progress(items: Iterable[T], total: int, description: str) -> Iterator[T]:
    yield from track(items, printable(description), total, console=_console(error=True))
