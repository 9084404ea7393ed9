"""`init_from` with another program's weights, and a model that takes the DataModule."""

import lightning
import pytest
import torch

from densefeed.training.foreign_weights import with_names_of

FIT = (
    *("command=fit", "dataset=synthetic_segmentation", "dataset.num_samples=8", "num_workers=0"),
    *("dataset.size=[32,32]", "trainer.max_epochs=1", "metric=loss", "model=custom"),
    *("model._target_=tests.training.test_init_from.Frozen", "+model.dm=dm"),
)


def network(classes, width=4):
    layers = (torch.nn.Conv2d(3, width, 1), torch.nn.Conv2d(width, width, 1))
    return torch.nn.Sequential(*layers, torch.nn.Conv2d(width, classes, 1))


class Frozen(lightning.LightningModule):
    """Its learning rate is 0, so it ends with the weights that it began with."""

    def __init__(self, dm, width=4):
        super().__init__()
        self.save_hyperparameters()
        self.net = network(dm.num_classes, width)

    def training_step(self, batch):
        return self.net(batch["image"]).mean()

    def validation_step(self, batch):
        self.log("loss", self.training_step(batch), batch_size=1)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0)


def saved(outcome):
    assert outcome.error is None, outcome.error
    return torch.load(outcome.summary["checkpoint"], weights_only=True)


def test_a_model_gets_the_datamodule_and_keeps_it_out_of_its_checkpoint(cli):
    checkpoint = saved(cli(*FIT))
    assert checkpoint["hyper_parameters"] == {"width": 4}
    assert len(checkpoint["state_dict"]["net.2.bias"]) == 5


def test_a_wrapped_networks_weights_load_and_another_head_is_skipped_on_request(cli, tmp_path):
    theirs = torch.nn.DataParallel(network(21)).state_dict()
    torch.save({"model": theirs, "epoch": 3}, tmp_path / "voc.pth")
    words = (*FIT, f"init_from={tmp_path / 'voc.pth'}")
    assert "command.skip_mismatched=true" in cli(*words).error
    words += ("command.skip_mismatched=true",)
    outcome = cli(*words)
    assert "skipped 2 tensors" in outcome.output
    assert "net.2.bias: [21] saved, [5] here" in outcome.output
    ours = saved(outcome)["state_dict"]
    for name in ("0.weight", "0.bias", "1.weight", "1.bias"):
        assert ours[f"net.{name}"].equal(theirs[f"module.{name}"])
    assert "more than a head" in cli(*words, "+model.width=6").error


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("module.{}", "{}"),
        ("{}", "net.{}"),
        ("model._orig_mod.module.{}", "net.{}"),
        ("net.{}", "net._orig_mod.{}"),
    ],
)
def test_prefixes_are_exchanged(theirs, ours):
    values = {"body.0.weight": 1, "head.weight": 2}
    own = {ours.format(name): 0 for name in values}
    renamed = with_names_of(own, {theirs.format(name): value for name, value in values.items()})
    assert renamed == {ours.format(name): value for name, value in values.items()}


def test_names_that_differ_otherwise_are_left_to_be_refused():
    own = {"a.weight": 0, "b.weight": 0}
    twice = {"a.weight": 1, "module.a.weight": 2, "b.weight": 3}
    for weights in ({"module.a.weight": 1}, {"a.weight": 1, "c.weight": 2}, twice, {}):
        assert with_names_of(own, weights) == weights
