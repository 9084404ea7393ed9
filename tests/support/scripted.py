"""Users' own models for the tests of the best epoch and of `command=test`."""

import lightning
import torch

from densefeed.metrics import MeanIoU
from tests.support.models import Dropping


class Scripted(Dropping):
    """Logs `scores[n]` as "score" at its validation after n + 1 times `every` steps."""

    metric_name = "score"

    def __init__(self, scores, every=3, stops_itself=False, **stop):
        super().__init__(**stop)
        self.scores, self.every, self.stops_itself = scores, every, stops_itself

    def on_validation_epoch_end(self):
        self.log("score", float(self.scores[self.global_step // self.every - 1]))

    def configure_callbacks(self):
        stopping = lightning.pytorch.callbacks.EarlyStopping("score", patience=1, mode="max")
        return [stopping] if self.stops_itself else []


class OnlyValidates(lightning.LightningModule):
    metric_name = "val_iou"

    def __init__(self, classes):
        super().__init__()
        self.layer, self.miou = torch.nn.Conv2d(3, classes, 1), MeanIoU(classes)

    def forward(self, image):
        return self.layer(image)

    def training_step(self, batch):
        scores = self(batch["image"])
        return torch.nn.functional.cross_entropy(scores, batch["label"], ignore_index=255)

    def validation_step(self, batch):
        self.miou.update(self(batch["image"]), batch["label"])

    def on_validation_epoch_end(self):
        self.log_dict({"val_iou": self.miou.compute()})
        self.miou.reset()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.5)


class Negated(OnlyValidates):
    """Has the same parameters as its base class, but gives other results with them."""

    def forward(self, image):
        return -self.layer(image)


class TestsOtherwise(OnlyValidates):
    """Its test step logs another name than its validation does."""

    def test_step(self, batch):
        self.log("test_constant", 1.0, batch_size=1)

    def predict_step(self, batch):
        return self(batch["image"])
