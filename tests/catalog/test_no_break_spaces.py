"""A no-break space in a scene's or a class's name means the same as a plain space."""

import json

import pytest

from densefeed.catalog.manifest import Manifest
from densefeed.formats import coco, decode_image, labelme
from densefeed.loading.files import Role
from densefeed.storage.folder import Folder
from tests.support import export_trees

pytestmark = pytest.mark.parametrize("space", ["\u00a0", "\u202f", "\u2007"])


def test_a_manifests_scene_is_cleaned_but_its_path_is_not(tmp_path, space):
    rows = f"image,scene\na{space}1.png,main street\nb.png,main{space}street\n"
    (tmp_path / "list.csv").write_text(rows, "utf-8")
    roles = {"image": Role(decode_image, needed="all")}
    records = Manifest("list.csv", Folder(str(tmp_path)), roles, tmp_path).labelled_records()
    assert [record.scene for record in records] == ["main street"] * 2
    assert records[0].files == {"image": f"a{space}1.png"}


def test_a_coco_category(space):
    file = {"images": [], "categories": [{"id": 1, "name": f"road{space}sign"}]}
    assert coco.split_by_image(json.dumps(file).encode(), "a").categories[0].name == "road sign"


def test_a_labelme_shape(space):
    file = json.dumps({"shapes": [{"label": f"road{space}sign"}]}).encode()
    assert labelme.parse(file, "a")["shapes"] == [{"label": "road sign"}]


def test_two_spellings_in_an_export_and_in_the_settings_are_one_class(tmp_path, space):
    export_trees.labelme(tmp_path / "a.json", "road sign")
    export_trees.labelme(tmp_path / "b.json", f"road{space}sign")
    for settings in ({}, {"classes": ["_background_", f"road{space}sign"]}):
        names = export_trees.module(tmp_path, **settings).class_names
        assert list(names) == ["_background_", "road sign"]
        labels = export_trees.labels(tmp_path, **settings)
        assert labels["a"].tolist() == labels["b"].tolist() == export_trees.RECTANGLE.tolist()
