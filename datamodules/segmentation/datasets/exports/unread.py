"""Recognises unsupported label formats, so that the error can name the format."""

import re
from typing import NamedTuple

from densefeed.datamodules.segmentation.datasets.exports.base import (
    OTHER_LAYOUTS,
    Search,
    glimpse,
    some_files,
)
from densefeed.errors import DataError


class Format(NamedTuple):
    """`path` and `sign` are regular expressions for a file's path and for its start or end."""

    title: str
    path: str
    sign: bytes
    fix: str


_FORMATS = (
    Format(
        "CVAT's XML format",
        r"\.xml$",
        rb"<annotations[\s>]",
        'Export it from CVAT as "Segmentation mask 1.1" or "COCO 1.0", with the images.',
    ),
    Format(
        "PASCAL VOC's XML format",
        r"\.xml$",
        rb"<annotation[\s>]",
        "Export the labels as masks or as COCO.",
    ),
    Format(
        "VIA's format",
        r"\.(json|csv)$",
        rb"shape_attributes|_via_settings",
        "Export the annotations from VIA as COCO.",
    ),
    Format(
        "Supervisely's format",
        r"\.json$",
        rb'"(classTitle|geometryType|geometry_config)"',
        "Export the project from Supervisely as COCO or as masks.",
    ),
    Format(
        "Darwin's format",
        r"\.json$",
        rb'"(slots|slot_names|workview_url)"',
        "Export the dataset from Darwin as COCO or as semantic masks.",
    ),
    Format(
        "Label Studio's own format",
        r"\.(json|csv)$",
        rb'"(from_name|polygonlabels|brushlabels)"',
        "Export the project from Label Studio as COCO or YOLO, with the images.",
    ),
    Format(
        "a table of run lengths",
        r"\.csv$",
        rb"(?i)\A[^\n]*(encoded.?pixels|(?<![a-z])(rle|encoding|segmentation)(?![a-z]))",
        "Such a table does not give the pixels' order, so convert it to PNG masks or to COCO.",
    ),
    Format(
        "YOLO's format without a list of classes",
        r"(^|/)labels/.*\.txt$",
        rb"(?m)^\d+( +[\d.e-]+){4}",
        "Add a classes.txt to the root, with one class name on each line.",
    ),
)


def unread_format(path: str, text: bytes) -> Format | None:
    """The unsupported format that a file has, if any. `text` is the result of `glimpse`."""
    fitting = (each for each in _FORMATS if re.search(each.path, path))
    return next((each for each in fitting if re.search(each.sign, text)), None)


def refuse_unread_labels(search: Search) -> None:
    """Stop if a folder with no recognised layout holds labels in an unsupported format."""
    tree = search.tree
    for path in some_files(search, "xml", "json", "csv", "txt"):
        if found := unread_format(path, glimpse(tree, path)):
            raise DataError(
                f"{tree.root / path} holds labels in {found.title}, which densefeed does not read."
                f" {found.fix} {OTHER_LAYOUTS}"
            )
