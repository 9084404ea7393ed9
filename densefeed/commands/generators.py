"""Each rank's torch generators, which dropout draws from: seeded, saved and restored."""

from typing import Any

import numpy as np
import torch

from densefeed.datamodules.lightning.packages import Callback
from densefeed.errors import ConfigError

FORMAT_VERSION = 1
_KEY = "densefeed_generators"


class KeepGenerators(Callback):
    """Adds to a checkpoint, for each kind of device, the states as uint8 [ranks, bytes].

    A checkpoint from within a validation gets those of its start, since it is run again.
    """

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._loaded: dict[str, torch.Tensor] = {}
        self._before_validation: dict[str, torch.Tensor] = {}

    def on_fit_start(self, trainer: Any, *_: Any) -> None:
        self._seed_rank(trainer, 0)

    def _seed_rank(self, trainer: Any, step: int) -> None:
        # A spawned rank starts unseeded, and those of torchrun would all drop the same units.
        if trainer.world_size > 1:
            entropy = np.random.SeedSequence([self._seed, trainer.global_rank, step])
            torch.manual_seed(int(entropy.generate_state(1)[0]))

    def on_validation_start(self, trainer: Any, *_: Any) -> None:
        self._loaded, self._before_validation = {}, _states(trainer)

    def on_validation_epoch_end(self, *_: Any) -> None:
        self._before_validation = {}

    def on_save_checkpoint(self, trainer: Any, _: Any, checkpoint: dict[str, Any]) -> None:
        strategy = trainer.strategy
        states = {
            kind: strategy.all_gather(state.to(strategy.root_device)).view(-1, len(state)).cpu()
            for kind, state in (self._before_validation or _states(trainer)).items()
        }
        checkpoint[_KEY] = {"format_version": FORMAT_VERSION, "states": states}

    def on_load_checkpoint(self, trainer: Any, _: Any, checkpoint: dict[str, Any]) -> None:
        saved = checkpoint.get(_KEY)
        if saved and saved["format_version"] > FORMAT_VERSION:
            raise ConfigError(
                f"{trainer.ckpt_path} is from a later densefeed. Upgrade to resume it, or load its"
                " weights with init_from."
            )
        if saved and len(saved["states"]["cpu"]) == trainer.world_size:
            rank = trainer.global_rank
            self._loaded = {
                kind: all_[rank].cpu().clone() for kind, all_ in saved["states"].items()
            }
        else:
            self._seed_rank(trainer, checkpoint["global_step"])

    def on_train_start(self, trainer: Any, *_: Any) -> None:
        device = trainer.strategy.root_device
        if "cpu" in self._loaded:
            torch.set_rng_state(self._loaded["cpu"])
        if device.type != "cpu" and device.type in self._loaded:
            getattr(torch, device.type).set_rng_state(self._loaded[device.type], device)

    def on_train_epoch_start(self, trainer: Any, *_: Any) -> None:
        self.on_train_start(trainer)  # the hooks that a resume repeats may have drawn since

    def on_train_batch_start(self, *_: Any, **__: Any) -> None:
        self._loaded = {}


def _states(trainer: Any) -> dict[str, torch.Tensor]:
    device, states = trainer.strategy.root_device, {"cpu": torch.get_rng_state()}
    if device.type in ("cuda", "mps"):
        states[device.type] = getattr(torch, device.type).get_rng_state(device)
    return states
