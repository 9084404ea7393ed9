"""The JPEG step gives exactly what a file would hold."""

import cv2
import numpy as np
import pytest

from densefeed.transforms.kernels.jpeg import compress
from tests.support.rendering import PHOTO


@pytest.mark.parametrize("kind", ["smooth", "noise", "extremes"])
def test_it_equals_opencvs_codec_at_every_quality_and_any_size(kind):
    rng = np.random.default_rng(0)
    sizes = [(1, 1), (2, 4), (7, 5), (16, 16), (6, 32), (18, 530), *rng.integers(1, 48, (94, 2))]
    for quality, (height, width) in zip(rng.permutation(100) + 1, sizes, strict=True):
        image = rng.integers(256, size=(height, width, 3), dtype=np.uint8)
        if kind == "smooth":
            image = cv2.resize(PHOTO, (width, height))
        elif kind == "extremes":
            image = image // 128 * 255
        data = cv2.imencode(".jpg", image[..., ::-1], (cv2.IMWRITE_JPEG_QUALITY, int(quality)))[1]
        planar = image.transpose(2, 0, 1).copy()
        compress(planar, int(quality))
        expected = cv2.imdecode(data, cv2.IMREAD_COLOR_RGB)
        assert (planar.transpose(1, 2, 0) == expected).all(), (quality, height, width)
