import json

import pytest

from densefeed import DataError
from densefeed.formats import labelme
from tests.support.export_trees import CORNERS


def test_a_shape_in_fractions_of_the_image_is_refused():
    shape = {"label": "rust", "points": (CORNERS / [32, 24]).tolist()}
    file = json.dumps({"shapes": [shape], "imageHeight": 24, "imageWidth": 32}).encode()
    with pytest.raises(DataError, match=r"shape 1, rust .*from 0 to 1"):
        labelme.paint(file, "a.json", lambda _: 1, 0, 255)
