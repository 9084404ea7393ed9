"""LightningCLI builds our DataModules from option names and from class paths."""

import json
import sys

import pytest
import yaml
from lightning.pytorch.cli import LightningCLI
from lightning.pytorch.demos.boring_classes import BoringModel

from densefeed import ConfigError
from densefeed import datamodules as dms
from densefeed.transforms import RandomCrop

CROP = {"class_path": "densefeed.transforms.RandomCrop", "init_args": {"size": [32, 48]}}


@pytest.fixture
def parse(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["train.py"])

    def run(cls, *words, **options):
        options |= {"run": False, "seed_everything_default": False}
        return LightningCLI(BoringModel, cls, args=list(words), **options)

    return run


@pytest.mark.parametrize(
    ("cls", "names"),
    [
        (dms.SyntheticFlowDataModule, {"crop": "random", "aug": "heavy", "normalize": "signed"}),
        (dms.SyntheticSegmentationDataModule, {"strong": "daformer", "crop": "random"}),
        (dms.SyntheticLidarDataModule, {"voxels": "pointpillars_car", "aug": "none"}),
    ],
)
def test_option_names_give_what_they_give_in_python(parse, cls, names):
    dm = parse(cls, *(f"--data.{name}={option}" for name, option in names.items())).datamodule
    expected = cls(**names)
    assert dm.describe_steps() == expected.describe_steps()
    assert dm.conventions() == expected.conventions() != cls().conventions()


@pytest.mark.filterwarnings("error:(?s).*subclass spec")
def test_class_paths_build_steps_and_survive_the_saved_config(parse, tmp_path):
    flip = {"class_path": "densefeed.transforms.HorizontalFlip", "init_args": {"p": 0.25}}
    words = (f"--data.crop={json.dumps(CROP)}", f"--data.aug={json.dumps([flip])}")
    cli = parse(dms.SyntheticFlowDataModule, *words, "--data.pad.multiple=8")
    (tmp_path / "config.yaml").write_text(cli.parser.dump(cli.config))
    again = parse(dms.SyntheticFlowDataModule, f"--config={tmp_path / 'config.yaml'}")
    for dm in (cli.datamodule, again.datamodule):
        assert dm.crop == RandomCrop((32, 48))
        assert [(type(step).__name__, step.p) for step in dm.aug] == [("HorizontalFlip", 0.25)]
        assert dm.pad.multiple == 8


def test_the_dataset_itself_may_be_a_class_path(parse, tmp_path):
    path = "densefeed.datamodules.SyntheticSegmentationDataModule"
    data = {"class_path": path, "init_args": {"crop": CROP, "aug": "heavy", "num_samples": 8}}
    (tmp_path / "config.yaml").write_text(yaml.safe_dump({"data": data}))
    dm = parse(None, f"--config={tmp_path / 'config.yaml'}").datamodule
    assert (dm.crop.size, dm.num_samples) == ((32, 48), 8)
    assert dm.aug == dms.SyntheticSegmentationDataModule(aug="heavy").aug


def test_an_unknown_name_is_refused_with_the_known_ones(parse):
    with pytest.raises((ConfigError, ValueError), match=r"randm.*random"):
        parse(dms.SyntheticFlowDataModule, "--data.crop=randm")
