"""Implements `FlowDataModule.get_samples`, which returns a few samples as NumPy arrays."""

import bisect
import dataclasses
import itertools
import math
from pathlib import Path
from typing import Any

import numpy as np

from densefeed.datamodules.base import DataModule
from densefeed.errors import ConfigError, DataError, suggest
from densefeed.formats.flow import read_flow
from densefeed.loading.batches import BatchMaker
from densefeed.loading.order import Key
from densefeed.loading.pipeline import Source
from densefeed.loading.rows import Memory
from densefeed.storage.folder import is_file
from densefeed.transforms.step import Chain

_SPLITS = (
    *("train", "val", "val_with_preds", "val_with_pred_paths"),
    *("test", "test_with_preds", "test_with_pred_paths"),
)
_WRITE = "Use write_predictions first, without submission=True: a submission is not read back."


def get_samples(
    dm: DataModule, count: int, idx: Any, split: str, call: int, with_valid: bool, **form: bool
) -> tuple[Any, ...]:
    """Return the samples as `FlowDataModule.get_samples` describes.

    `call` counts the random calls from 1, and seeds each of them. It is 0 for a deterministic call.
    `form` holds the flags `as_tuple`, `as_list` and `simple_ids`.
    """
    if split not in _SPLITS:
        raise ConfigError(f"split is {split!r}, which is unknown. {suggest(split, _SPLITS)}")
    base: Any
    base, _, extra = split.partition("_with_")
    if with_valid and base == "test":
        raise ConfigError("with_valid is true, but split=test gives no true flow.")
    sources: list[Any] = [_unpadded(source, split) for source in dm.catalog.sources(base)]
    if not sources:
        raise ConfigError(f"split is {split}, but val_split=0 holds no samples out. Raise it.")
    starts = [0, *itertools.accumulate(len(source.index) for source in sources)]
    maker = BatchMaker(sources, dm.loaders.cache, dm.loaders.seed)
    seed = [dm.loaders.seed, call] if call else None
    numbers = _choose(count, idx, split, starts[-1], seed)
    samples = []
    for order, number in enumerate(numbers):
        which = bisect.bisect(starts, number) - 1
        position = order if call else number  # A repeated index gets a fresh augmentation.
        epoch = call if base == "train" else None
        key = Key(which, number - starts[which], position, epoch)
        batch, source = maker.arrays([key], Memory()), sources[which]
        record, pipeline = source.index[key.record], source.pipeline
        pair = np.ascontiguousarray(batch["images"][0].transpose(0, 2, 3, 1))
        sample: list[Any] = [tuple(pair) if form["as_tuple"] else pair]
        if base != "test":
            sample.append(np.ascontiguousarray(batch["flow"][0].transpose(1, 2, 0)))
        if extra:
            path = pipeline.prediction_path(record, _prediction_folder(dm, split) / source.name)
            sample.append(_read_prediction(path) if extra == "preds" else str(path))
        sample.append(batch["id"][0] if form["simple_ids"] else pipeline.reader.full_id(record))
        if with_valid:
            sample.append(batch["valid"][0])
        samples.append(sample)
    lists = tuple(map(list, zip(*samples, strict=True)))
    if form["as_list"]:
        return lists
    if len(sizes := sorted({pair[0].shape[:2] for pair in lists[0]})) > 1:
        raise ConfigError(
            f"as_list=False needs samples of one size, but these have {sizes}. Use"
            " as_list=True, or a crop or a fixed scale."
        )
    return tuple(map(np.asarray, lists))


def _choose(count: int, idx: Any, split: str, size: int, seed: list[int] | None) -> list[int]:
    if idx is not None:
        numbers = np.atleast_1d(np.asarray(idx))
        whole = numbers.ndim == 1 and len(numbers) and numbers.dtype.kind in "iu"
        if not whole or numbers.min() < 0 or numbers.max() >= size:
            raise ConfigError(f"idx is {idx}, but must hold positions in {split}: 0 to {size - 1}.")
        return numbers.tolist()  # type: ignore[no-any-return]
    most = size if seed else math.inf  # A deterministic call may ask for more than there are.
    if not isinstance(count, int | np.integer) or not 1 <= count <= most:
        raise ConfigError(
            f"num_samples is {count}, but {split} has {size} samples. Ask for 1 to {size}, or give"
            " idx."
        )
    if seed is None:
        return list(range(min(count, size)))
    return [int(n) for n in np.random.default_rng(seed).choice(size, count, replace=False)]


def _unpadded(source: Source, split: str) -> Source:
    pipeline: Any = source.pipeline
    steps = pipeline.chain.steps if split in ("train", "val") else {}
    chain = Chain({name: step for name, step in steps.items() if name != "pad"})
    return dataclasses.replace(source, pipeline=dataclasses.replace(pipeline, chain=chain))


def _prediction_folder(dm: DataModule, split: str) -> Path:
    if not dm.prediction_dir:
        raise ConfigError(
            f"split={split} needs prediction_dir: the folder that predictions go to. {_WRITE}"
        )
    return Path(dm.prediction_dir).expanduser()


def _read_prediction(path: Path) -> Any:
    if not is_file(path):
        raise DataError(f"The prediction {path} is missing. {_WRITE}")
    return read_flow(path)[0]
