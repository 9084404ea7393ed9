"""Decodes text files, including those saved on Windows."""

import codecs
import unicodedata

from densefeed.errors import DataError
from densefeed.storage.store import PathLike

MAX_TEXT_BYTES = 1 << 27

_NO_BREAK_SPACES = str.maketrans("\u00a0\u2007\u202f", "   ")


def clean_name(name: str) -> str:
    """A class or scene name, stripped, with composed accents and with no-break spaces made plain.

    Spreadsheets and web tools write these variants, which look the same as the plain name.
    """
    return unicodedata.normalize("NFC", name).translate(_NO_BREAK_SPACES).strip()


def without_bom(data: bytes) -> bytes:
    """Removes the UTF-8 byte-order mark that Windows editors put at the start of a file."""
    return data.removeprefix(codecs.BOM_UTF8)


def decode_text(data: bytes, path: PathLike) -> str:
    """The text of a UTF-8 file."""
    if len(data) > MAX_TEXT_BYTES:
        raise DataError(
            f"{path} holds {len(data):,} bytes, over the limit of {MAX_TEXT_BYTES:,} for a text"
            " file. Check that it is the right file."
        )
    try:
        text = without_bom(data).decode()
    except UnicodeDecodeError:
        raise DataError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None
    if "\0" in text:
        raise DataError(f"{path} holds zero bytes, so it is not text. Save it again as UTF-8.")
    return text


def decode_lines(data: bytes, path: PathLike) -> list[tuple[int, str]]:
    """The lines of a UTF-8 file that are not blank, stripped, each with its number from 1."""
    lines = enumerate(map(str.strip, decode_text(data, path).splitlines()), start=1)
    return [(number, line) for number, line in lines if line]
