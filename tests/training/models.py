"""Users' own models, as `model=custom model._target_=tests.training.models.X` finds them."""

import os
import signal

import lightning
import torch

from densefeed.metrics import MeanIoU
from tests.training.toy import Toy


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
