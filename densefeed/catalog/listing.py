"""All the records of one dataset: its folder, found and then indexed once."""

import functools
import os
from dataclasses import dataclass
from pathlib import Path

from densefeed.catalog.splits import Division, divide
from densefeed.errors import ConfigError, DataError
from densefeed.loading.index import Index
from densefeed.reader import Reader, checked
from densefeed.storage.folder import store_at
from densefeed.storage.store import Store
from densefeed.storage.tree import Tree, find_folders


@dataclass(kw_only=True, eq=False)
class Listing:
    """`title`, `where` and `root_from` name the dataset, its settings, and its root's setting."""

    reader: Reader
    root: str | Path | Store | None
    val_split: float | None
    split_seed: int
    cache_folder: Path
    title: str
    where: str
    root_from: str

    @functools.cached_property
    def store(self) -> Store:
        """The dataset's own folder."""
        if self.reader.generated:
            return store_at(self.reader.generate(self.cache_folder))
        markers, setting = self.reader.markers, f"{self.where}.root"
        leave = f" To leave the part out, set {self.where}=null." if "." in self.where else ""
        if not (given := self.root or (markers and os.environ.get("DENSEFEED_DATA"))):
            other = ", or set $DENSEFEED_DATA to the folder that holds your datasets"
            raise ConfigError(
                f"{setting} is not set for {self.title}. Give the dataset's folder"
                f"{other if markers else ''}.{leave}"
            )
        start = store_at(given)
        where = f"{f'{self.root_from}.root' if self.root else '$DENSEFEED_DATA'} is {start.root}"
        if not start.is_folder(""):
            raise DataError(
                f"{where}, which is not a folder. Set {setting} to {self.title}'s folder."
            )
        found = find_folders(start, markers) if markers else [start]
        found = [s for s in found if Path(s.root).name == self.reader.folder_name] or found
        if not found:
            raise DataError(
                f"{where}, but neither it nor a folder below it holds {' or '.join(markers)}. Set"
                f" {setting} to {self.title}'s folder, or to the one that it was unpacked into."
                f"{leave}"
            )
        if len(found) > 1:
            raise DataError(
                f"{where}, under which several folders look like {self.title}:"
                f" {', '.join(store.root for store in found)}. Set {setting} to one of them."
            )
        return found[0]

    @functools.cached_property
    def division(self) -> Division:
        """The labelled records."""
        tree = Tree(self.store)
        index = Index(tree, checked(self.reader.labelled_records(tree), self.reader.roles(), True))
        del tree  # its listings outweigh the index
        return divide(index, self.val_split, self.split_seed)

    @functools.cached_property
    def test(self) -> Index:
        tree = Tree(self.store)
        records = checked(self.reader.test_records(tree), self.reader.roles(), False)
        return Index(tree, (record._replace(split="test") for record in records))
