"""Our shortcuts give what Hydra gives, and leave another app's Hydra alone."""

import itertools
import os
import shutil

import hydra
import pytest
from omegaconf import OmegaConf

from densefeed.config import compose as composing
from densefeed.config.compose import VERSION_BASE, compose, composed
from densefeed.config.options import CONF_FOLDER, group_names, option_names, read_option, read_root

GROUPS = [group for group in group_names() if group != "experiment"]

HOST = """
import sys
import hydra, hydra._internal.config_loader_impl, hydra._internal.hydra, hydra.version

def members():
    modules = [m for name, m in sys.modules.items() if name.startswith(("hydra", "omegaconf"))]
    classes = [c for m in modules for c in vars(m).values() if isinstance(c, type)]
    return {
        (owner, name): value
        for owner in modules + classes
        for name, value in vars(owner).items()
        if callable(value) or isinstance(value, staticmethod)
    }

hydra.version.setbase("1.2" if hydra.__version__.startswith("1.3") else None)
before, base = members(), hydra.version.getbase()
import densefeed, densefeed.cli
from densefeed.config.compose import compose
assert compose(["aug.blur.p=0.5"])["aug"]["blur"] == {"p": 0.5}
sys.argv[1:] = ["--cfg", "job"]
assert hydra.version.getbase() == base
densefeed.cli.main()
after = members()
changed = [key for key, value in before.items() if after[key] is not value]
assert not changed, changed
assert "torch" not in sys.modules
"""


def test_hydra_and_omegaconf_are_left_unpatched(start, finish):
    assert "seed: 0" in finish(start("-c", HOST))


def by_hydra(overrides):
    with hydra.initialize_config_module("densefeed.conf", **VERSION_BASE):
        return OmegaConf.to_container(hydra.compose("cli", overrides), resolve=True)


@pytest.mark.slow
def test_every_option_is_read_as_hydra_composes_it():
    recipe = read_root()["recipe"]
    for names in itertools.zip_longest(*map(option_names, GROUPS)):
        chosen = {group: name for group, name in zip(GROUPS, names, strict=True) if name}
        config = by_hydra([f"{group}='{name}'" for group, name in chosen.items()])
        for group, name in chosen.items():
            assert read_root().get(group, {}) | read_option(group, name, recipe) == config[group]


def test_values_are_applied_as_hydra_applies_them_and_do_not_outlast_the_call():
    values = ["~aug.erase", "+lr=0.1", "+name=a", "seed=3", "+model.seed=${seed}", "without=color"]
    values += ["aug={hflip:{p:1}}", "++aug.blur.p=0.5", "recipe.hflip_p=0.2", "+aug.blur.x=[1]"]
    for overrides in (["aug=raft", *values], [*values, "aug=raft"], ["aug=raft"]):
        assert OmegaConf.to_container(composed(overrides), resolve=True) == by_hydra(overrides)


def test_a_choice_is_composed_once_until_a_file_is_edited(tmp_path, monkeypatch):
    shutil.copytree(CONF_FOLDER, tmp_path / "conf")
    os.utime(tmp_path / "conf/aug/raft.yaml", (1, 1))
    calls, run_hydra = [], composing._run_hydra
    monkeypatch.setattr(composing, "CONF_FOLDER", tmp_path / "conf")
    monkeypatch.setattr(composing, "_run_hydra", lambda given: calls.append(1) or run_hydra(given))
    assert [compose(["aug=raft", f"seed={seed}"])["seed"] for seed in (1, 2)] == [1, 2]
    assert len(calls) == 1
    os.utime(tmp_path / "conf/aug/raft.yaml", (2, 2))
    compose(["aug=raft"])
    assert len(calls) == 2


@pytest.fixture
def own_experiment(tmp_path):
    (tmp_path / "experiment").mkdir()
    text = "# @package _global_\ndefaults: [/config, _self_]\nseed: 7\nmetric: val/mine\n"
    (tmp_path / "experiment/mine.yaml").write_text(text)
    return f"hydra.searchpath=[file://{tmp_path}]", "experiment=mine"


def test_a_users_experiment_sets_the_seed_and_the_metric(cli, own_experiment):
    shown = OmegaConf.create(cli(*own_experiment, "command=fit", "--cfg", "job").output)
    settings = compose(own_experiment)
    assert (shown.seed, shown.metric) == (settings["seed"], settings["metric"]) == (7, "val/mine")


@pytest.mark.parametrize("given", [(), ("seed=null",)])
def test_a_null_seed_is_0_on_the_command_line_only(cli, given):
    overrides = (*given, "command=fit", "+model.seed=${seed}")
    shown = OmegaConf.create(cli(*overrides, "--cfg", "job", "--resolve").output)
    assert (shown.seed, shown.model.seed) == (0, 0)
    assert compose(overrides)["seed"] is None
