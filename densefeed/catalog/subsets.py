"""Chooses the training samples that `dataset.subset` keeps."""

import math
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Annotated, TypeAlias

import numpy as np

from densefeed.catalog.splits import rank
from densefeed.errors import ConfigError, DataError, counted, warn
from densefeed.loading.index import Index
from densefeed.samples import Array
from densefeed.settings import Expect
from densefeed.storage.folder import is_file, read_file
from densefeed.storage.text import decode_lines

Subset: TypeAlias = Annotated[
    int | float | str | Path,
    Expect(
        "a share above 0 and up to 1, a whole number of samples, or a file of ids",
        lambda v: v != "" and (not isinstance(v, int | float) or 0 < v <= 1 or v == int(v) > 1),
    ),
]


def share_of(subset: Subset) -> float | None:
    """The share that `subset` stands for, such as 0.125 or "1/8"; None for a count or a file."""
    if isinstance(subset, str) and re.fullmatch(r"[1-9]\d{0,8}/[1-9]\d{0,8}", subset):
        subset = float(Fraction(subset))
    return subset if isinstance(subset, int | float) and subset <= 1 else None


def choose(subset: Subset, training: Index, labelled: Index, seed: int) -> Array:
    """bool [N]: the `training` records that are kept. `labelled` also has the held-out ones."""
    if share := share_of(subset):
        count = max(1, math.ceil(round(share * len(training), 6)))
    elif isinstance(subset, str | Path):
        return _listed(Path(subset).expanduser(), training, labelled)
    elif (count := int(subset)) > len(training):
        raise ConfigError(
            f"dataset.subset is {count}, but training has {counted(len(training), 'sample')}. Lower"
            " it, or set it to 1 for all of them."
        )
    # One ranking serves every size, so a smaller subset lies within a larger one.
    ranks = np.array([rank(f"subset/{seed}", name) for name in training.ids()], "S8")
    kept = np.zeros(len(training), bool)
    kept[np.argsort(ranks, kind="stable")[:count]] = True
    return kept


def _listed(path: Path, training: Index, labelled: Index) -> Array:
    if not is_file(path):
        raise ConfigError(
            f"dataset.subset is {path}, which is not a file. Give a share such as 0.125, a number"
            " of samples, or a file with one id a line."
        )
    ids, by_path, by_name = set(labelled.ids()), defaultdict(list), defaultdict(list)
    for record in labelled:
        first = next(iter(record.files.values()))
        by_path[first].append(record.id)
        by_name[posixpath.basename(first)].append(record.id)
    listed, unknown = set(), []
    for number, line in decode_lines(read_file(path), path):
        by_file = by_path if re.search(r"[/\\]", line) else by_name
        candidates = (
            [name] if name in ids else by_file.get(name) for name in _possible_names(line)
        )
        if not (found := next(filter(None, candidates), None)):
            if not re.fullmatch(r"#.*|[,;\s]*", line):  # a comment or an empty row
                unknown.append((number, line))
        elif len(found) > 1:
            raise DataError(
                f"{path} line {number} is {line!r}, which fits both {found[0]} and {found[1]}. Give"
                " the sample's id."
            )
        else:
            listed.add(found[0])
    if unknown:
        more = f" (the first of {len(unknown):,} such lines)" if len(unknown) > 1 else ""
        raise DataError(
            f"{path} line {unknown[0][0]} is {unknown[0][1][:200]!r}, which names no sample in"
            f" {labelled.root}{more}. Each line of dataset.subset starts with an id, such as"
            f" {min(ids, default='0001')}, or with the path of its image or scan."
        )
    kept = np.fromiter((name in listed for name in training.ids()), bool, len(training))
    if not kept.any():
        raise DataError(f"{path} lists no training sample. Give dataset.subset a list that does.")
    if held_out := listed.difference(training.ids()):
        warn(
            f"{path} lists {counted(len(held_out), 'held-out sample')}, such as {min(held_out)},"
            " which training leaves out."
        )
    return kept


def _possible_names(line: str) -> Iterator[str]:
    """The ids or paths that a line may mean, most exact first: the line, then its first column."""
    line = unicodedata.normalize("NFC", line).replace("\\", "/")
    texts = (line, re.split(r"[\t,;]", line)[0], line.split()[0])
    paths = [text.strip().strip("\"'") for text in texts]
    # A path may begin above the dataset's folder, so each tail of the first column is tried too.
    parts = [path.split("/") for path in reversed(paths[1:])]
    tails = ("/".join(each[start:]) for each in parts for start in range(1, len(each)))
    for path in (line,) if line.startswith("#") else (*paths, *tails):
        yield path
        yield posixpath.splitext(path)[0]
