"""Finds the images in a folder, and tells them apart from masks."""

import re

from densefeed.errors import counted, warn
from densefeed.formats.images import IMAGE_SUFFIXES
from densefeed.formats.masks import MASK_SUFFIXES
from densefeed.storage.tree import Tree

_IN_MASK_FOLDER = re.compile(
    r"(^|/)(masks?|annotations?|(semantic|geo)?labels?|gtfine|gtcoarse"
    r"|segmentation(class|classaug|object))/",
    re.IGNORECASE,
)
_LIKE_A_MASK = re.compile(r"(.+)[-_. ](masks?|labels?|gt|seg|segmentation|annotations?)", re.I)


def masks_among(images: dict[str, str], suffix: str = "") -> dict[str, str]:
    """Find the masks among `images`, and map each mask's name to its suffix.

    A mask's name is another image's name, followed by `suffix` or by a usual one such as _mask.
    """
    masks = {}
    for name, path in images.items():
        like = _LIKE_A_MASK.fullmatch(name)
        if suffix and name.endswith(suffix) and name.removesuffix(suffix) in images:
            masks[name] = suffix
        elif like and like[1] in images and not path.lower().endswith((".jpg", ".jpeg")):
            masks[name] = name.removeprefix(like[1])
    return masks


def without_masks(tree: Tree, images: dict[str, str], suffix: str) -> dict[str, str]:
    """`images` without the masks among them. It warns of masks that lack the given `suffix`."""
    masks = masks_among(images, suffix)
    if guessed := [name for name, added in masks.items() if added != suffix]:
        warn(
            f"{tree.root} has {counted(len(guessed), 'image')} named like another's mask, such as"
            f" {images[guessed[0]]}. These are not taken as images: rename any that is one."
        )
    return {name: path for name, path in images.items() if name not in masks}


def masks_below(tree: Tree, top: str, suffix: str, image_paths: dict[str, str]) -> dict[str, str]:
    """The paths of the masks under `top`, keyed by their names without `suffix`.

    A `.npy` file may hold anything, so it counts only for an image that has no other mask.
    """
    masks = tree.below(top, re.escape(suffix) + MASK_SUFFIXES)
    if image_paths.keys() <= masks.keys():
        return masks
    arrays = tree.below(top, re.escape(suffix) + r"\.npy")
    return {name: path for name, path in arrays.items() if name in image_paths} | masks


def images_below(tree: Tree, top: str, mask_suffix: str = "") -> dict[str, str]:
    """The image files under `top`, without mask folders and without masks beside their images."""
    images = tree.below(top, IMAGE_SUFFIXES)
    images = {name: path for name, path in images.items() if not _IN_MASK_FOLDER.search(name)}
    return without_masks(tree, images, mask_suffix)
