"""The settings for a user's own images and masks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from densefeed.datamodules.bands import Bands, ValueRange
from densefeed.datamodules.labels.class_settings import EXAMPLE
from densefeed.samples import MOST_CLASSES
from densefeed.settings import Expect, Location

Layout = Literal["folders", "siblings", "beside", "mmseg", "cvat", "coco", "yolo", "labelme"]
Byte = Annotated[int, Expect("a whole number from 0 to 255", lambda n: 0 <= n <= 255)]


@dataclass(kw_only=True, eq=False, repr=False)
class FolderSettings:
    """How to find and read the images and masks in a user's folder.

    Attributes:
        classes: Each class is a name, or a mapping with its `name` and the `value` (or values) or
            `color` that masks store. Values count from `first_value` by default. Without this
            setting, the classes are the export's, or else the values found in the masks.
        layout: The layout to read, if the folder fits several.
        annotations: The COCO files or YOLO settings to read, if there are several. * is a wildcard.
        box_labels: What an object with a box and no outline becomes.
        crowds: Whether COCO annotations with `iscrowd` are objects ("fill") or unlabelled
            ("ignore"). By default the file must show which is meant.
        images: The folder of images, as a path from the root or from each split's folder.
        masks: The folder of masks, given like `images`.
        jpeg_masks: Whether to read JPEG masks. Each pixel takes the nearest class value or colour.
        manifest: A table that lists the samples, with a column for each role, in any layout.
        ignore_values: The values of unlabelled pixels. The default is 255, or 65535 with over 255
            classes.
        mask_suffix: The text that a mask's name adds to its image's name, such as "_mask". With a
            suffix, masks may be in the same folder as their images.
        palette_masks: Whether a palette mask's "index" or "color" is the label.
        transparent: The class of a mask's transparent pixels, or "ignore".
    """

    bands: Bands | None = None
    value_range: ValueRange | None = None
    classes: Annotated[
        Sequence[str | Mapping[str, Any]],
        Expect(
            f"a list of 2 to {MOST_CLASSES} classes, any background included, such as {EXAMPLE}",
            lambda classes: len(classes) != 1 and len(classes) <= MOST_CLASSES,
        ),
    ] = ()
    layout: Layout | None = None
    annotations: str | None = None
    box_labels: Literal["fill", "ignore"] | None = None
    crowds: Literal["fill", "ignore"] | None = None
    images: str | None = None
    masks: str | None = None
    jpeg_masks: bool = False
    manifest: Location | None = None
    first_value: int = 0
    ignore_values: Sequence[int] | None = None
    ignore_colors: Sequence[tuple[Byte, Byte, Byte]] = ()
    mask_suffix: str = ""
    palette_masks: Literal["index", "color"] | None = None
    transparent: str | None = None
