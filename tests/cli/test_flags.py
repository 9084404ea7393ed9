"""The flags that run no job."""

import dataclasses
import os
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml
from hydra.utils import get_class

import densefeed
from densefeed.cli import listing
from densefeed.cli.completion import SCRIPTS, candidates
from densefeed.config.declarations import declared
from densefeed.config.named_steps import named_steps
from densefeed.config.options import option_names, read_option

REPOSITORY = Path(__file__).parents[2]


def test_the_version_is_ours(cli):
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text("utf-8"))["project"]
    assert cli("--version").output == f"densefeed {project['version']}\n"


def test_the_help_is_what_hydra_would_print(cli):
    assert cli("--help").output == cli("--help", "seed=1").output


def test_no_question_imports_a_heavy_library(start, finish):
    program = """
import sys
from densefeed.cli import main
for words in ("--help", "--version", "--list", "aug.blur.p=1 --cfg job", "-sc query=bash"):
    sys.argv[1:] = words.split()
    main()
print("heavy:", *{"torch", "numba", "cv2", "numpy"} & sys.modules.keys())
"""
    assert finish(start("-c", program)).endswith("heavy:\n")


def test_what_is_read_from_the_source_is_what_the_classes_declare():
    nodes = [*named_steps().values(), *(read_option("dataset", n) for n in option_names("dataset"))]
    for target in {node["_target_"] for node in nodes} - {None}:
        cls, read = get_class(target), declared(target)
        assert set(read.fields) == {field.name for field in dataclasses.fields(cls)}, target
        for name in ("task", "tasks", "traits", "options_of", "default_size"):
            if isinstance(value := getattr(cls, name, None), str | tuple):
                assert getattr(read, name) == value, (target, name)


@pytest.mark.parametrize("kind", ["datasets", "steps", "experiments"])
def test_each_name_is_listed_with_a_line_of_its_own(cli, kind):
    names = named_steps() if kind == "steps" else set(option_names(kind[:-1])) - {"none"}
    entries, shown = getattr(listing, kind)(), cli("--list", kind).output
    assert {entry.name for entry in entries} == set(names)
    for name, tasks, about in entries:
        assert f"\n{name} " in shown
        assert about.endswith(".") and (tasks or name == "mix"), name


def test_a_steps_listed_defaults_are_those_that_it_gets(cli):
    rows = {row.name: row for row in listing.parameters("erase", "raft")}
    assert (rows["p"].default, rows["side"].default) == ("0.5", "[50,99]")
    listed = [f"aug.blur.{row.name}={row.default}" for row in listing.parameters("blur")]
    assert densefeed.load(*listed, "aug.blur.p=1").aug == densefeed.load("aug.blur.p=1").aug
    assert all(listing.parameters(name) for name in named_steps())
    assert "a number from 0 to 1" in cli("--list", "blur").output
    assert "Did you mean blur?" in cli("--list", "blurr").error


def test_cfg_shows_only_what_applies(cli):
    default = cli("--cfg", "job").output
    assert not {"voxels", "trainer", "label_stride", "recipe"} & yaml.safe_load(default).keys()
    assert len(default.splitlines()) < 60
    words = ("experiment=raft_kitti", "command=fit", "label_stride=2")
    shown = yaml.safe_load(cli(*words, "--cfg", "job").output)
    assert shown["label_stride"] == 2 and "trainer" in shown
    dm = densefeed.load(words[0])
    for node, step in ((shown["crop"], dm.crop), (shown["aug"]["color"], dm.aug["color"])):
        assert get_class(node.pop("_target_"))(**node) == step
    assert "voxels:" in cli("--cfg", "all").output


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("val_dataset=sint", ["val_dataset=sintel"]),
        ("-m aug=none,he", ["aug=none,heavy"]),
        ("cro", ["crop.", "crop="]),
        ("dataset=sintel dataset.pa", ["dataset.pass_name="]),
        ("dataset.pa", []),
        ("aug.blur.sig", ["aug.blur.sigma="]),
        ("dataset=nothing dataset.", []),
        ("--list exp", ["experiments"]),
    ],
)
def test_completion_follows_the_words_so_far(line, expected):
    assert candidates(f"densefeed {line}") == expected


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
def test_bash_gets_what_follows_the_equals_sign():
    line = f"{shlex.quote(sys.executable)} run.py aug=hea"
    script = SCRIPTS["install=bash"] + '_densefeed python hea =; echo "${COMPREPLY[@]}"'
    place = {"COMP_LINE": line, "COMP_POINT": str(len(line))}
    done = subprocess.run(
        ["bash", "-c", script], cwd=REPOSITORY, env=os.environ | place, capture_output=True
    )
    assert done.stdout == b"heavy\n", done.stderr
