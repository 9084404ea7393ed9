"""Maps a batch's predictions back to the source data, and saves them."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from densefeed.catalog.base import Catalog
from densefeed.catalog.splits import Split
from densefeed.catalog.tiles import TileStore
from densefeed.datamodules.segmentation import stitching
from densefeed.errors import ConfigError, DataError, warn
from densefeed.loading.cache import Cache
from densefeed.loading.files import Files
from densefeed.loading.pipeline import Source
from densefeed.samples import Batch
from densefeed.storage.urls import split_url
from densefeed.storage.writing import Destination, confined_to


class PredictedRow(NamedTuple):
    """A sample, and the result of its pipeline's `to_source` for its prediction.

    Attributes:
        given: The model's own output for the sample's `row` of `batch`.
    """

    source: Source
    files: Files
    result: Any
    given: Any
    batch: Batch
    row: int


def predicted_rows(
    catalog: Catalog, cache: Cache, batch: Batch, predictions: Any
) -> Iterator[PredictedRow]:
    if predictions is None or isinstance(predictions, dict):
        raise ConfigError(
            f"The predictions are {'None' if predictions is None else 'a dict'}. Give a tensor or"
            " a list, with one entry for each sample; under a Trainer, return that from"
            " predict_step."
        )
    if len(predictions) != len(batch["id"]):
        raise ConfigError(
            f"There are {len(predictions)} predictions for a batch of {len(batch['id'])}. Return"
            " one for each sample."
        )
    for row, sample_id in enumerate(batch["id"]):
        if not batch["is_filler"][row]:
            source, record = catalog.locate(sample_id, "test" if batch["is_test"][row] else "val")
            given, first = predictions[row], source.files(record, cache)
            for files, result in source.pipeline.results(given, batch, row, first):
                yield PredictedRow(source, files, result, given, batch, row)


def save_predictions(
    rows: Iterable[PredictedRow],
    folder: str | Path,
    submitted: dict[Path, str] | None,
    catalog: Catalog,
) -> list[Path]:
    """Save the rows, and return their files.

    `submitted` is None unless this is a submission. It then maps each file written so far to the
    mixture's part that wrote it.
    """
    if url := split_url(str(folder)):
        raise ConfigError(
            f"Predictions cannot be written to {url[0]}. Set prediction_dir to a folder of this"
            " machine, and upload that."
        )
    top = Path(folder).expanduser()
    written = []
    roots = _dataset_folders(catalog)
    for source, files, result, given, batch, row in rows:
        store = files.store
        inputs = [p for name in files.record.files.values() for p in store.local_paths(name)]
        destination = Destination(top, "prediction_dir", [*roots, *store.local_paths("")], inputs)
        target = top / source.name if submitted is None else top  # a submission has no parts
        if not type(source.pipeline).save.__module__.startswith("densefeed."):
            destination.check(target / files.record.id)  # a user's `save` bypasses `confined_to`
        try:
            with confined_to(destination):
                if isinstance(store, TileStore) and submitted is None:
                    path = stitching.save_part(source, files, result, (given, batch, row), target)
                else:
                    path = source.pipeline.save(result, files, target, submitted is not None)
        except OSError as error:
            raise ConfigError(
                f"Predictions cannot be written to {top}: {error.strerror or error}. Give a folder"
                " that can be written to, or set prediction_dir to one."
            ) from None
        written.append(path)
        if submitted is None:
            continue
        if files.record.split != "test":
            warn(f"{top} gets validation data, which no benchmark takes. Use mode=test.")
        elif catalog.side(source, "test").listing.holds_out_test:
            warn(f"{top} gets held-out data, which no benchmark takes. Leave test_split out.")
        if submitted.setdefault(path, source.name) != source.name:
            raise ConfigError(
                f"Parts {submitted[path]} and {source.name} both write {path}. Leave one out of"
                f" the submission, as with dataset.parts.{source.name}=null."
            )
    return written


def _dataset_folders(catalog: Catalog) -> list[str]:
    """The folders of all the run's datasets, including the ones used only for training."""
    folders = []
    for owner in (catalog, catalog.provider("val")):
        for dataset in owner.datasets().values():
            with suppress(ConfigError, DataError):  # a dataset that is not there needs no guard
                if not dataset.listing.reader.generated:
                    folders += dataset.listing.store.local_paths("")
    return folders


class Unjoined:
    """Tracks folders of per-sample files that must be joined into one: nuScenes' and tiles'.

    For each folder it remembers the split and the mixture's part that wrote there.
    """

    def __init__(self) -> None:
        self._folders: dict[Path, tuple[Split, str]] = {}
        self._tiles: dict[tuple[Path, Split], Source] = {}

    def note(self, rows: Iterable[PredictedRow], saved: Iterable[Path]) -> None:
        for (source, files, result, *_), path in zip(rows, saved, strict=True):
            split: Split = "test" if files.record.split == "test" else "val"
            if isinstance(files.store, TileStore):
                self._tiles[stitching.folder_of(path, files.record), split] = source
            elif source.pipeline.joins(result):
                first = self._folders.setdefault(path.parent, (split, source.name))
                if first != (split, source.name):
                    both = (" of ".join(filter(None, who)) for who in (first, (split, source.name)))
                    raise ConfigError(
                        f"The predictions for {' and for '.join(both)} would become the same file"
                        f" in {path.parent}. Give each a folder of its own."
                    )

    def join(self, catalog: Catalog) -> list[Path]:
        joined = []
        for folder, (split, name) in list(self._folders.items()):
            source = next(source for source in catalog.sources(split) if source.name == name)
            if path := source.pipeline.join(list(source.index.ids()), folder):
                joined.append(path)
                del self._folders[folder]
        for folder, split in list(self._tiles):
            joined += stitching.stitch(self._tiles.pop((folder, split)), folder)
        return joined
