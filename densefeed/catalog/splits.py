"""Modes, and how a dataset's labelled samples are divided between training and validation."""

import hashlib
import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from densefeed.errors import ConfigError, counted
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


def splits_of(mode: Mode, has_val_dataset: bool) -> tuple[Split, ...]:
    splits = SPLITS_OF_MODE[mode]
    return ("train", "val") if has_val_dataset and "train" in splits else splits


@dataclass(frozen=True)
class Division:
    """The labelled samples, and which of them (bool [N]) are held out."""

    index: Index
    held_out: Array
    official: bool
    share: float = 0

    def part(self, split: Split, mode: Mode) -> Index:
        if mode in ("train_noval", "val_notrain"):
            return self.index
        return self.index.select(self.held_out if split == "val" else ~self.held_out)


def rank(seed: object, name: str) -> bytes:
    """A place in a seeded order. By hash, so that names keep their order when others are added."""
    return hashlib.blake2b(f"{seed}/{name}".encode(errors="replace"), digest_size=8).digest()


def divide(index: Index, scenes: Sequence[str], share: float | None, seed: int) -> Division:
    """Follow the dataset's own lists if it has any; else hold out whole scenes, up to `share`."""
    if not index.in_split("").all():
        return Division(index, index.in_split("val"), official=True)
    share = DEFAULT_VAL_SPLIT if share is None else share
    sizes = Counter(scenes)
    wanted, chosen = math.ceil(round(share * len(index), 6)), set()  # 0.07 * 100 exceeds 7
    for scene in sorted(sizes, key=lambda s: rank(seed, s))[:-1]:  # one always stays for training
        if wanted <= 0:
            break
        chosen.add(scene)
        wanted -= sizes[scene]
    held_out = np.fromiter((scene in chosen for scene in scenes), bool, len(index))
    return Division(index, held_out, official=False, share=share)


def divide_in_folds(
    index: Index, scenes: Sequence[str], folds: int, fold: int, seed: int
) -> Division:
    """Hold out one of `folds` groups of whole scenes, whatever the dataset's own lists say."""
    sizes = Counter(scenes)
    if 0 < len(sizes) < folds:
        raise ConfigError(
            f"dataset.folds is {folds}, but {index.root} has {counted(len(sizes), 'scene')}, and a"
            " scene stays in one fold. Use fewer folds."
        )
    loads, chosen = np.zeros(min(folds, len(sizes)), int), set()
    # The largest go first, so that the small ones can even the folds out.
    for scene in sorted(sizes, key=lambda s: (-sizes[s], rank(seed, s))):
        loads[lightest := loads.argmin()] += sizes[scene]
        if lightest == fold:
            chosen.add(scene)
    held_out = np.fromiter((scene in chosen for scene in scenes), bool, len(index))
    return Division(index, held_out, official=False)
