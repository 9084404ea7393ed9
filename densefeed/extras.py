"""Libraries that few users need: imported when used, and named when absent."""

import importlib
from typing import Any

from densefeed.errors import ConfigError


def missing(library: object, purpose: str, extra: str) -> ConfigError:
    # By our name and not by a folder, so that the line works wherever we were installed from.
    return ConfigError(f'{purpose} needs {library}. Run: pip install "densefeed[{extra}]"')


def imported(module: str, purpose: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise missing(error.name or module, purpose, extra) from None
