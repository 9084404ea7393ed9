"""Several datasets of one task as one."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

import torch

from densefeed.datamodules.base import DataModule
from densefeed.datamodules.dataset import DatasetModule
from densefeed.datamodules.generated import Generated
from densefeed.datamodules.run_settings import changed_settings, refuse_run_settings
from densefeed.datamodules.splits import Split
from densefeed.errors import DataError
from densefeed.loading.pipeline import Source
from densefeed.samples import Batch
from densefeed.settings import Count, Expect, Location, Positive, SettingError, check_fields


@dataclass
class Part:
    """A dataset in a mixture.

    Attributes:
        weight: Its share of the training samples, relative to the other parts' weights.
        repeat: In place of a weight, how often each of its samples occurs in an epoch.
    """

    dataset: DatasetModule
    weight: Positive | None = None
    repeat: Count = 1

    def __post_init__(self) -> None:
        check_fields(self)


@dataclass(kw_only=True, eq=False)
class MixDataModule(DataModule):
    """Trains on all its parts together, and validates on each apart.

    A part takes the mixture's mode, and the mixture's `root` and steps where it has none of its
    own. Whatever else the task offers, such as `class_names`, the mixture takes from its parts.
    """

    parts: Annotated[
        Mapping[str, Part],
        Expect(
            "one or more named parts, such as +dataset.parts.a={dataset:sintel,weight:2}",
            lambda parts: bool(parts) and not any("/" in name for name in parts),
        ),
    ]
    root: Location | None = None
    crop: Any = None
    scale: Any = None
    pad: Any = None
    normalize: Any = None

    _inherited: ClassVar[tuple[str, ...]] = (
        *DataModule._inherited,
        *("crop", "scale", "pad", "normalize"),
    )

    def __post_init__(self) -> None:
        check_fields(self)
        self.task = next(iter(self.parts.values())).dataset.task  # type: ignore[misc]
        super().__post_init__()
        weighted = [part.weight is not None for part in self.parts.values()]
        if any(weighted) and (not all(weighted) or any(p.repeat > 1 for p in self.parts.values())):
            problem = (
                "mixes `weight` with `repeat`, or with neither. Give every part a weight, or none."
            )
            raise SettingError(type(self).__name__, "parts", problem)
        for name, part in self.parts.items():
            refuse_run_settings(changed_settings(part.dataset), f"parts.{name}")
        self._members: dict[str, DatasetModule] = {
            name: self._handed_down(part.dataset, mode=self.mode, root=self._root_of(part.dataset))
            for name, part in self.parts.items()
        }
        self._named(self._where)
        (first_name, self._first), *others = self._members.items()
        for name, member in others:
            self._first._require_same_conventions(member, f"part {first_name}", f"part {name}")

    def _root_of(self, dataset: DatasetModule) -> str | Path | None:
        return None if isinstance(dataset, Generated) else dataset.root or self.root

    def _named(self, where: str) -> Self:
        for name, member in self._members.items():
            member._named(f"{where}.parts.{name}")
        return super()._named(where)

    def _can_take(self, root: str | Path) -> bool:
        rootless = [m for m in self._members.values() if not (m.root or isinstance(m, Generated))]
        return not self.root and all(member._can_take(root) for member in rootless)

    def _for_validation(self) -> Self:
        # Each part decides for itself, as it would if it were the `val_dataset` alone.
        mixture = super()._for_validation()
        mixture._members = {name: old._for_validation() for name, old in self._members.items()}
        for member in mixture._members.values():
            member._owner = mixture
        mixture._first = next(iter(mixture._members.values()))
        return mixture

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or "_first" not in vars(self):
            raise AttributeError(name)
        return getattr(self._first, name)

    def prepare_data(self) -> None:
        for member in self._members.values():
            member.prepare_data()

    def _own_sources(self, split: Split) -> list[Source]:
        sources = []
        for name, member in self._members.items():
            part, own = self.parts[name], member._unchecked_sources(split)
            if split == "train" and not any(len(source.index) for source in own):
                raise DataError(
                    f"Part {name} has no training samples. {member._empty_advice(split)}"
                )
            total = max(1, sum(len(source.index) for source in own))
            sources += [
                dataclasses.replace(
                    source,
                    name="/".join(filter(None, [name, source.name])),
                    repeat=part.repeat,
                    weight=part.weight and part.weight * (len(source.index) / total),
                )
                for source in own
            ]
        return sources

    def _datasets(self) -> dict[str, DataModule]:
        return dict(self._members)

    def _empty_advice(self, split: Split) -> str:
        return self._first._empty_advice(split)

    def _split_origin(self, split: Split) -> str:
        origins = (
            member._split_origin(split)
            for member in self._members.values()
            if any(len(source.index) for source in member._unchecked_sources(split))
        )
        return "; ".join(dict.fromkeys(origins))

    def _steps(self) -> dict[str, str]:
        shared = self._first._steps()
        return shared | {
            f"{name}: {step}": text
            for name, member in self._members.items()
            for step, text in (dict.fromkeys(shared, "none") | member._steps()).items()
            if text != shared.get(step)
        }

    def _conventions(self) -> dict[str, Any]:
        return self._first._conventions()

    def _model(self) -> Any:
        return self._first._model()

    def _formatted(self, batch: Batch) -> Batch:
        return self._first._formatted(batch)

    def _on_device(self, batch: Batch, dtype: torch.dtype) -> Batch:
        return self._first._on_device(batch, dtype)
