"""Tables, as spreadsheets and people save them."""

import csv
import io
import re
from collections.abc import Callable

from densefeed.errors import DataError
from densefeed.storage.store import PathLike
from densefeed.storage.text import decode_text

_SEPARATORS = ",;\t|"


def decode_table(
    data: bytes, path: PathLike, is_header: Callable[[list[str]], bool], wanted: str
) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """The header, and the rows below it with their line numbers, all of the header's width.

    The header is the first row that `is_header` takes, and it shows which separator is meant.
    Titles above it, comments, empty rows and repeats of it are passed over. `wanted` describes it.
    """
    text, found = decode_text(data, path), []
    for separator in _SEPARATORS:
        source = io.StringIO(text, newline=None)
        rows = csv.reader(source, delimiter=separator, skipinitialspace=True)
        try:
            cells = ([cell.strip() for cell in row] for row in rows)
            if header := next(filter(is_header, cells), None):
                found.append((rows.line_num, -len(header), separator, header))
        except csv.Error:  # a quote that is never closed, by this separator
            continue
    if not found:
        first = text.strip().partition("\n")[0].strip()[:200]
        raise DataError(f"{path} has no header row: it begins with {first!r}. Begin it {wanted}.")
    start, _, separator, header = min(found)
    source, body = io.StringIO(text, newline=None), []
    rows = csv.reader(source, delimiter=separator, skipinitialspace=True)
    try:
        for number, row in ((rows.line_num, [cell.strip() for cell in row]) for row in rows):
            comment = re.match(r"#(\s|$)", "".join(row[:1]))
            if number <= start or not any(row) or comment or row == header:
                continue
            if any(row[len(header) :]):
                raise DataError(
                    f"{path} line {number} has more cells than the header's {len(header)}. Put"
                    f" quotes around a cell that holds {separator!r}."
                )
            body.append((number, (row + [""] * len(header))[: len(header)]))
    except csv.Error as error:
        raise DataError(f"{path} is no table ({error}). Close any open quote.") from None
    return header, body


def column_key(title: str) -> str:
    """The same for `Frame 1`, `frame_1` and `frame1`."""
    return re.sub(r"[\W_]", "", title).casefold()
