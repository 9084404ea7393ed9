"""Where `predict` jobs write, so that one does not overwrite another's predictions."""

import os

from densefeed.study.identity import Settings, command_of

_OF_THE_SAMPLES = ("dataset", "val_dataset", "mode", "command")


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
