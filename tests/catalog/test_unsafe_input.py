"""Lists, tables and patterns that would lose samples, hang, or lead out of a folder."""

import numpy as np
import pytest

from densefeed import ConfigError, DataError
from densefeed import datamodules as D
from densefeed.loading.index import Index
from densefeed.samples import Record
from densefeed.storage.tree import Tree
from tests.support.trees import save, texture


def photos(root, **settings):
    return D.SegmentationFolderDataModule(root=root, classes=["background", "rust"], **settings)


@pytest.fixture
def root(tmp_path):
    for n in range(4):
        save(tmp_path / f"set/images/{n}.png", texture((8, 8), n))
        save(tmp_path / f"set/masks/{n}.png", np.zeros((8, 8), "u1"))
    return tmp_path / "set"


def table(root, title, cells):
    rows = [f"images/{n}.png,masks/{n}.png,{cell}" for n, cell in enumerate(cells)]
    return save(root / "pairs.csv", "\n".join([f"image,label,{title}", *rows, ""]))


@pytest.mark.parametrize("name", ["../x", "a/../../x", "/etc/x", "..\\x", "C:/x", "a/..", "a\0b"])
def test_an_id_that_leads_out_of_a_folder_is_refused(tmp_path, name):
    with pytest.raises(DataError, match="cannot name a file"):
        Index(Tree(tmp_path), [Record(name, {"image": "a.png"})])


def test_dots_within_a_name_are_allowed(tmp_path):
    names = ["a..b", "..a", "a/b..", "12:30", "a:b"]
    assert [*Index(Tree(tmp_path), [Record(n, {"image": "a.png"}) for n in names]).ids()] == names


def test_a_list_cannot_name_a_sample_outside_the_folder(root):
    save(root.parent / "x.jpg", texture((8, 8)))
    save(root.parent / "x.png", np.zeros((8, 8), "u1"))
    save(root / "val.txt", "../../x")
    with pytest.raises(DataError, match=r"\.\./\.\./x"):
        photos(root).setup()


def test_a_manifests_paths_may_lead_up(root):
    path = save(root / "lists/all.csv", "image,label\n../images/0.png,../masks/0.png")
    dm = photos(None, manifest=path, mode="val_notrain")
    assert next(iter(dm.val_dataloader()))["id"] == ["images/0"]


@pytest.mark.parametrize("title", ["scene", "note"])
@pytest.mark.parametrize("last", ["West", '"West', 'West"'])
def test_a_stray_quote_is_refused_with_its_line(root, title, last):
    path = table(root, title, ['"North', "East", "South", last])
    with pytest.raises(DataError, match=r"pairs.csv line 2 opens a quote"):
        photos(root, manifest=path).setup()


def test_the_reported_stray_quote(real_data):
    with pytest.raises(DataError, match=r"pairs.csv line 2 opens a quote"):
        photos(real_data / "reported/stray_quote", manifest="pairs.csv", mode="val_notrain").setup()


def test_a_note_may_have_several_lines_and_quotes(root):
    path = table(root, "note", ['"wet,\nat night"', '5" pipe', '"North" side', ""])
    assert len(photos(root, manifest=path, mode="val_notrain").ids("val")) == 4


@pytest.mark.parametrize(
    ("title", "cells"), [("subset", ["train", "Train", "valid", ""]), ("is_valid", "0001")]
)
def test_a_split_in_a_column_of_another_name_is_not_lost(root, title, cells):
    with pytest.raises(DataError, match=f"column {title}.*Name it split"):
        photos(root, manifest=table(root, title, cells)).setup()


def test_a_scene_pattern_that_backtracks_without_end_is_refused(root, monkeypatch):
    monkeypatch.setattr("densefeed.catalog.scenes._PATTERN_SECONDS", 0.05)
    path = table(root, "id", ["a" * 80 + f"!{n}" for n in range(4)])
    with pytest.raises(ConfigError, match=r"scene_pattern.*takes too long"):
        photos(root, manifest=path, scene_pattern="^(a|aa)+$").setup()


@pytest.mark.parametrize("module", [D.SintelDataModule, D.FlowFolderDataModule])
def test_a_refused_layout_mentions_the_manifest(root, module):
    with pytest.raises(DataError, match=r"dataset\.manifest"):
        module(root=root).setup()
