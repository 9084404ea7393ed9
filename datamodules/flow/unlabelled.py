"""Unlabelled frames and videos for flow."""

import dataclasses
from collections.abc import Iterable
from typing import Any

from densefeed.datamodules.flow.datasets.folder_layout import folder_records
from densefeed.datamodules.unlabelled import UnlabelledData
from densefeed.samples import Record
from densefeed.storage.tree import Tree


class UnlabelledFootage(UnlabelledData):
    input_roles = ("frame1", "frame2")

    def in_folder(self, tree: Tree, dataset: Any) -> tuple[Iterable[Record], Any]:
        pipeline = dataset.pipeline()
        gaps = getattr(getattr(pipeline.reader, "settings", None), "gaps", None)
        reader = dataclasses.replace(pipeline.reader, labelled=False)
        records = folder_records(tree, gaps, reader, test=False)
        # The folder's own val/ stays held out, as does its test/.
        return (r._replace(split="") for r in records if r.split != "val"), pipeline
