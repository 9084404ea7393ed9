"""`command=cache`: fill the disk cache ahead of a run, list it, or clear it."""

import dataclasses
import functools
import os
import shutil
from collections import Counter
from dataclasses import dataclass
from typing import Literal

from densefeed.datamodules import DataModule
from densefeed.errors import ConfigError
from densefeed.loading.disk_cache import DiskCache
from densefeed.loading.pipeline import Source
from densefeed.loading.workers import map_records
from densefeed.samples import Record
from densefeed.storage.derived import built_folders, derived_folder
from densefeed.study.job import Command, Job
from densefeed.terminal import say, show_table, with_progress

_MOST_FOLDERS_SHOWN = 20
_DEFAULT_DATASET = "synthetic_flow"


@dataclass
class ManageCache(Command):
    action: Literal["fill", "list", "clear"] = "fill"

    def run(self, job: Job) -> None:
        if job.dm.cache == "memory":
            raise ConfigError(
                "cache=memory ends with its process. Use cache=disk with this command."
            )
        dm = dataclasses.replace(job.dm, cache="disk")
        cache = dm.loaders.cache
        assert isinstance(cache, DiskCache)
        if self.action == "fill":
            _fill(dm, cache)
        elif self.action == "clear":
            typed = any(text.startswith("dataset=") for text in job.summary["overrides"])
            # An experiment's config may choose a dataset too, with no `dataset=` override.
            named = typed or job.summary["dataset"] != _DEFAULT_DATASET
            _clear(cache, _folders(dm) if named else [])
        job.summary["cache"] = _list(cache)
        if self.action == "fill":
            same_dir = " and the same cache.dir" if dm.cache_dir else ""
            say(f"Run with cache=disk{same_dir} to use it.")


def _fill(dm: DataModule, cache: DiskCache) -> None:
    """Read every sample through the cache, until the cache is full."""

    def read(source: Source, record: Record) -> None:
        with source.naming(record.id):
            source.read(record, cache)

    dm.prepare_data()
    sources = [source for split in dm.splits for source in dm.catalog.sources(split)]
    done = map_records(read, sources, dm.loaders.workers().count)
    for _ in with_progress(done, sum(len(source.index) for source in sources), "Caching"):
        if not cache.admitting:
            break


def _folders(dm: DataModule) -> list[str]:
    catalogs = (dm.catalog, dm.catalog.provider("val"))
    datasets = (dataset for catalog in catalogs for dataset in catalog.datasets().values())
    return sorted({dataset.listing.store.root for dataset in datasets})


def _clear(cache: DiskCache, folders: list[str]) -> None:
    """Remove the entries decoded from `folders`, or the whole cache if there are no folders."""
    # An entry may have been made through another spelling of the root, or through a link.
    real = functools.cache(os.path.realpath)
    tops = tuple(os.path.join(top, "") for folder in folders for top in (folder, real(folder)))

    def chosen(source: str) -> bool:
        resolved = os.path.join(real(os.path.dirname(source)), "")
        return bool(source) and (source.startswith(tops) or resolved.startswith(tops))

    sizes = [size for source, size in cache.entries() if not folders or chosen(source)]
    removed = f"Removed {len(sizes):,} entries ({sum(sizes) / 1e6:,.1f} MB) decoded from"
    if folders:
        cache.remove(chosen)
        say(f"{removed} {', '.join(folders)}. With no dataset named, everything is cleared.")
        return
    built = ", ".join(folder.name for folder in built_folders(cache.folder.parent))
    cache.clear()
    shutil.rmtree(derived_folder(cache.folder.parent), ignore_errors=True)
    also = f", and what was built on first use: {built}" if built else ""
    say(f"{removed} any dataset{also}.")


def _list(cache: DiskCache) -> dict[str, object]:
    files: Counter[str] = Counter()
    sizes: Counter[str] = Counter()
    for source, size in cache.entries():
        folder = os.path.dirname(source) or "(damaged)"
        files[folder] += 1
        sizes[folder] += size
    while len(files) > _MOST_FOLDERS_SHOWN:  # fold the deepest folders into their parents
        depth = max(folder.count(os.sep) for folder in files)
        if depth <= 1:
            break
        for folder in [folder for folder in files if folder.count(os.sep) == depth]:
            files[os.path.dirname(folder)] += files.pop(folder)
            sizes[os.path.dirname(folder)] += sizes.pop(folder)
    top = cache.folder.parent
    built = {
        path.name: sum(file.stat().st_size for file in path.rglob("*") if file.is_file())
        for path in built_folders(top)
    }
    rows = [(folder, files[folder], f"{sizes[folder] / 1e6:,.1f}") for folder in sorted(files)]
    for name, size in built.items():
        rows.append((f"built on first use: {name}", 1, f"{size / 1e6:,.1f}"))
    show_table(f"Cache in {top}", ("decoded from", "entries", "MB"), rows or [("nothing", 0, "0")])
    say(f"Decoded files take {sizes.total() / 1e9:.2f} of {cache.max_bytes / 1e9:g} GB.")
    return {"dir": str(top), "entries": files.total(), "bytes": sizes.total(), "derived": built}
