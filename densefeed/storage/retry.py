"""A second try for the errors that a network file system gives in passing."""

import errno
import time
from collections.abc import Callable
from typing import ParamSpec, TypeVar

_P = ParamSpec("_P")
_T = TypeVar("_T")

_PAUSES = (0.0, 0.2)  # seconds; a stale handle is mended by opening the file again


def retried(access: Callable[_P, _T], *args: _P.args, **kwargs: _P.kwargs) -> _T:
    """`access(*args, **kwargs)`, which must open its files anew on each call."""
    for pause in _PAUSES:
        try:
            return access(*args, **kwargs)
        except OSError as error:
            if error.errno not in (errno.ESTALE, errno.EIO):
                raise
        time.sleep(pause)
    return access(*args, **kwargs)
