import json
import warnings

import numpy as np
import pytest

from densefeed import DataError
from densefeed.formats import coco
from tests.support.export_trees import CORNERS, FRACTIONS, RECTANGLE

SIZE, BOX = (24, 32), [8, 4, 12, 8]


def painted(segmentation, box):
    return coco.paint(SIZE, [(1, coco.read_outline(segmentation, box, SIZE))], 0, 255, "a")


def test_an_outline_in_percent_is_known_by_its_box():
    percent = [25, 16.7, 62.5, 16.7, 62.5, 50, 25, 50]
    np.testing.assert_array_equal(painted([percent], BOX), RECTANGLE)


@pytest.mark.parametrize("box", [BOX, [0, 0, 30, 20], None, "junk", [None] * 4, [{}] * 4])
def test_an_outline_in_pixels_does_not_depend_on_its_box(box):
    np.testing.assert_array_equal(painted([CORNERS.ravel().tolist()], box), RECTANGLE)


def test_painting_gives_no_warning():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        painted([CORNERS.ravel().tolist()], BOX)
    assert not caught


@pytest.mark.parametrize(
    ("segmentation", "box", "message"),
    [
        ([FRACTIONS], [0.25, 0.17, 0.38, 0.33], "multiply .* by its image's width"),
        ([[{"x": x, "y": y} for x, y in CORNERS.tolist()]], BOX, r"\[x1, y1, x2, y2, \.\.\.\]"),
    ],
)
def test_an_unusable_outline_is_explained(segmentation, box, message):
    with pytest.raises(ValueError, match=message):
        painted(segmentation, box)


@pytest.mark.parametrize(
    ("name", "ids", "message"),
    [
        (None, (1, 1), r"is not a COCO file \(.*categories\[0\]\.name"),
        ("rust", (5, 1), "image_id 5, which is not in its images"),
        ("rust", (1, 5), "category_id 5, which is not in its categories"),
    ],
)
def test_a_faulty_file_is_explained(name, ids, message):
    file = {
        "images": [{"id": 1, "file_name": "a.jpg"}],
        "categories": [{"id": 1, "name": name}],
        "annotations": [{"image_id": ids[0], "category_id": ids[1]}],
    }
    with pytest.raises(DataError, match=message):
        coco.split_by_image(json.dumps(file).encode(), "a.json")
