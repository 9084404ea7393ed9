"""A Hydra app that mounts densefeed's configs as `data`.

python train.py conf/aug@data.aug=raft data.aug.erase.p=0 +data.aug.blur.p=0.5
python train.py conf@data=raft_chairs data.dataset.root=/data/FlyingChairs_release
"""

import hydra
import pytorch_lightning as pl
import torch


class Net(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Conv2d(6, 2, 3, padding=1)

    def training_step(self, batch):
        error = (self.layer(batch["images"].flatten(1, 2)) - batch["flow"]).abs().sum(1)
        return error[batch["valid"]].mean()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


@hydra.main("conf", "train", version_base="1.3")
def main(config):
    dm = hydra.utils.instantiate(config.data)
    trainer = pl.Trainer(
        max_epochs=config.epochs, limit_train_batches=4, logger=False, enable_checkpointing=False
    )
    trainer.fit(Net(), datamodule=dm)
    print(f"Trained {trainer.global_step} steps on {type(dm).__name__} with {list(dm.aug)}")


if __name__ == "__main__":
    main()
