"""The preview: a few samples before and after their steps."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch
from PIL import Image

from densefeed.catalog.splits import Split
from densefeed.datamodules import DataModule
from densefeed.errors import ConfigError, warn
from densefeed.loading.order import Key
from densefeed.pictures.bands import shot_as_rgb
from densefeed.pictures.maps import with_further_maps
from densefeed.pictures.sheet import Shot, compose_sheet
from densefeed.samples import Batch
from densefeed.settings import Count, Expect, Natural, check_fields

Epoch = Annotated[int, Expect("a whole number from 0 to below 2**31", lambda n: 0 <= n < 2**31)]
ShownBands = Annotated[
    tuple[Natural, ...],
    Expect("three channels or one, counting from 0, such as [3,0,1]", lambda b: len(b) in (1, 3)),
]


@dataclass
class Preview:
    """Which samples to show. A `position` or an `id` chooses one training sample of `epoch`.

    `bands` are the channels that show as red, green and blue.
    """

    samples: Count = 4
    epoch: Epoch = 0
    position: Natural | None = None
    id: str | None = None
    split: Split | None = None
    bands: ShownBands | None = None

    def __post_init__(self) -> None:
        check_fields(self)

    def shots(self, dm: DataModule) -> list[Shot]:
        split = self.split or dm.splits[0]
        replays = self.position is not None or self.id is not None
        if self.split and split != "train" and (replays or self.epoch):
            raise ConfigError(
                f"epoch, position and id choose training samples, but split is {split}. Leave out"
                " one or the other."
            )
        if split not in (*dm.splits, "test"):
            raise ConfigError(f"mode={dm.mode} has no {split} split. Use mode=train_with_val.")
        if replays:
            position = dm.replay(self.epoch, self.position, id=self.id).position
            maker = dm.loaders.training_maker()
            keys = [dm.loaders.order().key(self.epoch, position)]
        elif split == "train":
            order, maker = dm.loaders.order(), dm.loaders.training_maker()
            positions = range(min(self.samples, order.epoch_length))
            keys = [order.key(self.epoch, position) for position in positions]
        else:
            maker = dm.loaders.maker(dm.loaders.sources(split))
            keys = [Key(source, row, row) for source, row in spread(dm, split, self.samples)]
        shots = []
        for key in keys:
            source = maker.sources[key.source]
            sample = source.read(source.index[key.record], dm.loaders.cache)
            shots.append(Shot(key, sample, *maker.alone(key)))
        if not all(_same(shot.batch, maker.alone(shot.key)[1]) for shot in shots):
            fix = "Your own steps must keep no state, and draw only from the rng that they get."
            problem = "A sample came out differently when it was made again, so"
            if replays:  # the picture would not show the sample that training saw
                raise ConfigError(f"{problem} it cannot be replayed. {fix}")
            warn(f"{problem} this run cannot be repeated. {fix}")
        return [shot_as_rgb(dm, shot, self.bands) for shot in shots]


def picture(dm: DataModule, title: str, shots: list[Shot]) -> Image.Image:
    strips = [with_further_maps(dm.task_object.draw_sample(dm, shot), shot) for shot in shots]
    return compose_sheet(title, shots, strips)


def spread(dm: DataModule, split: Split, most: int) -> list[tuple[int, int]]:
    """Up to `most` evenly spaced samples, each as (source index, record index)."""
    ends = np.cumsum([0, *(len(source.index) for source in dm.catalog.sources(split))])
    numbers = np.linspace(0, ends[-1] - 1, min(most, ends[-1])).round().astype(int)
    sources = np.searchsorted(ends, numbers, side="right") - 1
    return list(zip(sources.tolist(), (numbers - ends[sources]).tolist(), strict=True))


def _same(first: Batch, second: Batch) -> bool:
    return all(value.equal(second[key]) for key, value in first.items() if torch.is_tensor(value))
