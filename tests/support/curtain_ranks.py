"""Trains the pillar detector on its own curtains; under torchrun, as one rank of a job."""

import hashlib
import json
import sys
from pathlib import Path

import torch
from pytorch_lightning import Callback, Trainer

from densefeed.datamodules import SyntheticLidarDataModule
from densefeed.metrics import UnofficialBevAP
from densefeed.models.pillars import PillarProbe
from densefeed.transforms.lidar.curtain import LightCurtain

STEPS, HORIZON = 5, 2  # an epoch has 4 steps


class Detector(PillarProbe):
    """Notes each item that it gets, and its answers, which differ sooner than the curtains do."""

    def __init__(self, dm):
        super().__init__(dm)
        self.trained, self.validated, self.asked = [], [], 0
        self.answers = b""

    def curtain_confidence(self, clouds):
        assert not self.training and not torch.is_grad_enabled()
        self.asked += len(clouds)
        scores, ground = super().curtain_confidence(clouds)
        self.answers += scores.numpy().tobytes()
        return scores, ground

    def new_metric(self):
        return UnofficialBevAP(1, min_iou=0.01)  # which even an untrained model meets at times

    def training_step(self, batch):
        seen, self.answers = self.answers + batch["points"].numpy().tobytes(), b""
        self.trained.append(hashlib.sha1(seen).hexdigest())
        return super().training_step(batch)

    def validation_step(self, batch, batch_idx):
        rows = zip(batch["id"], batch["step"].tolist(), batch["is_filler"], strict=True)
        for row, (name, step, filler) in enumerate(rows):
            cloud = batch["points"][batch["points"][:, 0] == row, 1:].numpy().tobytes()
            self.validated += [] if filler else [[name, step, hashlib.sha1(cloud).hexdigest()]]
        super().validation_step(batch, batch_idx)


class Saver(Callback):
    def __init__(self, path):
        self.path = path

    def on_train_batch_end(self, trainer, *_):
        if trainer.global_step == 2:
            trainer.save_checkpoint(self.path)


def start(data, flags):
    data = {"global_batch_size": 6, "num_workers": 1, "cache": "memory", "classes": ["Car"]} | data
    dm = SyntheticLidarDataModule(num_samples=8, curtain=LightCurtain(lc_horizon=HORIZON), **data)
    quiet = ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary")
    torch.manual_seed(0)
    return dm, Detector(dm), Trainer(accelerator="cpu", **dict.fromkeys(quiet, False), **flags)


def fit(path, resume=False, **flags):
    """Saves to `path` in mid-epoch, or resumes from it."""
    flags |= {
        "max_steps": STEPS,
        "num_sanity_val_steps": 0,
        "callbacks": [] if resume else [Saver(path)],
    }
    dm, model, trainer = start({}, flags)
    trainer.fit(model, datamodule=dm, ckpt_path=path if resume else None)
    weights = b"".join(value.numpy().tobytes() for value in model.state_dict().values())
    return {"batches": model.trained, "weights": hashlib.sha1(weights).hexdigest()}


def validate(path, **flags):
    # One item at a time, or the batch would change the last bits of a convolution.
    dm, model, trainer = start({"mode": "val_notrain", "eval_batch_size": 1}, flags)
    model.load_state_dict(torch.load(path, weights_only=True)["state_dict"])
    model.head[-1].bias.data[0] = 0  # so that it reports boxes, untrained as it is
    (logged,) = trainer.validate(model, datamodule=dm, verbose=False)
    return {"logged": logged, "items": model.validated, "asked": model.asked}


if __name__ == "__main__":
    folder, ddp = Path(sys.argv[1]), {"strategy": "ddp", "devices": 2}
    checkpoint = folder / "middle.ckpt"
    saw = {"unbroken": fit(checkpoint, **ddp), "resumed": fit(checkpoint, resume=True, **ddp)}
    saw["validated"] = validate(checkpoint, **ddp)
    (folder / f"{torch.distributed.get_rank()}.json").write_text(json.dumps(saw))
    torch.distributed.destroy_process_group()
