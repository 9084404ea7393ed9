"""A store of your own, which reads a dataset's files from an SQLite table."""

import io
import posixpath
import sqlite3
import tempfile
import zlib
from contextlib import closing
from dataclasses import dataclass

from PIL import Image

from densefeed import DataError
from densefeed.datamodules import SegmentationFolderDataModule
from densefeed.storage.store import Stamp, Store


@dataclass(frozen=True)
class Blobs(Store):
    root: str  # the top folder's name in messages and cache keys
    database: str

    forkable = True  # it keeps no connection open

    def _rows(self, query, *values):  # threads cannot share a connection
        with closing(sqlite3.connect(self.database)) as connection:
            return connection.execute(query, values).fetchall()

    def _below(self, folder):
        top = self.resolve(folder)
        rows = self._rows(
            "select name from files where name > ? and name < ?", f"{top}/", f"{top}0"
        )
        return [name.removeprefix(f"{top}/").split("/") for (name,) in rows]

    def names(self, folder):
        return {parts[0] for parts in self._below(folder)}

    def folders(self, folder):
        return {parts[0] for parts in self._below(folder) if len(parts) > 1}

    def is_folder(self, path):
        return bool(self._below(path))

    def read(self, path, start=0, count=None):
        if not (rows := self._rows("select data from files where name = ?", self.resolve(path))):
            raise DataError(f"{self.name(path)} is not in {self.database}. Add it.")
        return rows[0][0][start:][:count]

    def stamp(self, path):
        rows = self._rows("select length(data), crc from files where name = ?", self.resolve(path))
        return Stamp(*rows[0], 0) if rows else None

    def at(self, folder):
        return Blobs(posixpath.normpath(self.name(folder)), self.database)


def write_database(database):
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.execute("create table files (name text primary key, data blob, crc integer)")
        for number in range(10):
            photo = Image.new("RGB", (48, 32), (number, 0, 0))
            mask = Image.new("L", (48, 32), number % 2)
            for folder, image in (("images", photo), ("masks", mask)):
                image.save(file := io.BytesIO(), "png")
                row = f"mine/{folder}/{number}.png", file.getvalue(), zlib.crc32(file.getvalue())
                connection.execute("insert into files values (?, ?, ?)", row)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        write_database(f"{folder}/files.db")
        root = Blobs("mine", f"{folder}/files.db")
        dm = SegmentationFolderDataModule(root=root, classes=["dry", "wet"], batch_size=4)
        print(list(next(iter(dm.train_dataloader()))["label"].shape))
        dm.teardown()
