"""The wrappers of smp's networks and of torchvision's RAFT."""

import sys

import pytest
import torch

import densefeed
from densefeed import ConfigError
from densefeed.models.raft import Raft
from densefeed.models.smp import SmpSegmenter
from tests.support.batches import first

SMALL = ("dataset.num_samples=8", "dataset.size=[36,52]", "batch_size=2")


def data(task, *words):
    dm = densefeed.load(f"dataset=synthetic_{task}", *SMALL, *words)
    return dm, dm.to_device(first(dm.train_dataloader()), "cpu")


@pytest.mark.parametrize("normalize", ["unit", "uint8", "signed", "imagenet"])
def test_a_pretrained_encoder_gets_its_own_normalisation_under_any_of_ours(normalize):
    dm, batch = data("segmentation", f"normalize={normalize}")
    try:
        model = SmpSegmenter(dm)
    except ConfigError as error:
        pytest.skip(f"the encoder cannot be downloaded: {error}")
    expected = data("segmentation", "normalize=imagenet")[1]["image"]
    given = model.fit_input(batch["image"])
    assert given.shape[-2:] == (64, 64)
    torch.testing.assert_close(given[..., :36, :52], expected, atol=1e-4, rtol=0)
    assert model(batch["image"]).shape == (2, dm.num_classes, 36, 52)


def test_rafts_loss_is_the_papers():
    dm, batch = data("flow")
    model = Raft(dm, arch="small", iterations=3)
    batch["valid"][0, :9], batch["flow"][1, 0, :9] = False, 401
    counted = batch["valid"].clone()
    counted[1, :9] = False
    with torch.no_grad():
        errors = [(flow - batch["flow"]).abs() for flow in model.sequence(batch["images"])]
        expected = sum(0.8 ** (2 - i) * (e * counted[:, None]).mean() for i, e in enumerate(errors))
        assert len(errors) == 3 and model.loss(batch) == pytest.approx(float(expected), rel=1e-5)


@pytest.mark.parametrize(
    ("words", "metric"),
    [
        ("dataset=synthetic_segmentation model=smp model.weights=null model.arch=fpn", "miou"),
        ("model=raft model.arch=small model.iterations=2", "epe"),
    ],
)
def test_each_trains_and_is_scored(words, metric, cli):
    outcome = cli("command=fit", *words.split(), *SMALL, "trainer.max_steps=1")
    assert (
        outcome.summary["metric"]["name"] == f"val/source/{metric}"
        and outcome.summary["metric"]["value"] > 0
    )


def test_slips_name_the_setting_and_the_fix(monkeypatch):
    dm = data("segmentation")[0]
    for settings, advice in [
        ({"arch": "unte"}, "Did you mean unet"),
        ({"encoder": "resnet19"}, "model.encoder is resnet19"),
        ({"encoder": "timm/nothing", "weights": None}, "Check these names"),
        ({"weights": "ssl"}, "chosen in the encoder's name"),
    ]:
        with pytest.raises(ConfigError, match=advice):
            SmpSegmenter(dm, **settings)
    monkeypatch.setitem(sys.modules, "segmentation_models_pytorch", None)
    with pytest.raises(ConfigError, match=r"pip install .*models"):
        SmpSegmenter(dm)


def test_a_checkpoint_brings_the_normalisation_that_it_was_trained_for():
    dm, batch = data("segmentation")
    trained, fresh = (SmpSegmenter(dm, arch="fpn", weights=None).eval() for _ in range(2))
    trained.fit_input.wanted *= 0.9  # as pretrained weights have their own
    fresh.load_state_dict(trained.state_dict())
    assert fresh(batch["image"]).equal(trained(batch["image"]))
