"""A resumed run gets exactly the batches that it would have got, from any checkpoint."""

import pytest
import pytorch_lightning
import torch

from densefeed import ConfigError
from densefeed.datamodules import SyntheticSegmentationDataModule
from tests.support.toy import PACKAGES, SaveEverywhere, toy_class, toy_data, toy_trainer


def train(flags, data=(), ckpt_path=None, folder=None, package=PACKAGES[0]):
    flags = dict(flags)
    model, saver = toy_class(package)(flags.pop("looks_ahead", False)), SaveEverywhere(folder)
    trainer = toy_trainer(package, callbacks=[saver] if folder else [], **flags)
    trainer.fit(model, datamodule=toy_data(**dict(data)), ckpt_path=ckpt_path)
    return model, saver.saved


@pytest.mark.parametrize(
    ("flags", "data"),
    [
        ({"max_epochs": 2}, {}),
        ({"max_epochs": 2, "looks_ahead": True}, {"mode": "train_noval"}),
        ({"max_steps": 12}, {}),
        ({"max_steps": 12, "limit_val_batches": 0}, {}),
        ({"max_steps": 12, "looks_ahead": True}, {"mode": "train_noval"}),
        ({"max_epochs": 2, "val_check_interval": 2}, {}),
        ({"max_epochs": 3, "accumulate_grad_batches": 2}, {}),
        ({"max_steps": 8, "accumulate_grad_batches": 2, "looks_ahead": True}, {}),
        ({"max_epochs": 3, "limit_train_batches": 3}, {}),
        ({"max_steps": 8, "limit_train_batches": 3, "looks_ahead": True}, {}),
        ({"max_epochs": 3}, {"steps_per_epoch": 3}),
        ({"max_steps": 8, "accumulate_grad_batches": 2}, {"steps_per_epoch": 7}),
    ],
    ids=str,
)
def test_every_checkpoint_resumes_to_the_same_batches_and_weights(flags, data, tmp_path):
    whole, saved = train(flags, data, folder=tmp_path)
    assert len(saved) >= 10
    wrong = []
    for path, done in saved:
        resumed, _ = train(flags, data, path)
        if resumed.seen != whole.seen[done:] or not resumed.weight.equal(whole.weight):
            wrong.append((path.name, len(resumed.seen), len(whole.seen) - done))
    assert not wrong


@pytest.mark.parametrize("package", PACKAGES)
@pytest.mark.parametrize("flags", [{"max_epochs": 3}, {"max_steps": 14}], ids=str)
def test_a_resumed_run_resumes_again(package, flags, tmp_path):
    whole, saved = train(flags, folder=tmp_path / "first", package=package)
    path, done = saved[1]
    _, again = train(flags, (), path, tmp_path / "second", package)
    for path, more in again[:7]:
        resumed, _ = train(flags, (), path, package=package)
        assert resumed.seen == whole.seen[done + more :] and resumed.weight.equal(whole.weight)


def test_lightnings_own_checkpoints_resume_with_no_warning(tmp_path, recwarn):
    saver = pytorch_lightning.callbacks.ModelCheckpoint(tmp_path, "c", every_n_train_steps=7)
    whole = toy_class()()
    trainer = toy_trainer(max_epochs=2, callbacks=[saver], enable_checkpointing=True)
    trainer.fit(whole, datamodule=toy_data())
    assert train({"max_epochs": 2}, (), tmp_path / "c.ckpt")[0].seen == whole.seen[7:]
    assert not [warning for warning in recwarn if "resumable" in str(warning.message)]


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return train({"max_steps": 7}, folder=tmp_path_factory.mktemp("run"))[1][-2][0]


def test_another_seed_is_refused_unless_the_data_restarts(checkpoint):
    with pytest.raises(ConfigError, match=r"seed saved: +0\n +seed current: 1"):
        train({"max_steps": 9}, {"seed": 1}, checkpoint)
    tuned, _ = train({"max_steps": 9}, {"seed": 1, "restart_data": True}, checkpoint)
    assert tuned.seen == train({"max_steps": 2}, {"seed": 1})[0].seen


@pytest.mark.parametrize("looks_ahead", [False, True])
def test_another_datasets_checkpoint_is_refused(checkpoint, looks_ahead):
    other = SyntheticSegmentationDataModule(num_samples=8, global_batch_size=4)
    trainer = toy_trainer(max_epochs=3, limit_val_batches=0)
    with pytest.raises(ConfigError, match=r"data saved: +20 samples .*\n +data current: 8 samples"):
        trainer.fit(toy_class()(looks_ahead), datamodule=other, ckpt_path=checkpoint)


def test_validating_takes_any_checkpoint(checkpoint):
    model, dm = toy_class()(), toy_data(seed=5)
    toy_trainer().validate(model, datamodule=dm, ckpt_path=checkpoint, verbose=False)
    assert model.weight.equal(torch.load(checkpoint, weights_only=True)["state_dict"]["weight"])
