"""Reads the output of a model that has one logit for two classes."""

import torch
from torch import Tensor

from densefeed.errors import warn


def with_both_classes(scores: Tensor, classes: int, axis: int) -> Tensor:
    """Turn a single logit on `axis` into the scores (0, logit). Other scores are returned as given.

    The second class then wins where the logit is positive, which is where its sigmoid exceeds 0.5.
    """
    if classes != 2 or scores.shape[axis] != 1 or not scores.is_floating_point():
        return scores
    if scores.numel() and 0 <= scores.min() < 0.1 and scores.max() <= 1:
        warn(
            "A prediction with one channel lies between 0 and 1, like a probability. It is read as"
            " a logit, so all of it is the second class. Return it without the sigmoid."
        )
    return torch.cat([torch.zeros_like(scores), scores], axis)
