"""A resumed run draws the same numbers, and has the same learning rates, as a whole one."""

import pytest
import torch

FIT = (
    *("command=fit", "dataset.num_samples=12", "dataset.size=[32,48]", "batch_size=4"),
    *("trainer.max_epochs=4", "trainer.accelerator=cpu", "num_workers=0", "model=custom"),
)
BY_STEPS = "trainer.max_epochs=null trainer.max_steps=12"


def ending(outcome):
    saved = torch.load(outcome.summary["checkpoint"], weights_only=True)
    return saved["state_dict"]["weight"].tolist(), saved["lr_schedulers"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ("Noisy", ""),
        ("Plateau", ""),
        ("Plateau", BY_STEPS),
        ("Plateau", "+model.monitor=loss"),
        ("Plateau", "+model.monitor=loss +model.interval=step"),
    ],
)
def test_a_run_stopped_in_each_phase_ends_as_a_whole_one(cli, model, settings):
    words = (*FIT, f"model._target_=tests.support.models.{model}", *settings.split())
    resume = "ckpt_path=null"
    for hook in ("epoch_end", "train", "train", "validation", "epoch_end"):
        stopped = cli(*words, resume, f"+model.hook={hook}")
        assert stopped.error == 130
        resume = f"ckpt_path={stopped.summary['checkpoint']}"
    whole = ending(cli(*words))
    assert ending(cli(*words, resume)) == whole
    if model == "Plateau":  # one step of the scheduler for each interval, and no more
        assert whole[1][0]["last_epoch"] == (12 if "interval=step" in settings else 4)
