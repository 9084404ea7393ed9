"""Users' own models, as `model=custom model._target_=tests.support.models.X` finds them."""

import contextlib
import os
import random
import signal
import subprocess
import time

import lightning
import numpy as np
import torch

from densefeed.metrics import MeanIoU
from densefeed.study import sigterm
from tests.support.toy import Toy


class Segmenter(lightning.LightningModule):
    def __init__(self, classes):
        super().__init__()
        self.layer, self.miou = torch.nn.Conv2d(3, classes, 1), MeanIoU(classes)

    def training_step(self, batch):
        scores = self.layer(batch["image"])
        return torch.nn.functional.cross_entropy(scores, batch["label"], ignore_index=255)

    def validation_step(self, batch):
        self.miou.update(self.layer(batch["image"]), batch["label"])
        self.log("my/iou", self.miou)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


class Mortal(Toy, lightning.LightningModule):
    """Gets a signal as it starts its `dies_at`-th batch."""

    def __init__(self, dies_at=None, of="SIGKILL"):
        super().__init__(looks_ahead=True)
        self.dies_at, self.of = dies_at, of

    def on_train_batch_start(self, *_):
        if len(self.seen) + 1 == self.dies_at:
            os.kill(os.getpid(), signal.Signals[self.of])


class Dropping(Toy, lightning.LightningModule):
    """Draws in training, in validation and between epochs.

    Rank `rank` sends SIGTERM to each of `to` on its `call`-th call of `hook`.
    """

    def __init__(self, hook=None, call=1, to=("self",), rank=0):
        super().__init__(looks_ahead=True)
        self.hook, self.calls_left, self.targets, self.rank = hook, call, to, rank
        self._reach("init")

    def _reach(self, hook):
        self.calls_left -= hook == self.hook
        if hook == self.hook and self.calls_left == 0 and self.rank in (None, self.global_rank):
            for name in self.targets:
                os.kill(os.getpid() if name == "self" else os.getppid(), signal.SIGTERM)

    def __setstate__(self, state):
        super().__setstate__(state)
        if self.hook == "spawn":  # once, before a spawned rank can have a handler
            with contextlib.suppress(FileExistsError):
                os.mkdir(self.targets[0])
                os.kill(os.getpid(), signal.SIGTERM)

    def forward(self, batch):
        return torch.nn.functional.dropout(super().forward(batch), 0.5)

    def training_step(self, batch):
        self._reach("train")
        loss = super().training_step(batch)
        self.log("loss", loss)
        return loss

    def validation_step(self, batch):
        self._reach("validation")
        super().validation_step(batch)

    def on_train_epoch_end(self):
        self._reach("epoch_end")
        torch.rand(1)


class Evicted(Dropping):
    """In a Slurm job, its first start is requeued, and its second is warned of the time limit."""

    def __init__(self, warning):
        self.warning = warning
        super().__init__()

    def _reach(self, hook):
        start = int(os.environ.get("SLURM_RESTART_COUNT", 0))
        if hook != "train" or len(self.seen) != 1 or start > 1 or "SLURM_JOB_ID" not in os.environ:
            return
        if start == 0:
            subprocess.run(["scontrol", "requeue", os.environ["SLURM_JOB_ID"]], check=True)
        else:
            os.kill(os.getpid(), signal.Signals[self.warning])
        while not sigterm.received:
            time.sleep(0.1)


class Late(Toy, lightning.LightningModule):
    """Makes its weight in the `hook` that is named, anew on each call."""

    def __init__(self, hook, placeholder=False):
        super().__init__()
        self.hook = hook
        if not placeholder:
            del self.weight

    def _build(self, hook):
        if hook == self.hook:
            self.weight = torch.nn.Parameter(torch.randn(2, 6, 1, 1))

    def setup(self, stage):
        self._build("setup")

    def configure_model(self):
        self._build("configure_model")


class Noisy(Dropping):
    """Scales its output by draws from Python's and NumPy's global generators."""

    def forward(self, batch):
        return super().forward(batch) * (1 + random.gauss(0, 0.1) + np.random.normal(0, 0.1))  # noqa: NPY002


class Plateau(Dropping):
    """Halves its learning rate at each `interval` but the first, since nothing is good enough."""

    def __init__(self, interval="epoch", monitor="epe", **stop):
        super().__init__(**stop)
        self.schedule = {"interval": interval, "monitor": monitor}

    def configure_optimizers(self):
        optimizer = super().configure_optimizers()
        scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(
            optimizer, factor=0.5, patience=0, threshold=0.99
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, **self.schedule}}


class Named(Toy, lightning.LightningModule):
    """Logs under names that MLflow does not take as they are."""

    NAMES = ("epe/s0-10", "iou/猫", "iou/犬", "iou/a&b", "iou/a+b", "iou/..", "iou/" + "猫" * 200)

    def validation_step(self, batch):
        super().validation_step(batch)
        self.log_dict({name: float(number) for number, name in enumerate(self.NAMES)}, batch_size=1)


def unseeded_noise(frames, rng):
    return [np.random.default_rng().integers(0, 255, f.shape, np.uint8) for f in frames]
