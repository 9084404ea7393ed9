"""Images in one folder and masks in another, paired by their files' names."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from densefeed.catalog.splits import split_named
from densefeed.datamodules.segmentation.datasets.exports.base import (
    OTHER_LAYOUTS,
    Search,
    numbered_names,
    posix,
    split_in,
)
from densefeed.datamodules.segmentation.datasets.exports.masks import (
    MASK_SETTINGS,
    Masks,
    Pairs,
    added_suffix,
    pair_by_name,
)
from densefeed.datamodules.segmentation.image_files import masks_below
from densefeed.errors import ConfigError, DataError, override, suggest
from densefeed.formats.images import IMAGE_SUFFIXES
from densefeed.formats.masks import MASK_SUFFIXES
from densefeed.storage.tree import Tree

# The next three patterns are matched against a folder's name after `_kind` has simplified it.
_IMAGE_FOLDER = re.compile(r"((jpeg|png|rgb)?(image|img|photo|picture|frame|input)s?|rgb)(png)?")
_MASK_FOLDER = re.compile(
    r"(semantic|seg|segmentation|binary|gt)?"
    r"(mask|label|ann|annot|annotation|gt|groundtruth|seg|segmentation|segmentationclass)s?(png)?"
)
_DERIVED_FOLDER = re.compile(r"overlay|visuali|vi[sz]$|preview|pred|depth|instance|colou?red")
_SPLIT = re.compile(r"(?<![a-z])(train(ing)?|val(idation|id)?|test(ing)?)\d*")
_CLASS_LIST = "class_names.txt"
_MOST_SUGGESTED = 20


class _Folders(NamedTuple):
    """A folder of images with its folder of masks, which is None for test data."""

    images: str
    masks: str | None
    split: str


@dataclass(frozen=True, eq=False)
class Siblings(Masks):
    folders: Sequence[_Folders] = ()

    name, title = "siblings", "a folder of images and a folder of masks"
    settings = (*MASK_SETTINGS, "images", "masks")
    lists = (*Masks.lists, "ImageSets/Segmentation")

    @classmethod
    def find(cls, search: Search) -> Self | None:
        given = search.settings
        folders = list(_named(search) if given.images or given.masks else _recognised(search))
        if not folders:
            return None
        images, masks, _ = folders[0]
        files = [path for each in folders for path in each[:2] if path]
        return cls(files, images, masks or "", given.mask_suffix, folders)

    def classes(self, search: Search) -> list[dict[str, Any]]:
        """LabelMe's VOC export lists its classes by value, and stores 255 for unlabelled pixels."""
        if "SegmentationClass" not in self.masks or not search.tree.find(_CLASS_LIST):
            return []
        values: dict[str, list[int]] = {}
        names = (name for name in numbered_names(search.tree, _CLASS_LIST) if name != "__ignore__")
        for value, name in enumerate(names):
            values.setdefault(name, []).append(value)
        return [{"name": name, "value": numbers} for name, numbers in values.items()]

    def _pairs(self, tree: Tree) -> Pairs:
        """Each name starts with the split. If a split has several folders, the folder follows."""
        pairs: Pairs = {}
        counts = Counter(each.split for each in self.folders)
        for images, masks, split in self.folders:
            start = posixpath.join(split, posixpath.dirname(images) if counts[split] > 1 else "")
            for name, pair in self._pairs_in(tree, images, masks).items():
                if pairs.setdefault(posixpath.join(start, name), pair) != pair:
                    raise DataError(
                        f"{tree.root / pair[0]} has the name of an image in another folder of its"
                        f" split. Rename one. {OTHER_LAYOUTS}"
                    )
        return pairs

    def _pairs_in(self, tree: Tree, images: str, masks: str | None) -> Pairs:
        paths = tree.below(images, IMAGE_SUFFIXES)
        if masks is None:
            return {name: (path, "") for name, path in paths.items()}
        paths = {name: path for name, path in paths.items() if not path.startswith(f"{masks}/")}
        suffix = self.suffix or added_suffix(paths, tree.below(masks, MASK_SUFFIXES))
        labels = masks_below(tree, masks, suffix, paths)
        return pair_by_name(tree, images, masks, suffix, paths, labels)

    def _by_lists(self, tree: Tree, pairs: Pairs) -> list[tuple[str, str]]:
        """Split lists are ignored if there is a validation folder."""
        if any(each.split == "val" for each in self.folders):
            return [(name, "") for name in pairs]
        # A list names an image without its split's folder.
        unsplit = {name.removeprefix("train/"): name for name in pairs}
        listed = super()._by_lists(tree, {short: pairs[name] for short, name in unsplit.items()})
        return [(unsplit.get(short, short), split) for short, split in listed]


def _named(search: Search) -> Iterator[_Folders]:
    """The folders that the settings name, in the root or else in each split's folder."""
    given = search.settings
    images, masks = posix(given.images or "images"), posix(given.masks or "masks")
    known = {posix(folder): folder for folder in search.folders}
    if images == masks:
        raise ConfigError(
            f"dataset.images and dataset.masks are both {images}. For masks beside their images,"
            " leave both out, and set dataset.mask_suffix to the ending of the masks' names, such"
            " as _mask."
        )
    tops = [""] if images in known else list(filter(split_named, search.tree.folders()))
    pairs = [(posix(posixpath.join(top, images)), posixpath.join(top, masks)) for top in tops]
    pairs = [(known[folder], labels) for folder, labels in pairs if folder in known]
    labelled = any(labels in known for _, labels in pairs)
    if not pairs or (given.masks and not labelled):
        setting, value = ("masks", masks) if pairs else ("images", images)
        raise ConfigError(
            f"dataset.{setting} is {value}, which is not a folder in {search.tree.root} or in its"
            f" splits' folders. {suggest(value, list(known)[1:_MOST_SUGGESTED])} For files outside"
            " the root, list the samples in a table with dataset.manifest."
        )
    for folder, labels in pairs:
        if not labelled or (split_in(folder) == "test" and labels not in known):
            yield _Folders(folder, None, "test")
        else:
            yield _Folders(folder, labels, split_in(folder))


def _recognised(search: Search) -> list[_Folders]:
    """Each folder with a name such as masks or labels, paired with the image folder beside it."""
    tree = search.tree
    found: dict[str, _Folders] = {}
    for masks in (folder for folder in search.folders if _MASK_FOLDER.fullmatch(_kind(folder))):
        used = tuple(f"{path}/" for each in found.values() for path in each[:2])
        if masks.startswith(used):
            continue
        for images in _image_folders(search, masks):
            for other in found.values():
                if images == other.images or masks == other.masks:
                    choices = [_settings(other.images, other.masks), _settings(images, masks)]
                    raise ConfigError(
                        f"{tree.root} has folders that pair up in several ways. Say which, as in"
                        f" {' or '.join(choices)}. {OTHER_LAYOUTS}"
                    )
            found[images] = _Folders(images, masks, split_in(images))
    return [*found.values(), *_splits_without_masks(search, list(found.values()))]


def _image_folders(search: Search, masks: str) -> list[str]:
    """The folders beside `masks` that are likeliest to hold its images.

    A folder name such as images counts most, and then file names that pair up with the masks.
    """
    tree, parent = search.tree, posixpath.dirname(masks)
    if not (labels := tree.below(masks, MASK_SUFFIXES) or tree.below(masks, r"\.npy")):
        return []
    labels = {name.removesuffix(search.settings.mask_suffix): path for name, path in labels.items()}
    ranks = {}
    for folder in (posixpath.join(parent, name) for name in tree.folders(parent)):
        if _MASK_FOLDER.match(kind := _kind(folder)) or _DERIVED_FOLDER.search(kind):
            continue
        if _splits_in(folder) != _splits_in(masks):
            continue
        if image_paths := tree.below(folder, IMAGE_SUFFIXES):
            paired = bool(image_paths.keys() & labels.keys() or added_suffix(image_paths, labels))
            ranks[folder] = bool(_IMAGE_FOLDER.fullmatch(kind)), paired
    return [folder for folder, rank in ranks.items() if any(rank) and rank == max(ranks.values())]


def _splits_without_masks(search: Search, found: list[_Folders]) -> Iterator[_Folders]:
    """The image folders without masks, such as test/images when train/images has been paired."""
    paired = {each.images for each in found}
    forms = {_SPLIT.sub("*", folder.lower()) for folder in paired}
    for folder in search.folders:
        if folder in paired or _SPLIT.sub("*", folder.lower()) not in forms:
            continue
        if split_in(folder) == "test":
            yield _Folders(folder, None, "test")
        elif search.tree.below(folder, IMAGE_SUFFIXES):
            raise DataError(
                f"{search.tree.root / folder} holds images, but no folder beside it holds their"
                f" masks, as {found[0].masks} does for {found[0].images}. Add it. {OTHER_LAYOUTS}"
            )


def _kind(folder: str) -> str:
    """A folder's name in lower case, without punctuation and without a split's name."""
    return re.sub(r"[\W_]", "", _SPLIT.sub("", posixpath.basename(folder).lower()))


def _splits_in(folder: str) -> list[str | None]:
    return [split_named(word[0]) for word in _SPLIT.finditer(posixpath.basename(folder).lower())]


def _settings(images: str, masks: str | None) -> str:
    """The overrides that choose two folders, in every split."""
    top, slash, _ = images.partition("/")
    start = f"{top}/" if slash and split_named(top) else ""
    named = {"images": images, "masks": str(masks)}
    return " ".join(override(f"dataset.{n}", path.removeprefix(start)) for n, path in named.items())
