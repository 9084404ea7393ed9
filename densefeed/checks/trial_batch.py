"""A small batch of a split, made as a run would make it, to try the settings on the data."""

import dataclasses

from densefeed.catalog.splits import Split
from densefeed.datamodules import DataModule
from densefeed.loading.batches import BatchMaker, as_tensors
from densefeed.loading.cache import Cache
from densefeed.loading.order import Key
from densefeed.loading.rows import Memory

_MOST_SAMPLES = 4


def make_trial_batch(dm: DataModule, split: Split) -> None:
    """Raise what the split's loaders would. No loader's position moves."""
    if split == "train":
        maker = dataclasses.replace(dm.loaders.training_maker(), cache=Cache())
        order = dm.loaders.order()
        count = min(_MOST_SAMPLES, order.shard.global_batch, order.epoch_length)
        _make(maker, [order.key(0, position) for position in range(count)])
        return
    for source in dm.catalog.sources(split):
        keys = [Key(0, row, row) for row in range(min(_MOST_SAMPLES, len(source.index)))]
        _make(BatchMaker([source], Cache(), model=dm.guiding_model), keys)


def _make(maker: BatchMaker, keys: list[Key]) -> None:
    if rollout := maker.sources[0].rollout:  # its last step takes all the others
        keys = [key._replace(step=rollout.length - 1) for key in keys]
    memory = Memory()
    maker.finish(as_tensors(maker.arrays(keys, memory), memory), memory)
