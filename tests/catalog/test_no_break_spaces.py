"""A no-break space in a scene's or a class's name means the same as a plain space."""

import json

import pytest

from densefeed.catalog.manifest import Manifest
from densefeed.formats import coco, decode_image, labelme
from densefeed.loading.files import Role
from densefeed.storage.folder import Folder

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
    assert coco.split_by_photo(json.dumps(file).encode(), "a").categories[0].name == "road sign"


def test_a_labelme_shape(space):
    file = json.dumps({"shapes": [{"label": f"road{space}sign"}]}).encode()
    assert labelme.parse(file, "a")["shapes"] == [{"label": "road sign"}]
