"""Joins a split's pairs of frames into clips. Each pair stays a record with its own labels."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from densefeed.datamodules.flow.footage import frame_number
from densefeed.formats.video import is_video
from densefeed.loading.files import Files
from densefeed.loading.index import Index
from densefeed.samples import Record


class Member(NamedTuple):
    """One pair of a clip. It is `repeated` if an earlier validation clip has it too."""

    files: Files
    repeated: bool


class Clips:
    """Runs of `length` pairs, in which each pair starts at the previous pair's second frame.

    A training clip starts at every pair that has enough successors. Validation clips do not
    overlap, except that a sequence's last clip starts early enough to be full. A sequence that is
    shorter than `length` gives one short validation clip.

    Attributes:
        firsts: The first pair of each clip, which names it.
        short: The number of short clips.
        used: The number of pairs that are in a clip.
    """

    def __init__(self, pairs: Index, length: int, training: bool) -> None:
        self._pairs, self.length = pairs, length
        # Each clip lists its number of repeated pairs, and then its pairs' rows, padded with -1.
        clips = []
        for rows in _sequences(pairs):
            last_start = len(rows) - length
            padding = [-1] * max(-last_start, 0)
            starts = range(last_start + 1) if training else range(0, len(rows), length)
            for start in starts:
                first = max(min(start, last_start), 0)
                clips.append([start - first, *rows[first : first + length], *padding])
        table = np.array(clips, np.int64).reshape(-1, length + 1)
        self._table = table[np.argsort(table[:, 1])]  # A video is then read from start to end.
        self.firsts = pairs.select(self._table[:, 1])
        self.short = int((table[:, -1] < 0).sum())
        self.used = len(np.unique(table[:, 1:][table[:, 1:] >= 0]))
        self._numbers = {name: number for number, name in enumerate(self.firsts.ids())}

    def members(self, first: Files) -> Iterator[Member]:
        """The pairs of the clip that begins with `first`. They have labels only if `first` has."""
        repeats, *rows = self._table[self._numbers[first.record.id]].tolist()
        for position, row in enumerate(row for row in rows if row >= 0):
            record = self._pairs[row]
            if not first.has("flow"):
                files = {n: path for n, path in record.files.items() if n in first.record.files}
                record = record._replace(files=files)
            yield Member(first._replace(record=record), position < repeats)


def _frame(record: Record, role: str) -> tuple[str, str, int]:
    path = record.files[role]
    return record.scene, path, frame_number(record, role) if is_video(path) else 0


def _sequences(pairs: Index) -> Iterator[list[int]]:
    """The rows of each unbroken sequence of pairs. Every row is in exactly one."""
    ends = [(_frame(record, "frame1"), _frame(record, "frame2")) for record in pairs]
    starting = defaultdict(list)
    for row, (first, _) in enumerate(ends):
        starting[first].append(row)
    following = {}
    for row, (first, second) in enumerate(ends):
        # With both directions, the pair's own reverse also begins at its second frame.
        if onward := [other for other in starting[second] if ends[other][1] != first]:
            following[row] = onward[0]
            starting[second].remove(onward[0])
    left, inner = set(range(len(ends))), set(following.values())
    # Sequences start at the pairs that follow no other. The pairs that then remain form loops.
    for row in sorted(left, key=lambda pair: pair in inner):
        rows = []
        while row in left:
            left.remove(row)
            rows.append(row)
            row = following.get(row, -1)
        if rows:
            yield rows
