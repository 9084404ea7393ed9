"""Reproduces a training sample, with the values that its steps drew."""

import contextlib
import operator
from dataclasses import dataclass
from typing import Any

from densefeed.catalog.base import Catalog
from densefeed.errors import ConfigError
from densefeed.loading.loaders import Loaders
from densefeed.loading.order import TrainingOrder
from densefeed.samples import Batch
from densefeed.transforms.step import Params


@dataclass(frozen=True)
class Replay:
    """A training sample, made again.

    Attributes:
        params: For each of its views, the steps that ran and the values that they drew.
        batch: A batch of this sample alone, as a loader yields it.
    """

    id: str
    epoch: int
    position: int
    params: list[dict[str, Params]]
    batch: Batch


def replay(
    catalog: Catalog, loaders: Loaders, epoch: int, position: int | str | None, id: str | None
) -> Replay:
    if (position is None) == (id is None):
        raise ConfigError("To replay a sample, give either its position or its id.")
    if isinstance(position, str):
        position, id = None, position
    epoch = _one_number("epoch", epoch)
    if epoch < 0:
        raise ConfigError(f"The epoch to replay is {epoch}, but epochs count from 0.")
    order = loaders.order()
    if position is None:
        position = _position_of(catalog, str(id), epoch, order)
    position = _one_number("position", position)
    if not 0 <= position < order.epoch_length:
        raise ConfigError(
            f"The position to replay is {position}, but an epoch has positions 0 to"
            f" {order.epoch_length - 1}."
        )
    plans, batch = loaders.training_maker().alone(order.key(epoch, position))
    params = [plan.params for plan in plans]
    return Replay(batch["id"][0], epoch, position, params, loaders.host.format_batch(batch))


def _position_of(catalog: Catalog, sample_id: str, epoch: int, order: TrainingOrder) -> int:
    source, record = catalog.locate(sample_id, "train")
    wanted = (catalog.sources("train").index(source), list(source.index.ids()).index(record.id))
    for position in range(order.epoch_length):
        if order.key(epoch, position)[:2] == wanted:
            return position
    raise ConfigError(f"Sample {sample_id} does not occur in epoch {epoch}. Try another epoch.")


def _one_number(name: str, value: Any) -> int:
    if not isinstance(value, bool):
        with contextlib.suppress(TypeError):
            return operator.index(value)
    raise ConfigError(
        f"The {name} to replay is {value!r}, but must be one whole number. For a row of a batch,"
        f' give batch["{name}"][row].'
    )
