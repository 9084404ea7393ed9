"""Works out how the files in a folder of predictions number their classes.

A file may hold the values that the dataset's labels store, such as Cityscapes' labelIds, or class
numbers, such as its trainIds. The values alone often fit both, so the labels decide.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from densefeed.errors import ConfigError, DataError
from densefeed.samples import Array, ignore_for

Numbering: TypeAlias = Literal["dataset", "from_0", "from_1"]

_MEANINGS: dict[Numbering, str] = {
    "dataset": "the values that the dataset's labels store",
    "from_0": "class numbers from 0, such as trainIds",
    "from_1": "class numbers from 1, with 0 for no class",
}
_ENOUGH_FILES = 25


class Readings(NamedTuple):
    """A sample's label, and its prediction in each numbering under which the file decodes."""

    label: Array
    predictions: Mapping[Numbering, Array]


def counted_from_1(values: Array, ignore: int) -> Array:
    """Convert values that count from 1, with 0 for no class, to classes that count from 0."""
    return np.where((values == 0) | (values == ignore), ignore, values.astype(np.int32) - 1)


def recognise(
    samples: Iterable[Readings], candidates: Sequence[Numbering], classes: int, folder: str
) -> Numbering:
    """The numbering that is right on most of the labels where the candidates disagree.

    If the model is too weak for that test, the result is the only numbering in which every value
    has a class. If several numberings remain, this raises a ConfigError.
    """
    ignore = ignore_for(classes)
    possible = list(candidates)
    right: Counter[Numbering] = Counter()
    disputed = files = 0
    winners: list[Numbering] = []
    for label, predictions in samples:
        if not predictions:  # the file is damaged, and scoring it will report that
            continue
        for name in list(possible):
            values = predictions.get(name)
            if values is None or _has_strays(values, classes):
                possible.remove(name)
        first, *others = predictions.values()
        differs = np.full(label.shape, len(predictions) < len(candidates))
        for other in others:
            differs |= other != first
        differs &= label != ignore
        if not differs.any():
            continue
        disputed += int(differs.sum())
        files += 1
        for name, values in predictions.items():
            right[name] += int((differs & (values == label)).sum())
        winners = [name for name in candidates if 2 * right[name] > disputed]
        if len(winners) == 1 and files >= _ENOUGH_FILES:
            break
    if len(winners) == 1:
        return winners[0]
    if len(possible) > 1 and disputed:
        choices = "; or ".join(
            f"command.numbering={name} for {_MEANINGS[name]}, which gets"
            f" {right[name] / disputed:.0%} of the labels right where they disagree"
            for name in possible
        )
        for name in _MEANINGS.keys() - candidates:
            choices += f"; or command.numbering={name} for {_MEANINGS[name]}"
        raise ConfigError(
            f"The predictions in {folder} could number their classes in more than one way. Set"
            f" {choices}."
        )
    return (possible or candidates)[0]


def refuse_other_numbering(
    decode: Callable[[Numbering], Array | None],
    label: Array,
    chosen: Numbering,
    classes: int,
    path: str,
) -> None:
    """Refuse a file that is mostly wrong as `chosen`, and mostly right in another numbering.

    `decode` gives the file's classes in a numbering, or None if it cannot be read in that one.
    """
    labelled = label != ignore_for(classes)
    sizes = np.bincount(label[labelled], minlength=classes)

    def right_by_class(values: Array | None) -> Array:
        if values is None or _has_strays(values, classes):
            return np.zeros_like(sizes)
        return np.bincount(label[labelled & (label == values)], minlength=classes)

    as_chosen = decode(chosen)
    if classes == 2:
        _refuse_white_foreground(as_chosen, label, chosen, path)
    right = right_by_class(as_chosen)
    if 2 * right.sum() >= sizes.sum():
        return
    for name, meaning in _MEANINGS.items():
        other = right_by_class(decode(name))
        # A weak model may fit a class or two by chance, so the other numbering must explain most.
        explained = np.count_nonzero(2 * (other - right) > sizes)
        if 2 * other.sum() > sizes.sum() and explained > max(1, np.count_nonzero(sizes) / 2):
            raise DataError(
                f"{path} seems to hold {meaning}, but the folder would be read as holding"
                f" {_MEANINGS[chosen]}. If all its files are like this one, set"
                f" command.numbering={name}. Otherwise save them all in one numbering, or set"
                f" command.numbering={chosen} to score this file as it is."
            )


def _refuse_white_foreground(
    values: Array | None, label: Array, chosen: Numbering, path: str
) -> None:
    """Refuse a two-class mask of 0 and 255 in a folder where 255 means "no class"."""
    if values is None or chosen == "from_1" or (values == 1).any():
        return
    if ((values == ignore_for(2)) & (label != ignore_for(2))).any():
        raise DataError(
            f"{path} holds 0 and 255, but the folder would be read as holding 0 and 1, where 255"
            " means no class. Save every prediction with 1 for the foreground, or set"
            f" command.numbering={chosen} to score those pixels as wrong."
        )


def _has_strays(values: Array, classes: int) -> bool:
    """Whether some value is neither a class nor the ignored value."""
    return bool(((values >= classes) & (values != ignore_for(classes))).any())
