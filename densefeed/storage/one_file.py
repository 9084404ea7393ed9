"""A store that shows a single file of a folder, so that a folder's reader can list it."""

from collections.abc import Iterator
from dataclasses import dataclass

from densefeed.storage.folder import Folder


@dataclass(frozen=True)
class OneFile(Folder):
    """The folder `root`, as if it held nothing but the file `file`."""

    file: str

    def names(self, folder: str) -> Iterator[str]:
        return iter([] if folder else [self.file])

    def folders(self, folder: str) -> Iterator[str]:
        return iter([])

    def is_folder(self, path: str) -> bool:
        return not path

    def local_paths(self, path: str) -> list[str]:
        # The folder is not a dataset's own, so outputs may be written below it.
        return super().local_paths(path) if path else []
