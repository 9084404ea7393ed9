"""Imports obstore so that it works in a forked process too.

obstore runs its requests on one tokio runtime for each loaded copy of its extension. A fork has
that runtime without its threads, and shares its epoll descriptor with the parent. So a fork must
never use the copy that it inherits. It loads another, which starts a runtime of its own.
"""

import importlib.util
import os
import sys
from importlib.machinery import ExtensionFileLoader
from pathlib import Path
from types import ModuleType

from densefeed.errors import ConfigError

WORKS_AFTER_FORK = hasattr(os, "memfd_create")

_EXTENSION = "obstore._obstore"
_inherited: ModuleType | None = None


def import_obstore() -> ModuleType:
    """The module `obstore.store`. Only one thread may call this at a time."""
    if _inherited is not None and sys.modules.get(_EXTENSION) is _inherited:
        _load_copy(str(_inherited.__file__))
    from obstore import store

    return store


def _load_copy(path: str) -> None:
    if not WORKS_AFTER_FORK:
        raise ConfigError(
            "On this system, a bucket cannot be read in a fork of a process that has imported"
            " obstore. Start the processes with spawn, as Lightning's ddp and ddp_spawn do."
        )
    # The dynamic loader loads a file only once, hence the copy. Its descriptor stays open, so that
    # a fork of this process can read the copy and gets another name for its own.
    descriptor = os.memfd_create("obstore")
    with open(descriptor, "wb", closefd=False) as copy:
        copy.write(Path(path).read_bytes())
    loader = ExtensionFileLoader(_EXTENSION, f"/proc/self/fd/{descriptor}")
    spec = importlib.util.spec_from_file_location(_EXTENSION, loader.path, loader=loader)
    assert spec is not None
    extension = importlib.util.module_from_spec(spec)
    # Executing the extension puts its submodules in sys.modules. The Python part is imported anew.
    loader.exec_module(extension)
    for name in ("obstore", "obstore.store"):
        sys.modules.pop(name, None)
    sys.modules[_EXTENSION] = extension


def _after_fork() -> None:
    global _inherited
    _inherited = sys.modules.get(_EXTENSION)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
