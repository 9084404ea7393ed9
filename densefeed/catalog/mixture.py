"""The catalog of a mixture, which combines the catalogs of its parts."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from densefeed.catalog.base import Catalog
from densefeed.catalog.splits import Mode, Split
from densefeed.errors import DataError
from densefeed.loading.pipeline import Source


class Share(NamedTuple):
    """A part's share of training: a `weight` relative to the other parts, or a `repeat` count."""

    weight: float | None
    repeat: int


@dataclass(kw_only=True, eq=False)
class MixtureCatalog(Catalog):
    parts: Mapping[str, Catalog]
    shares: Mapping[str, Share]

    def own_sources(self, split: Split, run: Catalog) -> list[Source]:
        sources = []
        for name, part in self.parts.items():
            listed = part.listed(split, run)
            total = sum(len(source.index) for source in listed)
            if not total and split == "train":
                raise DataError(f"Part {name} has no training samples. {part.empty_advice(split)}")
            weight, repeat = self.shares[name]
            sources += [
                dataclasses.replace(
                    source,
                    name="/".join(filter(None, [name, source.name])),
                    repeat=repeat,
                    weight=weight and weight * (len(source.index) / max(1, total)),
                )
                for source in listed
            ]
        return sources

    def require_clear_split(self, split: Split) -> None:
        for part in self.parts.values():
            part.require_clear_split(split)

    def left_by_subset(self) -> list[Source]:
        return [
            dataclasses.replace(source, name=name)
            for name, part in self.parts.items()
            for source in part.left_by_subset()
        ]

    def datasets(self) -> dict[str, Any]:
        return dict(self.parts)

    def in_mode(self, mode: Mode) -> Self:
        parts = {name: part.in_mode(mode) for name, part in self.parts.items()}
        return dataclasses.replace(self, mode=mode, parts=parts)

    def for_validation(self) -> Self:
        # Each part chooses its own mode, as it would if it were the whole `val_dataset`.
        parts = {name: part.for_validation() for name, part in self.parts.items()}
        return dataclasses.replace(super().for_validation(), parts=parts)

    def empty_advice(self, split: Split) -> str:
        return next(iter(self.parts.values())).empty_advice(split)

    def origin(self, split: Split) -> str:
        origins = (
            part.origin(split)
            for part in self.parts.values()
            if any(len(source.index) for source in part.listed(split, self))
        )
        return "; ".join(dict.fromkeys(origins))
