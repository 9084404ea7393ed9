"""What it takes to run a job again: its command, the versions, and a digest of its data."""

import hashlib
import platform
import shlex
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata

from hydra.core.hydra_config import HydraConfig

from densefeed.commands.job import Job
from densefeed.config.compose import ROOT_CONFIG
from densefeed.errors import DataError
from densefeed.loading.pipeline import Source
from densefeed.storage.store import Store
from densefeed.storage.turns import overlapped

_PACKAGES = (
    *("densefeed", "torch", "pytorch-lightning", "lightning", "torchmetrics", "numpy", "numba"),
    *("opencv-python-headless", "pillow", "torchvision", "segmentation-models-pytorch"),
)
_BYTES_READ, _LEAST_OF_A_FILE, _READERS = 1 << 28, 3 * 4096, 8


def record(job: Job) -> None:
    splits = [s for s in job.dm.splits if s == "val" or job.summary["command"] == "fit"]
    found = {name: next(iter(metadata.distributions(name=name)), None) for name in _PACKAGES}
    versions = {name: package.version for name, package in found.items() if package}
    job.summary |= {
        "command_line": _command_line(job.summary["overrides"]),
        "versions": {"densefeed": "from source", "python": platform.python_version()} | versions,
        "data_digests": {split: digest(job.dm.loaders.sources(split)) for split in splits},
        "seed": job.dm.seed,
        "fold": job.config["dataset"].get("fold"),
    }


def digest(sources: Sequence[Source]) -> str:
    """Of the sizes and contents of the samples' files, in order, wherever they lie.

    About 256 MB are read. A file that is larger than its share gives its start, middle and end.
    """
    named = ((s.index.store, path) for s in sources for r in s.index for path in r.files.values())
    paths = list(dict.fromkeys(named))
    share = max(_BYTES_READ // max(1, len(paths)), _LEAST_OF_A_FILE)

    remote = any(source.index.store.remote for source in sources)

    def read(first: int) -> bytes:
        files = paths[first::_READERS]
        return b"".join(overlapped(lambda file: _file_digest(*file, share), files, remote))

    with ThreadPoolExecutor(_READERS) as pool:  # a network's file system answers slowly
        return hashlib.sha256(b"".join(pool.map(read, range(_READERS)))).hexdigest()[:16]


def _file_digest(store: Store, path: str, share: int) -> bytes:
    size, piece = (store.stamp(path) or [0])[0], share // 3
    starts = (0, (size - piece) // 2, size - piece)
    try:
        parts = (
            [store.read(path)] if size <= share else [store.read(path, s, piece) for s in starts]
        )
    except DataError:  # the run has done without it
        return b"unreadable"
    return hashlib.sha256(b"".join([f"{size}:".encode(), *parts])).digest()


def _command_line(words: Sequence[str]) -> str:
    hydra = HydraConfig.get()
    own = [s.path for s in hydra.runtime.config_sources if s.provider == "command-line"]
    flags = [f"--config-dir={path}" for path in own]
    if hydra.job.config_name != ROOT_CONFIG:
        flags.append(f"--config-name={hydra.job.config_name}")
    return shlex.join(["densefeed", *flags, *words])
