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


class PredictionFiles:
    """Saves a DataModule's predictions, and joins the files that are parts of a larger one."""

    def __init__(self) -> None:
        self._submitted: dict[Path, str] = {}  # the mixture's part that wrote each submitted file
        # The folders whose files are still to be joined: nuScenes' frames, and rasters' tiles.
        self._frames: dict[Path, tuple[Split, str]] = {}
        self._tiles: dict[tuple[Path, Split], Source] = {}

    def save(
        self, rows: Iterable[PredictedRow], folder: str | Path, submission: bool, catalog: Catalog
    ) -> list[Path]:
        """Save the rows, and return their files."""
        if url := split_url(str(folder)):
            raise ConfigError(
                f"Predictions cannot be written to {url[0]}. Set prediction_dir to a folder of this"
                " machine, and upload that."
            )
        top, protected = Path(folder).expanduser(), _dataset_folders(catalog)
        written = []
        for row in rows:
            written.append(path := _save(row, top, submission, protected))
            source, record = row.source, row.files.record
            split = stitching.side_of(record)
            if submission:
                if split != "test":
                    warn(f"{top} gets validation data, which no benchmark takes. Use mode=test.")
                elif catalog.side(source, "test").listing.holds_out_test:
                    warn(f"{top} gets held-out data, which no benchmark takes. Unset test_split.")
                self._note_submitted(path, source.name)
            if isinstance(row.files.store, TileStore):
                self._tiles[stitching.folder_of(path, record), split] = source
            elif source.pipeline.joins(row.result):
                self._note_frame(path.parent, split, source.name)
        return written

    def _note_submitted(self, path: Path, part: str) -> None:
        if (first := self._submitted.setdefault(path, part)) != part:
            raise ConfigError(
                f"Parts {first} and {part} both write {path}. Leave one out of the submission, as"
                f" with dataset.parts.{part}=null."
            )

    def _note_frame(self, folder: Path, split: Split, part: str) -> None:
        if (first := self._frames.setdefault(folder, (split, part))) != (split, part):
            # Each is named like "val of nuscenes", or just "val" outside a mixture.
            both = (" of ".join(filter(None, writer)) for writer in (first, (split, part)))
            raise ConfigError(
                f"The predictions for {' and for '.join(both)} would become the same file in"
                f" {folder}. Give each a folder of its own."
            )

    def join(self, catalog: Catalog) -> list[Path]:
        joined = []
        for folder, (split, name) in list(self._frames.items()):
            source = next(source for source in catalog.sources(split) if source.name == name)
            if path := source.pipeline.join(list(source.index.ids()), folder):
                joined.append(path)
                del self._frames[folder]
        for folder, split in list(self._tiles):
            joined += stitching.stitch(self._tiles.pop((folder, split)), folder)
        return joined


def _save(predicted: PredictedRow, top: Path, submission: bool, protected: list[str]) -> Path:
    """Save one row below `top`. Nothing may be written into the `protected` folders."""
    source, files, result, given, batch, row = predicted
    store = files.store
    inputs = [path for name in files.record.files.values() for path in store.local_paths(name)]
    destination = Destination(top, "prediction_dir", [*protected, *store.local_paths("")], inputs)
    target = top if submission else top / source.name  # a submission has no parts
    if not type(source.pipeline).save.__module__.startswith("densefeed."):
        destination.check(target / files.record.id)  # a user's `save` bypasses `confined_to`
    try:
        with confined_to(destination):
            if isinstance(store, TileStore) and not submission:
                return stitching.save_part(source, files, result, (given, batch, row), target)
            return source.pipeline.save(result, files, target, submission)
    except OSError as error:
        raise ConfigError(
            f"Predictions cannot be written to {top}: {error.strerror or error}. Give a folder"
            " that can be written to, or set prediction_dir to one."
        ) from None


def _dataset_folders(catalog: Catalog) -> list[str]:
    """The folders of all the run's datasets, including the ones used only for training."""
    folders = []
    for owner in (catalog, catalog.provider("val")):
        for dataset in owner.datasets().values():
            with suppress(ConfigError, DataError):  # a dataset that is not there needs no guard
                if not dataset.listing.reader.generated:
                    folders += dataset.listing.store.local_paths("")
    return folders
