"""The files that a job evaluates or writes, which its settings only name."""

import hashlib
import os
import posixpath
from contextlib import suppress

from densefeed.errors import ConfigError, DataError
from densefeed.storage.locations import store_at
from densefeed.storage.tree import Tree
from densefeed.study.identity import Settings, command_of

INPUTS = "inputs"
"""The name under which a job's settings hold `stamp_of_inputs`."""

_OF_THE_SAMPLES = ("dataset", "val_dataset", "mode", "command")


def stamp_of_inputs(settings: Settings) -> str | None:
    """Of the names, sizes and times of the predictions or checkpoint that a job evaluates."""
    command, stamps = command_of(settings), list[object]()
    with suppress(ConfigError, DataError, OSError):  # the job will say what is wrong
        if command == "score" and (folder := settings.get("prediction_dir")):
            tree = Tree(store_at(os.path.expanduser(str(folder))))
            names = (posixpath.join(f, m[0]) for f in tree.walk("") for m in tree.match(f, ".+"))
            stamps = [(n, (tree.store.stamp(tree.find(n) or n) or ())[:2]) for n in names]
        elif command in ("validate", "predict"):
            paths = filter(None, map(settings.get, ("ckpt_path", "init_from")))
            files = (os.stat(os.path.expanduser(str(path))) for path in paths)
            stamps = [(file.st_size, file.st_mtime_ns) for file in files]
    return hashlib.sha256(ascii(stamps).encode()).hexdigest()[:16] if stamps else None


def destination(settings: Settings) -> str | None:
    """Where a `predict` job writes, unless that depends on its own folder or start."""
    folder = settings.get("prediction_dir")
    if command_of(settings) != "predict" or not folder or "${" in str(folder):
        return None
    return os.path.abspath(os.path.expanduser(str(folder)))


def write_the_same_files(first: Settings, second: Settings) -> bool:
    """Jobs on other samples may share a folder, as Sintel's two passes do in a submission."""
    names = (name for name in first | second if name.split(".")[0] in _OF_THE_SAMPLES)
    shared = destination(first) is not None and destination(first) == destination(second)
    return shared and all(first.get(name) == second.get(name) for name in names)
