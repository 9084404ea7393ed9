"""The two-level design of `without=balanced`, and the file that marks each of its jobs."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from densefeed.study.folder import read_versioned, write_json

_FILE = "design.json"
_FORMAT_VERSION = 1


def recipes(steps: Sequence[str]) -> list[list[str]]:
    """The steps that each run of one seed leaves out. The first run is the full recipe.

    The runs are the rows of a Hadamard matrix and their mirror images. Such a fold-over design has
    resolution IV or better: no step's effect is confused with an interaction of two steps.
    """
    from scipy.linalg import hadamard  # imported late, to keep --help fast

    if not steps:
        return [[]]
    next_power_of_two = 1 << (len(steps) - 1).bit_length()
    half = hadamard(next_power_of_two)[:, : len(steps)]
    return [
        [step for step, sign in zip(steps, row, strict=True) if sign < 0] for row in (*half, *-half)
    ]


def mark(jobs: Sequence[Path], steps: Sequence[str]) -> None:
    """Record the design in the folders of one seed's jobs, which are in the order of `recipes`."""
    for folder, without in zip(jobs, recipes(steps), strict=True):
        stored = {
            "format_version": _FORMAT_VERSION,
            "steps": list(steps),
            "without": without,
            "full_recipe": os.path.relpath(jobs[0], folder),
        }
        write_json(folder / _FILE, stored)


def read_mark(folder: Path) -> dict[str, Any]:
    """What `mark` has stored. Empty if the job belongs to no balanced design."""
    return read_versioned(folder / _FILE, _FORMAT_VERSION)
