"""Writing files, whole or not at all."""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from densefeed.errors import ConfigError
from densefeed.storage.store import PathLike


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


def join_files(path: Path, parts: Sequence[Path], between: Sequence[bytes]) -> int:
    """Replace the parts by one file, with `between` before, between and after them.

    Returns how many are absent. Unless that is 0, nothing is changed.
    """
    if absent := sum(not part.is_file() for part in parts):
        return absent
    try:
        with replacing(path) as partial, open(partial, "wb") as file:
            file.write(between[0])
            for part, following in zip(parts, between[1:], strict=True):
                file.write(part.read_bytes() + following)
    except OSError as error:
        raise ConfigError(f"{path} cannot be written: {error.strerror}. Its parts stay.") from None
    for part in parts:
        part.unlink()
    return 0


def append_bytes(path: PathLike, data: bytes) -> None:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with open(path, "ab") as file:
        file.write(data)
