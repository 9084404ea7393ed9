"""The user's cache folder, with a temporary fallback if that folder cannot be written."""

import atexit
import functools
import os
import shutil
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

import platformdirs

from densefeed.errors import ConfigError, warn


def user_cache() -> Path | None:
    """The usual folder, which may be absent or read-only. None for a user with no home."""
    with suppress(RuntimeError):
        if (folder := Path(platformdirs.user_cache_dir("densefeed"))).is_absolute():
            return folder
    return None


def writable_user_cache() -> Path:
    """The usual folder if it can be written. Otherwise a temporary one, with one warning."""
    usual = user_cache()
    if not _writable(usual).exists():  # the system deleted the temporary folder, so make it again
        _writable.cache_clear()
    return _writable(usual)


@functools.cache
def _writable(usual: Path | None) -> Path:
    if usual:
        with suppress(OSError):
            usual.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryFile(dir=usual):
                return usual
    problem = f"Your cache folder, {usual or '~/.cache/densefeed'}, cannot be written"
    advice = "set $DENSEFEED_CACHE and $NUMBA_CACHE_DIR to a folder that you can write"
    try:
        folder = _private_folder()
    except OSError:
        raise ConfigError(f"{problem}, nor can a temporary one: {advice}.") from None
    warn(f"{problem}, so {folder} is used instead. To keep the caches between runs, {advice}.")
    return folder


def _private_folder() -> Path:
    """A folder for this user's ranks and workers. It holds machine code, so it must be private."""
    if hasattr(os, "getuid"):
        folder = Path(tempfile.gettempdir(), f"densefeed-{os.getuid()}")
        with suppress(OSError):
            folder.mkdir(mode=0o700, exist_ok=True)
            status = folder.lstat()
            private = status.st_uid == os.getuid() and status.st_mode & 0o777 == 0o700
            if private and stat.S_ISDIR(status.st_mode):
                return folder
    folder = Path(tempfile.mkdtemp(prefix="densefeed-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder
