"""Explains why a sample's file is missing, from what the folders around it hold."""

import functools
import posixpath
from contextlib import suppress
from pathlib import PurePosixPath

from densefeed.catalog.manifest import OTHER_LAYOUT
from densefeed.errors import DataError, renamed
from densefeed.loading.pipeline import Source
from densefeed.samples import Record
from densefeed.storage.store import Stamp, Store

_OR_EXCLUDE = ", or leave the sample out with dataset.exclude."


def explain_missing(source: Source, record: Record, role: str) -> tuple[str, str]:
    """The cause, worded to follow the file's path, and the fix."""
    store, path = source.index.store, PurePosixPath(record.files[role])
    setting = getattr(source.pipeline.roles.get(role), "unless", "")
    otherwise = renamed(f", or set {setting}.", source.where) if setting else "."
    if target := store.link_target(str(path)):
        return f"is missing (a link to {target})", f"Correct the link{_OR_EXCLUDE}"
    if absent := [str(folder) for folder in path.parents if not store.is_folder(str(folder))]:
        fix = f"Add it, or give that name to the folder that holds those files{otherwise}"
        fix += f" {OTHER_LAYOUT}"
        present = [file for file in record.files.values() if store.stamp(file)]
        if apart := _unpacked_apart(store, absent[-1], present):
            fix = f"Merge {apart} into {store.root}: the archives must be unpacked into one folder."
        return f"is missing, as is the whole folder {store.at(absent[-1]).root}", fix
    folder = str(path.parent)
    for name in _by_stem(store, folder, store.stamp(folder)).get(path.stem, ()):
        if path.with_name(name) not in map(PurePosixPath, record.files.values()):
            cause = f"is missing, and {name} beside it is in a format that is not read here"
            return cause, f"Convert it to {path.suffix}{otherwise}"
    without = renamed(f" To do without such files, set {setting}.", source.where) if setting else ""
    return "is missing", f"Add it{_OR_EXCLUDE}{without}"


def _unpacked_apart(store: Store, absent: str, present: list[str]) -> str | None:
    """A sibling of the dataset's folder that has the `absent` folder, and none of the others."""
    with suppress(DataError):
        above = store.at("..")
        for other in map(above.at, sorted(above.folders("")) if present else ()):
            held = (other.is_folder(posixpath.dirname(path)) for path in present)
            if other.is_folder(absent) and not any(held):
                return other.root
    return None


@functools.lru_cache(maxsize=4)  # `check` may ask about every file of a large folder
def _by_stem(store: Store, folder: str, stamp: Stamp | None) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    with suppress(DataError):
        for name in sorted(store.names(folder)):
            stem, suffix = posixpath.splitext(name)
            if suffix:
                names.setdefault(stem, []).append(name)
    return names
