"""Finds the classes of a folder that has no class list, by reading all its labels once."""

import json
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from densefeed.datamodules.segmentation.datasets.exports.base import OTHER_LAYOUTS, read
from densefeed.datamodules.segmentation.datasets.folder_settings import FolderSettings
from densefeed.errors import ConfigError, DataError, counted, warn
from densefeed.formats import tiff
from densefeed.formats.masks import decode_mask
from densefeed.samples import IGNORE, MOST_CLASSES
from densefeed.storage.derived import derive
from densefeed.storage.folder import read_file
from densefeed.storage.tree import Tree
from densefeed.storage.writing import write_bytes

FORMAT_VERSION = 2

_READERS, _REMOTE_READERS = 8, 64
_MOST_GUESSED = 200  # more classes than this suggest masks with anti-aliased edges
_VISIBLE_GREY = 64
_COLOR = 1 << 40  # added to a colour's code, to tell it from a value


def survey(
    tree: Tree,
    paths: Sequence[str],
    items: Callable[[bytes, str], Iterable[Any]],
    cache: Path,
    name: str = "classes",
) -> list[Any]:
    """The distinct values that `items` finds in the files. They are cached until a file changes."""
    readers = _REMOTE_READERS if tree.store.remote else _READERS

    def read_share(first: int) -> set[Any]:
        found: set[Any] = set()
        for path in paths[first::readers]:
            with suppress(DataError):  # a damaged file is reported when its sample is read
                found.update(items(*read(tree, path)))
        return found

    def build(folder: Path) -> None:
        with ThreadPoolExecutor(readers) as pool:
            found = sorted(set().union(*pool.map(read_share, range(readers))))
        write_bytes(folder / "found.json", json.dumps(found).encode())

    stamps = [(path, tree.store.stamp(tree.find(path) or path)) for path in paths]
    folder = derive(cache, name, (FORMAT_VERSION, tree.store.root, stamps), build)
    return list(json.loads(read_file(folder / "found.json")))


def with_classes_of_masks(
    settings: FolderSettings, tree: Tree, paths: Sequence[str], cache: Path
) -> FolderSettings:
    """A copy of `settings` with a class for each value or colour in the masks at `paths`."""
    if not paths:
        raise ConfigError(
            f"dataset.classes is not set, and {tree.root} has no labels to take the classes from."
            " If it is part of an export, set dataset.root to the folder above;"
            " docs/segmentation.md has the layouts. For images alone, use mode=test and list the"
            " classes, as in"
            f" 'dataset.classes=[background,road]'. {OTHER_LAYOUTS}"
        )
    found = survey(tree, paths, _stored_in, cache)
    if not found and paths[0].lower().endswith(tiff.SUFFIXES):
        # Read one mask again to raise its error, which may say that dataset.tile is needed.
        _stored_in(*read(tree, paths[0]))
    ignored = settings.ignore_values
    classes: list[dict[str, Any]]
    if found and found[-1] >= _COLOR:
        # Among colour masks, a grey mask's values count as colours too.
        codes = sorted({n - _COLOR if n >= _COLOR else n * 0x010101 for n in found if n >= 0})
        colors = [tuple(code.to_bytes(3)) for code in codes if code < 1 << 24]
        colors = [color for color in colors if color not in settings.ignore_colors]
        classes = [{"name": f"#{bytes(color).hex()}", "color": color} for color in colors]
    else:
        if ignored is None:
            ignored = _unlabelled_values(tree, found)
        values = [value for value in found if value not in ignored]
        # Values are used as class numbers, unless most numbers up to the largest are unused.
        if values and values[0] >= 0 and values[-1] < 2 * len(values):
            values = [value for value in range(values[-1] + 1) if value not in ignored]
        classes = [{"name": str(value), "value": value} for value in values]
    if not 2 <= len(classes) <= _MOST_GUESSED:
        raise ConfigError(
            f"dataset.classes is not set, and {tree.root} does not show them: it has no list of"
            f" classes, and masks with {counted(len(classes), 'value')}, not counting JPEGs. Give"
            " them, as in 'dataset.classes=[background,road]'. See docs/segmentation.md for the"
            f" layouts. {OTHER_LAYOUTS}"
        )
    names = ", ".join(each["name"] for each in classes)
    unlabelled = "".join(f" {value} is unlabelled." for value in ignored or () if value in found)
    warn(
        f"{tree.root} names no classes, so they are what its masks hold: {names}.{unlabelled} Give"
        " dataset.classes to name them, and to keep their numbers when the masks change."
    )
    if MOST_CLASSES in (ignored or ()):  # by default, only 255 is unlabelled with so few classes
        return replace(settings, classes=classes, ignore_values=ignored)
    return replace(settings, classes=classes)


def _unlabelled_values(tree: Tree, found: list[int]) -> list[int]:
    """The value that marks unlabelled pixels: 255, or 65535 if the masks have values above 255.

    The list is empty if the masks hold at most two values, because these must then be classes.
    """
    if len(found) <= 2:
        return []
    # White may also be a class if the values are spread out, as 0, 128 and 255 are.
    if found[-1] == IGNORE and found[-2] >= max(_VISIBLE_GREY, 2 * len(found)):
        raise ConfigError(
            f"The masks in {tree.root} hold {', '.join(map(str, found))}, where 255 may be a class"
            " or unlabelled. Set 'dataset.ignore_values=[]' if it is a class, or"
            " 'dataset.ignore_values=[255]' if it is unlabelled."
        )
    return [MOST_CLASSES if found[-1] > IGNORE else IGNORE]


def _stored_in(data: bytes, path: str) -> list[int]:
    """The distinct values of a mask, or the codes of its colours."""
    mask = decode_mask(data, path)
    pixels = mask.pixels
    if pixels.ndim == 3:
        grey = (pixels == pixels[..., :1]).all()
        pixels = pixels[..., 0] if grey else pixels @ np.array([1 << 16, 1 << 8, 1]) + _COLOR
    flat = pixels.ravel()
    # Dropping repeats first leaves far fewer values to sort.
    found = np.unique(np.append(flat[1:][flat[1:] != flat[:-1]], flat[0])).tolist()
    # 0 stays a class, because GeoTIFFs often declare the background as their no-data value.
    return [value for value in found if value != mask.no_data or not value]
