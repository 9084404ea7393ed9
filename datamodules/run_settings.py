"""The settings that belong to a whole run, and not to a mixture's part or a `val_dataset`."""

import dataclasses
from collections.abc import Iterable
from typing import Any

from densefeed.errors import ConfigError

RUN_SETTINGS = (
    *("mode", "seed", "batch_size", "global_batch_size", "eval_batch_size", "num_gpus"),
    *("num_augments", "steps_per_epoch", "restart_data", "num_workers", "worker_type"),
    *("prefetch_mb", "pin_memory", "cache", "cache_max_gb", "prediction_dir", "labelled_share"),
    *("corrupt", "allow_overlap"),
)


def changed_settings(dm: Any) -> list[str]:
    """The run settings of `dm` that differ from their defaults."""
    fields = (field for field in dataclasses.fields(dm) if field.name in RUN_SETTINGS)
    return [field.name for field in fields if getattr(dm, field.name) != field.default]


def refuse_run_settings(names: Iterable[str], where: str, mode: object = None) -> None:
    """Refuse any run setting among `names`, the settings given to the dataset at `where`."""
    for name in names:
        chooses_samples = where == "val_dataset" and mode in ("val", "val_notrain")
        if name in RUN_SETTINGS and not (name == "mode" and chooses_samples):
            fix = "Set it at the top level, on the DataModule that makes the loaders."
            if name == "mode" and where == "val_dataset":
                fix = "Only val (its held-out part) and val_notrain (all of it) apply here."
            elif name == "mode":
                fix += " To train on all of a part that has no split of its own, set val_split=0."
            raise ConfigError(
                f"{where}.{name} would be ignored, because it is a setting of the whole run. {fix}"
            )
