"""Makes a sweep with an earlier release, and kills it in its last job's second epoch.

In a checkout of that release, run `PYTHONPATH=. python PATH/make.py NAME.tar.xz`.
"""

import multiprocessing
import os
import shutil
import sys
import tarfile
from pathlib import Path

MODEL = """
import os

import pytorch_lightning
import torch


class Net(pytorch_lightning.LightningModule):
    metric_name = "val/loss"
    epochs = 0

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))

    def on_train_epoch_start(self):
        Net.epochs += 1
        if str(Net.epochs) == os.environ.get("DIES_IN_EPOCH"):
            os._exit(1)

    def training_step(self, batch):
        return (self.weight * batch["image"].mean()).square().sum()

    def validation_step(self, batch):
        self.log("val/loss", self.training_step(batch), batch_size=1)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)
"""
WORDS = (
    *("-m", "command=fit", "dataset=synthetic_segmentation", "dataset.num_samples=8"),
    *("dataset.size=[32,32]", "model=custom", "model._target_=released_model.Net"),
    *("num_workers=0", "trainer.max_epochs=2", "trainer.accelerator=cpu", "aug=basic"),
    *("batch_size=2,4", "seed=0,1"),
)


def sweep():
    from densefeed.cli import main

    os.environ["DIES_IN_EPOCH"] = "8"
    sys.argv = ["densefeed", *WORDS, "hydra.sweep.dir=sweep"]
    main()


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


if __name__ == "__main__":
    shutil.rmtree("sweep", ignore_errors=True)
    Path("released_model.py").write_text(MODEL)
    (process := multiprocessing.Process(target=sweep)).start()
    process.join()
    for file in Path("sweep").rglob("*"):
        if file.suffix == ".png" or (file.suffix == ".ckpt" and file.parts[1] != "3"):
            file.unlink()
        elif file.suffix in (".json", ".yaml"):
            times = file.stat()
            file.write_text(file.read_text().replace(os.getcwd(), "/project"))
            os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))
    with tarfile.open(sys.argv[1], "w:xz") as archive:
        for name in ("released_model.py", "sweep"):
            archive.add(name, filter=anonymous)
