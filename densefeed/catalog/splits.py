"""Modes, and how a dataset's labelled samples are divided between training and validation."""

import hashlib
import math
from collections import Counter
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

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


def divide(index: Index, share: float | None, seed: int) -> Division:
    """Follow the dataset's own lists if it has any; else hold out whole scenes, up to `share`."""
    if not index.in_split("").all():
        return Division(index, index.in_split("val"), official=True)
    share = DEFAULT_VAL_SPLIT if share is None else share
    sizes = Counter(index.scenes())
    wanted, chosen = math.ceil(round(share * len(index), 6)), set()  # 0.07 * 100 exceeds 7

    # By hash, not by shuffling, so that a scene keeps its side when others are added.
    def rank(scene: str) -> bytes:
        return hashlib.blake2b(f"{seed}/{scene}".encode(errors="replace"), digest_size=8).digest()

    for scene in sorted(sizes, key=rank)[:-1]:  # one scene always stays for training
        if wanted <= 0:
            break
        chosen.add(scene)
        wanted -= sizes[scene]
    held_out = np.fromiter((scene in chosen for scene in index.scenes()), bool, len(index))
    return Division(index, held_out, official=False, share=share)
