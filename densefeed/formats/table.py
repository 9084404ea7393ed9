"""Parses CSV and TSV files, including those that spreadsheets save or people write by hand."""

import csv
import io
import re
from collections.abc import Callable, Iterator

from densefeed.errors import DataError
from densefeed.storage.store import PathLike
from densefeed.storage.text import decode_text

_SEPARATORS = ",;\t|"


def decode_table(
    data: bytes, path: PathLike, is_header: Callable[[list[str]], bool], wanted: str
) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """The header, and the rows below it with their line numbers, all of the header's width.

    The header is the first row that `is_header` accepts, which also decides the separator. Titles
    above it, comments, empty rows and repeated headers are skipped. `wanted` describes the header
    for the error message.
    """
    text, found = decode_text(data, path), []
    for separator in _SEPARATORS:
        stream = io.StringIO(text, newline=None)
        rows = csv.reader(stream, delimiter=separator, skipinitialspace=True)
        try:
            cells = ([cell.strip() for cell in row] for row in rows)
            if header := next(filter(is_header, cells), None):
                found.append((rows.line_num, -len(header), separator, header))
        except csv.Error:  # with this separator, a quote is never closed
            continue
    if not found:
        first = text.strip().partition("\n")[0].strip()[:200]
        raise DataError(f"{path} has no header row: it begins with {first!r}. Begin it {wanted}.")
    start, _, separator, header = min(found)  # the first header, and then the widest
    body = []
    for number, row in _rows(text, path, separator, len(header)):
        comment = re.match(r"#(\s|$)", "".join(row[:1]))
        if number <= start or not any(row) or comment or row == header:
            continue
        if any(row[len(header) :]):
            raise DataError(
                f"{path} line {number} has more cells than the header's {len(header)}. Put"
                f" quotes around a cell that holds {separator!r}."
            )
        body.append((number, (row + [""] * len(header))[: len(header)]))
    return header, body


def _rows(text: str, path: PathLike, separator: str, width: int) -> Iterator[tuple[int, list[str]]]:
    """Each row with the number of its last line. A quote that swallows other rows is refused."""
    lines = io.StringIO(text, newline=None).readlines()
    rows, last_line = csv.reader(lines, delimiter=separator, skipinitialspace=True), 0
    try:
        for row in rows:
            if rows.line_num > last_line + 1:  # a cell may span lines, unless they look like rows
                spanned = lines[last_line : rows.line_num]
                # Strict parsing raises csv.Error for a quote that is not closed properly.
                list(csv.reader(spanned, delimiter=separator, skipinitialspace=True, strict=True))
                inner = (line for cell in row for line in cell.split("\n")[1:])
                row_inside_cell = any(line.count(separator) >= width - 1 for line in inner)
                full_lines = sum(line.count(separator) >= width - 1 for line in spanned)
                if row_inside_cell or full_lines > 1:
                    raise csv.Error("the cell holds whole rows")
            last_line = rows.line_num
            yield last_line, [cell.strip() for cell in row]
    except csv.Error as error:
        raise DataError(
            f"{path} line {last_line + 1} opens a quote that it does not close, or has too long a"
            f" cell ({error}). Close the quote on that line, or remove it."
        ) from None


def column_key(title: str) -> str:
    """A column's title in a form that is the same for `Frame 1`, `frame_1` and `frame1`."""
    return re.sub(r"[\W_]", "", title).casefold()
