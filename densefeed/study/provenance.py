"""What it takes to run a job again: its command, the versions, and a digest of its data."""

import platform
import shlex
from collections.abc import Sequence
from importlib import metadata

from hydra.core.hydra_config import HydraConfig

from densefeed.config.compose import ROOT_CONFIG
from densefeed.study.job import Job

_PACKAGES = (
    *("densefeed", "torch", "pytorch-lightning", "lightning", "torchmetrics", "numpy", "numba"),
    *("opencv-python-headless", "pillow", "torchvision", "segmentation-models-pytorch"),
)


def record(job: Job) -> None:
    digests = job.summary.get("inputs", {}).get("digests", {})
    splits = [split for split in job.dm.splits if f"data/{split}" in digests]
    found = {name: next(iter(metadata.distributions(name=name)), None) for name in _PACKAGES}
    versions = {name: package.version for name, package in found.items() if package}
    job.summary |= {
        "command_line": _command_line(job.summary["overrides"]),
        "versions": {"densefeed": "from source", "python": platform.python_version()} | versions,
        "data_digests": {split: digests[f"data/{split}"] for split in splits},
        "seed": job.dm.seed,
        "fold": job.config["dataset"].get("fold"),
    }


def _command_line(words: Sequence[str]) -> str:
    hydra = HydraConfig.get()
    own = [s.path for s in hydra.runtime.config_sources if s.provider == "command-line"]
    flags = [f"--config-dir={path}" for path in own]
    if hydra.job.config_name != ROOT_CONFIG:
        flags.append(f"--config-name={hydra.job.config_name}")
    return shlex.join(["densefeed", *flags, *words])
