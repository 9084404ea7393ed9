"""The plain layout of a user's folder: `images/` and `masks/`, with split folders or lists."""

import itertools
import os
import posixpath
import re
import unicodedata
from collections.abc import Container, Iterator

from densefeed.datamodules.segmentation.datasets.exports.base import OTHER_LAYOUTS
from densefeed.datamodules.segmentation.datasets.exports.masks import (
    pair_by_name,
    refuse_empty_val_list,
)
from densefeed.datamodules.segmentation.image_files import (
    images_below,
    masks_among,
    masks_below,
    without_masks,
)
from densefeed.errors import DataError, override, warn
from densefeed.formats.images import IMAGE_SUFFIXES
from densefeed.formats.masks import MASK_SUFFIXES
from densefeed.samples import Record
from densefeed.storage.tree import Tree

_SPLITS = {"train": ("train", "training"), "val": ("val", "valid", "validation"), "test": ("test",)}
_FORMS = ("{split}/{kind}", "{kind}/{split}")
LAYOUT = f"It must hold images/ and masks/, or train/images/ and train/masks/. {OTHER_LAYOUTS}"


def has_labels(tree: Tree) -> bool:
    """Whether the root or a split's folder holds both `images` and `masks`."""
    tops = ("", *(f"{name}/" for name in tree.folders() if _split_of(name)))
    return any(tree.holds(f"{top}images") and tree.holds(f"{top}masks") for top in tops)


def labelled_records(tree: Tree, mask_suffix: str) -> list[Record]:
    if not only_images(tree):
        _report_unused_images(tree)
        return [r for r in _records(tree, mask_suffix, report=True) if r.split != "test"]
    top = _image_folder(tree)
    if masks_beside(tree, top, mask_suffix) and (pairs := _pairs(tree, top, top, mask_suffix)):
        return _by_lists(tree, pairs, report=True)
    return []


def test_records(tree: Tree, mask_suffix: str) -> list[Record]:
    if not only_images(tree):
        return [r for r in _records(tree, mask_suffix, report=False) if r.split == "test"]
    image_paths = images_below(tree, _image_folder(tree), mask_suffix)
    return [Record(name, {"image": path}) for name, path in image_paths.items()]


def advice(tree: Tree, mask_suffix: str, test: bool) -> str:
    """Explain why the folder has no labelled samples, or no `test` samples, if that is known."""
    if not only_images(tree) or masks_beside(tree, _image_folder(tree), mask_suffix):
        return ""
    if test:
        return f"{tree.root} has no images. {LAYOUT}"
    images = tree.below(_image_folder(tree), IMAGE_SUFFIXES)
    if masks := masks_among(images):
        name, added = next(iter(masks.items()))
        return (
            f"{tree.root / images[name]} is named like the mask of the image beside it. For such"
            f" pairs, set {override('dataset.mask_suffix', added)}; for images alone, use"
            " mode=test."
        )
    or_test = "For images without masks, use mode=test."
    return f"{tree.root} has no folder named masks. {LAYOUT} {or_test}"


def masks_beside(tree: Tree, images: str, suffix: str) -> bool:
    """Whether the folder `images` also holds masks, whose names end in `suffix`."""
    if not suffix:
        return False
    return suffix in masks_among(tree.below(images, IMAGE_SUFFIXES), suffix).values()


def _records(tree: Tree, mask_suffix: str, report: bool) -> Iterator[Record]:
    folders = _split_folders(tree)
    for split, (images, masks) in folders.items():
        nested = tuple(f"{top}/" for top, _ in folders.values() if top.startswith(f"{images}/"))
        pairs = _pairs(tree, images, masks, mask_suffix)
        pairs = {n: files for n, files in pairs.items() if not files["image"].startswith(nested)}
        if split:
            yield from (Record(f"{split}/{name}", files, split) for name, files in pairs.items())
        else:
            yield from _by_lists(tree, pairs, report)


def _pairs(tree: Tree, images: str, masks: str, suffix: str) -> dict[str, dict[str, str]]:
    """Each sample's files by role, keyed by the sample's name."""
    if not tree.holds(masks) and masks_beside(tree, images, suffix):
        masks = images
    image_paths = tree.below(images, IMAGE_SUFFIXES)
    labels = masks_below(tree, masks, suffix, image_paths)
    if masks == images:
        image_paths = {n: path for n, path in image_paths.items() if not n.endswith(suffix)}
    if not image_paths.keys() <= labels.keys():
        # Files that are named like masks are left out, unless they have a mask themselves.
        kept = without_masks(tree, image_paths, suffix)
        image_paths = {n: path for n, path in image_paths.items() if n in kept or n in labels}
    pairs = pair_by_name(tree, images, masks, suffix, image_paths, labels)
    return {name: {"image": image, "label": label} for name, (image, label) in pairs.items()}


def _image_folder(tree: Tree) -> str:
    return "images" if tree.holds("images") else ""


def only_images(tree: Tree) -> bool:
    """Whether the folder has no `masks` folder, no split folders and no test list."""
    folders = (each for form in _FORMS for each in _folders_in_form(tree, form))
    return not (tree.holds("masks") or "test" in _split_lists(tree) or any(folders))


def _split_of(name: str) -> str | None:
    return next((split for split, names in _SPLITS.items() if name.lower() in names), None)


def _folders_in_form(tree: Tree, form: str) -> Iterator[tuple[str, str, str]]:
    """Each folder of images that matches `form`, as its split, its path and its masks' path."""
    names = tree.folders("images" if form.startswith("{kind}") else "")
    for split, name in itertools.product(_SPLITS, names):
        images, masks = (form.format(split=name, kind=kind) for kind in ("images", "masks"))
        if _split_of(name) == split and tree.holds(images):
            yield split, images, masks


def _split_lists(tree: Tree) -> dict[str, str]:
    """The path of each split's list, such as val.txt."""
    lists: dict[str, str] = {}
    for name, path in tree.by_stem("", r"\.txt").items():
        if (split := _split_of(name)) and lists.setdefault(split, path) != path:
            raise DataError(f"{tree.root} holds both {lists[split]} and {path}. Keep one.")
    return {split: lists[split] for split in _SPLITS if split in lists}


def _split_folders(tree: Tree) -> dict[str, tuple[str, str]]:
    """The image and mask folders of each split, or of "" if there are no split folders."""
    for form in _FORMS:
        found: dict[str, tuple[str, str]] = {}
        for split, images, masks in _folders_in_form(tree, form):
            if split in found:
                raise DataError(
                    f"{tree.root} holds both {found[split][0]} and {images}. Keep one."
                    f" {OTHER_LAYOUTS}"
                )
            found[split] = images, masks
        if "train" in found and "val" not in found:
            found[""] = found.pop("train")  # nothing is held out, so the seeded split applies
        elif found.keys() == {"test"}:
            found[""] = ("images", "masks")
        if found:
            return found
    if not tree.holds("images"):
        raise DataError(f"{tree.root} has no folder named images. {LAYOUT}")
    return {"": ("images", "masks")}


def _report_unused_images(tree: Tree) -> None:
    """Report images outside the split folders. Labelled ones may be a misnamed validation set."""
    folders = _split_folders(tree)
    used = tuple(f"{images}/" for images, _ in folders.values())
    if "images/" in used:
        return
    tops = ["images", *(f"{name}/images" for name in tree.folders())]
    paths = (path for top in tops for path in tree.below(top, IMAGE_SUFFIXES).values())
    if not (unused := [path for path in paths if not path.startswith(used)]):
        return
    for folder in sorted({posixpath.dirname(path) for path in unused}):
        masks = re.sub(r"(?<![^/])images(?![^/])", "masks", folder, count=1)
        if "val" not in folders and any(tree.match(masks, f".+{MASK_SUFFIXES}")):
            raise DataError(
                f"{tree.root / folder} holds labelled images of no split, and there is no"
                " validation folder. To validate on them, rename their split's folder to val."
                f" {OTHER_LAYOUTS}"
            )
    warn(
        f"{len(unused)} images in {tree.root} are in no split's folder, and unused, such as"
        f" {unused[0]}."
    )


def _by_lists(tree: Tree, pairs: dict[str, dict[str, str]], report: bool) -> list[Record]:
    """The pairs as records, with their splits from train.txt, val.txt and test.txt if present.

    `report` says whether to warn of samples that are in no list.
    """
    records: dict[str, Record] = {}
    in_both = []  # These are listed for both train and val. The index reports them.
    lists = _split_lists(tree)
    for split, path in lists.items():
        for number, line in tree.lines(path):
            name = _listed_name(line, pairs)
            absent = {"image": f"images/{name}.jpg", "label": f"masks/{name}.png"}
            record = records.setdefault(name, Record(name, pairs.get(name, absent), split))
            if (record.split, split) == ("train", "val"):
                in_both.append(record._replace(split="val"))
            elif record.split != split:
                raise DataError(
                    f"{tree.root / path} line {number} lists {name}, which"
                    f" {lists[record.split]} lists too. Keep it in one."
                )
    splits = {record.split for record in records.values()}
    rest = [name for name in pairs if name not in records]
    if rest and report:
        refuse_empty_val_list(tree, "", rest[0])
    if "train" not in splits:  # unlisted samples are then training data
        records |= {name: Record(name, pairs[name], "train") for name in rest}
    elif rest and report:
        warn(f"{len(rest)} images in {tree.root} are in no list, and unused, such as {rest[0]}.")
    if "val" not in splits and not in_both:  # the seeded split then applies
        return [r if r.split == "test" else r._replace(split="") for r in records.values()]
    return [*records.values(), *in_both]


def _listed_name(line: str, known: Container[str]) -> str:
    """The sample that a line names. The line starts with its name or with its image's path."""
    line = unicodedata.normalize("NFC", line).replace("\\", "/")
    names = [
        name
        for text in (line, re.split(r"[\s,]", line)[0])
        for below in (text, f"/{text}".partition("/images/")[2] or text.removeprefix("./"))
        for name in (below, os.path.splitext(below)[0])
    ]
    return next((name for name in names if name in known), names[-1])
