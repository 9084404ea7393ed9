"""Overrides that Hydra would misread, and the messages for mistakes."""

import dataclasses
import functools
import itertools
import shutil
import sys

import hydra
import numpy as np
import pytest
from hydra.core.global_hydra import GlobalHydra

import densefeed
from densefeed import ConfigError, datamodules
from densefeed.cli import listing
from densefeed.config.options import option_names, read_option
from densefeed.transforms import CenterCrop, RandomCrop
from tests.support import trees
from tests.support.batches import first

FEW = "dataset.num_samples=8"
SYNTHETIC = {
    "flow": datamodules.SyntheticFlowDataModule,
    "segmentation": datamodules.SyntheticSegmentationDataModule,
    "lidar": datamodules.SyntheticLidarDataModule,
}
TASKS = tuple(SYNTHETIC)
STEP_GROUPS = ("scale", "crop", "aug", "pad", "normalize")


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        *("größe", "数据", "set [v2]", "lr=0.1", "a,b", "it's (new)", "0001", "a:b{c}", "$x"),
        *("${x}", "${seed}", "ä${oc.env:HOME}", "${", "${}", "${a b}"),
    ],
)
def test_a_path_stays_as_it_was_typed(cli, tmp_path, monkeypatch, name):
    trees.chairs(tmp_path / name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    words = ("dataset=flying_chairs", "mode=val_notrain")
    for root in (name, f"~/{name}", tmp_path / name):
        assert len(densefeed.load(*words, f"dataset.root={root}").ids("val")) == 6
    shown = cli(*words, f"dataset.root=~/{name}", "command.samples=1")
    assert shown.summary["splits"]["val"]["samples"] == 6


@pytest.mark.slow
def test_a_path_may_refer_to_settings_and_the_environment(cli, tmp_path, monkeypatch):
    trees.chairs(tmp_path / "${x}" / "3", 2)
    trees.chairs(tmp_path / "4", 3)
    monkeypatch.setenv("DATA", str(tmp_path))
    words = ("dataset=flying_chairs", "mode=val_notrain", "seed=3")
    roots = ["${oc.env:DATA}/${x}/${seed}", r"'${oc.env:DATA}/\${x}/3'", "${oc.env:DATA,a}/4"]
    for root, count in zip(roots, (2, 2, 3), strict=True):
        assert len(densefeed.load(*words, f"dataset.root={root}").ids("val")) == count
    sweep = cli("-m", *words, f"dataset.root={','.join(roots)}")  # the first two are one job
    assert [job["splits"]["val"]["samples"] for job in sweep.job_summaries] == [2, 3]


@pytest.mark.parametrize(
    "word",
    [
        "crop.size=" + "[" * 200 + "]" * 200,
        "+a=" + "{a:" * 200 + "1" + "}" * 200,
        "+" + "a." * 200 + "a=1",
        "seed=" + "int(" * 200 + "1" + ")" * 200,
        "dataset.root=" + "${oc.env:" * 200 + "a" + "}" * 200,
    ],
    ids=lambda word: word[:12],
)
def test_a_deeply_nested_setting_gets_a_message(cli, word):
    with pytest.raises(ConfigError, match="nested more than"):
        densefeed.load(word)
    assert "nested more than" in cli(word).error


def test_a_huge_epoch_to_inspect_gets_a_message(cli):
    assert "command.epoch is" in cli(FEW, f"command.epoch={10**30}").error


@pytest.mark.slow
def test_commas_still_sweep_over_odd_paths(cli, tmp_path):
    trees.chairs(tmp_path / "ä [1]", 2)
    trees.chairs(tmp_path / "b=2", 3)
    roots = f"dataset.root={tmp_path}/ä [1],{tmp_path}/b=2"
    sweep = cli("-m", "dataset=flying_chairs", "mode=val_notrain", roots)
    assert [job["splits"]["val"]["samples"] for job in sweep.job_summaries] == [2, 3]


@pytest.mark.parametrize("group", ["scale", "crop", "pad", "normalize"])
def test_lidar_refuses_the_options_that_are_for_images(group):
    tasks = {name: read_option(group, name)["_option_"]["tasks"] for name in option_names(group)}
    for_images = [name for name in tasks if tasks[name] and "lidar" not in tasks[name]]
    fitting = [name for name in tasks if name not in for_images]
    with pytest.raises(ConfigError, match=f"Choose from: {', '.join(fitting)}."):
        densefeed.load("dataset=synthetic_lidar", f"{group}={for_images[0]}")


@pytest.mark.parametrize(
    ("task", "group"), [*itertools.product(["flow", "segmentation"], STEP_GROUPS), ("lidar", "aug")]
)
def test_each_option_gives_a_batch_or_lists_those_that_fit(task, group):
    options = {n: read_option(group, n)["_option_"]["tasks"] or TASKS for n in option_names(group)}
    fitting = [name for name, tasks in options.items() if task in tasks]
    for name in options:
        build = functools.partial(SYNTHETIC[task], num_samples=8, batch_size=1, **{group: name})
        if name in fitting:
            assert first(build().train_dataloader())["position"].tolist() == [0]
        else:
            with pytest.raises(ConfigError, match=f"Choose from: {', '.join(fitting)}."):
                build()


@pytest.mark.parametrize("experiment", listing.experiments(), ids=lambda entry: entry.name)
def test_any_group_can_be_replaced_on_top_of_an_experiment(experiment):
    (task,) = experiment.tasks or ["flow"]
    plain = (f"dataset=synthetic_{task}", "scale=none", "crop=none", "pad=none", "aug=heavy")
    on_top = densefeed.load(f"experiment={experiment.name}", *plain)
    alone = densefeed.load(*plain)
    assert type(on_top) is type(alone) and set(on_top.aug) == set(alone.aug)
    if task != "lidar":
        assert on_top.crop is None and on_top.scale is None


def test_an_experiments_values_are_defaults_for_the_option_that_replaces_its_own():
    raft = "experiment=raft_chairs"
    assert densefeed.load(raft, "crop=center").crop == CenterCrop((368, 496))
    assert densefeed.load(raft, "crop=random", "crop.size=[8,9]").crop == RandomCrop((8, 9))
    assert densefeed.load(raft, "batch_size=3", "num_gpus=2").loaders.shard().global_batch == 6
    assert densefeed.load(raft, "num_gpus=2").loaders.shard().global_batch == 10


@pytest.mark.slow
def test_a_baseline_accepts_the_settings_of_the_other_options(cli, tmp_path):
    sizes = ("crop.size=[32,48]", "scale.size=[16,16]", f"cache.dir={tmp_path}")
    sweep = cli("-m", FEW, "crop=none,random", "scale=none,fixed", *sizes)
    shapes = [job["batch"]["flow"]["shape"][-2:] for job in sweep.job_summaries]
    assert shapes == [[128, 192], [16, 16], [32, 48], [16, 16]]


def test_outside_a_sweep_an_ignored_setting_warns(cli):
    assert cli(FEW, "pad.multiple=64", "aug=null").summary["warnings"] == [
        "pad.multiple has no effect under pad=none. Choose an option of pad that uses it."
    ]
    with pytest.warns(densefeed.DataWarning, match="scale.size has no effect under scale=random"):
        densefeed.load("scale=random", "scale.size=[8,8]")


def global_noise(frames, rng):
    return frames ^ np.random.randint(0, 256, frames.shape, np.uint8)  # noqa: NPY002


def test_a_step_that_draws_from_global_state_is_pointed_out(cli):
    warnings = cli(FEW, "+aug.mine._target_=tests.config.test_config.global_noise").summary[
        "warnings"
    ]
    assert "cannot be repeated" in warnings[0]


def test_a_step_is_ablated_or_added_by_name(tmp_path, monkeypatch):
    (tmp_path / "my_steps.py").write_text(
        "def flat(frames, rng, level):\n    return frames * 0 + level\n"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", list(sys.path))
    dm = densefeed.load(FEW, "aug=raft", "aug.erase.p=0", "aug.hflip.p=1")
    drawn = [dm.replay(0, position).params[0] for position in range(8)]
    assert all("aug.hflip" in steps and "aug.erase" not in steps for steps in drawn)
    dm = densefeed.load(FEW, "+aug.mine._target_=my_steps.flat", "+aug.mine.level=7")
    assert first(dm.train_dataloader())["images"].unique().tolist() == [7]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("aug=rafft", "Did you mean raft?"),
        ("dataset=sintle", "Did you mean sintel?"),
        ("val_dataset=sintle", "Did you mean sintel?"),
        ("experiment=raft_chair", "Did you mean raft_chairs?"),
        ("mode=train", "Did you mean train_noval?"),
        ("batchsize=4", "Did you mean batch_size?"),
        ("dataset.rot=x", "Did you mean root?"),
        ("+dataset.rot=x", "Did you mean root?"),
        ("+batchsize=4", "Did you mean batch_size?"),
        ("aug=raft aug.eraze.p=0", "Did you mean erase?"),
        ("aug=basic aug.erase.q=0", "aug.erase.q is not a setting under aug=basic"),
        ("aug=raft aug.erase.p=2", "aug.erase.p is 2, but must be a number from 0 to 1"),
        ("aug=raft aug.erase=0", "aug.erase.p=0"),
        ("crop=random crop.size=368", "crop.size is 368, but must be [height,width]"),
        ("crop=random crop.size=368x496", "such as [368,496]"),
        ("crop=random crop.size=368,496", "crop.size=[368,496]"),
        ("scale=fixed scale.size=[0,5]", "scale.size is [0, 5]"),
        ("batch_size=0", "batch_size is 0, but must be a whole number, 1 or more"),
        ("seed=abc", "seed is 'abc'"),
        pytest.param("seed=" + "9" * 5000, "seed is '999", id="5000 digits"),
        ("cache=disk cache.max_gb=-1", "cache.max_gb is -1"),
        ("dataset=sintel dataset.pass_name=finale", "one of clean, final, both"),
        ("dataset=sintel dataset.val_split=20", "dataset.val_split is 20"),
        ("dataset=segmentation_folder dataset.classes=[2011_09_26,b]", "unless it is quoted"),
        ("dataset.root=/data/Sintel", "as in dataset=sintel"),
        ("dataset=synthetic_lidar aug=raft", "aug=raft does not fit lidar data"),
        ("label_stride=8", "label_stride is set, but is not a setting for flow data"),
        ("val_dataset=synthetic_segmentation", "must be a flow dataset"),
        ("cache=true", "Choose from: disk, memory, none"),
        ("aug=raft aug.color.brightness=[0.6,1.4]", "aug.color.brightness takes another form"),
        ("+aug.n._target_=textwrap.indent +aug.n.mots=3", "which here are: predicate"),
        ("aug raft", "Write name=value"),
    ],
)
def test_a_mistake_gets_one_message_with_its_fix(cli, words, expected):
    with pytest.raises(ConfigError) as refusal:
        densefeed.load(*words.split())
    assert expected in str(refusal.value)
    outcome = cli(*words.split())
    assert outcome.error == f"Error: {refusal.value}"
    assert not outcome.output


@pytest.mark.parametrize(
    ("mode", "loader", "fix"),
    [
        ("val", "train_dataloader", "mode=train_with_val or mode=train_noval"),
        ("test", "val_dataloader", "mode=val_notrain"),
    ],
)
def test_a_loader_that_the_mode_lacks_names_the_modes_that_have_it(mode, loader, fix):
    with pytest.raises(ConfigError, match=fix):
        getattr(densefeed.load(FEW, f"mode={mode}"), loader)()


def test_a_global_batch_that_the_devices_cannot_share_is_refused():
    with pytest.raises(ConfigError, match="multiple of 4"):
        densefeed.load(FEW, "global_batch_size=10", "num_gpus=4").train_dataloader()


def test_help_lists_every_group(cli):
    text = cli("--help").output
    for group in (*STEP_GROUPS, "dataset", "mode", "experiment", "cache", "command"):
        assert f"{group}: {', '.join(option_names(group))}" in text


@pytest.fixture
def mounted(tmp_path, request):
    """Composes the example app's config, as its own command line would."""
    shutil.copytree(request.config.rootpath / "docs/examples/hydra_app/conf", tmp_path / "conf")
    with hydra.initialize_config_dir(str(tmp_path / "conf"), version_base="1.3"):
        yield lambda *words: hydra.utils.instantiate(hydra.compose("train", list(words)).data)


def test_another_app_mounts_the_groups_beside_its_own(mounted):
    dm = mounted("conf/aug@data.aug=basic", "data.aug.vflip.p=0.25")
    assert (list(dm.aug), dm.aug["vflip"].p, dm.batch_size) == (["hflip", "vflip"], 0.25, 4)
    with pytest.raises(Exception, match=r"conf/aug@data\.aug=raft"):
        mounted("data.aug=raft")


@pytest.mark.parametrize("experiment", sorted(set(option_names("experiment")) - {"none"}))
def test_another_app_mounts_any_experiment(mounted, experiment):
    theirs = mounted(f"conf@data={experiment}")
    host = GlobalHydra.instance().hydra
    ours = densefeed.load(f"experiment={experiment}", "batch_size=4")
    assert repr(dataclasses.asdict(theirs)) == repr(dataclasses.asdict(ours))
    assert GlobalHydra.instance().hydra is host
