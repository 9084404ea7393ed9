"""Two samples scored in a Trainer, so that of three ranks, one has none."""

import json

import numpy as np
import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader

from densefeed.formats.kitti_objects import decode_labels, decode_results
from densefeed.metrics import FlowScores, KittiScores, SegmentationScores


class Scored(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.all = torch.nn.ModuleList([FlowScores(), SegmentationScores([*"abc"]), KittiScores()])

    def validation_step(self, batch):
        flow, classes, boxes = self.all
        for number in range(self.global_rank, 2, self.trainer.world_size):
            rng, id = np.random.default_rng(number), "é" * (2 - number)
            flow.update(id, *rng.normal(0, 20, (2, 2, 9, 9)), occluded=rng.random((9, 9)) < 0.3)
            classes.update(id, *rng.integers(0, 3, (2, 50)))
            lines = [f"Car 0 0 0 {x} 0 {x + 9} 50 2 2 4 {x} 0 9 0" for x in range(0, 90, 10)]
            found = "\n".join(f"{line} {rng.random()}" for line in lines[number:])
            labels = "\n".join(lines[:-3])
            boxes.update(id, decode_results(found.encode(), id), decode_labels(labels.encode(), id))

    def on_validation_epoch_end(self):
        self.saw = [(own.compute(), own.worst(), own.table()) for own in self.all]
        for own in self.all:
            self.log_dict(own.compute(), sync_dist=True, reduce_fx="max")
            own.reset()


def validate(**options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
    trainer = pl.Trainer(accelerator="cpu", precision="bf16-true", **quiet, **options)
    (logged,) = trainer.validate(model := Scored(), DataLoader([0]), verbose=False)
    logged = {key: value for key, value in logged.items() if not np.isnan(value)}
    return json.dumps({"saw": model.saw, "logged": logged})  # as text, in which NaN equals NaN
