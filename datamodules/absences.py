"""Why a sample's file is missing, as far as the folders around it show."""

import functools
import os
from contextlib import suppress
from pathlib import Path

from densefeed.formats.files import RESTORE
from densefeed.samples import Record


def explain_absence(record: Record, role: str, setting: str | None) -> tuple[str, str]:
    """The cause, which reads on from the file's path, and the fix. `setting` does without it."""
    path, root = Path(record.path(role)), Path(record.root)
    files = [Path(record.path(other)) for other in record.files]
    otherwise = f", or set {setting}." if setting else "."
    if os.path.islink(path):
        return f"is missing (a link to {os.readlink(path)})", RESTORE
    if absent := [folder for folder in path.parents if not os.path.isdir(folder)]:
        fix = f"Add it, or give that name to the folder that holds those files{otherwise}"
        if apart := _unpacked_apart(root, absent[-1], [f for f in files if os.path.exists(f)]):
            fix = f"Merge {apart} into {root}: the archives must be unpacked into one folder."
        return f"is missing, as is the whole folder {absent[-1]}", fix
    for name in _by_stem(path.parent).get(path.stem, ()):
        if path.with_name(name) not in files:
            cause = f"is missing, and {name} beside it is in a format that is not read here"
            return cause, f"Convert it to {path.suffix}{otherwise}"
    return "is missing", RESTORE


def _unpacked_apart(root: Path, absent: Path, present: list[Path]) -> Path | None:
    """A folder beside `root` that holds just what it lacks, and so is no second copy."""
    with suppress(OSError, ValueError):
        for other in sorted(root.parent.iterdir()) if present else ():
            held = (os.path.isdir(other / path.parent.relative_to(root)) for path in present)
            if os.path.isdir(other / absent.relative_to(root)) and not any(held):
                return other
    return None


def _by_stem(folder: Path) -> dict[str, list[str]]:
    try:
        return _listed(folder, folder.stat().st_mtime_ns)
    except OSError:
        return {}


@functools.lru_cache(maxsize=4)  # `check` may ask about every file of a large folder
def _listed(folder: Path, stamp: int) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    for name in sorted(os.listdir(folder)):
        stem, suffix = os.path.splitext(name)
        if suffix:
            names.setdefault(stem, []).append(name)
    return names
