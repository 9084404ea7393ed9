"""Data that is built from a dataset on first use, kept in the cache folder and shared by jobs."""

import functools
import hashlib
import itertools
import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from densefeed.errors import ConfigError, DataError
from densefeed.samples import Array
from densefeed.storage.locks import lock_if_possible
from densefeed.user_cache import user_cache, writable_user_cache

FORMAT_VERSION = 1

_PARTIAL = ".partial"
_ABANDONED_AFTER_SECONDS = 24 * 3600


def cache_folder(chosen: str | Path | None) -> Path:
    if named := chosen or os.environ.get("DENSEFEED_CACHE"):
        return Path(named).expanduser().absolute()
    usual = user_cache()
    return usual if usual and os.path.isdir(usual) else writable_user_cache()


def derived_folder(cache: Path) -> Path:
    return cache / f"derived-v{FORMAT_VERSION}"


def built_folders(cache: Path) -> list[Path]:
    return sorted(path for path in derived_folder(cache).glob("*/") if path.suffix != _PARTIAL)


def derive(cache: Path, name: str, inputs: object, build: Callable[[Path], None]) -> Path:
    """Return a cache folder that `build` has filled. Each repr of `inputs` has a separate folder.

    The folder appears only once it is complete. Without file locks, several jobs may build it at
    the same time, and the result of the first to finish is kept.
    """
    folder = _folder_for(cache, name, inputs)
    if not os.path.exists(folder):
        with _writing(folder, name):
            _build_once(folder, build)
            _remove_leftovers(folder)
    return folder


def derive_in_parts(
    cache: Path,
    name: str,
    inputs: object,
    numbers: Sequence[int],
    build_part: Callable[[int, Path], None],
    join: Callable[[list[Path], Path], None],
) -> Path:
    """Like `derive`, but the processes that need the folder share the work, in numbered parts.

    A process goes through `numbers` and builds each part that no other process is building. Then
    `join` fills the folder from the parts, sorted by number. A job that is stopped keeps its parts.
    """
    folder = _folder_for(cache, name, inputs)
    if os.path.exists(folder):
        return folder
    parts = Path(f"{folder}.parts{_PARTIAL}")
    with _writing(folder, name):
        try:
            for wait, number in itertools.product((False, True), numbers):
                if not folder.exists():
                    _build_once(parts / str(number), functools.partial(build_part, number), wait)
            _build_once(folder, functools.partial(join, [parts / str(n) for n in sorted(numbers)]))
        except (OSError, DataError):
            if not folder.exists():  # otherwise another process has finished, and removed the parts
                raise
        shutil.rmtree(parts, ignore_errors=True)
        _remove_leftovers(folder)
    return folder


def save_arrays(folder: Path, arrays: Iterable[tuple[str, Array]]) -> None:
    """Save each array as `<name>.npy`. With a generator, only one need be in memory at a time."""
    for name, array in arrays:
        np.save(folder / f"{name}.npy", array, allow_pickle=False)


def map_array(folder: Path, name: str) -> Array:
    """Memory-map a saved array, read-only. Processes that map the same file share its pages."""
    try:
        return np.asarray(np.load(folder / f"{name}.npy", "r", allow_pickle=False))
    except (OSError, ValueError, EOFError):
        raise DataError(f"{folder} is damaged. Delete it, and it will be built again.") from None


def _folder_for(cache: Path, name: str, inputs: object) -> Path:
    digest = hashlib.blake2b(os.fsencode(repr(inputs)), digest_size=8).hexdigest()
    folder = derived_folder(cache) / f"{name}-{digest}"
    if not os.path.exists(folder) and cache == user_cache():
        # A container's image may come with a cache that is filled but read-only.
        return derived_folder(writable_user_cache()) / folder.name
    return folder


@contextmanager
def _writing(folder: Path, name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ConfigError(
            f"{name} cannot be written to the cache folder {folder.parents[1]}: {error.strerror}."
            " Choose another with cache.dir or $DENSEFEED_CACHE."
        ) from None


def _build_once(folder: Path, build: Callable[[Path], None], wait: bool = True) -> None:
    """If another process is building the folder, either `wait` for it or return at once."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with lock_if_possible(Path(f"{folder}.lock"), wait) as ours:
        if ours and not folder.exists():
            _publish(folder, build)


def _publish(folder: Path, build: Callable[[Path], None]) -> None:
    partial = Path(f"{folder}.{uuid.uuid4().hex}{_PARTIAL}")
    try:
        (partial / "built").mkdir(parents=True)
        (partial / "begun").touch()
        build(partial / "built")
        (partial / "begun").unlink()  # fails if the cache was cleared during the build
        (partial / "built").rename(folder)  # fails if another job has finished first
    except OSError:
        if not folder.exists():
            raise
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _remove_leftovers(folder: Path) -> None:
    """Remove the partial copies of `folder` that killed jobs have left."""
    for path in folder.parent.glob(f"{folder.name}*{_PARTIAL}"):
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
                shutil.rmtree(path)
