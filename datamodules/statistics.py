"""Sums over a training set, computed once and kept in the cache folder."""

import json
import posixpath
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from densefeed.datamodules.base import DataModule
from densefeed.datamodules.segmentation.labels import read_label
from densefeed.formats.decoders import cache_name
from densefeed.formats.images import read_image, read_upright
from densefeed.loading.batches import naming
from densefeed.loading.derived import derive, file_stamps
from densefeed.loading.pipeline import Source
from densefeed.loading.workers import map_records
from densefeed.samples import Array, Record


def training_sum(
    dm: DataModule, name: str, measure: Callable[[Any], Array], inputs: Any = ()
) -> Array:
    """The sum of the integer arrays that `measure` gives for each unaugmented training sample.

    `inputs` is all that the result depends on beside the files.
    """
    sources = dm._training_sources()

    def measure_record(source: Source, record: Record) -> Array:
        with naming(source.label(record.id)):
            return measure(source.pipeline.read(record, dm._owner._cache))

    def build(folder: Path) -> None:
        total = np.sum(0) + sum(map_records(measure_record, sources, dm._workers().count))
        (folder / "sum.json").write_text(json.dumps(total.tolist()))

    stamps = [file_stamps(source.index) for source in sources]
    folder = derive(dm._cache_folder, name, (stamps, inputs, *_corrections(sources)), build)
    return np.array(json.loads((folder / "sum.json").read_text()), np.int64)


def _corrections(sources: list[Source]) -> list[str]:
    """The decoders that were corrected for these files, so that older sums are not served."""
    paths = (path for source in sources for r in source.index for path in r.files.values())
    suffixes = {posixpath.splitext(path)[1] for path in paths}
    decoders = (read_image, read_upright, read_label)
    names = {cache_name(decode, suffix) for decode in decoders for suffix in suffixes}
    return sorted(name for name in names if "#" in name)
