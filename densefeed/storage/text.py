"""Text files, as people save them."""

from densefeed.errors import DataError, damaged
from densefeed.storage.store import PathLike

MAX_TEXT_BYTES = 1 << 27


def decode_text(data: bytes, path: PathLike) -> str:
    """A UTF-8 file, less any byte-order mark."""
    if len(data) > MAX_TEXT_BYTES:
        raise damaged(path, f"holds {len(data):,} bytes, over the limit of {MAX_TEXT_BYTES:,}")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise DataError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None
    if "\0" in text:
        raise DataError(f"{path} holds zero bytes, so it is not text. Restore it, as UTF-8.")
    return text


def decode_lines(data: bytes, path: PathLike) -> list[tuple[int, str]]:
    """The lines of a UTF-8 file that are not blank, stripped, each with its number from 1."""
    lines = enumerate(map(str.strip, decode_text(data, path).splitlines()), start=1)
    return [(number, line) for number, line in lines if line]
