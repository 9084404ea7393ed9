"""The private parts of Lightning that `lightning/private_api.py` relies on are still there."""

import importlib
import inspect
import operator
import re
from pathlib import Path

import pytest

from densefeed import training
from densefeed.datamodules import lightning
from tests.support.toy import PACKAGES

# Each member of a Trainer, with its parameters if it is a method.
MEMBERS = {
    "_signal_connector._sigterm_notifier_fn": ["signum", "_"],
    "_data_connector._datahook_selector": None,
    "fit_loop._combined_loader": None,
    "fit_loop._combined_loader_states_to_load": None,
    "fit_loop._can_stop_early": None,
    "fit_loop._data_fetcher": None,
    "fit_loop.epoch_loop._batches_that_stepped": None,
    "fit_loop.epoch_loop._num_ready_batches_reached": [],
    "fit_loop.epoch_loop._should_check_val_fx": ["data_fetcher"],
    "fit_loop.epoch_loop.update_lr_schedulers": ["interval", "update_plateau_schedulers"],
    "fit_loop.epoch_loop.val_loop.batch_progress.total.processed": None,
}
CHANGED = "Lightning has changed {}. Update datamodules/lightning/private_api.py and its users."


@pytest.fixture(params=PACKAGES)
def trainer(request):
    package = importlib.import_module(request.param)
    return package.Trainer(accelerator="cpu", logger=False, enable_checkpointing=False)


def test_the_trainer_has_the_members_that_we_use(trainer):
    for name, parameters in MEMBERS.items():
        try:
            member = operator.attrgetter(name)(trainer)
        except AttributeError:
            pytest.fail(CHANGED.format(name))
        if parameters is not None:
            assert list(inspect.signature(member).parameters) == parameters, CHANGED.format(name)


@pytest.mark.parametrize("package", PACKAGES)
def test_a_model_has_the_method_that_calls_its_batch_hooks(package):
    model = importlib.import_module(package).LightningModule
    assert hasattr(model, "_call_batch_hook"), CHANGED.format("_call_batch_hook")


def test_a_checkpoint_has_the_validation_progress_that_we_reset(trainer):
    key = "epoch_loop.val_loop.batch_progress"
    zero = dict.fromkeys(("ready", "started", "processed", "completed"), 0)
    expected = {"total": zero, "current": zero, "is_last_batch": False}
    assert trainer.fit_loop.state_dict().get(key) == expected, CHANGED.format(key)


def test_the_list_is_complete_and_one_module_uses_it():
    listed = {part for name in MEMBERS for part in name.split(".") if part.startswith("_")}
    listed.add("_call_batch_hook")
    folders = [Path(package.__file__).parent for package in (training, lightning)]
    used = {
        (path.name, name)
        for folder in folders
        for path in folder.glob("*.py")
        for name in re.findall(
            r"(?<!\bself)(?<!super\(\))\.(_[a-z]\w*[a-z])\b", path.read_text("utf-8")
        )
    }
    assert used == {("private_api.py", name) for name in listed}
