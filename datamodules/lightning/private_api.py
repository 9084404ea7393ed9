"""Every use of Lightning's private attributes. None of them has a public form.

`tests/training/test_lightning_hooks.py` fails if Lightning changes one, and `pyproject.toml` allows
only the versions that have been tested.
"""

from collections.abc import Callable
from typing import Any


def hook_selector(trainer: Any) -> Any:
    """The object that decides whether a batch hook is the model's or the DataModule's, if any."""
    if not hasattr(trainer, "_data_connector"):
        return None
    return trainer._data_connector._datahook_selector


def set_hook_selector(trainer: Any, selector: Any) -> None:
    trainer._data_connector._datahook_selector = selector


def call_batch_hook(model: Any, name: str, *arguments: Any) -> Any:
    return model._call_batch_hook(name, *arguments)


def forget_hyperparameter(model: Any, name: str) -> None:
    """Keep a saved hyperparameter out of the model's checkpoints and logs."""
    for saved in ("_hparams", "_hparams_initial"):
        getattr(model, saved, {}).pop(name, None)


def training_loaders(trainer: Any) -> list[Any] | None:
    """The Trainer's training loaders, or None if it has not built them yet."""
    combined = trainer.fit_loop._combined_loader
    return None if combined is None else list(combined.flattened)


def take_loader_states(trainer: Any) -> list[dict[str, Any]]:
    """Remove and return the checkpoint's loader states that the Trainer has not restored yet."""
    states: list[dict[str, Any]] = trainer.fit_loop._combined_loader_states_to_load
    trainer.fit_loop._combined_loader_states_to_load = []
    return states


def set_sigterm_handler(trainer: Any, handler: Callable[..., None]) -> None:
    trainer._signal_connector._sigterm_notifier_fn = handler


def logger_step(trainer: Any) -> int:
    """The step under which the Trainer logs values."""
    return int(trainer.fit_loop.epoch_loop._batches_that_stepped)


def set_logger_step(trainer: Any, step: int) -> None:
    trainer.fit_loop.epoch_loop._batches_that_stepped = step


def validates_next(trainer: Any) -> bool:
    """Whether validation follows the training batch that has just ended."""
    return bool(trainer.fit_loop.epoch_loop._should_check_val_fx(trainer.fit_loop._data_fetcher))


def has_fetched_all_batches(trainer: Any) -> bool:
    """Whether the Trainer has taken the last training batch of its epoch."""
    return bool(trainer.fit_loop.epoch_loop._num_ready_batches_reached())


def can_stop_early(trainer: Any) -> bool:
    """Whether `min_epochs` and `min_steps` have been reached."""
    return bool(trainer.fit_loop._can_stop_early)
