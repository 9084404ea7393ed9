"""What is built from a dataset on first use, kept in the cache folder and shared between jobs."""

import hashlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path

import platformdirs
from filelock import FileLock

from densefeed.errors import ConfigError
from densefeed.loading.index import Index

FORMAT_VERSION = 1


def cache_folder(chosen: str | Path | None) -> Path:
    default = os.environ.get("DENSEFEED_CACHE") or platformdirs.user_cache_dir("densefeed")
    return Path(chosen or default).expanduser().absolute()


def derived_folder(cache: Path) -> Path:
    return cache / f"derived-v{FORMAT_VERSION}"


def derive(cache: Path, name: str, inputs: object, build: Callable[[Path], None]) -> Path:
    """The folder that `build` fills, built once for each repr of `inputs`, whole or not at all."""
    digest = hashlib.blake2b(os.fsencode(repr(inputs)), digest_size=8).hexdigest()
    folder = derived_folder(cache) / f"{name}-{digest}"
    if folder.exists():
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock"):
            if not folder.exists():
                partial = folder.with_name(f"{folder.name}.partial")
                shutil.rmtree(partial, ignore_errors=True)
                partial.mkdir()
                build(partial)
                partial.rename(folder)
    except OSError as error:
        raise ConfigError(
            f"{name} cannot be written to the cache folder {cache}: {error.strerror}."
            " Choose another with cache.dir or $DENSEFEED_CACHE."
        ) from None
    return folder


def file_stamps(index: Index) -> str:
    """A digest that changes with any file of `index`: an input for what is derived from them."""
    digest = hashlib.blake2b(digest_size=16)
    for record in index:
        for role in record.files:
            status = os.stat(path := record.path(role))
            digest.update(os.fsencode(f"{path}\0{status.st_size}\0{status.st_mtime_ns}\0"))
    return digest.hexdigest()
