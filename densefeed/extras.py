"""Imports optional libraries when they are needed, and says how to install a missing one."""

import importlib
from typing import Any

from densefeed.errors import ConfigError


def missing(library: object, purpose: str, extra: str) -> ConfigError:
    # The command names the package and not a folder, so that it works from any directory.
    return ConfigError(f'{purpose} needs {library}. Run: pip install "densefeed[{extra}]"')


def imported(module: str, purpose: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise missing(error.name or module, purpose, extra) from None
