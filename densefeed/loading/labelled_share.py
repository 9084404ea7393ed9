"""A fixed share of labelled samples in every batch."""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from densefeed.errors import ConfigError
from densefeed.loading.order import LabelledPattern, pass_counts
from densefeed.loading.pipeline import Source

_TOLERANCE = 5e-4  # so that 0.333 is a third


def pattern_for_share(share: float, sources: Sequence[Source], batch_size: int) -> LabelledPattern:
    """The shortest pattern with that share. It is the same for any number of ranks."""
    nearest = (Fraction(share).limit_denominator(period) for period in itertools.count(2))
    fraction = next(near for near in nearest if abs(near - share) <= _TOLERANCE)
    if batch_size % fraction.denominator or fraction.denominator == 1:
        raise ConfigError(
            f"labelled_share is {share}, which is {share * batch_size:g} of a device's {batch_size}"
            " samples. Choose it and batch_size so that this is a whole number."
        )
    return LabelledPattern(fraction.numerator, fraction.denominator, [s.labelled for s in sources])


def counts_for_pattern(sources: Sequence[Source], pattern: LabelledPattern) -> list[int]:
    """How many samples each source gives to one pass over the data.

    A pass lasts until every labelled and every unlabelled sample has occurred. Whichever of the two
    kinds runs out first is repeated.
    """
    weights: dict[str, float] = defaultdict(float)  # a part's weight applies to both kinds
    parts = [source.name.partition("/")[0] for source in sources]
    for part, source in zip(parts, sources, strict=True):
        weights[part] += source.weight or 0
    counts, marked = np.zeros(len(sources), int), np.array(pattern.marked)
    # For each kind: a mask of its sources, and its number of positions in one period.
    kinds = [(marked, pattern.labelled), (~marked, pattern.period - pattern.labelled)]
    for members, _ in kinds:
        numbers = np.flatnonzero(members).tolist()
        counts[members] = pass_counts(
            [len(sources[n].index) for n in numbers],
            [sources[n].repeat for n in numbers],
            [weights[parts[n]] or None for n in numbers],
        )
    periods = max(math.ceil(counts[members].sum() / slots) for members, slots in kinds)
    for members, slots in kinds:
        # Scale the counts up to fill the periods. Rounding the running sum keeps the total exact.
        ends = counts[members].cumsum()
        counts[members] = np.diff(ends * (periods * slots) // ends[-1], prepend=0)
    return list(counts.tolist())
