"""A fixed share of labelled samples in every batch."""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from densefeed.errors import ConfigError
from densefeed.loading.order import Rhythm, pass_counts
from densefeed.loading.pipeline import Source

_TOLERANCE = 5e-4  # so that 0.333 is a third


def rhythm_of(share: float, sources: Sequence[Source], batch_size: int) -> Rhythm:
    """The shortest pattern with that share. It is the same for any number of ranks."""
    nearest = (Fraction(share).limit_denominator(period) for period in itertools.count(2))
    fraction = next(near for near in nearest if abs(near - share) <= _TOLERANCE)
    if batch_size % fraction.denominator or fraction.denominator == 1:
        raise ConfigError(
            f"labelled_share is {share}, which is {share * batch_size:g} of a device's {batch_size}"
            " samples. Choose it and batch_size so that this is a whole number."
        )
    return Rhythm(fraction.numerator, fraction.denominator, [s.labelled for s in sources])


def counts_in_rhythm(sources: Sequence[Source], rhythm: Rhythm) -> list[int]:
    """How many samples each source gives to a pass, which lasts until both kinds have had theirs.

    The kind that would end first repeats.
    """
    weights: dict[str, float] = defaultdict(float)  # a part's weight holds within each kind
    parts = [source.name.partition("/")[0] for source in sources]
    for part, source in zip(parts, sources, strict=True):
        weights[part] += source.weight or 0
    counts, marked = np.zeros(len(sources), int), np.array(rhythm.marked)
    kinds = [(marked, rhythm.labelled), (~marked, rhythm.period - rhythm.labelled)]
    for members, _ in kinds:
        numbers = np.flatnonzero(members).tolist()
        counts[members] = pass_counts(
            [len(sources[n].index) for n in numbers],
            [sources[n].repeat for n in numbers],
            [weights[parts[n]] or None for n in numbers],
        )
    periods = max(math.ceil(counts[members].sum() / slots) for members, slots in kinds)
    for members, slots in kinds:
        ends = counts[members].cumsum()
        counts[members] = np.diff(ends * (periods * slots) // ends[-1], prepend=0)
    return list(counts.tolist())
