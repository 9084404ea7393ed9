"""How numeric kernels are compiled: free of the GIL, and cached on disk."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

_F = TypeVar("_F", bound=Callable[..., Any])


def kernel(function: _F) -> _F:
    """Compile without fastmath, which would delete NaN checks. Nothing checks bounds either, so
    a kernel must clamp its own indices.

    numba's cache notices an edit only to the kernel's own file, so keep its callees beside it,
    or delete the `.nbi` files after editing a shared one.
    """
    return cast(_F, numba.njit(function, nogil=True, cache=True, error_model="numpy"))


def brief_kernel(function: _F) -> _F:
    """A kernel of a few microseconds. It keeps the GIL, as handing that over takes longer."""
    return cast(_F, numba.njit(function, cache=True, error_model="numpy"))
