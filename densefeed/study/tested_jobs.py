"""Finds the jobs that `command=test` scores, their settings, and whether a score is current."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.types import RunMode
from omegaconf import DictConfig, open_dict

from densefeed.config.compose import HYDRA_ERRORS, ROOT_CONFIG, explain
from densefeed.config.inheritance import find_inheritance
from densefeed.config.interpolations import escape
from densefeed.datamodules import DataModule
from densefeed.errors import ConfigError
from densefeed.study import job_inputs
from densefeed.study.composing import job_settings
from densefeed.study.digests import Digest
from densefeed.study.folder import BEST_CHECKPOINT, CHECKPOINT, StoredJob, job_folders
from densefeed.study.identity import same_job
from densefeed.study.inputs import Inputs

# These settings are not compared, since a test is the same from another folder or on other devices.
_PLACEMENT = re.compile(
    r"ckpt_path|command\.runs|num_gpus|trainer\.(accelerator|devices|num_nodes|strategy|_option_.*)"
    r"|.*\.root"
)


def trained_jobs(folders: Sequence[Path]) -> list[StoredJob]:
    """The finished training runs in and under `folders`, each of them once."""
    paths = {path.resolve(): path for folder in folders for path in job_folders(folder)}
    jobs = [job for job in map(StoredJob, paths.values()) if job.finished and not job.replaced]
    if trained := [job for job in jobs if job.summary.get("command") == "fit"]:
        return trained
    raise ConfigError("command.runs holds no finished run of command=fit. Train one first.")


def config_for(job: StoredJob) -> DictConfig:
    """The config of the running command, as if it had been given the job's checkpoint.

    The settings come from the checkpoint, so its limits on which classes may be imported apply. An
    override of a `_target_` applies only to the jobs that used that target, since a study may
    compare several.
    """
    path = job.folder / (BEST_CHECKPOINT if "best" in job.summary else CHECKPOINT)
    quoted = QuotedString(escape(str(path.absolute())), Quote.single).with_quotes()
    overrides = ["command=test", f"ckpt_path={quoted}"]
    if not (inherited := find_inheritance(overrides, lambda: DictConfig({"ckpt_path": path}))):
        raise ConfigError(
            f"{path} is missing or damaged, or holds no settings, as in release 0.2.0. Give the"
            " run's checkpoint as ckpt_path, and repeat the run's settings."
        )
    for text in HydraConfig.get().overrides.task:
        key, _, value = text.lstrip("+").partition("=")
        if key.endswith("_target_") and not inherited.has_target(key, value.strip("'\"")):
            continue
        if key not in ("command", "command.runs", "ckpt_path"):
            overrides.append(text)
    loader = GlobalHydra.instance().config_loader()
    try:
        config: DictConfig = loader.load_configuration(ROOT_CONFIG, overrides, RunMode.RUN)
    except HYDRA_ERRORS as error:
        raise explain(error, overrides) from None
    with open_dict(config):
        del config["hydra"]
    return config


def identity(
    job: StoredJob, config: DictConfig, dm: DataModule, code: dict[str, Digest]
) -> dict[str, Any]:
    """The entries of test.json that say what was tested, and on which files."""
    settings = job_settings(config)
    files = job_inputs.file_digests(settings)
    digests = job_inputs.data_digests(dm, "test", files) | code
    return {
        "summary_digest": job.summary_digest,
        "settings": {name: v for name, v in settings.items() if not _PLACEMENT.fullmatch(name)},
        "inputs": Inputs({name: digest.value for name, digest in digests.items()}).as_json(),
    }


def is_current(stored: dict[str, Any], wanted: dict[str, Any]) -> bool:
    """Whether the `stored` test has the `wanted` identity."""
    if not stored or Inputs.from_json(stored["inputs"]) != Inputs.from_json(wanted["inputs"]):
        return False
    return same_job(stored["settings"], wanted["settings"])
