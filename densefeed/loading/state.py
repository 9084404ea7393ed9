"""The position in the training data, as a checkpoint stores it."""

import pickle
from pathlib import Path
from typing import Any

import torch

from densefeed.errors import ConfigError, warn
from densefeed.loading.progress import Progress

FORMAT_VERSION = 1
_OLDER_SPLITS = (
    "\nIf densefeed 0.2.0 or earlier saved it, the split may have changed since. To get that split"
    " back, set dataset.scene_pattern='.*' for a seeded split of your own folder or manifest,"
    " allow_overlap=true if samples are now left out of training, or dataset.val_split=0.1 for"
    " KITTI's objects or FlyingChairs without their split lists."
)


def pack(progress: Progress, identity: dict[str, Any], **noted: dict[str, Any]) -> dict[str, Any]:
    """Plain values only, so that the checkpoint loads with `weights_only`.

    `noted` are groups of settings that may differ on resuming. A difference gives a warning.
    """
    position = {"epoch": progress.epoch, "consumed": progress.consumed}
    texts = {group: {k: str(v) for k, v in values.items()} for group, values in noted.items()}
    return {"densefeed_state_version": FORMAT_VERSION, **position, **identity, **texts}


def warn_of_changes(saved: dict[str, Any], current: dict[str, Any]) -> None:
    if changes := [
        f"\n  {name} saved:   {saved.get(name)}\n  {name} current: {current.get(name)}"
        for name in saved | current
        if str(saved.get(name)) != str(current.get(name))
    ]:
        warn(f"The checkpoint was saved with other settings:{''.join(changes)}")


def find(checkpoint: Path) -> dict[str, Any]:
    """The data state in a checkpoint file, or an empty dict if none can be read."""
    try:
        entries = torch.load(checkpoint, "meta", weights_only=True).values()
    except (OSError, pickle.UnpicklingError):  # remote, sharded, or holding pickled objects
        return {}
    return next((e for e in entries if isinstance(e, dict) and "densefeed_state_version" in e), {})


def unpack(saved: dict[str, Any], identity: dict[str, Any]) -> Progress:
    """The saved progress. It is refused if the current settings order the samples differently."""
    version = saved.get("densefeed_state_version")
    if version != FORMAT_VERSION:
        raise ConfigError(
            f"The checkpoint's data state has version {version}, but this densefeed reads version"
            f" {FORMAT_VERSION}. Upgrade densefeed, or set restart_data=true."
        )
    if differences := [
        f"  {name} saved:   {saved[name]}\n  {name} current: {current}\n"
        for name, current in identity.items()
        if saved[name] != current
    ]:
        advice = (
            "Restore them to resume, or set restart_data=true to start the data afresh, as in"
            " fine-tuning."
        )
        if saved["data"] != identity["data"]:
            advice += _OLDER_SPLITS
        raise ConfigError(
            f"The checkpoint was saved with other data settings:\n{''.join(differences)}{advice}"
        )
    return Progress(saved["epoch"], saved["consumed"], resuming=True)
