"""Opens the store that a setting such as `root` names."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias
from urllib.parse import unquote

from densefeed.errors import ConfigError, DataError
from densefeed.storage.archive import Archive
from densefeed.storage.bucket import Bucket
from densefeed.storage.derived import cache_folder
from densefeed.storage.folder import Folder
from densefeed.storage.merged import Merged
from densefeed.storage.store import PathLike, Store
from densefeed.storage.tree import Tree
from densefeed.storage.urls import listed, refuse_credentials, split_url
from densefeed.storage.volume import VolumeFolder

Root: TypeAlias = str | Path | Store | Sequence[str | Path]

_ARCHIVE = re.compile(r".+\.(zip|tar|tar\.\w+|t[gx]z|tbz2?|7z|rar)", re.IGNORECASE | re.DOTALL)
# A folder with such a name is part of a dataset's layout, and not a wrapper around it.
_LAYOUT_FOLDER = re.compile(
    r"(image|img|frame|photo|point|scan)s?(_dir)?|train(ing)?|val(id|idation)?|test(ing)?",
    re.IGNORECASE,
)


def store_at(location: PathLike | Root, cache: Path | None = None) -> Store:
    """Open a folder, an archive, a folder in an archive, a URL of any of these, or a list of them.

    The indexes of archives are kept under `cache`.
    """
    if isinstance(location, Store):
        return location
    refuse_credentials(location, "A dataset's location")
    if isinstance(location, str | os.PathLike):
        return _open(os.fspath(location), cache)
    stores = [_open(os.fspath(each), cache) for each in dict.fromkeys(location)]
    if absent := [store.root for store in stores if not store.is_folder("")]:
        raise DataError(f"{absent[0]} is neither a folder nor an archive. Correct it in the list.")
    return stores[0] if len(stores) == 1 else Merged(stores).at("")


def data_folder() -> str | list[str] | None:
    """The location or locations in `$DENSEFEED_DATA`."""
    refuse_credentials(text := os.environ.get("DENSEFEED_DATA", ""), "$DENSEFEED_DATA")
    return listed(text) or text or None


def unwrapped(store: Store) -> Store:
    """If an archive holds nothing but one wrapping folder, return that folder."""
    packed = isinstance(store, VolumeFolder) and not isinstance(store.volume, Bucket)
    if not packed or store.at("..") != store:
        return store
    while True:
        names = [match[0] for match in Tree(store).match("", ".+")]
        inside = Tree(store).find(names[0]) if len(names) == 1 else None
        if not inside or not store.is_folder(inside) or _LAYOUT_FOLDER.fullmatch(inside):
            return store
        store = store.at(inside)


def archives_in(store: Store) -> list[str]:
    return [match[0] for match in Tree(store).match("", _ARCHIVE.pattern)]


def _open(location: str, cache: Path | None) -> Store:
    host: Store
    on_the_web = False
    if url := split_url(location):
        on_the_web = url[0].startswith("http")
        path = unquote(url[1]) if on_the_web else url[1]
        host = Bucket(url[0], path).at("")
    elif scheme := re.match(r"(\w\w+)://", location):
        raise ConfigError(
            f"{scheme[0]} is not a kind of URL that densefeed reads. Use s3://, gs://, az://, or"
            " https:// for an archive, or mount it as a folder."
        )
    else:
        local = Path(location).expanduser().absolute()
        host, path = Folder(local.anchor), local.relative_to(local.anchor).as_posix()
    parts = path.split("/")
    for end in (n for n, part in enumerate(parts, start=1) if _ARCHIVE.fullmatch(part)):
        file = "/".join(parts[:end])
        if (stamp := host.stamp(file)) and (host.remote or not host.is_folder(file)):
            archive = Archive(host, file, stamp, cache or cache_folder(None))
            return archive.at("/".join(parts[end:]))
    if on_the_web:
        raise DataError(f"{location} is not a .zip or .tar on that server. Give the URL of one.")
    return host.at(path) if url else Folder(str(local))
