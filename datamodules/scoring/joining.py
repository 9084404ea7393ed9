"""Predictions that are saved a sample at a time, on any rank, and become one file at the end."""

from collections.abc import Iterable
from pathlib import Path

from densefeed.catalog.base import Catalog
from densefeed.catalog.splits import Split
from densefeed.datamodules.scoring.writing import PredictedRow
from densefeed.errors import ConfigError


class Unjoined:
    """The folders that hold such parts, each with the split and the mixture's part that wrote."""

    def __init__(self) -> None:
        self._folders: dict[Path, tuple[Split, str]] = {}

    def note(self, rows: Iterable[PredictedRow], saved: Iterable[Path]) -> None:
        for (source, files, result), path in zip(rows, saved, strict=True):
            split: Split = "test" if files.record.split == "test" else "val"
            if source.pipeline.joins(result):
                first = self._folders.setdefault(path.parent, (split, source.name))
                if first != (split, source.name):
                    both = (" of ".join(filter(None, own)) for own in (first, (split, source.name)))
                    raise ConfigError(
                        f"The predictions for {' and for '.join(both)} would become the same file"
                        f" in {path.parent}. Give each a folder of its own."
                    )

    def join(self, catalog: Catalog) -> list[Path]:
        joined = []
        for folder, (split, name) in list(self._folders.items()):
            source = next(source for source in catalog.sources(split) if source.name == name)
            if path := source.pipeline.join(list(source.index.ids()), folder):
                joined.append(path)
                del self._folders[folder]
        return joined
