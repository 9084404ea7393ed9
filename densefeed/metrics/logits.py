"""Reads the output of a model that has one channel for two classes: a logit or a probability.

The user can say which it is with `binary_output`. Otherwise one value outside 0 to 1 shows that the
model gives logits. Values within that range show nothing, because an untrained model's logits may
lie there too, so they are neither scored nor saved until another value has decided.
"""

from typing import Any, Literal, TypeAlias, get_args

import numpy as np
import torch
from torch import Tensor

from densefeed.errors import ConfigError, suggest

BinaryOutput: TypeAlias = Literal["logit", "probability"]

UNDECIDED = (
    "The model's single output channel lies between 0 and 1, so it may hold probabilities or"
    " logits, which give different masks. Set binary_output=probability if the model ends in a"
    " sigmoid, or else binary_output=logit."
)
_ROUNDING = 0.01  # A resized probability can leave its range by a rounding error.


def is_binary(scores: Tensor, classes: int, axis: int) -> bool:
    """Whether `scores` has a single channel on `axis`, which stands for two classes."""
    return classes == 2 and scores.shape[axis] == 1 and scores.is_floating_point()


def evidence_in(values: Tensor) -> Tensor:
    """Two flags, as int64 [2], so that they can be summed over batches and ranks.

    The first says that a value is outside 0 to 1. The second says that a value would mean the
    second class as a logit, but the first class as a probability.
    """
    outside = (values < -_ROUNDING) | (values > 1 + _ROUNDING)
    disputed = (values > 0) & (values <= 0.5)
    return torch.stack([outside.any(), disputed.any()]).long()


def is_undecided(evidence: Tensor) -> bool:
    """Whether the values may be probabilities, which would give other classes than logits."""
    outside, disputed = evidence.tolist()
    return bool(disputed and not outside)


def as_two_channels(values: Tensor, meaning: BinaryOutput | None, axis: int) -> Tensor:
    """Put the threshold before the single channel on `axis`, as the score of the first class.

    If `meaning` is None, the values themselves must decide it.
    """
    if meaning is None:
        if is_undecided(evidence_in(values)):
            raise ConfigError(UNDECIDED)
    elif meaning not in (known := get_args(BinaryOutput)):
        raise ConfigError(f"binary_output is {meaning!r}. {suggest(meaning, known)}")
    elif meaning == "probability" and evidence_in(values)[0]:
        raise ConfigError(
            f"binary_output is probability, but the model's output runs from {values.min():g} to"
            f" {values.max():g}. Set binary_output=logit."
        )
    threshold = 0.5 if meaning == "probability" else 0.0
    return torch.cat([torch.full_like(values, threshold), values], axis)


class BinaryPass:
    """Gathers the `evidence` of all batches of one pass over a DataModule's samples."""

    def __init__(self) -> None:
        self.evidence = torch.zeros(2, dtype=torch.int64)

    def as_logits(self, dm: Any, predictions: Any) -> Any:
        """Read a batch's single channels as logits, unless `dm.binary_output` says what they are.

        Other predictions are returned unchanged. The caller must check the `evidence`.
        """
        is_unstated = hasattr(dm, "binary_output") and dm.binary_output is None
        if not is_unstated or not isinstance(predictions, Tensor | np.ndarray | list | tuple):
            return predictions
        return [self._as_logit(prediction, dm.num_classes) for prediction in predictions]

    def _as_logit(self, prediction: Any, classes: int) -> Any:
        if getattr(prediction, "ndim", 0) != 3:
            return prediction
        values = torch.as_tensor(prediction)
        if not is_binary(values, classes, 0):
            return prediction
        self.evidence += evidence_in(values).cpu()
        return as_two_channels(values, "logit", 0)
