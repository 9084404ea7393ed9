"""Loads the checkpoint that a command starts from, and checks that it suits the current data."""

import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from hydra.core.hydra_config import HydraConfig

from densefeed.catalog.splits import Split
from densefeed.config.inheritance import FORMAT_VERSION, RUN, run_entry, stored_settings
from densefeed.datamodules import DataModule
from densefeed.datamodules.lightning.packages import Callback
from densefeed.datamodules.preprocessing import has_stored_normalization
from densefeed.errors import ConfigError, warn
from densefeed.loading import state
from densefeed.models.baseline import BaselineModel
from densefeed.models.published import FitInput
from densefeed.study.job import Job
from densefeed.training import trained_on
from densefeed.training.foreign_weights import mismatched, with_names_of, without_mismatched

# The conventions that give a trained model's inputs and outputs their meaning.
_FIXED_CONVENTIONS = ("normalize", "class_names", "classes")
_WEIGHT_KEYS = ("state_dict", "model_state_dict", "model")
_OLDER_SPLITS = (
    " If densefeed 0.2.0 or earlier saved it, the default split may have changed since. For the"
    " earlier one, set dataset.scene_pattern='.*' with your own folder or manifest, or"
    " dataset.val_split=0.1 with KITTI's objects or FlyingChairs."
)


def checkpoint_path(job: Job, setting: str) -> Path | None:
    if not job.config[setting]:
        return None
    path = Path(job.config[setting]).expanduser()
    if not path.is_file():
        raise ConfigError(f"{setting} is {path}, which is not a file. Give a .ckpt file.")
    return path


def read_checkpoint(path: Path) -> dict[str, Any]:
    try:
        checkpoint: dict[str, Any] = torch.load(path, "cpu", weights_only=True)
    except PermissionError:
        raise ConfigError(f"{path} may not be read. Ask its owner for access, or a copy.") from None
    except (pickle.UnpicklingError, RuntimeError, EOFError, KeyError, OSError):
        raise ConfigError(
            f"{path} is damaged, or holds more than tensors and plain values. Use a complete"
            " checkpoint, from a model that saves only plain hyperparameters."
        ) from None
    return checkpoint


@dataclass(eq=False)
class Weights(Callback):
    """Loads the weights in `path`, and reloads them after `setup` and `configure_model`.

    Attributes:
        setting: The setting that names the file: ckpt_path or init_from.
        run: The details that `SaveRunDetails` stored in the file. Empty for other files.
        data_state: The DataModule's state in the file, if it has one.
        skip_mismatched: Whether init_from leaves out the tensors whose shape is not the model's.
    """

    setting: str
    path: Path
    run: dict[str, Any]
    data_state: dict[str, Any]
    skip_mismatched: bool = False

    @classmethod
    def of(cls, job: Job, skip_mismatched: bool = False) -> "Weights | None":
        if job.config["init_from"] and job.config["ckpt_path"]:
            raise ConfigError("Give ckpt_path to resume a run or init_from to start one, not both.")
        setting = "ckpt_path" if job.config["ckpt_path"] else "init_from"
        if not (path := checkpoint_path(job, setting)):
            return None
        run = run_entry(read_checkpoint(path), path)
        return cls(setting, path, run, state.find(path), skip_mismatched)

    def load_early(self, model: Any) -> None:
        """Load the weights before the Trainer starts, so that a mismatch is reported at once."""
        try:
            self._load(model, model.load_state_dict)
        except ConfigError:
            hooks = (getattr(type(model), name, None) for name in ("setup", "configure_model"))
            packages = {hook.__module__.partition(".")[0] for hook in hooks if hook}
            # Only a user's hook could still add the missing layers.
            if packages <= {"densefeed", "lightning", "pytorch_lightning"}:
                raise

    def on_fit_start(self, trainer: Any, *_: Any) -> None:
        if not trainer.ckpt_path:  # Lightning loads ckpt_path itself
            self._reload(trainer)

    def on_validation_start(self, trainer: Any, pl_module: Any) -> None:
        if trainer.state.fn != "fit":
            self._reload(trainer)

    on_test_start = on_predict_start = on_validation_start

    def _reload(self, trainer: Any) -> None:
        load = trainer.strategy.load_model_state_dict
        self._load(trainer.lightning_module, lambda weights: load({"state_dict": weights}))

    def _load(self, model: Any, load: Any) -> None:
        checkpoint = read_checkpoint(self.path)
        entries = (checkpoint.get(key) for key in _WEIGHT_KEYS)
        weights = next((entry for entry in entries if isinstance(entry, dict)), checkpoint)
        advice = ""
        if self.setting == "init_from":
            own = model.state_dict()
            weights = with_names_of(own, weights)
            if self.skip_mismatched:
                weights = without_mismatched(own, weights, self.path)
            elif mismatched(own, weights):
                advice = ", or train a head of another shape with command.skip_mismatched=true"
        try:
            load(weights)
        except RuntimeError as error:
            raise ConfigError(
                f"{self.setting} is {self.path}, whose weights are another model's. Use the model"
                f" and dataset settings of the run that saved it{advice}. {error}"
            ) from None

    def check_conventions(self, dm: DataModule, model: Any, *, trains: bool) -> None:
        """Refuse to evaluate with another normalisation or other classes. Training only warns."""
        saved = dict(self.data_state.get("conventions", {}))
        current = dm.conventions()
        if not saved:
            return
        # The data state describes a normalisation by name, and the run's details by its numbers.
        by_mean = current.get("normalize") and current["normalize"].mean is None
        if self.run and "normalize" in saved and "normalize" in current:
            saved["normalize"] = self.run["normalize"]
            current["normalize"] = _normalization(dm)
        elif has_stored_normalization(self.data_state, dm):
            saved["normalize"] = current["normalize"]
        elif by_mean and not trained_on.sources_in_state(dm, self.data_state):
            current["normalize"] = "the mean of another training set"
        # This model converts any normalisation to the one that it needs.
        if isinstance(getattr(model, "fit_input", None), FitInput):
            saved["normalize"] = current["normalize"]
        for name in _FIXED_CONVENTIONS:
            if not trains and name in saved and str(saved[name]) != str(current.get(name)):
                setting = "normalize" if name == "normalize" else "dataset.classes"
                raise ConfigError(
                    f"{self.path} was trained with another {setting}, so its predictions would be"
                    f" wrong:\n  {name} saved:   {saved[name]}\n  {name} current:"
                    f" {current.get(name)}\nSet {setting} as it was in training."
                )
        state.warn_of_changes(saved, current)

    def check_samples(
        self, job: Job, *, trains: bool, asked: bool = False, split: Split = "val"
    ) -> None:
        """Refuse to score samples that the weights were trained on, unless the user `asked` to."""
        dm = job.dm
        if split not in dm.splits:
            return
        overlap = None
        if self.run:
            overlap = trained_on.overlap(dm, self.run["trained_on"])
        elif "data" in self.data_state and not trains:
            overlap = trained_on.overlap_by_state(dm, self.data_state)
        if not overlap:
            return
        found = overlap.description
        if asked or dm.allow_overlap:
            warn(f"{self.path} {found}. A score on those samples is too optimistic.")
            job.summary["overlap"] = overlap.samples
            return
        if split == "test":
            fix = (
                "A test split has to be held out before training, so keep the dataset.test_split"
                " of that run, or train again with the new one."
            )
        else:
            fix = (
                "Use the data settings of that run, such as its dataset.fold, and give any other"
                " dataset as val_dataset."
            )
        raise ConfigError(
            f"{self.path} {found}. {fix} To go on anyway, set allow_overlap=true, which marks the"
            f" scores.{'' if self.run else _OLDER_SPLITS}"
        )


def require_trained(model: Any) -> None:
    """Refuse our own models without a checkpoint. A user's model may load weights itself."""
    fix = "Give its weights with ckpt_path."
    if not type(model).__module__.startswith("densefeed."):
        warn(f"There is no checkpoint, so the model is untrained unless it loads its own. {fix}")
    elif isinstance(model, BaselineModel) and not model.pretrained:
        raise ConfigError(f"The model is untrained, so its predictions mean nothing. {fix}")


class SaveRunDetails(Callback):
    """Adds the run's settings and its training samples to each checkpoint."""

    def __init__(self, job: Job, start: Weights | None) -> None:
        dm = job.dm
        settings = dict(job.config)
        # Store a mean or std that was computed from the data, since other data would change it.
        for name, from_data in {"mean": None, "std": "dataset"}.items():
            if settings.get("normalize", {}).get(name, "absent") == from_data:
                numbers = list(getattr(dm.normalization, name))  # type: ignore[attr-defined]
                settings["normalize"] = settings["normalize"] | {name: numbers}
        earlier = start.run.get("trained_on", ()) if start else ()
        self._entry = {
            "format_version": FORMAT_VERSION,
            "settings": stored_settings(settings, HydraConfig.get().runtime.choices),
            "normalize": _normalization(dm),
            "trained_on": trained_on.training_sets(dm, dm.catalog.sources("train"), earlier),
        }

    def on_save_checkpoint(self, trainer: Any, _: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint[RUN] = self._entry


def _normalization(dm: DataModule) -> str:
    if not (applied := getattr(dm, "normalization", None)):
        return "none"
    return f"mean {[float(x) for x in applied.mean]}, std {[float(x) for x in applied.std]}"
