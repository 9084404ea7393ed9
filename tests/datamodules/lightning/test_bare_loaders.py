"""Loaders that a Trainer gets without their DataModule, and Lightning's other features."""

import copy
import importlib
import pickle
import warnings

import pytest
import torch
from pytorch_lightning.tuner import Tuner
from pytorch_lightning.utilities import CombinedLoader

from densefeed import ConfigError, DataWarning
from densefeed.datamodules import SyntheticSegmentationDataModule
from densefeed.transforms import RandomCrop
from tests.support.batches import fingerprints, first
from tests.support.toy import (
    PACKAGES,
    SaveEverywhere,
    plain_batches,
    toy_class,
    toy_data,
    toy_trainer,
)

NO_VALIDATION = {"limit_val_batches": 0}


class Several(toy_class()):
    def training_step(self, batch):
        self.seen.append({name: fingerprints(part) for name, part in batch.items() if part})
        return self.weight.square().sum()


@pytest.mark.parametrize("package", PACKAGES)
def test_a_bare_loader_gives_the_batches_that_its_datamodule_would(package):
    dm, model = toy_data(normalize="imagenet"), toy_class(package)()
    toy_trainer(package, max_epochs=2).fit(model, dm.train_dataloader(), dm.val_dataloader())
    assert model.seen == plain_batches(toy_data(normalize="imagenet"), 2)
    assert first(dm.train_dataloader())["images"].dtype == torch.uint8


@pytest.mark.parametrize("wrap", [dict, CombinedLoader, lambda d: [list(d.values())]])
def test_combined_loaders_are_each_normalised_and_keep_their_flow(wrap):
    kept = []

    class Keeper(toy_class()):
        def training_step(self, batch):
            kept.extend(batch.values() if isinstance(batch, dict) else batch[0])
            return self.weight.sum()

    modules = {"a": toy_data(), "b": toy_data(normalize="signed", seed=1)}
    loaders = {name: dm.train_dataloader() for name, dm in modules.items()}
    loaders["theirs"] = torch.utils.data.DataLoader([{"images": torch.rand(1)}])
    toy_trainer(max_steps=1, precision="bf16-true", **NO_VALIDATION).fit(Keeper(), wrap(loaders))
    for batch, dm in zip(kept, modules.values(), strict=False):
        expected = dm.to_device(dm.replay(0, 0).batch, "cpu")
        assert batch["images"][0].equal(expected["images"][0].bfloat16())
        assert batch["flow"].dtype == torch.float32 and batch["flow"][0].equal(expected["flow"][0])
    assert kept[2]["images"].dtype == torch.bfloat16


def several_loaders(mode):
    photos = SyntheticSegmentationDataModule(
        num_samples=16, size=(32, 48), batch_size=1, crop=RandomCrop((8, 8)), num_workers=0
    )
    loaders = {
        "long": toy_data().train_dataloader(),
        "short": toy_data(global_batch_size=6, seed=1).train_dataloader(),
        "unlabelled": photos.unlabelled_dataloader("val"),
    }
    return CombinedLoader(loaders, mode)


@pytest.mark.parametrize(
    ("mode", "looks_ahead", "flags"),
    [
        (None, False, {"max_epochs": 2}),
        (None, True, {"max_epochs": 2}),
        (None, True, {"max_steps": 8, "limit_train_batches": 3}),
        ("max_size_cycle", True, {"max_epochs": 2}),
        ("min_size", False, {"max_epochs": 3}),
    ],
    ids=str,
)
def test_bare_loaders_resume_from_every_checkpoint(mode, looks_ahead, flags, tmp_path):
    def train(ckpt_path=None, callbacks=None):
        model = (Several if mode else toy_class())(looks_ahead)
        loaders = several_loaders(mode) if mode else toy_data().train_dataloader()
        trainer = toy_trainer(callbacks=callbacks, **flags, **NO_VALIDATION)
        trainer.fit(model, loaders, ckpt_path=ckpt_path)
        return model.seen

    whole = train(callbacks=[saver := SaveEverywhere(tmp_path)])
    assert len(saver.saved) >= 9
    assert [path.name for path, done in saver.saved if train(path) != whole[done:]] == []


def test_a_wrapper_that_drops_the_state_is_warned_of(tmp_path):
    class Wrapper:
        def __iter__(self):
            return iter(toy_data().train_dataloader())

    trainer = toy_trainer(max_epochs=1, **NO_VALIDATION)
    trainer.fit(toy_class()(), Wrapper())
    trainer.save_checkpoint(tmp_path / "a.ckpt")
    with pytest.warns(DataWarning, match="holds no position in this data"):
        trainer = toy_trainer(max_epochs=2, **NO_VALIDATION)
        trainer.fit(toy_class()(), Wrapper(), ckpt_path=tmp_path / "a.ckpt")


def test_two_loaders_of_one_datamodule_are_refused():
    dm = toy_data()
    with pytest.raises(ConfigError, match="DataModule of its own"):
        loaders = {"a": dm.train_dataloader(), "b": dm.train_dataloader()}
        toy_trainer(max_steps=1, **NO_VALIDATION).fit(Several(), loaders)


@pytest.mark.parametrize("bare", [False, True])
def test_a_hook_may_look_at_a_training_batch(bare):
    dm, looks = toy_data(), []

    def look(*_):
        looks.append(first(dm.train_dataloader())["images"].dtype)

    hooks = ("on_fit_start", "on_train_start", "on_train_epoch_start", "on_train_batch_end")
    model = type("Curious", (toy_class(),), dict.fromkeys(hooks, look))()
    toy_trainer(max_epochs=2, **NO_VALIDATION).fit(model, dm.train_dataloader() if bare else dm)
    assert model.seen == plain_batches(toy_data(), 2) and set(looks) == {torch.uint8}


def test_a_loader_that_the_model_iterates_itself_goes_from_epoch_to_epoch():
    other, epochs = toy_data(seed=1), []

    class Looping(toy_class()):
        def on_train_epoch_start(self):
            epochs.append(int(first(other.train_dataloader())["epoch"][0]))

    toy_trainer(max_epochs=3, **NO_VALIDATION).fit(Looping(), toy_data())
    assert epochs == [0, 1, 2]


@pytest.mark.parametrize("bare", [False, True])
def test_overfit_batches_repeats_the_same_batches(bare):
    dm, model = toy_data(), toy_class()()
    toy_trainer(max_epochs=3, overfit_batches=2).fit(model, dm.train_dataloader() if bare else dm)
    assert model.seen == plain_batches(toy_data(), 1)[:2] * 3


@pytest.mark.parametrize("looks_ahead", [False, True])
def test_the_tuner_scales_the_batch_and_leaves_the_data_at_its_start(looks_ahead, tmp_path):
    dm, model = toy_data(), toy_class()(looks_ahead)
    trainer = toy_trainer(max_epochs=1, default_root_dir=tmp_path)
    size = Tuner(trainer).scale_batch_size(model, datamodule=dm, max_trials=2, steps_per_trial=2)
    assert {len(batch) for batch in model.seen} >= {2, 4} and dm.batch_size == size
    model.seen = []
    trainer.fit(model, datamodule=dm)
    assert model.seen == plain_batches(toy_data(batch_size=size), 1)


def test_a_datamodule_and_its_loaders_pickle_after_fit():
    dm = toy_data(cache="memory")
    toy_trainer(max_epochs=1, precision="bf16-true").fit(toy_class()(), datamodule=dm)
    second = plain_batches(toy_data(), 2)[5:]
    for twin in (pickle.loads(pickle.dumps(dm)), copy.deepcopy(dm)):
        assert plain_batches(twin, 1) == second
    loader = pickle.loads(pickle.dumps(dm.train_dataloader()))
    assert [fingerprints(dm.to_device(batch, "cpu")) for batch in loader] == second


def test_hooks_and_dataloader_iter_get_a_dict_at_low_precision():
    got = []

    class Hooked(type(toy_data())):
        def on_before_batch_transfer(self, batch, dataloader_idx):
            got.append(batch)
            return batch

    class Iterating(toy_class()):
        def training_step(self, dataloader_iter):
            got.append(next(dataloader_iter)[0])
            return self.weight.sum()

    for model, dm in ((toy_class()(), Hooked(num_samples=20, size=(32, 48))), (Iterating(), None)):
        trainer = toy_trainer(max_steps=1, precision="bf16-true", **NO_VALIDATION)
        trainer.fit(model, datamodule=dm or toy_data())
    assert [(type(batch), batch["flow"].dtype) for batch in got] == [(dict, torch.float32)] * 2


@pytest.mark.parametrize("package", PACKAGES)
def test_a_models_transfer_hooks_bring_no_warning(package):
    names = ("on_before_batch_transfer", "transfer_batch_to_device", "on_after_batch_transfer")
    model = type("Hooked", (toy_class(package),), dict.fromkeys(names, lambda _, b, *more: b))()
    importlib.import_module(f"{package}.trainer.connectors.data_connector").warning_cache.clear()
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "You have overridden")
        toy_trainer(package, max_steps=1).fit(model, datamodule=toy_data())
    assert len(model.seen) == 1


def test_a_datamodule_that_is_made_anew_for_each_epoch_starts_at_that_epoch():
    class Rebuilding(toy_class()):
        def train_dataloader(self):
            return toy_data().train_dataloader()

    trainer = toy_trainer(max_epochs=3, reload_dataloaders_every_n_epochs=1, **NO_VALIDATION)
    trainer.fit(model := Rebuilding())
    assert model.seen == plain_batches(toy_data(), 3)
