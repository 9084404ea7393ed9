"""One process: both Lightning packages, Fabric, precision and the model's own hooks."""

import lightning
import pytest
import torch

import densefeed
from densefeed.datamodules import PredictionWriter
from tests.support.batches import fingerprints
from tests.support.toy import PACKAGES, plain_batches, toy_class, toy_data, toy_trainer


@pytest.mark.parametrize("package", PACKAGES)
def test_a_trainer_runs_every_stage_on_the_plain_loops_batches(package, tmp_path):
    dm, model = toy_data(), toy_class(package)()
    trainer = toy_trainer(package, max_epochs=2, callbacks=[PredictionWriter(tmp_path)])
    trainer.fit(model, datamodule=dm)
    assert model.seen == plain_batches(toy_data(), 2)
    for stage, split in (("validate", "val"), ("test", "test")):
        model.validated = []
        getattr(trainer, stage)(model, datamodule=dm, verbose=False)
        assert model.validated == dm.ids(split)
    assert len(torch.cat(trainer.predict(model, datamodule=dm))) == len(dm.ids("val"))
    assert len(list(tmp_path.rglob("*.flo"))) == len(dm.ids("val"))


@pytest.mark.parametrize("package", PACKAGES)
@pytest.mark.parametrize("task", ["flow", "segmentation", "lidar"])
def test_default_flags_suit_every_task(package, task, tmp_path, monkeypatch):
    class Counter(toy_class(package)):
        def training_step(self, batch):
            self.log("size", 1.0, on_epoch=True)
            self.seen += batch["id"]
            return self.weight.sum()

        def validation_step(self, batch):
            self.validated += batch["id"]

    monkeypatch.chdir(tmp_path)
    dm = densefeed.load(f"dataset=synthetic_{task}", "dataset.num_samples=8", "mode=train_noval")
    model, trainer = Counter(), type(toy_trainer(package))(max_epochs=1)
    trainer.fit(model, datamodule=dm)
    assert len(set(model.seen)) == 8 and not model.validated
    saved = torch.load(trainer.checkpoint_callback.best_model_path, weights_only=True)
    assert saved[type(dm).__qualname__]["epoch"] == 1


@pytest.mark.parametrize("package", PACKAGES)
def test_the_models_own_transfer_hooks_run_in_order(package):
    calls = []

    class Hooked(toy_class(package)):
        def on_before_batch_transfer(self, batch, dataloader_idx):
            calls.append(("before", batch["images"].dtype))
            return batch

        def transfer_batch_to_device(self, batch, device, dataloader_idx):
            calls.append(("transfer", batch["images"].dtype))
            return batch

        def on_after_batch_transfer(self, batch, dataloader_idx):
            calls.append(("after", batch["images"].dtype))
            return batch

    trainer = toy_trainer(package, max_steps=1, limit_val_batches=0)
    trainer.fit(Hooked(), datamodule=toy_data())
    assert calls == [("before", torch.uint8), ("transfer", torch.uint8), ("after", torch.float32)]


@pytest.mark.parametrize(
    ("precision", "inputs"),
    [("bf16-true", torch.bfloat16), ("bf16-mixed", torch.float32), ("64-true", torch.float64)],
)
def test_flow_keeps_every_bit_at_any_precision(precision, inputs):
    kept = []

    class Keeper(toy_class()):
        def training_step(self, batch):
            kept.append(batch)
            return self(batch).sum()

    trainer = toy_trainer(max_steps=1, precision=precision, limit_val_batches=0)
    trainer.fit(Keeper(), datamodule=toy_data())
    assert (kept[0]["images"].dtype, kept[0]["flow"].dtype) == (inputs, torch.float32)
    assert kept[0]["flow"][0].equal(toy_data().replay(0, 0).batch["flow"][0])


def test_fabric_gives_the_plain_loops_batches():
    dm = toy_data()
    loader = lightning.Fabric(accelerator="cpu").setup_dataloaders(dm.train_dataloader())
    seen = [fingerprints(dm.to_device(batch, "cpu")) for _ in range(2) for batch in loader]
    assert seen == plain_batches(toy_data(), 2)
