"""Base classes that serve the Trainers of both Lightning packages."""

import importlib.util
from typing import TYPE_CHECKING, Any

import pytorch_lightning

# The packages are separate copies, and each Trainer accepts only its own classes.
if not TYPE_CHECKING and importlib.util.find_spec("lightning"):
    import lightning.pytorch

    class LightningDataModule(
        pytorch_lightning.LightningDataModule, lightning.pytorch.LightningDataModule
    ):
        pass

    class Callback(pytorch_lightning.Callback, lightning.pytorch.Callback):
        pass
else:
    LightningDataModule = pytorch_lightning.LightningDataModule
    Callback = pytorch_lightning.Callback


def lightning_package(instance: object) -> Any:
    """`lightning.pytorch` or `pytorch_lightning`: the one that a Trainer or a model comes from."""
    unified = any(cls.__module__.startswith("lightning.") for cls in type(instance).__mro__)
    return importlib.import_module("lightning.pytorch") if unified else pytorch_lightning
