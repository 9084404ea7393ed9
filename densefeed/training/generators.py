"""Seeds, saves and restores each rank's global random generators: torch, Python and NumPy."""

# ruff: noqa: NPY002

import random
from typing import Any

import numpy as np
import torch

from densefeed.datamodules.lightning.packages import Callback
from densefeed.errors import ConfigError

FORMAT_VERSION = 1
_KEY = "densefeed_generators"


def seed_generators(seed: int) -> None:
    torch.manual_seed(seed % 2**64)
    random.seed(seed)
    np.random.seed(seed % 2**32)


class SaveGenerators(Callback):
    """Saves each kind of generator's states in checkpoints, as uint8 [ranks, bytes].

    A checkpoint that is saved during a validation gets the states from the validation's start,
    because a resumed run repeats the whole validation.
    """

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._loaded: dict[str, torch.Tensor] = {}
        self._before_validation: dict[str, torch.Tensor] = {}

    def on_fit_start(self, trainer: Any, *_: Any) -> None:
        self._seed_rank(trainer, 0)

    def _seed_rank(self, trainer: Any, step: int) -> None:
        # Spawned ranks start unseeded, and torchrun's ranks would all share their dropout masks.
        if trainer.world_size > 1:
            entropy = np.random.SeedSequence([self._seed, trainer.global_rank, step])
            seed_generators(int(entropy.generate_state(1)[0]))

    def on_validation_start(self, trainer: Any, *_: Any) -> None:
        self._loaded = {}
        self._before_validation = _states(trainer)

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
            for kind, by_rank in saved["states"].items():
                self._loaded[kind] = by_rank[trainer.global_rank].cpu().clone()
        else:
            self._seed_rank(trainer, checkpoint["global_step"])

    def on_train_start(self, trainer: Any, *_: Any) -> None:
        device = trainer.strategy.root_device
        if "cpu" in self._loaded:
            torch.set_rng_state(self._loaded["cpu"])
        if "python" in self._loaded:
            *words, has_spare, spare = self._loaded["python"].view(torch.float64).tolist()
            random.setstate((3, tuple(map(int, words)), spare if has_spare else None))
        if "numpy" in self._loaded:
            *key, position, has_spare, spare = self._loaded["numpy"].view(torch.float64).tolist()
            np.random.set_state(
                ("MT19937", np.array(key, np.uint32), int(position), int(has_spare), spare)
            )
        if device.type != "cpu" and device.type in self._loaded:
            getattr(torch, device.type).set_rng_state(self._loaded[device.type], device)

    def on_train_epoch_start(self, trainer: Any, *_: Any) -> None:
        self.on_train_start(trainer)  # hooks that ran since then may have drawn numbers

    def on_train_batch_start(self, *_: Any, **__: Any) -> None:
        self._loaded = {}


def _states(trainer: Any) -> dict[str, torch.Tensor]:
    device = trainer.strategy.root_device
    states = {"cpu": torch.get_rng_state()}
    # Python and NumPy draw normal values in pairs, so their states include a spare value. float64
    # holds each 32-bit word exactly.
    _, words, spare = random.getstate()
    numpy_state: Any = np.random.get_state()
    _, key, *rest = numpy_state
    numbers = {"python": [*words, spare is not None, spare or 0], "numpy": [*key.tolist(), *rest]}
    for kind, values in numbers.items():
        states[kind] = torch.tensor(values, dtype=torch.float64).view(torch.uint8)
    if device.type in ("cuda", "mps"):
        states[device.type] = getattr(torch, device.type).get_rng_state(device)
    return states
