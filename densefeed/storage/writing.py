"""Writes files atomically, so that a reader never sees half of one."""

import os
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from densefeed.errors import ConfigError
from densefeed.storage.store import PathLike


@dataclass(frozen=True)
class Destination:
    """An output folder, for files whose names come from a dataset or from a user.

    Attributes:
        setting: The setting that chooses the folder.
        datasets: The datasets' folders. Nothing may be written at any depth below them.
        inputs: Files that are read, which may lie elsewhere. Nothing may be written beside them.
    """

    folder: Path
    setting: str
    datasets: Sequence[PathLike] = ()
    inputs: Sequence[PathLike] = ()

    def check(self, path: Path) -> None:
        """Refuse a file that would leave the folder or join a dataset, even through a link."""
        parent, top = _real(path.parent), _real(self.folder)
        if not parent.is_relative_to(top):
            raise ConfigError(
                f"{path} would be written to {parent}, which is outside {top}. Remove the '..' or"
                " the leading '/' from the name of the sample or part, or remove the link that"
                " leads there."
            )
        taken = [root for root in map(_real, self.datasets) if parent.is_relative_to(root)]
        if any(parent in (_real(Path(file).parent), _real(file).parent) for file in self.inputs):
            taken.append(parent)
        if taken:
            raise ConfigError(
                f"{path} would be written into the dataset's folder {taken[0]}, where it could"
                f" replace a label or be read as one. Set {self.setting} to a folder outside it."
            )


_destination: ContextVar[Destination | None] = ContextVar("destination", default=None)


@contextmanager
def confined_to(destination: Destination) -> Iterator[None]:
    """In this context, every file that `replacing` writes must pass the destination's check."""
    token = _destination.set(destination)
    try:
        yield
    finally:
        _destination.reset(token)


def _real(path: PathLike) -> Path:
    return Path(os.path.realpath(path))


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path to write to. It is renamed to `path` if the context ends normally."""
    target = Path(path)
    if destination := _destination.get():
        destination.check(target)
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


def set_aside(path: Path) -> None:
    """Rename a file that is out of date to `<name>.previous`, if it is there."""
    with suppress(FileNotFoundError):  # another rank may have been first
        path.replace(f"{path}.previous")


def join_files(path: Path, parts: Sequence[Path], between: Sequence[bytes]) -> int:
    """Join the parts into one file and delete them. `between` surrounds and separates the parts.

    Returns the number of parts that are absent. If any is absent, nothing is changed.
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
