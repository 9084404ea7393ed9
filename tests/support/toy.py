"""A model small enough to train in milliseconds, which notes every sample that it is given."""

import importlib

import torch

from densefeed import transforms as T
from densefeed.datamodules import SyntheticFlowDataModule
from densefeed.datamodules.lightning.packages import Callback
from densefeed.metrics import EndPointError
from tests.support.batches import fingerprints

PACKAGES = ("pytorch_lightning", "lightning.pytorch")
QUIET = {
    "accelerator": "cpu",
    "logger": False,
    "enable_checkpointing": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
}


def toy_data(**settings):
    """20 training samples and, unless `num_samples` says otherwise, 2 for validation."""
    steps = {"crop": T.RandomCrop((8, 12)), "aug": [T.HorizontalFlip(p=0.5)]}
    defaults = {"num_samples": 20, "size": (32, 48), "global_batch_size": 4, "num_workers": 1}
    return SyntheticFlowDataModule(**defaults | steps | settings)


class Toy:
    metric_name = "epe"

    def __init__(self, looks_ahead=False):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.linspace(-1, 1, 12).reshape(2, 6, 1, 1))
        self.epe, self.looks_ahead = EndPointError(), looks_ahead
        self.seen, self.validated = [], []

    def forward(self, batch):
        return torch.conv2d(batch["images"].flatten(1, 2), self.weight)

    def training_step(self, batch):
        self.seen.append(fingerprints(batch))
        return (self(batch) - batch["flow"]).square().mean()

    def validation_step(self, batch):
        self.validated += [i for i, f in zip(batch["id"], batch["is_filler"], strict=True) if not f]
        self.epe.update(self(batch), batch["flow"], batch["valid"])
        self.log("epe", self.epe)

    def test_step(self, batch):
        self.validated += batch["id"]

    def predict_step(self, batch):
        return self(batch)

    def configure_optimizers(self):
        if self.looks_ahead:  # as OneCycle does; this builds the loader before the state is back
            self.total = self.trainer.estimated_stepping_batches
        return torch.optim.SGD(self.parameters(), lr=0.01, momentum=0.9)


def toy_class(package="pytorch_lightning"):
    return type("ToyModel", (Toy, importlib.import_module(package).LightningModule), {})


def toy_trainer(package="pytorch_lightning", **flags):
    return importlib.import_module(package).Trainer(**QUIET | flags)


def plain_batches(dm, epochs):
    loader = dm.train_dataloader()
    return [fingerprints(dm.to_device(batch, "cpu")) for _ in range(epochs) for batch in loader]


class SaveEverywhere(Callback):
    """Saves wherever ModelCheckpoint can: after a step, a validation and an epoch."""

    def __init__(self, folder):
        self.folder, self.saved = folder, []

    def save(self, trainer, model, moment):
        path = self.folder / f"{len(self.saved)}-{moment}.ckpt"
        trainer.save_checkpoint(path)
        self.saved.append((path, len(model.seen)))

    def on_train_batch_start(self, trainer, *_):
        self.step = trainer.global_step

    def on_train_batch_end(self, trainer, model, *_):
        if trainer.global_step > self.step:
            self.save(trainer, model, "step")

    def on_validation_end(self, trainer, model):
        if model.seen:
            self.save(trainer, model, "validation")

    def on_train_epoch_end(self, trainer, model):
        self.save(trainer, model, "epoch")
