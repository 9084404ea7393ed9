"""Functions that a lower layer calls and a higher layer implements.

`densefeed/__init__.py` assigns them. It runs before any other module of the package is imported.
A DataModule can therefore take `aug="basic"` without importing `config` and Hydra.
"""

from collections.abc import Callable
from typing import Any

build_option: Callable[[Any, str, str], Any]
"""Builds a setting that is given as an option's name. See `config.build.build_option`."""
