"""A fault, as the terminal and `summary.json` list it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    """`id` is as an exclusion list has it, or None if no one sample is at fault."""

    severity: Literal["error", "warning"]
    id: str | None
    file: str
    cause: str
    fix: str


def from_error(error: Exception, name: str | None, paths: Sequence[str]) -> Finding:
    """Split a reader's "FILE CAUSE. FIX". If it names none of `paths`, blame the first."""
    text, paths_by_length = str(error), sorted(paths, key=len, reverse=True)
    file = next((path for path in paths_by_length if text.startswith(f"{path} ")), "")
    masked = text = text.removeprefix(file).lstrip()
    for path in paths_by_length:  # a full stop in a path ends no sentence
        masked = masked.replace(path, "_" * len(path))
    end = len(masked.partition(". ")[0])
    return Finding("error", name, file or paths[0], text[:end], text[end + 2 :])
