"""Reading and writing whole files, and the limits that every parser holds a header to."""

import os
import stat
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TypeAlias

from densefeed.errors import DataError
from densefeed.formats.retry import retried

PathLike: TypeAlias = str | os.PathLike[str]

MAX_PIXELS = 1 << 26  # eight times Spring's 4K ground truth
MAX_SIDE = 32_000  # OpenCV warps through 16-bit coordinates
MAX_POINTS = 1 << 24
MAX_BOXES = 10_000
MAX_FILE_BYTES = 1 << 30
MAX_TEXT_BYTES = 1 << 27
MOST_INFLATION = 1032  # of the deflate format

RESTORE = "Restore it from the download, or leave the sample out with dataset.exclude."


def damaged(path: PathLike, problem: str) -> DataError:
    return DataError(f"{path} {problem}. {RESTORE}")


def read_bytes(path: PathLike, limit: int = MAX_FILE_BYTES) -> bytes:
    def whole(file: BinaryIO) -> bytes:
        if (size := os.fstat(file.fileno()).st_size) > limit:
            raise damaged(path, f"holds {size:,} bytes, over the limit of {limit:,}")
        return file.read()

    return _read(path, whole)


def read_part(path: PathLike, start: int, count: int) -> bytes:
    """`count` bytes from `start`, or as many as there are."""

    def part(file: BinaryIO) -> bytes:
        file.seek(start)
        return file.read(count)

    return _read(path, part)


def _read(path: PathLike, take: Callable[[BinaryIO], bytes]) -> bytes:
    def read() -> bytes:
        mode = os.stat(path).st_mode  # first, since opening a pipe waits for a writer
        if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
            raise DataError(f"{path} is a pipe, socket or device. Put a regular file in its place.")
        with open(path, "rb", buffering=0) as file:
            return take(file)

    try:
        return retried(read)
    except OSError as error:
        raise damaged(path, f"cannot be read: {error.strerror}") from None


def read_lines(path: PathLike) -> list[tuple[int, str]]:
    """The lines of a UTF-8 file that are not blank, stripped, each with its number from 1."""
    try:
        text = read_bytes(path, MAX_TEXT_BYTES).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise DataError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None
    if "\0" in text:
        raise DataError(f"{path} holds zero bytes, so it is not text. Restore it, as UTF-8.")
    lines = enumerate(map(str.strip, text.splitlines()), start=1)
    return [(number, line) for number, line in lines if line]


def check_size(path: PathLike, height: int, width: int) -> None:
    """Refuse a header's claim before anything is allocated for it."""
    if min(height, width) < 1 or max(height, width) > MAX_SIDE or height * width > MAX_PIXELS:
        limits = f"1 to {MAX_SIDE:,} a side and {MAX_PIXELS:,} in all"
        raise damaged(path, f"claims {height}x{width} pixels, outside the limits of {limits}")


def overclaimed(path: PathLike, height: int, width: int) -> DataError:
    return damaged(path, f"claims {height}x{width} pixels, more than it holds")


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a name to write to, which becomes `path` only once the writing has ended well."""
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{uuid.uuid4().hex}{target.suffix}")
    try:
        yield partial
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: PathLike, data: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(data)
