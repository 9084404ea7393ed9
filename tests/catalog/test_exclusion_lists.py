"""Any id can stand in an exclusion list."""

import sys

import pytest

import densefeed
from densefeed.catalog import exclusions
from tests.support.trees import blocks, save, texture


def test_no_character_ends_an_id_or_its_line(tmp_path):
    every = "".join(map(chr, range(1, sys.maxunicode + 1)))
    names = {exclusions.listed_name(f"a{every}b"), "a"}
    exclusions.add_exclusions(tmp_path / "list", dict.fromkeys(names, "bad"))
    assert exclusions.read_exclusions(tmp_path / "list") == names


@pytest.mark.skipif(sys.platform == "win32", reason="no file can have such a name")
def test_check_excludes_a_sample_with_a_tab_or_a_line_break_in_its_id(cli, tmp_path):
    odd = ["a\tb", "a\rb", "a\u2028b"]
    for seed, name in enumerate(["a", "b", *odd]):
        save(tmp_path / f"data/images/{name}.png", texture(seed=seed))
        save(tmp_path / f"data/masks/{name}.png", blocks([0, 9 if name in odd else 1]))
    words = ("dataset=segmentation_folder", f"dataset.root={tmp_path}/data", "mode=train_noval")
    words += ("dataset.classes=[x,y,z]",)
    cli("command=check", *words, f"command.exclude_file={tmp_path}/list")
    assert densefeed.load(*words, f"dataset.exclude={tmp_path}/list").ids("train") == ["a", "b"]
    assert exclusions.read_exclusions(odd) == exclusions.read_exclusions(tmp_path / "list")
