"""Finds and scores each sample's file in a folder of predictions from any program."""

import posixpath
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

from densefeed.datamodules.scoring.base import Scorer
from densefeed.datamodules.scoring.numbering import (
    Numbering,
    Readings,
    recognise,
    refuse_other_numbering,
)
from densefeed.datamodules.scoring.scoreboard import Scoreboard, step_prefix, steps_of
from densefeed.datamodules.segmentation.stitching import in_tiles
from densefeed.datamodules.task import Task
from densefeed.errors import (
    NOT_CONVERTED,
    RESTORE,
    ConfigError,
    DataError,
    counted,
    file_error,
    some,
)
from densefeed.loading.cache import Cache
from densefeed.loading.files import Files
from densefeed.loading.pipeline import Source
from densefeed.metrics import SegmentationScores
from densefeed.samples import Array, Record
from densefeed.storage.locations import store_at
from densefeed.storage.store import Store
from densefeed.storage.tree import Tree

# The advice in a decoder's errors is meant for downloaded labels. This replaces it for predictions.
_FIXES = {
    RESTORE: "Write it again.",
    f"{NOT_CONVERTED} {RESTORE}": (
        "Save each prediction with the values that the dataset's own masks have."
    ),
}


class _Layout(NamedTuple):
    """One way in which a folder may name a source's predictions.

    Attributes:
        names: Each sample's file.
        ours: Whether this is the layout that densefeed writes.
        joined: The predictions by id, if all samples share one file.
    """

    scorer: Scorer
    names: list[str]
    ours: bool
    joined: dict[str, Any] | None = None


class _File(NamedTuple):
    """The file of one prediction, with its sample's `files` and the `truth` that they hold."""

    scorer: Scorer
    data: bytes
    path: str
    files: Files
    truth: dict[str, Any]

    def decode(self, numbering: Numbering) -> Any:
        try:
            return self.scorer.from_file(self.data, self.path, numbering, self.files, self.truth)
        except DataError as error:
            if not error.parts:
                raise
            file, cause, fix = error.parts
            raise file_error(file, cause, _FIXES.get(fix, fix)) from None

    def classes(self, numbering: Numbering) -> Array | None:
        """The file's classes in one numbering. None if decoding fails or the size is wrong."""
        try:
            values: Array = self.decode(numbering)
        except DataError:
            return None
        return values if values.shape == self.truth["label"].shape else None


class SavedPredictions:
    """A folder of predictions. Each source uses the layout in which most samples have a file.

    Args:
        numbering: How the files number their classes. None works it out from the labels.

    Attributes:
        missing: For each sample with no prediction, the file that was expected, by the sample's id.
        extra: The prediction files, and the entries of a shared file, that belong to no sample.
    """

    def __init__(
        self,
        folder: str | Path | Store,
        task: Task,
        sources: Sequence[Source],
        numbering: Numbering | None = None,
    ) -> None:
        self._numbering = numbering
        self._tree = tree = Tree(in_tiles(store_at(folder), sources))
        if not tree.store.is_folder(""):
            raise ConfigError(
                f"prediction_dir is {tree.root}, which is not a folder. Give the folder that holds"
                " the predictions' files."
            )
        self.board = Scoreboard(task, sources)
        self.missing: dict[str, str] = {}
        self._chosen = [(s, step, self._choose(s, step)) for s in sources for step in steps_of(s)]
        used = {name for *_, layout in self._chosen for name in layout.names}
        endings = "|".join({re.escape(posixpath.splitext(name)[1].lower()) for name in used})
        present = (
            posixpath.join(below, match[0])
            for below in tree.walk("")
            for match in tree.match(below, f".+(?:{endings})")
        )
        on_disk = set(map(tree.find, used))
        self.extra = [name for name in present if tree.find(name) not in on_disk]
        strays: dict[str, set[str]] = {}  # a mixture's parts may share a file
        for source, _, layout in self._chosen:
            if layout.joined:
                left = strays.setdefault(layout.names[0], set(layout.joined))
                left.difference_update(source.index.ids())
        self.extra += [f"{i} in {name}" for name, ids in strays.items() for i in sorted(ids)]

    def __len__(self) -> int:
        return sum(len(layout.names) for *_, layout in self._chosen)

    def count(self) -> Iterator[None]:
        """Add every prediction to `board`. It yields after each one, for a progress bar."""
        for source, step, layout in self._chosen:
            scorer = layout.scorer
            numbering = self._numbering or self._recognise(source, layout)
            classes = 0 if self._numbering else scorer.numbered_classes()
            by_confidences: dict[bool | None, list[str]] = {True: [], False: [], None: []}
            for record, name in zip(source.index, layout.names, strict=True):
                with source.naming(record.id):
                    file = self._open(source, layout, record, name)
                    if classes:  # the numbering was worked out, so each file must agree with it
                        label = file.truth["label"]
                        refuse_other_numbering(file.classes, label, numbering, classes, file.path)
                    if layout.joined:
                        prediction = layout.joined[record.id]
                    else:
                        prediction = file.decode(numbering)
                        by_confidences[scorer.has_confidences(file.data)].append(name)
                    try:
                        scorer.check_size(prediction, file.truth)
                        self.board.count(source, scorer, step, record.id, prediction, file.truth)
                    except ConfigError as error:
                        raise DataError(f"{file.path} does not fit its labels. {error}") from None
                yield
            if by_confidences[True] and (bare := by_confidences[False]):
                raise DataError(
                    f"{self._tree.root} has {counted(len(bare), 'file')} with no scores among files"
                    f" that have them: {some(bare)}. Their boxes would outrank all others. End"
                    " every line with its score."
                )

    def _open(self, source: Source, layout: _Layout, record: Record, name: str) -> _File:
        store, name = self._tree.store, self._tree.find(name) or name
        files = source.files(record, Cache())
        truth = layout.scorer.truth(files)
        data = b"" if layout.joined else store.read(name)
        return _File(layout.scorer, data, store.name(name), files, truth)

    def _recognise(self, source: Source, layout: _Layout) -> Numbering:
        if layout.joined:
            return "dataset"
        first = self._tree.store.read(self._tree.find(layout.names[0]) or layout.names[0])
        candidates = layout.scorer.numberings(first, layout.ours)
        if len(candidates) == 1:
            return candidates[0]

        def readings(record: Record, name: str) -> Readings:
            with source.naming(record.id):
                file = self._open(source, layout, record, name)
                found = {numbering: file.classes(numbering) for numbering in candidates}
            return Readings(file.truth["label"], {n: v for n, v in found.items() if v is not None})

        samples = map(readings, source.index, layout.names)
        classes = len(cast(SegmentationScores, layout.scorer.new_scores()).class_names)
        return recognise(samples, candidates, classes, str(self._tree.root))

    def _choose(self, source: Source, step: int | None) -> _Layout:
        def lacking(layout: _Layout) -> dict[str, str]:
            pairs = zip(source.index.ids(), layout.names, strict=True)
            if layout.joined is not None:
                return {source.label(i): name for i, name in pairs if i not in layout.joined}
            return {source.label(i): name for i, name in pairs if not self._tree.find(name)}

        layouts = list(self._layouts(source, step))
        best = min(layouts, key=lambda layout: len(lacking(layout)))
        missing = lacking(best)
        if len(missing) == len(source.index):
            paths = dict.fromkeys(layout.names[0] for layout in layouts)
            kind = "test sample" if source.index[0].split == "test" else "validation sample"
            raise DataError(
                f"{self._tree.root} holds no prediction for any of the"
                f" {counted(len(source.index), kind)}. The file of"
                f" {source.label(source.index[0].id)} may be {' or '.join(paths)}. Check"
                " prediction_dir, and that the dataset's settings choose the same samples."
            )
        for other in layouts:
            if other.scorer is best.scorer and len(absent := lacking(other)) < len(source.index):
                self._refuse_rivals(source, best, other, missing.keys() | absent.keys())
        self.missing |= missing
        return best

    def _refuse_rivals(
        self, source: Source, one: _Layout, other: _Layout, absent: Collection[str]
    ) -> None:
        """Refuse a sample that has a file in both layouts, since either one could be meant."""
        for sample_id, *names in zip(source.index.ids(), one.names, other.names, strict=True):
            first, second = map(self._tree.find, names)
            if first != second and source.label(sample_id) not in absent:
                raise DataError(
                    f"{self._tree.root} holds two predictions for {source.label(sample_id)}:"
                    f" {first} and {second}. Move one run's files elsewhere, or set prediction_dir"
                    " to a folder that holds only the other's."
                )

    def _layouts(self, source: Source, step: int | None) -> Iterator[_Layout]:
        records = list(source.index)
        for scorer in self.board.scorers[source.name]:
            known = zip(*map(scorer.saved_names, records), strict=True)
            kinds = [names for names in known if len(set(names)) == len(names)]
            # Predictions may also be named like the labels, with any leading folders left off.
            labels = [record.files.get(scorer.label_role, "") for record in records]
            like_labels = labels[0].endswith(scorer.label_endings)
            for depth in range(labels[0].count("/") + 1 if like_labels else 0):
                names = tuple(path.split("/", depth)[-1] for path in labels)
                if len(set(names)) == len(set(labels)):
                    kinds.append(names)
            for part in dict.fromkeys([source.name, ""]):  # a submission has no part folders
                for number, names in enumerate(kinds):
                    paths = [posixpath.join(part, step_prefix(step) + name) for name in names]
                    yield _Layout(scorer, paths, ours=number == 0)
                for name in scorer.joined_names:
                    path = posixpath.join(part, step_prefix(step) + name)
                    found = self._tree.find(path)
                    joined = scorer.from_joined(self._tree.store, found) if found else {}
                    yield _Layout(scorer, [path] * len(records), False, joined)
