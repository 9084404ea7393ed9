"""One rank of a torchrun job: `python -m tests.support.ranks FOLDER`. Leaves what it saw there."""

import json
import os
import sys
from pathlib import Path
from unittest import mock

import lightning
import torch

from densefeed import ConfigError
from tests.support import scores
from tests.support.batches import fingerprints
from tests.support.toy import PACKAGES, toy_class, toy_data, toy_trainer

GLOBAL_BATCH = 6
SIZES = {"uneven": 56, "fewer than ranks": 8}  # with 7 validation samples, and with 1


def fit(package, ckpt_path=None, save=None, **flags):
    model = toy_class(package)()
    trainer = toy_trainer(package, **{"max_steps": 6} | flags)
    trainer.fit(model, datamodule=toy_data(global_batch_size=GLOBAL_BATCH), ckpt_path=ckpt_path)
    if save:
        trainer.save_checkpoint(save)
    return model.seen


def fit_bare(dm, loader, **flags):
    class Curious(toy_class()):
        def on_train_batch_end(self, *_):
            if self.global_rank == 0:
                next(iter(dm.train_dataloader()))

    toy_trainer(max_steps=6, limit_val_batches=0, **flags).fit(model := Curious(), loader)
    return model.seen


def validate(num_samples, **flags):
    model, dm = toy_class()(), toy_data(num_samples=num_samples, batch_size=2)
    logged = toy_trainer(**flags).validate(model, datamodule=dm, verbose=False)
    return {"epe": logged[0]["epe"], "ids": model.validated}


def loop(wrap=lambda loader: loader):
    dm = toy_data(global_batch_size=GLOBAL_BATCH)
    loader = wrap(dm.train_dataloader())
    return [fingerprints(dm.to_device(batch, "cpu")) for _ in range(2) for batch in loader]


def refusal(dm, **flags):
    try:
        toy_trainer(max_epochs=1, **flags).fit(toy_class()(), dm)
    except ConfigError as error:
        return str(error)
    return None


def main(folder):
    saw = {"torchrun, before the process group": loop()}
    with mock.patch.dict(os.environ):
        del os.environ["TORCHELASTIC_RUN_ID"]
        early_loader = (early := toy_data(global_batch_size=GLOBAL_BATCH)).train_dataloader()
    torch.distributed.init_process_group("gloo")
    rank, world = torch.distributed.get_rank(), torch.distributed.get_world_size()
    ddp = {"strategy": "ddp", "devices": world}
    saw["bare, made before the ranks"] = fit_bare(early, early_loader, **ddp)
    fabric = lightning.Fabric(accelerator="cpu", **ddp)
    fabric.launch()
    saw |= {"torchrun": loop(), "fabric": loop(fabric.setup_dataloaders)}
    saw |= {package: fit(package, **ddp) for package in PACKAGES}
    saw |= {name: validate(size, **ddp) for name, size in SIZES.items()}
    saw["scores"] = scores.validate(**ddp)
    saw["resumed"] = fit(PACKAGES[0], folder / "one process.ckpt", **ddp)
    fit(PACKAGES[0], save=folder / "ranks.ckpt", max_steps=4, **ddp)
    one = {"batch_size": 1}
    saw["other seeds"] = refusal(toy_data(seed=rank, batch_size=1), **ddp)
    saw["other normalize"] = refusal(toy_data(normalize="signed" if rank else "unit", **one), **ddp)
    others = toy_data(exclude=[f"train_000{rank}/frames_0001_0002"], **one).train_dataloader()
    saw["other samples"] = refusal(others, **ddp)
    saw["other num_gpus"] = refusal(toy_data(num_gpus=5, batch_size=1), **ddp)
    (folder / f"{rank}.json").write_text(json.dumps(saw))
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
