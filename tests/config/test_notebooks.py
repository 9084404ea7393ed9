"""Keywords, options by name, the account and the preview."""

import dataclasses
import io
import pickle
import sys
from pathlib import Path

import nbformat
import numpy as np
import pytest
from IPython.core.interactiveshell import InteractiveShell
from PIL import Image

import densefeed
from densefeed import ConfigError
from densefeed import transforms as T
from densefeed.datamodules import (
    KittiFlow2015DataModule,
    MixDataModule,
    Part,
    SintelDataModule,
    SyntheticFlowDataModule,
    SyntheticLidarDataModule,
    SyntheticSegmentationDataModule,
)

SMALL = {"num_samples": 8, "size": (32, 48), "batch_size": 2, "num_workers": 0}


def test_keywords_are_the_command_lines_words():
    words = "dataset.root=/data/größe[1],a=b dataset.pass_name=final dataset.exclude=[0001,a]"
    words += " dataset=sintel crop=random crop.size=[8,16] restart_data=true cache.max_gb=0.5"
    words += " dataset.val_split=1e-05 cache=memory dataset.folds=3"
    ours = densefeed.load(
        "crop=random",
        dataset="sintel",
        root=Path("/data/größe[1],a=b"),
        pass_name="final",
        exclude=["0001", "a"],
        restart_data=True,
        cache="memory",
        cache_max_gb=0.5,
        val_split=1e-5,
        val_dataset=None,
        batch_size=None,
        folds=np.int64(3),
        **{"crop.size": (8, 16)},
    )
    theirs = densefeed.load(*words.split())
    assert dataclasses.asdict(ours) == dataclasses.asdict(theirs)
    assert (ours.root, ours.exclude) == ("/data/größe[1],a=b", ("0001", "a"))


@pytest.mark.parametrize(
    ("settings", "fix"),
    [
        ({"batchsize": 2}, "Did you mean batch_size"),
        ({"crop": T.RandomCrop((8, 8))}, "set dm.crop afterwards"),
        ({"exclude": [object()]}, "constructor"),
        ({"seed": "1"}, "seed is '1', but must be a whole number"),
    ],
)
def test_a_wrong_keyword_gets_its_fix(settings, fix):
    with pytest.raises(ConfigError, match=fix):
        densefeed.load(**settings)


@pytest.mark.parametrize(
    ("dataset", "options"),
    [
        ("sintel", "scale=random crop=raft aug=raft pad=raft corrupt=none"),
        ("kitti_flow_2015", "scale=random crop=raft aug=raft pad=raft"),
        ("voc2012", "scale=mmseg crop=balanced aug=heavy pad=zero strong=none"),
        ("kitti_object", "aug=second voxels=second_car targets=second_car curtain=fixed"),
    ],
)
def test_a_constructor_takes_an_options_name(dataset, options):
    loaded = densefeed.load(f"dataset={dataset}", *options.split())
    made = type(loaded)(**dict(word.split("=") for word in options.split()))
    assert made.describe_steps() == loaded.describe_steps() != {}


def test_a_name_suits_each_part_and_the_validation_data():
    sparse, dense = KittiFlow2015DataModule(), SintelDataModule()
    parts = {"a": Part(dense), "b": Part(sparse), "c": Part(SintelDataModule(crop="none"))}
    members = MixDataModule(parts=parts, aug="raft", crop="raft").members.values()
    assert [member.aug["vflip"].p for member in members] == [0.1, 0, 0.1]
    assert [member.crop and member.crop.margin_sides for member in members] == [0, 50, None]
    dm = pickle.loads(pickle.dumps(SintelDataModule(pad="raft")))
    assert (dm.pad.align, dm._handed_down(sparse, "val_dataset").pad.align) == ("center", "bottom")
    dm.pad = T.Pad(16)
    assert dm._handed_down(sparse, "val_dataset").pad == T.Pad(16)


def test_a_wrong_name_is_refused_and_changes_nothing():
    dm = SyntheticLidarDataModule(aug="basic")
    before = repr(dm)
    for name, fix in {"raft": "does not fit lidar data. Choose", "hevy": "mean heavy"}.items():
        with pytest.raises(ConfigError, match=fix):
            dm.aug = name
    with pytest.raises(ConfigError, match="must be one of none, memory, disk"):
        dm.cache = "ram"
    assert repr(dm) == before


def test_the_account_is_the_manuals():
    dm = SyntheticFlowDataModule(aug="basic", num_samples=16)
    assert "samples\n" not in repr(dm)
    dm.setup()
    page = (Path(__file__).parents[2] / "docs/integrations.md").read_text("utf-8")
    assert f"\n{dm!r}\n```" in page
    dm.mode = "val"
    assert "16 train" not in str(dm)


def test_the_account_reads_no_file_and_serves_a_subclass(tmp_path):
    @dataclasses.dataclass(kw_only=True, eq=False)
    class Mine(SintelDataModule):
        token: str = dataclasses.field(default="", repr=False)

    part = Part(Mine(root=tmp_path / "absent", token="secret"), weight=2)
    assert (
        repr(part.dataset)
        == f"Mine: flow, mode=train_with_val\n  root='{part.dataset.root}'\n  no steps"
    )
    text = repr(MixDataModule(parts={"a": part}, aug="basic", val_dataset=SintelDataModule()))
    assert text.splitlines()[1:4] == [
        f"  part a, weight=2: Mine(root='{part.dataset.root}')",
        "  val_dataset: SintelDataModule()",
        "  aug.hflip: HorizontalFlip(p=0.5)",
    ]


def test_the_preview_is_inspects_and_leaves_the_order_alone(cli):
    words = ("dataset=synthetic_segmentation", "dataset.num_samples=8", "dataset.size=[32,48]")
    written = Image.open(cli(*words, "aug=basic", "command.samples=2").folder / "preview.png")
    dm = SyntheticSegmentationDataModule(aug="basic", **SMALL)
    below_the_title = np.s_[40:]
    assert np.array_equal(*(np.array(p)[below_the_title] for p in (dm.preview(2), written)))
    assert dm.preview(1, split="val").height < written.height
    fresh = SyntheticSegmentationDataModule(aug="basic", **SMALL)
    assert [b["id"] for b in dm.train_dataloader()] == [b["id"] for b in fresh.train_dataloader()]


@pytest.mark.parametrize(
    ("mode", "choice", "fix"),
    [
        ("train_with_val", {"samples": 0}, "samples is 0"),
        ("train_with_val", {"split": "val", "epoch": 1}, "choose training samples"),
        ("val", {"split": "train"}, "mode=val has no train split"),
        ("val", {"epoch": 1}, "choose training samples"),
    ],
)
def test_a_preview_that_cannot_be_is_refused(mode, choice, fix):
    with pytest.raises(ConfigError, match=fix):
        SyntheticFlowDataModule(mode=mode, **SMALL).preview(**choice)


def test_the_example_notebook_runs_and_shows_its_pictures(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # the shell replaces it
    notebook = nbformat.read(Path(__file__).parents[2] / "docs/examples/tour.ipynb", 4)
    nbformat.validate(notebook)
    shell, results = InteractiveShell(), []
    for cell in notebook.cells:
        if cell.cell_type == "code":
            (outcome := shell.run_cell(cell.source)).raise_error()
            results.append(outcome.result)
    shown = [shell.display_formatter.format(result)[0] for result in results]
    assert shown[0]["text/plain"].startswith("SyntheticSegmentationDataModule: segmentation")
    pictures = [Image.open(io.BytesIO(each["image/png"])) for each in shown if "image/png" in each]
    assert len(pictures) == 2 and all(np.ptp(picture) > 200 for picture in pictures)
    first, last = results[3]
    assert last < 0.8 * first
