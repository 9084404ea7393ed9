"""What is built from a dataset on first use, kept in the cache folder and shared between jobs."""

import hashlib
import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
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
    """The folder that `build` fills for each repr of `inputs`, whole or not at all.

    Where there are no locks several jobs may build it, and the first to end is kept.
    """
    digest = hashlib.blake2b(os.fsencode(repr(inputs)), digest_size=8).hexdigest()
    folder = derived_folder(cache) / f"{name}-{digest}"
    if os.path.exists(folder):
        return folder
    if cache == user_cache():  # an image may come with one that is filled but read-only
        cache = writable_user_cache()
        folder = derived_folder(cache) / folder.name
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with lock_if_possible(Path(f"{folder}.lock")):
            if not folder.exists():
                _publish(folder, build)
                _sweep(folder)
    except OSError as error:
        raise ConfigError(
            f"{name} cannot be written to the cache folder {cache}: {error.strerror}."
            " Choose another with cache.dir or $DENSEFEED_CACHE."
        ) from None
    return folder


def save_arrays(folder: Path, arrays: Iterable[tuple[str, Array]]) -> None:
    """Each as `<name>.npy`, as it comes, so that they need not all be in memory."""
    for name, array in arrays:
        np.save(folder / f"{name}.npy", array, allow_pickle=False)


def map_array(folder: Path, name: str) -> Array:
    """Read-only. Processes that map the same file share its pages."""
    try:
        return np.asarray(np.load(folder / f"{name}.npy", "r", allow_pickle=False))
    except (OSError, ValueError, EOFError):
        raise DataError(f"{folder} is damaged. Delete it, and it will be built again.") from None


def _publish(folder: Path, build: Callable[[Path], None]) -> None:
    own = Path(f"{folder}.{uuid.uuid4().hex}{_PARTIAL}")
    try:
        (own / "built").mkdir(parents=True)
        (own / "begun").touch()
        build(own / "built")
        (own / "begun").unlink()  # fails if the cache was cleared meanwhile, with half of the work
        (own / "built").rename(folder)  # fails if another job's is there
    except OSError:
        if not folder.exists():
            raise
    finally:
        shutil.rmtree(own, ignore_errors=True)


def _sweep(folder: Path) -> None:
    """Remove what killed jobs left of a folder that is now whole."""
    for path in folder.parent.glob(f"{folder.name}*{_PARTIAL}"):
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
                shutil.rmtree(path)
