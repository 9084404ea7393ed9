"""Unlabelled images for segmentation."""

import dataclasses
from collections.abc import Iterable
from typing import Any

from densefeed.datamodules.segmentation.image_files import images_below
from densefeed.datamodules.unlabelled import UnlabelledData
from densefeed.samples import Record
from densefeed.storage.tree import Tree


class Unlabelled(UnlabelledData):
    input_roles = ("image",)

    def in_folder(self, tree: Tree, dataset: Any) -> tuple[Iterable[Record], Any]:
        image_paths = images_below(tree, "", getattr(dataset.listing.reader, "mask_suffix", ""))
        records = (Record(name, {"image": path}) for name, path in image_paths.items())
        upright = dataclasses.replace(dataset.pipeline().reader, orientation="upright")
        return records, dataclasses.replace(dataset.pipeline(), reader=upright)
