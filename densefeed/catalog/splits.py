"""Modes, and how a dataset's labelled samples are divided between training and validation."""

import base64
import functools
import hashlib
import math
import re
import zlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Literal, TypeAlias

import numpy as np

from densefeed.errors import DataError
from densefeed.loading.index import Index
from densefeed.samples import Array

Mode: TypeAlias = Literal["train_with_val", "train_noval", "val", "val_notrain", "test"]
Split: TypeAlias = Literal["train", "val", "test"]

SPLITS_OF_MODE: dict[Mode, tuple[Split, ...]] = {
    "train_with_val": ("train", "val"),
    "train_noval": ("train",),
    "val": ("val",),
    "val_notrain": ("val",),
    "test": ("test",),
}
"""The splits that a mode needs. Every mode can also load the test set, if it is there."""

DEFAULT_VAL_SPLIT = 0.1


def split_named(word: str) -> str | None:
    """The split that a word such as Training, valid or val2017 stands for."""
    found = re.fullmatch(r"(train|test)(?:ing)?\d*|(val)(?:id|idation)?\d*", word.lower())
    return found and (found[1] or found[2])


def whole_split_named(name: str) -> str | None:
    """Like `split_named`, but None for a numbered name such as train2, which may be one part."""
    return split_named(name) if name.isalpha() else None


def by_split(root: PurePath, paths: Mapping[str, str]) -> dict[str, str]:
    """Each split's folder or list file, in the order train, val, test.

    `paths` gives each candidate's path by its name. A numbered name such as train2 is left out.
    """
    found: dict[str, str] = {}
    for name, path in paths.items():
        split = whole_split_named(name)
        if split and found.setdefault(split, path) != path:
            raise DataError(
                f"{root} holds both {found[split]} and {path}. Keep one, or list the samples in a"
                " table with dataset.manifest."
            )
    return {split: found[split] for split in ("train", "val", "test") if split in found}


def splits_of(mode: Mode, has_val_dataset: bool) -> tuple[Split, ...]:
    splits = SPLITS_OF_MODE[mode]
    return ("train", "val") if has_val_dataset and "train" in splits else splits


@dataclass(frozen=True)
class Division:
    """The labelled samples, and which of them are held out.

    Attributes:
        choose: Computes `held_out`. It may read files, so it runs only when that is needed.
        standard: Whether the official split comes from the list that ships with densefeed, and not
            from the dataset's folder.
    """

    index: Index
    choose: Callable[[], Array]
    official: bool
    share: float = 0
    standard: bool = False

    @functools.cached_property
    def held_out(self) -> Array:
        """bool [N]: true for the validation samples."""
        return self.choose()

    def part(self, split: Split, mode: Mode) -> Index:
        if mode in ("train_noval", "val_notrain"):
            return self.index
        return self.index.select(self.held_out if split == "val" else ~self.held_out)


def rank(seed: object, name: str) -> bytes:
    """A sort key for a seeded order. It is a hash, so adding names does not reorder the others."""
    return hashlib.blake2b(f"{seed}/{name}".encode(errors="replace"), digest_size=8).digest()


def hold_out_share(scenes: Sequence[str], share: float, seed: object) -> Array:
    """bool [N]: the held-out samples. Whole scenes are added until they make up `share`."""
    sizes = Counter(scenes)
    wanted = math.ceil(round(share * len(scenes), 6))  # in floats, 0.07 * 100 exceeds 7
    chosen = set()
    for scene in sorted(sizes, key=lambda s: rank(seed, s))[:-1]:  # one always stays for training
        if wanted <= 0:
            break
        chosen.add(scene)
        wanted -= sizes[scene]
    return np.fromiter((scene in chosen for scene in scenes), bool, len(scenes))


def hold_out_fold(scenes: Sequence[str], folds: int, fold: int, seed: int) -> Array:
    """bool [N]: the samples of `fold`, when whole scenes are divided among `folds` folds."""
    sizes = Counter(scenes)
    fold_sizes, chosen = np.zeros(min(folds, len(sizes)), int), set()
    # The largest scenes are assigned first, so that the small ones can even out the folds.
    for scene in sorted(sizes, key=lambda s: (-sizes[s], rank(seed, s))):
        smallest = fold_sizes.argmin()
        fold_sizes[smallest] += sizes[scene]
        if smallest == fold:
            chosen.add(scene)
    return np.fromiter((scene in chosen for scene in scenes), bool, len(scenes))


def unpack_split(packed: str, ids: Sequence[str]) -> dict[str, str]:
    """Each id's split.

    `packed` has one bit for each id, which is set for validation. The bits are compressed with zlib
    and then encoded as base64.
    """
    bits = np.unpackbits(np.frombuffer(zlib.decompress(base64.b64decode(packed)), np.uint8))
    return {name: "val" if bit else "train" for name, bit in zip(ids, bits, strict=False)}
