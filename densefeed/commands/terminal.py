"""Output for people. Nothing here is read as markup, since it may hold users' text."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

from rich import box
from rich.console import Console
from rich.progress import track
from rich.table import Table

T = TypeVar("T")


def _console(error: bool = False) -> Console:
    console = Console(stderr=error, markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 120
    return console


def say(text: str, style: str | None = None, *, error: bool = False) -> None:
    console = _console(error)
    # A file's name may hold what the terminal's encoding cannot.
    printable = text.encode(console.encoding, "backslashreplace").decode(console.encoding)
    console.print(printable, style=style, soft_wrap=True)


def show_table(title: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for name in header:
        table.add_column(name, overflow="fold")
    for row in rows:
        table.add_row(*map(str, row))
    say(f"\n{title}", "bold")
    _console().print(table)


def with_progress(items: Iterable[T], total: int, doing: str) -> Iterator[T]:
    yield from track(items, doing, total, console=_console(error=True))
